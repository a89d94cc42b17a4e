"""The code that a GPU runs, run on CPU contexts, against the code that a CPU runs.

The parity tests pin the CPU's. These check our logic for GPUs, and none of CUDA's arithmetic.
"""

import mxnet as mx
import numpy as np
import pytest

import mxrepro
from mxrepro.config import load_config
from mxrepro.core import executors, loss_scale, metric
from mxrepro.core.gradients import Gradients
from mxrepro.core.loader import loader_threads
from mxrepro.core.metric_sums import metric_sums
from mxrepro.core.team import ALONE
from mxrepro.errors import NotFiniteError
from mxrepro.models.pointgnn import gpu_pooling
from mxrepro.models.yolov3.grid import Grid
from mxrepro.models.yolov3.ignoring import not_ignored
from mxrepro.models.yolov3.layers import Head
from mxrepro.models.yolov3.targets import assign
from mxrepro.speed import tuning
from mxrepro.speed.tracing import Traced
from mxrepro.utils import runtime
from tests.helpers import noise, run_folder, tiny_recipe
from tests.tiny import TINY, Started, gluon_recipe, moves_and_metrics, updates_of

MODELS = ["rfcn", *TINY]
TWO = [mx.cpu(0), mx.cpu(1)]
CHANGES = {
    "yolov3": {"TRAIN__POSITIVE_THRESH": 1},  # So that the device finds the ignored slots.
    # oneDNN crashes if it has to write a deconvolution's gradient into a view.
    "saliency": {"network__FIXED_PARAMS": ["ups", "enlarge"]},
}


@pytest.fixture
def as_gpu(monkeypatch):
    """Return a switch, after which CPU contexts are taken for GPUs."""
    yield lambda: monkeypatch.setattr(runtime, "is_gpu", lambda device: True)
    tuning._choose_once.cache_clear()


@pytest.fixture
def start(shapes, generated, tmp_path):
    def start_model(model):
        if model == "rfcn":
            return Started(tiny_recipe(tmp_path, shapes))
        return Started(gluon_recipe(tmp_path, generated, model, **CHANGES.get(model, {})))

    return start_model


