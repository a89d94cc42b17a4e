import shutil
from pathlib import Path

import pytest

from mxrepro.config import load_config
from mxrepro.dataset import open_set
from tests.helpers import ROOT, noise, sets, voc_xml, write

STORED = ROOT / "tests/cli/format1"
SMALL = sets(network__pretrained="random", network__WIDTH=4, SCALES="[64, 96]", TRAIN__end_epoch=1)


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def label(folder, count, box=(11, 11, 50, 30), size=(60, 40)):
    for index in range(count):
        name = ["hot dog", "猫", "Hot Dog ", "hot dog"][index % 4]
        write(folder / f"IMG {index}.v2.PNG", noise(*size, seed=len(folder.name) * 100 + index))
        write(folder / f"IMG {index}.v2.xml", voc_xml((name, box), size=size))
    return folder


def members(recipe, key):
    cfg = load_config(recipe)
    return open_set(cfg, cfg.dataset[key]).ids


def test_photos_with_xml_beside_them(run, tmp_path, monkeypatch):
    data = label(tmp_path / "c++ photos", 10)
    write(data / "unlabelled.jpg", noise())
    before, recipe = snapshot(data), tmp_path / "a+b/my.yaml"
    monkeypatch.chdir(data)
    result = run("init", ".", "--out", recipe, *SMALL)
    assert result.status == 0 and "unlabelled.jpg" in result.err
    assert load_config(recipe).dataset.classes == ["hot dog", "猫"]
    train, test = members(recipe, "image_set"), members(recipe, "test_image_set")
    assert (len(train), len(test), len({*train, *test})) == (8, 2, 10)
    run("init", data, "--out", tmp_path / "again.yaml")
    assert members(tmp_path / "again.yaml", "test_image_set") == test

    assert "0 errors, 0 warnings" in run("check", "--cfg", recipe).out
    assert "Mean AP@0.5" in run("train-test", "--cfg", recipe).out
    assert snapshot(data) == before


@pytest.mark.parametrize("inner", ["", "VOC2007"])
def test_a_devkits_own_lists_are_used(run, shapes, tmp_path, inner):
    assert run("init", shapes / inner, "--out", tmp_path / "my.yaml").status == 0
    for key, first in (
        ("image_set", "train"),
        ("val_image_set", "val"),
        ("test_image_set", "test"),
    ):
        assert members(tmp_path / "my.yaml", key)[0] == f"{first}0000"
    assert not list(tmp_path.glob("*.txt"))


def test_a_lone_folder_without_lists_is_split(run, shapes, tmp_path):
    data = shutil.copytree(
        shapes / "VOC2007", tmp_path / "mine", ignore=shutil.ignore_patterns("ImageSets")
    )
    assert run("init", data, "--out", tmp_path / "my.yaml").status == 0
    assert len(members(tmp_path / "my.yaml", "image_set")) == 10


def test_a_test_list_alone_stays_the_test_set(run, shapes, tmp_path):
    data = shutil.copytree(
        shapes, tmp_path / "mine", ignore=shutil.ignore_patterns("train.txt", "val.txt")
    )
    assert run("init", data, "--out", tmp_path / "my.yaml").status == 0
    assert [Path(i).name for i in members(tmp_path / "my.yaml", "test_image_set")] == [
        "test0000",
        "test0001",
        "test0002",
    ]
    assert len(members(tmp_path / "my.yaml", "image_set")) == 9


def test_train_and_valid_folders_are_the_split(run, tmp_path):
    label(tmp_path / "data/Training", 4)
    label(tmp_path / "data/valid", 2)
    run("init", tmp_path / "data", "--out", tmp_path / "my.yaml")
    assert members(tmp_path / "my.yaml", "test_image_set") == ["valid/IMG 0.v2", "valid/IMG 1.v2"]


