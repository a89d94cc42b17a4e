import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mxrepro.config.schema import standard_classes
from mxrepro.dataset.checking import require_sound
from mxrepro.dataset.coco import Coco, format_report
from mxrepro.dataset.coco_files import score_files
from mxrepro.errors import DataError
from mxrepro.structures import Boxes
from tests.dataset.box_data import (
    CLASSES,
    NAMES,
    TINY,
    TRUTH,
    instances,
    truths,
    write_images,
    write_json,
)
from tests.helpers import noise, save_turned, sets, write

REAL = "coco/annotations/instances_train2017_small.json"


def open_document(root, document, classes=CLASSES, **options):
    if not (root / NAMES[0]).exists():
        write_images(root)
    write(
        root / "all.json", document if isinstance(document, str | bytes) else json.dumps(document)
    )
    return Coco("all", root, classes=classes, **options)


def changed(section, **fields):
    document = instances()
    document[section][0] |= fields
    return document


@pytest.mark.parametrize(
    ("file", "images", "prefix", "name"),
    [
        ("annotations/instances_val2017.json", "val2017", "", "val2017"),
        ("coco/annotations/instances_val2014.json", "coco/images/val2014", "", "val2014"),
        ("valid/_annotations.coco.json", "valid", "", "valid"),
        ("annotations/instances_Validation.json", "images/Validation", "", "validation"),
        ("annotations/instances_default.json", "images", "", "default"),
        ("result.json", "images", "..\\..\\media\\upload\\1\\", "result"),
        ("labels/a.json", "day 1", "/home/me/day 1/", "labels/a.json"),
    ],
)
def test_layouts(tmp_path, file, images, prefix, name):
    paths = write_images(tmp_path / images)
    write_images(tmp_path / "train")
    write_json(tmp_path / file, instances(prefix))
    imdb = Coco(name, tmp_path, classes=CLASSES)
    assert truths(imdb) == TRUTH and [imdb.source(n) for n in range(4)] == paths


def test_a_missing_picture_is_not_taken_from_another_set(tmp_path):
    write_images(tmp_path / "train")
    write_images(tmp_path / "val")[1].unlink()
    write_json(tmp_path / "val.json", instances())
    with pytest.raises(DataError, match=r"val\.json: the image of 'IMG 1\.v2\.png' is missing"):
        require_sound([Coco("val", tmp_path, classes=CLASSES)])
    write_json(tmp_path / "mine.json", instances())
    with pytest.raises(DataError, match=r"could be .*train.* or .*val"):
        Coco("mine", tmp_path, classes=CLASSES)
    with pytest.raises(DataError, match="no image set 'test'; its sets are mine, val"):
        Coco("test", tmp_path, classes=CLASSES)


@pytest.mark.parametrize(
    "document",
    [
        "\ufeff" + json.dumps(instances(), indent=2).replace("\n", "\r\n"),
        changed("annotations", image_id="0", category_id=17.0, bbox=["4", "2", "16", "8"]),
        changed("annotations", bbox=[3.9999999999999, 2.7, 16, 8], iscrowd=False, area=None),
        changed("annotations", segmentation=[[1, 2, 3, 4, 5, 6]], iscrowd="0"),
        changed("images", width=None, height=0),
        changed("categories", name=" Hot  Dog"),
    ],
)
def test_untidy_files_read_as_clean_ones(tmp_path, document):
    assert truths(open_document(tmp_path, document)) == TRUTH


def test_crowds_flat_boxes_and_grey_pictures(tmp_path):
    write_images(tmp_path)
    write(tmp_path / NAMES[0], Image.new("L", (60, 40), 9))
    document = changed("annotations", iscrowd=1)
    document["annotations"][1]["bbox"] = [-5, 10.5, 80, 0.5]
    document["annotations"][2]["bbox"] = [5, 5, 0, 9]
    imdb = open_document(tmp_path, document)
    assert truths(imdb)[:2] == [([[4, 2, 19, 9], [0, 10, 59, 10]], [2, 1]), ([], [])]
    assert imdb[0].truth.difficult.tolist() == [True, False] and imdb[0].image.shape == (40, 60, 3)
    clipped, flat = require_sound([imdb])
    assert "(-5.0, 10.5, 80.0, 0.5) sticks out" in clipped and "has no area" in flat


