"""The libraries, the cards that cannot be used, and the cards that each worker takes."""

import ctypes
import json
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

from mxrepro.core.symbol_backend import SymbolRunner
from mxrepro.mxnet_import import CUDA_LIBRARIES
from tests.gpu import null_cuda
from tests.helpers import ROOT, noise, sets, write

pytestmark = pytest.mark.gpu


def test_every_cuda_library_comes_from_a_wheel():
    loaded = Path("/proc/self/maps").read_text()
    assert all(f"/nvidia/{library}" in loaded for library in CUDA_LIBRARIES)
    (cudnn,) = {line.split()[-1] for line in loaded.splitlines() if line.endswith("libcudnn.so.8")}
    for part in ("ops_infer", "ops_train", "cnn_infer", "cnn_train"):  # cuDNN loads these later.
        ctypes.CDLL(str(Path(cudnn).with_name(f"libcudnn_{part}.so.8")))


@pytest.mark.parametrize(("sm", "flags"), [(90, []), (120, ["--workers=2"])])
def test_a_card_with_no_code_is_refused(null_runtime, recipe, sm, flags):
    result = null_cuda.run("mxrepro", "train", "--cfg", recipe, "--set=gpus=1", *flags, sm=sm)
    result.fails_with("GPU 1", f"capability {sm // 10}.0", "--set gpus=", "export")
    assert "Training on" not in result.out


def test_beside_such_a_card_the_cpu_still_runs(null_runtime, recipe):
    result = null_cuda.run("mxrepro", "train", "--cfg", recipe, "--set=gpus=", sm=90)
    assert result.status == 0 and "Training on cpu(0)" in result.out


def test_an_old_driver_goes_without_fused_kernels(null_runtime, recipe):
    result = null_cuda.run("mxrepro", "train", "--cfg", recipe, "--set=gpus=0", driver=11040)
    assert result.status == 0 and "older than version 520" in result.out + result.err


def test_a_full_card_is_one_line(null_runtime, recipe):
    result = null_cuda.run("mxrepro", "train", "--cfg", recipe, "--set=gpus=0", gb=0)
    result.fails_with("out of memory")


def test_each_worker_takes_only_its_own_cards(null_runtime, recipe, tmp_path):
    log = tmp_path / "used"
    flags = [*sets(gpus="2,3,1", TRAIN__end_epoch=1), "--workers=2"]
    result = null_cuda.run("mxrepro", "train", "--cfg", recipe, *flags, log=log)
    assert result.status == 0, result
    by_process = {}
    for process, card in map(str.split, log.read_text().splitlines()):
        by_process.setdefault(process, set()).add(int(card))
    assert sorted(map(sorted, by_process.values())) == [[1, 2], [3]]


@pytest.mark.parametrize("name", ["mxnet", "yolov3.params"])
def test_stored_files_run_on_a_gpu(run, tmp_path, name):
    source = write(tmp_path / "noise.png", noise())
    model = ROOT / "tests/cli/format1" / name
    result = run("predict", "--model", model, "--set=gpus=0", "--out", tmp_path / "out", source)
    assert result.status == 0 and "no GPU" not in result.out + result.err
    assert json.loads((tmp_path / "out/predictions.jsonl").read_text())["input"] == str(source)


def test_the_graph_of_an_earlier_yolov3_export_runs():
    stored = mx.sym.LeakyReLU(mx.sym.var("data"), slope=0.1)
    with pytest.raises(RuntimeError, match="_Map_base"):
        stored.simple_bind(mx.gpu(), data=(1, 4))
    runner = SymbolRunner(stored, {}, mx.gpu(), ["out"])
    assert runner.forward({"data": np.zeros((1, 4), np.float32)})["out"].shape == (1, 4)
