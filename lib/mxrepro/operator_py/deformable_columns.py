"""The samples of a deformable 3×3 convolution, which a 1×1 convolution then weighs.

Offsets are (N, groups·18, H, W): by group, kernel row and kernel column, then y before x.
Parity (DCN deformable_im2col.cuh): a sample is 0 unless 0 ≤ y < H and 0 ≤ x < W, and beyond
the last cell it takes that cell's value.
"""

from functools import partial

import mxnet as mx
import numpy as np

from mxrepro.errors import OperatorError
from mxrepro.operator_py.base import NumpyOperator, Shape
from mxrepro.utils import jit
from mxrepro.utils.parallel import split_over_cores


@jit.kernel()
def _taps(offsets: np.ndarray, tap: int, dilate: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the four cells around each sample of one tap; and its down, across and seen."""
    height, width = offsets.shape[1:]
    cells = np.zeros((height * width, 4), np.uint32)
    shares = np.zeros((height * width, 3), np.float32)
    for row, column in np.ndindex(height, width):
        y = np.float32(row + (tap // 3 - 1) * dilate) + offsets[2 * tap, row, column]
        x = np.float32(column + (tap % 3 - 1) * dilate) + offsets[2 * tap + 1, row, column]
        if 0 <= y < height and 0 <= x < width:
            top = int(y)
            left = int(x)
            cell = row * width + column
            upper = top * width
            lower = min(top + 1, height - 1) * width
            right = min(left + 1, width - 1)
            cells[cell] = upper + left, upper + right, lower + left, lower + right
            shares[cell] = y - top, x - left, 1.0
    return cells, shares


@jit.kernel(fastmath={"contract"})
def _sample(
    data: np.ndarray, offsets: np.ndarray, dilate: int, out: np.ndarray, part: int, parts: int
) -> None:
    """`data` is (groups, C, H·W), `offsets` (groups, 18, H, W) and `out` (groups, C, 9, H·W)."""
    for group in range(part, len(data), parts):
        for tap in range(9):
            cells, shares = _taps(offsets[group], tap, dilate)
            for channel in range(data.shape[1]):
                plane = data[group, channel]
                samples = out[group, channel, tap]
                for n in range(len(samples)):
                    a = plane[cells[n, 0]]
                    b = plane[cells[n, 1]]
                    c = plane[cells[n, 2]]
                    d = plane[cells[n, 3]]
                    upper = a + (b - a) * shares[n, 1]
                    lower = c + (d - c) * shares[n, 1]
                    samples[n] = (upper + (lower - upper) * shares[n, 0]) * shares[n, 2]


@jit.kernel(fastmath={"contract"})
def _spread(
    data: np.ndarray,
    offsets: np.ndarray,
    dilate: int,
    gradient: np.ndarray,
    to_data: np.ndarray,
    to_offsets: np.ndarray,
    part: int,
    parts: int,
) -> None:
    """Add the `gradient` of `_sample` to those of its inputs. `to_offsets` is (groups, 18, H·W)."""
    for group in range(part, len(data), parts):
        for tap in range(9):
            cells, shares = _taps(offsets[group], tap, dilate)
            to_y = to_offsets[group, 2 * tap]
            to_x = to_offsets[group, 2 * tap + 1]
            for channel in range(data.shape[1]):
                plane = data[group, channel]
                to_plane = to_data[group, channel]
                given = gradient[group, channel, tap]
                for n in range(len(given)):
                    a = plane[cells[n, 0]]
                    b = plane[cells[n, 1]]
                    c = plane[cells[n, 2]]
                    d = plane[cells[n, 3]]
                    whole = given[n] * shares[n, 2]
                    across = shares[n, 1]
                    lower = whole * shares[n, 0]
                    upper = whole - lower
                    to_y[n] += whole * (c - a + (d - c - b + a) * across)
                    to_x[n] += upper * (b - a) + lower * (d - c)
                    to_plane[cells[n, 0]] += upper - upper * across
                    to_plane[cells[n, 1]] += upper * across
                    to_plane[cells[n, 2]] += lower - lower * across
                    to_plane[cells[n, 3]] += lower * across


@mx.operator.register("deformable_columns")
class DeformableColumns(NumpyOperator):
    """Maps (N, C, H, W) to (N, 9C, H, W), in the order of a flattened 3×3 kernel."""

    inputs = ("data", "offset")
    outputs = ("output",)
    backward_reads = (0, 1)

    def configure(self, groups: int, dilate: int) -> None:
        self.groups = groups
        self.dilate = dilate

    def shapes(self, data: Shape, offset: Shape) -> list[Shape]:
        count, channels, *sides = data
        if channels % self.groups or [*offset] != [count, 18 * self.groups, *sides]:
            raise OperatorError(
                f"deformable_columns: data {data} and offset {offset} lack {self.groups} groups"
            )
        return [(count, 9 * channels, *sides)]

    def _grouped(self, data: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        offsets = offset.reshape(-1, 18, *offset.shape[2:])
        return data.reshape(len(offsets), -1, data[0, 0].size), offsets

    def forward(self, data: np.ndarray, offset: np.ndarray) -> list[np.ndarray]:
        planes, offsets = self._grouped(data, offset)
        out = np.empty((*planes.shape[:2], 9, planes.shape[2]), np.float32)
        split_over_cores(partial(_sample, planes, offsets, self.dilate, out))
        return [out.reshape(len(data), -1, *data.shape[2:])]

    def backward(self, gradient: np.ndarray, shape: Shape, *inputs: np.ndarray) -> list[np.ndarray]:
        planes, offsets = self._grouped(*inputs)
        given = gradient.reshape(*planes.shape[:2], 9, -1)
        sums = np.zeros_like(planes), np.zeros_like(offsets).reshape(len(offsets), 18, -1)
        split_over_cores(partial(_spread, planes, offsets, self.dilate, given, *sums))
        return [total.reshape(x.shape) for total, x in zip(sums, inputs, strict=True)]
