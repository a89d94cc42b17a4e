from functools import cache

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

import mxrepro
from mxrepro.config import load_config
from mxrepro.core.model import Step
from mxrepro.errors import ConfigError
from mxrepro.models.yolov3.anchors import kmeans_anchors
from mxrepro.models.yolov3.grid import Grid, corners
from mxrepro.models.yolov3.inputs import image_inputs, training_inputs, training_side
from mxrepro.models.yolov3.layers import Head
from mxrepro.models.yolov3.loss import yolo_losses
from mxrepro.models.yolov3.model import YOLOv3
from mxrepro.models.yolov3.targets import assign
from mxrepro.structures import Objects, Sample
from tests.helpers import ROOT, write
from tests.tiny import DARKNET_CFG, Started, gluon_recipe

RECIPE = "yolov3/darknet53_voc_416"


def train(**changes):
    return load_config(RECIPE, {"TRAIN": changes}).TRAIN


def small_grid(scale=1):
    """Slots 0 to 3 have the 40×40 anchor at stride 32, and 4 to 19 the 10×20 one at 16."""
    return Grid(
        [Head(0, 32, np.array([[40, 40]]), scale), Head(1, 16, np.array([[10, 20]]), scale)], 64, 64
    )


@given(
    st.floats(0, 64),
    st.floats(0, 64),
    st.floats(1, 64),
    st.floats(1, 64),
    st.sampled_from([1, 1.2]),
)
def test_a_box_comes_back_from_its_slot(x, y, w, h, scale):
    grid, box = small_grid(scale), np.array([[x, y, w, h]])
    slots = grid.best_slots(box)
    values = grid.encode(slots, box)
    values[:, :2] = logit(values[:, :2])
    np.testing.assert_allclose(grid.decode(slots, values), box, 0, 1e-9)


def test_assignment_and_the_ignore_band():
    values, objects = np.zeros((20, 4)), np.array([[28, 16, 40, 40, 1, 1.0]])
    values[1, 0] = logit(0.125)  # The next cell's box is 8 pixels off: IoU 2/3.
    found = assign(small_grid(), values, objects, 3, train(IGNORE_THRESH=0.7))
    assert found.slots.tolist() == [0] and np.flatnonzero(~found.background).tolist() == [0]
    assert found.boxes.tolist() == [[0.875, 0.5, 0, 0]] and found.classes.tolist() == [[0, 1, 0]]
    assert found.box_weights == 2 - 1600 / 4096
    found = assign(small_grid(), values, objects, 3, train(IGNORE_THRESH=0.5))
    assert found.slots.tolist() == [0] and np.flatnonzero(~found.background).tolist() == [0, 1]
    found = assign(small_grid(), values, objects, 3, train(POSITIVE_THRESH=0.6))
    assert found.slots.tolist() == [0, 1] and found.boxes[1].tolist() == [0, 0.5, 0, 0]


@pytest.mark.parametrize(("loss", "classes"), [("darknet", [1, 0, 1]), ("gluoncv", [0, 0, 1])])
def test_two_objects_in_one_slot(loss, classes):
    objects = np.array([[20, 40, 10, 20, 0, 1], [24, 36, 10, 20, 2, 1.0]])
    found = assign(small_grid(), np.zeros((20, 4)), objects, 3, train(LOSS=loss))
    assert (found.slots.tolist(), found.boxes.tolist(), found.classes.tolist()) == (
        [13],
        [[0.5, 0.25, 0, 0]],
        [classes],
    )


def test_the_gradient_is_darknets():
    """Darknet writes each logit's gradient by hand: σ(t) - target, or t - target for the sizes."""
    values = np.random.RandomState(0).randn(2, 20, 7)
    output, objects = mx.nd.array(values), np.array([[1, 24, 36, 20, 20, 1, 1.0]])
    output.attach_grad()
    with mx.autograd.record():
        total = sum(yolo_losses(output, small_grid(), objects, train(IGNORE_THRESH=1)).values())
    total.backward()
    expected, own = np.zeros_like(values), values[1, 13]
    expected[..., 4] = expit(values[..., 4])
    expected[1, 13] = np.r_[expit(own[:2]), own[2:4], expit(own[4:])] - [
        0.5,
        0.25,
        np.log(2),
        0,
        1,
        0,
        1,
    ]
    expected[1, 13, :4] *= 2 - 400 / 4096
    np.testing.assert_allclose(output.grad.asnumpy(), expected / 2, 0, 1e-6)


@pytest.mark.parametrize("gamma", [0, 2])
def test_a_picture_without_objects_has_only_objectness_loss(gamma):
    losses = yolo_losses(
        mx.nd.zeros((1, 20, 7)), small_grid(), np.empty((0, 7)), train(FOCAL_GAMMA=gamma)
    )
    assert {k: v.asscalar() for k, v in losses.items()} == pytest.approx(
        {"ObjLoss": 20 * np.log(2) / 2**gamma}
    )


