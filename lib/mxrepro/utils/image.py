"""From an image to a network's input."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mxrepro.utils import jit


class Scaling(NamedTuple):
    """What is subtracted from R, G and B values of 0 to 255, and what they are then divided by."""

    means: Sequence[float]
    deviations: Sequence[float] = (1, 1, 1)

    def to_dict(self) -> dict[str, object]:
        return {"channels": "RGB", "means": [*self.means], "deviations": [*self.deviations]}


IMAGENET = Scaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))


def fit_scale(height: int, width: int, target_size: int, max_size: int) -> float:
    """Return the factor that takes the short side to `target_size`, or the long to `max_size`."""
    short, long = sorted((height, width))
    scale = target_size / short
    return max_size / long if round(scale * long) > max_size else scale


def resize(
    im: np.ndarray, target_size: int, max_size: int, stride: int = 0
) -> tuple[np.ndarray, float]:
    """Scale (H, W, 3) pixels by `fit_scale` and pad them with black to a multiple of `stride`."""
    height, width = im.shape[:2]
    scale = fit_scale(height, width, target_size, max_size)
    return pad_to_multiple(rescale(im, scale), stride), scale


def rescale(image: np.ndarray, scale: float) -> np.ndarray:
    """Scale (H, W, 3) pixels by bilinear interpolation. Each side keeps at least one pixel."""
    height, width = image.shape[:2]
    # Parity (DCN lib/utils/image.py): sampled by the factor, not by the rounded size.
    fx = max(scale, 1 / width)
    fy = max(scale, 1 / height)
    return cv2.resize(image, None, fx=fx, fy=fy, interpolation=cv2.INTER_LINEAR)


def pad_to_multiple(image: np.ndarray, stride: int) -> np.ndarray:
    """Add black pixels below and to the right. A `stride` of 0 adds none."""
    if not stride:
        return image
    height, width = image.shape[:2]
    return np.pad(image, ((0, -height % stride), (0, -width % stride), (0, 0)))


def transform(im: np.ndarray, pixel_means: Sequence[float]) -> np.ndarray:
    """Map (H, W, 3) B, G, R pixels to (1, 3, H, W) float32 R, G, B, less the B, G, R means."""
    return to_tensor(im, Scaling(pixel_means[::-1]))[None]


def to_tensor(image: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Map (H, W, 3) B, G, R pixels to (3, H, W) float32 R, G, B."""
    tensor = np.empty((3, *image.shape[:2]), np.float32)
    for out, plane, mean, deviation in zip(tensor, cv2.split(image)[::-1], *scaling, strict=True):
        np.subtract(plane, mean, out=out, dtype=np.float32)
        if deviation != 1:
            out /= deviation
    return tensor


@jit.kernel()
def sample_linear(image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return float32 (rows, columns, 3) pixels at fractional places, clamped at the far edges.

    Darknet and TensorFlow 1 each resize from other places than OpenCV does.
    """
    height, width = image.shape[:2]
    sampled = np.empty((len(rows), len(columns), 3), np.float32)
    for i, y in enumerate(rows):
        upper = image[int(y)]
        lower = image[min(int(y) + 1, height - 1)]
        down = y - int(y)
        for j, x in enumerate(columns):
            left = int(x)
            right = min(int(x) + 1, width - 1)
            across = x - int(x)
            for c in range(3):
                top = upper[left, c] * (1 - across) + upper[right, c] * across
                bottom = lower[left, c] * (1 - across) + lower[right, c] * across
                sampled[i, j, c] = top * (1 - down) + bottom * down
    return sampled
