"""PixelLink on images of any size. A stand-in for the network takes dark pixels for text."""

from functools import cache

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mxrepro
from mxrepro.config import load_config
from mxrepro.core.pipeline import Runner
from mxrepro.models.pixellink.pipeline import PixelLinkPipeline
from mxrepro.models.pixellink.pyramid import Level, merge_levels, pyramid_levels
from mxrepro.structures.text import Quads
from tests.helpers import ROOT, noise, write
from tests.tiny import Started, gluon_recipe


@cache
def icdar(**test):
    settings = {"network.PIXELS": "original", "TEST": {"IMAGE_SIZE": [1280, 720], **test}}
    return load_config("pixellink/vgg16_4s_ic15", settings)


class DarkIsText(Runner):
    def __init__(self):
        self.shapes = []

    def start(self, inputs):
        self.shapes.append(inputs["data"].shape[2:])
        grey = cv2.resize(
            inputs["data"][0, 0], None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA
        )
        return lambda: {"scores": np.broadcast_to(np.float32(grey < 0), (1, 9, *grey.shape))}


def find(size, boxes, cfg):
    """Return the boxes that are found of black boxes on white, and the network's input shapes."""
    image = np.full((size[1], size[0], 3), 255, np.uint8)
    for x1, y1, x2, y2 in boxes:
        image[y1:y2, x1:x2] = 0
    model = PixelLinkPipeline(cfg)
    network = DarkIsText()
    sample = model.read(image)
    inputs = model.test_inputs(sample)
    quads = model.decode(model.sample_runner(network).forward(inputs), inputs, sample).quads
    return np.hstack([quads.min(axis=1), quads.max(axis=1) + 1]), network.shapes


@pytest.mark.parametrize(
    ("size", "boxes"),
    [
        ((850, 1100), [(40, 40, 120, 60), (132, 40, 200, 60), (700, 1070, 840, 1090)]),
        ((300, 4000), [(20, 20, 100, 40), (20, 52, 100, 72), (200, 3960, 280, 3980)]),
        ((6000, 200), [(100, 20, 5900, 120), (100, 150, 180, 170)]),
        ((2500, 2600), [(100, 100, 2400, 120), (1200, 140, 1220, 2500), (2400, 2560, 2480, 2580)]),
        ((90, 30), [(8, 6, 80, 24)]),
    ],
)
def test_words_are_found_whole_and_once_in_bounded_tiles(size, boxes):
    found, shapes = find(size, boxes, icdar())
    np.testing.assert_allclose(sorted(found.tolist(), key=lambda b: b[1] + b[0] / 9), boxes, 0, 4)
    assert np.max(shapes) <= 1280


def test_icdars_images_are_stretched_once_and_filtered_in_their_own_pixels():
    """The last two boxes are below the side of 10 and the area of 300."""
    boxes = [(40, 30, 80, 45), (40, 90, 200, 98), (40, 150, 56, 165)]
    for cfg in (icdar(), icdar(IMAGE_SIZE="auto"), icdar(IMAGE_SIZE=(900, 1024))):
        found, shapes = find((1280, 720), boxes, cfg)
        assert found.tolist() == [[40, 30, 80, 45]] and shapes == [(768, 1280)]


def test_words_with_a_low_score_are_dropped():
    scores = np.zeros((1, 9, 192, 320), np.float32)
    scores[..., 10:20, 10:40] = 0.85
    scores[..., 50:60, 10:40] = 0.95
    for threshold, expected in ((0, [0.85, 0.95]), (0.9, [0.95])):
        model = PixelLinkPipeline(icdar(score_thresh=threshold))
        found = model.decode({"scores": scores}, {}, model.read(noise(1280, 720)))
        assert found.scores == pytest.approx(expected)


def test_the_filter_follows_the_scale():
    """Enlarged twice, a box of 20 × 8 passes the filter and one of 8 × 8 does not."""
    found, _ = find((200, 100), [(20, 20, 40, 28), (100, 60, 108, 68)], icdar())
    np.testing.assert_allclose(found, [(20, 20, 40, 28)], 0, 2)


