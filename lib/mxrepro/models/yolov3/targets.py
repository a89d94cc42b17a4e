"""Which anchor position learns which ground-truth object."""

from typing import NamedTuple

import numpy as np
from easydict import EasyDict

from mxrepro.bbox.bbox_transform import bbox_overlaps
from mxrepro.models.yolov3.grid import Grid, inclusive_corners

# The columns of an object, after its centre x, centre y, width and height.
_CLASS = 4
_WEIGHT = 5


class Targets(NamedTuple):
    """The targets of one image, which has P positive slots."""

    background: np.ndarray  # (all slots,), true where the objectness should be 0
    slots: np.ndarray  # (P,)
    boxes: np.ndarray  # (P, 4), as `Grid.encode` gives them
    classes: np.ndarray  # (P, classes), from 0 to 1
    weights: np.ndarray  # (P,), for the objectness and class losses
    box_weights: np.ndarray  # (P,), for the box losses


def assign(
    grid: Grid, values: np.ndarray | None, objects: np.ndarray, classes: int, train: EasyDict
) -> Targets:
    """Return the targets of one image.

    `values` is (slots, 4): the predicted tx, ty, tw, th. Without them, no slot is ignored.
    `objects` is (N, 6): centre x, centre y, width, height, 0-based class and mixup weight.
    """
    background = np.ones(len(grid), bool)
    slots = grid.best_slots(objects[:, :4])
    if len(objects) and values is not None:
        predicted = grid.decode(np.arange(len(grid)), values)
        iou = bbox_overlaps(inclusive_corners(predicted), inclusive_corners(objects[:, :4]))
        best_iou = iou.max(axis=1)
        background = ~(best_iou > train.IGNORE_THRESH)
        if train.POSITIVE_THRESH < 1:
            extra_slots = np.setdiff1d(np.flatnonzero(best_iou > train.POSITIVE_THRESH), slots)
            matches = iou[extra_slots].argmax(axis=1)
            # An object's extra slots weigh as one together, or large objects would drown the rest.
            extra_objects = objects[matches]
            extra_objects[:, _WEIGHT] /= np.bincount(matches, minlength=1)[matches]
            slots = np.concatenate([slots, extra_slots])
            objects = np.vstack([objects, extra_objects])

    # Of two objects in one slot, the last gives the box.
    positives, index_from_end = np.unique(slots[::-1], return_index=True)
    assigned = objects[::-1][index_from_end]
    background[positives] = False

    class_targets = np.zeros((len(positives), classes))
    class_targets[np.arange(len(positives)), assigned[:, _CLASS].astype(int)] = 1
    if train.LOSS == "darknet":  # It keeps the classes of both objects.
        class_targets[np.searchsorted(positives, slots), objects[:, _CLASS].astype(int)] = 1
    if train.LABEL_SMOOTHING:
        class_targets = np.abs(class_targets - min(1 / classes, 1 / 40))

    boxes = grid.encode(positives, assigned[:, :4])
    weights = assigned[:, _WEIGHT]
    area_shares = assigned[:, 2] * assigned[:, 3] / (grid.width * grid.height)
    return Targets(
        background, positives, boxes, class_targets, weights, weights * (2 - area_shares)
    )
