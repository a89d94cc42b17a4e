"""Each model's outputs and one update on a real GPU, against the CPU's."""

import mxnet as mx
import numpy as np
import pytest

from mxrepro.core import loss_scale
from tests.helpers import tiny_recipe
from tests.tiny import TINY, Started, gluon_recipe, moves_and_metrics, updates_of

pytestmark = pytest.mark.gpu

TWO_STAGE = {
    "resnet_v1_18_rfcn": "rfcn",
    "resnet_v1_18_rfcn_dcn": "rfcn",
    "resnet_v1_18_rcnn": "faster_rcnn",
    "resnet_v1_18_fpn_rcnn": "fpn",
}
CHANGES = {
    "yolov3": {"TRAIN__POSITIVE_THRESH": 1},  # So that the GPU finds the ignored slots.
    "saliency": {"TRAIN__DROPOUT": 0},  # cuDNN draws other numbers.
}
# As shares of the size of the outputs and of the update. From compute capability 8.0, cuDNN rounds
# the factors of a float32 product to 10 bits, as float16 does. A wrong operator differs by about 1.
OUTPUT_TOLERANCE = 0.01
UPDATE_TOLERANCE = 0.1


@pytest.fixture(params=[*TWO_STAGE, *TINY])
def started(request, shapes, generated, tmp_path):
    name = request.param
    if name in TINY:
        return Started(gluon_recipe(tmp_path, generated, name, **CHANGES.get(name, {})))
    # All RoIs are kept, since which are sampled depends on every bit of the proposals.
    changes = {"symbol": name, "TRAIN.BATCH_ROIS": -1, "TRAIN.ENABLE_OHEM": False}
    return Started(tiny_recipe(tmp_path, shapes, {"base": f"{TWO_STAGE[name]}/demo", **changes}))


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_outputs(real_gpu, started, precision):
    model = started.model
    entry = started.entries[0]
    inputs = model.test_inputs(entry.imdb[entry.sample])
    model.cfg.precision = "float32"
    expected = model.runner(mx.cpu(), started.weights).forward(inputs)
    model.cfg.precision = precision
    found = model.runner(real_gpu, started.weights).forward(inputs)
    assert model.drift(expected, found) < OUTPUT_TOLERANCE


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_one_update(real_gpu, started, precision, monkeypatch):
    monkeypatch.setattr(loss_scale, "FIRST_SCALE", 64)  # So that no first update is skipped.
    updates = updates_of(started, count=1, parts=2)
    started.model.cfg.precision = "float32"
    expected, expected_metrics = moves_and_metrics(started, updates, [mx.cpu()])
    started.model.cfg.precision = precision
    found, metrics = moves_and_metrics(started, updates, [real_gpu])
    assert np.linalg.norm(found - expected) < UPDATE_TOLERANCE * np.linalg.norm(expected)
    for name in (name for name in metrics if "Loss" in name):
        assert metrics[name] == pytest.approx(expected_metrics[name], rel=UPDATE_TOLERANCE), name
