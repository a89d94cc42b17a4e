"""Putting arrays on a device in ways that cost the host little."""

import mxnet as mx
import numpy as np

NDArrays = dict[str, mx.nd.NDArray]

# GPU kernels read several values at once, and so need each array to start at a multiple of this.
_ALIGNMENT = 64


def upload(array: np.ndarray, device: mx.Context, dtype: type = np.float32) -> mx.nd.NDArray:
    """Return a copy of `array` on `device`. This does not wait for the device's queued work.

    `mx.nd.array` does the same through its general indexing, which takes the host longer.
    """
    copy = mx.nd.empty(array.shape, device, dtype)
    copy._sync_copyfrom(array)
    return copy


def packed_like(weights: NDArrays, device: mx.Context) -> tuple[mx.nd.NDArray, NDArrays]:
    """Return a block of zeros, and a view of it with the shape of each weight.

    One operator on the block then does the work of one on each view.
    """
    padded_sizes = [weight.size + -weight.size % _ALIGNMENT for weight in weights.values()]
    block = mx.nd.zeros(sum(padded_sizes), device)
    views = {}
    start = 0
    for (name, weight), padded_size in zip(weights.items(), padded_sizes, strict=True):
        views[name] = block[start : start + weight.size].reshape(weight.shape)
        start += padded_size
    return block, views
