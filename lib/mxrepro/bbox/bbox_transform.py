"""Overlaps, encoding and decoding of x1, y1, x2, y2 boxes.

Parity (DCN lib/bbox): both corners are inside a box, so its width is x2 - x1 + 1.
"""

from collections.abc import Sequence

import numpy as np

from mxrepro.utils import jit


@jit.kernel(inline="always")
def box_iou(a: np.ndarray, b: np.ndarray) -> float:
    """Return the intersection over union of two boxes."""
    width = min(a[2], b[2]) - max(a[0], b[0]) + 1
    height = min(a[3], b[3]) - max(a[1], b[1]) + 1
    if width <= 0 or height <= 0:
        return 0.0
    areas = (a[2] - a[0] + 1) * (a[3] - a[1] + 1) + (b[2] - b[0] + 1) * (b[3] - b[1] + 1)
    return width * height / (areas - width * height)


@jit.kernel()
def _overlaps(boxes: np.ndarray, query: np.ndarray) -> np.ndarray:
    overlaps = np.empty((len(boxes), len(query)))
    for i in range(len(boxes)):
        for j in range(len(query)):
            overlaps[i, j] = box_iou(boxes[i], query[j])
    return overlaps


def as_corners(boxes: np.ndarray) -> np.ndarray:
    """Return the first four columns as the contiguous float64 array that kernels take."""
    boxes = np.asarray(boxes)
    if boxes.size == 0:
        return np.empty((0, 4))
    if boxes.ndim != 2 or boxes.shape[1] < 4:
        raise ValueError(f"expected boxes of shape (N, 4), got {boxes.shape}")
    return np.array(boxes[:, :4], np.float64, order="C")


def bbox_overlaps(boxes: np.ndarray, query_boxes: np.ndarray) -> np.ndarray:
    """Return the (N, K) IoU of (N, 4) boxes with (K, 4) boxes."""
    return _overlaps(as_corners(boxes), as_corners(query_boxes))


def _centres_and_sizes(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    corners = as_corners(boxes)
    return (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2] + 1


def bbox_transform(ex_rois: np.ndarray, gt_rois: np.ndarray) -> np.ndarray:
    """Return the (N, 4) deltas dx, dy, dw, dh that take each of `ex_rois` to its `gt_rois`."""
    centres, sizes = _centres_and_sizes(ex_rois)
    gt_centres, gt_sizes = _centres_and_sizes(gt_rois)
    # Parity (DCN lib/bbox): the 1e-14 lets a proposal of size 0 be encoded.
    return np.hstack([(gt_centres - centres) / (sizes + 1e-14), np.log(gt_sizes / sizes)])


def bbox_pred(boxes: np.ndarray, box_deltas: np.ndarray) -> np.ndarray:
    """Apply (N, 4K) deltas to (N, 4) boxes, giving (N, 4K) boxes."""
    centres, sizes = (part[:, None] for part in _centres_and_sizes(boxes))
    deltas = box_deltas.reshape(len(boxes), box_deltas.shape[1] // 4, 4)
    centres = centres + deltas[..., :2] * sizes
    with np.errstate(over="ignore"):  # An infinite side is clipped to the image later.
        reach = (sizes * np.exp(deltas[..., 2:]) - 1) / 2
    return np.concatenate([centres - reach, centres + reach], axis=2).reshape(box_deltas.shape)


def clip_boxes(boxes: np.ndarray, im_shape: Sequence[float] | np.ndarray) -> np.ndarray:
    """Clip (N, 4K) boxes, in place, to an image whose shape starts with height and width."""
    boxes[:, 0::2] = boxes[:, 0::2].clip(0, im_shape[1] - 1)
    boxes[:, 1::2] = boxes[:, 1::2].clip(0, im_shape[0] - 1)
    return boxes


def mirror_boxes(boxes: np.ndarray, width: int) -> np.ndarray:
    """Return (N, 4) boxes as they lie in the mirror image of an image `width` wide."""
    mirrored = boxes.copy()
    mirrored[:, [0, 2]] = width - 1 - boxes[:, [2, 0]]
    return mirrored
