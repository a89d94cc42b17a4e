"""Networks, models and data readers in a user's own file, with no edit to the package."""

import json
import re
import sys

import mxnet as mx
import pytest

import mxrepro
from mxrepro.checkpoint.file import read_checkpoint
from mxrepro.checkpoint.settings import stored_config
from mxrepro.config import load_config
from mxrepro.config.schema import Setting
from mxrepro.core.gluon_backend import GluonModel
from mxrepro.dataset import open_set
from mxrepro.dataset.synthetic.blobs import write_blobs
from mxrepro.errors import ConfigError, WeightsError
from mxrepro.models import model_class
from mxrepro.models.rfcn.model import RFCN
from mxrepro.models.saliency.model import MLMSNet
from mxrepro.registry import USER_READERS, USER_SYMBOLS
from mxrepro.symbols.resnet_v1_101_rfcn import resnet_v1_18_rfcn
from tests.helpers import ROOT, noise, run_folder, sets, write

# The manual's two examples: a network, and a data reader.
NETWORK, READER = re.findall(
    r"^```python\n(.*?)^```", (ROOT / "docs/adding-a-model.md").read_text(), re.S | re.M
)


def forget_classes():
    USER_SYMBOLS.clear()
    USER_READERS.clear()
    for name in ("toy", "my_net", "my_data"):
        sys.modules.pop(name, None)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    forget_classes()


def test_a_sixth_model_gets_every_command(run, tmp_path):
    write_blobs(tmp_path / "blobs", {"train": 8, "test": 3})
    write(tmp_path / "a.png", noise())
    for command in [
        "init blobs --model toy --out my.yaml --set custom.WIDTH=6",
        "check --cfg my.yaml",
        "train-test --cfg my.yaml",
        "export --model output/my --format onnx --out exported",
        "predict --model exported a.png",
        "report output/my exported",
    ]:
        result = run(*command.split(), "--import", ROOT / "tests/models/toy.py")
        assert result.status == 0, result
    log = (tmp_path / "output/my/train/metrics.jsonl").read_text().splitlines()
    first, *_, last = (json.loads(line)["values"]["MaskLoss"] for line in log)
    assert last < 0.7 * first and (tmp_path / "output/predictions/a_pred.jpg").exists()
    assert "MaskLoss" in (tmp_path / "report.html").read_text()
    weights = read_checkpoint(tmp_path / "output/my/train/model-0012.params")
    assert weights.arrays["arg:0.weight"].shape == (6, 3, 3, 3)

    forget_classes()
    for model in ("output/my", "exported"):
        run("predict", "--model", model, "a.png").fails_with("'Toy'", "--import FILE")
    run("train", "--cfg", "my.yaml").fails_with("'Toy'", "--import FILE")


def test_minutes_need_a_number_of_epochs(run, tmp_path):
    write_blobs(tmp_path / "blobs", {"train": 2, "test": 1})
    command = "init blobs --model toy --out my.yaml --minutes 1 --set TRAIN.end_epoch=0"
    result = run(*command.split(), "--import", ROOT / "tests/models/toy.py")
    result.fails_with("--minutes", "--set TRAIN.end_epoch=N")
    assert not (tmp_path / "my.yaml").exists()


def test_a_subclass_of_a_network_trains_on_workers_and_keeps_its_settings(run, recipe, tmp_path):
    own = ["--import", write(tmp_path / "my_net.py", NETWORK)]
    changes = sets(symbol="wide_rfcn", custom__CHANNELS=12, TRAIN__end_epoch=1)
    result = run("train", "--cfg", recipe, *own, *changes, "--workers=1")
    assert result.status == 0, result
    weights = read_checkpoint(run_folder(recipe) / "m-0001.params")
    assert weights.arrays["arg:context_weight"].shape == (12, 64, 3, 3)
    assert mxrepro.load(weights.path).model.cfg.custom.CHANNELS == 12
    with pytest.raises(WeightsError, match=r"custom\.CHANNELS 12, not 5"):
        mxrepro.load(weights.path, overrides={"custom.CHANNELS": 5})


