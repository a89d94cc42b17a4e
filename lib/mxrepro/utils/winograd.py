"""3×3 convolutions and their gradients by Winograd's method. oneDNN has it for AVX-512 alone.

Feature maps are (N, H, W, C) float32, and weights (K, C, 3, 3). The padding equals the dilation.
The output is cut into tiles of 4×4 cells, and each tile is computed from a 6×6 patch of the input.
`winograd_matrices.py` has the formula. A panel is a group of `LANES` channels.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mxrepro.utils import jit
from mxrepro.utils.block_transform import constant, transform
from mxrepro.utils.panel_matmul import LANES, multiply_panel
from mxrepro.utils.parallel import split_over_cores
from mxrepro.utils.winograd_matrices import A, B, G

# The patches of this many tiles fit the cache. The weights are transformed again for each group.
_TILES_AT_ONCE = 192

_PATCH = constant(B)
_KERNEL = constant(G)
_OUTPUT = constant(A)
# A gradient passes through a linear map by its transpose.
_OUTPUT_GRADIENT = constant(A.T)
_KERNEL_GRADIENT = constant(G.T)


def convolve(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, dilation: int, y: np.ndarray
) -> None:
    """Fill `y` with the convolution of `x`."""
    for tiles in _groups_of_tiles(x.shape, dilation):
        patches = _transformed(x, tiles, dilation, is_gradient=False)
        split_over_cores(partial(_convolve_panels, patches, weight, bias, tiles, dilation, y))


def input_gradient(dy: np.ndarray, weight: np.ndarray, dilation: int, dx: np.ndarray) -> None:
    """Fill `dx` with the gradient of the input, given that of the output."""
    reversed_weight = weight.transpose(1, 0, 2, 3)[:, :, ::-1, ::-1]
    convolve(dy, reversed_weight, np.zeros(len(reversed_weight), np.float32), dilation, dx)


def weight_gradient(dy: np.ndarray, x: np.ndarray, dilation: int, dw: np.ndarray) -> None:
    """Fill `dw` with the gradient of the weight, given that of the output."""
    dw.fill(0)
    for tiles in _groups_of_tiles(x.shape, dilation):
        patches = _transformed(x, tiles, dilation, is_gradient=False)
        gradients = _transformed(dy, tiles, dilation, is_gradient=True)
        split_over_cores(partial(_add_gradient_panels, gradients, patches, len(tiles), dw))


def _groups_of_tiles(shape: tuple[int, ...], dilation: int) -> Iterator[np.ndarray]:
    """Yield (T, 3) tiles as image, top and left. Dilated tiles interleave."""
    images, height, width, _ = shape
    tops = [y for y in range(height) if y % (4 * dilation) < dilation]
    lefts = [x for x in range(width) if x % (4 * dilation) < dilation]
    grid = np.meshgrid(range(images), tops, lefts, indexing="ij")
    tiles = np.stack(grid, axis=3).reshape(-1, 3)
    yield from np.array_split(tiles, -(-len(tiles) // _TILES_AT_ONCE))


@jit.kernel(inline="always")
def _odd(count: int) -> int:
    """Return the length for an axis of a buffer. An even stride maps rows to one cache set."""
    return count | 1


@jit.kernel(inline="always")
def _panels(channels: int) -> int:
    return -(-channels // LANES)


def _transformed(x: np.ndarray, tiles: np.ndarray, dilation: int, is_gradient: bool) -> np.ndarray:
    """Return (6, 6, T, C) transformed patches, or output gradients. T and C are rounded up."""
    out = np.empty((6, 6, _odd(len(tiles)), _odd(_panels(x.shape[3])) * LANES), np.float32)
    split_over_cores(partial(_transform_tiles, x, tiles, dilation, is_gradient, out))
    return out


@jit.kernel()
def _transform_tiles(
    x: np.ndarray,
    tiles: np.ndarray,
    dilation: int,
    is_gradient: bool,
    out: np.ndarray,
    part: int,
    parts: int,
) -> None:
    _, height, width, channels = x.shape
    padded = _panels(channels) * LANES
    patch = np.zeros((6, 6, out.shape[3]), np.float32)
    tile = patch[1:5, 1:5]
    border = 1 if is_gradient else 0
    for t in range(len(tiles) * part // parts, len(tiles) * (part + 1) // parts):
        image = tiles[t, 0]
        top = tiles[t, 1]
        left = tiles[t, 2]
        for i in range(border, 6 - border):
            row = top + (i - 1) * dilation
            for j in range(border, 6 - border):
                column = left + (j - 1) * dilation
                if 0 <= row < height and 0 <= column < width:
                    for c in range(channels):
                        patch[i, j, c] = x[image, row, column, c]
                else:
                    for c in range(channels):
                        patch[i, j, c] = 0
        if is_gradient:
            transform(_OUTPUT_GRADIENT, tile, out[:, :, t], padded)  # type: ignore[call-arg]
        else:
            transform(_PATCH, patch, out[:, :, t], padded)  # type: ignore[call-arg]


@jit.kernel()
def _convolve_panels(
    patches: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    tiles: np.ndarray,
    dilation: int,
    y: np.ndarray,
    part: int,
    parts: int,
) -> None:
    """Fill the `tiles` of `y`, one panel of output channels after another."""
    filters, channels = weight.shape[:2]
    count = len(tiles)
    kernels = np.zeros((3, 3, _odd(channels) * LANES), np.float32)
    factors = np.empty((6, 6, _odd(channels) * LANES), np.float32)
    products = np.empty((6, 6, _odd(count) * LANES), np.float32)
    outputs = np.empty((4, 4, _odd(count) * LANES), np.float32)
    factor_rows = factors.reshape(6, 6, -1, LANES)
    product_rows = products.reshape(6, 6, -1, LANES)
    panels = _panels(filters)
    for panel in range(panels * part // parts, panels * (part + 1) // parts):
        first = panel * LANES
        last = min(first + LANES, filters)
        _gather_kernels(weight[first:last], kernels.reshape(3, 3, -1, LANES))
        transform(_KERNEL, kernels, factors, channels * LANES)  # type: ignore[call-arg]
        for i in range(6):
            for j in range(6):
                multiply_panel(
                    patches[i, j], factor_rows[i, j, :channels], product_rows[i, j, :count]
                )
        transform(_OUTPUT, products, outputs, count * LANES)
        _scatter_tiles(
            outputs.reshape(4, 4, -1, LANES), bias[first:last], tiles, dilation, y, first
        )


@jit.kernel()
def _gather_kernels(weight: np.ndarray, kernels: np.ndarray) -> None:
    """Copy (K, C, 3, 3) `weight` into (3, 3, C, LANES) `kernels`."""
    for c in range(weight.shape[1]):
        for k in range(weight.shape[0]):
            for i in range(3):
                for j in range(3):
                    kernels[i, j, c, k] = weight[k, c, i, j]


@jit.kernel()
def _scatter_tiles(
    outputs: np.ndarray,
    bias: np.ndarray,
    tiles: np.ndarray,
    dilation: int,
    y: np.ndarray,
    first: int,
) -> None:
    """Write (4, 4, T, LANES) `outputs`, plus their bias, to the channels of `y` from `first`."""
    _, height, width, _ = y.shape
    for t in range(len(tiles)):
        image = tiles[t, 0]
        top = tiles[t, 1]
        left = tiles[t, 2]
        for i in range(4):
            row = top + i * dilation
            for j in range(4):
                column = left + j * dilation
                if row < height and column < width:
                    for k in range(len(bias)):
                        y[image, row, column, np.uint64(first + k)] = outputs[i, j, t, k] + bias[k]


@jit.kernel()
def _add_gradient_panels(
    gradients: np.ndarray, patches: np.ndarray, count: int, dw: np.ndarray, part: int, parts: int
) -> None:
    """Add the share of `count` tiles to `dw`, one panel of input channels after another."""
    filters, channels = dw.shape[:2]
    products = np.empty((6, 6, _odd(filters) * LANES), np.float32)
    kernels = np.empty((3, 3, _odd(filters) * LANES), np.float32)
    product_rows = products.reshape(6, 6, -1, LANES)
    kernel_rows = kernels.reshape(3, 3, -1, LANES)
    panels = _panels(channels)
    for panel in range(panels * part // parts, panels * (part + 1) // parts):
        first = panel * LANES
        for i in range(6):
            for j in range(6):
                multiply_panel(
                    gradients[i, j].T, patches[i, j, :count, first:], product_rows[i, j, :filters]
                )
        transform(_KERNEL_GRADIENT, products, kernels, filters * LANES)  # type: ignore[call-arg]
        for k in range(filters):
            for c in range(min(LANES, channels - first)):
                for i in range(3):
                    for j in range(3):
                        dw[k, np.uint64(first + c), i, j] += kernel_rows[i, j, k, c]
