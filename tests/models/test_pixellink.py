import json
from unittest.mock import patch

import cv2
import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.sparse.csgraph import connected_components

from mxrepro.api.predicting import open_model
from mxrepro.config import load_config
from mxrepro.dataset import open_training_sets
from mxrepro.models.pixellink.decoding import (
    NEIGHBOURS,
    fit_rectangles,
    group_pixels,
    rectangle_sides,
)
from mxrepro.models.pixellink.inputs import augmented, stretch
from mxrepro.models.pixellink.loss import pixel_link_losses
from mxrepro.models.pixellink.network import resize_like
from mxrepro.models.pixellink.targets import map_targets
from mxrepro.structures import Sample
from mxrepro.structures.text import Words
from tests.helpers import ROOT, noise, write
from tests.tiny import Started, gluon_recipe
from tests.weights.bundles import write_bundle

TRAIN = load_config("pixellink/vgg16_4s_ic15", {"TRAIN.SIZE": 64}).TRAIN
seeds, sides = st.integers(0, 999), st.integers(1, 9)


def words(*boxes, ignored=(), side=16):
    quads = [[(x1, y1), (x2, y1), (x2, y2), (x1, y2)] for x1, y1, x2, y2 in boxes]
    return Words(np.reshape(quads, (-1, 4, 2)) / side, np.isin(np.arange(len(boxes)), ignored))


@given(seeds, sides, sides)
def test_grouping_against_a_graph_library(seed, height, width):
    scores = np.random.RandomState(seed).rand(9, height, width).astype("f")
    text, joined = scores[0] >= 0.3, np.zeros((height, width, height, width), bool)
    for y, x in np.argwhere(text):
        for k, (dx, dy) in enumerate(NEIGHBOURS):
            if 0 <= y + dy < height and 0 <= x + dx < width and text[y + dy, x + dx]:
                joined[y, x, y + dy, x + dx] = scores[1 + k, y, x] >= 0.8
    groups = connected_components(joined.reshape(text.size, -1), directed=False)[1][text.ravel()]
    labels = group_pixels(scores, 0.3, 0.8)
    assert not labels[~text].any()
    assert np.array_equal(labels[text], np.unique(groups, return_inverse=True)[1] + 1)


@given(seeds, st.integers(2, 60), st.integers(2, 60))
def test_rectangles_fit_the_map_at_any_picture_size(seed, width, height):
    labels = np.random.RandomState(seed).choice([0] * 20 + [1, 2], (12, 16)).astype(np.int32)
    resized = labels[np.arange(height) * 12 // height][:, np.arange(width) * 16 // width]
    found = fit_rectangles(labels, labels.astype("f"), (width, height), 0, 0)
    assert found.scores.tolist() == [label for label in (1, 2) if (resized == label).any()]
    for label, quad in zip(found.scores, found.quads, strict=True):
        corners = cv2.boxPoints(
            cv2.minAreaRect(np.argwhere(resized == label)[:, ::-1].astype(np.int32))
        )
        expected = corners.astype(int).clip(0, (width - 1, height - 1))
        assert np.abs(np.sort(quad, axis=0) - np.sort(expected, axis=0)).max() <= 1


def test_only_links_part_touching_words():
    targets = map_targets(words((1, 2, 7, 5), (8, 2, 14, 5)), 16, 16)
    scores = np.vstack([targets["pixel_label"][None], targets["link_label"]]).astype("f")
    assert (group_pixels(scores, 0.8, 0.8).max(), group_pixels(scores, 0.8, 0).max()) == (2, 1)


def test_targets_without_the_originals_faults():
    """Words of 4 and 16 pixels, one outside the map, and two ### words that overlap."""
    found = map_targets(
        words(
            (0, 0, 1, 1), (4, 0, 7, 3), (30, 30, 40, 40), (0, 8, 5, 9), (3, 8, 9, 9), ignored=(3, 4)
        ),
        16,
        16,
    )
    assert (found["pixel_weight"][0, 0], found["pixel_weight"][0, 4]) == (10 / 4, 10 / 16)
    assert (found["pixel_label"][8:10, :10] == -1).all() and (
        found["pixel_label"] == -1
    ).sum() == 20


@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        (words(), [2, 0, 0]),
        (words((2, 2, 9, 9), ignored=[0]), [2, 0, 0]),
        (words((0, 0, 16, 16), ignored=[0]), [0, 0, 0]),
        (words((3, 3, 3, 3)), [2, 0, 1]),
    ],
)
def test_a_batch_that_lacks_a_label_has_a_finite_loss(truth, expected):
    margins, targets = (
        mx.nd.zeros((1, 9, 16, 16)),
        {k: v[None] for k, v in map_targets(truth, 16, 16).items()},
    )
    margins.attach_grad()
    with mx.autograd.record():
        losses = pixel_link_losses(margins, targets, TRAIN)
        total = sum(losses.values())
    total.backward()
    assert [loss.asscalar() / np.log(2) for loss in losses.values()] == pytest.approx(expected)
    assert np.isfinite(margins.grad.asnumpy()).all()


