"""Random changes to a scene: (N, 4) points and (K, 7) boxes."""

import numpy as np
from easydict import EasyDict

from mxrepro.bbox.box3d import box_corners, inside, paired_iou, turned, turned_boxes

_GROWTH = 1.1
_MAX_COVERED = 100
_MAX_IOU = 0.01
_TRIES = 100


def _shift_objects(
    xyz: np.ndarray, boxes: np.ndarray, spread: float, rng: np.random.RandomState
) -> None:
    """Move each box with its points, in place, to where it covers few others. It may stay."""
    for number, box in enumerate(boxes):
        own = inside(xyz, box, _GROWTH)
        placed = box_corners(boxes[:number])
        others = xyz[~own]
        reach = box[3:6].sum()
        for x, z in rng.normal(0, spread, (_TRIES, 2)):
            moved = box + np.array([x, 0, z, 0, 0, 0, 0])
            near = others[np.abs(others[:, 2] - moved[2]) < reach]
            if inside(near, moved, _GROWTH).sum() >= _MAX_COVERED:
                continue
            if (paired_iou(box_corners(moved[None]), placed)[1] < _MAX_IOU).all():
                xyz[own] += x, 0, z
                boxes[number] = moved
                break


def augmented(
    points: np.ndarray, boxes: np.ndarray, train: EasyDict, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Turn the scene, mirror it, and shift its objects."""
    angle = rng.normal(0, np.radians(train.ROTATION))
    xyz = turned(points[:, :3], angle)
    boxes = turned_boxes(boxes, angle)
    if train.FLIP and rng.rand() < 0.5:
        xyz[:, 0] = -xyz[:, 0]
        boxes[:, 0] = -boxes[:, 0]
        boxes[:, 6] = np.pi - boxes[:, 6]
    if train.SHIFT:
        _shift_objects(xyz, boxes, train.SHIFT, rng)
    return np.column_stack([xyz, points[:, 3]]), boxes
