"""YOLOv3 from Darknet's cfg, names and weights files."""

import shutil

import numpy as np
import pytest

import mxrepro
from mxrepro.api.predicting import open_model
from mxrepro.checkpoint.file import write_checkpoint
from mxrepro.errors import ConfigError, WeightsError
from mxrepro.models.yolov3.cfg_file import format_cfg, parse_cfg, read_cfg
from tests.helpers import noise, sets, write
from tests.tiny import DARKNET_CFG, gluon_recipe


@pytest.mark.parametrize(
    "text",
    [
        DARKNET_CFG.upper(),
        "\ufeff" + DARKNET_CFG.replace("\n", "\r\n\r\n"),
        DARKNET_CFG.replace("=", " = "),
        f"My net\n; a\n{DARKNET_CFG}".replace("=2\n", "=2 # two\n"),
    ],
)
def test_cfg_files_as_people_save_them(tmp_path, text):
    network = read_cfg(write(tmp_path / "x.cfg", text))
    assert (network.size, network.classes, network.layers[3].anchors) == ([64, 32], 2, (30, 20))
    assert [(x.filters, x.size, x.stride) for x in network.layers[:3]] == [
        (4, 3, 1),
        (0, 2, 2),
        (7, 1, 1),
    ]
    assert parse_cfg(enumerate(format_cfg(network).splitlines()), "again") == network


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[maxpool]", "[reorg3d]", r"line 10: \[reorg3d\] is an unknown layer"),
        ("leaky", "selu", "unknown activation selu"),
        ("mask=1", "mask=1\nnew_coords=1", "unknown option new_coords"),
        ("mask=1", "mask=1\nnms_kind=diuonms", "unknown nms_kind diuonms"),
        ("mask=1", "mask=1\nbeta_nms=0,6", "one number above 0"),
        ("[maxpool]\nsize=2\nstride=2", "[route]\nlayers=-1\ngroups=3", "cannot split 4 inputs"),
        ("[maxpool]\nsize=2\nstride=2", "[route]\nlayers=-1\ngroups=2\ngroup_id=2", "from 0 to 1"),
        ("pad=1", "pad=1\ndilation=2", "unknown option dilation"),
        ("filters=7", "filters=8", "filters=7"),
        ("filters=4", "filters=four", "filters=four"),
        ("filters=4", "filters=4\ngroups=2", "cannot split 3 inputs"),
        ("[maxpool]\nsize=2\nstride=2", "[route]\nlayers=5", "earlier layer"),
        (
            "[convolutional]\nfilters=7",
            "[shortcut]\nfrom=0\n[convolutional]\nfilters=7",
            "different shapes",
        ),
        ("mask=1", "mask=2", "mask"),
        ("[net]", "", r"is not \[net\]"),
    ],
)
def test_broken_cfg_files(tmp_path, old, new, cause):
    with pytest.raises(ConfigError, match=cause):
        read_cfg(write(tmp_path / "x.cfg", DARKNET_CFG.replace(old, new)))


@pytest.fixture
def darknet_files(tmp_path):
    """The network has 4 × 4 + 108 + 7 + 28 = 159 values."""
    write(tmp_path / "x.cfg", DARKNET_CFG)
    write(tmp_path / "x.names", "\ufeffhot dog\r\n\r\ncat\r\n")
    return write(
        tmp_path / "x_final.weights",
        np.array([0, 1, 0, 5], "<i4").tobytes() + np.ones(159, "<f4").tobytes(),
    )


def test_weights_find_their_cfg_and_names(darknet_files):
    predictor = mxrepro.load(darknet_files)
    assert predictor.classes[1:] == ["hot dog", "cat"] and predictor.model.size == [64, 32]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("x_final.weights", lambda b: b[:-4], "holds 158 values"),
        ("x_final.weights", lambda b: b + bytes(4), "needs 159"),
        ("x_final.weights", lambda b: b[:-1], "cut short"),
        ("x_final.weights", lambda b: b"", "cut short"),
        ("x_final.weights", lambda b: b"<html>" * 100, "not Darknet weights"),
        ("x.names", lambda b: b + b"third", "has 3 names"),
        ("x.names", None, "name them"),
        ("x.cfg", None, "x_final.cfg"),
    ],
)
def test_mismatched_darknet_files(darknet_files, run, name, change, cause):
    folder, path = darknet_files.parent, darknet_files.with_name(name)
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    run("predict", "--model", darknet_files, "--out", folder / "out", folder).fails_with(cause)


