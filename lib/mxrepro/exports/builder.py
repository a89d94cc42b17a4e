"""Writing an ONNX graph as one writes NumPy: `g.Gather(x, rows, axis=0) * 2.0`."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from mxrepro.structures import Arrays

END = np.iinfo(np.int64).max


def _operator(kind: str) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: self.graph.node(kind, self, other)[0]


class Value:
    """A tensor of a graph."""

    def __init__(self, graph: "Builder", name: str) -> None:
        self.graph = graph
        self.name = name

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("Add", "Sub", "Mul", "Div"))

    def divided_exactly(self, divisor: "float | Value") -> "Value":
        """Divide by a small whole number, where the last bit of the result matters.

        OpenVINO multiplies by the inverse instead. Here its error reaches only a small remainder.
        """
        leading = self.graph.Round(self / divisor * 4096.0) / 4096.0
        return leading + (self - leading * divisor) / divisor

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
        # OpenCV ignores the `start` and `end` of a Shape.
        return self.graph.Shape(self).part(0, axis, axis + 1)

    def astype(self, dtype: type) -> "Value":
        return self.graph.Cast(self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Builder:
    """Collects nodes. An inner graph shares the `constants` and the names of its `outer` one."""

    def __init__(self, outer: "Builder | None" = None) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: Arrays = outer.constants if outer else {}
        self._numbers: Iterator[int] = outer._numbers if outer else count()
        self.label: str = outer.label if outer else ""

    def fresh(self) -> Value:
        return Value(self, f"{self.label}:{next(self._numbers)}")

    def _name(self, operand: Any) -> str:
        """Python's and NumPy's floats become float32, and their integers int64."""
        if operand is None or isinstance(operand, Value):
            return operand.name if operand else ""
        array = np.asarray(operand)
        name = self.fresh().name
        self.constants[name] = np.asarray(
            array, np.float32 if array.dtype.kind == "f" else np.int64
        )
        return name

    def node(self, kind: str, *operands: Any, outputs: int = 1, **attributes: Any) -> list[Value]:
        results = [self.fresh() for _ in range(outputs)]
        inputs = [*map(self._name, operands)]
        names = [result.name for result in results]
        self.nodes.append(helper.make_node(kind, inputs, names, names[0], **attributes))
        return results

    def constant(self, numbers: Any) -> Value:
        return Value(self, self._name(numbers))

    def rename(self, value: Value, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [value.name], [name], name))

    def initializers(self) -> list[TensorProto]:
        return [numpy_helper.from_array(array, name) for name, array in self.constants.items()]

    def subgraph(self, results: Sequence[Value], taken: Sequence[ValueInfoProto]) -> GraphProto:
        """Return an inner builder's nodes as the body of a loop or a branch."""
        given = [helper.make_empty_tensor_value_info(result.name) for result in results]
        return helper.make_graph(self.nodes, self.fresh().name, taken, given)

    def branch(
        self,
        condition: Value,
        if_true: Callable[["Builder"], Value],
        if_false: Callable[["Builder"], Value],
    ) -> Value:
        """Return the result of one of two functions. Only the nodes of that one are run."""
        bodies = {}
        for name, build in (("then_branch", if_true), ("else_branch", if_false)):
            inner = Builder(self)
            bodies[name] = inner.subgraph([build(inner)], [])
        return self.If(condition, **bodies)

    def __getattr__(self, kind: str) -> Callable[..., Value]:
        return lambda *operands, **attributes: self.node(kind, *operands, **attributes)[0]