def test_both_resizes_are_tensorflows():
    row = np.array([0, 30, 90])
    for expected in ([0, 15, 30, 60, 90, 90], [0, 18, 42, 78, 90]):
        like = mx.nd.zeros((1, 1, 2, len(expected)))
        found = resize_like(mx.nd, mx.nd.array(row.reshape(1, 1, 1, 3)), like).asnumpy()[0, 0]
        np.testing.assert_allclose(found, [expected] * 2, 0, 1e-4)
        image = row.astype(np.uint8).repeat(3).reshape(3, 1, 3)
        np.testing.assert_allclose(stretch(image, (1, len(expected)))[:, 0, 0], expected, 0, 1e-4)


@given(seeds)
def test_augmented_words_stay_on_their_pixels(seed):
    image, truth = np.zeros((120, 200, 3), np.uint8), words((30, 20, 130, 70), side=1)
    image[20:70, 30:130] = 255
    with patch("mxrepro.models.pixellink.inputs.distort_colors", lambda image, *_: image):
        square, moved = augmented(Sample("word", image, truth), TRAIN, np.random.RandomState(seed))
    (quad,), inside = moved.quads, map_targets(moved, 64, 64)["pixel_label"] != 0
    assert ((square[..., 0] > 127) != inside).mean() < 0.08
    left = np.ptp(quad.clip(0, 1), axis=0).prod() / np.ptp(quad, axis=0).prod()
    assert left >= 0.1 - 1e-9 and moved.ignored[0] == (left < 0.2)


@given(seeds)
def test_a_tilted_word_stays_on_its_pixels(seed):
    settings = {"SIZE": 200, "ROTATE": 0, "TILT": 30, "CROP_AREA": [1, 1], "CROP_ASPECT": [1, 1]}
    train = load_config("pixellink/vgg16_4s_ic15", {"TRAIN": settings}).TRAIN
    image = np.zeros((200, 200, 3), np.uint8)
    image[60:80, 50:150] = 255
    sample = Sample("word", image, words((50, 60, 149, 79), side=1))
    with patch("mxrepro.models.pixellink.inputs.distort_colors", lambda image, *_: image):
        square, moved = augmented(sample, train, np.random.RandomState(seed))
    corners = 200 * moved.quads[0]
    y, x = np.nonzero(square[..., 0] > 127)
    np.testing.assert_allclose([x.mean(), y.mean()], corners.mean(axis=0), atol=0.3)
    right, down = corners[1] - corners[0]
    assert 0 < abs(np.degrees(np.arctan2(down, right))) <= 30
    assert np.hypot(right, down) == pytest.approx(99)


@given(seeds)
def test_a_crop_on_a_word_holds_most_of_one_that_is_not_ignored(seed):
    settings = {"SIZE": 100, "CROP_AREA": [0.25, 0.25], "CROP_ASPECT": [1, 1], "CROP_ON_WORD": 1}
    train = load_config("pixellink/vgg16_4s_ic15", {"TRAIN": settings}).TRAIN
    truth = words((0, 0, 200, 200), (110, 110, 140, 130), side=1)
    truth.ignored[0] = True  # Every crop touches this one.
    sample = Sample("word", np.zeros((200, 200, 3), np.uint8), truth)
    _, moved = augmented(sample, train, np.random.RandomState(seed))
    (quad,) = moved.quads[~moved.ignored]
    assert np.ptp(100 * quad.clip(0, 1), axis=0).prod() >= 0.6 * 30 * 20 - 1e-6


