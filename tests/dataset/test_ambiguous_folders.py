"""Folders with lost, stray or repeated files give the right sets, or one line that says why not."""

import json
import shutil

import pytest

from mxrepro.config import load_config
from mxrepro.dataset import open_set, reader
from mxrepro.dataset.coco import Coco
from mxrepro.dataset.darknet import DarknetSet, read_names
from mxrepro.dataset.kitti_files import read_scan
from mxrepro.dataset.pascal_voc import PascalVOC, VocLayout
from mxrepro.dataset.saliency import SaliencySet, score_files
from mxrepro.dataset.synthetic.streets import write_streets
from mxrepro.errors import DataError
from tests.dataset.box_data import TINY, recognised
from tests.dataset.test_layout import LABELS, MASK, lay_out, split_of
from tests.helpers import noise, sets, voc_xml, write


def in_sets(root, kind, *folders):
    """Give each folder `images` and `labels` of two samples, whose names no other has."""
    for number, folder in enumerate(folders):
        lay_out(root, kind, f"{folder}/images", f"{folder}/labels", [f"a{number}", f"b{number}"])
    return root


def folders_of(root, kind="PascalVOC"):
    found = split_of(root, kind)
    return {role: {path.rpartition("/images/")[0] for path in found[role]} for role in found}


def write_coco(path, stems):
    numbers = range(len(stems))
    document = {
        "images": [{"id": n, "file_name": f"{stems[n]}.jpg"} for n in numbers],
        "annotations": [{"image_id": n, "category_id": 1, "bbox": [5, 5, 20, 20]} for n in numbers],
        "categories": [{"id": 1, "name": "cat"}],
    }
    write(path / "_annotations.coco.json", json.dumps(document))


@pytest.mark.parametrize("kind", ["PascalVOC", "darknet", "labelme", "icdar2015", "saliency"])
@pytest.mark.parametrize(("images", "labels"), [("images", "labels"), ("", "")])
def test_labels_of_a_lost_folder_are_counted(tmp_path, kind, images, labels):
    lay_out(tmp_path, kind, f"test/vid1/{images}", f"test/vid1/{labels}")
    ending, content = LABELS[kind]
    lost = [write(tmp_path / "test/vid2" / labels / f"{stem}{ending}", content) for stem in "abc"]
    layout = reader(kind).layout_class(tmp_path)
    assert layout.orphans(layout.find_set("test").ids) == lost


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("test/images", "runs/detect/predict/labels"),
        ("images", "runs/detect/predict/labels"),
        ("beach/images", "forest/labels"),
        ("vid1", "vid2"),
    ],
)
def test_labels_of_another_folder_are_no_ground_truth(tmp_path, images, labels):
    assert VocLayout(lay_out(tmp_path, "PascalVOC", images, labels)).labelled_ids() == []


def test_kittis_unpacked_archives_pair(tmp_path):
    scans = "data_object_velodyne/training/velodyne"
    lay_out(tmp_path, "kitti", scans, "data_object_label_2/training/label_2")
    assert reader("kitti").layout_class(tmp_path).labelled_ids() == ["a", "b", "c"]


def test_a_second_folder_of_labels_is_not_hidden(tmp_path):
    lay_out(tmp_path, "darknet", "images", "labels")
    shutil.copytree(tmp_path / "labels", tmp_path / "labels_corrected")
    assert len(split_of(tmp_path, "darknet")["train"]) == 2
    write(tmp_path / "labels_corrected/b.txt", "")
    with pytest.raises(DataError, match=r"labels_corrected/b\.txt both label .*--labels DIR"):
        split_of(tmp_path, "darknet")
    assert "labels_corrected: is not read" in DarknetSet(".", tmp_path, ["cat"]).remarks()[0]


