"""3×3 convolutions by `utils/winograd_matrices.py`, compiled. oneDNN has it for AVX-512 alone."""

from functools import partial
from typing import Any

import mxnet as mx
import numba
import numpy as np

from mxrepro.operator_py.base import NumpyOperator, Shape, as_numpy
from mxrepro.utils import jit
from mxrepro.utils.packed_matmul import LANES, multiply_into, pack
from mxrepro.utils.parallel import split_over_cores
from mxrepro.utils.winograd_matrices import A, B, G

_TILES_AT_ONCE = 192


def transformed_kernels(weight: np.ndarray) -> np.ndarray:
    """Return (out, in, 3, 3) weights as the operator's `kernels`."""
    flat = np.kron(G, G).astype(np.float32) @ weight.reshape(-1, 9).T
    return pack(flat.reshape(36, *weight.shape[:2]))


@jit.kernel(fastmath={"contract"}, inline="always")
def _mix(shares: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to the sum of six `rows`, each times its share."""
    s0, s1, s2, s3, s4, s5 = shares[0], shares[1], shares[2], shares[3], shares[4], shares[5]
    r0, r1, r2, r3, r4, r5 = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5]
    for n in range(len(out)):
        out[n] = s0 * r0[n] + s1 * r1[n] + s2 * r2[n] + s3 * r3[n] + s4 * r4[n] + s5 * r5[n]


@jit.kernel(fastmath={"contract"})
def _to_patches(x: np.ndarray, top: int, patches: np.ndarray, part: int, parts: int) -> None:
    """Fill (6, 6, rows, columns, C) `patches` from (C, H, W), for the tile rows from `top`."""
    (channels, height, width), (rows, columns) = x.shape, patches.shape[2:4]
    strip = np.zeros((6, channels, width), np.float32)
    mixed = np.empty(channels * width, np.float32)
    turned = np.zeros((4 * columns + 2, channels), np.float32)
    for row in range(rows * part // parts, rows * (part + 1) // parts):
        for n in range(6):
            y = 4 * (top + row) + n - 1
            for c in range(channels):
                source, target, seen = (
                    x[c, min(max(y, 0), height - 1)],
                    strip[n, c],
                    0 <= y < height,
                )
                for i in range(width):
                    target[i] = source[i] if seen else 0
        for a in range(6):
            _mix(B[a], strip.reshape(6, -1), mixed)
            for i in range(width):
                target = turned[i + 1]
                for c in range(channels):
                    target[c] = mixed[numba.uint64(c * width + i)]
            for column in range(columns):
                for b in range(6):
                    _mix(B[b], turned[4 * column : 4 * column + 6], patches[a, b, row, column])


@jit.kernel(fastmath={"contract"})
def _from_products(
    products: np.ndarray,
    top: int,
    bias: np.ndarray,
    slope: np.float32,
    y: np.ndarray,
    part: int,
    parts: int,
) -> None:
    """Fill the rows of (K, H, W) `y` that the (6, 6, rows, columns, K) `products` stand for."""
    (channels, height, width), (rows, columns, padded) = y.shape, products.shape[2:]
    gathered = np.empty((6, padded), np.float32)
    across = np.empty((6, 4 * columns, padded), np.float32)
    mixed = np.empty(4 * columns * padded, np.float32)
    for row in range(rows * part // parts, rows * (part + 1) // parts):
        for a in range(6):
            for column in range(columns):
                for b in range(6):
                    source, target = products[a, b, row, column], gathered[b]
                    for c in range(padded):
                        target[c] = source[c]
                for n in range(4):
                    _mix(A[n], gathered, across[a, 4 * column + n])
        for n in range(min(4, height - 4 * (top + row))):
            _mix(A[n], across.reshape(6, -1), mixed)
            for c in range(channels):
                target, shift = y[c, 4 * (top + row) + n], bias[c]
                for i in range(width):
                    value = mixed[numba.uint64(i * padded + c)] + shift
                    target[i] = max(value, slope * value)


@jit.kernel()
def _multiply(
    patches: np.ndarray, kernels: np.ndarray, products: np.ndarray, part: int, parts: int
) -> None:
    left, out = (
        patches.reshape(36, -1, patches.shape[4]),
        products.reshape(36, -1, products.shape[4]),
    )
    for n in range(36 * part // parts, 36 * (part + 1) // parts):
        multiply_into(left[n], kernels[n], out[n])


def convolve(
    x: np.ndarray, kernels: np.ndarray, bias: np.ndarray, slope: float, y: np.ndarray
) -> None:
    """Fill (K, H, W) `y` from (C, H, W) `x`, padded by 1. Negative results are times `slope`."""
    rows, columns = (-(-side // 4) for side in x.shape[1:])
    at_once = max(_TILES_AT_ONCE // columns, 2)
    for top in range(0, rows, at_once):
        tiles = 6, 6, min(at_once, rows - top), columns
        patches = np.empty((*tiles, len(x)), np.float32)
        products = np.empty((*tiles, kernels.shape[1] * LANES), np.float32)
        split_over_cores(partial(_to_patches, x, top, patches))
        split_over_cores(partial(_multiply, patches, kernels, products))
        split_over_cores(partial(_from_products, products, top, bias, np.float32(slope), y))


def convolve_dilated(
    x: np.ndarray, kernels: np.ndarray, bias: np.ndarray, slope: float, y: np.ndarray
) -> None:
    """`convolve` with a dilation of 2, which is a plain one on each of four interleaved maps.

    They are laid side by side, with a line of zeros between, so that the kernels are read once.
    """
    height, width = x.shape[1:]
    rows, columns = (
        (slice(-(-side // 2)), slice(-(-side // 2) + 1, None)) for side in (height, width)
    )
    apart = np.zeros((len(x), height + 1, width + 1), np.float32)
    for i, j in np.ndindex(2, 2):
        apart[:, rows[i], columns[j]] = x[:, i::2, j::2]
    convolve(apart, kernels, bias, slope, out := np.empty((len(y), *apart.shape[1:]), np.float32))
    for i, j in np.ndindex(2, 2):
        y[:, i::2, j::2] = out[:, rows[i], columns[j]]


@mx.operator.register("winograd")
class Winograd(NumpyOperator):
    """A convolution and its leaky ReLU, for testing on the CPU. A `slope` of 1 is linear."""

    inputs, outputs = ("data", "kernels", "bias"), ("output",)

    def configure(self, slope: float, dilated: bool = False) -> None:
        self.slope, self.dilated = slope, dilated

    def shapes(self, data: Shape, kernels: Shape, bias: Shape) -> list[Shape]:
        return [(data[0], bias[0], *data[2:])]

    def create_operator(self, ctx: object, shapes: object, types: object) -> mx.operator.CustomOp:
        super().create_operator(ctx, shapes, types)
        return _InPlace(self.slope, self.dilated)


class _InPlace(mx.operator.CustomOp):
    """Works on MXNet's own memory, since copying the kernels would take longer than using them."""

    def __init__(self, slope: float, dilated: bool) -> None:
        super().__init__()
        self.slope, self.convolve = slope, convolve_dilated if dilated else convolve

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        data, kernels, bias, out = map(as_numpy, [*in_data, *out_data])
        for x, y in zip(data, out, strict=True):
            self.convolve(x, kernels, bias, self.slope, y)
