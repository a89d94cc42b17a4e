"""ONNX exports with `--size`, `--batch` and `--decoded`, in mxrepro and in other runtimes."""

import json
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import cv2
import mxnet as mx
import numpy as np
import onnx
import pytest

import mxrepro
from benchmarks.runtimes import in_onnxruntime, in_opencv, in_openvino
from mxrepro.api import exporting
from mxrepro.checkpoint.file import Checkpoint
from mxrepro.config import load_config
from mxrepro.errors import ConfigError
from mxrepro.exports import operators, to_onnx
from mxrepro.exports.variant import Variant
from mxrepro.models import model_class
from mxrepro.models.rfcn.pipeline import RFCNPipeline
from tests.helpers import ROOT, noise, sets, write

STORED = ROOT / "tests/cli/format1"
# A size for each one-stage model, and the same as settings.
SIZES = {
    "yolov3": ((96, 64), {"TEST.SIZE": [96, 64]}),
    "pixellink": ((123, 77), {"TEST.SIZE": [123, 77]}),
    "saliency": ((96, 96), {"SIZE": 96}),
}
# The stored YOLOv3 is barely trained, and finds nothing above the usual thresholds.
LENIENT = {"TEST.OBJECTNESS": 0, "TEST.score_thresh": 0.00001}
slow = pytest.mark.slow
needs_openvino = pytest.mark.skipif(not find_spec("openvino"), reason="needs openvino")
OPENVINO = pytest.param(in_openvino, marks=[slow, needs_openvino])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folders = {}

    def get(model, *flags):
        if (model, flags) not in folders:
            folder = tmp_path_factory.mktemp("export")
            command = ["export", f"--model={STORED / model}.params", "--format=onnx", *flags]
            assert mxrepro.cli.main([*command, f"--out={folder}"]) == 0
            folders[model, flags] = folder
        return folders[model, flags]

    return get


def fixed(exported, model, batch=2):
    width, height = SIZES[model][0]
    return exported(model, f"--size={width}x{height}", f"--batch={batch}")


def shapes_of(ports):
    sides = (port.type.tensor_type.shape.dim for port in ports)
    return [[side.dim_value or None for side in own] for own in sides]


def assert_same_detections(expected, boxes, scores, classes):
    """Scores that nearly tie may change places, so each detection is paired with the nearest."""
    assert len(scores) == len(expected)
    np.testing.assert_allclose(scores, expected.scores, 1e-4)
    for box, score, label in zip(expected.xyxy, expected.scores, expected.labels, strict=True):
        is_alike = (classes == label - 1) & (np.abs(scores - score) <= 1e-4)
        assert np.abs(boxes[is_alike] - box).max(axis=1).min() <= 0.05


def assert_same_results(expected, found):
    assert_same_detections(expected, found.xyxy, found.scores, found.labels - 1)


def test_a_file_declares_its_size_and_batch(exported):
    folder = fixed(exported, "yolov3")
    graph = onnx.load(folder / "model.onnx").graph
    assert shapes_of(graph.input) == [[2, 3, 64, 96]]
    assert shapes_of(graph.output) == [[2, 3 * (2 * 3 + 4 * 6 + 8 * 12), 5 + 3]]
    about = json.loads((folder / "export.json").read_text())
    assert about["format"] == 2 and about["preprocessing"]["size"] == [96, 64]


def test_a_free_batch_needs_no_size(exported):
    file = exported("yolov3", "--batch=free") / "model.onnx"
    assert shapes_of(onnx.load(file).graph.input) == [[None, 3, None, None]]
    (slots,) = in_onnxruntime(file)(np.zeros((3, 3, 32, 64), "f"))
    assert slots.shape == (3, 3 * (2 + 8 + 32), 8)


