"""Small generated folders, each after a public report of data that tools get wrong."""

import json
from pathlib import Path

import pytest

from mxrepro.config import load_config
from mxrepro.dataset import open_set
from tests.helpers import sets

CASES = Path(__file__).parent / "cases"
CRATE = [24, 16, 71, 47]


@pytest.fixture
def init(run, tmp_path):
    def call(case, *flags):
        result = run("init", CASES / case / "data", "--out", tmp_path / "my.yaml", *flags)
        assert result.status == 0, result.err
        cfg = load_config(tmp_path / "my.yaml")
        return cfg, open_set(cfg, cfg.dataset.image_set), open_set(cfg, cfg.dataset.test_image_set)

    return call


def truths(*imdbs):
    return [imdb.truth(index) for imdb in imdbs for index in range(len(imdb))]


@pytest.mark.parametrize(
    ("case", "data_format", "box"),
    [
        ("cvat-rotated-box", "coco", [43, 8, 52, 87]),
        ("labelme-json", "labelme", CRATE),
        ("stray-test-json", "darknet", CRATE),
        ("voc-annots-folder", "PascalVOC", CRATE),
        ("yolo-all-polygons", "darknet", CRATE),
    ],
)
def test_five_images_each_have_their_crate(init, case, data_format, box):
    cfg, train, test = init(case)
    assert (cfg.dataset.dataset, cfg.dataset.classes) == (data_format, ["crate"])
    assert [truth.xyxy.tolist() for truth in truths(train, test)] == [[box]] * 5


def test_words_in_csv_files(init):
    _, train, test = init("text-csv", *sets(network__pretrained="random"))
    word = [[24, 16], [72, 16], [72, 48], [24, 48]]
    assert [truth.quads.tolist() for truth in truths(train, test)] == [[word]] * 5


def test_the_split_of_a_data_yaml_is_kept(init):
    _, train, test = init("ultralytics-yaml-split")
    assert train.ids == [f"day1/p{number}" for number in range(5)]
    assert test.ids == [f"day2/q{number}" for number in range(5)]


def test_copies_stay_on_one_side(init):
    _, train, test = init("split-parts-copies")
    assert (len(train), len(test)) == (12, 3)
    assert {name[:2] for name in train.ids}.isdisjoint(name[:2] for name in test.ids)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("obb-read-as-words", "oriented boxes"),
        ("lidar-labels-in-scanner-axes", "boxes hold no points"),
    ],
)
def test_labels_that_cannot_be_learnt_are_refused(run, tmp_path, case, cause):
    run("init", CASES / case / "data", "--out", tmp_path / "my.yaml").fails_with(cause)
    assert not list(tmp_path.iterdir())


def test_coco_results_with_ids_of_their_own(run):
    case = CASES / "coco-results-own-ids"
    files = "--truth", case / "truth.json", "--results", case / "results.json"
    scores = json.loads(run("score", "coco", *files, "--json").out)
    assert (scores["AP/cat"], scores["AP/dog"]) == pytest.approx((1, 1))


@pytest.mark.parametrize("image_set", ["test", "test.txt"])
def test_darknet_labels_as_ground_truth(run, monkeypatch, image_set):
    monkeypatch.chdir(CASES / "score-darknet-truth")
    flags = "--truth", "data", "--image-set", image_set, "--results", "results", "--json"
    assert json.loads(run("score", "voc", *flags).out)["mAP@0.7"] == pytest.approx(1)