@pytest.mark.parametrize(
    ("old", "new", "version", "resize", "logged"),
    [
        ("", "", 0, "letterbox", "the original Darknet"),
        ("mask=1", "mask=1\nscale_x_y=1", 0, "letterbox", "the original Darknet"),
        ("mask=1", "mask=1\nscale_x_y=1.05", 0, "stretch", "cfg is of AlexeyAB's"),
        ("mask=1", "mask=1\niou_loss=ciou", 0, "stretch", "cfg is of AlexeyAB's"),
        ("leaky", "mish", 0, "stretch", "cfg is of AlexeyAB's"),
        ("[net]", "[net]\nmosaic=1", 0, "stretch", "cfg is of AlexeyAB's"),
        ("[net]", "[net]\nletter_box=0", 0, "stretch", "cfg is of AlexeyAB's"),
        ("[net]", "[net]\nmosaic=1\nletter_box=1", 5, "letterbox", "has letter_box=1"),
        ("", "", 5, "stretch", "header is of AlexeyAB's"),
    ],
)
def test_the_fork_decides_the_resize(darknet_files, run, old, new, version, resize, logged):
    folder = darknet_files.parent
    write(folder / "x.cfg", DARKNET_CFG.replace(old, new))
    header = np.array([0, 2, version, 0, 0], "<i4")
    write(darknet_files, header.tobytes() + np.ones(159, "<f4").tobytes())
    model = mxrepro.load(darknet_files).model
    place = model.test_inputs(model.read(noise(32, 32)))["place"]
    assert place.tolist() == {"stretch": [0, 0, 64, 32], "letterbox": [16, 0, 32, 32]}[resize]
    image = write(folder / "a.png", noise())
    result = run("predict", "--model", darknet_files, "--out", folder / "out", image)
    assert logged in result.out + result.err


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("", 1),
        ("nms_kind=default\nbeta_nms=0.6", 1),
        ("nms_kind=greedynms\nbeta_nms=1", 2),
        ("nms_kind=diounms", 2),
        ("nms_kind=diounms\nbeta_nms=1", 1),
    ],
)
def test_nms_kind_is_honoured(darknet_files, options, kept):
    """Two 30×20 boxes lie 10 pixels apart: IoU is 0.5, and d²/c² is 100 / (40² + 20²) = 0.05.

    0.5 - 0.05 is above the threshold of 0.4, and 0.5 - 0.05 ** 0.6 = 0.334 is below it.
    """
    write(darknet_files.with_name("x.cfg"), DARKNET_CFG + options)
    model = mxrepro.load(darknet_files, overrides={"TEST.NMS": 0.4}).model
    values = np.zeros((1, 16 * 32, 7), "f")
    values[..., 4] = -20
    values[0, [8 * 32 + 10, 8 * 32 + 15], 4:] = 5, 5, -20
    sample = model.read(noise(64, 32))
    assert len(model.decode({"slots": values}, model.test_inputs(sample), sample)) == kept


@pytest.mark.parametrize("resize", ["letterbox", "stretch"])
@pytest.mark.parametrize("beta", [0, 0.8])
def test_a_darknet_export_keeps_its_resize_and_nms(darknet_files, run, tmp_path, resize, beta):
    command = "export", "--model", darknet_files, "--format=darknet", "--out", tmp_path / "out"
    assert run(*command, *sets(TEST__RESIZE=resize, TEST__DIOU_BETA=beta)).status == 0
    test = mxrepro.load(tmp_path / "out/x_final.weights").model.cfg.TEST
    assert (resize, beta) == (test.RESIZE, test.DIOU_BETA)


def test_a_stored_checkpoint_keeps_its_resize_and_nms(darknet_files):
    """It was trained from a cfg of the fork, before `nms_kind` was honoured."""
    _, weights = open_model(darknet_files)
    cfg_file = write(darknet_files.with_name("x.cfg"), DARKNET_CFG + "nms_kind=greedynms")
    weights.record.settings["network"]["CFG"] = str(cfg_file)
    del weights.record.settings["TEST"]["DIOU_BETA"]
    stored = darknet_files.with_name("old-0001.params")
    write_checkpoint(stored, weights.arrays, weights.record)
    test = mxrepro.load(stored).model.cfg.TEST
    assert (test.RESIZE, test.DIOU_BETA) == ("letterbox", 0)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("# my classes\nhot dog\n\ncat\n", ["hot dog", "cat"]),
        ("#\n$\n", ["#", "$"]),
        ("dont_show\ndont_show\n", ["dont_show", "dont_show (2)"]),
        ("Crane\ncrane\n", ["Crane", "crane (2)"]),
    ],
)
def test_comments_and_repeats_in_a_names_file(darknet_files, text, names):
    write(darknet_files.with_name("x.names"), text)
    assert mxrepro.load(darknet_files).classes[1:] == names


def test_a_run_outlives_its_cfg_file(generated, run, tmp_path):
    cfg_file = write(tmp_path / "gone/x.cfg", DARKNET_CFG)
    recipe = gluon_recipe(
        tmp_path, generated, "yolov3", network__CFG=str(cfg_file), TRAIN__end_epoch=1
    )
    assert run("train", "--cfg", recipe).status == 0
    shutil.rmtree(cfg_file.parent)
    assert run("test", "--cfg", recipe).status == 0
    export = "export", "--model", tmp_path / "out/tiny", "--format=darknet", "--out", tmp_path / "x"
    assert run(*export).status == 0
    assert (tmp_path / "x/tiny.names").read_text() == "disc\nsquare\ntriangle\n"
    run(*export).fails_with("exists already")


def test_the_same_names_in_another_order_are_refused(darknet_files):
    with pytest.raises(WeightsError, match="another order"):
        mxrepro.load(darknet_files, overrides={"dataset.classes": ["Cat", "hot dog"]})


def test_init_for_a_darknet_network(darknet_files, generated, run, tmp_path):
    command = "init", generated / "yolov3", "--model=yolov3", "--out", tmp_path / "my.yaml"
    run(*command, "--set=TEST.SIZE=100").fails_with("multiples of 32")
    assert (
        run(
            *command, *sets(network__CFG=tmp_path / "x.cfg", network__pretrained=darknet_files)
        ).status
        == 0
    )
    assert "ready to train" in run("check", "--cfg", tmp_path / "my.yaml").out
