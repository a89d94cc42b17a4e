"""The sums behind the metrics of `core.metric`, as a graph, so that a GPU keeps its outputs."""

from collections.abc import Sequence

import mxnet as mx
from mxnet.symbol import Symbol

from mxrepro.core import metric


def metric_sums(
    metrics: Sequence[metric.StageMetric],
    rpn_label: Symbol,
    rpn_prob: Symbol,
    rpn_loss: Symbol,
    rcnn_prob: Symbol,
    rcnn_loss: Symbol,
    rcnn_label: Symbol,
) -> Symbol:
    """Return each metric's total and count in turn, for one image's label and training outputs."""
    stages = {
        "rpn": (rpn_label, rpn_prob.reshape((2, -1)).transpose(), rpn_loss),
        "rcnn": (rcnn_label, rcnn_prob.reshape((-3, 0)), rcnn_loss),
    }
    sums = []
    for one in metrics:
        label, prob, box_loss = stages[one.stage]
        sums += [terms.sum() for terms in _terms(one, label.reshape(-1), prob, box_loss)]
    return mx.sym.concat(*sums, dim=0)


def _terms(
    one: metric.StageMetric, label: Symbol, prob: Symbol, box_loss: Symbol
) -> tuple[Symbol, Symbol]:
    """Return what adds up to the total and to the count. `label` is (N,), and `prob` (N, C)."""
    is_labelled = label >= 0
    is_foreground = label > 0
    is_right = prob.argmax(axis=1) == label
    if isinstance(one, metric.RPNAccMetric | metric.RCNNAccMetric):
        return is_right, is_labelled
    if isinstance(one, metric.RPNLogLossMetric | metric.RCNNLogLossMetric):
        return -(prob.pick(label, axis=1) + 1e-14).log() * is_labelled, is_labelled
    if isinstance(one, metric.RPNL1LossMetric | metric.RCNNL1LossMetric):
        return box_loss, is_labelled
    if isinstance(one, metric.RPNFGFraction):
        return is_foreground, is_labelled
    assert isinstance(one, metric.RCNNFGAccuracy)
    return is_right * is_foreground, is_foreground
