import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxrepro.evaluation.voc import Detections, match
from mxrepro.structures import Objects
from tests.helpers import voc_xml, write

# A hit, a miss, and a hit: precision 1 at recall 0.5, and 2/3 at recall 1.
ROWS = ["p 1 0.9 1 1 10 10", "p 1 0.8 30 30 40 40", "q 0.7 1.0 1.0 10.5 10.0"]
ELEVEN_POINT = (6 + 5 * 2 / 3) / 11
COCO_KEYS = ["AP", "AP50", "AP75"]


@pytest.fixture
def score(tmp_path, run):
    def call(text, name="comp4_det_test_dog.txt", year="2007", label="Dog"):
        for identifier in ("p 1", "q"):
            write(
                tmp_path / f"VOC{year}/Annotations/{identifier}.xml",
                voc_xml((label, (1, 1, 10, 10))),
            )
        write(tmp_path / f"VOC{year}/ImageSets/Main/test.txt", "p 1\nq\n")
        write(tmp_path / "results" / name, text)
        return run(
            "score",
            "voc",
            "--truth",
            tmp_path,
            "--image-set",
            f"{year}_test",
            "--results",
            tmp_path / "results",
            "--json",
        )

    return call


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(ROWS),
        "\ufeff" + "\r\n\r\n".join(ROWS) + "\r\n",
        "image score x1 y1 x2 y2\n" + "\n".join(ROWS),
        *(
            "\n".join(separator.join(row.rsplit(" ", 5)) for row in ROWS)
            for separator in ("\t", ",", ", ", ";")
        ),
        "\n".join(";".join(row.rsplit(" ", 5)).replace(".", ",") for row in ROWS),
        "\n".join(ROWS).replace("q ", "q.jpg "),
    ],
)
def test_results_as_people_save_them(score, text):
    scores = json.loads(score(text).out)
    assert scores["mAP@0.5"] == scores["AP@0.5/dog"] == pytest.approx(ELEVEN_POINT)
    assert scores["AP@0.5/cat"] is None


@pytest.mark.parametrize(("year", "ap"), [("2012", 0.5 + 1 / 3), ("mine", ELEVEN_POINT)])
def test_the_year_picks_the_method(score, year, ap):
    assert json.loads(score("\n".join(ROWS), year=year).out)["mAP@0.5"] == pytest.approx(ap)


def test_own_classes_come_from_the_annotations(score):
    scores = json.loads(
        score("\n".join(ROWS), name="comp4_det_test_a%2Fb 犬.txt", label="a/b 犬").out
    )
    assert list(scores) == ["mAP@0.5", "mAP@0.7", "AP@0.5/a/b 犬", "AP@0.7/a/b 犬", *COCO_KEYS]
    assert scores["mAP@0.5"] == pytest.approx(ELEVEN_POINT)


def test_a_class_without_a_file_scores_zero_and_is_reported(score):
    result = score("", name="comp4_det_test_cat.txt")
    assert json.loads(result.out)["mAP@0.5"] == 0 and "'dog' has no results file" in result.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("q 0.9 1 1 10", "line 1: cannot read"),
        ("q 0.9 1 1 10 10\nq nan 1 1 10 10", "line 2: cannot read"),
        ("z 0.9 1 1 10 10", "'z' is not in the image set"),
        ("q 0.9 50 50 10 10\n" * 3, "reversed"),
    ],
)
def test_wrong_results_are_named(score, text, message):
    score(text).fails_with("comp4_det_test_dog.txt", message)


def test_a_folder_without_results_is_refused(score):
    score("", name="notes.txt").fails_with("holds no results files")


def slow_outcomes(found, truth, threshold):
    """The protocol, one detection at a time, with IoU by counting pixels: 1 hit, -1 miss."""

    def pixels(box):
        return {(x, y) for x in range(box[0], box[2] + 1) for y in range(box[1], box[3] + 1)}

    taken = set()
    for row in np.argsort(-found.scores):
        objects, mine = truth[found.images[row]], pixels(found.xyxy[row])
        ious = [len(mine & pixels(box)) / len(mine | pixels(box)) for box in objects.xyxy]
        key = found.images[row], np.argmax(ious or [0])
        if max(ious, default=0) <= threshold:
            yield -1
        elif objects.difficult[key[1]]:
            yield 0
        else:
            yield -1 if key in taken else 1
            taken.add(key)


@given(st.integers(0, 2**31), st.sampled_from([0.3, 0.5, 0.7]))
def test_matching_equals_the_slow_protocol(seed, threshold):
    rng = np.random.RandomState(seed)

    def boxes(count):
        return np.hstack([rng.randint(0, 4, (count, 2)), rng.randint(4, 8, (count, 2))])

    truth = [Objects(boxes(n), np.ones(n), np.arange(n) == 1) for n in (3, 0, 1, 4)]
    found = Detections(rng.randint(0, 4, 20), rng.permutation(20) / 20, boxes(20))
    outcomes = np.array(list(slow_outcomes(found, truth, threshold)))
    recall, precision = match(found, truth, 1).curve(threshold)
    hits = np.cumsum(outcomes == 1)
    assert recall == pytest.approx(hits / 6)
    assert precision == pytest.approx(hits / np.maximum(np.cumsum(outcomes != 0), 1))
