"""No command overwrites what cannot be made again, and none stops without saving."""

import json
import os
import re
import shutil
import signal
import subprocess

import cv2
import pytest

import mxrepro
from mxrepro.api import demos, exporting
from mxrepro.checkpoint.file import read_checkpoint
from mxrepro.core import validation
from mxrepro.core.symbol_backend import SymbolLearner
from mxrepro.models import model_class
from tests.cli.projects import MODELS, Project
from tests.cli.test_streaming import frames, lines, write_video
from tests.helpers import MXREPRO, ROOT, noise, run_folder, sets, write

STORED = ROOT / "tests/cli/format1"


def contents(folder):
    """Return the files below a folder, less logs, locks and what was moved aside."""
    files = {str(path.relative_to(folder)): path for path in folder.rglob("[!.]*")}
    return {
        name: path.read_bytes()
        for name, path in files.items()
        if path.is_file() and path.suffix != ".log" and not name.startswith("replaced-")
    }


@pytest.mark.parametrize("model", MODELS)
def test_earlier_results_are_moved_aside_and_a_copy_has_its_own(model, run, tmp_path):
    project = Project(tmp_path, model, run)
    project.train(TRAIN__end_epoch=2)
    for _ in range(2):
        assert project.test("--vis").status == 0
    assert not list(project.results.glob("replaced-*"))
    last_epoch = contents(project.results)
    assert project.test(TEST__test_epoch=1).status == 0
    (archive,) = project.results.glob("replaced-*")
    assert contents(archive) == last_epoch

    original = contents(project.root)
    copy = shutil.copytree(project.checkpoints, tmp_path / "copy" / project.train_set).parent
    renamed = shutil.copytree(project.checkpoints, tmp_path / "backup")
    for folder in (copy, renamed):
        assert run("test", "--model", folder).status == 0
        scores = folder / project.results.name / "scores.json"
        assert scores.read_bytes() == last_epoch["scores.json"]
    own_recipe = copy / project.train_set / "config.yaml"
    resumed = run("train", "--cfg", own_recipe, "--resume", "--set=TRAIN.end_epoch=3")
    assert resumed.status == 0
    # A copy has another folder and name, but only a change to the training is worth a warning.
    changed = re.findall(r"(\S+) was .* and is now", resumed.out + resumed.err)
    assert changed == ["TRAIN.end_epoch"]
    assert own_recipe.with_name("m-0003.params").exists()
    assert contents(project.root) == original


def test_other_settings_a_restart_and_a_rewind_move_results_aside(run, tmp_path):
    project = Project(tmp_path, "rfcn", run)
    scores = project.results / "scores.json"
    project.train(TRAIN__end_epoch=2)
    project.test()
    project.test("--thresh=0.9")
    project.train("--resume", TRAIN__end_epoch=3)
    assert scores.exists() and len(list(project.results.glob("replaced-*/scores.json"))) == 1
    project.train(TRAIN__RESUME=True, TRAIN__begin_epoch=1, TRAIN__end_epoch=2)
    assert not scores.exists()
    project.test()
    project.train("--restart")
    assert not contents(project.results)
    assert len(list(project.results.glob("replaced-*/scores.json"))) == 3


def give_scores(monkeypatch, *scores):
    """Make validation give these scores in turn, and fail if it wants more."""
    remaining = list(scores)
    monkeypatch.setattr(validation, "score_set", lambda *_: {"score": remaining.pop(0)})
    return remaining


def best_epoch(folder):
    return read_checkpoint(folder / "m-best.params").record.epoch


