import json

import pytest

from mxrepro.dataset.labelme import LabelmeSet
from mxrepro.errors import DataError
from tests.helpers import noise, write


def shape(kind, points, **more):
    return {"label": "cat", "shape_type": kind, "points": points, "group_id": None} | more


def open_shapes(root, *shapes):
    write(root / "a.png", noise())
    write(root / "a.json", json.dumps({"shapes": shapes, "imageWidth": 60, "imageHeight": 40}))
    return LabelmeSet(".", root, ["dog", "cat"])


@pytest.mark.parametrize(
    "shapes",
    [
        [shape("rectangle", [[10, 5], [30, 25]])],
        [shape("rectangle", [[29.8, 5.1], [10.2, 24.9]])],
        [shape("rectangle", [[10, 5], [30, 5], [30, 25], [10, 25]])],
        [shape("polygon", [[10, 9], [30, 5], [20, 25]])],
        [shape("circle", [[20, 15], [26, 23]])],
        [shape("mask", [[10, 5], [30, 25]]), shape("point", [[1, 1]])],
        [
            shape("polygon", [[10, 5], [12, 5], [12, 9]], group_id=0),
            shape("polygon", [[30, 25], [28, 25], [28, 20]], group_id=0),
        ],
    ],
)
def test_each_shape_gives_the_box_around_it(tmp_path, shapes):
    truth = open_shapes(tmp_path, *shapes).truth(0)
    assert (truth.xyxy.tolist(), truth.labels.tolist()) == ([[10, 5, 29, 24]], [2])


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (shape("rectangle", [[10, 5]]), "points is"),
        (shape("polygon", [1, 2, 3]), "points is"),
        (shape("polygon", [[1, None], [2, 3]]), "points is"),
        (shape("polygon", [[1, 1], [5, 5]], label=" "), "has no label"),
        ("cat", "give an object"),
    ],
)
def test_wrong_shapes_are_named(tmp_path, wrong, message):
    with pytest.raises(DataError, match=rf"a\.json: shapes\[0\].*{message}"):
        open_shapes(tmp_path, wrong).truth(0)
