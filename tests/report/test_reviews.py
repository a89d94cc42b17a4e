"""The report's counts and curves, by hand and against the scorers."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxrepro.evaluation.voc import Detections, match
from mxrepro.report.box_review import BoxReview
from mxrepro.report.lidar_review import LidarReview
from mxrepro.report.saliency_review import SaliencyReview
from mxrepro.report.text_review import TextReview
from mxrepro.structures import Boxes, Objects, Sample
from mxrepro.structures.lidar import Boxes3D, Scan
from mxrepro.structures.saliency import SaliencyMap
from mxrepro.structures.text import Quads, Words

CLASSES = ["__background__", "cat", "dog"]
CAT, DOG = 1, 2
PIXELS = np.zeros((4, 4, 3), np.uint8)


def squares(lefts):
    return np.array([(x, 0, x + 9, 9) for x in lefts], float).reshape(-1, 4)


def labelled(*rows):
    """Each row is a square's left side, its label and whether it is difficult."""
    lefts, labels, hard = np.reshape(rows, (-1, 3)).astype(int).T
    return Sample("a", PIXELS, Objects(squares(lefts), labels, hard.astype(bool)))


def detected(*rows):
    lefts, labels, scores = np.reshape(rows, (-1, 3)).T
    return Boxes(squares(lefts), labels.astype(int), scores, CLASSES)


def test_each_kind_of_error_by_hand():
    sample = labelled((0, CAT, 0), (100, CAT, 0), (200, DOG, 0), (300, DOG, 0), (400, DOG, 1))
    found = detected(
        (1, CAT, 0.99),  # Right: IoU 9/11.
        (0, CAT, 0.9),  # A duplicate, though it fits better.
        (100, DOG, 0.8),  # On a cat.
        (205, DOG, 0.7),  # Poor: IoU 1/3.
        (209, DOG, 0.65),  # Background: IoU 1/19.
        (400, DOG, 0.6),  # Excused.
        (300, DOG, 0.4),  # Below the threshold, so this dog is missed.
    )
    review = BoxReview(CLASSES, 0.5)
    verdict = review.add(sample, found)
    errors, confusion = review.tables()
    assert dict(errors.rows) == {
        "All": [1, 1, 1, 1, 1, 1],
        "cat": [1, 0, 0, 1, 0, 0],
        "dog": [0, 1, 1, 0, 1, 1],
    }
    assert errors.columns[1:] == ("Wrong class", "Poor box", "Duplicate", "Background", "Missed")
    assert dict(confusion.rows) == {"cat": [1, 1, 0], "dog": [0, 0, 2], "(no object)": [1, 2, 0]}
    assert verdict.rank[0] == 2 / 9
    assert review.curves()["dog"].tolist() == [[0, 0, 0, 0.5], [0, 0, 0, 0.25]]
    assert review.add(labelled(), detected()) is None


places, labels = st.integers(0, 25), st.integers(1, 2)
objects = st.lists(st.tuples(places, labels, st.booleans()), max_size=5)


@given(
    st.lists(
        st.tuples(objects, st.lists(st.tuples(places, labels), max_size=6)), min_size=1, max_size=3
    )
)
def test_counts_add_up_and_curves_are_the_scorers(pictures):
    review, scores, samples, cats = BoxReview(CLASSES, 0), iter(np.linspace(0.9, 0.1, 20)), [], []
    for number, (truth, found) in enumerate(pictures):
        samples.append(labelled(*truth))
        review.add(samples[-1], found := detected(*((*row, next(scores)) for row in found)))
        cats += [
            (number, s, *box)
            for s, box, n in zip(found.scores, found.xyxy, found.labels, strict=True)
            if n == CAT
        ]
    errors, confusion = (dict(table.rows) for table in review.tables())
    cats = np.reshape(cats, (-1, 6))
    theirs = match(
        Detections(images=cats[:, 0].astype(int), scores=cats[:, 1], xyxy=cats[:, 2:]),
        [sample.truth for sample in samples],
        CAT,
    )
    assert sum(confusion.get("cat", [])) == theirs.num_objects
    assert sum(sum(row[:-1]) for row in confusion.values()) == sum(errors["All"][:-1])
    if theirs.num_objects:
        counted = ~((theirs.overlaps > 0.5) & theirs.difficult)
        np.testing.assert_allclose(review.curves()["cat"], np.array(theirs.curve(0.5))[:, counted])


def test_words_by_hand():
    quads = squares([0, 20, 40, 60])[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    sample = Sample("a", PIXELS, Words(quads[:3], np.array([False, False, True])))
    review = TextReview()
    verdict = review.add(sample, Quads(quads[[0, 2, 3]], np.array([0.8, 0.85, 0.9])))
    assert (verdict.rank[0], verdict.text) == (0.5, "1 right, 1 false, 1 missed")
    assert review.curves()["text"].tolist() == [[0, 0.5], [0, 0.5]]


def test_saliency_by_hand():
    review, mask = SaliencyReview(), np.array([[255, 255, 0, 0]], np.uint8)
    verdict = review.add(Sample("a", PIXELS, mask), SaliencyMap(np.uint8([[255, 51, 102, 0]])))
    assert verdict.text == "MAE 0.300"
    expected = [[0.5, 0.5, 1, 1], [1, 0.5, 2 / 3, 0.5]]
    assert review.curves()["salient pixels"][:, [0, 153, 204, 255]] == pytest.approx(
        np.array(expected)
    )


def test_3d_boxes_by_hand():
    def rows(names, places):
        boxes = np.array([(x, 1.7, 20, 4, 1.5, 1.6, 0) for x in places])
        return Boxes3D.found(names, boxes, np.full((len(boxes), 4), -1), np.ones(len(boxes)))

    truth = rows(["Car", "Van", "Car", "Car", "Tram"], [0, 10, 20, 30, 40])
    truth = replace(truth, occlusion=np.array([0, 0, 2, 0, 0]))
    review, scan = LidarReview(["__background__", "Car"]), Scan("a", np.empty((0, 4)), truth=truth)
    review.add(scan, found := rows(["Car"] * 4, [0.2, 10, 20, 40]))
    assert dict(review.tables()[0].rows)["Car"] == [1, 0, 0, 0, 1, 1]
    assert [*review.curves()] == ["Car/bev", "Car/3d"]
    kinds = [outline.kind for outline in review.draw(scan, found).outlines]
    assert kinds == ["truth", "ignored", "ignored", "truth", *["found"] * 4]
