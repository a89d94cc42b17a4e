"""Stored checkpoints and exports must predict what they did when they were released.

`format1/predictions.json` holds what version 0.2.0 gave for `summary`. Never write it again.
"""

import json

import numpy as np
import pytest

import mxrepro
from tests.helpers import ROOT

STORED = ROOT / "tests/cli/format1"
# These networks had only a few updates, so they find nothing at the usual thresholds.
LOW_THRESHOLDS = {
    "yolov3": {"TEST.OBJECTNESS": 0, "TEST.score_thresh": 0, "TEST.max_per_image": 12},
    "pixellink": {
        "TEST.PIXEL_THRESH": 0.494,
        "TEST.LINK_THRESH": 0.4,
        "TEST.MIN_SIDE": 4,
        "TEST.MIN_AREA": 0,
    },
}


def source(model):
    """Return a scan, or an image of coloured blocks in the shape that the models were given."""
    rng = np.random.RandomState(0)
    if model == "pointgnn":
        return rng.rand(90, 4) * (9, 9, 2, 1)
    blocks = rng.randint(0, 256, (6, 8, 3)).astype(np.uint8)
    return blocks.repeat(32, axis=0).repeat(32, axis=1)


def summary(path, model):
    """Return the class names, and rows of numbers: one a detection, or a sample of the map."""
    predictor = mxrepro.load(path, overrides=LOW_THRESHOLDS.get(model))
    prediction = predictor.predict(source(model))
    if model == "saliency":
        return [], prediction.saliency[8::16, 8::16].tolist()
    shape = {"pixellink": "quad", "pointgnn": "box3d"}.get(model, "box")
    found = prediction.to_dict()["detections"]
    return [one["class"] for one in found], [[one["score"], *np.ravel(one[shape])] for one in found]


@pytest.mark.parametrize(
    ("file", "model"),
    [
        ("m-0001.params", "rfcn"),
        (".", "rfcn"),
        ("yolov3.params", "yolov3"),
        ("pixellink.params", "pixellink"),
        ("pointgnn.params", "pointgnn"),
        ("saliency.params", "saliency"),
        ("onnx", "saliency"),
        ("mxnet", "saliency"),
        ("../format2/decoded", "rfcn"),
        ("../format2/batched", "saliency"),
    ],
)
def test_predictions_are_those_of_the_release(file, model):
    pinned = json.loads((STORED / "predictions.json").read_text())[model]
    names, rows = summary(STORED / file, model)
    rows = np.array(rows)
    expected = np.array(pinned["rows"])
    assert rows.shape == expected.shape
    if model == "saliency":
        # Another processor may round a grey level the other way.
        np.testing.assert_allclose(rows, expected, rtol=0, atol=1)
        return
    # Scores that nearly tie may come in another order, so each row is paired with its nearest.
    distances = np.abs(expected[:, None] - rows[None]).max(axis=2)
    other_class = np.array(pinned["classes"])[:, None] != np.array(names)[None]
    nearest = (distances + 1e6 * other_class).argmin(axis=1)
    assert [names[index] for index in nearest] == pinned["classes"]
    np.testing.assert_allclose(rows[nearest, 0], expected[:, 0], rtol=1e-4)
    np.testing.assert_allclose(rows[nearest, 1:], expected[:, 1:], rtol=0, atol=0.01)
