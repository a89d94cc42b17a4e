"""A generated saliency set with its edge set, for the demo and for tests."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.io import savemat

_SIZE = (96, 80)


def _scene(rng: np.random.RandomState) -> tuple[Image.Image, np.ndarray]:
    """Return a mottled image with one or two bright shapes, and each pixel's shape or 0."""
    mottle = Image.fromarray(rng.randint(20, 110, (5, 5, 3), np.uint8))
    image = mottle.resize(_SIZE, Image.Resampling.BICUBIC)
    regions = Image.new("L", _SIZE)
    for number in range(1, rng.randint(1, 3) + 1):
        sides = rng.randint(22, 46, 2)
        x1, y1 = rng.randint(2, _SIZE - sides - 2).tolist()
        x2 = x1 + int(sides[0])
        y2 = y1 + int(sides[1])
        colour = tuple(rng.permutation([rng.randint(200, 256), *rng.randint(60, 256, 2)]).tolist())
        shape = rng.randint(3)
        for pen, fill in ((ImageDraw.Draw(image), colour), (ImageDraw.Draw(regions), number)):
            if shape == 2:
                pen.polygon([(x1, y2), (x2, y2), ((x1 + x2) / 2, y1)], fill)
            else:
                (pen.ellipse if shape else pen.rectangle)((x1, y1, x2, y2), fill)
    return image, np.asarray(regions)


def _annotators(regions: np.ndarray) -> np.ndarray:
    """Return BSDS500's 1×K cell, with one annotator who marks the last pixel before a change."""
    edges = np.zeros(regions.shape, np.uint8)
    edges[:-1] |= regions[:-1] != regions[1:]
    edges[:, :-1] |= regions[:, :-1] != regions[:, 1:]
    return np.array([[{"Segmentation": regions.astype(np.uint16) + 1, "Boundaries": edges}]])


def _made(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_blobs(folder: Path, counts: Mapping[str, int], seed: int = 0) -> None:
    """Write `<folder>/<set>/images` and `masks` for each entry of `counts`, and `edges`."""
    rng = np.random.RandomState(seed)
    for name, count in counts.items():
        for number in range(count):
            image, regions = _scene(rng)
            image.save(_made(folder / name / f"images/{name}{number:04d}.jpg"), quality=90)
            mask = Image.fromarray((regions > 0) * np.uint8(255))
            mask.save(_made(folder / name / f"masks/{name}{number:04d}.png"))
    for number in range(max(sum(counts.values()) // 4, 2)):
        image, regions = _scene(rng)
        image.save(_made(folder / f"edges/images/train/edge{number:04d}.jpg"), quality=90)
        truth = _made(folder / f"edges/groundTruth/train/edge{number:04d}.mat")
        savemat(truth, {"groundTruth": _annotators(regions)}, do_compression=True)
