"""YOLOv3's objectness, box and class losses."""

import mxnet as mx
import numpy as np
from easydict import EasyDict

from mxrepro.core.gluon_backend import Losses
from mxrepro.models.yolov3.grid import Grid
from mxrepro.models.yolov3.targets import Targets, assign


def _cross_entropy(
    logits: mx.nd.NDArray, targets: mx.nd.NDArray | int, focal_gamma: float = 0
) -> mx.nd.NDArray:
    """Return the sigmoid cross-entropy, times |target - probability| to the power `focal_gamma`."""
    loss = mx.nd.Activation(logits, "softrelu") - logits * targets
    if focal_gamma:
        loss = loss * ((logits.sigmoid() - targets).abs() + 1e-12) ** focal_gamma
    return loss


def yolo_losses(output: mx.nd.NDArray, grid: Grid, objects: np.ndarray, train: EasyDict) -> Losses:
    """Return the losses, each summed within an image and averaged over the images.

    `output` is (B, slots, 5 + classes). `objects` is (N, 7), as `training_inputs` gives it.
    """
    batch_size, slot_count, fields = output.shape
    device = output.context
    gamma = train.FOCAL_GAMMA
    with mx.autograd.pause():
        box_values = output.slice_axis(2, 0, 4).asnumpy()
    per_image = []
    for image in range(batch_size):
        own_objects = objects[objects[:, 0] == image, 1:]
        own = assign(grid, box_values[image], own_objects, fields - 5, train)
        per_image.append(own._replace(slots=own.slots + image * slot_count))
    targets = Targets(*map(np.concatenate, zip(*per_image, strict=True)))

    rows = output.reshape((-1, fields))
    objectness = rows.slice_axis(1, 4, 5).reshape(-1)
    background = mx.nd.array(targets.background, device)
    background_loss = (_cross_entropy(objectness, 0, gamma) * background).sum()
    if not len(targets.slots):
        return {"ObjLoss": background_loss / batch_size}

    positives = rows.take(mx.nd.array(targets.slots, device, np.int32))
    boxes = mx.nd.array(targets.boxes, device)
    weights = mx.nd.array(targets.weights, device)
    box_weights = mx.nd.array(targets.box_weights, device)
    object_loss = _cross_entropy(positives[:, 4], 1, gamma)
    centre_loss = _cross_entropy(positives[:, :2], boxes[:, :2])
    size_error = positives[:, 2:4] - boxes[:, 2:]
    size_loss = size_error.square() / 2 if train.LOSS == "darknet" else size_error.abs()
    class_loss = _cross_entropy(positives[:, 5:], mx.nd.array(targets.classes, device), gamma)
    sums = {
        "ObjLoss": background_loss + (object_loss * weights).sum(),
        "BoxCenterLoss": (centre_loss.sum(axis=1) * box_weights).sum(),
        "BoxScaleLoss": (size_loss.sum(axis=1) * box_weights).sum(),
        "ClassLoss": (class_loss.sum(axis=1) * weights).sum(),
    }
    return {name: total / batch_size for name, total in sums.items()}
