import logging

import cv2
import mxnet as mx
import numpy as np
import pytest
import safetensors.numpy

from mxrepro.checkpoint.file import read_checkpoint
from mxrepro.config import load_config
from mxrepro.core.symbol_backend import SymbolRunner
from mxrepro.dataset import PascalVOC
from mxrepro.errors import ConfigError, WeightsError
from mxrepro.models.rfcn.model import RFCN
from mxrepro.utils.image import transform
from mxrepro.utils.params_file import write_params
from mxrepro.weights.sources import locate_weights
from tests.helpers import noise, run_folder, sets
from tests.parity.recorded import close

# ImageNet's indices for some of VOC's classes.
IMAGENET = {
    "dog": range(151, 269),
    "cat": range(281, 286),
    "bus": [654, 779, 874],
    "train": [466, 547, 565, 705, 820, 829],
    "aeroplane": [404, 895, 908],
    "bird": [*range(7, 25), *range(80, 101), *range(127, 147)],
}


def timm_tensors(depth, width=4):
    """Random tensors under timm's names."""
    rng, tensors = np.random.RandomState(0), {}

    def add(conv, norm, out, into, kernel):
        tensors[f"{conv}.weight"] = rng.randn(out, into, kernel, kernel) / np.sqrt(into) / kernel
        tensors.update(
            {f"{norm}.{kind}": rng.uniform(0.5, 1.5, out) for kind in ("weight", "running_var")}
        )
        tensors.update({f"{norm}.{kind}": rng.randn(out) / 10 for kind in ("bias", "running_mean")})

    add("conv1", "bn1", width, 3, 7)
    into = width
    for stage, count in enumerate({18: (2, 2, 2, 2), 101: (3, 4, 23, 3)}[depth]):
        w = width << stage
        for unit in (f"layer{stage + 1}.{index}" for index in range(count)):
            layers = [(w, 3), (w, 3)] if depth == 18 else [(w, 1), (w, 3), (4 * w, 1)]
            if into != layers[-1][0]:
                add(f"{unit}.downsample.0", f"{unit}.downsample.1", layers[-1][0], into, 1)
            for number, (out, kernel) in enumerate(layers, 1):
                add(f"{unit}.conv{number}", f"{unit}.bn{number}", out, into, kernel)
                into = out
            tensors[f"{unit}.bn{len(layers)}.weight"] /= 4
    return {name: value.astype(np.float32) for name, value in tensors.items()}


