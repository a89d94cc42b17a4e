"""Running a function of Symbols on arrays in one call, where each operator would cost its own."""

from collections.abc import Callable, Sequence

import mxnet as mx
from mxnet.symbol import Symbol


class Traced:
    """`function` maps `count` Symbols to one or several. Autograd can record a call."""

    def __init__(self, function: Callable[..., Symbol | Sequence[Symbol]], count: int) -> None:
        inputs = [mx.sym.var(f"input{number}") for number in range(count)]
        self.symbol = mx.sym.Group([*function(*inputs)])
        self._order = [int(name.removeprefix("input")) for name in self.symbol.list_inputs()]
        self._operator = mx.nd.CachedOp(self.symbol)

    def __call__(self, *arrays: mx.nd.NDArray) -> list[mx.nd.NDArray]:
        outputs = self._operator(*(arrays[number] for number in self._order))
        return outputs if isinstance(outputs, list) else [outputs]
