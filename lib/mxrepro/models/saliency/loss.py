"""MLMSNet's losses. A shard's targets are (B, 1, H, W) fractions at the input's size.

They are `mask`, `edges` and `contour`, for which the mask stands in if it is missing.
"""

from collections.abc import Sequence
from itertools import combinations

import mxnet as mx

from mxrepro.core.gluon_backend import Losses
from mxrepro.structures import Arrays

_BLOCKS = (("contour", 0.2),) * 3 + (("mask", 0.2), ("mask", 0.2), ("mask", 0.5))
_EDGES = (("edges", 1),) * 3 + (("edges", 3),)
_DECODER = (("mask", 0.5), ("contour", 0.5), ("mask", 0.5), ("contour", 0.5), ("mask", 1))
Maps = Sequence[mx.nd.NDArray]


def _target_like(logits: mx.nd.NDArray, name: str, shard: Arrays) -> mx.nd.NDArray:
    """Return the target of that name at the size of the (B, C, S, S) `logits`."""
    name = name if name in shard else "mask"
    stride = shard[name].shape[2] // logits.shape[2]
    # A thin line would fade away in a mean.
    pooling = "avg" if name == "mask" else "max"
    target = mx.nd.array(shard[name], logits.context)
    return mx.nd.Pooling(target, kernel=(stride,) * 2, stride=(stride,) * 2, pool_type=pooling)


def _entropy(maps: Maps, plan: Sequence[tuple[str, float]], shard: Arrays) -> mx.nd.NDArray:
    """Return the weighted sum, over maps and their channels, of the mean binary cross-entropy."""
    terms = []
    for logits, (name, weight) in zip(maps, plan, strict=True):
        target = _target_like(logits, name, shard)
        losses = mx.nd.Activation(logits, "softrelu") - mx.nd.broadcast_mul(logits, target)
        terms.append(weight * logits.shape[1] * losses.mean())
    return mx.nd.add_n(*terms)


def _soft_iou_loss(logits: mx.nd.NDArray, shard: Arrays) -> mx.nd.NDArray:
    """Return the mean of 1 - IoU over the images. A small object counts as much as a large one."""
    predicted = logits.sigmoid()
    mask = _target_like(logits, "mask", shard)
    intersection = (predicted * mask).sum(axis=0, exclude=True)
    union = (predicted + mask).sum(axis=0, exclude=True) - intersection
    return (1 - (intersection + 1) / (union + 1)).mean()


def encoder_losses(students: Maps, edges: Maps, shard: Arrays, weights: Sequence[float]) -> Losses:
    """A term is left out where there are no `edges`, or no second student."""
    losses = {"StudentLoss": weights[0] * _entropy(students, _BLOCKS, shard)}
    if edges:
        losses["EdgeLoss"] = weights[1] * _entropy(edges, _EDGES, shard)
    count = students[0].shape[1]
    if count > 1:
        blocks = (logits.sigmoid().split(count, axis=1) for logits in students)
        gaps = [(a - b).square().mean() for own in blocks for a, b in combinations(own, 2)]
        losses["MimicryLoss"] = weights[2] * mx.nd.add_n(*gaps)
    return losses


def decoder_losses(maps: Maps, shard: Arrays, iou_weight: float = 0) -> Losses:
    losses = {"DecoderLoss": _entropy(maps, _DECODER, shard)}
    if iou_weight:
        terms = [
            weight * _soft_iou_loss(logits, shard)
            for logits, (name, weight) in zip(maps, _DECODER, strict=True)
            if name == "mask"
        ]
        losses["IoULoss"] = iou_weight * mx.nd.add_n(*terms)
    return losses
