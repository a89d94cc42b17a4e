import json
import re
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest

import mxrepro
from mxrepro.checkpoint.file import read_checkpoint
from mxrepro.errors import DataError
from mxrepro.utils.params_file import write_params
from tests.helpers import (
    LEGACY_YAML,
    ROOT,
    noise,
    run_folder,
    save_turned,
    sets,
    tiny_recipe,
    voc_xml,
    write,
)


def script(name, *arguments):
    command = [sys.executable, ROOT / "experiments/rfcn" / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def lines(folder):
    return [json.loads(line) for line in (folder / "predictions.jsonl").read_text().splitlines()]


def test_the_originals_scripts_and_flags(recipe, shapes, run):
    out = script(
        "rfcn_end2end_train_test.py", "--cfg", recipe, "--frequent", "3", "--ignore_cache"
    ).stdout
    assert "Epoch[1] Batch [3]\t" in out and "filtered 0 roidb entries: 12 -> 12" in out
    assert re.search(r"^testing 3/3 data \d\.\d{4}s net \d\.\d{4}s post \d\.\d{4}s$", out, re.M)
    folder = run_folder(recipe).with_name("2007_test")
    assert "Mean AP@0.7 = " in next(run_folder(recipe).glob("*.log")).read_text()
    assert not list(folder.glob("*.log"))

    scores = json.loads(script("test.py", "--cfg", recipe, "--json", "--vis", "--shuffle").stdout)
    assert f"Mean AP@0.5 = {scores['mAP@0.5']:.4f}" in out and len(scores) == 11
    assert len(list(folder.glob("vis/*.jpg"))) == 3 and len(list(folder.glob("tiny_*.log"))) == 1
    assert (folder / "results/VOC2007/Main/comp4_det_test_disc.txt").stat().st_size
    rescored = run("score", "voc", "--truth", shapes, "--results", folder, "--json")
    assert json.loads(rescored.out).items() <= scores.items()

    script("rfcn_test.py", "--cfg", recipe, "--thresh", "0.999")
    assert not (folder / "results/VOC2007/Main/comp4_det_test_disc.txt").stat().st_size
    assert "Resuming" in script("train_end2end.py", "--cfg", recipe, "--resume").stdout


def test_the_originals_yaml_trains_and_tests(shared, shapes, run, tmp_path):
    small = sets(
        output_path=tmp_path,
        SCALES="[64, 96]",
        network__WIDTH=4,
        network__pretrained="random",
        network__ANCHOR_SCALES="[1, 2, 3]",
        dataset__dataset_path=shapes,
        dataset__image_set="2007_val+2007_train",
        dataset__classes="[disc, square, triangle]",
        TRAIN__end_epoch=1,
    )
    cfg = shared / LEGACY_YAML
    run("train-test", "--cfg", cfg, *small).fails_with("TEST.test_epoch is 7")
    result = run("train-test", "--cfg", cfg, *small, *sets(TEST__test_epoch=1))
    assert result.status == 0 and "4 updates, with a batch size of 4" in result.out
    assert (tmp_path / cfg.stem / "2007_val_2007_train/rfcn_voc-0001.params").exists()


def test_new_weights_and_edited_labels_change_the_result(trained, shapes, run, tmp_path):
    devkit = shutil.copytree(shapes, tmp_path / "data")
    recipe = tiny_recipe(tmp_path, devkit)
    results = tmp_path / "out/tiny/2007_test/results/VOC2007/Main/comp4_det_test_disc.txt"

    def test(epoch):
        weights = run_folder(trained) / f"m-000{epoch}.params"
        return json.loads(
            run("test", "--cfg", recipe, "--model", weights, "--json").out
        ), results.read_text()

    assert test(1)[1] != test(2)[1]
    identifier, _, *box = max(
        (row.split() for row in test(2)[1].splitlines()), key=lambda row: row[1]
    )
    for path in devkit.glob("VOC2007/Annotations/test*.xml"):
        write(path, voc_xml(*[("disc", box)] * (path.stem == identifier)))
    scores = test(2)[0]
    assert scores["AP@0.5/square"] is None and scores["mAP@0.5"] > 0

    for path in devkit.glob("VOC2007/Annotations/test*.xml"):
        path.unlink()
    results.unlink()
    scores, rows = test(2)
    assert scores == {} and rows


def test_predict_writes_one_line_an_input_in_order(trained, run, tmp_path):
    pixels = noise(300, 200)
    first = write(tmp_path / "z/a.png", pixels)
    turned = save_turned(tmp_path / "photos/a.png", pixels, 6)
    broken = write(tmp_path / "photos/b.jpg", "not an image")
    last = write(tmp_path / "photos/deep/c 猫.JPG", noise())
    write(tmp_path / "photos/notes.txt", "stray")
    out, before = tmp_path / "photos", turned.read_bytes()
    for _ in range(2):  # The second run must not take the first one's drawings for inputs.
        result = run(
            "predict",
            "--model",
            trained.parent / "out/tiny",
            "--threshold",
            0.01,
            "--out",
            out,
            first,
            out,
        )
        result.fails_with(broken, "corrupt")
        assert [line["input"] for line in lines(out)] == [
            str(p) for p in (first, turned, broken, last)
        ]
    assert sorted(p.name for p in out.glob("*_pred.jpg")) == [
        "a-2_pred.jpg",
        "a_pred.jpg",
        "c 猫_pred.jpg",
    ]
    assert turned.read_bytes() == before and cv2.imread(str(out / "a-2_pred.jpg")).shape == (
        200,
        300,
        3,
    )

    found = lines(out)[0]["detections"]
    assert found and found == lines(out)[1]["detections"] and "error" in lines(out)[2]
    assert 192 < max(d["box"][2] for d in found) < 300 and min(d["score"] for d in found) > 0.01
    model = mxrepro.load(run_folder(trained) / "m-0002.params")
    for source in (first, str(turned), pixels[..., ::-1]):
        assert model.predict(source, threshold=0.01).to_dict() == {"detections": found}
    with pytest.raises(DataError, match="float64"):
        model.predict(np.zeros((9, 9, 3)))


def test_a_run_folder_gives_the_epoch_that_is_asked_for(trained):
    def scores(path, *overrides):
        return mxrepro.load(path, overrides=overrides).predict(noise()).scores.tolist()

    folder = run_folder(trained)
    assert scores(folder, "TEST.test_epoch=1") == scores(folder / "m-0001.params") != scores(folder)


def test_optimiser_state_of_format_1_still_opens():
    folder = ROOT / "tests/cli/format1"
    assert "momentum:rfcn_cls_weight" in read_checkpoint(folder / "m-0001.states").arrays


def test_mistakes_get_one_line(trained, recipe, run, tmp_path):
    photo, folder = write(tmp_path / "a.png", noise()), run_folder(trained)

    def predict(model, *more):
        return run("predict", "--model", model, "--out", tmp_path / "o", *more)

    run("train", "--cfg", "rfcn/resnet18_voc07_quik").fails_with("rfcn/resnet18_voc07_quick")
    run("train", "--cfg", recipe, "--set", "TRAIN.Lr=1").fails_with("did you mean TRAIN.lr?")
    run("train", "--cfg", recipe, "--set", "TRAIN.lr").fails_with("KEY=value")
    run("train", "--cfg", recipe, *sets(dataset__image_set="2007_tran")).fails_with("2007_train")
    run("train", "--cfg", recipe, *sets(network__FIXED_PARAMS="[res9]")).fails_with("res9")
    run("train", "--cfg", recipe, *sets(output_path=photo)).fails_with(photo)
    run("test", "--cfg", recipe).fails_with("train first")
    run("test", "--cfg", trained, *sets(TEST__test_epoch=7)).fails_with("epochs are 1, 2")
    predict(folder, tmp_path / "absent.jpg").fails_with("absent.jpg: no such file")
    predict(tmp_path, photo).fails_with("no checkpoint")
    predict(photo, photo).fails_with("does not start like a .params file")

    arrays = read_checkpoint(folder / "m-0002.params").arrays
    write_params(
        old := tmp_path / "old-0001.params",
        arrays | {"arg:res5a_branch2b_offset_bias": np.zeros(72, "f4")},
    )
    predict(old, photo).fails_with("--cfg")
    predict(old, "--cfg", recipe, photo).fails_with("no parameter arg:res5a_branch2b_offset_bias")
    write(old, old.read_bytes()[:5000])
    predict(old, "--cfg", recipe, photo).fails_with(old, "cut short")


def test_a_short_demo(run, tmp_path):
    short = sets(TRAIN__end_epoch=1, TRAIN__FLIP="false", network__WIDTH=4)
    result = run("demo", "--out", tmp_path, *short)
    assert result.status == 0 and re.search(r"AP for triangle = \d\.\d{4}\nMean AP@0.5", result.out)
    assert len(list(tmp_path.glob("demo/2007_test/vis/*.jpg"))) == 60
