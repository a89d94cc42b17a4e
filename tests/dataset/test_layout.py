"""The rules that all formats share: pairing, lists and the split."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxrepro.config import load_config
from mxrepro.dataset import open_set, reader
from mxrepro.dataset.pascal_voc import VocLayout
from mxrepro.dataset.splits import role_of
from mxrepro.errors import DataError
from tests.dataset.box_data import recognised
from tests.helpers import noise, sets, voc_xml, write

MASK = np.zeros((40, 60), np.uint8)
MASK[9:27, 13:42] = 255
SHAPE = {"label": "cat", "points": [[5, 5], [30, 30]]}
LABELS = {
    "PascalVOC": (".xml", voc_xml(("cat", (5, 5, 30, 30)))),
    "darknet": (".txt", "0 0.5 0.5 0.2 0.2"),
    "labelme": (".json", json.dumps({"shapes": [SHAPE]})),
    "icdar2015": (".txt", "10,5,40,5,40,20,10,20,word"),
    "saliency": (".png", MASK),
    "kitti": (".txt", "Car 0 0 0 10 20 110 80 1.5 1.6 4 2 1.7 30 0"),
}


def lay_out(root, kind, images, labels, stems="abc"):
    """Write a different input for each stem, and its labels."""
    ending, content = LABELS[kind]
    for stem in stems:
        pixels = noise(seed=len(list(root.rglob("*"))))
        if kind == "kitti":
            write(root / images / f"{stem}.bin", pixels.tobytes()[:64])
        else:
            write(root / images / f"{stem}.jpg", pixels)
        write(root / labels / f"{stem}{ending}", content)
    return root


def split_of(root, kind="PascalVOC", seed=0):
    """Return the files of each set, below `root` and without their endings."""
    layout = reader(kind).layout_class(root)
    found = {}
    for role, members in reader(kind).survey(root, seed).sets.items():
        for name in filter(None, members.name.split("+")):
            assert set(layout.samples_of(layout.find_set(name))) <= set(members.ids)
        paths = (layout.inputs[name][0].relative_to(root) for name in members.ids)
        found[role] = sorted(str(path.with_suffix("")) for path in paths)
    return found


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize(
    ("images", "labels"),
    [("frames", "annots"), ("images", "gts_own_format"), ("raw/{}", "drawn/{}"), ("{}/x", "{}/y")],
)
def test_files_pair_whatever_their_folders_are_called(tmp_path, kind, images, labels):
    days = ("train", "test") if "{}" in images else ("",)
    for day in days:
        lay_out(tmp_path, kind, images.format(day), labels.format(day))
    layout = reader(kind).layout_class(tmp_path)
    pairs = {(layout.input_file(n).parent, layout.label_file(n).parent) for n in layout.inputs}
    assert pairs == {(tmp_path / images.format(d), tmp_path / labels.format(d)) for d in days}
    assert len(layout.labelled_ids()) == 3 * len(days) and recognised(tmp_path) == kind


@pytest.mark.parametrize("labels", ["{}", "labels/{}", "annots/{}"])
def test_a_label_is_never_lent_to_another_folders_image(tmp_path, labels):
    for day in ("day1", "day2"):
        lay_out(tmp_path, "PascalVOC", f"images/{day}", labels.format(day))
    (tmp_path / "images/day1/a.jpg").unlink()
    (tmp_path / labels.format("day2") / "a.xml").unlink()
    assert VocLayout(tmp_path).labelled_ids() == ["day1/b", "day1/c", "day2/b", "day2/c"]


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train_set", "test_set"),
        ("TrainingData", "Validation Images"),
        ("train_data/cats-train2017", "train_data/cats-val2017"),
        ("trainset", "holdout"),
        ("all", "eval"),
        ("all", "my_test"),
        ("train", "tests"),
        ("train", "unseen"),
        ("trn", "tst"),
        ("train_day", "test_night"),
    ],
)
def test_a_split_by_folders_is_kept_in_any_spelling(tmp_path, kind, train, test):
    lay_out(tmp_path, kind, f"{train}/images", f"{train}/labels")
    lay_out(tmp_path, kind, f"{test}/images", f"{test}/labels", "ab")
    assert split_of(tmp_path, kind) == {
        "train": [f"{train}/images/{stem}" for stem in "abc"],
        "test": [f"{test}/images/{stem}" for stem in "ab"],
    }


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize(
    "files",
    [
        {"train.txt": "a\nb", "val.txt": "c\nd"},
        {
            "splits/Train_List.txt": "/home/me/images/a.jpg\n/home/me/images/b.jpg",
            "x_test.txt": "c d",
        },
        {"train.csv": "filename,class\na.jpg,x\nb.jpg,x", "test.csv": "id\nc\nd"},
        {
            "data.yaml": "nc: 1\ntrain: one.txt\nval: ./two.txt",
            "one.txt": "a\nb",
            "two.txt": "c\nd",
        },
        {"valid.txt": "c\nd", "test_notes.txt": "Ask about c"},
    ],
)
def test_a_split_by_lists_is_kept(tmp_path, kind, files):
    lay_out(tmp_path, kind, "images", "labels", "abcd")
    for name, text in files.items():
        write(tmp_path / name, text)
    expected = {"train": ["images/a", "images/b"], "test": ["images/c", "images/d"]}
    assert split_of(tmp_path, kind) == expected


@pytest.mark.parametrize(
    "text",
    [
        "train: [images/mon, images/tue]\nval: images/wed\ntest:\nnames: [cat]",
        "path: ../sets/mine\ntrain:\n- ../images/mon\n- ../images/tue/\nval: ../images/wed\nnc: 1",
        "train: images\nval: C:\\mine\\images\\wed\nnames: {0: cat}",
        "train: [/a/images/mon, /a/images/tue]\nval: /a/images/wed\ntest: ../test/images\nnc: 1",
    ],
)
def test_a_split_in_a_data_yaml_is_kept(tmp_path, text):
    for day in ("mon", "tue", "wed"):
        lay_out(tmp_path, "darknet", f"images/{day}", f"labels/{day}", "a")
    write(tmp_path / "data.yaml", text)
    expected = {"train": ["images/mon/a", "images/tue/a"], "test": ["images/wed/a"]}
    assert split_of(tmp_path, "darknet") == expected


def test_two_years_of_voc_train_together_and_class_lists_are_no_sets(tmp_path):
    lists = {"2007": {"trainval": "ab", "train": "a", "val": "b", "test": "c", "cat_test": "ab"}}
    lists["2012"] = {"trainval": "abc", "train": "ab", "val": "c", "train_val": "a"}
    for year, members in lists.items():
        lay_out(tmp_path / f"VOC{year}", "PascalVOC", "JPEGImages", "Annotations")
        write(tmp_path / f"VOC{year}/ImageSets/Segmentation/test.txt", "a")
        for name, ids in members.items():
            write(tmp_path / f"VOC{year}/ImageSets/Main/{name}.txt", "\n".join(ids))
    chosen = reader("PascalVOC").survey(tmp_path, 0).sets
    names = {role: members.name for role, members in chosen.items()}
    assert names == {"train": "2007_trainval+2012_trainval", "test": "2007_test"}


@pytest.mark.parametrize("name", ["contest", "trains", "invalid", "train_test_split", "latest"])
def test_other_words_are_no_roles(name):
    assert role_of(name) == ""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((separator.join("abcd"), "abcd") for separator in (" ", ",", "; ", "\t")),
        ("['a', 'b', 'c']", "abc"),
        ("images/a.jpg images/b.jpg\nimages/c.jpg images/d.jpg", "abcd"),
        ("a b c x", "abcx"),
        ("images/a.jpg labels/a.xml\nimages/b.jpg labels/b.xml", "ab"),
        ("a 1\nb 1\nc 1", "abc"),
    ],
)
def test_several_ids_on_a_line_are_all_read(tmp_path, text, expected):
    layout = VocLayout(lay_out(tmp_path / "data", "PascalVOC", "images", "labels", "abcd1"))
    assert layout.read_list(write(tmp_path / "list.txt", text)) == list(expected)


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """Ten images. Each has a copy under another name, and a version that its name marks."""
    root = lay_out(tmp_path_factory.mktemp("copies"), "PascalVOC", "", "", "abcdefghij")
    for stem, mark in zip(
        "abcdefghij", ["_aug1", "_flip", "_rot90", " - Copy", ".rf.1f"] * 2, strict=True
    ):
        lay_out(root, "PascalVOC", "more", "more", [stem + mark, f"{stem} again"])
        shutil.copy(root / f"{stem}.jpg", root / f"more/{stem} again.jpg")
    return root


@given(st.integers(0, 2**31))
def test_a_drawn_split_keeps_copies_together(copies, seed):
    found = split_of(copies, seed=seed)
    train, test = ({name.rpartition("/")[2][0] for name in found[role]} for role in found)
    assert (len(train), len(test)) == (8, 2) and len(found["test"]) == 6


def test_copies_of_one_image_cannot_be_split(tmp_path):
    lay_out(tmp_path, "PascalVOC", "", "", ["a", "a_aug1", "a_aug2"])
    with pytest.raises(DataError, match="3 labelled samples, or 1 without copies"):
        split_of(tmp_path)


def test_a_word_in_every_name_does_not_make_copies(tmp_path):
    lay_out(tmp_path, "PascalVOC", "", "", [f"black_rot_{number}" for number in range(5)])
    assert len(split_of(tmp_path)["test"]) == 1


@pytest.mark.parametrize("kind", ["PascalVOC", "darknet", "saliency"])
def test_stated_folders_beat_any_guess(run, tmp_path, kind):
    data, recipe = tmp_path / "data", tmp_path / "my.yaml"
    lay_out(data, kind, "mine", "second try", "abcde")
    lay_out(data, kind, "theirs", "first try", "abcde")
    write(data / "classes.txt", "cat")
    flags = "--images", data / "mine", "--labels", data / "second try", "--out", recipe
    assert run("init", *flags, *sets(network__pretrained="random")).status == 0
    cfg = load_config(recipe)
    train = open_set(cfg, cfg.dataset.image_set)
    assert len(train) == 4 and train.classes[1] == ("object" if kind == "saliency" else "cat")
    assert train.source(0).parent.name == "mine" and train.truth_file(0).parent.name == "second try"
    assert load_config(recipe, ["dataset.dataset_path=other"]).dataset.label_path == ""


def test_a_coco_file_may_be_stated(run, tmp_path):
    for number in range(5):
        write(tmp_path / f"photos/{number}.jpg", noise(seed=number))
    document = {
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n in range(5)],
        "annotations": [
            {"image_id": n, "category_id": 1, "bbox": [5, 5, 20, 20]} for n in range(5)
        ],
        "categories": [{"id": 1, "name": "cat"}],
    }
    labels = write(tmp_path / "new.json", json.dumps(document))
    write(tmp_path / "old.json", json.dumps(document).replace('cat"', 'dog"'))
    result = run("init", tmp_path / "photos", "--labels", labels, "--out", tmp_path / "my.yaml")
    assert result.status == 0 and load_config(tmp_path / "my.yaml").dataset.classes == ["cat"]


@pytest.mark.parametrize(
    ("files", "parts"),
    [
        ({"a.jpg": noise()}, ["1 .jpg files", "label the images", "--labels DIR"]),
        ({"a.xml": voc_xml()}, ["1 .xml files", "no images", "--images DIR"]),
        ({"a.jpg": noise(), "a.txt": "cat 5 5 9 9"}, ["a.txt starts with 'cat 5 5 9 9'", "export"]),
        ({"a.jpg": noise(), "all.xml": "<annotations>"}, ["all.xml", "named as its image"]),
    ],
)
def test_init_says_what_it_found(run, tmp_path, files, parts):
    for name, content in files.items():
        write(tmp_path / "data" / name, content)
    run("init", tmp_path / "data", "--out", tmp_path / "my.yaml").fails_with(*parts)


@pytest.mark.parametrize(
    ("kind", "images", "labels", "line"),
    [
        ("PascalVOC", "{}_images", "{}_images", "{}_images/a"),
        ("darknet", "{}/rgb", "{}/rgb", "{}/rgb/a"),
        ("icdar2015", "my-{}_images", "my-{}_gt", "my_{}/a"),
        ("saliency", "face_mask/{}/images", "face_mask/{}/gt", "face/{}/a"),
    ],
)
def test_lists_that_spell_a_folder_otherwise_open(tmp_path, kind, images, labels, line):
    days = ["source", "target" if kind in ("PascalVOC", "darknet") else "valid"]
    for day in days:
        lay_out(tmp_path / "data", kind, images.format(day), labels.format(day))
    layout = reader(kind).layout_class(tmp_path / "data")
    ids = layout.read_list(write(tmp_path / "my.train.txt", "\n".join(map(line.format, days))))
    folders = [tmp_path / "data" / images.format(day) for day in days]
    assert [layout.input_file(name).parent for name in ids] == folders
