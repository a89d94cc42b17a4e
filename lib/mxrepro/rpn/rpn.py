"""Training targets of the region proposal network."""

from collections.abc import Sequence

import numpy as np
from easydict import EasyDict

from mxrepro.bbox.bbox_transform import bbox_overlaps, bbox_transform
from mxrepro.rpn.generate_anchor import anchor_grid, generate_anchors
from mxrepro.structures import Arrays


def assign_anchor(
    feat_shape: Sequence[int],
    gt_boxes: np.ndarray,
    im_info: np.ndarray,
    cfg: EasyDict,
    feat_stride: int = 16,
    scales: Sequence[float] = (8, 16, 32),
    ratios: Sequence[float] = (0.5, 1, 2),
    allowed_border: float = 0,
    rng: np.random.RandomState | None = None,
) -> Arrays:
    """Label the anchors of a map whose shape ends in H, W, for (G, 5) `gt_boxes`.

    Returns `label` (1, A·H·W), by anchor, row and column: 1 object, 0 background,
    -1 ignored; and `bbox_target` and `bbox_weight` (1, 4A, H, W). Anchors that stick
    out by more than `allowed_border` pixels are ignored. Without `rng`, the subsampling
    draws from NumPy's global stream.
    """
    train = cfg.TRAIN
    height, width = feat_shape[-2:]
    anchors = anchor_grid(generate_anchors(feat_stride, ratios, scales), height, width, feat_stride)
    far_edges = np.asarray(im_info)[0, 1::-1] + allowed_border
    inside = np.flatnonzero(
        (anchors[:, :2] >= -allowed_border).all(axis=1) & (anchors[:, 2:] < far_edges).all(axis=1)
    )
    labels = np.full(len(anchors), -1, np.float32)
    targets = np.zeros((len(anchors), 4), np.float32)
    if len(gt_boxes) and len(inside):
        overlaps = bbox_overlaps(anchors[inside], gt_boxes)
        labels[inside] = _labels(overlaps, train)
        targets[inside] = bbox_transform(anchors[inside], gt_boxes[overlaps.argmax(axis=1)])
    else:
        labels[inside] = 0

    def keep_at_most(count: int, label: int) -> None:
        rows = np.flatnonzero(labels == label)
        if len(rows) > count:
            labels[(rng or np.random).choice(rows, len(rows) - count, replace=False)] = -1

    keep_at_most(int(train.RPN_BATCH_SIZE * train.RPN_FG_FRACTION), 1)
    keep_at_most(train.RPN_BATCH_SIZE - (labels == 1).sum(), 0)
    weights = (labels == 1)[:, None] * np.asarray(train.RPN_BBOX_WEIGHTS, np.float32)

    def as_maps(rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(rows.reshape(1, height, width, -1).transpose(0, 3, 1, 2))

    return {
        "label": as_maps(labels).reshape(1, -1),
        "bbox_target": as_maps(targets),
        "bbox_weight": as_maps(weights),
    }


def _labels(overlaps: np.ndarray, train: EasyDict) -> np.ndarray:
    """Label N anchors from their (N, G) IoU with the objects."""
    best = overlaps.max(axis=1)
    # An object that no anchor touches has no best anchor, although all tie at 0.
    is_best_of_object = ((overlaps == overlaps.max(axis=0)) & (overlaps > 0)).any(axis=1)
    positive = is_best_of_object | (best >= train.RPN_POSITIVE_OVERLAP)
    negative = best < train.RPN_NEGATIVE_OVERLAP
    if train.RPN_CLOBBER_POSITIVES:
        positive &= ~negative
    return np.select([positive, negative], [1, 0], -1)


def labelled_cells(targets: Arrays, count: int) -> Arrays:
    """Cut the result of `assign_anchor` down to the cells that hold a labelled anchor.

    The targets come back as those of a 1 × `count` map, filled up with ignored cells.
    `rpn_patches` (1, 3, 3·count) has the cells' 3×3 neighbourhoods side by side, as indices into
    the flattened feature map, padded by one cell on every side.
    """
    height, width = targets["bbox_target"].shape[2:]
    labels = targets["label"].reshape(-1, height * width)
    cells = np.flatnonzero((labels >= 0).any(axis=0))

    def gather(maps: np.ndarray, fill: int) -> np.ndarray:
        picked = maps.reshape(-1, height * width)[:, cells]
        return np.pad(picked, ((0, 0), (0, count - len(cells))), constant_values=fill)

    rows, columns = np.divmod(np.pad(cells, (0, count - len(cells))), width)
    top_rows = ((rows * (width + 2) + columns)[:, None] + np.arange(3)).ravel()
    patches = top_rows + np.arange(3)[:, None] * (width + 2)
    return {
        "label": gather(labels, -1).reshape(1, -1),
        "bbox_target": gather(targets["bbox_target"], 0)[None, :, None, :],
        "bbox_weight": gather(targets["bbox_weight"], 0)[None, :, None, :],
        "rpn_patches": patches[None].astype(np.float32),
    }