@pytest.mark.parametrize(("size", "box"), [((60, 40), [4, 2, 16, 8]), ((40, 60), [2, 40, 8, 16])])
def test_boxes_and_pixels_agree_in_turned_photos(tmp_path, size, box):
    upright = np.zeros((40, 60, 3), np.uint8)
    upright[2:10, 4:20] = 255
    save_turned(tmp_path / NAMES[0], upright, 6)
    document = changed("images", width=size[0], height=size[1])
    document["annotations"] = [document["annotations"][0] | {"bbox": box}]
    sample = open_document(tmp_path, document)[0]
    x1, y1, x2, y2 = sample.truth.xyxy[0]
    assert sample.image[y1 : y2 + 1, x1 : x2 + 1].sum() == upright.sum()


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (json.dumps(instances())[:-9], "broken JSON"),
        ("[" * 5000, "nested too deeply"),
        (b'{"images": "\xe9"}', "not UTF-8"),
        ([], "not a list of results"),
        ({"images": []}, "`images` is empty"),
        (instances() | {"categories": None}, "categories is missing"),
        (instances() | {"annotations": [7]}, r"annotations\[0\] is 7"),
        (changed("images", id=10), r"images\[1\]: id is 10"),
        (changed("images", file_name=None), "file_name is None"),
        (changed("images", file_name=NAMES[1]), "share the name"),
        (changed("annotations", image_id=5), "image_id is 5"),
        (changed("annotations", category_id=[3]), r"category_id is \[3\]"),
        (changed("annotations", bbox=[1, 2, 3]), r"bbox is \[1, 2, 3\]"),
        (changed("annotations", bbox=[9, 9, -3, 3]), "negative size"),
        (changed("annotations", bbox=[1, 2, 3, float("nan")]), "bbox is"),
        (changed("annotations", bbox=[90, 2, 3, 4]), "outside the image"),
        (changed("annotations", iscrowd=2), "iscrowd is 2"),
        (changed("annotations", area="big"), "area is 'big'"),
        (changed("categories", name="bun"), "unknown class 'bun'"),
        (
            instances() | {"annotations": [{"image_id": 0, "category_id": 3, "bbox": [0.1] * 4}]},
            "fractions",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_wrong_files_are_named(tmp_path, document, message):
    with pytest.raises(DataError, match=rf"all\.json.*{message}"):
        require_sound([open_document(tmp_path, document)])


def test_real_boxes_convert_as_the_originals_do(shared):
    coco, imdb = COCO(shared / REAL), Coco("train2017_small", shared / "coco")
    darknets = Coco(
        "train2017_small",
        shared / "coco",
        classes=(shared / "darknet/coco.names").read_text().splitlines(),
    )
    assert len(imdb) == 16 and truths(darknets) == truths(imdb)
    for index, name in enumerate(imdb.ids):
        rows, truth = coco.imgToAnns[int(name[-12:])], imdb.truth(index)
        boxes = np.array([row["bbox"] for row in rows])
        far = np.minimum(boxes[:, :2] + (boxes[:, 2:] - 1).clip(0), np.array(imdb.size(index)) - 1)
        assert np.array_equal(truth.xyxy, np.hstack([boxes[:, :2], far]).round(6).astype(int))
        assert truth.labels.tolist() == [
            sorted(coco.cats).index(r["category_id"]) + 1 for r in rows
        ]
        assert truth.difficult.tolist() == [row["iscrowd"] for row in rows]


def test_real_scores_equal_those_of_pycocotools(shared, tmp_path, capsys):
    coco, rng = COCO(shared / REAL), np.random.RandomState(0)
    rows = [
        {
            "image_id": row["image_id"],
            "category_id": row["category_id"] if rng.rand() < 0.8 else 1,
            "bbox": (row["bbox"] * rng.uniform(0.93, 1.07, 4)).tolist(),
            "score": rng.randint(1, 9) / 10,
        }
        for row in [*coco.anns.values()] * 2
    ]
    results = write_json(tmp_path / "results.json", rows)
    judge = COCOeval(coco, coco.loadRes(rows), "bbox")
    judge.evaluate()
    judge.accumulate()
    capsys.readouterr()
    judge.summarize()
    summary = capsys.readouterr().out
    scores = score_files(shared / REAL, results)
    assert capsys.readouterr() == ("", "")
    assert list(scores)[:3] == ["AP", "AP50", "AP75"] and 0.1 < scores["AP"] < 0.9
    assert list(scores.values())[:12] == pytest.approx(judge.stats, abs=1e-12)
    assert format_report(scores).endswith(summary.rstrip())
    by_class = judge.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    expected = [None if ap < 0 else pytest.approx(ap) for ap in by_class]
    assert [scores[f"AP/{name}"] for name in standard_classes()["coco"]] == expected


@pytest.fixture
def score(tmp_path, run):
    truth = write_json(tmp_path / "truth.json", instances())
    return lambda rows: run(
        "score",
        "coco",
        "--truth",
        truth,
        "--results",
        write_json(tmp_path / "found.json", rows),
        "--json",
    )


HIT = {"image_id": 0, "category_id": 17, "bbox": [4, 2, 16, 8], "score": 0.9}


def test_an_object_with_id_0_can_be_found(score):
    # One of two hot dogs: precision is 1 at 51 of the 101 levels of recall.
    scores = json.loads(score([HIT]).out)
    assert (scores["AP/hot dog"], scores["AP"]) == pytest.approx((51 / 101, 51 / 202))
    assert scores["AP/cat"] == 0 and scores["AP_large"] is None


def test_empty_results_score_zero(score):
    assert set(json.loads(score([]).out).values()) == {0, None}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([HIT, HIT | {"image_id": 7}], "results[1]: image_id is 7, which truth.json does not list"),
        ([HIT | {"category_id": 1}], "category_id is 1"),
        ([HIT | {"score": None}], "score is None"),
        ([HIT | {"bbox": "1 2 3 4"}], "bbox is '1 2 3 4'"),
        ([[0, 17]], "results[0] is [0, 17]"),
        ({"a": 1}, "is no list"),
    ],
)
def test_wrong_results_are_named(score, rows, message):
    score(rows).fails_with("found.json", message)