def test_other_views_of_the_images_are_no_samples(tmp_path):
    lay_out(tmp_path, "saliency", "test/RGB", "test/GT")
    for folder in ("depth", "overlays"):
        shutil.copytree(tmp_path / "test/RGB", tmp_path / "test" / folder)
    imdb = SaliencySet(tmp_path, "test")
    assert (len(imdb), imdb.left_out()) == (3, [])
    shutil.copytree(tmp_path / "test/RGB", tmp_path / "test/night/RGB")
    assert len(SaliencySet(tmp_path, "test").left_out()) == 3


def test_two_labelled_folders_may_both_be_named_for_images(tmp_path):
    for folder in ("rgb", "photos"):
        lay_out(tmp_path, "PascalVOC", folder, folder, "a")
    layout = VocLayout(tmp_path)
    assert layout.labels == {f"{f}/a": [tmp_path / f / "a.xml"] for f in ("rgb", "photos")}


def test_two_images_for_one_darknet_file_are_named(tmp_path):
    write(lay_out(tmp_path, "darknet", "", "", "a") / "a.png", noise())
    with pytest.raises(DataError, match=r"a\.jpg and .*a\.png share one id"):
        DarknetSet(".", tmp_path, ["cat"]).truth(0)


@pytest.mark.parametrize("kind", ["PascalVOC", "darknet"])
def test_score_refuses_a_set_that_lost_images(run, tmp_path, kind):
    data = lay_out(tmp_path / "data", kind, "test", "test")
    write(data / "classes.txt", "cat")
    write(tmp_path / "found/cat.txt", "a 0.9 5 5 30 30")
    (data / "test/c.jpg").unlink()
    flags = "--truth", data, "--image-set", "test", "--results", tmp_path / "found"
    run("score", "voc", *flags).fails_with("1 of its files would be left out", "test/c.")


def test_score_refuses_a_set_that_lost_a_mask(tmp_path):
    data = lay_out(tmp_path / "data", "saliency", "images", "masks")
    shutil.copytree(data / "masks", tmp_path / "maps")
    (data / "masks/c.png").unlink()
    with pytest.raises(DataError, match=r"1 images have no mask, such as .*c\.jpg"):
        score_files(data, tmp_path / "maps")


@pytest.mark.parametrize(
    "files",
    [
        {"test_failures.txt": "a2"},
        {"failed_test.txt": "a2"},
        {"train.txt": "a0\nb0", "test/test_hard.txt": "a2"},
        {"train.txt": "a0\nb0", "val.txt": "a1\nb1"},
        {"data.yaml": "train: train/images\nval: val/images\nnc: 1"},
        {"runs/detect/val/labels/a2.xml": voc_xml(), "runs/detect/train/batch.jpg": noise()},
        {"runs/detect/predict/a2.xml": voc_xml(), "runs/detect/predict/a2.jpg": noise()},
    ],
)
def test_other_files_do_not_change_the_folders_split(tmp_path, files):
    in_sets(tmp_path, "PascalVOC", "train", "val", "test")
    for name, content in files.items():
        write(tmp_path / name, content)
    assert folders_of(tmp_path) == {"train": {"train"}, "val": {"val"}, "test": {"test"}}
    assert len(split_of(tmp_path)["test"]) == 2


@pytest.mark.parametrize("wrapper", ["training_data", "Helmet-Test-1", "train"])
@pytest.mark.parametrize("stray", ["preview.jpg", "test/x.jpg"])
def test_a_stray_image_does_not_hide_a_split(tmp_path, wrapper, stray):
    write(in_sets(tmp_path, "PascalVOC", f"{wrapper}/train", f"{wrapper}/val") / stray, noise())
    assert folders_of(tmp_path) == {"train": {f"{wrapper}/train"}, "test": {f"{wrapper}/val"}}


@pytest.mark.parametrize("classes", [("flask", "test_tube"), ("bus", "train"), ("x", "blood_test")])
def test_class_folders_are_no_sets(tmp_path, classes):
    for name in classes:
        for path in lay_out(tmp_path, "PascalVOC", name, name, "abcde").glob(f"{name}/*.xml"):
            write(path, voc_xml((name, (5, 5, 30, 30))))
    assert len(split_of(tmp_path)["test"]) == 2


