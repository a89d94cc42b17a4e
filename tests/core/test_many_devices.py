"""Several devices and several workers. All addresses are this machine's loopback."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

from mxrepro.api import launching
from mxrepro.checkpoint.file import read_checkpoint
from mxrepro.core.loader import TrainLoader
from mxrepro.core.team import Team
from mxrepro.utils import runtime
from tests.helpers import MXREPRO, sets, tiny_recipe, write
from tests.tiny import TINY, Started, gluon_recipe

FOUR_PICTURES = sets(gpus="0,1", TRAIN__BATCH_IMAGES=2)


def two_contexts(monkeypatch):
    monkeypatch.setattr(runtime, "devices", lambda gpus: [mx.cpu(0), mx.cpu(1)])


def newest(folder, name):
    return max(folder.glob(f"out/{name}/*train/m-????.params"))


def assert_close(first, second):
    a, b = (read_checkpoint(path).arrays for path in (first, second))
    assert a.keys() == b.keys()
    for key in a:
        np.testing.assert_allclose(a[key], b[key], 0, 1e-5, err_msg=key)


@pytest.mark.parametrize("model", ["rfcn", "yolov3"])
def test_one_device_two_devices_and_two_workers_agree(
    model, shapes, generated, run, tmp_path, monkeypatch
):
    if model == "rfcn":
        recipe, flags = tiny_recipe(tmp_path, shapes), FOUR_PICTURES
    else:
        frozen = {"network__FIXED_PARAMS": ["bn"], "TRAIN__optimizer": "sgd", "TRAIN__lr": 1e-5}
        recipe, flags = gluon_recipe(tmp_path, generated, model, TRAIN__BATCH_PARTS=3, **frozen), []
    command = "train", "--cfg", recipe, *flags
    assert run(*command, "--set=name=one").status == 0
    assert run(*command, "--set=name=workers", "--workers=2").status == 0
    two_contexts(monkeypatch)
    assert run(*command, "--set=name=devices").status == 0
    last = newest(tmp_path, "one")
    for name in ("devices", "workers"):
        assert_close(last, newest(tmp_path, name))
    with pytest.raises(AssertionError):  # The last epoch alone moves them by more.
        assert_close(last, sorted(last.parent.glob("m-????.params"))[-2])
    assert len(list(newest(tmp_path, "workers").parent.glob("*.log"))) == 1


@pytest.mark.parametrize("model", ["rfcn", *TINY])
def test_two_devices_train_and_score_as_one(model, shapes, generated, run, tmp_path, monkeypatch):
    recipe = (
        tiny_recipe(tmp_path, shapes)
        if model == "rfcn"
        else gluon_recipe(tmp_path, generated, model, TRAIN__BATCH_PARTS=2)
    )
    flags = "--cfg", recipe, *sets(gpus="0,1", TRAIN__end_epoch=2), "--json", "--vis"
    with monkeypatch.context() as patch:
        two_contexts(patch)
        both = json.loads(run("train-test", *flags).out)
    drawn = {path: path.read_bytes() for path in tmp_path.rglob("vis/*.jpg")}
    assert json.loads(run("test", *flags).out) == both
    assert len(drawn) == 3 and drawn == {path: path.read_bytes() for path in drawn}


@pytest.mark.parametrize(("parts", "workers"), [(3, 2), (1, 3)])
def test_workers_load_each_sample_once(generated, tmp_path, parts, workers):
    changes = {"TRAIN__BATCH_PARTS": parts, "TRAIN__BATCH_IMAGES": 1, "TRAIN__epoch_updates": 0}
    started, seen = Started(gluon_recipe(tmp_path, generated, "pointgnn", **changes)), []
    started.model.train_inputs = lambda entries, *_: [entry.sample for entry in entries]
    for rank in range(workers):
        team = Team()
        team.rank, team.size = rank, workers
        own = [
            n
            for shards in TrainLoader(started.model, started.entries, team).epoch(0)
            for (n,) in shards
        ]
        assert own
        seen += own
    assert sorted(seen) == list(range(6))


def members(supervisor):
    """Return the process ids of a supervisor's children, by name."""
    ids = Path(f"/proc/{supervisor.pid}/task/{supervisor.pid}/children").read_text().split()
    return {Path(f"/proc/{n}/cmdline").read_text().split("\0")[3]: int(n) for n in ids}


