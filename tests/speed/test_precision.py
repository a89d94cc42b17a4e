"""bfloat16 against float32. It keeps 8 bits, so one rounding changes a value by up to 0.4%."""

import json

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mxrepro
from mxrepro.checkpoint.file import read_checkpoint
from mxrepro.speed import tuning
from mxrepro.speed.frozen import split_frozen
from mxrepro.speed.graph import Graph
from mxrepro.utils import processor
from tests.helpers import ROOT, noise
from tests.tiny import Started, gluon_recipe

needs_bfloat16 = pytest.mark.skipif(not processor.runs_bfloat16(), reason="needs AVX-512")
AVX512 = {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
NATIVE = {*AVX512, "avx512_bf16"}
MODELS = ["rfcn", "yolov3", "pixellink", "saliency"]


@pytest.fixture(autouse=True)
def choose_afresh():
    tuning._choose_once.cache_clear()
    yield
    tuning._choose_once.cache_clear()


def conv(data, name, filters, kernel=3, **options):
    window = {"kernel": (kernel, kernel), "pad": (kernel // 2,) * 2}
    return mx.sym.Convolution(data, name=name, num_filter=filters, **window, **options)


def results(symbol, arrays, precision, trained):
    """Return the output and the gradients of a pass, in float32."""
    tuned = tuning.tune(symbol, arrays, precision, trained)
    symbol = tuned.graph.symbol()
    inputs = {name: tuned.array_on(mx.cpu(), name) for name in symbol.list_inputs()}
    gradients = {name: inputs[name].copy() for name in trained}
    executor = symbol.bind(mx.cpu(), inputs, gradients)
    (output,) = executor.forward(is_train=True)
    executor.backward(mx.nd.array(np.random.RandomState(0).randint(-2, 3, output.shape)))
    assert output.dtype == np.float32
    return [mx.nd.amp_cast(array, "float32").asnumpy() for array in (output, *gradients.values())]


@needs_bfloat16
@given(
    st.sampled_from([1, 3, 16, 32]),
    st.sampled_from([1, 8, 16, 21, 72]),
    st.sampled_from([1, 3, 7]),
    st.integers(1, 2),
    st.tuples(st.integers(2, 20), st.integers(2, 20)),
    st.booleans(),
)
def test_a_lowered_and_padded_convolution_only_rounds(
    channels, filters, kernel, stride, sides, frozen
):
    """The inputs are small whole numbers, so the sums are exact until they are rounded once."""
    symbol = conv(mx.sym.var("data"), "c", filters, kernel, stride=(stride, stride))
    shapes = symbol.infer_shape(data=(2, channels, *sides))[0]
    rng = np.random.RandomState(filters)
    named = zip(symbol.list_arguments(), shapes, strict=True)
    arrays = {name: rng.randint(-2, 3, shape).astype("f") for name, shape in named}
    trained = ["c_bias"] if frozen else ["data", "c_weight", "c_bias"]
    both = (results(symbol, arrays, precision, trained) for precision in ("bfloat16", "float32"))
    for found, expected in zip(*both, strict=True):
        np.testing.assert_allclose(found, expected, 0, 2**-8 * np.abs(expected).max())


def test_only_convolutions_and_the_layers_between_them_are_lowered():
    first = mx.sym.Activation(conv(mx.sym.var("data"), "a", 16), "relu", name="relu")
    second = mx.sym.BatchNorm(conv(first, "b", 16), name="norm")
    total = mx.sym.elemwise_add(first, second, name="sum")
    symbol = mx.sym.softmax(mx.sym.mean(total, axis=(2, 3), name="mean"), name="prob")
    arrays = {f"{n}_weight": np.zeros((16, 16, 3, 3), "f") for n in "ab"}
    tuned = tuning.tune(symbol, arrays | {"norm_gamma": np.ones(16, "f")}, "bfloat16")
    assert tuned.lowered == {"a_weight", "b_weight"}
    casts = [node for node in tuned.graph.nodes() if node.op == "amp_cast"]
    assert {node.inputs[0].node.name: node.attrs["dtype"] for node in casts} == {
        "data": "bfloat16",
        "a_bias": "bfloat16",
        "b_bias": "bfloat16",
        "sum": "float32",
    }


@pytest.mark.parametrize(
    ("trained", "lowered"), [([], {"a", "maps"}), (["a"], {"a", "maps", "out"})]
)
def test_narrow_output_layers_test_in_float32(trained, lowered):
    hidden = mx.sym.Activation(conv(mx.sym.var("data"), "a", 16, 1), "relu")
    symbol = mx.sym.Group([conv(hidden, "out", 18, 1).flatten(), conv(hidden, "maps", 392, 1)])
    arrays = {f"{name}_weight": np.zeros((1, 1, 1, 1), "f") for name in ("a", "out", "maps")}
    tuned = tuning.tune(symbol, arrays, "bfloat16", trained)
    assert tuned.lowered == {f"{name}_weight" for name in lowered}


def test_the_frozen_part_ends_at_a_trained_layer_and_at_dropout():
    first = conv(mx.sym.var("data"), "a", 4, no_bias=True)
    dropped = conv(mx.sym.Dropout(first), "b", 4, no_bias=True)
    trained = conv(conv(first, "c", 4, no_bias=True), "d", 4, no_bias=True)
    frozen, links, rest = split_frozen(Graph(dropped + trained), ["d_weight"])
    assert frozen.list_outputs() == ["a_output", "c_output"]
    assert rest.list_inputs() == [links[0], "b_weight", links[1], "d_weight"]


@pytest.mark.parametrize(
    ("setting", "flags", "device", "chosen", "level"),
    [
        ("auto", NATIVE, mx.cpu(), "bfloat16", "INFO"),
        ("auto", AVX512, mx.cpu(), "float32", "INFO"),
        ("auto", NATIVE, mx.gpu(), "float32", "INFO"),
        ("bfloat16", AVX512, mx.cpu(), "bfloat16", "WARNING"),
        ("bfloat16", {"avx2"}, mx.cpu(), "float32", "WARNING"),
    ],
)
def test_the_choice_is_logged(monkeypatch, caplog, setting, flags, device, chosen, level):
    monkeypatch.setattr(processor, "flags", lambda: frozenset(flags))
    with caplog.at_level("INFO"):
        assert tuning.choose_precision(setting, device) == chosen
    assert [(record.levelname, chosen in record.message) for record in caplog.records] == [
        (level, True)
    ]


@pytest.fixture
def recipe_of(recipe, generated, tmp_path):
    return lambda model: recipe if model == "rfcn" else gluon_recipe(tmp_path, generated, model)


@needs_bfloat16
@pytest.mark.parametrize("model", MODELS[1:])
def test_each_gluon_models_losses_and_outputs_stay_close(generated, tmp_path, model):
    losses, outputs = [], []
    for precision in ("bfloat16", "float32"):
        started = Started(gluon_recipe(tmp_path, generated, model, precision=precision))
        learner = started.learner(devices=2)
        # On random weights, one batch's loss over a few boxes moves by 5% either way.
        for draw in range(18):
            learner.step([started.shard(seed, draw // 6, draw) for seed in range(2)], 0)
        losses.append(learner.metrics())
        entry = started.entries[0]
        inputs = started.model.test_inputs(entry.imdb[entry.sample])
        found = started.model.runner(mx.cpu(), started.weights).forward(inputs)
        outputs.append(np.concatenate([output.ravel() for output in found.values()]))
    assert losses[0] != losses[1] and losses[0] == pytest.approx(losses[1], rel=0.03)
    assert 0 < np.linalg.norm(outputs[0] - outputs[1]) < 0.03 * np.linalg.norm(outputs[1])


@needs_bfloat16
@pytest.mark.parametrize("model", MODELS)
def test_a_run_repeats_bit_for_bit_and_resumes_on_the_other_kind_of_processor(
    run, recipe_of, tmp_path, monkeypatch, model
):
    monkeypatch.setattr(tuning, "has_native_bfloat16", lambda: True)
    settings = ["precision=auto", "TRAIN.optimizer=adamw", "TRAIN.lr=1e-4", "TRAIN.lr_mode=step"]
    settings.append("TRAIN.warmup=false")

    def train(name, epochs, *flags):
        given = [*settings, f"output_path={tmp_path / name}", f"TRAIN.end_epoch={epochs}"]
        arguments = [part for setting in given for part in ("--set", setting)]
        result = run("train", "--cfg", recipe_of(model), *arguments, *flags)
        assert result.status == 0, result.err
        (path,) = (tmp_path / name).rglob(f"*-{epochs:04d}.params")
        return result.out, read_checkpoint(path).arrays

    log, unbroken = train("unbroken", 3)
    assert "convolutions run in bfloat16" in log
    train("broken", 2)
    _, resumed = train("broken", 3, "--resume")
    assert all(np.array_equal(resumed[key], value) for key, value in unbroken.items())
    assert {value.dtype for value in resumed.values()} == {np.dtype("float32")}

    monkeypatch.setattr(tuning, "has_native_bfloat16", lambda: False)
    tuning._choose_once.cache_clear()
    log, later = train("broken", 4, "--resume")
    assert "convolutions run in float32" in log
    assert any(not np.array_equal(later[key], value) for key, value in resumed.items())


def test_a_graph_survives_the_round_trip():
    symbol = mx.sym.BatchNorm(conv(mx.sym.var("data", lr_mult=2), "a", 4), name="norm")
    again = Graph(symbol).symbol()
    assert again.list_auxiliary_states() == symbol.list_auxiliary_states()
    assert again.attr_dict() == symbol.attr_dict()
    assert [n["op"] for n in json.loads(again.tojson())["nodes"]].count("Convolution") == 1


@needs_bfloat16
@pytest.mark.parametrize("kind", ["onnx", "mxnet"])
def test_a_bfloat16_model_exports_in_float32(run, trained, tmp_path, kind):
    flags = ["--model", trained.parent / "out/tiny", "--set=precision=bfloat16"]
    result = run("export", *flags, "--format", kind, "--out", tmp_path)
    assert result.status == 0, result
    assert not any(b"amp_cast" in path.read_bytes() for path in tmp_path.glob("model*"))
    assert mxrepro.load(tmp_path).model.cfg.precision == "bfloat16"


@needs_bfloat16
def test_a_checkpoint_from_before_the_setting_keeps_float32_under_auto(monkeypatch):
    monkeypatch.setattr(tuning, "has_native_bfloat16", lambda: True)

    def scores(precision):
        path = ROOT / "tests/cli/format1/m-0001.params"
        return mxrepro.load(path, overrides={"precision": precision}).predict(noise()).scores

    assert np.array_equal(scores("auto"), scores("float32"))
    assert not np.array_equal(scores("bfloat16"), scores("float32"))