def test_decoding_by_hand(tmp_path):
    settings = {
        "network.CFG": str(write(tmp_path / "x.cfg", DARKNET_CFG)),
        "dataset.classes": ["a", "b"],
        "TEST.SIZE": 64,
    }
    model, sample = (
        YOLOv3(load_config(RECIPE, settings)),
        Sample("wide", np.zeros((64, 128, 3), np.uint8)),
    )
    values = np.zeros((1, 32 * 32, 7), "f")
    values[..., 4] = -20
    values[0, 16 * 32 + 10, 4:] = logit([0.9, 0.8, 0.5])  # Both classes, independently.
    values[0, 16 * 32 + 11, 4:] = logit([0.8, 0.8, 1e-4])  # Suppressed by it.
    values[0, 16 * 32 + 30, 4:] = logit([0.2, 0.9, 1e-4])  # Below the objectness threshold.
    found = model.decode({"slots": values}, model.test_inputs(sample), sample)
    assert found.names == ["a", "b"] and found.scores == pytest.approx([0.72, 0.45])
    assert found.xyxy[0] == pytest.approx([12, 14, 72, 54])
    scored = model.for_scoring().decode({"slots": values}, model.test_inputs(sample), sample)
    assert scored.scores == pytest.approx([0.72, 0.45, 0.18]) and scored.xyxy[2, 2] == 127


def test_the_letterbox_aligns_corners_on_grey():
    image = np.zeros((2, 3, 3), np.uint8)
    image[..., 2] = [0, 51, 255]
    inputs = image_inputs(image, (5, 6), "letterbox", "darknet")
    assert inputs["place"].tolist() == [0, 1, 5, 3]
    np.testing.assert_allclose(
        inputs["data"][0, 0], [[0.5] * 5, *[[0, 0.1, 0.2, 0.6, 1]] * 3, *[[0.5] * 5] * 2], 0, 1e-6
    )


@pytest.mark.parametrize("style", ["darknet", "gluoncv"])
@given(seed=st.integers(0, 999))
def test_augmented_boxes_stay_on_their_objects(style, seed):
    image = np.zeros((90, 150, 3), np.uint8)
    image[20:70, 30:110] = 255
    sample = Sample(
        "box",
        image,
        Objects(
            np.array([[30, 20, 110, 70], [0, 0, 9, 9]]), np.array([3, 1]), np.array([False, True])
        ),
    )
    shard = training_inputs([sample], Step(), augmenting(style), np.random.RandomState(seed))
    (row,), grey = shard["objects"], shard["data"][0].mean(axis=0)
    y, x = np.nonzero(grey > max(grey.max() - 0.1, 0.55))
    np.testing.assert_allclose(
        [x.min(), y.min(), x.max() + 1, y.max() + 1], corners(row[None, 1:5])[0], 0, 3
    )
    assert row[[0, 5, 6]].tolist() == [0, 2, 1]


@cache
def augmenting(style):
    return load_config(
        RECIPE, {"TRAIN.AUGMENT": style, "network.STYLE": "darknet", "TRAIN.SIZES": 96}
    )


def test_mixup_weighs_both_pictures_objects(generated, tmp_path):
    started = Started(gluon_recipe(tmp_path, generated, "yolov3", TRAIN__MIXUP_EPOCHS=1))
    mixed, plain = started.shard(epoch=0), started.shard(epoch=1)
    assert len(mixed["objects"]) == 2 * len(plain["objects"])
    share = mixed["objects"][0, 6]
    np.testing.assert_allclose(
        mixed["data"][0], share * plain["data"][0] + (1 - share) * plain["data"][1], 0, 1e-6
    )


def test_sizes_change_every_ten_updates_and_end_large():
    sizes = train().SIZES
    sides = np.reshape(
        [training_side(sizes, Step(n, 0, 3000), 0) for n in range(0, 3000, 5)], (-1, 2)
    )
    assert (sides[:, 0] == sides[:, 1]).all() and set(sides.flat) == set(range(320, 609, 32))
    assert (sides[-20:] == 608).all()


def test_kmeans_finds_the_clusters():
    centres, rng = np.array([[10, 30], [80, 20], [200, 200]]), np.random.RandomState(0)
    sides = np.repeat(centres, 200, axis=0) * rng.uniform(0.95, 1.05, (600, 2))
    np.testing.assert_allclose(kmeans_anchors(sides, 3, 0), centres, 0.01)
    assert kmeans_anchors(np.array([[5.0, 6]]), 3, 0).tolist() == [[5, 6]] * 3


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("TEST.SIZE", 400, "multiples of 32"),
        ("network.ANCHORS", [1, 2], "9 widths"),
        ("network.BACKBONE", "ssd_300_vgg16_atrous_voc", "resnet18_v1b"),
    ],
)
def test_settings_that_do_not_fit(key, value, cause):
    with pytest.raises(ConfigError, match=cause):
        YOLOv3(load_config(RECIPE, {key: value}))


def test_the_test_resize_follows_the_augmentation():
    for name, resize in ((RECIPE, "letterbox"), (f"{RECIPE}_gluoncv", "stretch")):
        assert resize == YOLOv3(load_config(name, {"network.STYLE": "gluoncv"})).cfg.TEST.RESIZE


def test_fine_tuning_keeps_the_anchors(generated, tmp_path):
    source = str(ROOT / "tests/cli/format1/yolov3.params")
    recipe = gluon_recipe(
        tmp_path, generated, "yolov3", network__pretrained=source, network__ANCHORS="auto"
    )
    assert (
        Started(recipe).model.cfg.network.ANCHORS == mxrepro.load(source).model.cfg.network.ANCHORS
    )
