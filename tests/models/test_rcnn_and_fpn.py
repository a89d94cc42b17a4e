"""Faster R-CNN and FPN through the commands, on tiny networks."""

import json

import mxnet as mx
import numpy as np
import pytest

import mxrepro
from mxrepro.checkpoint.file import Checkpoint, read_checkpoint
from mxrepro.config import load_config
from mxrepro.dataset import open_set
from mxrepro.models.rfcn.model import RFCN
from mxrepro.utils import processor
from tests.helpers import noise, run_folder, sets, write

RCNN = {"CLASS_AGNOSTIC": False, "network__ROI_CHANNELS": 16, "network__HEAD_INIT": "fast"}
RCNN |= {"TRAIN__HEAD_LR_MULT": 1, "TRAIN__epoch_updates": 2, "SCALES": "[64, 96]"}
FPN = RCNN | {"network__RPN_FEAT_STRIDE": "[4, 8, 16, 32, 64]", "network__IMAGE_STRIDE": 32}
FPN |= {"TEST_SCALES": [[64, 96], [300, 400]], "TEST__USE_SOFTNMS": True}
NETWORKS = {
    "rcnn": RCNN | {"symbol": "resnet_v1_18_rcnn"},
    "fpn": FPN | {"symbol": "resnet_v1_18_fpn_rcnn"},
    # With torchvision's backbone, the deformable convolution of unit 5a has a stride.
    "fpn_dcn": FPN | {"symbol": "resnet_v1_50_fpn_dcn_rcnn", "network__TRUNK": "torchvision"},
}


def config(recipe, settings, **changes):
    return load_config(recipe, {k.replace("__", "."): v for k, v in (settings | changes).items()})


@pytest.mark.parametrize("name", NETWORKS)
def test_training_resuming_testing_and_exporting(name, recipe, run, tmp_path):
    precision = "bfloat16" if processor.runs_bfloat16() else "float32"
    flags = ["--cfg", recipe, *sets(**NETWORKS[name], precision=precision)]
    assert run("train-test", *flags).status == 0
    assert (run_folder(recipe).parent / "2007_test/report.html").exists()
    last = run_folder(recipe) / "m-0002.params"
    unbroken = read_checkpoint(last).arrays
    assert run("train", *flags, *sets(TRAIN__RESUME=True, TRAIN__begin_epoch=1)).status == 0
    resumed = read_checkpoint(last).arrays
    assert all(np.array_equal(resumed[key], value) for key, value in unbroken.items())

    image = noise(90, 70)
    float32 = {"precision": "float32"}
    expected = mxrepro.load(last, overrides=float32).predict(image).scores[:5]
    for kind in ("onnx", "mxnet"):
        result = run("export", "--model", last, "--format", kind, "--out", tmp_path / kind)
        assert result.status == 0, result
        found = mxrepro.load(tmp_path / kind, overrides=float32).predict(image).scores[:5]
        assert found == pytest.approx(expected, abs=1e-4) and len(found) == 5

    if name.endswith("dcn"):
        photo = write(tmp_path / "a.png", image)
        assert run("predict", "--model", last, "--maps", "--out", tmp_path / "o", photo).status == 0
        assert (tmp_path / "o/a_sampling.jpg").exists()


@pytest.mark.parametrize(("name", "factor"), [("rcnn", 2), ("fpn", 1)])
def test_faster_rcnn_sums_two_images_gradients_and_fpn_averages_them(recipe, name, factor):
    model, arrays = RFCN.start(config(recipe, NETWORKS[name], TRAIN__wd=0))
    shard = model.shard(open_set(model.cfg, "2007_train")[0], False, np.random.RandomState(0))

    def velocity(shards):
        learner = model.learner([mx.cpu()], Checkpoint(recipe, arrays, None), {})
        learner.step(shards, 0.01)
        return learner.state()["momentum:fc_new_1_weight"]

    single = velocity([shard])
    assert single.any()
    np.testing.assert_allclose(velocity([shard, shard]), factor * single, rtol=1e-5)


def test_soft_nms_and_test_scales_serve_rfcn_too(trained):
    def predict(**settings):
        overrides = {"TEST.max_per_image": 0, "TEST.NMS": 1, **settings}
        return mxrepro.load(run_folder(trained), overrides=overrides).predict(noise())

    small, large = predict(TEST_SCALES=[32, 48]), predict(TEST_SCALES=[144, 192])
    both = predict(TEST_SCALES=[[32, 48], [144, 192]])
    assert sorted(both.scores) == sorted([*small.scores, *large.scores])
    # The small image has fewer than 48 proposals, and their repeats are not detections.
    soft = predict(TEST_SCALES=[32, 48], **{"TEST.USE_SOFTNMS": True})
    rows = {json.dumps(row) for row in np.column_stack([soft.xyxy, soft.labels]).tolist()}
    assert len(rows) == len(soft) == len(small) < 3 * 48
    assert soft.scores[0] == small.scores[0] and soft.scores.sum() < small.scores.sum()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"network__IMAGE_STRIDE": 0}, "needs a multiple of 32"),
        ({"network__RPN_FEAT_STRIDE": 16}, "needs [4, 8, 16, 32, 64]"),
        ({"symbol": "resnet_v1_18_rfcn"}, "needs [16]"),
        ({"TRAIN__RPN_BATCH_SIZE": -1}, "at least 1"),
        ({"TEST__HAS_RPN": False}, "give true"),
    ],
)
def test_settings_that_cannot_work_are_refused(recipe, run, changes, message):
    run("train", "--cfg", recipe, *sets(**NETWORKS["fpn"] | changes)).fails_with(message)