@pytest.mark.parametrize("batch", [2, *(pytest.param(n, marks=slow) for n in (1, "free"))])
@pytest.mark.parametrize("load", [in_onnxruntime, in_opencv, OPENVINO])
@pytest.mark.parametrize("model", SIZES)
def test_other_runtimes_give_the_models_outputs(exported, model, load, batch):
    file = fixed(exported, model, batch) / "model.onnx"
    onnx.checker.check_model(file, full_check=True)
    (width, height), settings = SIZES[model]
    native = mxrepro.load(STORED / f"{model}.params", overrides=settings)
    image = noise(*native.model.examples()[0].image.shape[1::-1])
    inputs = native.model.test_inputs(native.model.read(image))
    count = 3 if batch == "free" else batch
    data = np.random.RandomState(0).randn(count, 3, height, width).astype("f")
    (found,) = load(file)(data)
    assert len(found) == count
    for number in range(count):
        (expected,) = native.runner.forward(inputs | {"data": data[number, None]}).values()
        np.testing.assert_allclose(found[number], expected[0], 1e-4, 1e-4)


def export_untrained(recipe, settings, variant, folder):
    """Export a recipe's first weights, and return their predictor."""
    cfg = load_config(recipe, settings)
    model, arrays = model_class(cfg.symbol).start(cfg)
    weights = Checkpoint(folder, arrays, None)
    exporting.export(model.cfg, weights, "onnx", folder, variant=variant)
    return mxrepro.api.Predictor(model.cfg, weights)


@slow
@pytest.mark.parametrize("load", [in_opencv, OPENVINO])
@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("yolov3/demo", {"network.BACKBONE": "resnet18_v1b"}),
        ("yolov3/demo", {"network.CFG": "yolov3-tiny.cfg", "network.ANCHORS": "auto"}),
        ("pixellink/demo", {"network.FUSION": "scores", "network.STRIDE": 2}),
        ("pixellink/demo", {"network.BACKBONE": "resnet18_v1b"}),
        ("saliency/demo", {"network.BACKBONE": "resnet18_v1b"}),
        ("saliency/demo", {"network.EDGES": True, "TEST.maps": True}),
    ],
)
def test_other_networks_run_in_other_runtimes(recipe, settings, load, request, tmp_path):
    if "network.CFG" in settings:
        cfg_file = request.getfixturevalue("shared") / "darknet" / settings["network.CFG"]
        settings = settings | {"network.CFG": cfg_file}
    export_untrained(recipe, settings, Variant((128, 128), 2), tmp_path)
    data = np.random.RandomState(0).randn(2, 3, 128, 128).astype("f")
    expected = in_onnxruntime(tmp_path / "model.onnx")(data)
    for found, wanted in zip(load(tmp_path / "model.onnx")(data), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 0, 1e-4 * max(np.abs(wanted).max(), 1))


@pytest.mark.parametrize("model", SIZES)
def test_a_fixed_file_predicts_as_its_checkpoint_on_images_of_any_shape(exported, model):
    native = mxrepro.load(STORED / f"{model}.params", overrides=SIZES[model][1])
    export = mxrepro.load(fixed(exported, model))
    for image in (noise(123, 77), noise(150, 420)):
        outputs = [
            one.runner.forward(one.model.test_inputs(one.model.read(image)))
            for one in (native, export)
        ]
        assert list(outputs[0]) == list(outputs[1])
        for name, expected in outputs[0].items():
            np.testing.assert_allclose(outputs[1][name], expected, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("m-0001", {}),
        ("m-0001", {"TEST.NMS": 1, "TEST.max_per_image": 7, "SCALES": [40, 50]}),
        ("yolov3", LENIENT | {"TEST.max_per_image": 30, "TEST.PRE_NMS_TOP_N": 90}),
    ],
)
def test_a_decoded_file_gives_what_predict_does(exported, model, settings):
    folder = exported(model, "--decoded", *sets(**settings))
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    native = mxrepro.load(STORED / f"{model}.params", overrides=settings)
    export = mxrepro.load(folder)
    network = in_onnxruntime(folder / "model.onnx")
    for image in (noise(200, 120), noise(45, 91, 1)):
        expected = native.predict(image)
        assert len(expected) > 0
        assert_same_detections(expected, *network(image))
        assert_same_results(expected, export.predict(image))


def test_a_decoded_file_may_find_nothing(exported):
    folder = exported("m-0001", "--decoded", "--set=TEST.score_thresh=1")
    assert mxrepro.load(folder).predict(noise()).xyxy.shape == (0, 4)


