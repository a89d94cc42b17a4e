import json

import numpy as np
import pytest

from mxrepro.config import load_config
from mxrepro.dataset import PascalVOC, open_set
from mxrepro.dataset.checking import require_sound
from mxrepro.dataset.darknet import DarknetSet, read_names
from mxrepro.errors import DataError
from mxrepro.structures import Boxes
from tests.dataset.box_data import (
    CLASSES,
    NAMES,
    TINY,
    TRUTH,
    instances,
    recognised,
    truths,
    write_darknet,
    write_images,
    write_json,
    write_voc,
)
from tests.helpers import noise, save_turned, voc_xml, write

ROW = "1 0.2 0.15 0.266667 0.2"
FORMATS = {
    "PascalVOC": write_voc,
    "coco": lambda folder: write_json(folder / "labels.json", instances()),
    "darknet": write_darknet,
}


def open_labels(root, text, **options):
    if not (root / "a.png").exists():
        write(root / "a.png", noise())
    write(root / "a.txt", text)
    return DarknetSet(str(write(root / "list.txt", "a.png")), root, CLASSES, **options)


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_gives_the_same_truth_and_trains(run, tmp_path, kind):
    data, recipe = tmp_path / "data", tmp_path / "my.yaml"
    write_images(data)
    FORMATS[kind](data)
    write(data / "classes.txt", "\n".join(CLASSES))
    write(data / "workspace.xml", "<project/>")
    write_json(data / "notes.json", {"images": [{"file_name": "other.png"}], "categories": []})
    assert recognised(data) == kind
    assert run("init", data, "--model", "rfcn", "--out", recipe, *TINY).status == 0
    cfg = load_config(recipe)
    assert (cfg.dataset.dataset, cfg.dataset.classes) == (kind, CLASSES)
    assert truths(open_set(cfg, str(write(tmp_path / "all.txt", "\n".join(NAMES))))) == TRUTH
    assert "0 errors" in run("check", "--cfg", recipe).out
    assert run("train", "--cfg", recipe).status == 0
    scores = json.loads(run("test", "--cfg", recipe, "--json").out)
    assert next(iter(scores)) == ("AP" if kind == "coco" else "mAP@0.5") and "AP75" in scores


@pytest.mark.parametrize(
    "files",
    [
        {
            "label_2/a.txt": "Car 0.00 0 -1.5 587 173 614 200 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5",
            "calib/a.txt": "P0: 721 0 609 0 0 721 172 0 0 0 1 0",
            "velodyne/a.bin": b"\0" * 16,
        },
        {"gt_a.txt": "1,1,9,1,9,9,1,9,word"},
        {"a.txt": "1,1,9,1,9,9,1,9"},
        {"a.txt": "a photo of 2 cats"},
        {"masks/a.png": noise(), "meta.xml": "<a/>", "broken.json": "{"},
    ],
)
def test_other_formats_are_not_taken_for_boxes(tmp_path, files):
    for name, content in (files | {"a.png": noise()}).items():
        write(tmp_path / name, content)
    assert recognised(tmp_path, "rfcn") is None


@pytest.mark.parametrize(
    "text",
    [
        ROW,
        f"\ufeff\r\n  {ROW} \r\n\r\n",
        *(ROW.replace(" ", separator) for separator in ("\t", ",", ", ", ";")),
        ROW.replace(".", ","),
        f"{ROW}\r\n".encode("utf-16"),
        f"\ufeff{ROW}".encode("utf-16-be"),
        f"class x y w h\n{ROW}",
        f"# checked\n{ROW} # a dog",
        "1.0e+00 2e-1 .15 0.266667 0.2",
        f"{ROW}\n0 0.5 0.5 0 0",
    ],
)
def test_untidy_labels_read_as_clean_ones(tmp_path, text):
    assert truths(open_labels(tmp_path, text)) == [([[4, 2, 19, 9]], [2])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 0.2 0.15 0.2", "line 1: cannot read"),
        (f"{ROW}\nend", "line 2: cannot read 'end'"),
        ("cat 0.5 0.5 0.2 0.2", "cannot read"),
        ("0 0.5 nan 0.2 0.2", "cannot read"),
        (f"{ROW} 0.9", "no score or key points"),
        ("2 0.5 0.5 0.2 0.2", "the class is 2, but the 2 classes"),
        ("-1 0.5 0.5 0.2 0.2", "the class is '-1'"),
        ("0 12 6 16 8", "as fractions"),
        ("0 1.4 0.5 0.2 0.2", "outside the image"),
        (f"{ROW} # é".encode("latin-1"), "UTF-8"),
        (bytes(64), "NUL bytes"),
    ],
)
def test_wrong_labels_are_named(tmp_path, text, message):
    with pytest.raises(DataError, match=rf"a\.txt.*{message}"):
        require_sound([open_labels(tmp_path, text)])


