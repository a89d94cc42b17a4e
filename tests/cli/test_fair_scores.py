"""A score is of the whole set, on images that the model has not seen, with today's labels."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from mxrepro.api import quantising
from mxrepro.checkpoint.file import Record, TrainingData, read_checkpoint, write_checkpoint
from mxrepro.checkpoint.fingerprints import image_hashes, set_fingerprint
from mxrepro.config import load_config
from mxrepro.core.held_out import HeldOutSet
from mxrepro.errors import DataError
from mxrepro.models import model_class
from tests.cli.projects import MODELS, Project, page_text
from tests.helpers import sets, voc_xml, write

each_model = pytest.mark.parametrize("model", MODELS)


@each_model
def test_trained_images_are_known_by_content_and_refused(model, run, tmp_path):
    project = Project(tmp_path, model, run)
    assert project.train().status == 0
    assert "3 images scored, 0 left out\n" in project.test().out
    assert "3 images scored, 0 left out." in page_text(project.results / "report.html")
    assert "3 images scored, 0 left out" in next(project.results.glob("*.log")).read_text()

    elsewhere = shutil.copytree(project.data, tmp_path / "elsewhere")
    seen = {"dataset__dataset_path": elsewhere, "dataset__test_image_set": project.train_set}
    refusal = "4 of its images were trained on", "TEST.allow_trained_images=true"
    project.test(**seen).fails_with(*refusal)
    run("report", project.root, "--out", tmp_path / "a.html", *sets(**seen)).fails_with(*refusal)
    project.train(name="other", dataset__val_image_set=project.train_set).fails_with(*refusal)

    allowed = project.test(**seen, TEST__allow_trained_images=True)
    assert "4 images scored, 0 left out, 4 also trained on" in allowed.out
    assert "4 of the scored images were trained on" in page_text(
        project.checkpoints / "report.html"
    )


def test_fine_tuned_weights_and_exports_remember_the_images(run, tmp_path):
    project = Project(tmp_path, "rfcn", run)
    project.train()
    first = project.checkpoints / "m-0001.params"
    tuning = project.train(name="tuned", dataset__image_set="2007_val", network__pretrained=first)
    assert tuning.status == 0
    run("export", "--model", tmp_path / "out/tuned", "--format=mxnet", "--out", tmp_path / "export")
    mixed = write(tmp_path / "mixed.txt", "train0001\nval0000\ntest0000\n")
    flags = sets(dataset__dataset_path=project.data / "VOC2007", dataset__test_image_set=mixed)
    for model in ("out/tuned", "export"):
        run("test", "--model", tmp_path / model, *flags).fails_with("2 of its images were trained")
    run("test", "--model", tmp_path / "out/tuned")
    page = page_text(tmp_path / "out/tuned/2007_test/report.html")
    assert "Trained on the 2 images of 2007_val, and earlier on 4 others." in page


def test_a_recipes_permission_holds_for_its_own_data_only(run, tmp_path):
    project = Project(tmp_path, "rfcn", run)
    assert "test will be refused" in project.train(dataset__test_image_set="2007_train").err
    project.train("--restart", dataset__test_image_set="2007_train", TEST__allow_trained_images=1)
    assert project.test().status == 0
    project.test(dataset__dataset_path=project.data).fails_with("were trained on")


def test_swapped_lists_do_not_resume_or_score_in_silence(run, tmp_path):
    project = Project(tmp_path, "rfcn", run)
    project.train()
    train, test = (project.data / f"VOC2007/ImageSets/Main/{n}.txt" for n in ("train", "test"))
    train_ids, test_ids = train.read_text(), test.read_text()
    write(train, test_ids)
    write(test, train_ids)
    project.train("--resume", TRAIN__end_epoch=2).fails_with("3 added, 4 removed", "--restart")
    assert project.train("--resume", TRAIN__end_epoch=2, TRAIN__allow_other_data=True).status == 0
    project.test().fails_with("4 of its images were trained on")
    project.test(TEST__allow_trained_images=True)
    assert "7 training images were added or removed" in page_text(project.results / "report.html")


@each_model
def test_a_resume_takes_moved_data_but_not_other_images(model, run, tmp_path):
    project = Project(tmp_path, model, run)
    project.train()
    moved = shutil.copytree(project.data, tmp_path / "moved")
    resumed = project.train("--resume", TRAIN__end_epoch=2, dataset__dataset_path=moved)
    assert resumed.status == 0 and "other images" not in resumed.err
    # Sixteen more bytes are one more point of a scan, and an image's reader passes over them.
    with open(project.open(project.train_set).source(0), "ab") as file:
        file.write(bytes(16))
    project.train("--resume", TRAIN__end_epoch=3).fails_with("1 added, 1 removed")


def test_a_run_from_before_fingerprints_tests_and_resumes(run, tmp_path):
    project = Project(tmp_path, "rfcn", run)
    project.train(dataset__val_image_set="2007_val")
    for path in project.checkpoints.glob("*.params"):
        new = read_checkpoint(path)
        del new.record.settings["precision"]
        write_checkpoint(path, new.arrays, replace(new.record, training_data=None))
    (row,) = project.validation_rows()
    del row["fingerprint"]
    write(project.checkpoints / "metrics.jsonl", json.dumps(row) + "\n")

    assert project.test().status == 0
    assert "were trained on is not known" in page_text(project.results / "report.html")
    resumed = project.train(
        "--resume", dataset__val_image_set="2007_val", TRAIN__end_epoch=2, precision="auto"
    )
    assert resumed.status == 0 and "precision" not in resumed.err
    assert [row["epoch"] for row in project.validation_rows()] == [0, 1]
    data = read_checkpoint(project.checkpoints / "m-0002.params").record.training_data
    assert len(data.current) == 4


hashes = st.frozensets(st.binary(min_size=6, max_size=6))


@given(hashes, hashes)
def test_the_fingerprint_takes_eight_bytes_an_image(current, earlier):
    record = Record([], {}, 1, 0, 1, TrainingData(current, earlier, 5))
    stored = json.loads(json.dumps(record.to_json()))
    assert Record.from_json(stored) == record
    assert len(stored["training_data"]["current"]) == 8 * len(current)


@pytest.mark.parametrize("model", ["pixellink", "saliency"])
def test_a_shrunk_set_is_refused(model, run, tmp_path):
    """The other models' generated sets are lists, in which a missing file was always an error."""
    project = Project(tmp_path, model, run)
    project.train()
    project.open().source(0).unlink()
    refusal = "1 of its files would be left out", "TEST.allow_left_out=true"
    project.test().fails_with(*refusal)
    run("report", project.root, "--out", tmp_path / "a.html").fails_with(*refusal)
    project.train(name="other", dataset__val_image_set="test").fails_with(*refusal)
    int8 = "--format=onnx", "--int8", "--set=dataset.val_image_set=test"
    run("export", "--model", project.root, *int8, "--out", tmp_path / "a").fails_with(*refusal)
    assert not (project.results / "scores.json").exists()

    assert "2 images scored, 1 left out" in project.test(TEST__allow_left_out=True).out
    assert "2 images scored, 1 left out" in page_text(project.results / "report.html")


