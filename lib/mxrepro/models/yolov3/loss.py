"""YOLOv3's objectness, box and class losses."""

from functools import cache, partial

import mxnet as mx
import numpy as np
from easydict import EasyDict
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol

from mxrepro.core.device_arrays import upload
from mxrepro.core.gluon_backend import Losses
from mxrepro.models.yolov3.grid import Grid
from mxrepro.models.yolov3.ignoring import not_ignored
from mxrepro.models.yolov3.targets import Targets, assign
from mxrepro.speed.tracing import Traced
from mxrepro.utils import runtime

_NAMES = ("ObjLoss", "BoxCenterLoss", "BoxScaleLoss", "ClassLoss")


def _cross_entropy(logits: Symbol, targets: Symbol | int, focal_gamma: float = 0) -> Symbol:
    """Return the sigmoid cross-entropy, times |target - probability| to the power `focal_gamma`."""
    loss = mx.sym.Activation(logits, "softrelu") - logits * targets
    if focal_gamma:
        loss = loss * ((logits.sigmoid() - targets).abs() + 1e-12) ** focal_gamma
    return loss


def _columns(rows: Symbol, begin: int, end: int | None) -> Symbol:
    return rows.slice_axis(axis=1, begin=begin, end=end)


def _loss_terms(
    batch_size: int, kind: str, gamma: float, output: Symbol, background: Symbol, *targets: Symbol
) -> list[Symbol]:
    """`background` and `targets` are as `_targets` returns them."""
    rows = output.reshape((-3, 0))
    objectness = _columns(rows, 4, 5).reshape(-1)
    background_loss = (_cross_entropy(objectness, 0, gamma) * background).sum()
    if not targets:
        return [background_loss / batch_size]

    slots, table = targets
    weights = _columns(table, 4, 5).reshape(-1)
    box_weights = _columns(table, 5, 6).reshape(-1)
    positives = rows.take(slots)
    object_loss = _cross_entropy(_columns(positives, 4, 5).reshape(-1), 1, gamma)
    centre_loss = _cross_entropy(_columns(positives, 0, 2), _columns(table, 0, 2))
    size_error = _columns(positives, 2, 4) - _columns(table, 2, 4)
    size_loss = size_error.square() / 2 if kind == "darknet" else size_error.abs()
    class_loss = _cross_entropy(_columns(positives, 5, None), _columns(table, 6, None), gamma)
    sums = [
        # In the other order, MXNet's fusion pass reorders the inputs, and gives up with a warning.
        (object_loss * weights).sum() + background_loss,
        (centre_loss.sum(axis=1) * box_weights).sum(),
        (size_loss.sum(axis=1) * box_weights).sum(),
        (class_loss.sum(axis=1) * weights).sum(),
    ]
    return [total / batch_size for total in sums]


@cache
def _loss_graph(batch_size: int, kind: str, gamma: float, input_count: int) -> Traced:
    return Traced(partial(_loss_terms, batch_size, kind, gamma), input_count)


def _targets(output: NDArray, grid: Grid, objects: np.ndarray, train: EasyDict) -> list[NDArray]:
    """Return the batch's `Targets` on the device: `background`, then those of any positive slots.

    These are their (P,) numbers, and a table of their boxes, weights, box weights and classes.
    """
    batch_size, slot_count, fields = output.shape
    device = output.context
    by_image = [objects[objects[:, 0] == image, 1:] for image in range(batch_size)]
    # Extra positive slots depend on the predicted boxes, so the host must wait for those.
    needs_boxes = not runtime.is_gpu(device) or train.POSITIVE_THRESH < 1
    box_values = output.slice_axis(2, 0, 4).asnumpy() if needs_boxes else [None] * batch_size
    per_image = []
    for image, own_objects in enumerate(by_image):
        own = assign(grid, box_values[image], own_objects, fields - 5, train)
        per_image.append(own._replace(slots=own.slots + image * slot_count))
    targets = Targets(*map(np.concatenate, zip(*per_image, strict=True)))

    background = upload(targets.background, device)
    if not needs_boxes:
        background *= not_ignored(output, grid, by_image, train.IGNORE_THRESH)
    if not len(targets.slots):
        return [background]
    slots = upload(targets.slots, device, np.int32)
    table = np.column_stack([targets.boxes, targets.weights, targets.box_weights, targets.classes])
    return [background, slots, upload(table, device)]


def yolo_losses(output: NDArray, grid: Grid, objects: np.ndarray, train: EasyDict) -> Losses:
    """Return the losses, each summed within an image and averaged over the images.

    `output` is (B, slots, 5 + classes). `objects` is (N, 7), as `training_inputs` gives it.
    """
    with mx.autograd.pause():
        targets = _targets(output, grid, objects, train)
    graph = _loss_graph(len(output), train.LOSS, train.FOCAL_GAMMA, 1 + len(targets))
    return dict(zip(_NAMES, graph(output, *targets), strict=False))
