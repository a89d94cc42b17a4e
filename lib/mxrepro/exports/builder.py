"""Writing an ONNX graph as one writes NumPy: `g.Gather(x, rows, axis=0) * 2.0`."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from mxrepro.structures import Arrays

END = np.iinfo(np.int64).max


def _operator(kind: str) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: self.graph.node(kind, self, other)[0]


class Value:
    """A tensor of a graph."""

    def __init__(self, graph: "Builder", name: str) -> None:
        self.graph, self.name = graph, name

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("Add", "Sub", "Mul", "Div"))

    def part(self, axis: int, begin: int, end: int = END) -> "Value":
        return self.graph.Slice(self, [begin], [end], [axis])

    def reshape(self, *sides: "int | Value") -> "Value":
        """A side is a number, where 0 keeps the old one, or a tensor of one or more sides."""
        if all(isinstance(side, int) for side in sides):
            return self.graph.Reshape(self, sides)
        parts = ([side] if isinstance(side, int) else side for side in sides)
        return self.graph.Reshape(self, self.graph.Concat(*parts, axis=0))

    def transpose(self, *axes: int) -> "Value":
        return self.graph.Transpose(self, perm=axes)

    def side(self, axis: int) -> "Value":
        """Return the length of one axis, with the shape (1,)."""
        return self.graph.Shape(self, start=axis, end=axis + 1)

    def astype(self, dtype: type) -> "Value":
        return self.graph.Cast(self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Builder:
    """Collects nodes. An inner graph shares the `constants` and the names of its `outer` one."""

    def __init__(self, outer: "Builder | None" = None) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: Arrays = outer.constants if outer else {}
        self._numbers: Iterator[int] = outer._numbers if outer else count()
        self.label = ""

    def fresh(self) -> Value:
        return Value(self, f"{self.label}:{next(self._numbers)}")

    def _name(self, operand: Any) -> str:
        """Python's and NumPy's floats become float32, and their integers int64."""
        if operand is None or isinstance(operand, Value):
            return operand.name if operand else ""
        array, name = np.asarray(operand), self.fresh().name
        self.constants[name] = np.asarray(
            array, np.float32 if array.dtype.kind == "f" else np.int64
        )
        return name

    def node(self, kind: str, *operands: Any, outputs: int = 1, **attributes: Any) -> list[Value]:
        results = [self.fresh() for _ in range(outputs)]
        inputs, names = [*map(self._name, operands)], [result.name for result in results]
        self.nodes.append(helper.make_node(kind, inputs, names, names[0], **attributes))
        return results

    def __getattr__(self, kind: str) -> Callable[..., Value]:
        return lambda *operands, **attributes: self.node(kind, *operands, **attributes)[0]