@given(seeds)
def test_a_crop_of_a_banner_is_padded_and_not_stretched(seed):
    settings = {"SIZE": 100, "CROP_AREA": [0.25, 0.25], "CROP_ASPECT": [1, 1]}
    train = load_config("pixellink/vgg16_4s_ic15", {"TRAIN": settings}).TRAIN
    image = np.zeros((40, 1000, 3), np.uint8)  # A quarter of its area is 100 × 100.
    image[10:30, 500:520] = 255
    sample = Sample("banner", image, words((500, 10, 520, 30), side=1))
    square, moved = augmented(sample, train, np.random.RandomState(seed))
    corners = (100 * moved.quads[0]).round().astype(int)
    assert np.ptp(corners, axis=0).tolist() == [20, 20]
    y, x = np.nonzero(square[..., 0] == square[..., 0].max())
    assert [x.min(), y.min()] == corners.min(axis=0).clip(min=0).tolist()


def test_the_filter_limits_come_from_the_training_words(shared, generated, run, tmp_path):
    recipe = gluon_recipe(
        tmp_path, generated, "pixellink", dataset__dataset_path=str(shared / "icdar2015")
    )
    test, (imdb,) = Started(recipe).model.cfg.TEST, open_training_sets(load_config(recipe))
    truths = map(imdb.truth, range(len(imdb)))
    found = np.vstack([rectangle_sides(truth.quads[~truth.ignored]) for truth in truths])
    assert (
        0.99 <= ((found[:, 0] >= test.MIN_SIDE) & (found.prod(axis=1) >= test.MIN_AREA)).mean() < 1
    )


def test_maps_on_request(run, tmp_path):
    model, photo = ROOT / "tests/cli/format1/pixellink.params", write(tmp_path / "a.jpg", noise())
    everything = "--set=TEST.PIXEL_THRESH=0", "--set=TEST.LINK_THRESH=0"
    assert (
        run(
            "predict", "--model", model, "--out", tmp_path / "o", "--maps", *everything, photo
        ).status
        == 0
    )
    assert [Image.open(path).size for path in (tmp_path / "o").glob("a_*.png")] == [(60, 40)] * 9
    (word,) = json.loads((tmp_path / "o/predictions.jsonl").read_text())["detections"]
    assert sorted(word["quad"]) == [[0, 0], [0, 39], [59, 0], [59, 39]]
    assert word["score"] == pytest.approx(
        np.mean(Image.open(tmp_path / "o/a_pixel.png")) / 255, abs=0.02
    )
    assert sorted(map(int, (tmp_path / "o/res_a.txt").read_text().split(","))) == [0] * 4 + [
        39,
        39,
        59,
        59,
    ]


def test_a_checkpoint_with_feature_fusion_is_told_by_its_names(generated, tmp_path):
    started = Started(
        gluon_recipe(
            tmp_path, generated, "pixellink", network__FUSION="features", network__STRIDE=2
        )
    )
    variables = {}
    for key, value in started.weights.arrays.items():
        layer, kind = key[4:].removeprefix("backbone.").split(".")
        scope = (
            f"{layer[:5]}/"
            if layer.startswith("conv")
            else "score_from_" * layer.startswith("pixel")
        )
        name = scope + layer.replace("feature_fuse_", "feature_fuse/score_from_")
        variables[f"{name}/{'weights' if kind == 'weight' else 'biases'}"] = (
            value.transpose(2, 3, 1, 0) if value.ndim == 4 else value
        )
    cfg, weights = open_model(write_bundle(tmp_path / "tf/model.ckpt-1", variables))
    assert (cfg.network.FUSION, cfg.network.FUSION_CHANNELS, cfg.network.STRIDE) == (
        "features",
        4,
        2,
    )
    np.testing.assert_equal(weights.arrays, started.weights.arrays)
