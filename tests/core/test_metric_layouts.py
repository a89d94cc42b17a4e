"""The metric classes in other people's loops. The original's layout is in the parity tests."""

import math

import mxnet as mx
import numpy as np
import pytest

from mxrepro.core import metric
from mxrepro.core.voc_metric import VOCMeanAP


def device(rng, stage, classes):
    """Return (N,) labels and (N, C) probabilities, and both in the stage's shapes."""
    labels = rng.randint(-1, classes, 12)
    prob = rng.dirichlet(np.ones(classes), 12)
    return labels, prob, labels[None], prob.T[None] if stage == "RPN" else prob[None]


@pytest.mark.parametrize("wrap", [np.array, mx.nd.array])
@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 6])
@pytest.mark.parametrize(("stage", "classes"), [("RPN", 2), ("RCNN", 4), ("RCNN", 21)])
def test_every_device_counts(stage, classes, count, wrap):
    rng = np.random.RandomState(count)
    labels, prob, ys, ps = zip(*(device(rng, stage, classes) for _ in range(count)), strict=True)
    losses = [rng.uniform(size=(1, 12, 8)) for _ in ys]
    rows = zip(np.concatenate(labels), np.concatenate(prob), strict=True)
    kept = [(y, p) for y, p in rows if y != -1]
    expected = {
        "Acc": sum(p.argmax() == y for y, p in kept) / len(kept),
        "LogLoss": -sum(math.log(p[y]) for y, p in kept) / len(kept),
        "L1Loss": np.sum(losses) / len(kept),
    }
    for kind, value in expected.items():
        one = mx.metric.create(stage + kind)
        one.update([*map(wrap, ys)], [*map(wrap, losses if kind == "L1Loss" else ps)])
        assert one.get() == (stage + kind, pytest.approx(value, rel=1e-5))


def test_bare_arrays_and_a_name():
    one = metric.RCNNAccMetric(name="head")
    one.update(mx.nd.array([0, 1, 1]), np.array([[0.9, 0.1], [0.2, 0.8], [0.7, 0.3]]))
    assert one.get() == ("head", 2 / 3)
    assert mx.metric.create(**one.get_config()).name == "head"


@pytest.mark.parametrize(
    ("labels", "preds"),
    [
        ([(1, 6), (1, 6)], [(1, 2, 6)]),
        ([(1, 6)], [(1, 2, 6), (1, 2, 6)]),
        ([(1, 6), (1, 6)], [(1, 2, 6), (1, 2, 5)]),
        ([(1, 6)], [(1, 6)]),
        ([], [(1, 2, 6)]),
    ],
)
def test_lists_that_fit_no_layout_are_refused(labels, preds):
    one = metric.RPNAccMetric()
    with pytest.raises(ValueError, match=r"RPNAcc: cannot read .* for each device"):
        one.update([*map(np.zeros, labels)], [*map(np.zeros, preds)])
    assert one.num_inst == 0


def test_a_label_outside_the_classes_is_refused():
    with pytest.raises(ValueError, match="a label is 2, with 2 classes"):
        metric.RCNNAccMetric().update(np.array([2]), np.array([[0.5, 0.5]]))


TRUTH = np.array([
    [[0, 0, 9, 9, 0, 0], [20, 20, 29, 29, 1, 0], [40, 40, 49, 49, 0, 1]],
    [[0, 0, 9, 9, 0, 0], [-1] * 6, [-1] * 6],
])  # fmt: skip
FOUND = np.array([
    [[0, 0.9, 0, 0, 9, 9], [0, 0.85, 40, 40, 49, 49], [0, 0.8, 0, 0, 9, 9]],
    [[0, 0.7, 0, 0, 9, 9], [5, 0.9, 0, 0, 9, 9], [-1] * 6],
])  # fmt: skip


@pytest.mark.parametrize("split", [mx.nd.array, list, lambda array: [array[:1], array[1:]]])
@pytest.mark.parametrize(("use_07", "ap"), [(True, (6 + 5 * 2 / 3) / 11), (False, 5 / 6)])
def test_voc_mean_ap(split, use_07, ap):
    """Class 0 has a hit, a difficult object, a double and a hit. Class 1 is missed."""
    one = mx.metric.create("VOCMeanAP", use_07_metric=use_07)
    one.update(split(TRUTH), split(FOUND))
    assert one.get() == ("mAP@0.5", pytest.approx(ap / 2))
    one.reset()
    assert math.isnan(one.get()[1])


def test_voc_mean_ap_refuses_other_shapes():
    with pytest.raises(ValueError, match="labels of 2 images and preds of 1"):
        VOCMeanAP().update(TRUTH, FOUND[0])
    with pytest.raises(ValueError, match=r"shape \(2, 3, 5\); give rows of class, score"):
        VOCMeanAP().update(TRUTH, FOUND[..., :5])
