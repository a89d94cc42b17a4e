"""Position-sensitive RoI pooling, as NumPy functions and as the `psroi_pooling` operator.

Each RoI is cut into P×P bins, and bin (i, j) of output d is the mean of one channel over
that bin. RoIs are (R, 5): image index, then x1, y1, x2, y2 in the input's pixels.
"""

from functools import partial
from typing import NamedTuple

import mxnet as mx
import numpy as np

from mxrepro.errors import OperatorError
from mxrepro.operator_py.base import NumpyOperator, Shape
from mxrepro.utils import jit
from mxrepro.utils.parallel import split_over_cores


class _Bins(NamedTuple):
    """Where the bins lie. Edges are (P, R, 2): the first cell, and one past the last."""

    images: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    channels: np.ndarray


def mapping_channel(output_dim: int, pooled_size: int, group_size: int) -> np.ndarray:
    """Return the (D, P, P) input channel that each output value reads."""
    group = np.arange(pooled_size) * group_size // pooled_size
    return (np.arange(output_dim)[:, None, None] * group_size + group[:, None]) * group_size + group


def check_shapes(data: Shape, rois: Shape, output_dim: int, pooled: int, group: int) -> None:
    if min(output_dim, pooled, group) < 1:
        raise OperatorError("PSROIPooling: output_dim, pooled_size and group_size must be positive")
    if len(data) != 4 or data[1] != output_dim * group**2:
        raise OperatorError(
            f"PSROIPooling: output_dim {output_dim} and group_size {group} need data of shape "
            f"(N, {output_dim * group**2}, H, W), got {tuple(data)}"
        )
    if len(rois) != 2 or rois[1] != 5:
        raise OperatorError(f"PSROIPooling: rois must have shape (R, 5), got {tuple(rois)}")


def scaled_corners(rois: np.ndarray, images: int, scale: float) -> np.ndarray:
    """Return the (R, 4) edges of RoIs in cells."""
    if not 0 < scale < np.inf:
        raise OperatorError(f"PSROIPooling: spatial_scale must be positive, got {scale}")
    bad = ~np.isin(rois[:, 0], np.arange(images)) | ~(np.abs(rois) < 2**24).all(axis=1)
    if bad.any():
        raise OperatorError(
            f"PSROIPooling: RoI {bad.argmax()} is {rois[bad.argmax()].tolist()}; it needs an "
            f"image index from 0 to {images - 1} and finite corners"
        )
    # Parity (DCN psroi_pooling.cu): halves round away from zero, and the rest is float32,
    # whose rounding decides on which side of a cell some edges fall.
    corners = np.trunc(rois[:, 1:] + np.copysign(0.5, rois[:, 1:].astype(np.float64)))
    return (corners + np.array([0, 0, 1, 1])).astype(np.float32) * np.float32(scale)


def _locate(
    shape: Shape, rois: np.ndarray, scale: float, output_dim: int, pooled: int, group: int
) -> _Bins:
    check_shapes(shape, rois.shape, output_dim, pooled, group)
    corners = scaled_corners(rois, shape[0], scale)
    steps = np.maximum(corners[:, 2:] - corners[:, :2], np.float32(0.1)) / np.float32(pooled)
    edges = np.arange(pooled + 1, dtype=np.float32)[:, None, None] * steps + corners[:, :2]
    spans = np.stack([np.floor(edges[:-1]), np.ceil(edges[1:])], axis=3)
    return _Bins(
        rois[:, 0].astype(np.uint32),
        spans[:, :, 1].clip(0, shape[2]).astype(np.uint32),
        spans[:, :, 0].clip(0, shape[3]).astype(np.uint32),
        mapping_channel(output_dim, pooled, group),
    )