def test_anchors_scale_and_schedule_fit_the_data(run, tmp_path):
    run("init", label(tmp_path / "wide", 10), "--out", tmp_path / "wide.yaml")
    wide = load_config(tmp_path / "wide.yaml")
    # 40×20 pixels, enlarged 8 times, is 320×160: a side of 226 pixels, or 14 cells.
    assert (wide.SCALES[0][0], wide.network.ANCHOR_SCALES, wide.network.ANCHOR_RATIOS) == (
        320,
        [14],
        [0.5],
    )
    run("init", label(tmp_path / "tiny", 100, (5, 5, 6, 6)), "--out", tmp_path / "tiny.yaml")
    tiny = load_config(tmp_path / "tiny.yaml")
    # 2×2 pixels are 16 at a short side of 320, and reach 20 at 400, which is rounded up.
    assert (tiny.symbol, tiny.SCALES[0][0]) == ("resnet_v1_18_fpn_rcnn", 416)
    # The 8 images get the least, 600 updates, in epochs of 16. The 80 images get
    # 170 × √80 × 320 / 416 = 1,170 updates, in epochs of 160.
    assert (wide.TRAIN.end_epoch, tiny.TRAIN.end_epoch) == (38, 7)


def test_a_rare_class_of_small_objects_decides_the_detector(run, tmp_path):
    """One object in 40 is small, so no quantile of all boxes together would show them."""
    data = tmp_path / "data"
    for index in range(20):
        objects = [("cell", (1 + k, 1, 100 + k, 100)) for k in range(16)]
        objects += [("speck", (11, 11, 50, 50))] * (index < 8)
        write(data / f"{index}.png", noise(640, 480, index))
        write(data / f"{index}.xml", voc_xml(*objects, size=(640, 480)))
    result = run("init", data, "--out", tmp_path / "my.yaml")
    assert load_config(tmp_path / "my.yaml").symbol == "resnet_v1_18_fpn_rcnn"
    assert "'speck' has the smallest" in result.out and "under 26 pixels" in result.out
    assert "about 4 minutes" in result.out

    run("init", data, "--out", tmp_path / "flat.yaml", "--model=rfcn")
    assert load_config(tmp_path / "flat.yaml").network.ANCHOR_SCALES == [1.7, 4.2]


@pytest.mark.parametrize(
    ("flag", "symbol", "pretrained"),
    [
        ("--model=faster_rcnn", "18_rcnn", "timm/resnet18.tv_in1k"),
        ("--model=resnet_v1_50_fpn_dcn_rcnn", "50_fpn_dcn_rcnn", "timm/resnet50.tv_in1k"),
        ("--set=network.pretrained=timm/resnet50.a1_in1k", "50_fpn_rcnn", "timm/resnet50.a1_in1k"),
        ("--set=TRAIN.lr=0.005", "18_rfcn", "timm/resnet18.tv_in1k"),
        (f"--set=network.pretrained={STORED}/m-0001.params", "18_rfcn", f"{STORED}/m-0001.params"),
    ],
)
def test_the_detector_and_its_weights_fit_what_the_user_chose(
    run, tmp_path, flag, symbol, pretrained
):
    run("init", label(tmp_path / "tiny", 5, (5, 5, 6, 6)), "--out", tmp_path / "my.yaml", flag)
    cfg = load_config(tmp_path / "my.yaml")
    assert (cfg.symbol, cfg.network.pretrained) == (f"resnet_v1_{symbol}", pretrained)


def test_a_detector_starts_from_a_runs_folder_but_not_from_another_model(run, recipe, trained):
    check = ["check", "--cfg", recipe]
    assert (
        "m-0002.params" in run(*check, *sets(network__pretrained=trained.parent / "out/tiny")).out
    )
    assert "is a yolov3" in run(*check, *sets(network__pretrained=STORED / "yolov3.params")).out


def test_init_refuses_and_leaves_nothing(run, tmp_path):
    data, out = label(tmp_path / "data", 5), tmp_path / "out/my.yaml"
    run("init", data, "--out", data / "my.yaml").fails_with("never written to")
    run("init", tmp_path / "absent", "--out", out).fails_with("no such folder")
    write(data / "IMG 3.v2.PNG", "junk")
    run("init", data, "--out", out).fails_with("IMG 3.v2.PNG", "corrupt")
    assert not list(out.parent.glob("*"))
    run("init", data, "--out", write(out, "mine")).fails_with("exists already")
    assert out.read_text() == "mine"