def test_inverted_masks_are_refused(run, tmp_path):
    project = Project(tmp_path, "saliency", run)
    project.train()
    for path in map(project.open().truth_file, range(3)):
        write(path, ImageOps.invert(Image.open(path).convert("L")))
    project.test().fails_with("3 of its images have suspect labels", "allow_suspect_labels=true")
    assert "3 with suspect ground truth" in project.test(TEST__allow_suspect_labels=True).out
    assert "3 of the scored images have suspect" in page_text(project.results / "report.html")


@pytest.mark.parametrize("model", ["rfcn", "yolov3", "pixellink", "saliency"])
def test_int8_is_judged_on_training_images_that_it_is_not_calibrated_on(model, run, tmp_path):
    project = Project(tmp_path, model, run)
    project.train()
    flags = "--format=onnx", "--int8", "--max-loss=1", "--out", tmp_path / "export"
    project.open().source(0).write_bytes(b"The test set is not even read.")
    assert run("export", "--model", project.root, *flags).status == 0
    about = json.loads((tmp_path / "export/export.json").read_text())["int8"]
    assert (about["set"], about["images"]) == (project.train_set, 2)


def test_int8_scores_no_calibration_image_or_copy_of_one(shapes, tmp_path, monkeypatch):
    data = shutil.copytree(shapes, tmp_path / "data") / "VOC2007"
    names = [f"train000{number}" for number in range(6)]
    for name in names:
        for folder, suffix in (("JPEGImages", "jpg"), ("Annotations", "xml")):
            shutil.copy(data / folder / f"{name}.{suffix}", data / folder / f"{name}copy.{suffix}")
    write(data / "ImageSets/Main/train.txt", "".join(f"{name}\n{name}copy\n" for name in names))
    model = model_class("rfcn")(load_config("rfcn/demo", {"dataset.dataset_path": data.parent}))
    calibrated, scored = [], []
    monkeypatch.setattr(model, "test_inputs", lambda sample: calibrated.append(sample.id))
    monkeypatch.setattr(model, "plain_inputs", lambda inputs: inputs)

    def score_set(model, runners, imdb, folder):
        scored.extend(imdb[index].id for index in range(len(imdb)))
        return {"mAP": 1}

    monkeypatch.setattr(quantising, "score_set", score_set)
    check = quantising.Int8Check(model, None, 0)
    list(check.calibration_inputs())
    check.compare(None, None)
    originals = [{name.removesuffix("copy") for name in ids} for ids in (calibrated, scored)]
    assert len(calibrated) == 6 and scored and originals[1] == set(names) - originals[0]


