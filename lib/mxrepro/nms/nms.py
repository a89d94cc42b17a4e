"""Greedy suppression of boxes whose IoU with a better one is above a threshold."""

from collections.abc import Callable
from functools import partial

import numba
import numpy as np

from mxrepro.bbox.bbox_transform import as_corners, box_iou


@numba.njit(cache=True, nogil=True)
def _survivors(boxes: np.ndarray, thresh: float, limit: int) -> np.ndarray:
    # Each box is compared with the survivors alone, so the search can stop at `limit`.
    kept = np.empty(limit, np.int64)
    count = 0
    for i in range(len(boxes)):
        if count == limit:
            break
        for j in range(count):
            if box_iou(boxes[i], boxes[kept[j]]) > thresh:
                break
        else:
            kept[count] = i
            count += 1
    return kept[:count]


def suppress_sorted(boxes: np.ndarray, thresh: float, limit: int) -> np.ndarray:
    """Return the rows of the first `limit` survivors among (N, 4) boxes sorted best first."""
    return _survivors(as_corners(boxes), float(thresh), limit)


def nms(dets: np.ndarray, thresh: float) -> list[int]:
    """Return the surviving rows of (N, 5) boxes with scores, best first."""
    if len(dets) == 0:
        return []
    order = np.argsort(-dets[:, 4], kind="stable")
    return order[suppress_sorted(dets[order], thresh, len(dets))].tolist()


def py_nms_wrapper(thresh: float) -> Callable[[np.ndarray], list[int]]:
    """Return `nms` with its threshold fixed."""
    return partial(nms, thresh=thresh)
