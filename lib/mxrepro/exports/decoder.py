"""A detector's steps before and after its network, as ONNX nodes, for `--decoded`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import onnx
from onnx import TensorProto, helper

from mxrepro.exports.builder import Builder, Value
from mxrepro.structures import Arrays

Values = Mapping[str, Value]


class Detections(NamedTuple):
    """(N, 4) x1, y1, x2, y2, (N,) scores, and (N,) classes that count from 0, the best first."""

    boxes: Value
    scores: Value
    classes: Value

    def take(self, g: Builder, rows: Value) -> "Detections":
        return Detections(*(g.Gather(column, rows) for column in self))


class Decoder(ABC):
    """A pipeline's `test_inputs` and `decode`, written as a graph. `image` is (H, W, 3) uint8."""

    def require_possible(self) -> None:  # noqa: B027
        """Refuse settings that the graph cannot follow."""

    @abstractmethod
    def fixed_settings(self) -> dict[str, Any]:
        """Return, by dotted key, the settings that become constants of the graph."""

    def open_settings(self) -> Arrays:
        """Return the `TEST.` settings that `Pipeline.for_scoring` changes, as float32 scalars.

        The graph reads each as `Value(g, key)`. In the file it is a constant, and when we load
        the file it becomes an input.
        """
        return {}

    @abstractmethod
    def inputs(self, g: Builder, image: Value) -> Values:
        """Return, by name, the values that the network and `detections` read."""

    @abstractmethod
    def detections(self, g: Builder, outputs: Values, inputs: Values, image: Value) -> Detections:
        """Return the final detections in the image's own pixels."""


def image_size(g: Builder, image: Value) -> Value:
    """Return the (2,) width and height of (H, W, 3) pixels."""
    return g.Gather(g.Shape(image), [1, 0])


def add_decoder(model: onnx.ModelProto, decoder: Decoder) -> None:
    """Change a network's model so that it takes `image` and gives `Detections`."""
    graph = model.graph
    g = Builder()
    g.constants |= decoder.open_settings()
    image = Value(g, "image")

    g.label = "preprocess"
    inputs = decoder.inputs(g, image)
    for port in graph.input:
        g.rename(inputs[port.name], port.name)
    g.nodes.extend(graph.node)
    g.label = "decode"
    outputs = {port.name: Value(g, port.name) for port in graph.output}
    for name, value in decoder.detections(g, outputs, inputs, image)._asdict().items():
        g.rename(value, name)

    for field in ("node", "input", "output"):
        graph.ClearField(field)
    graph.node.extend(g.nodes)
    graph.initializer.extend(g.initializers())
    port = helper.make_tensor_value_info
    graph.input.append(port("image", TensorProto.UINT8, ["height", "width", 3]))
    graph.output.append(port("boxes", TensorProto.FLOAT, ["detections", 4]))
    graph.output.append(port("scores", TensorProto.FLOAT, ["detections"]))
    graph.output.append(port("classes", TensorProto.INT64, ["detections"]))


def expose_settings(model: onnx.ModelProto) -> None:
    """Make inputs of a decoded model's `open_settings`."""
    graph = model.graph
    for number in reversed(range(len(graph.initializer))):
        name = graph.initializer[number].name
        if name.startswith("TEST."):
            del graph.initializer[number]
            graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, []))