def test_check_lists_every_fault_and_doubt_by_file(run, tmp_path):
    data = label(tmp_path / "data", 10)
    run("init", data, "--out", tmp_path / "my.yaml", *SMALL)
    write(data / "IMG 0.v2.PNG", "junk")
    write(data / "IMG 1.v2.xml", "<annotation>")
    write(data / "IMG 2.v2.xml", voc_xml(("cow", (1, 1, 9, 9))))
    write(data / "IMG 3.v2.xml", voc_xml(("猫", (1, 1, 90, 15)), size=(9, 9)))
    result = run("check", "--cfg", tmp_path / "my.yaml", *sets(network__pretrained="./absent"))
    result.fails_with("4 errors, 2 warnings")
    report = result.out.splitlines()
    for kind, *parts in [
        ("error", "IMG 0.v2.PNG", "corrupt"),
        ("error", "IMG 1.v2.xml", "broken XML"),
        ("error", "IMG 2.v2.xml", "'cow'"),
        ("error", "absent-0000.params"),
        ("warning", "IMG 3.v2.xml", "<size>"),
        ("warning", "IMG 3.v2.xml", "sticks out"),
    ]:
        assert any(line.startswith(kind) and all(part in line for part in parts) for line in report)
    assert "mxnet 1.9.1" in report[0]
    rows = [line.split() for line in report if line.endswith("  hot dog")]
    assert sum(int(row[0]) for row in rows) == 4 and rows[0][2:5] == ["28"] * 3


def test_a_wrapping_folder_and_other_list_names_keep_the_split(run, shapes, tmp_path):
    lists = shutil.copytree(shapes, tmp_path / "data/VOCdevkit") / "VOC2007/ImageSets/Main"
    (lists / "val.txt").rename(lists / "Validation.txt")
    (lists / "test.txt").unlink()
    result = run("init", tmp_path / "data", "--out", tmp_path / "my.yaml")
    assert members(tmp_path / "my.yaml", "test_image_set") == ["val0000", "val0001", "val0002"]
    assert "left out 3 samples in no set" in result.err


def test_odd_file_names(run, tmp_path):
    data = label(tmp_path / "data", 2)
    for picture, xml in [("x.png.jpg", "x.png.xml"), ("y.jpg", "y.jpg.xml"), ("z .jpg", "z .xml")]:
        write(data / picture, noise(seed=len(xml)))
        write(data / xml, voc_xml(("猫", (1, 1, 9, 9))))
    write(data / "lost.xml", voc_xml())
    assert "lost.xml" in run("init", data, "--out", tmp_path / "my.yaml").err
    ids = members(tmp_path / "my.yaml", "image_set") + members(
        tmp_path / "my.yaml", "test_image_set"
    )
    assert sorted(ids)[2:] == ["x.png", "y", "z"]
    for suffix in (".jpg", ".xml"):
        (data / f"z {suffix}").rename(data / f"caf\udce9{suffix}")
    run("init", data, "--out", tmp_path / "other.yaml").fails_with("not UTF-8; rename")


def test_chosen_settings_shape_the_suggested_ones(run, tmp_path):
    run(
        "init",
        label(tmp_path / "data", 10),
        "--out",
        tmp_path / "my.yaml",
        *sets(SCALES="[160, 400]", TRAIN__end_epoch=5),
    )
    cfg = load_config(tmp_path / "my.yaml")
    assert (cfg.network.ANCHOR_SCALES, cfg.TRAIN.warmup_step) == ([7.1], 8)


def test_a_training_set_without_annotations_is_not_background(run, shapes, recipe, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data", ignore=shutil.ignore_patterns("val*.xml"))
    flags = sets(dataset__dataset_path=data, dataset__image_set="2007_train+2007_val")
    run("train", "--cfg", recipe, *flags).fails_with("2007_val: has no annotations")
    assert "error: 2007_val: has no annotations" in run("check", "--cfg", recipe, *flags).out
