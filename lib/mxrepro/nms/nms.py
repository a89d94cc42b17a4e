"""Non-maximum suppression: a box goes if its IoU with a better one is above a threshold."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mxrepro.bbox.bbox_transform import as_corners, box_iou
from mxrepro.utils import jit


@jit.kernel(inline="always")
def _distance_ratio(a: np.ndarray, b: np.ndarray) -> float:
    """Return DIoU's d² / c²: d joins the centres, and c is the diagonal around both boxes."""
    dx = (a[0] + a[2] - b[0] - b[2]) / 2
    dy = (a[1] + a[3] - b[1] - b[3]) / 2
    width = max(a[2], b[2]) - min(a[0], b[0]) + 1
    height = max(a[3], b[3]) - min(a[1], b[1]) + 1
    return (dx * dx + dy * dy) / (width * width + height * height)


@jit.kernel()
def _survivors(boxes: np.ndarray, thresh: float, limit: int, diou_beta: float) -> np.ndarray:
    # Each box is compared with the survivors alone, so the search can stop at `limit`.
    kept = np.empty(limit, np.int64)
    count = 0
    for i in range(len(boxes)):
        if count == limit:
            break
        for j in range(count):
            overlap = box_iou(boxes[i], boxes[kept[j]])
            if overlap > thresh and diou_beta > 0:
                overlap -= _distance_ratio(boxes[i], boxes[kept[j]]) ** diou_beta
            if overlap > thresh:
                break
        else:
            kept[count] = i
            count += 1
    return kept[:count]


def suppress_sorted(
    boxes: np.ndarray, thresh: float, limit: int, diou_beta: float = 0
) -> np.ndarray:
    """Return the rows of the first `limit` survivors among boxes that are sorted best first.

    `boxes` is (N, 4) x1, y1, x2, y2, with both corners inside. A `diou_beta` above 0 gives
    DIoU-NMS (Zheng et al., 2020), which spares boxes whose centres lie apart.
    """
    return _survivors(as_corners(boxes), float(thresh), limit, float(diou_beta))


def nms(dets: np.ndarray, thresh: float) -> list[int]:
    """Return the surviving rows of (N, 5) x1, y1, x2, y2 and score, best first."""
    if len(dets) == 0:
        return []
    order = np.argsort(-dets[:, 4], kind="stable")
    return order[suppress_sorted(dets[order], thresh, len(dets))].tolist()


@jit.kernel()
def _soft_survivors(boxes: np.ndarray, scores: np.ndarray, sigma: float, limit: int) -> np.ndarray:
    """Return the rows in the order in which they are picked. It lowers `scores` in place."""
    picked = np.empty(limit, np.int64)
    is_left = np.ones(len(boxes), np.bool_)
    for place in range(limit):
        best = np.argmax(np.where(is_left, scores, -np.inf))
        picked[place] = best
        is_left[best] = False
        for row in np.flatnonzero(is_left):
            overlap = box_iou(boxes[best], boxes[row])
            if overlap > 0:
                scores[row] *= np.exp(-(overlap**2) / sigma)
    return picked


def soft_nms(dets: np.ndarray, sigma: float = 0.6, max_dets: int = -1) -> np.ndarray:
    """Return (N, 5) x1, y1, x2, y2 and score, best first, with the scores lowered by overlap.

    This is the Gaussian Soft-NMS of Bodla et al. (2017). A `max_dets` of 0 or less keeps all rows.
    """
    limit = min(max_dets, len(dets)) if max_dets > 0 else len(dets)
    boxes = as_corners(dets)
    scores = np.array(np.reshape(dets, (-1, 5))[:, 4], np.float64)
    picked = _soft_survivors(boxes, scores, float(sigma), limit)
    return np.column_stack([boxes[picked], scores[picked]])


def py_nms_wrapper(thresh: float) -> Callable[[np.ndarray], list[int]]:
    """Return `nms` with its threshold fixed."""
    return partial(nms, thresh=thresh)