def timm_features(tensors, bgr):
    """timm's own forward pass, at stride 32."""
    t = {name: mx.nd.array(value) for name, value in tensors.items()}

    def layer(x, conv, norm, stride):
        out, _, k, _ = t[f"{conv}.weight"].shape
        x = mx.nd.Convolution(
            x,
            t[f"{conv}.weight"],
            kernel=(k, k),
            stride=(stride,) * 2,
            pad=(k // 2,) * 2,
            num_filter=out,
            no_bias=True,
        )
        gamma, beta, mean, var = (
            t[f"{norm}.{n}"].reshape(1, -1, 1, 1)
            for n in ("weight", "bias", "running_mean", "running_var")
        )
        return (x - mean) / (var + 1e-5).sqrt() * gamma + beta

    rgb = (bgr[..., ::-1] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = layer(mx.nd.array(rgb.transpose(2, 0, 1)[None]), "conv1", "bn1", 2).relu()
    x = mx.nd.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="max")
    for unit in (
        name.removesuffix(".conv1.weight") for name in t if name.endswith(".conv1.weight")
    ):
        stride = 2 if unit.endswith(".0") and unit != "layer1.0" else 1
        strides = (1, stride, 1) if f"{unit}.conv3.weight" in t else (stride, 1)
        y = x
        for number, step in enumerate(strides, 1):
            y = layer(y.relu(), f"{unit}.conv{number}", f"{unit}.bn{number}", step)
        if f"{unit}.downsample.0.weight" in t:
            x = layer(x, f"{unit}.downsample.0", f"{unit}.downsample.1", stride)
        x = (x + y).relu()
    return x.asnumpy()


def trunk_features(depth, *overrides):
    """Return a function from pixels to the detector's own stage 5, at every second cell."""
    cfg = load_config("rfcn/resnet18_voc07_quick", [f"symbol=resnet_v1_{depth}_rfcn", *overrides])
    model, arrays = RFCN.start(cfg)
    resnet = model.builder.resnet(model.cfg)
    _, conv5 = model.builder.backbone(model.cfg, mx.sym.var("data"))
    runner = SymbolRunner(conv5.data, arrays, mx.cpu())

    def features(bgr):
        (maps,) = runner.forward({"data": transform(bgr, cfg.network.PIXEL_MEANS)}).values()
        assert list(maps.shape[2:]) == [resnet.map_side(side, 16) for side in bgr.shape[:2]]
        return maps[..., ::2, ::2]

    return features


@pytest.mark.parametrize("depth", [18, 101])
def test_a_converted_trunk_computes_what_timm_does(tmp_path, depth):
    tensors, image = timm_tensors(depth), noise(130, 97)
    safetensors.numpy.save_file(tensors, tmp_path / "w.safetensors")
    features = trunk_features(
        depth, f"network.pretrained={tmp_path}/w.safetensors", "network.WIDTH=4"
    )
    close(features(image), timm_features(tensors, image))


def test_the_backbone_is_taken_out_of_a_detr(tmp_path):
    tensors, image = timm_tensors(18), noise(130, 97)
    detr = {f"model.backbone.conv_encoder.model.{name}": one for name, one in tensors.items()}
    detr["model.encoder.layers.0.fc1.weight"] = np.ones((2, 2), np.float32)
    safetensors.numpy.save_file(detr, tmp_path / "model.safetensors")
    features = trunk_features(18, f"network.pretrained={tmp_path}", "network.WIDTH=4")
    close(features(image), timm_features(tensors, image))


def test_other_pixel_means_give_the_same_features_away_from_the_border(tmp_path):
    tensors, image = timm_tensors(18), noise(640, 640)
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    features = trunk_features(
        18, f"network.pretrained={tmp_path}", "network.WIDTH=4", "network.PIXEL_MEANS=[0, 30, 60]"
    )
    close(features(image)[..., 9:11, 9:11], timm_features(tensors, image)[..., 9:11, 9:11])


@pytest.mark.slow
@pytest.mark.parametrize("depth", [18, 50])
def test_converted_trunks_classify_real_photos(shared, depth):
    name = f"timm/resnet{depth}.tv_in1k"
    tensors = safetensors.numpy.load_file(locate_weights(name, 0))
    features = trunk_features(depth, f"network.pretrained={name}")
    imdb, right = PascalVOC("2007_subtrain", "", shared / "VOCdevkit"), []
    for index in range(len(imdb)):
        truth = imdb.truth(index)
        label, (x1, y1, x2, y2) = imdb.classes[truth.labels[0]], truth.xyxy[0]
        if label in IMAGENET and min(x2 - x1, y2 - y1) > 150:
            crop = cv2.resize(
                imdb[index].image[y1:y2, x1:x2], (224, 224), interpolation=cv2.INTER_AREA
            )
            logits = tensors["fc.weight"] @ features(crop).mean(axis=(0, 2, 3)) + tensors["fc.bias"]
            right.append(logits.argmax() in IMAGENET[label])
    print(f"{name}: {sum(right)} of {len(right)}")
    assert len(right) > 100 and np.mean(right) > 0.7


def test_weights_that_do_not_fit_name_the_parameter(tmp_path):
    path = tmp_path / "w.safetensors"
    safetensors.numpy.save_file(timm_tensors(18), path)
    with pytest.raises(
        WeightsError, match=r"conv1_weight has shape \(4, 3, 7, 7\), the network needs \(64,"
    ):
        trunk_features(18, f"network.pretrained={path}")
    with pytest.raises(WeightsError, match="has no parameter arg:res2a_branch1_weight"):
        trunk_features(50, f"network.pretrained={path}", "network.WIDTH=4")
    with pytest.raises(WeightsError, match="holds a torchvision backbone"):
        trunk_features(18, f"network.pretrained={path}", "network.TRUNK=caffe")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(WeightsError, match=r"w\.safetensors: cut short"):
        trunk_features(18, f"network.pretrained={path}")


def test_random_weights_must_be_asked_for():
    with pytest.raises(ConfigError, match="pretrained is empty"):
        trunk_features(18, "network.pretrained=")
    with pytest.raises(WeightsError, match=r"model/absent-0000\.params: no such file"):
        trunk_features(18, "network.pretrained=./model/absent")


def test_an_mxnet_prefix_gives_the_trunk_and_fresh_heads(trained, tmp_path):
    source = read_checkpoint(run_folder(trained) / "m-0002.params").arrays
    trunk = {
        key: value for key, value in source.items() if key[4:].startswith(("conv1", "res", "bn"))
    }
    write_params(tmp_path / "net-0003.params", trunk | {"arg:fc1000_bias": np.zeros(1000, "f4")})
    model, arrays = RFCN.start(
        load_config(trained, [f"network.pretrained={tmp_path}/net", "network.pretrained_epoch=3"])
    )
    assert model.cfg.network.TRUNK == "caffe" and not arrays["arg:rfcn_cls_bias"].any()
    assert all(np.array_equal(arrays[key], value) for key, value in trunk.items())


def test_fine_tuning_keeps_what_fits_and_reports_the_rest(trained, caplog):
    path = run_folder(trained) / "m-0002.params"
    source = read_checkpoint(path).arrays
    changes = [
        f"network.pretrained={path}",
        "dataset.classes=[star, ring, Disc]",
        "network.ANCHOR_SCALES=[3]",
    ]
    with caplog.at_level(logging.INFO, "mxrepro"):
        _, arrays = RFCN.start(load_config(trained, changes))
    fresh = {
        key[4:].rpartition("_")[0] for key in arrays if not np.array_equal(arrays[key], source[key])
    }
    assert fresh == {"rfcn_cls", "rpn_cls_score", "rpn_bbox_pred"}
    assert {m.split()[0] for m in caplog.messages if "starts fresh" in m} == fresh
    old, new = (part["arg:rfcn_cls_bias"].reshape(4, 49) for part in (source, arrays))
    assert np.array_equal(new[[0, 3]], old[[0, 1]]) and not new[1:3].any()


def test_settings_that_would_misread_a_checkpoint_are_refused(trained, run):
    run("test", "--cfg", trained, *sets(network__ANCHOR_SCALES="[1, 2, 3]")).fails_with(
        "m-0002.params", "ANCHOR_SCALES"
    )
    run("test", "--cfg", trained, *sets(dataset__classes="[square, disc, triangle]")).fails_with(
        "dataset.classes"
    )


def test_the_fast_start_takes_nine_rois_in_ten_for_background(recipe):
    _, arrays = RFCN.start(load_config(recipe, ["network.HEAD_INIT=fast"]))
    odds = np.exp(arrays["arg:rfcn_cls_bias"].reshape(4, 49).mean(axis=1))
    assert odds[0] / odds.sum() == pytest.approx(0.9)
    assert arrays["arg:conv_new_1_weight"].std() == pytest.approx((2 / 64) ** 0.5, rel=0.1)
