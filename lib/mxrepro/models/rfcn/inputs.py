"""From samples to the inputs of R-FCN's graphs."""

from collections.abc import Sequence

import numpy as np
from easydict import EasyDict

from mxrepro.bbox.bbox_transform import clip_boxes, mirror_boxes
from mxrepro.rpn.rpn import assign_anchor, assign_pyramid_anchor, labelled_cells
from mxrepro.structures import Arrays, Sample
from mxrepro.utils.augment import jitter_colors, zoom
from mxrepro.utils.image import pad_to_multiple, resize, transform

MIN_SIDE = 32  # Two cells of the feature map.
# The ground truth is padded to a multiple of this, so that most images share their shapes.
_TRUTH_ROWS = 16


def network_inputs(image: np.ndarray, scale: float, cfg: EasyDict) -> Arrays:
    """Return `data` and `im_info` for resized pixels."""
    height, width = image.shape[:2]
    data = transform(image, cfg.network.PIXEL_MEANS)
    if min(height, width) < MIN_SIDE:
        missing = [(0, max(MIN_SIDE - side, 0)) for side in (height, width)]
        data = np.pad(data, [(0, 0), (0, 0), *missing])
    return {"data": data, "im_info": np.array([[height, width, scale]], np.float32)}


def training_inputs(
    sample: Sample, cfg: EasyDict, rng: np.random.RandomState, mirrored: bool = False
) -> Arrays:
    """Return `data`, `im_info` and the (G, 5) `gt_boxes` of an augmented training image."""
    image = sample.image
    truth = sample.truth
    assert truth is not None
    corners = truth.xyxy[~truth.difficult]
    if mirrored:
        image = image[:, ::-1]
        corners = mirror_boxes(corners, image.shape[1])
    short, long = cfg.SCALES[rng.randint(len(cfg.SCALES))]
    stride = cfg.network.IMAGE_STRIDE
    pixels, scale = resize(image, short, long, stride)
    corners = clip_boxes(np.round(corners * scale), pixels.shape)
    boxes = np.column_stack([corners, truth.labels[~truth.difficult]])
    if cfg.TRAIN.ZOOM != [1, 1]:
        pixels, boxes = zoom(image, scale, boxes, cfg.TRAIN.ZOOM, cfg.network.PIXEL_MEANS, rng)
        pixels = pad_to_multiple(pixels, stride)
    if cfg.TRAIN.COLOR_JITTER:
        pixels = jitter_colors(pixels, cfg.TRAIN.COLOR_JITTER, rng)
    return network_inputs(pixels, scale, cfg) | {"gt_boxes": boxes.astype(np.float32)}


def anchor_targets(
    inputs: Arrays, cfg: EasyDict, map_shapes: Sequence[Sequence[int]], rng: np.random.RandomState
) -> Arrays:
    """Label the anchors of the result of `training_inputs`, on maps of these heights and widths."""
    anchors = cfg.network.RPN_FEAT_STRIDE, cfg.network.ANCHOR_SCALES, cfg.network.ANCHOR_RATIOS
    if len(map_shapes) > 1:
        return assign_pyramid_anchor(map_shapes, inputs["gt_boxes"], cfg, *anchors, rng)
    # In an image too thin to hold any anchor, those that stick out have to do.
    for border in (cfg.TRAIN.RPN_ALLOWED_BORDER, np.inf):
        targets = assign_anchor(
            map_shapes[0], inputs["gt_boxes"], inputs["im_info"], cfg, *anchors, border, rng
        )
        if (targets["label"] >= 0).any():
            break
    return targets


def sparse_shard(
    inputs: Arrays, targets: Arrays, map_shapes: Sequence[Sequence[int]], cfg: EasyDict
) -> Arrays:
    """Return the inputs of the training graph with the sparse RPN."""
    boxes = inputs["gt_boxes"]
    rows = _TRUTH_ROWS - len(boxes) % _TRUTH_ROWS
    padded = np.pad(boxes, ((0, rows), (0, 0)), constant_values=-1)[None]
    cells = labelled_cells(targets, map_shapes, cfg.TRAIN.RPN_BATCH_SIZE)
    return inputs | {"gt_boxes": padded} | cells
