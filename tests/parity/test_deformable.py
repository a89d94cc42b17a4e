"""The deformable operators and recipes. `test_network.py` has the whole network."""

import numpy as np
import pytest
from PIL import Image

from mxrepro.checkpoint.file import read_checkpoint
from mxrepro.config import load_config
from mxrepro.config.loading import flatten
from mxrepro.config.schema import schemas
from mxrepro.models.rfcn.model import RFCN
from mxrepro.models.rfcn.visualize import sampling_points
from mxrepro.symbols.heads import deformable_pooling
from mxrepro.symbols.resnet import FeatureMap
from tests.helpers import noise, run_folder, sets, write
from tests.parity.recorded import (
    case,
    close,
    deformable_convolution,
    run_operator,
    with_cpu_operators,
)

both = pytest.mark.parametrize("builtin", [False, True])


@both
@pytest.mark.parametrize("name", ["random_offsets", "zero_offsets"])
def test_convolution(name, builtin):
    def operator(data, offset, conv_weight):
        symbol = deformable_convolution(data, offset, conv_weight)
        return symbol if builtin else with_cpu_operators(symbol, inputs)

    c = case("deformable_convolution", name)
    inputs = {"data": c.data, "offset": c.offset, "conv_weight": c.weight}
    found = run_operator(operator, inputs, c.out_grad, inputs)
    for ours, theirs in zip(found, (c.out, c.data_grad, c.offset_grad, c.weight_grad), strict=True):
        close(ours, theirs)


@both
@pytest.mark.parametrize("name", ["no_trans", "per_class", "shared"])
def test_pooling(name, builtin):
    def operator(data, rois, trans=None):
        symbol = deformable_pooling(FeatureMap(data, 16), rois, trans, "pool", c.output_dim)
        return symbol if builtin else with_cpu_operators(symbol)

    c = case("deformable_psroi_pooling", name)
    inputs = {key: vars(c)[key] for key in ("data", "rois", "trans") if key in vars(c)}
    out, *gradients = run_operator(operator, inputs, c.out_grad, wanted := [*inputs][::2])
    close(out, c.out)
    for key, gradient in zip(wanted, gradients, strict=True):
        close(gradient, vars(c)[f"{key}_grad"])


@pytest.mark.parametrize(
    "name", ["voc0712_rfcn_dcn", "coco_trainval_rfcn", "coco_trainval_rfcn_dcn"]
)
def test_our_recipes_are_the_originals(shared, name):
    name = f"resnet_v1_101_{name}_end2end_ohem"
    ours, theirs = (
        flatten(load_config(path)) for path in (f"rfcn/{name}", shared / f"legacy_cfgs/{name}.yaml")
    )
    differing = {key for key in ours if ours[key] != theirs[key] and schemas()["rfcn"][key].doc}
    assert differing == {"TEST.test_epoch"}


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("deform_conv_demo.yaml", ["a demo of the offsets", "predict --maps"]),
        ("deform_psroi_demo.yaml", ["a demo of the offsets", "predict --maps"]),
        (
            "symbol: resnet_v1_101_rcnn_dcn\nTRAIN: {END2END: false}",
            ["stored proposals", "faster_rcnn/resnet_v1_101_voc0712_rcnn_dcn_end2end"],
        ),
        ("symbol: resnet_v1_101_deeplab", ["DeepLab", "saliency/vgg16_duts"]),
        (
            "symbol: resnet_v1_101_rfcn\nTRAIN: {ALTERNATE: {rpn1_lr: 1}}",
            ["alternating", "voc0712_rfcn_end2end"],
        ),
    ],
)
def test_other_families_are_pointed_to_our_nearest_recipe(run, shared, tmp_path, text, parts):
    is_file = text.endswith(".yaml")
    path = shared / "legacy_cfgs" / text if is_file else write(tmp_path / "old.yaml", text)
    run("train", "--cfg", path).fails_with(path, *parts)


def test_sampling_points_by_hand():
    offsets = np.zeros((72, 20, 30))
    offsets[:2, 5, 10] = 3, -0.25  # The top left tap of the cell in row 5 and column 10.
    (points,) = sampling_points(np.array([[160, 80]]), [(offsets, 2)], 16)
    assert points[[0, 4, 8]].tolist() == [[124, 96], [160, 80], [192, 112]]
    (points,) = sampling_points(np.array([[320, 160]]), [(offsets, 2)] * 3, 16)
    assert len(points) == 729 and np.ptp(points, axis=0).tolist() == [192, 192]


@pytest.mark.parametrize("agnostic", [True, False])
def test_a_deformable_network_trains_and_draws_its_points(recipe, run, tmp_path, agnostic):
    flags = sets(
        symbol="resnet_v1_18_rfcn_dcn",
        TRAIN__end_epoch=1,
        TRAIN__epoch_updates=4,
        CLASS_AGNOSTIC=agnostic,
    )
    assert run("train", "--cfg", recipe, *flags).status == 0
    arrays = read_checkpoint(weights := run_folder(recipe) / "m-0001.params").arrays
    assert [value.any() for key, value in arrays.items() if "offset" in key] == [True] * 8
    photo = write(tmp_path / "a.png", noise())
    assert (
        run(
            "predict", "--model", weights, "--maps", "--threshold=0.1", "--out", tmp_path, photo
        ).status
        == 0
    )
    assert Image.open(tmp_path / "a_sampling.jpg").size == (60, 40)


def test_a_plain_detector_starts_a_deformable_one_with_no_offsets(trained, run, tmp_path):
    source = run_folder(trained) / "m-0002.params"
    _, arrays = RFCN.start(
        load_config(trained, {"symbol": "resnet_v1_18_rfcn_dcn", "network.pretrained": str(source)})
    )
    plain = read_checkpoint(source).arrays
    assert all(np.array_equal(value, plain.get(key, 0 * value)) for key, value in arrays.items())
    run("predict", "--model", source, "--maps", "--out", tmp_path, tmp_path).fails_with(
        "no sampling points"
    )
