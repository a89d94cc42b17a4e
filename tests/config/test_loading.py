import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxrepro.config import config_from_settings, dump_config, load_config
from mxrepro.config.loading import flatten, shipped_recipes
from mxrepro.config.schema import schemas
from mxrepro.errors import ConfigError
from tests.helpers import ROOT, VOC_RECIPE, write

HEAD = "symbol: resnet_v1_18_rfcn\n"


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("TRAIN: {lr: 1e-3}", "TRAIN.lr", 0.001),
        ("TRAIN: {lr: '0.01'}", "TRAIN.lr", 0.01),
        ("TRAIN.lr: 5E-4", "TRAIN.lr", 0.0005),
        ("gpus: 0", "gpus", "0"),
        ("gpus: 0, 1", "gpus", "0,1"),
        ("gpus: [0, 1]", "gpus", "0,1"),
        ("gpus:", "gpus", ""),
        ("TRAIN: {lr_step: 4.83}", "TRAIN.lr_step", "4.83"),
        ("TRAIN: {lr_step: [4.5, 6.5]}", "TRAIN.lr_step", "4.5,6.5"),
        ("TRAIN.lr_step: 1,5", "TRAIN.lr_step", "1.0,5.0"),
        ("TRAIN: {<<: {lr: 0.5, wd: 0.1}}", "TRAIN.lr", 0.5),
        ("TRAIN: {lr: 0.2, <<: {lr: 0.5}}", "TRAIN.lr", 0.2),
        ("x-a: &a {lr: 0.3}\nx-b: &b {lr: 0.4}\nTRAIN: {<<: [*a, *b]}", "TRAIN.lr", 0.3),
        ("TRAIN: &t {RPN_MIN_SIZE: 7}\nTEST: {<<: *t}", "TEST.RPN_MIN_SIZE", 7),
        ("TRAIN: {warmup_step: 1e3}", "TRAIN.warmup_step", 1000),
        ("TRAIN: {FLIP: No}", "TRAIN.FLIP", False),
        ("TRAIN:", "TRAIN.FLIP", True),
        ("SCALES: [[480, 800], [600, 1000]]", "SCALES", [(480, 800), (600, 1000)]),
        ("SCALES: (480, 800)", "SCALES", [(480, 800)]),
        ("dataset: {image_set: 2007_2}", "dataset.image_set", "2007_2"),
        ("dataset: {image_set: [2007_a, 2012_b]}", "dataset.image_set", "2007_a+2012_b"),
        (
            "dataset: {classes: [no, 007, 猫, hot  dog]}",
            "dataset.classes",
            ["no", "007", "猫", "hot dog"],
        ),
        ("dataset: {classes: [__background__, a]}", "dataset.NUM_CLASSES", 2),
        ("network: {ANCHOR_SCALES: [4, 8, 16, 32], NUM_ANCHORS: 9}", "network.NUM_ANCHORS", 12),
    ],
)
def test_values_as_people_type_them(tmp_path, text, key, value):
    assert flatten(load_config(write(tmp_path / "a.yaml", HEAD + text)))[key] == value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    text = (HEAD + "\ndataset:\n  classes: [é]\n").replace("\n", "\r\n")
    assert load_config(write(tmp_path / "a.yaml", text.encode(encoding))).dataset.classes == ["é"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("TRAIN: {end_epochs: 3}", "unknown key TRAIN.end_epochs; did you mean TRAIN.end_epoch"),
        ("train: {LR: 1}", "did you mean TRAIN.lr"),
        ("momentum: 0.5", "did you mean TRAIN.momentum"),
        ("TRAIN: {lr: fast}", "TRAIN.lr is 'fast'; give a number"),
        ("TRAIN: {lr: .nan}", "give a number"),
        ("TRAIN: {lr: -1}", "give at least 0"),
        ("TRAIN: {end_epoch: 2.5}", "whole number"),
        ("TRAIN: {END2END: false}", "alternating training"),
        ("TRAIN: 3", "it is a section"),
        ("TRAIN: {model_prefix: ../x}", "a name that a file could have"),
        ("SCALES: 600", "list of 2"),
        ("SCALES: [1000, 600]", "short side first"),
        ("dataset: {NUM_CLASSES: 3}", "list yours in dataset.classes"),
        ("dataset: {classes: [Dog, dog]}", "each class once"),
        ("gpus: 0\ngpus: 1", "line 3: gpus is given twice"),
        ("TRAIN:\n\tlr: 1", "line 3.*indent with spaces"),
        ("base: a.yaml", "circle"),
        ("base: rfcn/demos", "nearest recipe is rfcn/demo"),
        ("TRAIN: {<<: 3}", "give a mapping's alias"),
        ("a: &a {<<: *a}", "past the limit"),
        ("a: &a [*a]", "past the limit"),
        ("a: " + "[" * 3000, "past the limit"),
        ("gpus: !!python/object/apply:os.getcwd [x]", "whole number"),
    ],
)
def test_refusals_name_the_file_and_the_fix(tmp_path, text, message):
    with pytest.raises(ConfigError, match=rf"a\.yaml.*{message}"):
        load_config(write(tmp_path / "a.yaml", HEAD + text))


