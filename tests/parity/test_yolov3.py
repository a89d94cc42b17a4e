"""YOLOv3 against OpenCV's Darknet reader and GluonCV."""

import hashlib
from pathlib import Path

import cv2
import mxnet as mx
import numpy as np
import pytest
from scipy.special import expit

import mxrepro
from mxrepro.api.predicting import Predictor, open_model
from mxrepro.checkpoint.file import Checkpoint
from mxrepro.config import load_config
from mxrepro.core.gluon_blocks import shapes_of
from mxrepro.models.yolov3.cfg_file import read_cfg
from mxrepro.models.yolov3.convert import float_count
from mxrepro.models.yolov3.grid import Grid, corners
from mxrepro.models.yolov3.model import YOLOv3
from mxrepro.utils import runtime
from mxrepro.utils.image_file import read_image
from mxrepro.weights.darknet import write_floats

COCO = "yolov3/darknet53_coco_416"


def our_rows(predictor, data):
    """Return every slot's box in input pixels, its objectness and its class scores."""
    values = predictor.runner.forward({"data": data})["slots"][0]
    boxes = Grid(predictor.model.heads, *data.shape[2:]).decode(
        np.arange(len(values)), values[:, :4]
    )
    return boxes, expit(values[:, 4]), expit(values[:, 4:5]) * expit(values[:, 5:])


def assert_opencv_agrees(predictor, stem, data, their_data):
    (boxes, objectness, scores), (height, width) = our_rows(predictor, data), data.shape[2:]
    # OpenCV zeroes the scores below a layer's `thresh`.
    text = Path(f"{stem}.cfg").read_text().replace("[yolo]", "[yolo]\nthresh=0")
    net = cv2.dnn.readNetFromDarknet(
        np.frombuffer(text.encode(), np.uint8), np.fromfile(f"{stem}.weights", np.uint8)
    )
    net.setInput(their_data)
    heads = zip(net.forward(net.getUnconnectedOutLayersNames()), predictor.model.heads, strict=True)
    theirs = np.vstack(
        [
            np.vstack(rows.reshape(-1, len(h.anchors), rows.shape[1]).swapaxes(0, 1))
            for rows, h in heads
        ]
    )
    np.testing.assert_allclose(boxes, theirs[:, :4] * [width, height, width, height], 0, 0.5)
    np.testing.assert_allclose(objectness, theirs[:, 4], 0, 1e-3)
    np.testing.assert_allclose(scores, theirs[:, 5:], 0, 1e-3)


@pytest.mark.parametrize("name", ["yolo-fastest-1.1-coco", "yolo-fastest-xl-voc"])
def test_trained_models_on_real_photos(shared, run, tmp_path, name):
    stem = shared / "darknet" / name
    predictor = mxrepro.load(f"{stem}.weights")
    assert (
        run("export", "--model", f"{stem}.weights", "--format=darknet", "--out", tmp_path).status
        == 0
    )
    assert (tmp_path / f"{name}.weights").read_bytes()[20:] == Path(f"{stem}.weights").read_bytes()[
        20:
    ]
    photos = shared / "darknet/dog.jpg", min((shared / "VOCdevkit/VOC2007/JPEGImages").iterdir())
    for photo in photos:
        data = predictor.model.test_inputs(predictor.model.read(photo))["data"]
        for files in (stem, tmp_path / name):
            assert_opencv_agrees(predictor, files, data, data)
    assert {"dog", "car"} <= set(predictor.predict(photos[0], 0.3).names)


def generated_weights(model, seed=0):
    """Kernels that keep the signal's size, and batch norms that all differ."""
    rng, arrays = np.random.default_rng(seed), {}
    for key, shape in shapes_of(model.network()).items():
        noise = rng.random(shape, np.float32) * 2 - 1
        if key.endswith("weight"):
            arrays[key] = noise * np.float32(np.sqrt(3 / np.prod(shape[1:])))
        else:
            arrays[key] = 0.2 * noise + key.endswith(("gamma", "var"))
    for head in model.heads:  # Or its boxes would be thousands of pixels wide.
        arrays[f"arg:conv{head.layer}.weight"] *= 0.1
    return Checkpoint(Path("generated"), arrays, None)


@pytest.mark.parametrize(("name", "style"), [("yolov3-tiny", "gluoncv"), ("yolov3-spp", "darknet")])
def test_weights_that_we_write_give_our_outputs_in_opencv(shared, tmp_path, name, style):
    settings = {"network.CFG": str(shared / f"darknet/{name}.cfg"), "network.STYLE": style}
    model = YOLOv3(
        load_config(COCO, settings | {"TEST.SIZE": [160, 128], "dataset.classes": ["a", "b", "c"]})
    )
    weights, photo = (
        generated_weights(model),
        cv2.resize(read_image(shared / "darknet/dog.jpg"), (160, 128)),
    )
    model.export("darknet", weights, tmp_path / "ours")
    data, plain = (
        model.test_inputs(model.read(photo))["data"],
        cv2.dnn.blobFromImage(photo, 1 / 255, swapRB=True),
    )
    assert_opencv_agrees(Predictor(model.cfg, weights), tmp_path / "ours", data, plain)
    assert_opencv_agrees(mxrepro.load(tmp_path / "ours.weights"), tmp_path / "ours", plain, plain)