def test_a_report_reuses_no_score_of_other_labels(run, tmp_path):
    project = Project(tmp_path, "rfcn", run)
    project.train()
    project.test()
    report = "report", project.root, "--out", tmp_path / "a.html"
    assert "Using the test" in run(*report).out
    for path in project.data.glob("VOC2007/Annotations/test*.xml"):
        write(path, voc_xml(("disc", (1, 1, 4, 4)), size=None))
    assert "Testing" in run(*report).out
    assert "0.000 mAP@0.5" in page_text(tmp_path / "a.html")

    write(path, "<annotation")
    assert "stays without scores" in run(*report).err
    shutil.rmtree(project.data)
    assert "unchecked" in run(*report).err
    assert "may have changed since this test" in page_text(tmp_path / "a.html")


@each_model
def test_a_sets_fingerprint_follows_its_ground_truth(model, run, tmp_path):
    project = Project(tmp_path, model, run)
    before = set_fingerprint(project.open())
    project.cfg.dataset.dataset_path = str(project.data.rename(tmp_path / "moved"))
    imdb = project.open()
    assert set_fingerprint(imdb) == before

    samples = [imdb[index] for index in range(len(imdb))]
    truth = samples[1].truth
    if isinstance(truth, np.ndarray):
        truth[0, 0] ^= 255
    else:
        field = {"pixellink": "quads", "pointgnn": "boxes"}.get(model, "xyxy")
        getattr(truth, field).flat[0] += 1
    assert set_fingerprint(samples) != before


def test_one_shared_image_in_200_is_counted_and_two_are_refused(tmp_path):
    for number in range(200):
        write(tmp_path / f"{number}.png", np.full((4, 4, 3), number, np.uint8))
        write(tmp_path / f"{number}.xml", voc_xml(("dog", (1, 1, 3, 3)), size=(4, 4)))
    listed = write(tmp_path / "all.txt", "\n".join(map(str, range(200))))
    cfg = load_config("rfcn/resnet18_voc07_quick", {"dataset.dataset_path": str(tmp_path)})
    test_set = HeldOutSet(cfg, str(listed))
    hashes = list(image_hashes(test_set.imdb))
    coverage = test_set.require_fair(cfg, TrainingData(frozenset(hashes[:1])))
    assert coverage.is_fair and str(coverage).endswith("1 also trained on")
    with pytest.raises(DataError, match="2 of its images were trained on"):
        test_set.require_fair(cfg, TrainingData(frozenset(hashes[:2])))
