"""From a picture to a network's input."""

from collections.abc import Sequence

import cv2
import numpy as np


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
    # Parity (DCN lib/utils/image.py): sampled by the factor, not by the rounded size.
    fx, fy = max(scale, 1 / width), max(scale, 1 / height)
    im = cv2.resize(im, None, fx=fx, fy=fy, interpolation=cv2.INTER_LINEAR)
    if stride:
        im = np.pad(im, ((0, -im.shape[0] % stride), (0, -im.shape[1] % stride), (0, 0)))
    return im, scale


def transform(im: np.ndarray, pixel_means: Sequence[float]) -> np.ndarray:
    """Map (H, W, 3) B, G, R pixels to (1, 3, H, W) float32 R, G, B, less the B, G, R means."""
    tensor = np.empty((1, 3, *im.shape[:2]), np.float32)
    for channel, plane in enumerate(cv2.split(im)):
        np.subtract(plane, pixel_means[channel], out=tensor[0, 2 - channel], dtype=np.float32)
    return tensor
