"""M · block · Mᵀ for a small constant matrix M, on many channels at once, inside numba kernels.

numba does not vectorise a loop that reads and writes 72 arrays, so this emits the vector code.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from mxrepro.utils.panel_matmul import LANES, broadcast

_VECTOR = ir.VectorType(ir.FloatType(), LANES // 2)  # One register.

Matrix = tuple[tuple[np.float32, ...], ...]


def constant(matrix: np.ndarray) -> Matrix:
    """Return a matrix as tuples, whose values numba compiles into the code."""
    return tuple(map(tuple, matrix.astype(np.float32)))


def _weighted_sum(builder: Any, weights: Sequence[Any], vectors: Sequence[Any]) -> Any:
    """The weights are constants, so the compiler drops the terms whose weight is 0."""
    total = _VECTOR([-0.0] * _VECTOR.count)  # Adding to this zero needs no instruction.
    for weight, vector in zip(weights, vectors, strict=True):
        term = builder.fmul(broadcast(builder, weight, _VECTOR), vector, flags=["contract"])
        with_term = builder.fadd(total, term, flags=["contract"])
        is_zero = builder.fcmp_ordered("==", weight, weight.type(0))
        total = builder.select(is_zero, total, with_term)
    return total


@intrinsic
def transform(_: Any, matrix: Any, block: Any, out: Any, channels: Any) -> Any:
    """For an (m, n) `constant` matrix, fill (m, m, C) `out` from (n, n, C) `block`.

    The last axis of both float32 arrays must be contiguous. Only the first `channels` are
    transformed, and that number must be a multiple of `LANES`. Nothing is checked.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rows = [cgutils.unpack_tuple(builder, r) for r in cgutils.unpack_tuple(builder, values[0])]
        inputs = range(len(rows[0]))
        index = values[3].type

        def pointer(argument: int, i: int, j: int, channel: Any) -> Any:
            kind = signature.args[argument]
            array = context.make_array(kind)(context, builder, values[argument])
            place = [index(i), index(j), index(0)]
            first = cgutils.get_item_pointer(context, builder, kind, array, place)
            return builder.bitcast(builder.gep(first, [channel]), _VECTOR.as_pointer())

        with cgutils.for_range_slice(builder, index(0), values[3], index(_VECTOR.count)) as loop:
            channel = loop[0]
            halfway = []  # The columns of M · block.
            for j in inputs:
                column = [builder.load(pointer(1, i, j, channel), align=4) for i in inputs]
                halfway.append([_weighted_sum(builder, row, column) for row in rows])
            for i, line in enumerate(zip(*halfway, strict=True)):
                for j, row in enumerate(rows):
                    result = _weighted_sum(builder, row, line)
                    builder.store(result, pointer(2, i, j, channel), align=4)

    if block.dtype != types.float32 or out.dtype != types.float32:
        return None
    return types.void(matrix, block, out, types.intp), generate
