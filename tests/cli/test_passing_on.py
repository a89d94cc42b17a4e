"""Checkpoints, exports and reports are true, and hold no path of the machine that made them."""

import json
import shutil
import zlib

import pytest

from mxrepro.utils.private_paths import without_folders, without_private_paths
from tests.cli.projects import MODELS, Project, page_text
from tests.helpers import ROOT, noise, sets, voc_xml, write

STORED = ROOT / "tests/cli/format1"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/ana/lists/val.txt", "val.txt"),
        ("~/val.txt", "val.txt"),
        ("../ana/model/resnet", "resnet"),
        ("/home/ana/c++/a.txt+/home/ana/b.txt", "a.txt+b.txt"),
        ("/home/ana/a.txt + lists/b.txt", "a.txt+lists/b.txt"),
        ("train+/home/ana/b.json", "train+b.json"),
        ("2007_trainval+2012_trainval", "2007_trainval+2012_trainval"),
        ("timm/resnet18.tv_in1k", "timm/resnet18.tv_in1k"),
    ],
)
def test_a_private_path_keeps_only_its_file_name(text, expected):
    assert without_folders(text) == expected


def test_a_private_folder_keeps_nothing():
    settings = {"output_path": "/home/ana", "dataset": {"dataset_path": "./data", "classes": ["/"]}}
    assert without_private_paths(settings) == settings | {"output_path": "(not stored)"}


@pytest.mark.parametrize("model", MODELS)
def test_no_path_is_passed_on(model, run, tmp_path):
    project = Project(tmp_path / "ana_secret", model, run)
    project.train(name="first")
    first = project.folder / "out/first" / project.train_set / "m-0001.params"
    settings = {"network__pretrained": first}
    if model in ("rfcn", "yolov3"):
        settings["dataset__dataset_path"] = project.data / "VOC2007"
    for key, name in (("image_set", "train"), ("val_image_set", "val"), ("test_image_set", "test")):
        ids = project.open(project.train_set.replace("train", name)).ids
        settings[f"dataset__{key}"] = write(project.folder / f"{name}.txt", "\n".join(ids))
    assert project.train(**settings).status == 0
    assert project.test().status == 0
    export = project.root / "export"
    int8 = [] if model == "pointgnn" else ["--int8", "--max-loss=1"]
    assert (
        run("export", "--model", project.root, "--format=onnx", *int8, "--out", export).status == 0
    )
    assert run("test", "--model", export).status == 0

    files = [*project.root.glob("train/m-0*"), *project.root.glob("train/m-best*")]
    files += [*export.iterdir(), *project.root.glob("test*/report.html")]
    files += project.root.glob("test*/*.json")
    assert len(files) >= 11
    assert [path for path in files if b"ana_secret" in path.read_bytes()] == []


def test_weights_far_from_their_run_ask_where_the_data_is(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path / "project", "rfcn", run)
    project.train(output_path=project.folder / "output")  # Where `init` puts it.
    export = project.folder / "exported"
    run("export", "--model", project.folder / "output/tiny", "--format=mxnet", "--out", export)
    assert run("test", "--model", export).status == 0
    assert (project.folder / "output/tiny/2007_test-exported/scores.json").exists()

    far = shutil.move(export, tmp_path / "far")
    run("test", "--model", far).fails_with("--cfg", "--set dataset.dataset_path=DIR")
    assert run("test", "--model", far, *sets(dataset__dataset_path=project.data)).status == 0
    assert (tmp_path / "output/tiny/2007_test-far/scores.json").exists()
    shutil.rmtree(project.data)
    assert run("report", project.folder / "output/tiny").status == 0
    assert str(tmp_path) not in (tmp_path / "report.html").read_text()


def test_findings_of_format_1_lose_their_paths(run, tmp_path):
    whole = json.loads((STORED / "test/findings.json").read_text())
    findings = whole["findings"]
    findings["settings"]["dataset.dataset_path"] = "/home/ana_secret/data"
    findings["training"] = {"mAP on /home/ana_secret/val.txt": [[1, 2], [0, 1]]}
    findings |= {"checkpoint": "/home/ana_secret/a.params", "set": "/home/ana_secret/test.txt"}
    whole["crc32"] = zlib.crc32(json.dumps(findings).encode())
    folder = write(tmp_path / "test/findings.json", json.dumps(whole)).parent
    assert run("report", folder, "--out", tmp_path / "a.html").status == 0
    page = (tmp_path / "a.html").read_text()
    assert "ana_secret" not in page and "mAP on val.txt" in page


@pytest.mark.parametrize("model", MODELS)
def test_an_edited_recipe_does_not_change_how_the_weights_were_trained(model, run, tmp_path):
    project = Project(tmp_path, model, run)
    project.train(TRAIN__lr=0.000123)
    edited = "--cfg", project.recipe, *sets(TRAIN__lr=0.777, seed=5, network__pretrained="other")
    assert project.test(*edited).status == 0
    page = page_text(project.results / "report.html")
    assert "TRAIN.lr0.000123" in page and "TRAIN.end_epoch1 " in page and "seed0 " in page
    run("export", "--model", project.root, *edited, "--format=mxnet", "--out", tmp_path / "export")
    settings = json.loads((tmp_path / "export/export.json").read_text())["settings"]
    assert (settings["TRAIN"]["lr"], settings["TRAIN"]["end_epoch"]) == (0.000123, 1)
    assert (settings["seed"], settings["network"]["pretrained"]) == (0, "random")


def test_a_setting_of_both_training_and_testing_shows_both_values(run, tmp_path):
    project = Project(tmp_path, "saliency", run)
    project.train(SIZE=64)
    export = project.root / "export"
    run("export", "--model", project.root, "--set=SIZE=96", "--format=mxnet", "--out", export)
    about = json.loads((export / "export.json").read_text())
    assert (about["settings"]["SIZE"], about["trained_with"]) == (96, {"SIZE": 64})
    run("report", export, "--out", tmp_path / "a.html")
    assert "SIZE96 (trained with 64)" in page_text(tmp_path / "a.html")


def test_control_characters_reach_no_terminal_or_log(run, tmp_path):
    name = "cat\x9b2J\x7f"
    for stem in "ab":
        write(tmp_path / f"data/{stem}.png", noise(seed=ord(stem)))
        write(tmp_path / f"data/{stem}.xml", voc_xml((name, (5, 5, 30, 30))))
    flags = sets(
        output_path=tmp_path,
        dataset__dataset_path=tmp_path / "data",
        dataset__classes=json.dumps([name, "\x1b]0;title\x07dog"]),
        dataset__image_set=write(tmp_path / "train.txt", "a"),
        dataset__test_image_set=write(tmp_path / "test.txt", "b"),
        TRAIN__end_epoch=1,
        network__WIDTH=4,
    )
    results = [run(command, "--cfg", "rfcn/demo", *flags) for command in ("check", "train-test")]
    assert [result.status for result in results] == [0, 0]
    results.append(run("test", "--model", tmp_path / "\x1b[31m"))
    printed = [result.out + result.err for result in results]
    printed += [path.read_text() for path in tmp_path.rglob("*.log")]
    assert "AP for cat\\x9b2J\\x7f" in printed[1] and "\\x1b[31m" in printed[2]
    assert not set("".join(printed)) & set("\x1b\x07\x9b\x7f")
