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
    height, width = feat_shape[-2:]
    anchors = anchor_grid(generate_anchors(feat_stride, ratios, scales), height, width, feat_stride)
    far_edges = np.asarray(im_info)[0, 1::-1] + allowed_border
    inside = np.flatnonzero(
        (anchors[:, :2] >= -allowed_border).all(axis=1) & (anchors[:, 2:] < far_edges).all(axis=1)
    )
    labels, targets, weights = _anchor_targets(anchors, inside, gt_boxes, cfg.TRAIN, rng)

    def as_maps(rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(rows.reshape(1, height, width, -1).transpose(0, 3, 1, 2))

    return {
        "label": as_maps(labels).reshape(1, -1),
        "bbox_target": as_maps(targets),
        "bbox_weight": as_maps(weights),
    }


def assign_pyramid_anchor(
    feat_shapes: Sequence[Sequence[int]],
    gt_boxes: np.ndarray,
    cfg: EasyDict,
    feat_strides: Sequence[int] = (4, 8, 16, 32, 64),
    scales: Sequence[float] = (8,),
    ratios: Sequence[float] = (0.5, 1, 2),
    rng: np.random.RandomState | None = None,
) -> Arrays:
    """`assign_anchor` for the anchors of all levels as one pool, with none left out at the border.

    With N cells in all, `label` is (1, A·N), by level, anchor, row and column. `bbox_target` and
    `bbox_weight` are (1, 4A, N), and are 0 except for the sampled positives.
    """
    grids = [
        anchor_grid(generate_anchors(stride, ratios, scales), shape[-2], shape[-1], stride)
        for shape, stride in zip(feat_shapes, feat_strides, strict=True)
    ]
    anchors = np.vstack(grids)
    everything = np.arange(len(anchors))
    labels, targets, weights = _anchor_targets(
        anchors, everything, gt_boxes, cfg.TRAIN, rng, all_targets=False
    )
    count = len(scales) * len(ratios)
    by_level = np.split(labels, np.cumsum([len(grid) for grid in grids[:-1]]))
    return {
        "label": np.concatenate([level.reshape(-1, count).T.ravel() for level in by_level])[None],
        "bbox_target": targets.reshape(-1, 4 * count).T[None],
        "bbox_weight": weights.reshape(-1, 4 * count).T[None],
    }


def _anchor_targets(
    anchors: np.ndarray,
    inside: np.ndarray,
    gt_boxes: np.ndarray,
    train: EasyDict,
    rng: np.random.RandomState | None,
    all_targets: bool = True,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (N,) labels, (N, 4) targets and (N, 4) weights. Only the rows `inside` count."""
    labels = np.full(len(anchors), -1, np.float32)
    labels[inside] = 0
    matches = np.zeros(len(anchors), int)
    if len(gt_boxes) and len(inside):
        overlaps = bbox_overlaps(anchors[inside], gt_boxes)
        labels[inside] = _labels(overlaps, train)
        matches[inside] = overlaps.argmax(axis=1)

    def keep_at_most(count: int, label: int) -> None:
        rows = np.flatnonzero(labels == label)
        if len(rows) > count:
            labels[(rng or np.random).choice(rows, len(rows) - count, replace=False)] = -1

    keep_at_most(int(train.RPN_BATCH_SIZE * train.RPN_FG_FRACTION), 1)
    keep_at_most(train.RPN_BATCH_SIZE - (labels == 1).sum(), 0)
    targets = np.zeros((len(anchors), 4), np.float32)
    if len(gt_boxes):
        rows = inside if all_targets else np.flatnonzero(labels == 1)
        targets[rows] = bbox_transform(anchors[rows], gt_boxes[matches[rows]])
    weights = (labels == 1)[:, None] * np.asarray(train.RPN_BBOX_WEIGHTS, np.float32)
    return labels, targets, weights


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


def labelled_cells(targets: Arrays, feat_shapes: Sequence[Sequence[int]], count: int) -> Arrays:
    """Cut the targets of maps of these heights and widths down to the cells with a labelled anchor.

    They come back as those of a 1 × `count` map, filled up with ignored cells. `rpn_patches`
    (1, 3, 3·count) has those cells' 3×3 neighbourhoods side by side. Its values are indices into
    the maps, each padded by one cell on every side, flattened and joined.
    """
    heights, widths = np.transpose(feat_shapes)
    sizes = heights * widths
    anchors = targets["label"].size // sizes.sum()
    by_level = np.split(targets["label"][0], anchors * np.cumsum(sizes[:-1]))
    labels = np.hstack([level.reshape(anchors, -1) for level in by_level])
    cells = np.flatnonzero((labels >= 0).any(axis=0))

    def gather(maps: np.ndarray, fill: int) -> np.ndarray:
        picked = maps.reshape(-1, sizes.sum())[:, cells]
        return np.pad(picked, ((0, 0), (0, count - len(cells))), constant_values=fill)

    filled = np.pad(cells, (0, count - len(cells)))
    level = np.searchsorted(np.cumsum(sizes), filled, "right")
    rows, columns = np.divmod(filled - (np.cumsum(sizes) - sizes)[level], widths[level])
    padded_sizes = (heights + 2) * (widths + 2)
    padded_width = widths[level] + 2
    top_left = (np.cumsum(padded_sizes) - padded_sizes)[level] + rows * padded_width + columns
    left_edges = top_left + np.arange(3)[:, None] * padded_width
    patches = left_edges[..., None] + np.arange(3)
    return {
        "label": gather(labels, -1).reshape(1, -1),
        "bbox_target": gather(targets["bbox_target"], 0)[None, :, None, :],
        "bbox_weight": gather(targets["bbox_weight"], 0)[None, :, None, :],
        "rpn_patches": patches.reshape(1, 3, -1).astype(np.float32),
    }
