"""R-FCN's operators in their exported forms, against the original's recorded outputs."""

import mxnet as mx
import numpy as np
import onnxruntime
import pytest
from easydict import EasyDict
from hypothesis import given, settings
from hypothesis import strategies as st

from mxrepro.errors import ConfigError
from mxrepro.exports import onnx_winograd
from mxrepro.exports.plain_proposal import plain_proposals
from mxrepro.exports.to_onnx import to_onnx
from mxrepro.models.pointgnn.graph import Edges
from mxrepro.models.pointgnn.tables import edge_tables
from mxrepro.operator_py.proposal import Proposal
from mxrepro.operator_py.psroi_pooling import psroi_forward
from mxrepro.symbols.heads import deformable_pooling
from mxrepro.symbols.resnet import FeatureMap
from tests.parity.recorded import (
    case,
    close,
    deformable_convolution,
    run_operator,
    with_cpu_operators,
)


def as_onnx(operator, inputs, rank=4):
    symbol = operator(**{name: mx.sym.var(name) for name in inputs})
    inputs = {name: np.float32(value) for name, value in inputs.items()}
    model = to_onnx(symbol.tojson(), {}, inputs, {"out": np.empty([1] * rank, "f")})
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


@pytest.mark.parametrize("name", ["random_offsets", "zero_offsets"])
def test_deformable_convolution(name):
    c = case("deformable_convolution", name)
    for n in range(len(c.data)):
        inputs = {"data": c.data[n, None], "offset": c.offset[n, None], "conv_weight": c.weight}
        close(as_onnx(deformable_convolution, inputs), c.out[n, None])


@pytest.mark.parametrize("name", ["no_trans", "per_class", "shared"])
def test_deformable_pooling(name):
    def operator(data, rois, trans=None):
        return deformable_pooling(FeatureMap(data, 16), rois, trans, "pool", c.output_dim)

    c = case("deformable_psroi_pooling", name)
    own = c.rois[:, 0] == 0
    inputs = {key: vars(c)[key][own] for key in ("rois", "trans") if key in vars(c)}
    assert own.any()
    close(as_onnx(operator, {"data": c.data[:1], **inputs}), c.out[own])


@pytest.mark.parametrize("on_map", [[], [0], [1, 3], [0, 1, 2, 3]])
def test_deformable_pooling_of_shared_channels_with_rois_off_the_map(on_map):
    def operator(data, rois, trans):
        return deformable_pooling(FeatureMap(data, 4), rois, trans, "pool", 3, groups=1)

    rng = np.random.RandomState(0)
    rois = np.tile([0.0, *[-10_000] * 4], (4, 1))
    rois[on_map, 1:] = rng.randint(0, 30, (len(on_map), 4)) + np.array([0, 0, 30, 30])
    inputs = {"data": rng.randn(1, 3, 11, 13), "rois": rois, "trans": rng.randn(4, 2, 7, 7)}
    arrays = {name: mx.nd.array(value) for name, value in inputs.items()}
    (expected,) = operator(*map(mx.sym.var, inputs)).eval(**arrays)
    close(as_onnx(operator, inputs), expected.asnumpy())


def test_pooling_keeps_its_digits_on_large_maps_far_from_zero():
    """In float32, this table's corner would be 4e6 with steps of 0.25."""
    rng = np.random.RandomState(0)
    data = rng.normal(100, 1, (1, 2 * 49, 200, 200)).astype("f")
    near = (rng.uniform(0, 3300, (200, 2)) * 2).round() / 2
    rois = np.column_stack([np.zeros(200), near, near + rng.choice([0, 9.5, 900], (200, 2))])
    sizes = {"spatial_scale": 1 / 16, "output_dim": 2, "pooled_size": 7, "group_size": 7}
    found = as_onnx(
        lambda **inputs: mx.sym.contrib.PSROIPooling(**inputs, **sizes),
        {"data": data, "rois": rois},
    )
    close(found, psroi_forward(data, rois.astype("f"), *sizes.values()), 2e-3)


@pytest.mark.parametrize(
    ("size", "least", "before", "after"),
    [
        ((171, 230), 0, 300, 40),
        ((171, 230), 40, -1, 500),  # Too few survive, so the list repeats.
        ((9, 230), 64, 6000, 10),  # None is large enough, and no row is whole.
    ],
)
def test_proposals_follow_the_python_operator(size, least, before, after):
    rng, cells = np.random.RandomState(0), [-(-side // 16) + 1 for side in size]
    network = EasyDict(ANCHOR_SCALES=[2, 5], ANCHOR_RATIOS=[0.5, 1.3], NUM_ANCHORS=4)
    limits = {"PRE_NMS_TOP_N": before, "POST_NMS_TOP_N": after, "MIN_SIZE": least}
    section = EasyDict({f"RPN_{key}": value for key, value in limits.items()}, RPN_NMS_THRESH=0.6)
    inputs = {
        "prob": rng.rand(1, 8, *cells).round(2).astype("f"),  # With ties.
        "deltas": rng.normal(0, 0.3, (1, 16, *cells)).astype("f"),
        "im_info": np.array([[*size, 1.25]], "f"),
    }
    python = Proposal(
        **{f"rpn_{key.lower()}": str(value) for key, value in limits.items()},
        scales="(2, 5)",
        ratios="(0.5, 1.3)",
        threshold="0.6",
    )
    (expected,) = python.forward(*inputs.values())

    def plain(prob, deltas, im_info):
        return plain_proposals([prob, deltas, im_info], [16], network, section)

    close(as_onnx(plain, inputs, 2), expected, 1e-3)
    close(run_operator(plain, inputs)[0], expected, 1e-3)
    close(run_operator(lambda **x: with_cpu_operators(plain(**x)), inputs)[0], expected, 1e-3)


def test_an_unknown_operator_is_named():
    with pytest.raises(ConfigError, match="cbrt has no ONNX form"):
        as_onnx(lambda x: x.cbrt(), {"x": np.ones(2)})


@settings(max_examples=25)
@given(st.lists(st.integers(1, 70), min_size=1, max_size=40))
def test_tables_hold_each_vertexs_edges_and_no_others(degrees):
    starts = np.cumsum([0, *degrees])
    tables = edge_tables(Edges(starts, np.arange(starts[-1])))
    for vertex, rows in enumerate(tables["rows"].T):
        assert {*tables["sources"].reshape(-1, 16)[rows].flat} == {*range(*starts[vertex:][:2])}
        assert (tables["targets"].ravel()[rows] == vertex).all()


@pytest.mark.parametrize("dilate", [1, 2])
@pytest.mark.parametrize("sides", [(13, 18), (8, 16), (1, 3)])
def test_winograds_method_gives_the_plain_convolution(sides, dilate):
    def layer(data, weight, bias):
        window = {"kernel": (3, 3), "pad": (dilate,) * 2, "dilate": (dilate,) * 2}
        return mx.sym.Convolution(data, weight, bias, num_filter=260, name="conv", **window)

    rng = np.random.RandomState(0)
    inputs = {"data": rng.randn(1, 256, *sides).astype("f")}
    arrays = {
        "weight": rng.randn(260, 256, 3, 3).astype("f") / 48,
        "bias": rng.randn(260).astype("f"),
    }
    symbol = layer(*map(mx.sym.var, inputs | arrays))
    model = to_onnx(symbol.tojson(), arrays, inputs, {"out": inputs["data"]})
    onnx_winograd.mark(model, ["conv"])
    onnx_winograd.rewrite(model)
    assert "Conv" not in {node.op_type for node in model.graph.node}
    (found,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    close(found, run_operator(layer, inputs | arrays)[0])
