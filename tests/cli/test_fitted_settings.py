"""What is fitted to a user's data and machine: the schedule, rare classes, and the threshold."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mxrepro
from mxrepro.api import schedule
from mxrepro.api.threshold import best_threshold
from mxrepro.checkpoint.file import read_checkpoint
from mxrepro.config import load_config
from mxrepro.core.gluon_backend import GluonLearner
from mxrepro.core.symbol_backend import SymbolLearner
from mxrepro.dataset import open_training_sets
from mxrepro.dataset.box_statistics import repeat_counts
from mxrepro.models import model_class
from mxrepro.structures import Boxes, Objects
from tests.helpers import noise, run_folder, same_arrays, sets, voc_xml, write
from tests.tiny import gluon_recipe


@pytest.mark.real_pace
def test_minutes_are_filled_at_the_measured_pace(run, shapes, tmp_path, monkeypatch):
    """On a clock that only updates move, each takes 2 s, and validating 3 images takes 3 s."""
    clock = [0]
    step = SymbolLearner.step

    def slow_step(*arguments):
        step(*arguments)
        clock[0] += 2

    monkeypatch.setattr(SymbolLearner, "step", slow_step)
    monkeypatch.setattr(schedule, "perf_counter", lambda: clock[0])
    init = ["init", shapes, *sets(network__WIDTH=2, SCALES="[64, 96]", TRAIN__end_epoch=4), "--out"]
    assert "about 11 minutes" in run(*init, tmp_path / "a.yaml", "--minutes", 11).out
    train = load_config(tmp_path / "a.yaml").TRAIN
    assert (train.end_epoch, train.epoch_updates, train.warmup_step) == (4, (165 - 3) // 2, 32)
    run(*init, tmp_path / "b.yaml", "--minutes", 0.5).fails_with("too short", "at least 1")
    assert not (tmp_path / "b.yaml").exists()


@pytest.mark.real_pace
def test_each_stage_counts_by_its_epochs(generated, tmp_path, monkeypatch):
    clock = [0]

    def step(learner, shards, lr):
        clock[0] += [10, 1, 4][shards[0]["phase"]]

    monkeypatch.setattr(GluonLearner, "step", step)
    monkeypatch.setattr(schedule, "perf_counter", lambda: clock[0])
    changes = {"TRAIN__STAGE_EPOCHS": [1, 3, 2], "TRAIN__end_epoch": 6}
    cfg = load_config(gluon_recipe(tmp_path, generated, "saliency", **changes))
    assert schedule.measure_pace(cfg, open_training_sets(cfg), 0).update_seconds == (10 + 3 + 8) / 6


@given(st.integers(1, 60), st.integers(0, 300))
def test_a_rare_class_is_repeated_by_the_root_of_its_rarity(rare, common):
    counts = repeat_counts([{1, 2}] * rare + [{1}] * common + [set()], 0.25)
    factor = max(np.sqrt(0.25 * (rare + common + 1) / rare), 1)
    assert abs(sum(counts[:rare]) - factor * rare) <= 0.5 and min(counts) >= 1
    assert abs(sum(counts[rare:]) - common - 1) <= 1


@pytest.mark.parametrize(("model", "mirrorings"), [("rfcn", 2), ("yolov3", 1)])
def test_both_detectors_repeat_rare_images(tmp_path, model, mirrorings):
    for index in range(16):
        write(tmp_path / f"{index:02}.png", noise(seed=index))
        write(
            tmp_path / f"{index:02}.xml", voc_xml(("common" if index else "rare", (1, 1, 30, 30)))
        )
    data = {"dataset_path": str(tmp_path), "image_set": ".", "classes": ["common", "rare"]}
    cfg = load_config(f"{model}/demo", {"dataset": data, "TRAIN.REPEAT_THRESH": 0.25})
    training = open_training_sets(cfg)
    entries = model_class(model)(cfg, training).train_entries(training)
    assert np.bincount([entry.sample for entry in entries]).tolist() == [
        count * mirrorings for count in [2, *[1] * 15]
    ]


def test_the_best_threshold_by_hand():
    boxes = np.array([[20 * n, 0, 20 * n + 9, 9] for n in range(5)], float)

    def best(scores, labels=(1, 1, 1, 1, 1)):
        """The first three detections are right, and the other two find nothing."""
        labels = np.array(labels)
        found = Boxes(boxes, labels, np.array(scores), ["", "a", "b"])
        return best_threshold([(found, Objects(boxes[:3], labels[:3], np.zeros(3, bool)))], 3)

    assert best([0.4, 0.3, 0.22, 0.12, 0.06]) == 0.2
    assert best([0.99, 0.9, 0.88, 0.72, 0.6]) == 0.75
    assert best([0.9, 0.9, 0.9, 0.1, 0.1]) == 0.5
    # Two false detections of the common class cost less than the rare class's only object.
    assert best([0.9, 0.9, 0.22, 0.3, 0.3]) == 0.5
    assert best([0.9, 0.9, 0.22, 0.3, 0.3], labels=(1, 1, 2, 1, 1)) == 0.2


def test_training_stores_the_threshold_for_predict_and_exports(
    recipe, trained, shapes, run, tmp_path, monkeypatch
):
    photo = min(shapes.glob("VOC2007/JPEGImages/*"))
    scores = mxrepro.load(run_folder(trained)).predict(photo).scores
    between = (float(scores[2]) + float(scores[3])) / 2
    monkeypatch.setattr("mxrepro.api.threshold._CANDIDATES", np.array([between]))
    assert "threshold is" in run("train", "--cfg", recipe, "--set=TRAIN.FIT_THRESHOLD=1").out
    last = run_folder(recipe) / "m-0002.params"
    assert same_arrays(last, run_folder(trained) / last.name)
    assert read_checkpoint(run_folder(trained) / last.name).record.threshold is None

    for model in (last, mxrepro.export(last, tmp_path / "exported", decoded=True)):
        assert mxrepro.load(model).model.review().threshold == between
        run("predict", "--model", model, "--out", tmp_path / "found", photo)
        found = json.loads((tmp_path / "found/predictions.jsonl").read_text())
        assert len(found["detections"]) == 3