@pytest.mark.parametrize("others", [("one", "two"), ("runs/detect/predict",)])
def test_folders_of_no_known_use_beside_train_are_refused(tmp_path, others):
    with pytest.raises(DataError, match=f"no name tells what '{others[0]}' is for"):
        split_of(in_sets(tmp_path, "PascalVOC", "train", *others))


def test_lists_may_name_folders(tmp_path):
    in_sets(tmp_path, "PascalVOC", "bear", "camel")
    write(tmp_path / "val.txt", "camel")
    assert folders_of(tmp_path) == {"train": {"bear"}, "test": {"camel"}}


@pytest.mark.parametrize(
    "text",
    [
        ",filename\n0,3.jpg\n1,2.jpg",
        ",0\n0,3\n1,2",
        "Unnamed: 0;class;image_id\n0;cat;3\n1;cat;2",
        "\tfilename\n0\t3.jpg\n1\t2.jpg",
        "0,3.jpg\n1,2.jpg",
        "sep=,\nMy test set\nid,filename\n0,3.jpg\n1,2.jpg",
        "filename,id\n3.jpg,0\n2.jpg,1",
    ],
)
def test_a_row_number_is_no_id(tmp_path, text):
    layout = VocLayout(lay_out(tmp_path / "data", "PascalVOC", "", "", "0123"))
    assert layout.read_list(write(tmp_path / "test.csv", text)) == ["3", "2"]


def test_one_data_yaml_counts_with_its_path(tmp_path):
    in_sets(tmp_path, "darknet", "v1/train", "v1/val", "v2/train", "v2/val")
    for name, base in {"data.yaml": "/home/me/v2", "old.yaml": "v1"}.items():
        write(tmp_path / name, f"path: {base}\ntrain: train/images\nval: val/images\nnames: [cat]")
    assert folders_of(tmp_path, "darknet") == {"train": {"v2/train"}, "test": {"v2/val"}}
    (tmp_path / "data.yaml").rename(tmp_path / "new.yaml")
    with pytest.raises(DataError, match=r"both give a split; call one data\.yaml"):
        split_of(tmp_path, "darknet")


def test_a_coco_file_does_not_take_another_sets_images(tmp_path):
    write_coco(lay_out(tmp_path, "PascalVOC", "train", "train") / "train", "abc")
    write_coco(tmp_path / "valid", "ab")
    with pytest.raises(DataError, match="'valid' has labels, but none of their images"):
        Coco.survey(tmp_path, 0)


@pytest.mark.parametrize(("images", "listed"), [("de", "def"), ("def", "de")])
def test_a_coco_test_set_stays_whole(run, tmp_path, images, listed):
    for seed, name in enumerate(["train/a", "train/b", *(f"test/{stem}" for stem in images)]):
        write(tmp_path / f"data/{name}.jpg", noise(seed=seed))
    write_coco(tmp_path / "data/train", "ab")
    write_coco(tmp_path / "data/test", listed)
    assert run("init", tmp_path / "data", "--out", tmp_path / "my.yaml", *TINY).status == 0
    cfg = load_config(tmp_path / "my.yaml")
    imdb = open_set(cfg, cfg.dataset.test_image_set)
    assert (len(imdb), len(imdb.left_out())) == (2, 1)
    write(tmp_path / "data/test/f.jpg", noise(seed=9))
    write_coco(tmp_path / "data/test", "def")
    imdb = open_set(cfg, cfg.dataset.test_image_set)
    assert (len(imdb), imdb.left_out()) == (3, [])


