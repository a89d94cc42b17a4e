"""`deformable_psroi_pooling` with one group: all bins read the same channels.

The channels then share their samples, so they are moved last and each sample is placed once.
"""

from functools import partial

import mxnet as mx
import numpy as np

from mxrepro.operator_py.base import Shape
from mxrepro.operator_py.deformable_psroi_pooling import (
    SAMPLES,
    TRANS_STD,
    DeformablePSROIPooling,
    axis_samples,
)
from mxrepro.utils import jit
from mxrepro.utils.parallel import split_over_cores
from mxrepro.utils.vectors import add_scaled


@jit.kernel()
def _visit(
    data: np.ndarray,
    boxes: np.ndarray,
    trans: np.ndarray,
    values: np.ndarray,
    to_data: np.ndarray,
    to_trans: np.ndarray,
    part: int,
    parts: int,
) -> None:
    """Fill `values` (R, C, P, P); or, if `to_data` is not empty, spread them as a gradient.

    `data` is (N, H, W, C), and a box is its image, x, y, width and height in cells.
    """
    height, width, channels = data.shape[1:]
    bins = values.shape[2]
    back = len(to_data) > 0
    xs = np.empty((SAMPLES, 2), np.uint32)
    ys = np.empty((SAMPLES, 2), np.uint32)
    across = np.empty(SAMPLES, np.float32)
    down = np.empty(SAMPLES, np.float32)
    line = np.empty(channels, np.float32)
    for r in range(part, len(boxes), parts):
        image = int(boxes[r, 0])
        w = boxes[r, 3]
        h = boxes[r, 4]
        for i, j in np.ndindex(bins, bins):
            columns = axis_samples(boxes[r, 1], w, j, bins, trans[r, 0, i, j], width, xs, across)
            rows = axis_samples(boxes[r, 2], h, i, bins, trans[r, 1, i, j], height, ys, down)
            if rows * columns == 0:
                continue
            line[:] = values[r, :, i, j]
            if back and not line.any():
                continue
            # Each sample has four corners. `lower` and `right` are 0 or 1.
            for v, u, lower, right in np.ndindex(rows, columns, 2, 2):
                weight_y = (down[v] if lower else 1 - down[v]) / rows
                weight_x = (across[u] if right else 1 - across[u]) / columns
                weight = np.float32(weight_y * weight_x)
                cell = data[image, ys[v, lower], xs[u, right]]
                if not back:
                    add_scaled(line, weight, cell)
                    continue
                add_scaled(to_data[image, ys[v, lower], xs[u, right]], weight, line)
                slope = 0.0
                for channel in range(channels):
                    slope += line[channel] * cell[channel]
                slope *= TRANS_STD
                to_trans[r, 0, i, j] += (2 * right - 1) * slope * w * weight_y / columns
                to_trans[r, 1, i, j] += (2 * lower - 1) * slope * h * weight_x / rows
            if not back:
                values[r, :, i, j] = line


def _channels_last(data: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(data.transpose(0, 2, 3, 1))


@mx.operator.register("deformable_roi_pooling")
class DeformableROIPooling(DeformablePSROIPooling):
    """As `mx.sym.contrib.DeformablePSROIPooling`, with one group and one pair of offsets."""

    def shapes(self, data: Shape, rois: Shape, *trans: Shape) -> list[Shape]:
        return [(rois[0], data[1], *self.sizes[1:])]

    def forward(self, *inputs: np.ndarray) -> list[np.ndarray]:
        data = _channels_last(inputs[0])
        boxes, trans = self.boxes_and_moves(*inputs)
        out = np.zeros((len(boxes), data.shape[3], *self.sizes[1:]), np.float32)
        split_over_cores(partial(_visit, data, boxes, trans, out, data[:0], trans[:0]))
        return [out]

    def backward(self, gradient: np.ndarray, shape: Shape, *inputs: np.ndarray) -> list[np.ndarray]:
        data = _channels_last(inputs[0])
        boxes, trans = self.boxes_and_moves(*inputs)
        to_data = np.zeros_like(data)
        to_trans = np.zeros_like(trans)
        # RoIs overlap, so one thread adds up all their gradients.
        _visit(data, boxes, trans, gradient, to_data, to_trans, 0, 1)
        return [to_data.transpose(0, 3, 1, 2), np.zeros_like(inputs[1]), to_trans]
