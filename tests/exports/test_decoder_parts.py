"""The resizing and suppression of a decoded export, against OpenCV and the NumPy code."""

import cv2
import numpy as np
import pytest

from mxrepro.config import load_config
from mxrepro.exports import resizing, suppression
from mxrepro.exports.onnx_checks import evaluate
from mxrepro.models import pipeline_class
from mxrepro.nms.nms import suppress_sorted
from tests.helpers import noise


def resized(method, image, size):
    def build(g, values):
        return {"out": method(g, values["image"], g.constant(size))}

    return evaluate(build, {"image": image})["out"]


@pytest.mark.parametrize(
    ("method", "interpolation", "size", "levels"),
    [
        (resizing.linear, cv2.INTER_LINEAR, (131, 40), 0),
        (resizing.linear, cv2.INTER_LINEAR, (45, 35), 0),
        (resizing.area, cv2.INTER_AREA, (37, 11), 0),
        (resizing.area, cv2.INTER_AREA, (45, 35), 0),
        (resizing.area, cv2.INTER_AREA, (30, 35), 1),
        (resizing.cubic, cv2.INTER_CUBIC, (131, 97), 1),
    ],
)
def test_resizing_follows_opencv(method, interpolation, size, levels):
    image = noise(90, 70)
    expected = cv2.resize(image, size, interpolation=interpolation)
    gaps = np.abs(resized(method, image, size) - expected)
    assert gaps.max() <= levels and gaps.mean() < 0.1


@pytest.mark.parametrize(
    ("recipe", "changes", "levels"),
    [
        ("rfcn/demo", {"network.PIXEL_MEANS": [100, 110, 120]}, 0),
        ("fpn/demo", {"SCALES": [100, 150]}, 0),
        ("yolov3/demo", {"TEST.RESIZE": "letterbox", "TEST.SIZE": [96, 64]}, 0.02),
        ("yolov3/demo", {"network.STYLE": "gluoncv", "TEST.SIZE": [96, 64]}, 1),
    ],
)
def test_inputs_are_the_pipelines_at_any_size(recipe, changes, levels):
    cfg = load_config(recipe, changes)
    pipeline = pipeline_class(cfg.symbol)(cfg)
    grey_level = 1 / min(pipeline.preprocessing()["deviations"])

    def build(g, values):
        return pipeline.decoder().inputs(g, values["image"])

    sizes = [(1, 1), (900, 2), (3, 700), (96, 64), (50, 40), (70, 130), (333, 250)]
    for size in sizes:
        image = noise(*size)
        found = evaluate(build, {"image": image})
        for name, expected in pipeline.test_inputs(pipeline.read(image)).items():
            limit = 1.001 * levels * grey_level if name == "data" else 0
            np.testing.assert_allclose(found[name], expected, 0, limit, err_msg=f"{name}, {size}")


@pytest.mark.parametrize("count", [0, 1, 400])
@pytest.mark.parametrize("beta", [0, 0.6])
def test_suppression_follows_the_numpy_code(beta, count):
    rng = np.random.RandomState(0)
    top_left = rng.uniform(0, 50, (count, 2))
    boxes = np.hstack([top_left, top_left + rng.uniform(10, 40, (count, 2))]).astype("f")
    classes = rng.choice([0, 2, 3], count).astype(np.int64)
    expected = []
    for label in range(4):
        rows = np.flatnonzero(classes == label)
        expected += [*rows[suppress_sorted(boxes[rows] - [0, 0, 1, 1], 0.3, len(rows), beta)]]

    def build(g, values):
        arguments = (g, values["boxes"], values["classes"], 4, 0.3)
        kept = suppression.diou_nms(*arguments, beta) if beta else suppression.nms(*arguments)
        return {"kept": kept}

    kept = evaluate(build, {"boxes": boxes, "classes": classes})["kept"]
    assert kept.tolist() == sorted(expected)
    assert count < 400 or 20 < len(kept) < 200
