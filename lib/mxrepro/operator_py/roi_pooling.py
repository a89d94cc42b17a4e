"""The `roi_pooling` operator: MXNet's `ROIPooling`, summed over the levels of a pyramid."""

from collections.abc import Sequence
from functools import partial

import mxnet as mx
import numpy as np

from mxrepro.errors import OperatorError
from mxrepro.operator_py.base import NumpyOperator, Shape
from mxrepro.utils import jit
from mxrepro.utils.parallel import split_over_cores


def _bin_edges(rois: np.ndarray, scale: float, bins: int, shape: Shape) -> np.ndarray:
    """Return (R, 2, bins, 2): for x and for y, each bin's first cell and the one past its last."""
    if rois[:, 0].any() or not (np.abs(rois) < 2**24).all():
        raise OperatorError("roi_pooling: each RoI needs the image index 0 and finite corners")
    # Parity (MXNet's roi_pooling.cc): halves round away from zero, and the edges are float32.
    scaled = (rois[:, 1:] * np.float32(scale)).astype(np.float64)
    corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.float32)
    bin_sides = np.maximum(corners[:, 2:] - corners[:, :2] + 1, 1) / np.float32(bins)
    edges = bin_sides[..., None] * np.arange(bins + 1, dtype=np.float32)
    spans = np.stack([np.floor(edges[..., :-1]), np.ceil(edges[..., 1:])], axis=3)
    limits = np.reshape([shape[3], shape[2]], (2, 1, 1))
    return (spans + corners[:, :2, None, None]).clip(0, limits).astype(np.uint32)


@jit.kernel()
def _pool(
    maps: np.ndarray, edges: np.ndarray, rows: np.ndarray, out: np.ndarray, part: int, parts: int
) -> None:
    """Add the maxima of (C, H, W) `maps` to the `rows` of (R, C, bins, bins) `out`."""
    bins = edges.shape[2]
    strip = np.empty(maps.shape[2], np.float32)
    for channel in range(len(maps) * part // parts, len(maps) * (part + 1) // parts):
        plane = maps[channel]
        for row in rows:
            left = edges[row, 0, 0, 0]
            right = edges[row, 0, bins - 1, 1]
            for i in range(bins):
                top = edges[row, 1, i, 0]
                bottom = edges[row, 1, i, 1]
                if top >= bottom:
                    continue
                # The maximum of each column serves all the bins of this row.
                for x in range(left, right):
                    strip[x] = plane[top, x]
                for y in range(top + np.uint32(1), bottom):
                    for x in range(left, right):
                        strip[x] = max(strip[x], plane[y, x])
                for j in range(bins):
                    first = edges[row, 0, j, 0]
                    end = edges[row, 0, j, 1]
                    if first < end:
                        largest = strip[first]
                        for x in range(first + np.uint32(1), end):
                            largest = max(largest, strip[x])
                        out[row, channel, i, j] += largest


@jit.kernel()
def _spread(
    maps: np.ndarray,
    edges: np.ndarray,
    rows: np.ndarray,
    gradient: np.ndarray,
    to_maps: np.ndarray,
    part: int,
    parts: int,
) -> None:
    """Add each bin's `gradient` to its first maximal cell."""
    bins = edges.shape[2]
    for channel in range(len(maps) * part // parts, len(maps) * (part + 1) // parts):
        plane = maps[channel]
        for row in rows:
            for i, j in np.ndindex(bins, bins):
                top = edges[row, 1, i, 0]
                bottom = edges[row, 1, i, 1]
                left = edges[row, 0, j, 0]
                right = edges[row, 0, j, 1]
                if top >= bottom or left >= right:
                    continue
                best_y = top
                best_x = left
                for y in range(top, bottom):
                    for x in range(left, right):
                        if plane[y, x] > plane[best_y, best_x]:
                            best_y = y
                            best_x = x
                to_maps[channel, best_y, best_x] += gradient[row, channel, i, j]


def _touches_the_map(edges: np.ndarray) -> np.ndarray:
    return (edges[:, :, -1, 1] > edges[:, :, 0, 0]).all(axis=1)


@mx.operator.register("roi_pooling")
class ROIPooling(NumpyOperator):
    """Its inputs are a (1, C, H, W) map and (R, 5) RoIs for each of `spatial_scales`.

    A RoI that lies outside a map gets 0 from it, at no cost.
    """

    outputs = ("output",)

    def configure(self, spatial_scales: Sequence[float], pooled_size: int) -> None:
        self.scales = spatial_scales
        self.bins = pooled_size
        levels = range(len(spatial_scales))
        self.inputs = tuple(f"{name}{level}" for level in levels for name in ("data", "rois"))
        self.backward_reads = tuple(range(len(self.inputs)))

    def shapes(self, *inputs: Shape) -> list[Shape]:
        channels = inputs[0][1]
        count = inputs[1][0]
        for data, rois in zip(inputs[::2], inputs[1::2], strict=True):
            if len(data) != 4 or tuple(data[:2]) != (1, channels) or tuple(rois) != (count, 5):
                raise OperatorError(f"roi_pooling: data {data} or rois {rois} does not fit")
        return [(count, channels, self.bins, self.bins)]

    def forward(self, *inputs: np.ndarray) -> list[np.ndarray]:
        (shape,) = self.shapes(*(array.shape for array in inputs))
        out = np.zeros(shape, np.float32)
        for data, rois, scale in zip(inputs[::2], inputs[1::2], self.scales, strict=True):
            edges = _bin_edges(rois, scale, self.bins, data.shape)
            rows = np.flatnonzero(_touches_the_map(edges))
            split_over_cores(partial(_pool, data[0], edges, rows, out))
        return [out]

    def backward(self, gradient: np.ndarray, shape: Shape, *inputs: np.ndarray) -> list[np.ndarray]:
        has_gradient = gradient.any(axis=(1, 2, 3))  # OHEM leaves most RoIs without one.
        gradients = [np.zeros_like(array) for array in inputs]
        for level, scale in enumerate(self.scales):
            data, rois = inputs[2 * level : 2 * level + 2]
            edges = _bin_edges(rois, scale, self.bins, data.shape)
            rows = np.flatnonzero(_touches_the_map(edges) & has_gradient)
            to_maps = gradients[2 * level][0]
            split_over_cores(partial(_spread, data[0], edges, rows, gradient, to_maps))
        return gradients