def test_a_turned_photo_needs_the_setting(tmp_path):
    save_turned(tmp_path / "a.png", noise(), 6)
    with pytest.raises(DataError, match=r"a\.txt.*dataset\.exif"):
        open_labels(tmp_path, ROW).truth(0)
    for exif, corner in [("upright", [59, 39]), ("stored", [39, 59])]:
        sample = open_labels(tmp_path, "0 0.5 0.5 1 1", exif=exif)[0]
        assert sample.truth.xyxy.tolist() == [[0, 0, *corner]]
        assert sample.image.shape == (corner[1] + 1, corner[0] + 1, 3)


def test_a_data_file_with_another_machines_paths(tmp_path):
    for folder in ("one", "two"):
        write_images(tmp_path / "images" / folder)
        write_darknet(tmp_path / "labels" / folder)
    write(tmp_path / "big.txt", "\n".join(f"/home/me/set/images/one/{name}" for name in NAMES))
    write(tmp_path / "5k.txt", "\r\n".join(f"C:\\set\\images\\two\\{name}" for name in NAMES))
    write(tmp_path / "cfg/obj.names", "cat\r\nhot dog\r\n\r\n")
    write(tmp_path / "cfg/voc.names", "aeroplane")
    text = "classes= 2\ntrain  = /home/me/big.txt\n#valid = x\nvalid=5k.txt\nnames = data/obj.names"
    write(tmp_path / "cfg/obj.data", text)
    settings, chosen = DarknetSet.survey(tmp_path, 0)
    assert settings["dataset.classes"] == CLASSES
    assert (chosen["train"].name, chosen["test"].name) == ("train", "valid")
    imdb = DarknetSet("valid", tmp_path, CLASSES)
    assert truths(imdb) == TRUTH and imdb.source(0) == tmp_path / "images/two" / NAMES[0]
    assert DarknetSet("5k", tmp_path, CLASSES).ids == imdb.ids and imdb.remarks() == []
    swapped = [(boxes, [3 - label for label in labels]) for boxes, labels in TRUTH]
    assert truths(DarknetSet("valid", tmp_path, CLASSES[::-1])) == swapped
    write(tmp_path / "cfg/obj.data", text.replace("2", "3"))
    with pytest.raises(DataError, match=r"classes is 3, but .*obj\.names has 2"):
        DarknetSet.survey(tmp_path, 0)


@pytest.mark.parametrize(
    ("images", "labels", "file", "names"),
    [
        ("images/{}", "labels/{}", "data.yaml", "names:\n  1: hot dog\n  0: cat"),
        ("{}/images", "{}/labels", "data.yaml", "nc: 2\nnames: ['cat', 'hot dog']"),
        ("{}", "{}", "train/_darknet.labels", "cat\nhot dog"),
    ],
)
def test_folders_are_the_sets(tmp_path, images, labels, file, names):
    for name in ("train", "val"):
        write_images(tmp_path / images.format(name))
        write_darknet(tmp_path / labels.format(name))
    write(tmp_path / file, names)
    settings, chosen = DarknetSet.survey(tmp_path, 0)
    assert settings["dataset.classes"] == CLASSES
    assert truths(DarknetSet(chosen["test"].name, tmp_path, CLASSES)) == TRUTH
    write(tmp_path / "classes.txt", "hot dog\ncat")
    with pytest.raises(DataError, match="name different classes"):
        DarknetSet.survey(tmp_path, 0)


def test_a_picture_without_a_label_file_is_not_background(tmp_path, caplog):
    write_images(tmp_path / "train")
    write_darknet(tmp_path / "train")
    write(tmp_path / "train/new.png", noise())
    with pytest.raises(DataError, match="'train/new' has no label file"):
        require_sound([DarknetSet("train", tmp_path, CLASSES)])
    settings, chosen = DarknetSet.survey(tmp_path, 0)
    assert settings["dataset.classes"] == ["class0", "class1"] and "new.png" in caplog.text
    assert sum(len(members.ids) for members in chosen.values()) == 4


