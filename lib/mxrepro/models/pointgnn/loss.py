"""Point-GNN's three losses."""

from collections.abc import Sequence

import mxnet as mx
import numpy as np
from easydict import EasyDict

from mxrepro.core.gluon_backend import Losses
from mxrepro.models.pointgnn.gpu_pooling import take_rows
from mxrepro.structures import Arrays


def vertex_losses(
    logits: mx.nd.NDArray,
    codes: mx.nd.NDArray,
    kernels: Sequence[mx.nd.NDArray],
    targets: Arrays,
    train: EasyDict,
) -> Losses:
    """The box loss is the mean over the vertices that have a box, and 0 if none has."""
    count, classes = logits.shape
    labels = targets["labels"]
    device = logits.context
    entropy = -logits.log_softmax().pick(mx.nd.array(labels, device), axis=1).mean()
    boxed = (labels > 0) & (labels < classes - 1)
    own = take_rows(codes.reshape((-1, 7)), np.arange(count) * classes + labels)
    huber = mx.nd.smooth_l1(own - mx.nd.array(targets["codes"], device), scalar=1).mean(axis=1)
    return {
        "ClsLoss": train.CLS_WEIGHT * entropy,
        "LocLoss": train.LOC_WEIGHT
        * (huber * mx.nd.array(boxed / max(boxed.sum(), 1), device)).sum(),
        "RegLoss": train.L1 * mx.nd.add_n(*(kernel.abs().sum() for kernel in kernels)),
    }
