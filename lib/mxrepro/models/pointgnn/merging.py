"""From many vertices' boxes to one for each object."""

from typing import NamedTuple

import numpy as np
from easydict import EasyDict
from scipy.spatial import cKDTree

from mxrepro.bbox.box3d import box_corners, in_box_axes, paired_iou


class Candidates(NamedTuple):
    """(N, 7) boxes, with their (N,) type numbers and scores."""

    boxes: np.ndarray
    kinds: np.ndarray
    scores: np.ndarray


def merge(candidates: Candidates, test: EasyDict) -> Candidates:
    """Let the best box left take all that overlap it, until none is left."""
    order = np.argsort(-candidates.scores, kind="stable")
    boxes, kinds, scores = (column[order] for column in candidates)
    corners = box_corners(boxes)
    left = np.ones(len(boxes), bool)
    leaders = []
    if not (test.MERGE or test.RESCORE):
        corners = np.trunc(100 * corners)  # Parity (Point-GNN nms.py): whole centimetres.
    reach = np.hypot(boxes[:, 3], boxes[:, 5]) / 2
    tree = cKDTree(boxes[:, 0:3:2])
    farthest = reach.max(initial=0)
    for best in range(len(boxes)):
        if not left[best]:
            continue
        left[best] = False
        near = np.array(tree.query_ball_point(boxes[best, 0:3:2], reach[best] + farthest), int)
        near = near[left[near] & (kinds[near] == kinds[best])]
        members = near[paired_iou(corners[best], corners[near])[1] > test.NMS]
        left[members] = False
        if test.MERGE:
            boxes[best] = np.median(boxes[[best, *members]], axis=0)
        if test.RESCORE:
            support = paired_iou(box_corners(boxes[best, None]), corners[members])[1]
            scores[best] += scores[members] @ support
        leaders.append(best)
    return Candidates(boxes[leaders], kinds[leaders], scores[leaders])


def filled_shares(boxes: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """Return, for each box, the share of its volume that the vertices inside it span."""
    shares = np.zeros(len(boxes))
    tree = cKDTree(vertices)
    for number, box in enumerate(boxes):
        local = in_box_axes(vertices[tree.query_ball_point(box[:3], box[3:6].sum())], box)
        within = local[(np.abs(local) < 0.5).all(axis=1)]
        if len(within):
            shares[number] = np.ptp(within, axis=0).prod()
    return shares
