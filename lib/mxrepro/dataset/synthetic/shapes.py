"""A generated VOC-format set of shapes, for the demo and for tests."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mxrepro.bbox.bbox_transform import bbox_overlaps

CLASSES = ("disc", "square", "triangle")
_SIZES = ((192, 144), (144, 192))
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def _scene(rng: np.random.RandomState) -> tuple[Image.Image, list[tuple[str, list[int]]]]:
    """Return a mottled image with one to three shapes of any colour, and their 0-based boxes."""
    size = _SIZES[rng.randint(len(_SIZES))]
    mottle = Image.fromarray(rng.randint(20, 110, (5, 5, 3), np.uint8))
    image = mottle.resize(size, Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    objects: list[tuple[str, list[int]]] = []
    for _ in range(3):
        sides = (rng.uniform(36, 76) * rng.uniform(0.9, 1.1, 2)).astype(int)
        x1, y1 = rng.randint(0, size - sides).tolist()
        box = [x1, y1, x1 + int(sides[0]), y1 + int(sides[1])]
        if bbox_overlaps(np.array([box]), np.array([other for _, other in objects])).any():
            continue
        name = CLASSES[rng.randint(len(CLASSES))]
        colour = tuple(rng.permutation([rng.randint(200, 256), *rng.randint(60, 256, 2)]).tolist())
        if name == "triangle":
            pen.polygon([(x1, box[3]), (box[2], box[3]), ((x1 + box[2]) / 2, y1)], colour)
        else:
            (pen.ellipse if name == "disc" else pen.rectangle)(box, colour)
        objects.append((name, box))
    return image, objects


def _annotation(size: tuple[int, int], objects: list[tuple[str, list[int]]]) -> str:
    lines = ["<annotation>", f"  <size><width>{size[0]}</width><height>{size[1]}</height></size>"]
    for name, box in objects:
        corners = "".join(f"<{tag}>{v + 1}</{tag}>" for tag, v in zip(_CORNERS, box, strict=True))
        lines.append(f"  <object><name>{name}</name><bndbox>{corners}</bndbox></object>")
    return "\n".join([*lines, "</annotation>\n"])


def write_shapes(devkit: Path, counts: Mapping[str, int], seed: int = 0) -> None:
    """Write `<devkit>/VOC2007` with a list of new images for each entry of `counts`."""
    folder = devkit / "VOC2007"
    rng = np.random.RandomState(seed)
    for name in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, count in counts.items():
        ids = [f"{name}{number:04d}" for number in range(count)]
        (folder / f"ImageSets/Main/{name}.txt").write_text("".join(f"{i}\n" for i in ids))
        for identifier in ids:
            image, objects = _scene(rng)
            image.save(folder / f"JPEGImages/{identifier}.jpg", quality=90)
            (folder / f"Annotations/{identifier}.xml").write_text(_annotation(image.size, objects))


def write_demo_shapes(out_dir: Path) -> dict[str, str]:
    write_shapes(out_dir / "shapes", {"train": 300, "test": 60})
    return {"dataset.dataset_path": str(out_dir / "shapes")}
