"""The anchor positions of a network's output, and the boxes that they stand for.

An anchor position, or slot, is one anchor in one cell: a row of the network's output.
Boxes are centre x, centre y, width and height in input pixels. Areas have no +1.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from mxrepro.models.yolov3.layers import Head


class Grid:
    """All the slots of an input of `height` × `width` pixels."""

    def __init__(self, heads: Sequence[Head], height: int, width: int) -> None:
        self.height = height
        self.width = width
        # Each of these arrays has one row for each anchor.
        self.anchors = np.vstack([head.anchors for head in heads])
        self._strides = np.array([[head.stride] for head in heads for _ in head.anchors])
        self._scale_xy = np.array([[head.scale_xy] for head in heads for _ in head.anchors])
        self._map_sizes = np.array([width, height]) // self._strides
        self._first_slots = np.cumsum([0, *self._map_sizes.prod(axis=1)])

    def __len__(self) -> int:
        return self._first_slots[-1]

    def _locate(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N,) anchor numbers of slots, and their (N, 2) cells as x, y."""
        anchor = np.searchsorted(self._first_slots, slots, "right") - 1
        row, column = np.divmod(slots - self._first_slots[anchor], self._map_sizes[anchor, 0])
        return anchor, np.column_stack([column, row])

    def best_slots(self, boxes: np.ndarray) -> np.ndarray:
        """Return, for (N, 4) boxes, the slot with the most similar anchor in the centre's cell."""
        anchor = shape_iou(boxes[:, 2:], self.anchors).argmax(axis=1)
        cells = (boxes[:, :2] // self._strides[anchor]).clip(0, self._map_sizes[anchor] - 1)
        column, row = cells.astype(int).T
        return self._first_slots[anchor] + row * self._map_sizes[anchor, 0] + column

    def decode(self, slots: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the (N, 4) boxes that the values tx, ty, tw, th give in these slots."""
        anchor, cells = self._locate(slots)
        scale = self._scale_xy[anchor]
        offsets = scale * expit(values[:, :2]) - (scale - 1) / 2
        sizes = self.anchors[anchor] * np.exp(np.minimum(values[:, 2:], 30))
        return np.hstack([(cells + offsets) * self._strides[anchor], sizes])

    def encode(self, slots: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Return the (N, 4) targets for σ(tx), σ(ty), tw and th."""
        anchor, cells = self._locate(slots)
        scale = self._scale_xy[anchor]
        offsets = (boxes[:, :2] / self._strides[anchor] - cells + (scale - 1) / 2) / scale
        log_sizes = np.log(np.maximum(boxes[:, 2:], 1) / self.anchors[anchor])
        return np.hstack([offsets.clip(0, 1), log_sizes])


def corners(boxes: np.ndarray) -> np.ndarray:
    """Return (N, 4) boxes as x1, y1, x2, y2."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def inclusive_corners(boxes: np.ndarray) -> np.ndarray:
    """Return the corners for which `bbox` and `nms`, with their +1, find these boxes' areas."""
    return corners(boxes) - [0, 0, 1, 1]


def shape_iou(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Return the (N, K) IoU of (N, 2) and (K, 2) widths and heights, with the centres aligned."""
    intersection = np.minimum(sizes[:, None], anchors).prod(axis=2)
    return intersection / (sizes.prod(axis=1)[:, None] + anchors.prod(axis=1) - intersection)
