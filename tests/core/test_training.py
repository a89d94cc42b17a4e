import json
import pickle
import re
import signal
import subprocess

import mxnet as mx
import numpy as np
import pytest

from mxrepro.checkpoint.file import read_checkpoint
from mxrepro.config import load_config
from mxrepro.core.loader import TrainLoader
from mxrepro.core.model import Entry
from mxrepro.core.symbol_backend import SymbolLearner
from mxrepro.dataset import PascalVOC
from mxrepro.errors import DataError
from mxrepro.models.rfcn.model import RFCN
from mxrepro.utils import files
from mxrepro.utils.params_file import write_params
from tests.helpers import MXREPRO, run_folder, same_arrays, sets, tiny_recipe, write
from tests.tiny import Started, moves_and_metrics, updates_of


def history(recipe):
    return [
        json.loads(line) for line in (run_folder(recipe) / "metrics.jsonl").read_text().splitlines()
    ]


def names(recipe):
    return sorted(path.name for path in run_folder(recipe).glob("m-*.params"))


def ends_like(recipe, trained):
    return all(
        same_arrays(run_folder(recipe) / name, run_folder(trained) / name)
        for name in ("m-0002.params", "m-0002.states")
    )


def before_update(monkeypatch, number, action):
    """Call `action` before the learner's `number`th step from now."""
    step, calls = SymbolLearner.step, []

    def spy(self, shards, lr, *team):
        calls.append(lr)
        if len(calls) == number:
            action()
        step(self, shards, lr, *team)

    monkeypatch.setattr(SymbolLearner, "step", spy)
    return calls


def test_files_and_log_lines_of_a_run(trained):
    folder = run_folder(trained)
    assert names(trained) == ["m-0001.params", "m-0002.params"]
    symbol, arg, _ = mx.model.load_checkpoint(str(folder / "m"), 2)
    assert "rfcn_bbox_weight_test" in arg and "rfcn_cls_weight" in symbol.list_arguments()
    record = read_checkpoint(folder / "m-0002.params").record
    assert (record.classes, record.epoch, record.settings["network"]["WIDTH"]) == (
        ["disc", "square", "triangle"],
        2,
        8,
    )
    assert load_config(folder / "config.yaml").TRAIN == load_config(trained).TRAIN

    log = next(folder.glob("tiny_*.log")).read_text()
    metrics = "".join(
        rf"{stage}{kind}=\d+\.\d{{6}},\t"
        for stage in ("RPN", "RCNN")
        for kind in ("Acc", "LogLoss", "L1Loss")
    )
    for line in (
        "training config:{.*",
        rf"Epoch\[1\] Batch \[4\]\tSpeed: \d+\.\d\d samples/sec\tTrain-{metrics}",
        r"Epoch\[0\] Train-RPNAcc=\d\.\d{6}",
        r"Epoch\[0\] Time cost=\d+\.\d{3}",
        r'Saved checkpoint to ".*m-0001\.params"',
        r'Saved optimizer state to ".*m-0001\.states"',
    ):
        assert re.search(rf"^\d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d,\d{{3}} {line}$", log, re.M), line
    assert [row["update"] for row in history(trained)] == [5, 9, 12, 17, 21, 24]
    assert b"train/RCNNLogLoss" in next(folder.glob("tensorboard/events.*")).read_bytes()


@pytest.mark.parametrize(
    ("number", "update"), [(signal.SIGINT, 7), (signal.SIGTERM, 12), (signal.SIGTERM, 15)]
)
def test_a_signal_saves_and_the_resumed_run_ends_bit_for_bit(
    recipe, trained, run, monkeypatch, number, update
):
    rates = before_update(monkeypatch, update, lambda: signal.raise_signal(number))
    result = run("train", "--cfg", recipe)
    assert result.status == 128 + number and f"after {update} updates" in result.err
    assert run("train", "--cfg", recipe, "--resume").status == 0
    assert len(rates) == 24 and ends_like(recipe, trained)
    assert names(recipe) == ["m-0001.params", "m-0002.params"]
    assert [row["update"] for row in history(recipe)] == [5, 9, 12, 17, 21, 24]