@pytest.mark.parametrize("activation", ["leaky", "mish", "swish"])
def test_the_layers_of_yolov4_agree_with_opencv(run, tmp_path, activation):
    """As in YOLOv4-tiny, a route takes a part of the channels: of one layer, and then of two."""
    convolution = f"[convolutional]\nfilters=6\nsize=3\npad=1\nactivation={activation}\n"
    both = "[route]\nlayers=-1,-3\ngroups=3\ngroup_id=1\n"
    text = (
        f"[net]\nwidth=32\nheight=32\nchannels=3\n{convolution}"
        f"[route]\nlayers=-1\ngroups=2\ngroup_id=1\n{convolution}{both}"
        "[convolutional]\nfilters=6\nsize=1\nactivation=linear\n"
        "[yolo]\nmask=0\nanchors=10,10\nclasses=1\nnum=1\nscale_x_y=1.05\n"
    )
    # Darknet splits each input of a route. OpenCV cannot, so it gets a route for each.
    one_by_one = both.replace("-1,-3", "2") + both.replace("-1,-3", "0") + "[route]\nlayers=3,4\n"
    rng = np.random.RandomState(0)
    floats = rng.normal(0, 0.2, 2 * (6 + 6 * 27) + 6 + 6 * 4)
    for name, cfg in {"ours": text, "theirs": text.replace(both, one_by_one)}.items():
        (tmp_path / f"{name}.cfg").write_text(cfg)
        write_floats(tmp_path / f"{name}.weights", [floats])
    (tmp_path / "ours.names").write_text("crate\n")
    for kind in ("darknet", "onnx"):
        command = "export", "--model", tmp_path / "ours.weights", "--format", kind
        assert run(*command, "--out", tmp_path / kind).status == 0
    data = rng.rand(1, 3, 32, 32).astype("f")
    for model in ("ours.weights", "darknet/ours.weights", "onnx"):
        assert_opencv_agrees(mxrepro.load(tmp_path / model), tmp_path / "theirs", data, data)


def test_our_darknet53_is_that_of_the_cfg_files(shared):
    model = YOLOv3(load_config(COCO))
    assert model.layers == read_cfg(shared / "darknet/yolov3.cfg").layers
    assert (
        YOLOv3(load_config("yolov3/darknet53_voc_416")).layers
        == read_cfg(shared / "darknet/yolov3-voc.cfg").layers
    )
    shapes = shapes_of(model.network())
    assert (
        sum(np.prod(shape) for key, shape in shapes.items() if key.startswith("arg:")) == 61_949_149
    )
    assert (float_count(model.layers), float_count(model.layers[:74])) == (62_001_757, 40_620_640)
    assert len(Grid(model.heads, 416, 416)) == 10_647


def filled(network, size=64):
    """Give a GluonCV network generated weights, knowing nothing of our names for them."""
    network.initialize(mx.init.Zero())
    network(mx.nd.zeros((1, 3, size, size)))
    rng = np.random.default_rng(1)
    for name, parameter in network._collect_params_with_prefix().items():
        noise = rng.random(parameter.shape, np.float32) * 2 - 1
        if name.endswith("weight"):
            parameter.set_data(mx.nd.array(noise * np.sqrt(3 / np.prod(parameter.shape[1:]))))
        elif not name.endswith(("anchors", "offsets")):
            parameter.set_data(mx.nd.array(0.2 * noise + name.endswith(("gamma", "var"))))
    return network


@pytest.fixture(scope="module")
def gluoncv_yolo(tmp_path_factory):
    network = filled(runtime.gluoncv().model_zoo.yolo3_darknet53_voc(pretrained_base=False))
    path = tmp_path_factory.mktemp("gluoncv") / "yolo3_darknet53_voc.params"
    network.save_parameters(str(path))
    return network, path


def test_gluoncv_outputs(gluoncv_yolo, shared):
    network, path = gluoncv_yolo
    predictor, photo = mxrepro.load(path), read_image(shared / "darknet/dog.jpg")
    assert predictor.classes[1:] == list(network.classes)
    transform = runtime.gluoncv().data.transforms.presets.yolo.YOLO3DefaultValTransform(416, 416)
    theirs = transform(mx.nd.array(photo[..., ::-1], dtype=np.uint8), np.zeros((1, 5)))[0][None]
    data = predictor.model.test_inputs(predictor.model.read(photo))["data"]
    np.testing.assert_allclose(data, theirs.asnumpy(), 0, 1e-5)

    raw = []
    hooks = [
        out.prediction.register_forward_hook(lambda _, __, y: raw.append(y.asnumpy()))
        for out in network.yolo_outputs
    ]
    network.set_nms(0)
    _, scores, boxes = (x.asnumpy()[0] for x in network(theirs))
    for hook in hooks:
        hook.detach()
    expected = np.vstack([y.reshape(3, 25, -1).transpose(0, 2, 1).reshape(-1, 25) for y in raw])
    assert expected.std() > 0.1
    np.testing.assert_allclose(
        predictor.runner.forward({"data": data})["slots"][0], expected, 0, 1e-4
    )
    our_boxes, _, our_scores = our_rows(predictor, data)
    best = np.unravel_index(our_scores.argmax(), our_scores.shape)
    assert our_scores[best] == pytest.approx(scores.max(), abs=1e-4)
    np.testing.assert_allclose(corners(our_boxes)[best[0]], boxes[scores.argmax()], 0, 0.05)