def test_evaluate_writes_the_files_own_ids(tmp_path):
    imdb = open_document(tmp_path / "data", instances(), classes=["hot dog", "cat", "emu"])
    found = Boxes(np.array([[4.0, 2, 19, 9]] * 2), np.array([1, 3]), np.array([0.9, 0.8]), [])
    scores = imdb.evaluate(
        [(3, found.above(1)), (0, found), (1, found.above(1)), (2, found.above(1))], tmp_path
    )
    assert json.loads((tmp_path / "results/detections_all_results.json").read_text()) == [HIT]
    assert scores["AP"] == pytest.approx(51 / 202) and scores["AP/emu"] is None


def test_a_roboflow_export_keeps_its_split_and_loses_its_heading(tmp_path):
    document = instances()
    document["categories"] = [
        {"id": 0, "name": "cat", "supercategory": "none"},
        *(row | {"supercategory": "cat"} for row in document["categories"]),
    ]
    for name in ("train", "valid", "test"):
        write_images(tmp_path / name)
        write_json(tmp_path / name / "_annotations.coco.json", document)
    settings, chosen = Coco.survey(tmp_path, 0)
    assert settings["dataset.classes"] == CLASSES
    assert {role: s.name for role, s in chosen.items()} == {
        "train": "train",
        "val": "valid",
        "test": "test",
    }
    both = write(tmp_path / "both.txt", f"train/{NAMES[0]}\ntest/{NAMES[3]}")
    assert truths(Coco(str(both), tmp_path, classes=CLASSES)) == [TRUTH[0], TRUTH[3]]


