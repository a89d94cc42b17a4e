"""float32 matrix products with a narrow right side, a panel, inside numba kernels.

BLAS copies both sides into its own layout at every call, which is a large part of the work
for small matrices. This kernel reads them where they are.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from mxrepro.utils import jit

# A tile of the result is six rows of two vector registers. With two registers for the panel
# and one for an input, that fills AVX2's sixteen.
ROWS = 6
LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16


def broadcast(builder: Any, value: Any, vector: ir.VectorType) -> Any:
    """Emit code for a `vector` that has `value` in each lane."""
    in_first_lane = builder.insert_element(vector(None), value, ir.IntType(32)(0))
    first_lane = ir.VectorType(ir.IntType(32), vector.count)(None)
    return builder.shuffle_vector(in_first_lane, in_first_lane, first_lane)


@intrinsic
def _tile(_: Any, x: Any, panel: Any, out: Any, row: Any) -> Any:
    """Set `out[row : row + ROWS]`. Rows past the end repeat the last."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), LANES)
        index = values[3].type
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:3], values, strict=False)
        ]
        depth = builder.extract_value(arrays[1].shape, 0)
        last = builder.sub(builder.extract_value(arrays[2].shape, 0), index(1))

        def element(argument: int, *place: Any) -> Any:
            kind = signature.args[argument]
            return cgutils.get_item_pointer(context, builder, kind, arrays[argument], place)

        def whole_row(argument: int, number: Any) -> Any:
            return builder.bitcast(element(argument, number, index(0)), vector.as_pointer())

        rows = [builder.add(values[3], index(n)) for n in range(ROWS)]
        rows = [builder.select(builder.icmp_signed("<", n, last), n, last) for n in rows]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            weights = builder.load(whole_row(1, loop.index), align=4)
            for n, total in zip(rows, sums, strict=True):
                factor = broadcast(builder, builder.load(element(0, n, loop.index)), vector)
                product = builder.fmul(factor, weights, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for n, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), whole_row(2, n), align=4)

    if any(array.dtype != types.float32 for array in (x, panel, out)):
        return None
    return types.void(x, panel, out, types.intp), generate


@jit.kernel(inline="always")
def multiply_panel(x: np.ndarray, panel: np.ndarray, out: np.ndarray) -> None:
    """Set (N, LANES) `out` to `x[:N, :D] @ panel[:, :LANES]`, for a `panel` of D rows.

    `x` may have any strides. The rows of the other two must be contiguous. Nothing is checked.
    """
    for row in range(0, len(out), ROWS):
        _tile(x, panel, out, row)  # type: ignore[call-arg]
