"""The saliency measures, as PySODMetrics defines them.

A map has 256 levels and a mask two, so all but weighted F follow from counts of pixels.
"""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from mxrepro.structures import Scores
from mxrepro.utils import jit

# Parity (PySODMetrics): the object is what lies above 128, not at it.
THRESHOLD = 128
_EPS = 2.0**-52
_BETA_SQUARED = 0.3
_NUMPY_BUFFER = 8192
_REACH = 3
_GAUSSIAN = cv2.getGaussianKernel(2 * _REACH + 1, 5)
# Steps (down, right) to any pixel that can be the nearest to one within the blur's reach.
# Parity (SciPy's distance_transform_edt): of equally near pixels the leftmost wins, then the top.
_STEPS = np.array(
    sorted(np.ndindex(9, 9), key=lambda s: ((s[0] - 4) ** 2 + (s[1] - 4) ** 2, s[1], s[0]))
) - np.array([4, 4])


class Measures(NamedTuple):
    """One image's. `f` and `e` are at the thresholds 0 to 255, and last at the adaptive one."""

    mae: float
    s_measure: float
    weighted_f: float
    f: np.ndarray
    e: np.ndarray


def measure(saliency: np.ndarray, mask: np.ndarray) -> Measures:
    """Compare a map with a mask, both (H, W) uint8. The map is resized to the mask."""
    if saliency.shape != mask.shape:
        saliency = cv2.resize(saliency, mask.shape[::-1], interpolation=cv2.INTER_LINEAR)
    # One layout, so that numba compiles each kernel once.
    saliency = np.require(saliency, requirements=["C", "W"])
    truth = np.ascontiguousarray(mask > THRESHOLD)
    row, column = _cut(truth)
    by_quadrant = _count(saliency, truth, row, column)
    counts = by_quadrant.sum(axis=(0, 1))
    values = np.arange(256) / 255
    low = saliency.min()
    high = saliency.max()
    if low != high:
        values = np.clip((values - values[low]) / (values[high] - values[low]), 0, 1)
    errors = np.stack([values, 1 - values])

    # Pixels off and on the object that each threshold selects.
    steps = (values * 255).astype(np.uint8)
    swept = [np.bincount(steps, part, 256)[::-1].cumsum()[::-1] for part in counts]
    adaptive = counts[:, values >= _adaptive_threshold(saliency, values, counts)].sum(axis=1)
    false, true = np.column_stack([swept, adaptive])
    area = int(counts[1].sum())
    mae = float((counts * errors).sum() / truth.size)
    if 0 < area < truth.size:
        regions = _region_score(by_quadrant, values, truth.shape[1], column)
        s_measure = max(0.0, (_object_score(counts, values) + regions) / 2)
    else:
        s_measure = 1 - mae
    return Measures(
        mae,
        s_measure,
        _weighted_f(saliency, truth, errors, area) if area else 0.0,
        (1 + _BETA_SQUARED) * true / np.maximum(_BETA_SQUARED * area + true + false, _EPS),
        _e_measure(true, false, area, truth.size),
    )


def average(images: Iterable[Measures]) -> Scores:
    """Return the scores of one or more images. Curves are averaged before their maximum."""
    count = 0
    total = np.zeros(3 + 2 * 257)
    for image in images:
        count += 1
        total += np.hstack(image)
    mae, s_measure, weighted_f = total[:3] / count
    f, e = total[3:].reshape(2, -1) / count
    scores = {"max_f": f[:-1].max(), "mae": mae, "s_measure": s_measure, "weighted_f": weighted_f}
    scores |= {"adaptive_f": f[-1], "mean_f": f[:-1].mean()}
    scores |= {"adaptive_e": e[-1], "mean_e": e[:-1].mean(), "max_e": e[:-1].max()}
    return {name: float(value) for name, value in scores.items()}


def format_report(scores: Scores) -> str:
    return "\n".join(f"{name:<11}{value:.4f}" for name, value in scores.items())


def _cut(truth: np.ndarray) -> tuple[int, int]:
    """Return the first row and column past the object's centroid."""
    totals = (cv2.reduce(truth.view(np.uint8), a, cv2.REDUCE_SUM, dtype=cv2.CV_32S) for a in (1, 0))
    row, column = (round(np.vdot(t, np.arange(t.size)) / max(t.sum(), 1)) + 1 for t in totals)
    return row, column


@jit.kernel()
def _count(saliency: np.ndarray, truth: np.ndarray, row: int, column: int) -> np.ndarray:
    """Count pixels by lower half, right half, ground truth and level."""
    counts = np.zeros((2, 2, 2, 256), np.int64)
    for y in range(truth.shape[0]):
        for x in range(truth.shape[1]):
            counts[int(y >= row), int(x >= column), int(truth[y, x]), saliency[y, x]] += 1
    return counts


