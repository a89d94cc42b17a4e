"""A generated set of words in the ICDAR 2015 format, for the demo and for tests."""

import string
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont

from mxrepro.dataset.icdar2015 import DONT_CARE, format_rows

SIZE = (256, 192)
_CAPITALS = list(string.ascii_uppercase)
_LETTERS = list(string.ascii_letters + string.digits)
_MAX_DEGREES = 15
_TRIES = 300
# In pixels: the smallest distance between two words, and the height of one too small to count.
_GAP = 3
_TINY = 7
# A word's corners, and the unit vectors along it and down it.
_Place = tuple[np.ndarray, np.ndarray]


@cache
def _font() -> ImageFont.FreeTypeFont:
    import matplotlib  # Slow to import, and needed only for the font that it ships.

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 40)


def _word(rng: np.random.RandomState, height: int) -> tuple[str, Image.Image]:
    """Return a few random letters, and their ink cropped close and scaled to `height`."""
    # A capital keeps a word of low letters from being blown up to the full height.
    text = "".join([rng.choice(_CAPITALS), *rng.choice(_LETTERS, rng.randint(2, 5))])
    ink = Image.new("L", (260, 60))
    ImageDraw.Draw(ink).text((10, 5), text, 255, _font())
    ink = ink.crop(ink.getbbox())
    width = round(ink.width * height / ink.height)
    return text, ink.resize((width, height), Image.Resampling.LANCZOS)


def _places(rng: np.random.RandomState, last: _Place | None) -> Iterator[_Place]:
    """Yield origins and axes to try, at times first beside or under the `last` word."""
    if last and rng.rand() < 0.5:
        corners, axes = last
        beside = corners[1] + axes[0] * rng.uniform(7, 12)
        under = corners[3] + axes[1] * rng.uniform(4, 8)
        yield from ((origin, axes) for origin in rng.permutation([beside, under]))
    for _ in range(_TRIES):
        angle = np.radians(rng.uniform(-_MAX_DEGREES, _MAX_DEGREES))
        axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        yield rng.uniform(0, SIZE), axes


def _find_room(
    rng: np.random.RandomState, size: tuple[int, int], taken: list[_Place]
) -> _Place | None:
    others = [shapely.Polygon(corners) for corners, _ in taken]
    for origin, axes in _places(rng, taken[-1] if taken else None):
        corners = origin + (np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size) @ axes
        inside = (corners >= 0).all() and (corners + 1 <= SIZE).all()
        if inside and (shapely.distance(shapely.Polygon(corners), others) >= _GAP).all():
            return corners, axes
    return None


def _scene(rng: np.random.RandomState) -> tuple[Image.Image, str]:
    """Return a mottled image, light on dark or dark on light, and its ground-truth file's text."""
    mottle = Image.fromarray(rng.randint(10, 100, (5, 6, 3), np.uint8))
    image = mottle.resize(SIZE, Image.Resampling.BICUBIC)
    heights = list(rng.randint(16, 31, rng.randint(2, 6)))
    if rng.rand() < 0.25:
        heights.append(_TINY)
    taken: list[_Place] = []
    rows = []
    for height in heights:
        text, ink = _word(rng, height)
        place = _find_room(rng, ink.size, taken)
        if not place:
            continue
        taken.append(place)
        corners, axes = place
        to_ink = np.column_stack([axes, -axes @ corners[0]]).ravel().tolist()
        mask = ink.transform(SIZE, Image.Transform.AFFINE, to_ink, Image.Resampling.BILINEAR)
        colour = rng.permutation([rng.randint(230, 256), *rng.randint(170, 256, 2)])
        image.paste(tuple(colour.tolist()), mask=mask)
        rows.append(f"{format_rows(corners).strip()},{DONT_CARE if height == _TINY else text}\n")
    if rng.rand() < 0.5:
        image = image.point(lambda value: 255 - value)
    return image, "".join(rows)


def write_words(folder: Path, counts: Mapping[str, int], seed: int = 0) -> None:
    """Write a folder of new images with their ground truth for each entry of `counts`."""
    rng = np.random.RandomState(seed)
    for name, count in counts.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(1, count + 1):
            image, truth = _scene(rng)
            image.save(folder / name / f"img_{number}.jpg", quality=90)
            (folder / name / f"gt_img_{number}.txt").write_text(truth)