def test_kill_9(recipe, trained, run):
    command = [*MXREPRO, "train", "--cfg", recipe, *sets(TRAIN__save_minutes=0)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if "Batch [4]" in line)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    with open(run_folder(recipe) / "metrics.jsonl", "ab") as log:
        log.write(b'{"phase": "tr\0\0\n')
    assert "Resuming from" in run("train", "--cfg", recipe, "--resume").out
    assert ends_like(recipe, trained)


def test_the_yamls_resume_takes_begin_epoch_and_keeps_what_followed(recipe, trained, run):
    run("train", "--cfg", recipe)
    assert (
        run("train", "--cfg", recipe, *sets(TRAIN__RESUME="true", TRAIN__begin_epoch=1)).status == 0
    )
    assert ends_like(recipe, trained)
    assert [path.name for path in run_folder(recipe).glob("replaced-*/*.params")] == [
        "m-0002.params"
    ]


def test_the_originals_run_resumes_past_its_last_drop_with_fresh_momentum(
    recipe, trained, run, monkeypatch
):
    write(run_folder(recipe) / "m-0001.states", pickle.dumps({0: None}, protocol=2))
    write_params(
        run_folder(recipe) / "m-0001.params",
        read_checkpoint(run_folder(trained) / "m-0001.params").arrays,
    )
    rates = before_update(monkeypatch, 0, None)
    schedule = sets(TRAIN__lr_mode="step", TRAIN__lr_step="[0.5, 1.5]", TRAIN__lr=0.001)
    result = run(
        "train", "--cfg", recipe, *schedule, *sets(TRAIN__RESUME="true", TRAIN__begin_epoch=1)
    )
    assert result.status == 0 and "fresh momentum" in result.err
    assert rates == pytest.approx([1e-4] * 6 + [1e-5] * 6)
    assert "Update[19]: Change learning rate to 1.00000e-05" in result.out


def test_an_earlier_run_is_never_overwritten(recipe, trained, run):
    run("train", "--cfg", recipe)
    run("train", "--cfg", recipe, *sets(seed=1)).fails_with("--resume", "--restart")
    run("train", "--cfg", recipe, *sets(TRAIN__begin_epoch=1)).fails_with("begin_epoch", "RESUME")
    run("train", "--cfg", recipe, "--resume", *sets(TRAIN__model_prefix="n")).fails_with(
        "earlier run"
    )
    assert ends_like(recipe, trained)
    assert run("train", "--cfg", recipe, "--restart", *sets(seed=1)).status == 0
    assert not ends_like(recipe, trained)
    assert same_arrays(
        next(run_folder(recipe).glob("replaced-*/m-0002.params")),
        run_folder(trained) / "m-0002.params",
    )


def test_two_runs_cannot_share_a_folder(recipe):
    with files.locked(run_folder(recipe), "training"):
        done = subprocess.run([*MXREPRO, "train", "--cfg", recipe], capture_output=True, text=True)
    assert done.returncode == 1 and "another process is training" in done.stderr


@pytest.mark.parametrize(
    "victim", [".m-0002.params.partial", ".m-0002.states.partial", "metrics.jsonl"]
)
def test_a_full_disk_stops_the_run_and_loses_no_checkpoint(
    recipe, trained, run, monkeypatch, victim
):
    path = run_folder(recipe) / victim

    def fill():
        path.unlink(missing_ok=True)
        path.symlink_to("/dev/full")

    before_update(monkeypatch, 14, fill)
    run("train", "--cfg", recipe).fails_with("No space left on device", run_folder(recipe))
    assert names(recipe) == ["m-0001.params"]
    path.unlink(missing_ok=True)
    assert run("train", "--cfg", recipe, "--resume").status == 0 and ends_like(recipe, trained)


def test_a_failing_loader_stops_the_run_with_its_cause(recipe, run, monkeypatch):
    def broken(self, index):
        raise DataError("x.jpg: gone")

    before_update(monkeypatch, 14, lambda: monkeypatch.setattr(PascalVOC, "__getitem__", broken))
    run("train", "--cfg", recipe).fails_with("x.jpg: gone")
    assert names(recipe) == ["m-0001.params"]


