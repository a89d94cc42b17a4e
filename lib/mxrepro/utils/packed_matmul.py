"""float32 matrix products inside numba kernels, with a right side that is laid out once.

BLAS copies both sides into its own layout at every call, which is a large part of the work
when few rows meet the same weights again and again. oneDNN avoids that, but MXNet offers it
only for whole layers. With BLAS in this kernel's place, YOLOv3 tests 20% more slowly in float32.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from mxrepro.utils import jit

# A tile of the result is six rows of two vector registers. With two registers for the weights
# and one for an input, that fills AVX2's sixteen.
ROWS = 6
AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))
LANES = 32 if AVX512 else 16
_BLOCK = 16 * ROWS


def pack(kernels: np.ndarray) -> np.ndarray:
    """Lay out (..., out, in) weights as (..., panels, in, LANES), with zeros to fill the last."""
    *batch, outputs, inputs = kernels.shape
    padded = np.pad(kernels, [*[(0, 0)] * len(batch), (0, -outputs % LANES), (0, 0)])
    return padded.reshape(*batch, -1, LANES, inputs).swapaxes(-1, -2).astype(np.float32, order="C")


@intrinsic
def _tile(_: Any, x: Any, panel: Any, out: Any, row: Any, column: Any) -> Any:
    """Set `out[row : row + ROWS, column : column + LANES]`. Rows past the end repeat the last."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector, index = ir.VectorType(ir.FloatType(), LANES), values[3].type
        arrays = [
            context.make_array(t)(context, builder, v)
            for t, v in zip(signature.args[:3], values, strict=False)
        ]
        _, (depth, _), (count, _) = (cgutils.unpack_tuple(builder, a.shape) for a in arrays)

        def place(which: int, *at: Any) -> Any:
            return cgutils.get_item_pointer(
                context, builder, signature.args[which], arrays[which], at
            )

        def whole(pointer: Any) -> Any:
            return builder.bitcast(pointer, vector.as_pointer())

        rows = [builder.add(values[3], index(n)) for n in range(ROWS)]
        last = builder.sub(count, index(1))
        rows = [builder.select(builder.icmp_signed("<", n, count), n, last) for n in rows]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        spread = ir.VectorType(ir.IntType(32), LANES)(None)
        with cgutils.for_range(builder, depth) as loop:
            weights = builder.load(whole(place(1, loop.index, index(0))), align=4)
            for n, total in zip(rows, sums, strict=True):
                one = builder.insert_element(
                    vector(None), builder.load(place(0, n, loop.index)), index(0)
                )
                product = builder.fmul(
                    builder.shuffle_vector(one, one, spread), weights, flags=["contract"]
                )
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for n, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), whole(place(2, n, values[4])), align=4)

    if not all(array.dtype == types.float32 for array in (x, panel, out)):
        return None
    return types.void(x, panel, out, types.intp, types.intp), generate


@jit.kernel(inline="always")
def multiply_panel(x: np.ndarray, panel: np.ndarray, out: np.ndarray) -> None:
    """Set (N, LANES) `out` to `x[:N, :D] @ panel[:, :LANES]`, for a `panel` of D rows.

    `x` may have any strides. The rows of the other two must be contiguous. Nothing is checked.
    """
    for row in range(0, len(out), ROWS):
        _tile(x, panel, out, row, 0)  # type: ignore[call-arg]


@jit.kernel()
def multiply_into(x: np.ndarray, packed: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to x · kernelᵀ. `x` may have spare columns, and `out` has those of the padding."""
    panels, depth, lanes = packed.shape
    if len(out) != len(x) or x.shape[1] < depth or out.shape[1] < panels * lanes or lanes != LANES:
        raise ValueError("the shapes do not fit")
    for block in range(0, len(x), _BLOCK):
        for number in range(panels):
            panel = packed[number]
            for row in range(block, min(block + _BLOCK, len(x)), ROWS):
                _tile(x, panel, out, row, number * LANES)  # type: ignore[call-arg]
