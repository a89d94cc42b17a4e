"""What `inspect_set` finds that would make a score wrong."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from mxrepro.dataset import PascalVOC
from mxrepro.dataset.checking import inspect_set
from mxrepro.dataset.darknet import DarknetSet
from mxrepro.dataset.icdar2015 import Icdar2015
from mxrepro.dataset.kitti import Kitti
from mxrepro.dataset.saliency import SaliencySet
from tests.helpers import noise, voc_xml, write

MASK = np.zeros((40, 60), np.uint8)
MASK[9:27, 13:42] = 255
WORD = "10,5,40,5,40,20,10,20,word"


def file_names(messages):
    return sorted(Path(message.partition(": ")[0]).name for message in messages)


def test_images_and_masks_without_a_partner_are_left_out(tmp_path):
    for image, mask in ("aa", "bx", "cy"):
        write(tmp_path / f"test/images/{image}.jpg", noise())
        write(tmp_path / f"test/masks/{mask}.png", MASK)
    findings = inspect_set(SaliencySet(tmp_path, "test"))
    assert file_names(findings.left_out) == ["b.jpg", "c.jpg", "x.png", "y.png"]
    assert "left out 4" in findings.warnings[0] and not findings.suspect


@pytest.mark.parametrize("folder", ["test_gt", "Challenge4_Test_Task1_GT", "test/labels"])
def test_words_without_their_image_are_left_out_of_their_own_set(tmp_path, folder):
    for name in ("ch4_training_images/1.jpg", "ch4_test_images/1.jpg"):
        write(tmp_path / name, noise())
    for name in ("train_gt/gt_1.txt", f"{folder}/gt_1.txt", f"{folder}/gt_2.txt"):
        write(tmp_path / name, WORD)
    write(tmp_path / folder / "readme.txt", "Our signs")
    assert file_names(inspect_set(Icdar2015("test", tmp_path)).left_out) == ["gt_2.txt"]
    assert inspect_set(Icdar2015("train", tmp_path)).left_out == []


def test_darknet_labels_without_their_image_are_left_out(tmp_path):
    write(tmp_path / "images/val/a.png", noise())
    for name in ("val/a", "val/b", "train/c"):
        write(tmp_path / f"labels/{name}.txt", "0 0.5 0.5 0.2 0.2")
    assert file_names(inspect_set(DarknetSet("val", tmp_path, ["cat"])).left_out) == ["b.txt"]


def test_kitti_labels_without_their_scan_are_left_out(generated, tmp_path):
    shutil.copytree(generated / "pointgnn", tmp_path, dirs_exist_ok=True)
    (tmp_path / "training/velodyne/000001.bin").unlink()
    assert file_names(inspect_set(Kitti(tmp_path, "training")).left_out) == ["000001.txt"]


@pytest.mark.parametrize(("count", "expected"), [(3, ["0.png"]), (101, [])])
def test_an_inverted_mask_is_suspect_unless_it_is_rare(tmp_path, count, expected):
    for number in range(count):
        write(tmp_path / f"images/{number}.png", noise())
        write(tmp_path / f"masks/{number}.png", MASK if number else 255 - MASK)
    findings = inspect_set(SaliencySet(tmp_path, "."))
    assert file_names(findings.suspect) == expected and "inverted" in findings.warnings[0]


@pytest.mark.parametrize(("size", "expected"), [((30, 20), ["a.xml"]), ((40, 60), [])])
def test_boxes_drawn_on_a_smaller_copy_are_suspect(tmp_path, size, expected):
    write(tmp_path / "a.png", noise())
    write(tmp_path / "a.xml", voc_xml(("dog", (2, 2, 20, 15)), size=size))
    imdb = PascalVOC(str(write(tmp_path / "list.txt", "a")), tmp_path, tmp_path)
    assert file_names(inspect_set(imdb).suspect) == expected


def test_words_drawn_on_a_larger_copy_are_suspect(tmp_path):
    write(tmp_path / "a.png", noise())
    write(tmp_path / "a.txt", "100,5,140,5,140,20,100,20,word")
    assert len(inspect_set(Icdar2015("train", tmp_path)).suspect) == 1


def test_a_shrunk_test_folder_is_wrong_after_init_too(run, tmp_path):
    for seed, (folder, image, mask) in enumerate(
        [("train", "a", "a"), ("test", "b", "b"), ("test", "c", "x")]
    ):
        write(tmp_path / f"data/{folder}/images/{image}.jpg", noise(seed=seed))
        write(tmp_path / f"data/{folder}/masks/{mask}.png", MASK)
    recipe = tmp_path / "my.yaml"
    assert run("init", tmp_path / "data", "--out", recipe).status == 0
    flags = "check", "--cfg", recipe, "--set=network.pretrained=./absent"
    assert "error: test: 2 files would make its score wrong" in run(*flags).out
    assert "score wrong" not in run(*flags, "--set=TEST.allow_left_out=true").out
