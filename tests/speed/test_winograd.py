import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxrepro.core.gluon_blocks import Part, parameters
from mxrepro.core.symbol_backend import SymbolRunner
from mxrepro.speed import winograd
from mxrepro.speed.graph import Graph
from mxrepro.utils.winograd import convolve, input_gradient, weight_gradient

channels = st.integers(1, 40)
sides = st.integers(1, 50)


@pytest.fixture
def any_width(monkeypatch):
    monkeypatch.setattr(winograd, "_MIN_CHANNELS", 1)
    monkeypatch.setattr(winograd, "_MIN_CHANNELS_AVX512", 1)


@given(st.integers(1, 3), sides, sides, channels, channels, st.integers(1, 2))
def test_the_kernels_against_the_definition(images, height, width, inputs, outputs, dilation):
    rng = np.random.RandomState(height)
    x = rng.randn(images, height, width, inputs).astype("f")
    dy = rng.randn(images, height, width, outputs).astype("f")
    weight = rng.randn(outputs, inputs, 3, 3).astype("f")
    bias = rng.randn(outputs).astype("f")
    padded = np.pad(x.astype(float), [(0, 0), (dilation,) * 2, (dilation,) * 2, (0, 0)])
    y = np.zeros(dy.shape) + bias
    dx = np.zeros(padded.shape)
    dw = np.zeros(weight.shape)
    for i, j in np.ndindex(3, 3):
        top, left = i * dilation, j * dilation
        window = np.s_[:, top : top + height, left : left + width]
        y += padded[window] @ weight[..., i, j].T
        dx[window] += dy @ weight[..., i, j]
        dw[..., i, j] = np.tensordot(dy, padded[window], [(0, 1, 2)] * 2)
    dx = dx[:, dilation:-dilation, dilation:-dilation]

    found = [np.full(expected.shape, np.nan, "f") for expected in (y, dx, dw)]
    convolve(x, weight, bias, dilation, found[0])
    input_gradient(dy, weight, dilation, found[1])
    weight_gradient(dy, x, dilation, found[2])
    # A sum of random terms grows with the root of their number, and so does its rounding error.
    terms = 9 * inputs, 9 * outputs, max(images * height * width, 9)
    for ours, expected, count in zip(found, (y, dx, dw), terms, strict=True):
        np.testing.assert_allclose(ours, expected, 0, 1e-5 * np.sqrt(count))


def network(width):
    """The first convolution is read twice, and so cannot take its ReLU in."""

    def conv(x, name, **options):
        return mx.gluon.nn.Conv2D(
            width, 3, padding=1, in_channels=width, prefix=f"{name}_", **options
        )(x)

    first = conv(mx.sym.var("data"), "a")
    second = mx.sym.LeakyReLU(conv(mx.sym.Activation(first, "relu"), "b"), slope=0.1)
    return conv(first + second, "c", use_bias=False)


def random_arguments(symbol, shape):
    rng, shapes = np.random.RandomState(0), symbol.infer_shape(data=shape)[0]
    named = zip(symbol.list_arguments(), shapes, strict=True)
    return {
        n: (rng.randn(*s) * (0.03 if n.endswith("weight") else 1)).astype("f") for n, s in named
    }


def outputs_and_gradients(symbol, arrays, names):
    arguments = {name: mx.nd.array(arrays[name]) for name in symbol.list_arguments()}
    executor = symbol.bind(mx.cpu(), arguments, {name: arguments[name].copy() for name in names})
    executor.backward(executor.forward(is_train=True))
    return [array.asnumpy() for array in (*executor.outputs, *map(executor.grad_dict.get, names))]


def test_a_rewritten_test_graph_gives_the_same():
    symbol, shape = network(128), (1, 128, 57, 62)
    arrays = random_arguments(symbol, shape)
    (expected,), data = outputs_and_gradients(symbol, arrays, ["data"])[:1], arrays.pop("data")
    runner = SymbolRunner(symbol, arrays, mx.cpu(), ["out"], {"data": shape})
    assert runner._replica.symbol.tojson().count('"winograd"') == 3
    for _ in range(5):
        np.testing.assert_allclose(runner.forward({"data": data})["out"], expected, 0, 1e-4)


@pytest.mark.parametrize("sides", [(57, 62), (62, 57), (1, 2)])
def test_a_dilated_layer_gives_the_same(sides):
    symbol = mx.gluon.nn.Conv2D(128, 3, padding=2, dilation=2)(mx.sym.var("data"))
    arrays = random_arguments(symbol, (1, 128, *sides))
    expected, data = outputs_and_gradients(symbol, arrays, ["data"])[0], arrays.pop("data")
    runner = SymbolRunner(symbol, arrays, mx.cpu(), ["out"], {"data": (1, 128, 60, 60)})
    assert "Convolution" not in runner._replica.symbol.tojson()
    found = runner.forward({"data": data})["out"]
    np.testing.assert_allclose(found, expected, 0, 1e-4)