def test_check_refuses_what_train_would(run, tmp_path):
    data = in_sets(tmp_path / "data", "PascalVOC", "train", "val", "test")
    write(data / "test/images/new.jpg", noise(seed=99))
    assert run("init", data, "--out", tmp_path / "my.yaml", *TINY).status == 0
    check = "check", "--cfg", tmp_path / "my.yaml"
    assert "'test/new' has no XML file); correct them" in run(*check).out
    shutil.copy(data / "train/images/a0.jpg", data / "val/images/a1.jpg")
    result = run(*check, *sets(TEST__allow_left_out="true"))
    assert result.status == 1 and "error: val: 1 of its images were trained on" in result.out


def test_a_subset_has_its_own_ground_truth(tmp_path):
    write(lay_out(tmp_path, "PascalVOC", "", "") / "c.xml", voc_xml())
    imdb = PascalVOC(".", "", tmp_path)
    assert len(imdb.truth(0).labels) == 1
    part = imdb.subset([2])
    assert (part.ids, len(part.truth(0).labels), len(imdb)) == (["c"], 0, 3)


@pytest.mark.parametrize("names", ["dog", "dog\ncat"])
def test_the_nearest_names_file_counts(tmp_path, names):
    in_sets(tmp_path, "darknet", "train", "test")
    write(tmp_path / "train/classes.txt", "cat\ndog")
    write(tmp_path / "test/classes.txt", names)
    labels = [DarknetSet(s, tmp_path, ["cat", "dog"]).truth(0).labels[0] for s in ("train", "test")]
    assert labels == [1, 2]


def test_the_names_above_a_sets_folder_count(tmp_path):
    write(in_sets(tmp_path, "darknet", "test") / "data.yaml", "names: [dog, cat]")
    assert DarknetSet(".", tmp_path / "test", ["cat", "dog"]).truth(0).labels == [2]


@pytest.mark.parametrize("first", ["Labels", "names", "#8 screw"])
def test_a_class_is_no_title_or_comment(tmp_path, first):
    path = write(tmp_path / "classes.txt", f"# 2 classes\n{first}\nnut")
    assert read_names(path) == [first, "nut"]


@pytest.mark.parametrize("points", ["0.65 0.65 0.75 0.75", "0.65 0.65 1 0 0 0"])
def test_key_points_are_no_outline(tmp_path, points):
    write(lay_out(tmp_path, "darknet", "", "", "a") / "a.txt", f"0 0.7 0.7 0.2 0.2 {points}")
    with pytest.raises(DataError, match=r"key points.*kpt_shape"):
        DarknetSet(".", tmp_path, ["cat"]).truth(0)
    write(tmp_path / "a.txt", "0 0.5 0.5 0.6 0.5 0.6 0.6 0.5 0.6")
    assert DarknetSet(".", tmp_path, ["cat"]).truth(0).xyxy.tolist() == [[30, 20, 35, 23]]


def test_a_few_repeated_words_are_words(tmp_path):
    for number, word in enumerate(["STOP", "EXIT"]):
        write(tmp_path / f"{number}.jpg", noise())
        write(tmp_path / f"gt_{number}.txt", f"10,5,40,5,40,20,10,20,{word}\n" * 25)
    assert recognised(tmp_path) == "icdar2015"


def test_two_folders_of_masks_ask_which_is_meant(tmp_path):
    write(lay_out(tmp_path, "saliency", "Image", "GT_Object", "a") / "GT_Edge/a.png", MASK)
    with pytest.raises(DataError, match="--labels DIR"):
        SaliencySet(tmp_path, ".").truth(0)


def test_calibrations_are_found_by_their_content(tmp_path):
    write_streets(tmp_path, {"train": 2})
    scan = tmp_path / "training/velodyne/000000.bin"
    expected = read_scan(scan).camera.to_camera
    folder = (tmp_path / "training/calib").rename(tmp_path / "training/calibration")
    assert (read_scan(scan).camera.to_camera == expected).all()
    (folder / "000000.txt").unlink()
    with pytest.raises(DataError, match="add its calibration"):
        read_scan(scan)