def test_the_best_survives_another_spelling_of_the_validation_list(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, "rfcn", run)
    write(tmp_path / "val.txt", "val0000\nval0001\n")
    write(tmp_path / "train.txt", "train0000\ntrain0001\n")
    settings = {
        "dataset__dataset_path": project.data / "VOC2007",
        "dataset__image_set": "train.txt",
        "dataset__test_image_set": "",
        "TRAIN__keep_epochs": 1,
    }
    remaining = give_scores(monkeypatch, 0.9, 0.2, 0.3)
    project.train(**settings, dataset__val_image_set="val.txt", TRAIN__end_epoch=2)
    project.train("--resume", **settings, dataset__val_image_set="./val.txt", TRAIN__end_epoch=3)
    assert not remaining and best_epoch(project.root / "train") == 1


@pytest.mark.parametrize("model", MODELS)
def test_on_another_validation_set_the_best_is_scored_again_and_kept(
    model, run, tmp_path, monkeypatch
):
    project = Project(tmp_path, model, run)
    # Epochs 1 and 2 on the first set; then the best, and epochs 2 and 3, on the second.
    remaining = give_scores(monkeypatch, 0.9, 0.2, 0.5, 0.4, 0.6)
    project.train(dataset__val_image_set=project.val_set, TRAIN__keep_epochs=1, TRAIN__end_epoch=2)
    other = {"dataset__val_image_set": project.cfg.dataset.test_image_set, "TRAIN__keep_epochs": 1}
    project.train("--resume", **other, TRAIN__end_epoch=2)
    assert best_epoch(project.checkpoints) == 1
    project.train("--resume", **other, TRAIN__end_epoch=3)
    (archive,) = project.checkpoints.glob("replaced-*")
    assert not remaining and (best_epoch(archive), best_epoch(project.checkpoints)) == (1, 3)


def test_a_rewind_keeps_a_pruned_best_and_pruning_keeps_the_test_epoch(run, tmp_path, monkeypatch):
    project = Project(tmp_path, "rfcn", run)
    give_scores(monkeypatch, 0.9, 0.1, 0.2, 0.3, 0.4, 0.5)
    settings = {
        "dataset__val_image_set": "2007_val",
        "TRAIN__keep_epochs": 2,
        "TRAIN__end_epoch": 5,
        "TEST__test_epoch": 2,
    }
    project.train(**settings)
    assert project.train(**settings, TRAIN__RESUME=True, TRAIN__begin_epoch=4).status == 0
    kept = sorted(path.stem for path in project.checkpoints.glob("*.params"))
    assert kept == ["m-0002", "m-0004", "m-0005", "m-best"]
    assert best_epoch(project.checkpoints) == 1


@pytest.mark.parametrize("weights", ["m-0001", "yolov3", "pixellink", "pointgnn", "saliency"])
def test_predict_replaces_only_its_own_unchanged_files(weights, run, generated, tmp_path):
    for number, folder in enumerate(("first", "second")):
        if weights == "pointgnn":
            scan = sorted(generated.glob("pointgnn/**/*.bin"))[number]
            write(tmp_path / folder / "a.bin", scan.read_bytes())
        else:
            write(tmp_path / folder / "a.jpg", noise(seed=number))
    out = tmp_path / "out"

    def predict(folder):
        return run("predict", "--model", STORED / f"{weights}.params", "--out", out, folder)

    assert predict(tmp_path / "first").status == 0
    first = contents(out)
    del first["predictions.jsonl"]
    for _ in range(2):
        assert predict(tmp_path / "second").status == 0
        both = contents(out)
        assert first.items() < both.items() and len(both) == 2 * len(first) + 1

    for name in (*first, "predictions.jsonl"):
        predicted = (out / name).read_bytes()
        write(out / name, "corrected by hand")
        predict(tmp_path / "first").fails_with(name, "was changed after it was predicted")
        assert (out / name).read_text() == "corrected by hand"
        write(out / name, predicted)
    assert predict(tmp_path / "first").status == 0


@pytest.mark.parametrize("name", ["predictions.jsonl", "a_pred.jpg", "b_frames/000000.png"])
def test_predict_replaces_no_file_that_it_never_wrote(name, run, tmp_path):
    inputs = write(tmp_path / "a.jpg", noise()), write_video(tmp_path / "b.mp4", 2)
    theirs = write(tmp_path / "out" / name, "mine")
    result = run(
        "predict", "--model", STORED / "saliency.params", "--out", tmp_path / "out", *inputs
    )
    result.fails_with(theirs, "is not an earlier prediction")
    assert contents(tmp_path / "out") == {name: b"mine"}