def alive(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def listening(process_id):
    """Return the addresses, in the kernel's hexadecimal, at which a process listens."""
    own = {os.readlink(fd) for fd in Path(f"/proc/{process_id}/fd").iterdir() if fd.exists()}
    rows = (
        line.split()
        for table in Path("/proc/net").glob("tcp*")
        for line in table.read_text().splitlines()
    )
    return {
        row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own
    }


@contextmanager
def started(*command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*MXREPRO, *map(str, command)], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_a_save(process):
    next(line for line in process.stdout if "Saved checkpoint" in line)


def test_a_killed_worker_stops_all_and_the_run_resumes(recipe, run, tmp_path):
    command = "train", "--cfg", recipe, *sets(gpus="0,1", TRAIN__end_epoch=6)
    with started(*command, "--workers=2") as supervisor:
        wait_for_a_save(supervisor)
        children = members(supervisor)
        addresses = [listening(child) for child in children.values()]
        os.kill(children["worker 1"], signal.SIGKILL)
        errors = supervisor.communicate(timeout=30)[1]
    assert addresses == [{"0100007F"}] * 4 and not any(map(alive, children.values()))
    assert (
        supervisor.returncode == 1 and "worker 1 was killed by SIGKILL" in errors.splitlines()[-1]
    )
    assert newest(tmp_path, "tiny").name != "m-0006.params"
    assert run(*command, "--workers=2", "--resume").status == 0
    assert run(*command, "--set=name=whole").status == 0
    assert_close(newest(tmp_path, "tiny"), newest(tmp_path, "whole"))


def test_a_workers_fault_is_one_line(recipe, run):
    run("train", "--cfg", recipe, "--workers=2", "--set=dataset.image_set=nothing").fails_with(
        "no image set"
    )


@pytest.mark.parametrize(
    "flags", [["--hosts=2"], ["--master=127.0.0.1:9"], ["--hosts=2", "--master=127.0.0.1"]]
)
def test_flags_that_make_no_layout(recipe, run, flags):
    run("train", "--cfg", recipe, "--workers=1", *flags).fails_with("--master")


def test_a_silent_host_is_a_fault_and_an_old_note_is_none(tmp_path, monkeypatch):
    write(tmp_path / ".host1", "1 an earlier run's error")
    monkeypatch.setattr(launching, "SILENCE_SECONDS", -1)
    first, second = (
        launching._Hosts(tmp_path, launching.Layout(1, 2, rank, "x:1")) for rank in (0, 1)
    )
    assert not list(first.errors())
    second.tell("running")
    assert not list(first.errors()) and "host 1 gives no heartbeat" in next(first.errors())


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_to_the_supervisor_leaves_nothing_running(recipe, number):
    with started(
        "train", "--cfg", recipe, "--workers=2", *sets(TRAIN__end_epoch=500)
    ) as supervisor:
        wait_for_a_save(supervisor)
        children = members(supervisor).values()
        supervisor.send_signal(number)
        errors = supervisor.communicate(timeout=30)[1]
    time.sleep(1)
    assert not any(map(alive, children))
    assert (supervisor.returncode, "go on with --resume" in errors) == (
        (130, True) if number == signal.SIGINT else (-9, False)
    )


@pytest.mark.slow
def test_two_hosts_stop_together_and_resume(recipe, run, tmp_path):
    def hosts():
        with socket.create_server(("127.0.0.1", 0)) as free:
            layout = "--workers=1", "--hosts=2", f"--master=127.0.0.1:{free.getsockname()[1]}"
        return [started(*command, "--resume", *layout, f"--host-rank={rank}") for rank in (0, 1)]

    command = "train", "--cfg", recipe, *sets(gpus="0,1", TRAIN__end_epoch=12)
    one, two = hosts()
    with one as first, two as second:
        while not list(tmp_path.glob("out/tiny/*/m-0001.params")):
            assert first.poll() is None and second.poll() is None
            time.sleep(0.05)
        second.kill()
        assert "host 1 gives no heartbeat" in first.communicate(timeout=30)[1]
    one, two = hosts()
    with one as first, two as second:
        assert (first.wait(timeout=300), second.wait(timeout=30)) == (0, 0)
    assert run(*command, "--set=name=whole").status == 0
    assert_close(newest(tmp_path, "tiny"), newest(tmp_path, "whole"))