def test_scoring_a_decoded_file_ignores_the_objectness_threshold(exported, generated, tmp_path):
    settings = LENIENT | {"TEST.OBJECTNESS": 1, "TEST.NMS": 1}
    folder = exported("yolov3", "--decoded", "--size=96x64", *sets(**settings))
    settings["TEST.SIZE"] = [96, 64]
    assert len(in_onnxruntime(folder / "model.onnx")(noise())[0]) == 0
    assert len(mxrepro.load(folder).predict(noise())) == 0
    results = []
    for name, source in (("run", STORED / "yolov3.params"), ("export", folder)):
        paths = {"dataset.dataset_path": generated / "yolov3", "output_path": tmp_path / name}
        scores = mxrepro.test(source, overrides=settings | paths)
        files = sorted((tmp_path / name).rglob("comp4*.txt"))
        results.append((scores, [len(file.read_text().splitlines()) for file in files]))
    assert results[1][0] == pytest.approx(results[0][0])
    assert results[1][1] == results[0][1] and sum(results[0][1]) > 0


@slow
def test_variants_predict_and_test_without_mxnet(exported, shapes, generated, tmp_path):
    cases = {
        exported("m-0001", "--decoded"): shapes,
        fixed(exported, "pixellink"): generated / "pixellink",
    }
    code = (
        "import sys, mxrepro\n"
        "for folder, data in zip(sys.argv[1::2], sys.argv[2::2]):\n"
        "    mxrepro.load(folder).predict('a.png').plot()\n"
        "    mxrepro.test(folder, overrides={'dataset.dataset_path': data, 'output_path': '.'})\n"
        "assert not {'mxnet', 'gluoncv'} & sys.modules.keys()"
    )
    write(tmp_path / "a.png", noise())
    arguments = [path for pair in cases.items() for path in pair]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True, cwd=tmp_path)
    assert len(list(tmp_path.rglob("report.html"))) == 2