def _adaptive_threshold(saliency: np.ndarray, values: np.ndarray, counts: np.ndarray) -> float:
    threshold = 2 * (counts @ values).sum() / saliency.size
    # Parity (PySODMetrics): on a level itself, the rounding of the pixels' own sum decides.
    if np.abs(values - threshold).min() < 1e-12:
        threshold = 2 * values[saliency].mean()
    return min(threshold, 1.0)


def _e_measure(true: np.ndarray, false: np.ndarray, area: int, size: int) -> np.ndarray:
    chosen = true + false
    if area in (0, size):
        total = chosen if area else size - chosen
    else:
        pixels = np.array([[size - area - false, area - true], [false, true]])
        a = np.arange(2)[:, None, None] - chosen / size
        b = np.arange(2)[:, None] - area / size
        total = (pixels * (1 + 2 * a * b / (a**2 + b**2 + _EPS)) ** 2 / 4).sum(axis=(0, 1))
    # Parity (PySODMetrics): over N - 1, so a perfect map scores a little above 1.
    return total / max(size - 1, 1)


def _moments(counts: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """Return the mean and the sample variance. Those of a single level are exact."""
    size = counts.sum()
    mean = counts / size @ values
    return mean, counts @ (values - mean) ** 2 / max(size - 1, 1)


def _object_score(counts: np.ndarray, values: np.ndarray) -> float:
    score = 0.0
    for part, agreement in zip(counts, (1 - values, values), strict=True):
        mean, variance = _moments(part, agreement)
        score += part.sum() * 2 * mean / (mean**2 + 1 + variance**0.5 + _EPS)
    return score / counts.sum()


def _keeps_its_mean(value: float, size: int, width: int) -> bool:
    """Tell whether the mean of a flat quadrant comes out exact, summed as NumPy 2.3 sums it."""
    # Parity (PySODMetrics): such a quadrant scores 1 if so, and 0 if not.
    step = max(_NUMPY_BUFFER // width, 1) * width
    total = sum(np.full(min(step, size - start), value).sum() for start in range(0, size, step))
    return total / size == value


def _region_score(by_quadrant: np.ndarray, values: np.ndarray, width: int, column: int) -> float:
    score = 0.0
    for lower, right in np.ndindex(2, 2):
        counts = by_quadrant[lower, right]
        size = counts.sum()
        if not size:
            continue
        x, x_variance = _moments(counts.sum(axis=0), values)
        y, y_variance = _moments(counts.sum(axis=1), np.arange(2))
        covariance = (np.arange(2) - y) @ counts @ (values - x) / max(size - 1, 1)
        a = 4 * x * y * covariance
        b = (x**2 + y**2) * (x_variance + y_variance)
        if a:
            score += size * a / (b + _EPS)
        elif not b:
            score += size * _keeps_its_mean(x, size, width - column if right else column)
    return score / by_quadrant.sum()


@jit.kernel()
def _spread(
    saliency: np.ndarray, truth: np.ndarray, distance: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """Return the error on the object, and within the blur's reach that of its nearest pixel."""
    height, width = truth.shape
    spread = np.zeros((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            if truth[y, x]:
                spread[y, x] = errors[saliency[y, x]]
            elif distance[y, x] < 1.42 * _REACH:
                for step in range(len(_STEPS)):
                    v = y + _STEPS[step, 0]
                    u = x + _STEPS[step, 1]
                    if 0 <= v < height and 0 <= u < width and truth[v, u]:
                        spread[y, x] = errors[saliency[v, u]]
                        break
    return spread


@jit.kernel()
def _weigh(
    saliency: np.ndarray,
    truth: np.ndarray,
    blurred: np.ndarray,
    nearness: np.ndarray,
    errors: np.ndarray,
) -> tuple[float, float]:
    """Return the weighted error on the object, and off it."""
    missed = false = 0.0
    for y in range(truth.shape[0]):
        for x in range(truth.shape[1]):
            if truth[y, x]:
                missed += min(errors[1, saliency[y, x]], blurred[y, x])
            else:
                false += errors[0, saliency[y, x]] * (2.0 - nearness[y, x])
    return missed, false


def _weighted_f(saliency: np.ndarray, truth: np.ndarray, errors: np.ndarray, area: int) -> float:
    distance = cv2.distanceTransform((~truth).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    spread = _spread(saliency, truth, distance, errors[1])
    blurred = cv2.sepFilter2D(spread, -1, _GAUSSIAN, _GAUSSIAN, borderType=cv2.BORDER_CONSTANT)
    # Further away the weight no longer changes, and denormal numbers are slow.
    # The last bit of OpenCV's root depends on where the array lies; its square is a whole number.
    distance = np.sqrt(np.rint(np.minimum(distance, 200, out=distance) ** 2))
    nearness = np.exp(distance * np.float32(np.log(0.5) / 5))
    missed, false = _weigh(saliency, truth, blurred, nearness, errors)
    true = area - missed
    precision = true / (true + false + _EPS)
    recall = true / area
    return 2 * precision * recall / (precision + recall + _EPS)
