"""Exports, as a user makes and runs them."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import mxrepro
from mxrepro.api import exporting, quantising
from mxrepro.checkpoint.file import Checkpoint
from mxrepro.config import load_config
from mxrepro.dataset import open_set
from mxrepro.exports import operators, to_onnx
from mxrepro.models import model_class
from tests.helpers import ROOT, noise, sets, write

STORED = ROOT / "tests/cli/format1"
MODELS = ["m-0001", "yolov3", "pixellink", "pointgnn", "saliency"]
both = pytest.mark.parametrize("kind", ["onnx", "mxnet"])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    root = tmp_path_factory.mktemp("exports")

    def get(model, kind):
        if not (folder := root / f"{model}-{kind}").exists():
            flags = "--model", f"{STORED / model}.params", "--format", kind, "--out", str(folder)
            assert mxrepro.cli.main(["export", *flags]) == 0
        return folder

    return get


def source(model, seed=0):
    if model == "pointgnn":
        return np.random.RandomState(seed).rand(90 + 300 * seed, 4) * (9, 9, 2, 1)
    return noise(70 + 50 * seed, 90, seed)


def same_outputs(first, second, source):
    inputs = first.model.test_inputs(first.model.read(source))
    ours, theirs = (predictor.runner.forward(inputs) for predictor in (first, second))
    assert [*ours] == [*theirs]
    for name, value in ours.items():
        np.testing.assert_allclose(theirs[name], value, 1e-4, 1e-4)


@both
@pytest.mark.parametrize("model", MODELS)
def test_an_export_gives_the_same_at_any_size(exported, model, kind):
    sizes = {
        "m-0001": {"SCALES": [100, 130]},
        "yolov3": {"TEST.SIZE": [160, 96]},
        "pixellink": {"TEST.SIZE": [123, 77]},
        "saliency": {"SIZE": 96},
    }.get(model)
    paths = STORED / f"{model}.params", exported(model, kind)
    native, export = (mxrepro.load(path, overrides=sizes) for path in paths)
    for seed in range(2):
        same_outputs(native, export, source(model, seed))
    assert export.classes == native.classes


@pytest.mark.parametrize("model", MODELS)
def test_onnx_files_are_standard(exported, model):
    onnx.checker.check_model(file := exported(model, "onnx") / "model.onnx", full_check=True)
    graph, about = onnx.load(file).graph, json.loads(file.with_name("export.json").read_text())
    assert {node.domain for node in graph.node} == {""}
    assert [port.name for port in graph.input] == about["inputs"]
    assert about["classes"] and about["preprocessing"] and about["format"] == 1
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load(file).metadata_props}
    assert metadata == {key: about[key] for key in ("classes", "preprocessing")}


def python(code, *arguments):
    command = sys.executable, "-c", code, *map(str, arguments)
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_onnx_exports_predict_and_test_without_mxnet(exported, shapes, generated, tmp_path):
    commands = []
    for model in MODELS:
        folder, data = exported(model, "onnx"), shapes if model == "m-0001" else generated / model
        flags = sets(dataset__dataset_path=data, output_path=tmp_path / model)
        cfg = mxrepro.load(folder, overrides={"dataset.dataset_path": str(data)}).model.cfg
        file = open_set(cfg, cfg.dataset.test_image_set).source(0)
        commands.append(["test", f"--model={folder}", *flags])
        commands.append(["predict", f"--model={folder}", f"--out={tmp_path / model}", str(file)])
    python(
        "import json, sys; from mxrepro.cli import main\n"
        "assert not any(map(main, json.loads(sys.argv[1])))\n"
        "assert not {'mxnet', 'gluoncv'} & sys.modules.keys()",
        json.dumps(commands),
    )
    assert len([*tmp_path.glob("*/predictions.jsonl"), *tmp_path.glob("*/*/*/report.html")]) == 10


def test_plain_mxnet_runs_an_export(exported):
    printed = python(
        "import numpy; vars(numpy).setdefault('bool', bool)\n"  # MXNet needs it from NumPy 1.24 on.
        "import sys, mxnet as mx\n"
        "symbol, weights, _ = mx.model.load_checkpoint(sys.argv[1], 0)\n"
        "inputs = {'data': mx.nd.ones((1, 3, 64, 80)), 'im_info': mx.nd.array([[64, 80, 1]])}\n"
        "print(symbol.bind(mx.cpu(), weights | inputs).forward()[1].sum().asscalar().round())",
        exported("m-0001", "mxnet") / "model",
    )
    assert float(printed) == 48  # Each RoI's probabilities add up to 1.


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        ("rfcn/demo", {"symbol": "resnet_v1_18_rfcn_dcn", "CLASS_AGNOSTIC": False, "TEST.maps": 1}),
        ("pixellink/demo", {"network.FUSION": "scores", "network.STRIDE": 2}),
        ("pointgnn/demo", {"network.ROUNDS": 0}),
        ("saliency/demo", {"TEST.maps": True, "network.EDGES": True}),
        ("yolov3/demo", {"network.BACKBONE": "mobilenetv2_0.25", "network.ANCHORS": "auto"}),
        *(
            pytest.param(
                "yolov3/demo",
                {"network.BACKBONE": name, "network.ANCHORS": "auto"},
                marks=pytest.mark.slow,
            )
            for name in ("resnet50_v1d", "densenet121", "se_resnext50_32x4d", "mobilenetv3_small")
        ),
    ],
)
def test_other_networks_convert(recipe, changes, tmp_path):
    cfg = load_config(recipe, changes)
    model, arrays = model_class(cfg.symbol).start(cfg)
    for key, value in arrays.items():
        if "_offset" in key and key.endswith("bias"):
            value += np.random.RandomState(0).randn(*value.shape)
    exporting.export(model.cfg, weights := Checkpoint(tmp_path, arrays, None), "onnx", tmp_path)
    native = mxrepro.api.Predictor(model.cfg, weights)
    same_outputs(native, mxrepro.load(tmp_path), source(recipe.partition("/")[0]))


def test_darknets_weights_convert(shared, run, tmp_path):
    weights = shared / "darknet/yolo-fastest-xl-voc.weights"
    assert run("export", "--model", weights, "--format=onnx", "--out", tmp_path).status == 0
    native, export = (
        mxrepro.load(path).predict(shared / "darknet/dog.jpg", 0.5) for path in (weights, tmp_path)
    )
    assert export.names == native.names and "dog" in export.names
    np.testing.assert_allclose(export.xyxy, native.xyxy, 0, 0.01)


@pytest.mark.parametrize("model", ["m-0001", "yolov3"])
def test_graphs_that_disagree_leave_nothing(model, run, tmp_path, monkeypatch):
    convolve = operators.CONVERTERS["Convolution"]
    wrong = {"Convolution": lambda *arguments: convolve(*arguments)[0] + 0.05}
    monkeypatch.setattr(to_onnx, "_CONVERTERS", to_onnx._CONVERTERS | wrong)
    result = run(
        "export", "--model", STORED / f"{model}.params", "--format=onnx", "--out", tmp_path
    )
    result.fails_with("disagrees", "nothing was exported")
    assert not [path for path in tmp_path.iterdir() if path.suffix != ".lock"]


def test_what_an_export_cannot_do_is_refused(exported, run, tmp_path):
    folder, photo = exported("m-0001", "onnx"), write(tmp_path / "a.png", noise())
    predict = "predict", "--out", tmp_path / "out", photo, "--model"
    run(*predict, folder, "--set=TEST.RPN_MIN_SIZE=5").fails_with("RPN_MIN_SIZE=5", "export it")
    run(*predict, exported("saliency", "onnx"), "--maps").fails_with("--set TEST.maps=true")
    run(*predict, folder, "--cfg=yolov3/demo").fails_with("not a yolov3")
    export = "export", "--format=onnx", "--out"
    run(*export, tmp_path / "again", "--model", folder).fails_with("is an export already")
    run(*export, tmp_path, "--model", STORED, "--max-loss=0.1").fails_with("is for --int8")
    run(*export, folder, "--model", STORED / "yolov3.params").fails_with("exists already")
    run(*export, tmp_path, "--model", STORED / "pointgnn.params", "--int8").fails_with("has none")


@both
def test_a_damaged_export_is_refused(exported, run, tmp_path, kind):
    photo = write(tmp_path / "a.png", noise())
    for file in exported("yolov3", kind).glob("[!.]*"):
        copy = shutil.copytree(file.parent, tmp_path / f"without {file.name}") / file.name
        command = "predict", "--model", copy.parent, "--out", tmp_path / "out", photo
        copy.write_bytes(file.read_bytes()[:-9])
        run(*command).fails_with(copy, "export it again")
        copy.unlink()
        run(*command).fails_with(copy.parent)
    write(tmp_path / "export.json", '{"format": 3}')
    run("test", "--model", tmp_path).fails_with("format 3", "upgrade")


def test_int8_is_scored_and_bounded(trained, run, tmp_path, monkeypatch):
    command = "export", "--model", trained.parent / "out/tiny", "--int8", "--format=onnx"
    command += ("--set=dataset.val_image_set=2007_val",)
    result = run(*command, "--max-loss=1", "--out", tmp_path / "a")
    about = json.loads((tmp_path / "a/export.json").read_text())["int8"]
    assert f"from {about['before']:.4f} to {about['after']:.4f}" in result.out
    assert "6 images of 2007_train" in result.out and not result.err
    assert (about["set"], about["images"]) == ("2007_val", 3)
    flags = sets(output_path=tmp_path, dataset__test_image_set="2007_val")
    tested = run("test", "--model", tmp_path / "a", "--cfg", trained, "--json", *flags)
    assert json.loads(tested.out)["mAP@0.5"] == about["after"]
    run(*command, "--out", tmp_path / "b", "--format=mxnet").fails_with("give --format onnx")
    graph = onnx.load(tmp_path / "a/model.onnx").graph
    kernels = [onnx.numpy_helper.to_array(one) for one in graph.initializer if len(one.dims) == 4]
    assert {np.abs(kernel).max() for kernel in kernels if kernel.dtype == np.int8} == {64}

    scores = iter([{"mAP@0.5": 0.5}, {"mAP@0.5": 0.489}, {"mAP@0.5": None}, {"mAP@0.5": None}])
    monkeypatch.setattr(quantising, "score_set", lambda *_: next(scores))
    run(*command, "--out", tmp_path / "b").fails_with("from 0.5000 to 0.4890", "--max-loss")
    run(*command, "--out", tmp_path / "b").fails_with("a loss would not show")
    assert not [*tmp_path.glob("b/[!.]*")]
    run(*command, "--out", tmp_path, "--set=dataset.dataset_path=gone").fails_with("gone", "--int8")


@both
def test_exports_of_format_1_keep_opening(kind):
    native, export = (mxrepro.load(STORED / name) for name in ("saliency.params", kind))
    same_outputs(native, export, noise())