def assert_same_training(found, expected):
    assert np.linalg.norm(found[0] - expected[0]) < 1e-3 * np.linalg.norm(expected[0])
    assert found[1] == pytest.approx(expected[1], rel=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_two_devices_make_the_cpus_updates(model, start, as_gpu, monkeypatch):
    monkeypatch.setattr(gpu_pooling, "GROUP_EDGES", 4096)
    started = start(model)
    updates = updates_of(started, count=3, parts=3)
    expected = moves_and_metrics(started, updates, TWO)
    as_gpu()
    assert_same_training(moves_and_metrics(started, updates, TWO), expected)


@pytest.mark.parametrize("model", ["rfcn", "pixellink"])
def test_the_loss_scale_changes_no_update(model, start, as_gpu, monkeypatch):
    """A CPU has no float16 convolutions, so this scales the loss of a graph in float32."""
    started = start(model)
    updates = updates_of(started, count=2, parts=1)
    expected = moves_and_metrics(started, updates, TWO[:1])
    as_gpu()
    monkeypatch.setattr(tuning, "lower_precision", lambda *arguments: set())
    started.model.cfg.precision = "float16"
    assert_same_training(moves_and_metrics(started, updates, TWO[:1]), expected)

    learner = started.learner()
    learner.step([updates[0][0] | {"data": updates[0][0]["data"] * np.inf}], 1)
    assert learner.state()["updates:loss_scale"].tolist() == [loss_scale.FIRST_SCALE // 2, 0]
    assert not any(value.any() for key, value in learner.state().items() if "loss" not in key)


def test_the_loss_scale_halves_doubles_and_resumes(as_gpu, monkeypatch):
    as_gpu()
    monkeypatch.setattr(loss_scale, "GROWTH_INTERVAL", 2)
    gradients = Gradients({mx.cpu(): {"weight": mx.nd.zeros(3)}})
    state = {"updates:loss_scale": np.array([2, 0])}

    def after(gradient):
        gradients.arrays[mx.cpu()]["weight"][:] = gradient
        gradients.total(ALONE)
        scale = loss_scale.LossScale("float16", state)
        accepted = scale.accepts(gradients)
        state.update(scale.state())
        return accepted, scale.value

    steps = [after(gradient) for gradient in (1, 1, 1, np.inf, 1, np.nan)]
    assert steps == [(True, 2), (True, 4), (True, 4), (False, 2), (True, 2), (False, 1)]
    with pytest.raises(NotFiniteError, match="float32"):
        after(np.inf)


@pytest.mark.parametrize("model", ["rfcn", "pixellink"])
def test_a_nan_is_raised_before_the_weights_are_read(model, start, as_gpu):
    as_gpu()
    started = start(model)
    learner = started.learner()
    (shards,) = updates_of(started, count=1, parts=1)
    learner.step(shards, np.inf)
    learner.step(shards, 1e-4)
    with pytest.raises(NotFiniteError):
        learner.weights()


def test_common_shapes_are_bound_once(as_gpu, monkeypatch):
    as_gpu()
    monkeypatch.setattr(executors, "GPU_EXECUTORS", 2)
    doubling = executors.Executors(2 * mx.sym.var("data") + 1, mx.cpu(), {}, {})
    seen = []
    for size in (4, 3, 3, 4, 3, 2, 3, 2, 4, 5, 3):
        executor, inputs = doubling.of({"data": (1, size)})
        inputs["data"][:] = size
        assert executor.forward()[0].asnumpy().tolist() == [[2 * size + 1] * size]
        seen.append(executor)
    # 2 takes the place of 4, which is rarer than 3. The larger 5 takes the place of all.
    assert [seen.index(executor) for executor in seen] == [0, 1, 1, 0, 1, 5, 1, 5, 8, 9, 10]


def test_metric_sums_are_those_of_the_metrics():
    rng = np.random.RandomState(0)
    kinds = [metric.RPNAccMetric, metric.RPNLogLossMetric, metric.RPNL1LossMetric]
    kinds += [metric.RCNNAccMetric, metric.RCNNLogLossMetric, metric.RCNNL1LossMetric]
    metrics = [kind() for kind in (*kinds, metric.RPNFGFraction, metric.RCNNFGAccuracy)]
    label = rng.randint(-1, 2, (1, 30))
    outputs = [
        rng.rand(*shape) for shape in [(1, 2, 3, 10), (1, 12, 1, 10), (1, 40, 3), (1, 40, 8)]
    ]
    outputs.append(rng.randint(-1, 3, (1, 40)))
    graph = Traced(lambda *inputs: metric_sums(metrics, *inputs), 6)
    (sums,) = graph(*map(mx.nd.array, [label, *outputs]))
    for one, found in zip(metrics, sums.asnumpy().reshape(-1, 2), strict=True):
        one.update([label], outputs)
        assert found.tolist() == pytest.approx([one.sum_metric, one.num_inst], rel=1e-5), one.name


def test_the_ignored_slots_are_those_of_the_host():
    rng = np.random.RandomState(0)
    train = load_config("yolov3/darknet53_voc_416", {"TRAIN.IGNORE_THRESH": 0.3}).TRAIN
    heads = [Head(0, 32, np.array([[40, 30]]), 1), Head(1, 8, np.array([[9, 14], [20, 16]]), 1.2)]
    grid = Grid(heads, 64, 96)
    output = rng.randn(3, len(grid), 6) / 2
    objects = [
        np.c_[rng.uniform(0, 64, (n, 2)), rng.uniform(8, 40, (n, 2)), np.zeros(n), np.ones(n)]
        for n in (17, 0, 3)
    ]
    found = not_ignored(mx.nd.array(output), grid, objects, train.IGNORE_THRESH).asnumpy()
    expected, not_positive = [], []
    for values, own in zip(output, objects, strict=True):
        expected.append(assign(grid, values[:, :4], own, 1, train).background)
        not_positive.append(assign(grid, None, own, 1, train).background)
    assert np.sum(not_positive) - np.sum(expected) > 10
    assert np.array_equal(found * np.ravel(not_positive), np.ravel(expected))


@pytest.mark.parametrize(
    ("setting", "gpus", "cores", "threads"),
    [("auto", [], 32, 2), ("auto", [0, 1, 2, 3], 32, 27), ("auto", [0], 2, 2), (5, [0], 32, 5)],
)
def test_loader_threads(monkeypatch, setting, gpus, cores, threads):
    monkeypatch.setattr(runtime, "gpu_numbers", lambda _: gpus)
    monkeypatch.setattr(runtime, "thread_count", lambda: cores)
    assert loader_threads(load_config("rfcn/demo", {"default.loader_threads": setting})) == threads


def test_queued_test_scales_give_what_they_give_in_turn(trained, as_gpu):
    """The smaller scale shares the memory of the larger one."""
    changes = {"TEST_SCALES": [[96, 144], [64, 96]]}
    image = noise(60, 40)
    expected = mxrepro.load(run_folder(trained), overrides=changes).predict(image)
    as_gpu()
    found = mxrepro.load(run_folder(trained), overrides=changes).predict(image)
    assert len(expected) > 3
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.01)