def test_two_files_that_disagree_are_refused(tmp_path):
    open_document(tmp_path, instances())
    write_json(tmp_path / "old.json", changed("annotations", category_id=3))
    with pytest.raises(DataError, match=r"all\.json and .*old\.json label 'IMG 0\.v2' differently"):
        Coco(str(write(tmp_path / "list.txt", NAMES[0])), tmp_path, classes=CLASSES)


def test_the_originals_yaml_trains_and_tests(shared, run, tmp_path):
    data = tmp_path / "coco"
    for name, folder, file in [
        ("train2014", "train2014", "instances"),
        ("valminusminival2014", "val2014", "instances"),
        ("test-dev2015", "test2015", "image_info"),
    ]:
        document = instances(f"COCO_{folder}_")
        document["categories"] = [{"id": 3, "name": "car"}, {"id": 17, "name": "cat"}]
        if file == "image_info":
            del document["annotations"]
        write_json(data / f"annotations/{file}_{name}.json", document)
        for picture in document["images"]:
            write(data / "images" / folder / picture["file_name"], noise())
    cfg = shared / "legacy_cfgs/resnet_v1_101_coco_trainval_rfcn_end2end_ohem.yaml"
    flags = sets(
        output_path=tmp_path,
        dataset__dataset_path=data,
        dataset__image_set="train2014+valminusminival2014",
        network__ANCHOR_SCALES="[1, 2, 3, 4]",
        TEST__test_epoch=1,
    )
    result = run("train-test", "--cfg", cfg, *TINY, *flags)
    assert result.status == 0 and "test-dev2015 has no annotations" in result.err
    results = tmp_path / cfg.stem / "test-dev2015/results/detections_test-dev2015_results.json"
    assert {row["image_id"] for row in json.loads(results.read_text())} <= {0, 10, 20, 30}


def test_only_known_aliases_match_another_name(tmp_path):
    document = instances()
    names = {3: "couch", 17: "motorcycle", 20: "a", 21: "b", 22: "c"}
    document["categories"] = [{"id": key, "name": name} for key, name in names.items()]
    assert truths(open_document(tmp_path, document, ["sofa", "motorbike"])) == TRUTH
    with pytest.raises(DataError, match="unknown class 'motorcycle'"):
        open_document(tmp_path, document, ["couch", "triangle", "a", "b", "c"]).truth(0)


def test_results_with_their_own_tables_are_matched_by_name(score):
    document = {
        "images": [{"id": 10, "file_name": f"C:\\photos\\{NAMES[0]}"}],
        "categories": [{"id": 3, "name": "Hot Dog"}, {"id": 4, "name": "emu"}],
        "annotations": [HIT | {"image_id": 10, "category_id": 3}],
    }
    assert json.loads(score(document).out)["AP/hot dog"] == pytest.approx(51 / 101)
    document["annotations"][0]["category_id"] = 4
    score(document).fails_with("category_id is 4")


def test_cvats_masks_are_no_crowds_and_its_boxes_turn(tmp_path):
    mask = {"iscrowd": 1, "segmentation": {"counts": [2400], "size": [40, 60]}}
    assert open_document(tmp_path, changed("annotations", **mask)).truth(0).difficult[0]
    painted = changed("annotations", **mask, attributes={"occluded": False})
    assert not open_document(tmp_path, painted).truth(0).difficult[0]
    # With a sine of 0.6 and a cosine of 0.8, 20 × 10 spans 22 × 20.
    rotation = {"rotation": np.degrees(np.arcsin(0.6))}
    turned = changed("annotations", bbox=[20, 15, 20, 10], attributes=rotation)
    assert open_document(tmp_path, turned).truth(0).xyxy[0].tolist() == [19, 10, 40, 29]