@pytest.mark.parametrize("options", [False, True])
def test_gluoncv_loss(gluoncv_yolo, options):
    """With the options, labels are smoothed and objects have the weights of a mixup."""
    (network, path), rng = gluoncv_yolo, np.random.RandomState(0)
    data = rng.randn(2, 3, 128, 128).astype(np.float32)
    near = rng.uniform(0, 60, (2, 6, 2))
    xyxy = np.dstack([near, near + rng.uniform(8, 68, (2, 6, 2))]).astype(np.float32)
    xyxy[0, 0], xyxy[1, 1] = (
        (4, 15, 122, 108),
        xyxy[1, 0] + 0.01,
    )  # The coarsest scale; a shared slot.
    labels, shares = rng.randint(0, 20, (2, 6, 1)), rng.uniform(0.2, 1, (2, 6, 1)) ** options

    x, boxes = mx.nd.array(data), mx.nd.array(xyxy)
    with mx.autograd.train_mode():
        _, anchors, offsets, maps, *_ = network(x)
    generator = runtime.gluoncv().model_zoo.yolo.yolo_target.YOLOV3PrefetchTargetGenerator(20)
    targets = generator(x, maps, anchors, offsets, boxes, mx.nd.array(labels), mx.nd.array(shares))
    network._target_generator._label_smooth = options
    with mx.autograd.record():
        expected = [term.mean().asscalar() for term in network(x, boxes, *targets)]

    cfg, weights = open_model(
        path, overrides={"TRAIN.LOSS": "gluoncv", "TRAIN.LABEL_SMOOTHING": options}
    )
    sides, picture = xyxy[..., 2:] - xyxy[..., :2], np.indices((2, 6, 1))[0]
    objects = np.dstack([picture, xyxy[..., :2] + sides / 2, sides, labels, shares]).reshape(-1, 7)
    learner = YOLOv3(cfg).learner([mx.cpu()], weights, {})
    learner.gradients([{"data": data, "objects": objects}])
    assert list(learner.metrics().values()) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", ["darknet53", "mobilenet0.25", "resnet18_v1b"])
def test_the_zoo_supplies_backbones_by_name(name, tmp_path, monkeypatch):
    zoo, path = runtime.gluoncv().model_zoo, tmp_path / "models/file"
    path.parent.mkdir()
    classifier = filled(zoo.get_model(name, pretrained=False), 224)
    classifier.save_parameters(str(path))
    digest = hashlib.sha1(path.read_bytes()).hexdigest()
    path.rename(path.with_name(f"{name}-{digest[:8]}.params"))
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    monkeypatch.setitem(zoo.model_store._model_sha1, name, digest)
    settings = {
        "network.BACKBONE": name,
        "network.pretrained": f"gluoncv/{name}",
        "network.PYRAMID": [8, 8, 8],
    }
    model, arrays = YOLOv3.start(load_config(COCO, settings))
    assert model.cfg.network.STYLE == "gluoncv"
    theirs = [p.data().asnumpy() for p in classifier.collect_params().values() if len(p.shape) == 4]
    ours = [value for value in arrays.values() if value.ndim == 4]
    assert len(theirs) > 15 and all(map(np.array_equal, ours, theirs))


@pytest.mark.parametrize(("name", "layers"), [("start.conv.15", 15), ("whole.weights", None)])
def test_darknet_files_start_a_run_on_other_classes(shared, tmp_path, name, layers):
    cfg_file = shared / "darknet/yolov3-tiny.cfg"
    floats = np.arange(float_count(read_cfg(cfg_file).layers[:layers]), dtype=np.float32)
    write_floats(tmp_path / name, [floats])
    settings = {
        "network.CFG": str(cfg_file),
        "network.pretrained": str(tmp_path / name),
        "dataset.classes": ["a"],
    }
    model, arrays = YOLOv3.start(load_config(COCO, settings))
    assert model.cfg.network.STYLE == "darknet" and arrays["arg:conv15.bias"].shape == (18,)
    assert np.array_equal(arrays["arg:bn0.gamma"], np.arange(16, 32))
    assert (arrays["arg:conv21.weight"].min() > 1000) == (layers is None)
