"""PixelLink's loss: instance-balanced pixels with hard negatives, and class-balanced links."""

import mxnet as mx
import numpy as np
from easydict import EasyDict

from mxrepro.core.gluon_backend import Losses
from mxrepro.structures import Arrays

NEGATIVES_WITHOUT_TEXT = 10_000


def _hard_negatives(margin: np.ndarray, label: np.ndarray, ratio: int) -> np.ndarray:
    """Return one image's background pixels that look most like text, ties included."""
    background = margin[label == 0]
    wanted = ratio * np.count_nonzero(label == 1) or NEGATIVES_WITHOUT_TEXT
    count = min(wanted, len(background))
    least = np.partition(background, -count)[-count] if count else np.inf
    return (label == 0) & (margin >= least)


def _cross_entropy(margin: mx.nd.NDArray, positive: np.ndarray) -> mx.nd.NDArray:
    sign = np.where(positive, np.float32(-1), np.float32(1))
    return mx.nd.Activation(margin * mx.nd.array(sign, margin.context), "softrelu")


def _weighted_mean(losses: mx.nd.NDArray, weights: np.ndarray, total: float) -> mx.nd.NDArray:
    return (losses * mx.nd.array(weights / (total or 1), losses.context)).sum()


def pixel_link_losses(margins: mx.nd.NDArray, targets: Arrays, train: EasyDict) -> Losses:
    """`margins` is (B, 9, H, W). A term that has no pixels or links is 0."""
    labels = targets["pixel_label"]
    weights = targets["pixel_weight"]
    pixel_margins = margins.slice_axis(1, 0, 1).squeeze(axis=1)
    images = zip(pixel_margins.asnumpy(), labels, strict=True)
    negatives = np.stack([_hard_negatives(*image, train.NEGATIVE_RATIO) for image in images])
    pixel_losses = _cross_entropy(pixel_margins, labels == 1)
    pixel_count = np.count_nonzero(negatives | (labels == 1))
    pixel_loss = _weighted_mean(pixel_losses, weights + negatives, pixel_count)

    links = targets["link_label"]
    link_losses = _cross_entropy(margins.slice_axis(1, 1, 9), links)
    positive = weights[:, None] * links
    negative = weights[:, None] * ~links
    return {
        "PixelLoss": train.PIXEL_WEIGHT * pixel_loss,
        "LinkPosLoss": _weighted_mean(link_losses, positive, positive.sum(dtype=float)),
        "LinkNegLoss": _weighted_mean(link_losses, negative, negative.sum(dtype=float)),
    }
