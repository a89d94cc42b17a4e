"""What each pixel and link should be."""

import cv2
import numpy as np

from mxrepro.models.pixellink.decoding import NEIGHBOURS
from mxrepro.structures import Arrays
from mxrepro.structures.text import Words


def map_targets(words: Words, height: int, width: int, balance: bool = True) -> Arrays:
    """Return the targets of words whose corners are fractions of the image.

    `pixel_label` is 1 for text, 0 for background and -1 for ignored. `link_label` is (8, H, W).
    """
    owner, covers = np.zeros((2, height, width), np.int32)
    ignored = np.zeros((height, width), np.uint8)
    polygons = (
        (words.quads * np.array([width, height], words.quads.dtype))
        .clip(-1e4, 1e4)
        .astype(np.int32)
    )
    for number, (polygon, skipped) in enumerate(zip(polygons, words.ignored, strict=True), 1):
        if skipped:
            cv2.fillPoly(ignored, [polygon], (1,))
        else:
            inside = cv2.fillPoly(np.zeros_like(ignored), [polygon], (1,)) > 0
            owner[inside] = number
            covers += inside
    owner[covers > 1] = 0  # Where words overlap is background, which keeps them apart.
    text = owner > 0
    areas = np.bincount(owner.ravel())
    weight = text.astype(np.float32)
    if balance and text.any():
        weight[text] = text.sum() / np.count_nonzero(areas[1:]) / areas[owner[text]]
    padded = np.pad(owner, 1)
    beside = [padded[1 + dy :, 1 + dx :][:height, :width] for dx, dy in NEIGHBOURS]
    return {
        "pixel_label": np.where((covers == 0) & (ignored > 0), -1, text).astype(np.int8),
        "pixel_weight": weight,
        "link_label": text & (np.stack(beside) == owner),
    }
