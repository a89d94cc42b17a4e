import json
import math
import zlib
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import mxnet as mx
import numpy as np

from mxrepro.operator_py.base import operator_errors
from mxrepro.speed.cpu_operators import use_cpu_operators
from mxrepro.speed.graph import Graph

DATA = Path(__file__).parent / "data"


@cache
def recorded(name):
    if name.endswith(".json"):
        return json.loads((DATA / name).read_text())
    return dict(np.load(DATA / f"{name}.npz"))


def case(file, name):
    """Return the fields of one case, with scalars as Python numbers."""
    fields = {k.partition(".")[2]: v for k, v in recorded(file).items() if k.startswith(f"{name}.")}
    assert fields
    return SimpleNamespace(**{k: v if v.ndim else v.item() for k, v in fields.items()})


def close(actual, expected, tolerance=1e-4):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def run_operator(operator, inputs, gradient=None, wanted=("data",), **attributes):
    """Run an operator in a Symbol graph. Return its outputs, then the gradients of `wanted`."""
    symbol = operator(**{name: mx.sym.var(name) for name in inputs}, **attributes)
    arrays = {name: mx.nd.array(value) for name, value in inputs.items()}
    gradients = {name: mx.nd.ones_like(value) for name, value in arrays.items()}
    with operator_errors():
        executor = symbol.bind(mx.cpu(), arrays, None if gradient is None else gradients)
        outputs = list(executor.forward(is_train=gradient is not None))
        if gradient is not None:
            executor.backward([mx.nd.array(gradient)] * len(outputs))
            outputs += [gradients[name] for name in wanted]
    return [output.asnumpy() for output in outputs]


def with_cpu_operators(symbol, arrays=None):
    """The graph as a CPU runs it: with our operators in the place of MXNet's."""
    graph = Graph(symbol)
    use_cpu_operators(graph, arrays or {})
    return graph.symbol()


def deformable_convolution(data, offset, conv_weight):
    """The layer of the recorded cases."""
    window = {"kernel": (3, 3), "pad": (2, 2), "dilate": (2, 2), "num_deformable_group": 4}
    return mx.sym.contrib.DeformableConvolution(
        data, offset, conv_weight, num_filter=6, no_bias=True, **window
    )


def generated_weights(spec, record, gains):
    """Return a network's arrays by the recordings' rule. `gains` go by a name's ending."""

    def generate(name, shape):
        seed = (int(record["seed"]) + zlib.crc32(name.encode())) % 2**32
        z = np.random.RandomState(seed).standard_normal(shape)
        if name.endswith("_weight"):
            gain = next((g for end, g in gains.items() if name.endswith(f"{end}_weight")), 1)
            return z * gain / math.sqrt(math.prod(shape[1:]))
        if name.endswith("_gamma"):
            return (1 + 0.1 * z) * (0.25 if name.endswith("_branch2c_gamma") else 1)
        if name.endswith("_moving_var"):
            return np.exp(0.2 * z) * (0.0001 if name.startswith("bn_conv1") else 1)
        return z * (0.001 if name == "bn_conv1_moving_mean" else 0.05)

    arrays = {
        f"{kind}:{name}": generate(name, shape).astype(np.float32)
        for kind, rows in (("arg", spec["arguments"]), ("aux", spec["aux"]))
        for name, shape in rows
        if name not in spec["inputs"]
    }
    for key, value in arrays.items():
        if f"weight_head.{key[4:]}" in record:
            close(value.ravel()[:8], record[f"weight_head.{key[4:]}"], 0)
    return arrays