@pytest.mark.parametrize(
    ("model", "flags", "parts"),
    [
        ("pixellink", "--decoded", ["--decoded", "pixellink is not one"]),
        ("pointgnn", "--batch=2", ["--batch 2", "pointgnn does not"]),
        ("m-0001", "--size=64x64", ["--size 64x64", "leave it out"]),
        ("m-0001", "--decoded --set=TEST.USE_SOFTNMS=true", ["TEST.USE_SOFTNMS=false"]),
        ("m-0001", "--decoded --set=TEST_SCALES=[[64,96],[96,128]]", ["TEST_SCALES=[64,96]"]),
        ("yolov3", "--decoded --batch=free", ["--batch free", "one image"]),
        ("yolov3", "--size=100x64", ["--size 100x64", "multiples of 32"]),
        ("pixellink", "--size=0x64", ["--size 0x64", "32"]),
        ("saliency", "--size=64x96", ["--size 64x96", "give 64x64"]),
        ("saliency", "--size=70x70", ["--size 70x70", "multiple of 32"]),
        ("yolov3", "--size=64x64 --format=mxnet", ["--size 64x64", "--format onnx"]),
        ("yolov3", "--decoded --format=darknet", ["--decoded", "--format onnx"]),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(model, flags, parts, run, tmp_path):
    command = ("export", f"--model={STORED / model}.params", "--format=onnx", *flags.split())
    run(*command, "--out", tmp_path / "out").fails_with(*parts)
    assert not (tmp_path / "out").exists()


def test_sampling_points_are_refused_with_decoded():
    cfg = load_config("rfcn/demo", {"symbol": "resnet_v1_18_rfcn_dcn", "TEST.maps": True})
    with pytest.raises(ConfigError, match=r"--decoded.*TEST.maps=false"):
        Variant(decoded=True).require_suitable(RFCNPipeline(cfg))


@pytest.mark.parametrize(
    "options", [{"size": 64}, {"size": "64"}, {"size": (64.0, 64)}, {"batch": 0}, {"batch": "all"}]
)
def test_wrong_values_from_python_are_named(options, tmp_path):
    with pytest.raises(ConfigError, match=next(iter(options))):
        mxrepro.export(STORED / "yolov3.params", tmp_path, **options)


def test_settings_that_a_file_fixes_are_refused(exported, run, tmp_path):
    predict = ("predict", "--out", tmp_path, write(tmp_path / "a.png", noise()), "--model")
    result = run(*predict, fixed(exported, "yolov3"), "--set=TEST.SIZE=64")
    result.fails_with("--size 96x64", "--set TEST.SIZE=[96,64]")
    decoded = exported("m-0001", "--decoded")
    run(*predict, decoded, "--set=TEST.NMS=0.9").fails_with("--decoded", "--set TEST.NMS=0.3")
    run(*predict, decoded, "--set=SCALES=[64,96]").fails_with("TEST_SCALES cannot be [[64,96]]")
    run(*predict, decoded, "--set=TEST.USE_SOFTNMS=true").fails_with("USE_SOFTNMS=false")


def test_a_decoder_that_disagrees_leaves_nothing(run, tmp_path, monkeypatch):
    """A user's subclass may change the pipeline and inherit the decoder."""
    command = ("export", f"--model={STORED}/m-0001.params", "--format=onnx", "--decoded")
    suppress = RFCNPipeline._suppress
    with monkeypatch.context() as patch:
        patch.setattr(RFCNPipeline, "_suppress", lambda self, x, p: suppress(self, x + 1, p))
        run(*command, "--out", tmp_path).fails_with("agrees with the model on only 0%")
    inputs = RFCNPipeline.test_inputs

    def brighter(self, sample):
        plain = inputs(self, sample)
        return plain | {"data": plain["data"] + 5}

    monkeypatch.setattr(RFCNPipeline, "test_inputs", brighter)
    run(*command, "--out", tmp_path).fails_with("prepares the image differently")
    assert not list(tmp_path.glob("[!.]*"))


def test_a_graph_that_mixes_its_images_leaves_nothing(run, tmp_path, monkeypatch):
    def mixing(g, attributes, x):
        return operators.CONVERTERS["LeakyReLU"](g, attributes, g.CumSum(x, 0))

    monkeypatch.setitem(to_onnx._CONVERTERS, "LeakyReLU", mixing)
    command = ("export", f"--model={STORED}/yolov3.params", "--format=onnx", "--batch=4")
    run(*command, "--out", tmp_path).fails_with("batched form disagrees", "leave out --batch")
    assert not list(tmp_path.glob("[!.]*"))


@slow
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("m-0001", {"decoded": True}),
        ("yolov3", {"decoded": True}),
        ("pixellink", {"size": (123, 77), "batch": 2}),
    ],
)
def test_int8_goes_with_each_variant(model, options, shapes, generated, tmp_path):
    data = {"dataset.dataset_path": shapes if model == "m-0001" else generated / model}
    data |= LENIENT if model == "yolov3" else {}
    plain_settings = SIZES[model][1] if "size" in options else {}
    source = STORED / f"{model}.params"
    int8 = {"int8": True, "max_loss": 1}
    folder = mxrepro.export(source, tmp_path / "a", **int8, **options, overrides=data)
    plain = mxrepro.export(source, tmp_path / "b", **int8, overrides=data | plain_settings)
    file = onnx.load(folder / "model.onnx")
    assert "QuantizeLinear" in {node.op_type for node in file.graph.node}
    assert {entry.key for entry in file.metadata_props} == {"classes", "preprocessing"}
    export, reference = mxrepro.load(folder), mxrepro.load(plain)
    image = noise(64, 64)  # YOLOv3 takes it as it is, so both quantise the same values.
    if "decoded" in options:
        assert len(reference.predict(image)) > 0
        assert_same_results(reference.predict(image), export.predict(image))
    else:
        inputs = export.model.test_inputs(export.model.read(image))
        expected = reference.runner.forward(inputs)["scores"]
        np.testing.assert_allclose(export.runner.forward(inputs)["scores"], expected, 0, 1e-6)
        (scores,) = in_onnxruntime(folder / "model.onnx")(np.zeros((2, 3, 77, 123), "f"))
        assert scores.shape == (2, 9, 20, 31)


@pytest.fixture(scope="module")
def photos(shared):
    files = sorted((shared / "VOCdevkit/VOC2007/JPEGImages").glob("*.jpg"))[:6]
    return [cv2.imread(str(file)) for file in files]


