"""On a GPU, MXNet's fusion pass fails if a node leaves certain attributes to their defaults."""

from functools import partial

import mxnet as mx
import pytest

from mxrepro import registry
from mxrepro.config import load_config
from mxrepro.core import metric
from mxrepro.core.metric_sums import metric_sums
from mxrepro.exports.plain_proposal import with_plain_proposals
from mxrepro.models import model_class
from mxrepro.models.pointgnn import gpu_pooling
from mxrepro.models.yolov3 import ignoring, loss
from mxrepro.models.yolov3.network import _activate
from mxrepro.speed.graph import Graph
from mxrepro.speed.tracing import Traced
from mxrepro.speed.tuning import tune
from tests.tiny import TINY, Started, gluon_recipe

# From MXNet 1.9.1's src/operator/fusion and src/executor/pointwise_fusion_pass.cc.
WITH_A_SCALAR = ["plus", "minus", "rminus", "mul", "div", "rdiv", "power", "rpower", "hypot"]
READS = {
    **{f"_{name}_scalar": {"scalar"} for name in WITH_A_SCALAR},
    "smooth_l1": {"scalar"},
    "Activation": {"act_type"},
    "LeakyReLU": {"act_type"},
    "Cast": {"dtype"},
    "_zeros": {"dtype"},
    "_ones": {"dtype"},
    "clip": {"a_min", "a_max"},
    "slice": {"begin", "end"},
    "slice_axis": {"axis", "begin", "end"},
}


def lacking(symbol):
    nodes = Graph(symbol).nodes()
    return [node.name for node in nodes if not READS.get(node.op, set()) <= node.attrs.keys()]


@pytest.mark.parametrize("model", TINY)
def test_the_gluon_models(model, generated, tmp_path):
    started = Started(gluon_recipe(tmp_path, generated, model))
    graph = started.model.graph(started.weights)
    parts = [part for phase in started.learner().phases for part in phase.parts]
    symbols = [*graph.outputs.values(), *graph.inner.values(), *(part._trace() for part in parts)]
    assert not lacking(mx.sym.Group([*symbols]))


@pytest.mark.parametrize("name", [n for n in registry.MODELS["rfcn"].networks if "_18_" in n])
def test_the_two_stage_detectors(name):
    cfg = load_config("fpn/demo" if "fpn" in name else "rfcn/demo", {"symbol": name})
    model = model_class(name)(cfg)
    training = model.builder.get_symbol(cfg, is_train=True, sparse_rpn=True)
    testing = model.builder.get_symbol(cfg, is_train=False)
    exported = with_plain_proposals(testing, cfg, model.builder.rpn_strides)
    assert not lacking(mx.sym.Group([training, testing, exported]))


def test_the_graphs_of_losses_and_metrics():
    metrics = [metric.RPNLogLossMetric(), metric.RCNNL1LossMetric(), metric.RCNNFGAccuracy()]
    graphs = [
        *(loss._loss_graph(2, kind, 2, 4) for kind in ("darknet", "gluoncv")),
        ignoring._graph(0.5),
        gpu_pooling._group_graph((8, 4), (8, 4), 3),
        Traced(partial(metric_sums, metrics), 6),
    ]
    assert not [name for graph in graphs for name in lacking(graph.symbol)]


@pytest.mark.parametrize("name", ["leaky", "relu", "logistic", "swish", "mish"])
def test_darknets_activations(name):
    assert not lacking(_activate(mx.sym, mx.sym.var("data"), name))


def test_the_graph_of_an_earlier_export_is_mended():
    stored = mx.sym.LeakyReLU(mx.sym.var("data"), slope=0.1, name="leaky")
    assert lacking(stored) == ["leaky"]
    assert not lacking(tune(stored, {}, "float32").graph.symbol())