@given(st.integers(1, 20_000), st.integers(1, 6000))
def test_levels_keep_the_aspect_ratio_within_their_limits(width, height):
    levels = pyramid_levels((width, height), icdar().TEST)
    if levels[0].stretched:
        assert width / height == pytest.approx(1280 / 768, rel=0.2) and 900 < width < 1700
        return
    assert max(levels[0][:2]) <= 1604 and levels[-1].width * levels[-1].height < 40.1e6
    assert levels[-1].zoom >= 1 or width * height > 37e6
    for level in levels:
        scale = level.zoom * (768 / 720) ** 0.5
        assert level[:2] == pytest.approx((width * scale, height * scale), abs=4)
    zooms = np.array([level.zoom for level in levels])
    assert (zooms[1:] / zooms[:-1] <= 2.5 + 1e-9).all()


def test_a_model_from_init_keeps_its_training_scale(run, tmp_path):
    """Words 96 pixels high are shown at 24, so the scale is a quarter."""
    for number in range(6):
        write(tmp_path / f"data/{number}.png", np.full((1024, 1536, 3), number, np.uint8))
        write(tmp_path / f"data/gt_{number}.txt", "100,100,500,100,500,196,100,196,word\n")
    command = "init", tmp_path / "data", "--model=pixellink", "--out", tmp_path / "my.yaml"
    assert run(*command).status == 0
    test = load_config(tmp_path / "my.yaml").TEST
    assert pyramid_levels((1536, 1024), test) == [Level(384, 256, 1, stretched=True)]
    assert pyramid_levels((1024, 1536), test) == [Level(256, 384, 1)]
    assert pyramid_levels((6144, 4096), test)[-1] == Level(1536, 1024, 1)
    test.IMAGE_SIZE = "auto"  # As in a checkpoint of version 0.2.
    assert pyramid_levels((1536, 1024), test) == [Level(384, 256, 1, stretched=True)]


def test_training_records_the_size_of_its_images(generated, tmp_path):
    model = Started(gluon_recipe(tmp_path, generated, "pixellink")).model
    assert model.cfg.TEST.IMAGE_SIZE == [256, 192]


@pytest.mark.parametrize("kind", ["checkpoint", "onnx", "mxnet"])
def test_a_stored_model_and_its_exports_see_a_receipt_at_its_own_size(run, tmp_path, kind):
    path = ROOT / "tests/cli/format1/pixellink.params"
    if kind != "checkpoint":
        assert run("export", "--model", path, "--format", kind, "--out", tmp_path).status == 0
        path = tmp_path
    predictor = mxrepro.load(path, overrides={"TEST.PIXEL_THRESH": 0, "TEST.LINK_THRESH": 0})
    image = noise(96, 1600)
    outputs = predictor.runner.forward(predictor.model.test_inputs(predictor.model.read(image)))
    assert [*outputs.values()][-1].shape == (1, 9, 400, 24)
    (quad,) = predictor.predict(image).quads
    # As in the authors' program, corners are truncated, which can cost a pixel.
    np.testing.assert_allclose([quad.min(axis=0), quad.max(axis=0)], [[0, 0], [95, 1599]], 0, 1)


def scored(score, *boxes):
    quads = [[(x1, y1), (x2, y1), (x2, y2), (x1, y2)] for x1, y1, x2, y2 in boxes]
    return Quads(np.array(quads, int).reshape(-1, 4, 2), np.full(len(boxes), score))


@pytest.mark.parametrize(
    ("coarse", "scores"),
    [
        (scored(0.95, (0, 0, 200, 100)), [0.95]),  # A large word, found in pieces.
        (scored(0.85, (0, 0, 200, 100)), [0.9, 0.9]),  # A block of small print.
        (scored(0.95, (0, 0, 200, 20)), [0.9, 0.9]),  # A line whose words ran together.
        (scored(0.85, (0, 50, 200, 70)), [0.9, 0.9, 0.85]),  # Another word.
        (scored(0.85), [0.9, 0.9]),
    ],
)
def test_merging_two_levels(coarse, scores):
    fine = scored(0.9, (0, 0, 90, 20), (100, 0, 200, 20))
    levels = [Level(400, 400, 0.5), Level(800, 800, 1)]
    assert merge_levels([coarse, fine], levels, icdar().TEST).scores.tolist() == scores
    assert len(merge_levels([coarse, scored(0.9)], levels, icdar().TEST)) == len(coarse)
