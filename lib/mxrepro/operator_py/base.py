"""What every Python operator shares: NumPy in and out, and errors that reach the caller.

Use these operators in Symbol graphs only. In Gluon, MXNet 1.9.1 can hand a Python
operator the output of a oneDNN convolution in the wrong layout, with no error.
`winograd.py` is the one exception, and says why.
"""

import ast
import atexit
import ctypes
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import mxnet as mx
import numpy as np

Shape = Sequence[int]

_collectors: list[list[Exception]] = []
_waits_at_exit = threading.Event()


def as_numpy(array: mx.nd.NDArray) -> np.ndarray:
    """Return the memory of a CPU array, without a copy or a wait. bfloat16 appears as uint16."""
    element = ctypes.c_float if array.dtype == np.float32 else ctypes.c_uint16
    pointer = ctypes.POINTER(element)()
    mx.base.check_call(mx.base._LIB.MXNDArrayGetData(array.handle, ctypes.byref(pointer)))
    return np.ctypeslib.as_array(pointer, (array.size,)).reshape(array.shape)


def forget_backward_reads() -> None:
    """Call this in each forward pass.

    MXNet keeps the `backward_reads` of only the last operator that was declared, and fails in
    the backward pass of one that reads less. It needs them only for sparse arrays.
    """
    mx.operator._registry.result_deps = set()


def _stop_collecting(errors: list[Exception]) -> None:
    _collectors[:] = [other for other in _collectors if other is not errors]


class OperatorErrors:
    """Collects the exceptions of operators, from the start of a `with` block until `finish`.

    The block starts graphs, which may go on running after it. Otherwise MXNet prints such an
    exception and raises one of its own, without the text.
    """

    def __init__(self) -> None:
        self._errors: list[Exception] = []
        weakref.finalize(self, _stop_collecting, self._errors)

    def __enter__(self) -> None:
        if not any(errors is self._errors for errors in _collectors):
            _collectors.append(self._errors)

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind:
            self.finish()

    def finish(self) -> None:
        """Raise the first exception, if there was one. The graphs must have ended."""
        _stop_collecting(self._errors)
        if self._errors:
            first = self._errors[0]
            self._errors.clear()
            raise first


@contextmanager
def operator_errors() -> Iterator[None]:
    """Wait for the graphs run inside the block, and raise any operator's own exception."""
    errors = OperatorErrors()
    with errors:
        yield
        mx.nd.waitall()
    errors.finish()


class NumpyOperator(mx.operator.CustomOpProp):
    """Subclasses name their inputs and outputs, and give `shapes` and `forward`.

    One with a gradient also sets `backward_reads`, the inputs that `backward` needs.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    backward_reads: tuple[int, ...] = ()

    def __init__(self, **attributes: str) -> None:
        # MXNet passes each attribute as the text of a Python literal, an AttrScope's too.
        own = {name: text for name, text in attributes.items() if not name.startswith("__")}
        self.configure(**{name: ast.literal_eval(text) for name, text in own.items()})
        super().__init__(need_top_grad=bool(self.backward_reads))

    configure: Callable[..., None]
    forward: Callable[..., Sequence[np.ndarray]]
    shapes: Callable[..., list[Shape]]

    def backward(self, gradient: np.ndarray, shape: Shape, *inputs: np.ndarray) -> list[np.ndarray]:
        """Map the first output's gradient to those of the first inputs. The first has `shape`."""
        raise NotImplementedError

    def list_arguments(self) -> list[str]:
        return list(self.inputs)

    def list_outputs(self) -> list[str]:
        return list(self.outputs)

    def infer_shape(self, in_shape: list[Shape]) -> tuple[list[Shape], list[Shape], list[Shape]]:
        try:
            return in_shape, self.shapes(*in_shape), []
        except Exception as error:
            for errors in _collectors:
                errors.append(error)
            raise

    def declare_backward_dependency(
        self, out_grad: list[int], in_data: list[int], out_data: list[int]
    ) -> list[int]:
        if not self.backward_reads:
            return []
        return [out_grad[0], *(in_data[index] for index in self.backward_reads)]

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> mx.operator.CustomOp:
        if not _waits_at_exit.is_set():
            _waits_at_exit.set()
            atexit.register(mx.nd.waitall)  # Exiting with an operator pending aborts.
        return _Runner(self)


class _Runner(mx.operator.CustomOp):
    def __init__(self, operator: NumpyOperator) -> None:
        super().__init__()
        self.operator = operator

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        forget_backward_reads()
        self._fill(out_data, req, lambda: self.operator.forward(*(x.asnumpy() for x in in_data)))

    def backward(
        self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any
    ) -> None:
        def gradients() -> list[np.ndarray]:
            if not self.operator.backward_reads:
                return []
            inputs = (in_data[index].asnumpy() for index in self.operator.backward_reads)
            return self.operator.backward(out_grad[0].asnumpy(), in_grad[0].shape, *inputs)

        self._fill(in_grad, req, gradients)

    def _fill(self, targets: Any, req: Any, compute: Callable[[], Sequence[np.ndarray]]) -> None:
        """Write the results of `compute` to the first targets, and zeros to the rest."""
        try:
            results = compute()
        except Exception as error:
            if not _collectors:
                raise
            for errors in _collectors:
                errors.append(error)
            results = []
        for index, (target, mode) in enumerate(zip(targets, req, strict=True)):
            value = results[index] if index < len(results) else np.zeros(target.shape, np.float32)
            if mode == "add":
                target += mx.nd.array(value, target.context)
            elif mode != "null":
                target[:] = value
