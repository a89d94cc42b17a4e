"""The slots that `targets.assign` ignores, found on a GPU so that nothing waits for its output."""

from collections.abc import Sequence
from functools import cache, lru_cache, partial

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol

from mxrepro.core.device_arrays import upload
from mxrepro.models.yolov3.grid import Grid, corners
from mxrepro.speed.tracing import Traced

# The objects are padded to a multiple of this, so that most micro-batches share their shapes.
_OBJECT_ROWS = 16


def _pair(x: Symbol, begin: int) -> Symbol:
    return x.slice_axis(axis=-1, begin=begin, end=begin + 2)


def _is_clear(threshold: float, output: Symbol, layout: Symbol, objects: Symbol) -> Symbol:
    """Within, values are (B, slots, objects, n), or broadcast to that."""
    sym = mx.sym
    values = output.slice_axis(axis=2, begin=0, end=4).expand_dims(2)
    offsets = sym.broadcast_mul(_pair(values, 0).sigmoid(), _pair(layout, 4))
    centres = sym.broadcast_add(offsets, _pair(layout, 0))
    sizes = sym.broadcast_mul(sym.minimum(_pair(values, 2), 30).exp(), _pair(layout, 2))
    top_left = sym.broadcast_maximum(centres - sizes / 2, _pair(objects, 0))
    bottom_right = sym.broadcast_minimum(centres + sizes / 2, _pair(objects, 2))
    intersection = (bottom_right - top_left).relu().prod(axis=3)
    object_areas = (_pair(objects, 2) - _pair(objects, 0)).prod(axis=3)
    union = sym.broadcast_add(sizes.prod(axis=3), object_areas) - intersection
    return 1 - (intersection > threshold * union).max(axis=2).reshape(-1)


@cache
def _graph(threshold: float) -> Traced:
    return Traced(partial(_is_clear, threshold), 3)


@lru_cache(maxsize=16)
def _layout(grid: Grid, device: mx.Context) -> NDArray:
    """Return (1, slots, 1, 6): each slot's lowest centre, its anchor, and its centre's range."""
    slots = np.arange(len(grid))
    lowest = grid.decode(slots, np.array([[-np.inf, -np.inf, 0, 0]]))
    highest = grid.decode(slots, np.array([[np.inf, np.inf, 0, 0]]))
    layout = np.hstack([lowest, highest[:, :2] - lowest[:, :2]])
    return upload(layout[None, :, None], device)


def not_ignored(
    output: NDArray, grid: Grid, objects: Sequence[np.ndarray], threshold: float
) -> NDArray:
    """Return (B·slots,): 0 where a slot's box has an IoU above `threshold` with an object, else 1.

    `output` is (B, slots, 5 + classes). `objects` has each image's (N, 6), as `assign` takes them.
    """
    most = max(map(len, objects))
    padded = np.zeros((len(objects), 1, most + _OBJECT_ROWS - most % _OBJECT_ROWS, 4), np.float32)
    for image, own in enumerate(objects):
        padded[image, 0, : len(own)] = corners(own[:, :4])
    device = output.context
    return _graph(threshold)(output, _layout(grid, device), upload(padded, device))[0]