@pytest.mark.parametrize("builtin", [False, True])
def test_nan_stops_the_run_and_is_not_saved(recipe, run, builtin):
    run("train", "--cfg", recipe, *sets(TRAIN__end_epoch=1))
    result = run(
        "train", "--cfg", recipe, "--resume", *sets(TRAIN__lr=1e9, TRAIN__CXX_PROPOSAL=builtin)
    )
    result.fails_with("NaN", "m-0001.params", "lower TRAIN.lr")
    assert names(recipe) == ["m-0001.params"]


def test_a_fault_in_the_test_set_stops_training_before_it_starts(recipe, run, tmp_path):
    ids = write(tmp_path / "held out.txt", "test0000\ngone\n")
    devkit = load_config(recipe).dataset.dataset_path
    result = run(
        "train",
        "--cfg",
        recipe,
        *sets(dataset__test_image_set=ids, dataset__dataset_path=f"{devkit}/VOC2007"),
    )
    result.fails_with("'gone' is missing", "dataset.test_image_set=")
    assert not names(recipe)


def test_validation_keeps_the_best_epoch_and_changes_no_weight(recipe, trained, run, monkeypatch):
    scores = iter([0.4, 0.3, 0.9])
    monkeypatch.setattr(PascalVOC, "score", lambda self, files: {"mAP@0.5": next(scores)})
    validate = sets(dataset__val_image_set="2007_val")
    assert run("train", "--cfg", recipe, *validate).status == 0
    best = run_folder(recipe) / "m-best.params"
    assert ends_like(recipe, trained) and same_arrays(best, best.with_name("m-0001.params"))
    assert [row["values"]["mAP@0.5"] for row in history(recipe) if row["phase"] == "val"] == [
        0.4,
        0.3,
    ]
    run("train", "--cfg", recipe, "--resume", *validate, *sets(TRAIN__end_epoch=3))
    assert same_arrays(best, best.with_name("m-0003.params"))
    run("train", "--cfg", recipe, *validate, *sets(TRAIN__RESUME="true", TRAIN__begin_epoch=2))
    assert same_arrays(best, best.with_name("m-0001.params"))
    monkeypatch.undo()
    assert "m-best.params" in run("test", "--cfg", recipe).out
    run("train", "--cfg", recipe, "--resume", *sets(TRAIN__end_epoch=3))
    assert "m-0003.params" in run("test", "--cfg", recipe).out


def test_four_gpus_on_a_cpu_still_sum_four_pictures(recipe, run):
    result = run("train", "--cfg", recipe, "--set", "gpus='0,1,2,3'")
    assert "running on the CPU" in result.err
    assert "3 updates, with a batch size of 4" in result.out


def test_aspect_groups_are_mixed_through_the_epoch_but_not_within_an_update():
    entries = [Entry(None, index, group=index % 2) for index in range(200)]
    loader = TrainLoader(RFCN(load_config("rfcn/demo", ["gpus=0,1"])), entries)
    order = loader.order(0)
    assert sorted(order.ravel()) == list(range(200)) and not np.array_equal(order, loader.order(1))
    assert (order[:, 0] % 2 == order[:, 1] % 2).all()
    assert 15 < (order[:50, 0] % 2).sum() < 35


@pytest.mark.parametrize(("warmup_step", "warns"), [(1000, True), (9, True), (8, False)])
def test_a_warm_up_that_never_ends_is_told(recipe, run, warmup_step, warns):
    schedule = sets(
        TRAIN__end_epoch=1,
        TRAIN__epoch_updates=8,
        TRAIN__lr_mode="step",
        TRAIN__warmup_step=warmup_step,
    )
    result = run("train", "--cfg", recipe, *schedule)
    assert result.status == 0
    assert ("warning: the run's 8 updates never leave the warm-up" in result.err) == warns
    assert (history(recipe)[-1]["values"]["lr"] < load_config(recipe).TRAIN.lr) == warns


def test_a_deformable_network_trains_without_ohem(shapes, tmp_path):
    """Its last Python operator then reads more in the backward pass than an earlier one."""
    changes = {"symbol": "resnet_v1_18_rfcn_dcn", "TRAIN.ENABLE_OHEM": False}
    started = Started(tiny_recipe(tmp_path, shapes, changes))
    moves, _ = moves_and_metrics(started, updates_of(started, count=1, parts=1), [mx.cpu()])
    assert moves.any()