def test_a_data_reader_is_found_by_init(run, tmp_path):
    for number in range(5):
        write(tmp_path / f"photos/{number}.png", noise(seed=number))
        write(tmp_path / f"photos/{number}.boxes", f"cat 10 5 40 {30 + number}\n")
    own = ["--import", write(tmp_path / "my_data.py", READER)]
    assert run("init", "photos", "--out", "my.yaml", *own).status == 0
    cfg = load_config("my.yaml")
    assert (cfg.dataset.dataset, cfg.dataset.classes) == ("BoxRows", ["cat"])
    assert open_set(cfg, ".").truth(3).xyxy.tolist() == [[10, 5, 39, 32]]
    forget_classes()
    run("check", "--cfg", "my.yaml").fails_with("BoxRows", "--import FILE")


def test_subclasses_of_our_models_start_from_their_parents_checkpoints():
    mxrepro.register(type("MyDetector", (RFCN,), {"network": resnet_v1_18_rfcn}))
    mxrepro.register(type("MySaliency", (MLMSNet,), {}))
    for symbol, file in {"MyDetector": "m-0001", "MySaliency": "saliency"}.items():
        parent = read_checkpoint(ROOT / f"tests/cli/format1/{file}.params")
        cfg = stored_config(parent, {"symbol": symbol, "network.pretrained": str(parent.path)})
        model, first = model_class(symbol).start(cfg)
        assert type(model).__name__ == symbol
        assert all((first[key] == parent.arrays[key]).all() for key in first)


def test_declared_settings_have_types_and_catch_typos():
    @mxrepro.register
    class Mine(MLMSNet):
        custom = {"RATE": 0.5, "SIDES": [1, 2], "STEPS": Setting(3, "int", min=1)}  # noqa: RUF012

    cfg = load_config("saliency/demo", ["symbol=mine", "custom.RATE=1e-3", "custom.SIDES=[4]"])
    assert cfg.symbol == "Mine" and cfg.custom == {"RATE": 0.001, "SIDES": [4], "STEPS": 3}
    for override, message in {"RAT=1": "did you mean custom.RATE", "STEPS=0": "at least 1"}.items():
        with pytest.raises(ConfigError, match=message):
            load_config("saliency/demo", ["symbol=mine", f"custom.{override}"])
    with pytest.raises(ConfigError, match="for a registered class"):
        load_config("saliency/demo", ["custom.RATE=1"])


@pytest.mark.parametrize(
    ("written", "value"),
    [("3", 3), ("1e-4", 1e-4), ("-.5", -0.5), ("True", True), ("007", "007"), ("[1, a]", [1, "a"])],
)
def test_a_class_that_declares_nothing_takes_values_as_they_are_written(written, value):
    mxrepro.register(type("mine", (resnet_v1_18_rfcn,), {}))
    found = load_config("rfcn/demo", ["symbol=mine", f"custom.key={written}"]).custom.key
    assert found == value and type(found) is type(value)


@pytest.mark.parametrize(
    ("cls", "message"),
    [
        (print, "is not a class"),
        (mx.gluon.nn.Dense, "is no network, model or data reader"),
        (type("resnet_v1_50_RFCN", (resnet_v1_18_rfcn,), {}), "has that name already"),
        (type("Mine", (RFCN,), {}), "names no network"),
        (type("Half", (GluonModel,), {}), "lacks decode, draw, graph"),
        (type("mine", (resnet_v1_18_rfcn,), {"custom": {"a": {1}}}), r"custom\['a'\]"),
    ],
)
def test_what_cannot_be_registered_is_refused(cls, message):
    with pytest.raises(ConfigError, match=message):
        mxrepro.register(cls)


def test_an_error_in_the_imported_file_is_one_line(run, tmp_path):
    run("check", "--import", "none.py").fails_with("none.py", "no such")
    write(tmp_path / "my_net.py", "import os\nos.nothing()\n")
    run("check", "--import", "my_net.py").fails_with("my_net.py, line 2", "AttributeError")
