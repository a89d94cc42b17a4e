"""Position-sensitive pooling by 4×4 bilinear samples, of bins that learned offsets move.

`trans` is (R, 2·pairs, P, P), x before y, in tenths of the RoI's sides. Each pair moves an
equal share of the outputs. As in `psroi_pooling`, bin (i, j) of output d has its own channel.
"""

from functools import partial

import mxnet as mx
import numpy as np

from mxrepro.errors import OperatorError
from mxrepro.operator_py.base import NumpyOperator, Shape
from mxrepro.operator_py.psroi_pooling import check_shapes, scaled_corners
from mxrepro.utils import jit
from mxrepro.utils.parallel import split_over_cores

SAMPLES = 4
TRANS_STD = 0.1


@jit.kernel(inline="always")
def axis_samples(
    near: float,
    side: float,
    number: int,
    bins: int,
    move: float,
    size: int,
    cells: np.ndarray,
    shares: np.ndarray,
) -> int:
    """Note the cells on both sides of each sample that is within the map, and count those.

    The samples are those of bin `number`, along one axis of a RoI that starts at `near`.
    """
    bin_side = side / np.float32(bins)
    start = np.float32(number) * bin_side + near + move * np.float32(TRANS_STD) * side
    step = bin_side / np.float32(SAMPLES)
    count = 0
    for n in range(SAMPLES):
        place = start + np.float32(n) * step
        if -0.5 <= place <= size - 0.5:
            place = min(max(place, np.float32(0)), np.float32(size - 1))
            cell = int(place)
            shares[count] = place - np.float32(cell)
            cells[count, 0] = cell
            cells[count, 1] = cell + (place > cell)
            count += 1
    return count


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
    """Fill `values` (R, D, P, P); or, if `to_data` is not empty, spread them as a gradient.

    `data` is (N, D, P, P, H, W), and a box is its image, x, y, width and height in cells.
    """
    outputs, bins = values.shape[1:3]
    height, width = data.shape[4:]
    back = len(to_data) > 0
    xs = np.empty((SAMPLES, 2), np.uint32)
    ys = np.empty((SAMPLES, 2), np.uint32)
    across = np.empty(SAMPLES, np.float32)
    down = np.empty(SAMPLES, np.float32)
    for place, d in np.ndindex((bins * bins - part + parts - 1) // parts, outputs):
        i, j = divmod(part + place * parts, bins)
        pair = 2 * (d * trans.shape[1] // 2 // outputs)
        for r in range(len(boxes)):
            if back and values[r, d, i, j] == 0:
                continue
            image = int(boxes[r, 0])
            w = boxes[r, 3]
            h = boxes[r, 4]
            std = np.float32(TRANS_STD)
            move_x = trans[r, pair, i, j]
            move_y = trans[r, pair + 1, i, j]
            columns = axis_samples(boxes[r, 1], w, j, bins, move_x, width, xs, across)
            rows = axis_samples(boxes[r, 2], h, i, bins, move_y, height, ys, down)
            count = max(rows * columns, 1)
            total = 0.0
            slope_x = 0.0
            slope_y = 0.0
            share = values[r, d, i, j] / count
            for v in range(rows):
                for u in range(columns):
                    top = ys[v, 0]
                    bottom = ys[v, 1]
                    left = xs[u, 0]
                    right = xs[u, 1]
                    a = data[image, d, i, j, top, left]
                    b = data[image, d, i, j, top, right]
                    c = data[image, d, i, j, bottom, left]
                    e = data[image, d, i, j, bottom, right]
                    upper = a + (b - a) * across[u]
                    lower = c + (e - c) * across[u]
                    total += upper + (lower - upper) * down[v]
                    if back:
                        slope_x += b - a + (e - c - b + a) * down[v]
                        slope_y += lower - upper
                        for row, weight in ((top, 1 - down[v]), (bottom, 1.0 * down[v])):
                            to_data[image, d, i, j, row, left] += share * weight * (1 - across[u])
                            to_data[image, d, i, j, row, right] += share * weight * across[u]
            if back:
                to_trans[r, pair, i, j] += share * slope_x * std * w
                to_trans[r, pair + 1, i, j] += share * slope_y * std * h
            else:
                values[r, d, i, j] = total / count


@mx.operator.register("deformable_psroi_pooling")
class DeformablePSROIPooling(NumpyOperator):
    """As `mx.sym.contrib.DeformablePSROIPooling`, with as many groups and parts as bins."""

    outputs = ("output",)

    def configure(
        self, spatial_scale: float, output_dim: int, pooled_size: int, no_trans: bool
    ) -> None:
        self.scale = spatial_scale
        self.sizes = (output_dim, pooled_size, pooled_size)
        self.inputs = ("data", "rois") if no_trans else ("data", "rois", "trans")
        self.backward_reads = tuple(range(len(self.inputs)))

    def shapes(self, data: Shape, rois: Shape, *trans: Shape) -> list[Shape]:
        check_shapes(data, rois, *self.sizes)
        for rows, channels, *bins in trans:
            if (
                (rows, *bins) != (rois[0], *self.sizes[1:])
                or channels % 2
                or 2 * self.sizes[0] % channels
            ):
                raise OperatorError(
                    f"DeformablePSROIPooling: trans {trans[0]} does not fit {self.sizes}"
                )
        return [(rois[0], *self.sizes)]

    def boxes_and_moves(
        self, data: np.ndarray, rois: np.ndarray, *trans: np.ndarray
    ) -> list[np.ndarray]:
        corners = scaled_corners(rois, len(data), self.scale) - np.float32(0.5)
        sides = np.maximum(corners[:, 2:] - corners[:, :2], np.float32(0.1))
        moves = trans[0] if trans else np.zeros((len(rois), 2, *self.sizes[1:]), np.float32)
        return [np.hstack([rois[:, :1], corners[:, :2], sides]), moves]

    def _operands(self, data: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
        by_bin = data.reshape(len(data), *self.sizes, *data.shape[2:])
        return [by_bin, *self.boxes_and_moves(data, *others)]

    def forward(self, *inputs: np.ndarray) -> list[np.ndarray]:
        data, boxes, trans = self._operands(*inputs)
        out = np.zeros((len(boxes), *self.sizes), np.float32)
        split_over_cores(partial(_visit, data, boxes, trans, out, data[:0], trans[:0]))
        return [out]

    def backward(self, gradient: np.ndarray, shape: Shape, *inputs: np.ndarray) -> list[np.ndarray]:
        data, boxes, trans = self._operands(*inputs)
        to_data = np.zeros_like(data)
        to_trans = np.zeros_like(trans)
        split_over_cores(partial(_visit, data, boxes, trans, gradient, to_data, to_trans))
        return [to_data.reshape(shape), np.zeros_like(inputs[1]), to_trans]
