import mxnet as mx
import numpy as np
import pytest

from mxrepro.speed.early_stride import move_strides_earlier
from mxrepro.speed.graph import Graph
from mxrepro.symbols.resnet import FeatureMap, ResNet


def stages_2_and_3(caffe):
    resnet = ResNet(50, width=2, caffe=caffe)
    conv2 = resnet.stage(FeatureMap(mx.sym.var("data"), 4), 2, stride=1)
    return conv2.data, resnet.stage(conv2, 3, stride=2).data


def moved(symbol):
    graph = Graph(symbol)
    move_strides_earlier(graph)
    return graph.symbol()


def strided(symbol):
    attrs = symbol.attr_dict()
    layers = [name.removesuffix("_output") for name in symbol.get_internals().list_outputs()]
    return {n for n in layers if attrs.get(n, {}).get("stride") == "(2, 2)" and "weight" not in n}


@pytest.mark.parametrize("sides", [(8, 10), (7, 9), (1, 2)])
def test_the_stride_moves_into_the_unit_before_and_changes_no_value(sides):
    plain = stages_2_and_3(caffe=True)[1]
    assert strided(moved(plain)) == {"res2c_branch2b", "res2b_relu_subsampled"}
    rng = np.random.RandomState(0)
    arguments, _, statistics = plain.infer_shape(data=(1, 2, *sides))
    names = plain.list_arguments() + plain.list_auxiliary_states()
    shapes = zip(names, arguments + statistics, strict=True)
    arrays = {name: mx.nd.array(rng.uniform(0.1, 0.6, shape)) for name, shape in shapes}
    found, expected = (
        symbol.bind(mx.cpu(), arrays, aux_states=arrays).forward()[0].asnumpy()
        for symbol in (moved(plain), plain)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_it_stays_where_something_reads_every_cell():
    for symbol in (mx.sym.Group(stages_2_and_3(caffe=True)), stages_2_and_3(caffe=False)[1]):
        assert strided(moved(symbol)) == strided(symbol)
