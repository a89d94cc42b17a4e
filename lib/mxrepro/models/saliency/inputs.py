"""Images and their targets, stretched to a square."""

import cv2
import numpy as np
from easydict import EasyDict

from mxrepro.structures import Arrays, Sample
from mxrepro.utils.augment import jitter_colors
from mxrepro.utils.image import IMAGENET, to_tensor


def squared(image: np.ndarray, side: int) -> np.ndarray:
    shrinks = min(image.shape[:2]) > side
    return cv2.resize(
        image, (side, side), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    )


def _squared_lines(lines: np.ndarray, side: int) -> np.ndarray:
    """Resize to the largest value in each new pixel, so that thin lines survive."""
    for axis, length in enumerate(lines.shape):
        lines = np.maximum.reduceat(lines, np.arange(side) * length // side, axis)
    return lines


def _augmented(
    sample: Sample, cfg: EasyDict, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Return the network's input, and the part of the ground truth that it shows."""
    size = np.array(sample.truth.shape)
    height, width = sides = np.ceil(size * rng.uniform(cfg.TRAIN.CROP, 1, 2)).astype(int)
    top, left = rng.randint(size - sides + 1)
    across = -1 if cfg.TRAIN.FLIP and rng.rand() < 0.5 else 1
    image, truth = (
        np.ascontiguousarray(whole[top : top + height, left : left + width][:, ::across])
        for whole in (sample.image, sample.truth)
    )
    image = jitter_colors(squared(image, cfg.SIZE), cfg.TRAIN.COLOR_JITTER, rng)
    return to_tensor(image, IMAGENET), truth


def _fractions(grey: np.ndarray) -> np.ndarray:
    return grey[None] / np.float32(255)


def saliency_inputs(sample: Sample, cfg: EasyDict, rng: np.random.RandomState) -> Arrays:
    data, mask = _augmented(sample, cfg, rng)
    mask = squared(mask, cfg.SIZE)
    contour = {"contour": _fractions(cv2.Canny(mask, 50, 50))} if cfg.network.CONTOURS else {}
    return {"data": data, "mask": _fractions(mask), **contour}


def edge_inputs(sample: Sample, cfg: EasyDict, rng: np.random.RandomState) -> Arrays:
    data, edges = _augmented(sample, cfg, rng)
    return {"edge_data": data, "edges": _fractions(_squared_lines(edges, cfg.SIZE))}