def test_cocos_means_follow_vocs_scores(tmp_path):
    imdb = open_labels(tmp_path, "0 0.5 0.5 1 1")
    # An IoU of 43 / 60 passes five of the ten thresholds.
    found = Boxes(np.array([[0.0, 0, 42, 39]]), np.array([1]), np.array([0.9]), [])
    scores = imdb.evaluate([(0, found)], tmp_path / "out")
    assert list(scores)[-3:] == ["AP", "AP50", "AP75"]
    assert [scores[k] for k in ("mAP@0.7", "AP", "AP50", "AP75")] == pytest.approx([1, 0.5, 1, 0])
    assert imdb.report(scores).endswith("COCO metric: AP = 0.5000, AP50 = 1.0000, AP75 = 0.0000")


def test_a_difficult_object_is_ignored_but_is_no_crowd(tmp_path):
    hard = ("cat", (21, 1, 60, 40), "<difficult>1</difficult>")
    write(tmp_path / "a.xml", voc_xml(("cat", (1, 1, 10, 10)), hard))
    imdb = PascalVOC(str(write(tmp_path / "list.txt", "a")), tmp_path, tmp_path, classes=["cat"])
    # The difficult object, a miss that lies within it, and then the hit.
    rows = "a 0.9 21 1 60 40\na 0.8 30 10 35 15\na 0.7 1 1 10 10"
    assert imdb.score({"cat": write(tmp_path / "cat.txt", rows)})["AP"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    "names",
    [
        "hot dog\ncat",
        "# my classes\nHot_Dog\ncat\n",
        "classes\nhot dog\ncat",
        "0: hot dog\n1: cat",
        "hot dog, cat",
        '"hot dog",\n"cat",',
        "hot dog\r\ncat\r\n".encode("utf-16"),
        "hot dog\ncat\ndont_show\ndont_show",
    ],
)
def test_the_names_file_tells_each_numbers_class(tmp_path, names):
    write(tmp_path / "classes.txt", names)
    imdb = open_labels(tmp_path, f"{ROW}\n0 0.5 0.5 1 1")
    assert [imdb.classes[label] for label in imdb.truth(0).labels] == ["cat", "hot dog"]


def test_a_class_that_the_model_lacks_is_not_matched_by_place(tmp_path):
    write(tmp_path / "classes.txt", "cat\nhorse")
    with pytest.raises(DataError, match="unknown class 'horse'"):
        open_labels(tmp_path, ROW).truth(0)
    write(tmp_path / "mine.names", "cat\nhot dog")
    assert open_labels(tmp_path, ROW).truth(0).labels == [2]


def test_each_folder_may_number_the_classes_in_its_own_way(tmp_path):
    for folder, names in {"train": "cat\nhot dog", "val": "hot dog\ncat"}.items():
        write(tmp_path / folder / "classes.txt", names)
        open_labels(tmp_path / folder, ROW)
    assert DarknetSet.survey(tmp_path, 0).settings["dataset.classes"] == CLASSES
    labels = [DarknetSet(name, tmp_path, CLASSES).truth(0).labels[0] for name in ("train", "val")]
    assert labels == [2, 1]


def test_repeated_names_are_numbered(tmp_path):
    path = write(tmp_path / "obj.names", "dont_show\n#\ndont_show")
    assert read_names(path) == ["dont_show", "#", "dont_show (2)"]


def test_outlines_and_key_points_give_their_box(tmp_path):
    outline = "1 0.066667 0.05 0.333333 0.1 0.2 0.25"
    assert truths(open_labels(tmp_path, f"{outline}\n{ROW}")) == [([[4, 2, 19, 9]] * 2, [2, 2])]
    write(tmp_path / "data.yaml", "names: [cat, hot dog]\nkpt_shape: [2, 2]")
    assert truths(open_labels(tmp_path, f"{ROW} 0.1 0.1 0.3 0.2")) == [([[4, 2, 19, 9]], [2])]


def test_a_header_of_corners_is_refused(tmp_path):
    with pytest.raises(DataError, match="the columns are"):
        open_labels(tmp_path, "class xmin ymin xmax ymax\n0 0.1 0.1 0.5 0.5").truth(0)
