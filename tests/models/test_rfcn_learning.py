from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

from mxrepro.checkpoint.file import Checkpoint
from mxrepro.config import load_config
from mxrepro.dataset import open_set
from mxrepro.models.rfcn.inputs import training_inputs
from mxrepro.models.rfcn.model import RFCN
from mxrepro.structures import Objects, Sample
from tests.helpers import noise, voc_xml, write
from tests.parity.recorded import close

RATE = 0.002


def start(recipe, *overrides):
    """Return a model and random weights, with batch norms that are not the identity."""
    model, arrays = RFCN.start(load_config(recipe, overrides))
    rng = np.random.RandomState(0)
    for key, value in arrays.items():
        if key.startswith(("arg:bn", "aux:bn")):
            arrays[key] = (
                value * rng.uniform(0.7, 1.3, value.shape) + rng.uniform(0, 0.1, value.shape)
            ).astype("f4")
    return model, Checkpoint(Path("random"), arrays, None)


def pictures(model, count):
    imdb, rng = open_set(model.cfg, "2007_train"), np.random.RandomState(0)
    for index in range(count):
        inputs = training_inputs(imdb[index], model.cfg, rng)
        yield inputs, model.anchor_targets(inputs, rng)


def plain_gradients(model, arrays, inputs, trained):
    """The unfolded, dense graph with MXNet's pooling, on a fresh executor."""
    symbol = model.builder.get_symbol(model.cfg, is_train=True)
    bound = {name: mx.nd.array(value) for name, value in (arrays | inputs).items()}
    gradients = {name: mx.nd.zeros_like(bound[name]) for name in trained}
    executor = symbol.bind(mx.cpu(), bound, gradients, dict.fromkeys(trained, "write"), bound)
    executor.forward(is_train=True)
    executor.backward()
    return {name: gradient.asnumpy() for name, gradient in gradients.items()}


@pytest.mark.parametrize(
    ("devices", "overrides"),
    [
        (1, []),
        (2, ["network.FIXED_PARAMS=[conv1, res2, gamma, beta]", "network.TRUNK=torchvision"]),
        (1, ["CLASS_AGNOSTIC=false", "network.FIXED_PARAMS=[bn2]"]),
    ],
)
def test_three_summed_updates_equal_plain_arithmetic(recipe, devices, overrides):
    # All RoIs count, so that rounding cannot change which ones OHEM would pick.
    model, weights = start(recipe, "TRAIN.ENABLE_OHEM=false", *overrides)
    learner = model.learner([mx.cpu(i) for i in range(devices)], weights, {})
    rates, batch = learner.group.rates, list(pictures(model, 3))
    assert (rates["conv_new_1_bias"], rates["rfcn_cls_weight"], rates["res5a_branch1_weight"]) == (
        3,
        20,
        1,
    )
    arrays = {key[4:]: value.copy() for key, value in weights.arrays.items()}
    velocity = dict.fromkeys(rates, 0)
    for _ in range(3):
        learner.step([model.sparse_shard(*picture) for picture in batch], RATE)
        each = [
            plain_gradients(model, arrays, i | t | {"gt_boxes": i["gt_boxes"][None]}, rates)
            for i, t in batch
        ]
        for name, rate in rates.items():
            decay = 0.0005 * name.endswith(("_weight", "_gamma"))
            gradient = sum(gradients[name] for gradients in each) + decay * arrays[name]
            velocity[name] = 0.9 * velocity[name] - RATE * rate * gradient
            arrays[name] += velocity[name]
    for key, value in learner.weights().items():
        close(value, arrays[key[4:]], 1e-5)
        assert np.array_equal(value, weights.arrays[key]) == (key[4:] not in rates)


@pytest.mark.parametrize(
    "overrides",
    [[], ["TRAIN.ENABLE_OHEM=false"], ["TRAIN.ENABLE_OHEM=false", "TRAIN.BATCH_ROIS=16"]],
)
def test_every_loss_falls_on_one_picture(recipe, overrides):
    model, weights = start(recipe, *overrides)
    learner = model.learner([mx.cpu()], weights, {})
    shard, seen = model.sparse_shard(*next(pictures(model, 1))), []
    for _ in range(150):
        learner.reset_metrics()
        learner.step([shard], RATE)
        seen.append(learner.metrics())
    for name in ("RPNLogLoss", "RPNL1Loss", "RCNNLogLoss", "RCNNL1Loss"):
        assert seen[-1][name] < 0.7 * max(row[name] for row in seen[:75]), name


@pytest.mark.parametrize(
    ("size", "boxes", "positives"),
    [
        ((500, 40), [[100, 5, 160, 35]], True),
        ((3000, 4), [[100, 0, 900, 3]], True),
        ((200, 150), [[90, 70, 92, 72]], True),
        ((200, 150), [], False),
        ((1, 1), [], False),
    ],
)
def test_odd_pictures_train_and_test(recipe, size, boxes, positives):
    model, weights = start(recipe, "TRAIN.RPN_ALLOWED_BORDER=0", "TRAIN.ZOOM=[1, 1]")
    truth = Objects(
        np.array(boxes).reshape(-1, 4), np.ones(len(boxes), int), np.zeros(len(boxes), bool)
    )
    sample = Sample("odd", noise(*size), truth)
    shard = model.shard(sample, False, np.random.RandomState(0))
    assert (shard["label"] == 1).any() == positives and (shard["label"] == 0).any()
    learner = model.learner([mx.cpu()], weights, {})
    learner.step([shard], RATE)
    assert np.isfinite(list(learner.metrics().values())).all()
    inputs = model.test_inputs(sample)
    found = model.decode(model.runner(mx.cpu(), weights).forward(inputs), inputs, sample)
    assert len(found) and (found.xyxy >= 0).all() and (found.xyxy[:, 2:] <= size).all()


@pytest.mark.parametrize(("classes", "kept"), [("[dog]", ["full", "empty"]), ("[]", ["full"])])
def test_empty_pictures_are_background_except_in_voc(tmp_path, classes, kept):
    box = 5, 5, 30, 30
    contents = {
        "full": [("dog", box)],
        "empty": [],
        "hard": [("dog", box, "<difficult>1</difficult>")],
    }
    for name, objects in contents.items():
        write(tmp_path / f"{name}.png", noise())
        write(tmp_path / f"{name}.xml", voc_xml(*objects))
    cfg = load_config(
        "rfcn/demo", [f"dataset.dataset_path={tmp_path}", f"dataset.classes={classes}"]
    )
    imdb = open_set(cfg, str(write(tmp_path / "all.txt", "\n".join(contents))))
    entries = RFCN(cfg).train_entries([imdb])
    assert [(imdb.ids[e.sample], e.mirrored) for e in entries] == [
        (n, m) for m in (False, True) for n in kept
    ]