@jit.kernel()
def _pool(data: np.ndarray, bins: _Bins, out: np.ndarray, part: int, parts: int) -> None:
    """Fill out (D, P, P, R). A summed-area table makes each bin four look-ups."""
    images, rows, columns, channels = bins
    count, _, height, width = data.shape
    table = np.zeros((height + 1, width + 1))
    for d in range(part, len(channels), parts):
        for image, i, j in np.ndindex(count, len(rows), len(columns)):
            plane = data[image, channels[d, i, j]]
            for y in range(height):
                run = 0.0
                for x in range(width):
                    run += plane[y, x]
                    table[y + 1, x + 1] = table[y, x + 1] + run
            for r in range(len(images)):
                y0 = rows[i, r, 0]
                y1 = rows[i, r, 1]
                x0 = columns[j, r, 0]
                x1 = columns[j, r, 1]
                if images[r] == image and y1 > y0 and x1 > x0:
                    total = table[y1, x1] - table[y0, x1] - table[y1, x0] + table[y0, x0]
                    out[d, i, j, r] = total / ((y1 - y0) * (x1 - x0))


@jit.kernel()
def _spread(out_grad: np.ndarray, bins: _Bins, grad: np.ndarray, part: int, parts: int) -> None:
    """Add out_grad (R, D, P, P) to grad, one channel at a time so that it stays in cache."""
    images, rows, columns, channels = bins
    for d in range(part, len(channels), parts):
        for i, j in np.ndindex(len(rows), len(columns)):
            channel = channels[d, i, j]
            for r in range(len(images)):
                y0 = rows[i, r, 0]
                y1 = rows[i, r, 1]
                x0 = columns[j, r, 0]
                x1 = columns[j, r, 1]
                if out_grad[r, d, i, j] != 0 and y1 > y0 and x1 > x0:
                    share = out_grad[r, d, i, j] / np.float32((y1 - y0) * (x1 - x0))
                    for y in range(y0, y1):
                        for x in range(x0, x1):
                            grad[images[r], channel, y, x] += share


def psroi_forward(
    data: np.ndarray,
    rois: np.ndarray,
    spatial_scale: float,
    output_dim: int,
    pooled_size: int,
    group_size: int,
) -> np.ndarray:
    """Pool (N, D·G·G, H, W) maps into (R, D, P, P). An empty bin gives 0."""
    bins = _locate(data.shape, rois, spatial_scale, output_dim, pooled_size, group_size)
    data = np.ascontiguousarray(data, np.float32)
    out = np.zeros((*bins.channels.shape, len(rois)), np.float32)
    split_over_cores(partial(_pool, data, bins, out))
    return out.transpose(3, 0, 1, 2)


def psroi_backward(
    out_grad: np.ndarray, rois: np.ndarray, data_shape: Shape, spatial_scale: float, group_size: int
) -> np.ndarray:
    """Map the (R, D, P, P) gradient of `psroi_forward` to that of its data."""
    if out_grad.ndim != 4 or out_grad.shape[::3] != (len(rois), out_grad.shape[2]):
        raise OperatorError(
            f"PSROIPooling: out_grad must have shape ({len(rois)}, D, P, P), got {out_grad.shape}"
        )
    bins = _locate(
        data_shape, rois, spatial_scale, out_grad.shape[1], out_grad.shape[2], group_size
    )
    out_grad = np.ascontiguousarray(out_grad, np.float32)
    grad = np.zeros(data_shape, np.float32)
    split_over_cores(partial(_spread, out_grad, bins, grad))
    return grad


@mx.operator.register("psroi_pooling")
class PSROIPooling(NumpyOperator):
    """Takes the arguments of `mx.sym.contrib.PSROIPooling`. RoIs get no gradient."""

    inputs = ("data", "rois")
    outputs = ("output", "mapping_channel")
    backward_reads = (1,)

    def configure(
        self, spatial_scale: float, output_dim: int, pooled_size: int, group_size: int = 0
    ) -> None:
        self.scale = spatial_scale
        self.sizes = output_dim, pooled_size, group_size or pooled_size

    def shapes(self, data: Shape, rois: Shape) -> list[Shape]:
        check_shapes(data, rois, *self.sizes)
        return [(rois[0], *mapping_channel(*self.sizes).shape)] * 2

    def forward(self, data: np.ndarray, rois: np.ndarray) -> list[np.ndarray]:
        out = psroi_forward(data, rois, self.scale, *self.sizes)
        return [out, np.broadcast_to(mapping_channel(*self.sizes).astype(np.float32), out.shape)]

    def backward(self, gradient: np.ndarray, shape: Shape, *inputs: np.ndarray) -> list[np.ndarray]:
        return [psroi_backward(gradient, inputs[0], shape, self.scale, self.sizes[2])]
