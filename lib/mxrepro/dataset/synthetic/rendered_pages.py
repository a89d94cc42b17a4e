"""Generated printed matter in the ICDAR 2015 format."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mxrepro.dataset.synthetic.page_canvas import Page
from mxrepro.dataset.synthetic.page_layouts import LAYOUTS
from mxrepro.dataset.synthetic.page_photo import degrade, warp
from mxrepro.dataset.synthetic.rendered_text import FontFile, find_fonts
from mxrepro.errors import DataError
from mxrepro.utils.console import progress

# A word lower than this many pixels is illegible, and is marked as "do not care".
MIN_HEIGHT = 8
_DONT_CARE = "###"


def render_page(
    fonts: Sequence[FontFile], rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return (H, W, 3) R, G, B pixels, the words' (N, 4, 2) clockwise corners, and their texts."""
    layout = LAYOUTS[rng.choice(len(LAYOUTS), p=[layout.share for layout in LAYOUTS])]
    page = Page(rng.uniform(*layout.aspects), fonts, rng)
    layout.fill(page)
    image = np.asarray(page.image)
    quads = np.reshape(page.boxes, (-1, 4))[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
    if rng.rand() < 0.6:
        image, quads = warp(image, quads, rng)
    if rng.rand() < 0.7:  # The rest stay clean, like a screenshot or a rendered PDF.
        image = degrade(image, rng)

    inside = quads.clip(0, (page.width, page.height))
    is_cut = np.abs(inside - quads).max(axis=(1, 2)) > 2
    is_tiny = np.linalg.norm(quads[:, 3] - quads[:, 0], axis=1) < MIN_HEIGHT
    is_visible = np.ptp(inside, axis=1).min(axis=1) >= 2
    texts = np.where(is_cut | is_tiny, _DONT_CARE, page.words)
    return image, inside[is_visible].round().astype(int), texts[is_visible].tolist()


def write_pages(folder: Path, count: int, seed: int = 0, font_folder: Path | None = None) -> None:
    """Write `page_<n>.jpg` and `gt_page_<n>.txt`. A page depends on the seed and its number."""
    fonts = find_fonts(font_folder)
    if folder.is_dir() and any(folder.iterdir()):
        raise DataError(f"{folder}: is not empty; choose a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    for number in progress(range(1, count + 1), "rendering", count):
        rng = np.random.RandomState([seed, number])
        image, quads, texts = render_page(fonts, rng)
        rows = []
        for quad, text in zip(quads, texts, strict=True):
            rows.append(",".join([*map(str, quad.flat), text]) + "\n")
        Image.fromarray(image).save(folder / f"page_{number}.jpg", quality=rng.randint(40, 96))
        (folder / f"gt_page_{number}.txt").write_text("".join(rows))
