"""Random changes to a training image and its boxes."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from mxrepro.utils.image import rescale

# A box is dropped when the frame cuts away more than this leaves of it.
MIN_VISIBLE = 0.4
_TRIES = 10


def zoom(
    image: np.ndarray,
    scale: float,
    boxes: np.ndarray,
    factors: Sequence[float],
    fill: Sequence[float],
    rng: np.random.RandomState,
) -> tuple[np.ndarray, np.ndarray]:
    """Scale an image by `scale` times a random factor, and put it at a random place in a frame.

    The frame is the image at `scale`, so that the network sees few different shapes, each of
    which costs time to prepare for. `boxes` is (N, 5) in the frame's pixels, class last.

    The pixels are interpolated only once, as a test image's are. A second time would blur them.
    The network would then take a sharp test image for a shrunken one, and its boxes would be small.
    """
    size = np.maximum(np.round(np.multiply(image.shape[1::-1], scale)), 1).astype(int)
    for _ in range(_TRIES):
        factor = math.exp(rng.uniform(*np.log(factors)))
        offset = np.round(rng.uniform(size=2) * size * (1 - factor))
        edges = (boxes[:, :4] + [0, 0, 1, 1]) * factor + np.tile(offset, 2)
        visible = edges.clip(0, np.tile(size, 2))
        keep = _areas(visible) >= MIN_VISIBLE * _areas(edges)
        if keep.any() or not len(boxes):
            break
    else:
        return rescale(image, scale), boxes
    image = rescale(image, scale * factor)
    shift = np.column_stack([np.eye(2), offset])
    image = cv2.warpAffine(image, shift, tuple(size.tolist()), borderValue=tuple(fill))
    near = np.minimum(visible[:, :2], size - 1)
    corners = np.hstack([near, np.maximum(visible[:, 2:] - 1, near)])
    return image, np.column_stack([corners, boxes[:, 4]])[keep]


def _areas(edges: np.ndarray) -> np.ndarray:
    return (edges[:, 2:] - edges[:, :2]).prod(axis=1)


def jitter_colors(image: np.ndarray, strength: float, rng: np.random.RandomState) -> np.ndarray:
    """Scale brightness, contrast and saturation, each by a factor within 1 ± `strength`."""
    brightness, contrast, saturation = rng.uniform(1 - strength, 1 + strength, 3)
    luma = np.array([0.114, 0.587, 0.299])
    mix = saturation * np.eye(3) + (1 - saturation) * luma
    grey = (1 - contrast) * luma @ cv2.mean(image)[:3]
    return cv2.transform(image, brightness * np.column_stack([contrast * mix, np.full(3, grey)]))


def _change_hsv(image: np.ndarray, turn: float, saturation: float, value: float) -> np.ndarray:
    """Turn the hue by a fraction of the circle, and scale the other two."""
    levels = np.arange(256)
    tables = (levels + round(180 * turn)) % 180, levels * saturation, levels * value
    table = np.dstack(tables).round().clip(0, 255).astype(np.uint8)
    return cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), table), cv2.COLOR_HSV2BGR)


def scale_hsv(image: np.ndarray, hue: float, most: float, rng: np.random.RandomState) -> np.ndarray:
    """Darknet's: saturation and value are each multiplied or divided by up to `most`."""
    saturation, value = rng.uniform(1, most, 2) ** rng.choice([-1, 1], 2)
    return _change_hsv(image, rng.uniform(-hue, hue), saturation, value)


def distort_colors(image: np.ndarray, hue: float, rng: np.random.RandomState) -> np.ndarray:
    """SSD's: brightness ±32, contrast and saturation 0.5 to 1.5 and ±`hue`, in random order."""
    for change in rng.permutation(3):
        if change == 0:
            image = cv2.addWeighted(image, 1, image, 0, rng.uniform(-32, 32))
        elif change == 1:
            contrast = rng.uniform(0.5, 1.5)
            means = np.array(cv2.mean(image)[:3])
            matrix = np.column_stack([contrast * np.eye(3), (1 - contrast) * means])
            image = cv2.transform(image, matrix)
        else:
            image = _change_hsv(image, rng.uniform(-hue, hue), rng.uniform(0.5, 1.5), 1)
    return image