@slow
@pytest.mark.parametrize("load", [in_onnxruntime, OPENVINO])
@pytest.mark.parametrize(
    ("name", "settings"),
    [("xl-voc", {}), ("1.1-coco", {"TEST.RESIZE": "letterbox", "TEST.DIOU_BETA": 0})],
)
def test_darknets_weights_decode_real_photos(name, settings, load, shared, photos, tmp_path):
    weights = shared / f"darknet/yolo-fastest-{name}.weights"
    mxrepro.export(weights, tmp_path, decoded=True, overrides=settings)
    network = load(tmp_path / "model.onnx")
    results = mxrepro.load(weights, overrides=settings).predict(photos)
    assert sum(map(len, results)) > len(photos)
    for image, expected in zip(photos, results, strict=True):
        assert_same_detections(expected, *network(image))


@slow
@pytest.mark.parametrize("load", [in_onnxruntime, OPENVINO])
@pytest.mark.parametrize(
    ("recipe", "network"),
    [("rfcn", "rfcn"), ("rfcn", "rfcn_dcn"), ("faster_rcnn", "rcnn"), ("fpn", "fpn_rcnn")],
)
def test_two_stage_detectors_decode_real_photos(recipe, network, load, photos, tmp_path):
    settings = {"symbol": f"resnet_v1_18_{network}", "TEST.max_per_image": 20}
    native = export_untrained(f"{recipe}/demo", settings, Variant(decoded=True), tmp_path)
    network = load(tmp_path / "model.onnx")
    for image in photos[:3]:
        assert len(native.predict(image)) >= 20
        assert_same_detections(native.predict(image), *network(image))


@pytest.mark.parametrize("load", [in_onnxruntime, OPENVINO])
def test_pooling_bins_end_in_the_same_cells_in_each_runtime(load, tmp_path):
    """RoIs of every length, so that many edges lie exactly on the border of a cell."""
    rng = np.random.RandomState(0)
    maps = rng.randn(1, 49, 2, 64).astype("f")
    rois = np.array([[0, x1, 0, x2, 31] for x1 in (0, 13, 131) for x2 in range(x1, 1000)], "f")
    sizes = {"spatial_scale": 1 / 16, "output_dim": 1, "pooled_size": 7, "group_size": 7}
    symbol = mx.sym.contrib.PSROIPooling(mx.sym.var("maps"), mx.sym.var("rois"), **sizes)
    expected = symbol.eval(maps=mx.nd.array(maps), rois=mx.nd.array(rois))[0].asnumpy()
    model = to_onnx.to_onnx(symbol.tojson(), {"maps": maps}, {"rois": rois}, {"out": expected})
    (found,) = load(write(tmp_path / "a.onnx", model.SerializeToString()))(rois)
    np.testing.assert_allclose(found, expected, 0, 1e-4)


@slow
@pytest.mark.parametrize(
    "library", ["onnxruntime", "cv2.dnn", pytest.param("openvino", marks=needs_openvino)]
)
def test_the_manuals_programs_find_what_predict_does(library, shared, tmp_path):
    programs = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)
    (program,) = (text for text in programs if library in text)
    weights = shared / "darknet/yolo-fastest-xl-voc.weights"
    photo = shutil.copy(shared / "darknet/dog.jpg", tmp_path / "photo.jpg")
    if library == "cv2.dnn":
        mxrepro.export(weights, tmp_path / "fixed", size=(320, 320))
    else:
        mxrepro.export(weights, tmp_path / "detector", decoded=True)
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    expected = mxrepro.load(weights).predict(photo)
    assert "dog" in expected.names
    if library == "cv2.dnn":
        assert set(map(int, printed.split())) == set(expected.labels[expected.scores > 0.5] - 1)
        return
    rows = np.array([line.split() for line in printed.splitlines()])
    names = expected.names if library == "onnxruntime" else list(map(str, expected.labels - 1))
    assert rows[:, 0].tolist() == names
    np.testing.assert_allclose(rows[:, 1].astype(float), expected.scores, 0, 1e-4)
    np.testing.assert_allclose(rows[:, 2:].astype(float), expected.xyxy, 0, 0.05)