def test_a_layer_that_is_applied_twice_gives_the_same():
    layer = mx.gluon.nn.Conv2D(128, 3, padding=1, activation="relu", in_channels=128)
    data, shape = mx.sym.var("data"), (1, 128, 57, 62)
    symbol = layer(data) + layer(-data)
    arrays = random_arguments(symbol, shape)
    expected, data = outputs_and_gradients(symbol, arrays, ["data"])[0], arrays.pop("data")
    runner = SymbolRunner(symbol, arrays, mx.cpu(), ["out"], {"data": shape})
    assert runner._replica.symbol.tojson().count('"winograd"') == 2
    np.testing.assert_allclose(runner.forward({"data": data})["out"], expected, 0, 1e-4)


def test_gradients_that_are_added_up_over_two_passes_are_twice_those_of_one(any_width):
    symbol = network(16)
    arrays = random_arguments(symbol, (1, 16, 9, 11))
    names = symbol.list_arguments()
    once = outputs_and_gradients(symbol, arrays, names)[1:]
    graph = Graph(symbol)
    winograd.rewrite(graph, winograd.worth_training(graph, arrays))
    assert "Convolution" not in graph.symbol().tojson()
    arguments = {name: mx.nd.array(value) for name, value in arrays.items()}
    sums = {name: mx.nd.zeros(value.shape) for name, value in arrays.items()}
    executor = graph.symbol().bind(mx.cpu(), arguments, sums, grad_req="add")
    for _ in range(2):
        executor.backward(executor.forward(is_train=True))
    for name, gradient in zip(names, once, strict=True):
        np.testing.assert_allclose(sums[name].asnumpy(), 2 * gradient, 1e-4, 1e-4, err_msg=name)


def test_two_convolutions_in_a_row_need_no_transposition_between_them(any_width):
    block = mx.gluon.nn.HybridSequential()
    block.add(*(mx.gluon.nn.Conv2D(4, 3, padding=1, activation="relu") for _ in range(2)))
    symbol = block(mx.sym.var("data"))
    graph = Graph(symbol)
    winograd.rewrite(graph, winograd.worth_training(graph, random_arguments(symbol, (1, 4, 5, 5))))
    operators = [node.op for node in graph.nodes() if not node.is_variable]
    assert operators == ["transpose", *["Custom", "Activation"] * 2, "transpose"]


def test_a_rewritten_training_graph_has_the_same_gradients(any_width):
    shared = mx.gluon.nn.Conv2D(20, 3, padding=2, dilation=2, in_channels=20)
    symbol = shared(shared(network(20)))
    arrays = random_arguments(symbol, (2, 20, 9, 14))
    graph = Graph(symbol)
    winograd.rewrite(graph, winograd.worth_training(graph, arrays))
    assert "Convolution" not in graph.symbol().tojson()
    found = outputs_and_gradients(graph.symbol(), arrays, [*arrays])
    for ours, expected in zip(found, outputs_and_gradients(symbol, arrays, [*arrays]), strict=True):
        np.testing.assert_allclose(ours, expected, 0, 1e-5 * np.abs(expected).max())


def test_gluon_gets_the_same_gradients_between_onednns_layers_every_time(any_width):
    """A Python operator that reads oneDNN's layout in Gluon is wrong in about half of its runs."""
    block = mx.gluon.nn.HybridSequential()
    for size in (1, 3, 1, 3, 3, 1):
        block.add(mx.gluon.nn.Conv2D(32, size, padding=size // 2, in_channels=32))
    mx.random.seed(0)
    block.initialize(mx.init.Xavier())
    part = Part(block, lambda data: [block(data)])
    live = {parameter.name: parameter.data() for parameter in parameters(block).values()}
    part.compile({mx.cpu(): live}, [*live], "float32")
    assert part._rest._symbol.tojson().count('"winograd"') == 3

    def gradients(forward):
        with mx.autograd.record():
            loss = forward().square().sum()
        loss.backward()
        return np.concatenate([array.grad.asnumpy().ravel() for array in live.values()])

    for seed in range(30):
        data = np.random.RandomState(seed).randn(2, 32, 24, 20 + seed // 10).astype("f")
        found = gradients(lambda data=data: part(data, mx.cpu())[0])
        expected = gradients(lambda data=data: block(mx.nd.array(data)))
        np.testing.assert_allclose(found, expected, 0, 1e-5 * np.abs(expected).max())