def test_the_demo_reuses_its_own_data_and_overwrites_no_other(run, tmp_path, monkeypatch):
    def demo_data(out_dir):
        write(out_dir / "shapes/VOC2007/a.txt", "generated")
        return {"dataset.dataset_path": str(out_dir / "shapes")}

    used = []
    monkeypatch.setattr(model_class("rfcn"), "demo_data", demo_data)
    monkeypatch.setattr(demos, "train", lambda cfg, restart: used.append(cfg.dataset.dataset_path))
    monkeypatch.setattr(demos, "evaluate", lambda cfg, vis: {})
    monkeypatch.chdir(tmp_path)
    assert [run("demo", "--out", ".").status for _ in range(2)] == [0, 0]
    assert used == ["shapes", "shapes"]
    write(tmp_path / "shapes/VOC2007/a.txt", "my labels")
    run("demo", "--out", ".").fails_with("shapes: exists", "--out")
    assert contents(tmp_path) == {"shapes/VOC2007/a.txt": b"my labels"}


def signal_at_call(monkeypatch, owner, name, call, number):
    original = getattr(owner, name)
    calls = []

    def spy(*arguments):
        calls.append(name)
        if len(calls) == call:
            signal.raise_signal(number)
        return original(*arguments)

    monkeypatch.setattr(owner, name, spy)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_a_playable_video_and_no_partial_export(number, run, tmp_path, monkeypatch):
    weights = STORED / "yolov3.params"
    signal_at_call(monkeypatch, mxrepro.api.Predictor, "predict_sample", 4, number)
    predict = "predict", "--model", weights, "--out", tmp_path, write_video(tmp_path / "a.mp4", 6)
    assert run(*predict).status == 128 + number
    assert len(lines(tmp_path)) == len(frames(tmp_path / "a_pred.mp4")) == 3
    assert run(*predict).status == 0
    assert cv2.VideoCapture(str(tmp_path / "a_pred.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 6

    signal_at_call(monkeypatch, exporting, "write_manifest", 1, number)
    result = run("export", "--model", weights, "--format=mxnet", "--out", tmp_path / "export")
    assert result.status == 128 + number and f"stopped by {number.name}" in result.err
    assert set(os.listdir(tmp_path / "export")) <= {".exporting.lock"}


@pytest.fixture(autouse=True)
def hang_ups_are_not_ignored():
    """The tests themselves may run under `nohup`."""
    previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, previous)


def test_a_hang_up_saves_unless_it_is_ignored(recipe, run, monkeypatch):
    signal_at_call(monkeypatch, SymbolLearner, "step", 3, signal.SIGHUP)
    assert run("train", "--cfg", recipe).status == 128 + signal.SIGHUP
    assert (run_folder(recipe) / "m-0000+3.params").exists()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal_at_call(monkeypatch, SymbolLearner, "step", 3, signal.SIGHUP)
    assert run("train", "--cfg", recipe, "--resume", *sets(TRAIN__end_epoch=1)).status == 0


def test_a_closed_pipe_saves(recipe):
    command = [*MXREPRO, "train", "--cfg", recipe, *sets(TRAIN__epoch_updates=10_000)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            next(line for line in process.stdout if "Batch [4]" in line)
            process.stdout.close()
            assert process.wait(timeout=120) == 128 + signal.SIGPIPE
        finally:
            process.kill()
    (saved,) = run_folder(recipe).glob("m-0000+*.params")
    last_row = (run_folder(recipe) / "metrics.jsonl").read_text().splitlines()[-1]
    assert read_checkpoint(saved).record.batch == json.loads(last_row)["update"] > 5
