"""The trained models that come with the package."""

import json
import socket

import cv2
import numpy as np
import pytest

import mxrepro
from mxrepro.checkpoint.file import read_checkpoint
from mxrepro.config import load_config
from mxrepro.config.loading import flatten
from mxrepro.dataset.synthetic.blobs import write_blobs
from mxrepro.models import model_class
from mxrepro.weights.shipped import shipped_models
from tests.helpers import ROOT, noise, sets, write

RECIPES = {"saliency-duts": "saliency/resnet34_duts_cpu"}


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))


def ball_on_grass():
    """Return B, G, R pixels of a red ball on green noise, and the ball's mask."""
    rows, columns = np.mgrid[:240, :320]
    distance = np.hypot(rows - 130, columns - 180)
    grass = noise(320, 240) // 4 + np.array([30, 110, 40])
    ball = np.array([40, 40, 230]) * (1 - distance[..., None] / 200)
    return np.where(distance[..., None] < 60, ball, grass).astype(np.uint8), distance < 60


def test_saliency_duts_finds_the_ball():
    image, ball = ball_on_grass()
    saliency = (
        mxrepro.load("saliency-duts", overrides={"precision": "float32"}).predict(image).saliency
    )
    found = saliency > 127
    assert (found & ball).sum() / (found | ball).sum() > 0.95
    # The means of 3×4 cells, as OpenCV's dnn gives them from the weights before rounding.
    expected = [[0, 1, 15, 0], [0, 105, 238, 1], [0, 22, 67, 0]]
    np.testing.assert_allclose(
        cv2.resize(saliency, (4, 3), interpolation=cv2.INTER_AREA), expected, atol=1.5
    )


@pytest.mark.parametrize("name", shipped_models())
def test_a_model_is_its_recipes_whole_run_and_holds_no_path(name):
    record = read_checkpoint(shipped_models()[name]).record
    recipe = flatten(load_config(RECIPES[name]))
    stored = flatten(record.settings)
    trained = [key for key in stored if key.startswith(("TRAIN.", "network.", "dataset."))]
    assert all(recipe[key] in (stored[key], "auto") for key in trained)
    assert (record.epoch, record.batch) == (recipe["TRAIN.end_epoch"], 0)
    assert not any(str(value).startswith(("/", "~")) for value in stored.values())


def test_the_models_are_small_and_listed_with_their_cards(run):
    assert sum(path.stat().st_size for path in shipped_models().values()) <= 60e6
    listing = run("models").out
    for name, recipe in RECIPES.items():
        (line,) = (line for line in listing.splitlines() if line.startswith(name))
        assert "max F" in line and recipe in run("models", name.upper()).out
        assert name in (ROOT / "README.md").read_text()


def test_an_unknown_model_names_ours_and_the_authors(run, tmp_path):
    write(tmp_path / "a.png", noise())
    result = run("predict", "--model", "yolov3-coco", "a.png")
    result.fails_with("yolov3-coco", *RECIPES, "pjreddie.com", "WeijingShi/Point-GNN")


def test_a_name_works_for_each_command(run, tmp_path):
    write_blobs(tmp_path / "blobs", {"train": 1, "test": 2})
    (tmp_path / "saliency-duts").mkdir()  # A folder that holds no model does not hide ours.
    small = sets(SIZE=64, precision="float32")
    data = [*small, *sets(dataset__dataset_path="blobs", dataset__test_image_set="test")]
    assert run("predict", "--model=saliency-duts", *small, "blobs/test").status == 0
    assert (tmp_path / "output/predictions/predictions.jsonl").exists()
    assert "max_f" in json.loads(run("test", "--model=saliency-duts", *data, "--json").out)
    assert "Using the test" in run("report", "saliency-duts", *data).out
    assert str(ROOT) not in (tmp_path / "report.html").read_text()
    assert run("export", "--model=saliency-duts", *small, "--format=mxnet", "--out=e").status == 0

    cfg = load_config(RECIPES["saliency-duts"], {"network.pretrained": "saliency-duts"})
    _, first = model_class(cfg.symbol).start(cfg)
    shipped = read_checkpoint(shipped_models()["saliency-duts"]).arrays
    assert all(np.array_equal(first[key], shipped[key]) for key in first)
