"""MLMSNet's losses. A shard's targets are (B, 1, H, W) fractions at the input's size.

They are `mask`, `edges` and `contour`, for which the mask stands in if it is missing.
"""

from collections.abc import Sequence
from itertools import combinations

import mxnet as mx
import numpy as np

from mxrepro.core.gluon_backend import Losses
from mxrepro.structures import Arrays

_BLOCKS = (("contour", 0.2),) * 3 + (("mask", 0.2), ("mask", 0.2), ("mask", 0.5))
_EDGES = (("edges", 1),) * 3 + (("edges", 3),)
_DECODER = (("mask", 0.5), ("contour", 0.5), ("mask", 0.5), ("contour", 0.5), ("mask", 1))
Maps = Sequence[mx.nd.NDArray]


def _entropy(maps: Maps, plan: Sequence[tuple[str, float]], shard: Arrays) -> mx.nd.NDArray:
    """Return the weighted sum, over maps and their channels, of the mean binary cross-entropy."""
    terms = []
    for logits, (name, weight) in zip(maps, plan, strict=True):
        name = name if name in shard else "mask"
        (count, channels, side, _), target = logits.shape, shard[name]
        cells = target.reshape(count, 1, side, -1, side, target.shape[2] // side)
        # A thin line would fade away in a mean.
        small = mx.nd.array(
            (np.mean if name == "mask" else np.max)(cells, axis=(3, 5)), logits.context
        )
        losses = mx.nd.Activation(logits, "softrelu") - mx.nd.broadcast_mul(logits, small)
        terms.append(weight * channels * losses.mean())
    return mx.nd.add_n(*terms)


def encoder_losses(students: Maps, edges: Maps, shard: Arrays, weights: Sequence[float]) -> Losses:
    """A term is left out where there are no `edges`, or no second student."""
    losses = {"StudentLoss": weights[0] * _entropy(students, _BLOCKS, shard)}
    if edges:
        losses["EdgeLoss"] = weights[1] * _entropy(edges, _EDGES, shard)
    if (count := students[0].shape[1]) > 1:
        blocks = (logits.sigmoid().split(count, axis=1) for logits in students)
        gaps = [(a - b).square().mean() for own in blocks for a, b in combinations(own, 2)]
        losses["MimicryLoss"] = weights[2] * mx.nd.add_n(*gaps)
    return losses


def decoder_losses(maps: Maps, shard: Arrays) -> Losses:
    return {"DecoderLoss": _entropy(maps, _DECODER, shard)}
