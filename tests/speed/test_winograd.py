import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxrepro.core.symbol_backend import SymbolRunner
from mxrepro.operator_py.winograd import convolve, transformed_kernels

sides = st.integers(1, 40)


@given(
    st.integers(1, 9), sides, st.integers(1, 70), st.integers(1, 70), st.sampled_from([0, 0.1, 1])
)
def test_the_kernel_against_the_definition(inputs, outputs, height, width, slope):
    rng = np.random.RandomState(height)
    x, weight, bias = (
        rng.randn(*s).astype("f")
        for s in ((inputs, height, width), (outputs, inputs, 3, 3), (outputs,))
    )
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2)
    )
    expected = np.einsum("chwij,kcij->khw", windows, weight, dtype=float) + bias[:, None, None]
    convolve(
        x,
        transformed_kernels(weight),
        bias,
        slope,
        found := np.empty((outputs, height, width), "f"),
    )
    np.testing.assert_allclose(found, np.maximum(expected, slope * expected), 0, 1e-4)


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
    assert runner._replica.symbol.tojson().count('"winograd"') == 2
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


def test_a_layer_that_is_applied_twice_shares_its_kernels():
    layer = mx.gluon.nn.Conv2D(128, 3, padding=1, activation="relu", in_channels=128)
    data, shape = mx.sym.var("data"), (1, 128, 57, 62)
    symbol = layer(data) + layer(-data)
    arrays = random_arguments(symbol, shape)
    expected, data = outputs_and_gradients(symbol, arrays, ["data"])[0], arrays.pop("data")
    runner = SymbolRunner(symbol, arrays, mx.cpu(), ["out"], {"data": shape})
    assert runner._replica.symbol.tojson().count('"winograd"') == 2
    np.testing.assert_allclose(runner.forward({"data": data})["out"], expected, 0, 1e-4)