@pytest.mark.parametrize(
    "text",
    [
        "name: &a " + "x" * 20_000 + "\ndataset.classes: [" + "*a," * 500 + "]",
        "? " + "x" * 20_000 + "\n: {" + "".join(f"k{n}: 1, " for n in range(500)) + "}",
    ],
    ids=["aliased text", "a long key above many"],
)
def test_text_that_would_multiply_is_refused(tmp_path, text):
    with pytest.raises(ConfigError, match="past the limit"):
        load_config(write(tmp_path / "a.yaml", HEAD + text))


def test_a_comma_in_lr_step_is_logged_as_two_epochs(run, recipe):
    result = run("train", "--cfg", recipe, "--set=TRAIN.lr_step=1,5", "--set=TRAIN.end_epoch=0")
    assert "drops after epoch 1 and after epoch 5" in result.out


def test_later_layers_win_and_leave_no_trace(tmp_path):
    write(tmp_path / "parent.yaml", f"base: {VOC_RECIPE}\nTRAIN: {{lr: 0.1, wd: 0.2}}")
    child = write(tmp_path / "lr0.01.yaml", "base: parent.yaml\nTRAIN: {lr: 0.01}\nseed: 1")
    cfg = load_config(child, ["seed=2", "dataset={classes: [a, b]}"])
    assert (cfg.TRAIN.lr, cfg.TRAIN.wd, cfg.TRAIN.end_epoch, cfg.seed) == (0.01, 0.2, 7, 2)
    assert (cfg.name, cfg.dataset.NUM_CLASSES) == ("lr0.01", 3)
    load_config(child).dataset.classes.clear()
    assert len(load_config(child).dataset.classes) == 20


@pytest.mark.parametrize("name", shipped_recipes())
def test_shipped_recipes_survive_dumping(tmp_path, name):
    cfg = load_config(name)
    assert load_config(write(tmp_path / "again.yaml", dump_config(cfg))) == cfg


@given(
    st.sampled_from(sorted(schemas()["rfcn"])), st.text("0123456789.,-e[]{}: 'atrue\0", max_size=12)
)
def test_any_override_is_refused_or_survives_dumping(key, text):
    try:
        cfg = load_config("rfcn/demo", [f"{key}={text}"])
    except ConfigError as error:
        assert str(error).startswith("--set")
    else:
        assert config_from_settings(cfg, "again") == cfg


def test_the_settings_page_is_current():
    page = subprocess.check_output([sys.executable, ROOT / "tools/settings_page.py"], text=True)
    assert page == (ROOT / "docs/settings.md").read_text()
