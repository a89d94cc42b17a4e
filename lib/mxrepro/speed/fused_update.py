"""A whole weight update on the CPU, in one pass over memory.

The pass unfolds the gradient, updates the float32 weight, folds it again, and rounds it to the
type that the graph reads. NumPy has no bfloat16, so such arrays appear here as uint16.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import mxnet as mx
import numba
import numpy as np
from numba.extending import overload

from mxrepro.operator_py.base import as_numpy
from mxrepro.utils import jit
from mxrepro.utils.parallel import split_over_cores


class Step(NamedTuple):
    """The numbers of one parameter's update. `beta1` is also SGD's momentum.

    `decay` times the weight is added to the gradient. `shrink` multiplies the weight itself.
    """

    lr: float
    beta1: float
    decay: float
    shrink: float = 1
    beta2: float = 0
    epsilon: float = 0


class Parameter(NamedTuple):
    """SGD has one of `moments`, and Adam two.

    If the graph does not read `weight` itself, it reads `copy`: the weight times any (out,)
    `scale`, in float32 or bfloat16.
    """

    step: Step
    weight: mx.nd.NDArray
    gradient: mx.nd.NDArray
    moments: Sequence[mx.nd.NDArray]
    copy: mx.nd.NDArray | None
    scale: np.ndarray | None


def _read(matrix: np.ndarray, row: int, column: int) -> np.float32:
    """Return an element of a float32 or bfloat16 matrix. Only kernels can call it."""
    raise NotImplementedError


def _write(matrix: np.ndarray | None, row: int, column: int, value: np.float32) -> None:
    """Set an element of a float32 or bfloat16 matrix, if there is one. Only kernels can call it."""
    raise NotImplementedError


@overload(_read, strict=False)
def _choose_read(matrix: Any, row: Any, column: Any) -> Callable[..., Any]:
    if matrix.dtype == numba.float32:
        return lambda matrix, row, column: matrix[row, column]
    return lambda matrix, row, column: np.uint32(matrix[row, column] << 16).view(np.float32)


@overload(_write, strict=False)
def _choose_write(matrix: Any, row: Any, column: Any, value: Any) -> Callable[..., None]:
    def as_float32(matrix: Any, row: Any, column: Any, value: Any) -> None:
        matrix[row, column] = value

    def as_bfloat16(matrix: Any, row: Any, column: Any, value: Any) -> None:
        bits = np.float32(value).view(np.uint32)
        # This rounds to the nearest value, and a tie to the even one.
        matrix[row, column] = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16

    if matrix == numba.none:
        return lambda matrix, row, column, value: None
    return as_float32 if matrix.dtype == numba.float32 else as_bfloat16


@jit.kernel(error_model="numpy")
def _sgd(
    step: np.ndarray,
    scales: np.ndarray,
    copy: np.ndarray | None,
    weight: np.ndarray,
    gradient: np.ndarray,
    velocity: np.ndarray,
    part: int,
    parts: int,
) -> None:
    lr = step[0]
    momentum = step[1]
    decay = step[2]
    rows, columns = weight.shape
    for row in range(rows * part // parts, rows * (part + 1) // parts):
        scale = scales[row]
        for i in range(columns):
            slope = scale * _read(gradient, row, i) + decay * weight[row, i]
            move = momentum * velocity[row, i] - lr * slope
            updated = weight[row, i] + move
            velocity[row, i] = move
            weight[row, i] = updated
            _write(copy, row, i, scale * updated)


@jit.kernel(error_model="numpy")
def _adam(
    step: np.ndarray,
    scales: np.ndarray,
    copy: np.ndarray | None,
    weight: np.ndarray,
    gradient: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    part: int,
    parts: int,
) -> None:
    lr = step[0]
    beta1 = step[1]
    decay = step[2]
    shrink = step[3]
    beta2 = step[4]
    epsilon = step[5]
    rows, columns = weight.shape
    one = np.float32(1)
    for row in range(rows * part // parts, rows * (part + 1) // parts):
        scale = scales[row]
        for i in range(columns):
            slope = scale * _read(gradient, row, i) + decay * weight[row, i]
            mean = beta1 * means[row, i] + (one - beta1) * slope
            square = beta2 * squares[row, i] + (one - beta2) * slope * slope
            updated = shrink * weight[row, i] - lr * mean / (np.sqrt(square) + epsilon)
            means[row, i] = mean
            squares[row, i] = square
            weight[row, i] = updated
            _write(copy, row, i, scale * updated)


def _job(parameter: Parameter) -> Callable[[int, int], None]:
    rows = len(parameter.weight)
    scales = np.ones(rows, np.float32) if parameter.scale is None else parameter.scale
    arrays = parameter.copy, parameter.weight, parameter.gradient, *parameter.moments
    matrices: list[Any] = [
        None if array is None else as_numpy(array).reshape(rows, -1) for array in arrays
    ]
    kernel = _sgd if len(parameter.moments) == 1 else _adam
    return partial(kernel, np.array(parameter.step, np.float32), scales, *matrices)


def update_all(parameters: Iterable[Parameter]) -> None:
    mx.nd.waitall()  # The kernels work behind the back of MXNet's scheduler.
    jobs = [_job(parameter) for parameter in parameters]

    def work(part: int, parts: int) -> None:
        for job in jobs:
            job(part, parts)

    split_over_cores(work)
