"""PixelLink's loss: instance-balanced pixels with hard negatives, and class-balanced links."""

import mxnet as mx
import numpy as np
from easydict import EasyDict
from mxnet.ndarray import NDArray

from mxrepro.core.device_arrays import upload
from mxrepro.core.gluon_backend import Losses
from mxrepro.structures import Arrays

NEGATIVES_WITHOUT_TEXT = 10_000


def _hard_negatives(margins: NDArray, labels: np.ndarray, ratio: int) -> NDArray:
    """Return 1 for each image's background pixels that look most like text, ties included.

    All three are (B, H, W). This never waits for `margins`, so a GPU's work is only queued.
    """
    device = margins.context
    wanted = ratio * np.count_nonzero(labels == 1, axis=(1, 2))
    wanted[wanted == 0] = NEGATIVES_WITHOUT_TEXT
    counts = np.minimum(wanted, np.count_nonzero(labels == 0, axis=(1, 2)))
    is_background = _mask_on(device, labels == 0)
    candidates = mx.nd.where(is_background, margins, mx.nd.full(margins.shape, -np.inf, device))
    descending = candidates.flatten().sort(axis=1, is_ascend=False)
    least = descending.pick(upload(counts - 1, device), axis=1).reshape((-1, 1, 1))
    return is_background * mx.nd.broadcast_greater_equal(margins, least)


def _mask_on(device: mx.Context, mask: np.ndarray) -> NDArray:
    """Return booleans as float32. They travel as bytes."""
    return upload(mask.view(np.uint8), device, np.uint8).astype(np.float32)


def _cross_entropy(margins: NDArray, is_positive: NDArray) -> NDArray:
    return mx.nd.Activation(margins * (1 - 2 * is_positive), "softrelu")


def pixel_link_losses(margins: NDArray, targets: Arrays, train: EasyDict) -> Losses:
    """`margins` is (B, 9, H, W). A term that has no pixels or links is 0."""
    device = margins.context
    labels = targets["pixel_label"]
    links = targets["link_label"]
    pixel_margins = margins.slice_axis(1, 0, 1).squeeze(axis=1)
    positive_links = links.sum(axis=1, dtype=np.uint8)
    positive_total = (targets["pixel_weight"] * positive_links.astype(float)).sum()
    negative_total = (targets["pixel_weight"] * (8.0 - positive_links.astype(float))).sum()

    with mx.autograd.pause():
        is_text = _mask_on(device, labels == 1)
        is_linked = _mask_on(device, links)
        weights = upload(targets["pixel_weight"], device)
        negatives = _hard_negatives(pixel_margins.detach(), labels, train.NEGATIVE_RATIO)
        pixel_count = mx.nd.maximum((negatives + is_text).sum(), 1)
        pixel_weights = mx.nd.broadcast_div(weights + negatives, pixel_count)
        link_weights = weights.expand_dims(1)
        positive_weights = mx.nd.broadcast_mul(link_weights / (positive_total or 1), is_linked)
        negative_weights = mx.nd.broadcast_mul(link_weights / (negative_total or 1), 1 - is_linked)

    pixel_losses = _cross_entropy(pixel_margins, is_text)
    link_losses = _cross_entropy(margins.slice_axis(1, 1, 9), is_linked)
    return {
        "PixelLoss": train.PIXEL_WEIGHT * (pixel_losses * pixel_weights).sum(),
        "LinkPosLoss": (link_losses * positive_weights).sum(),
        "LinkNegLoss": (link_losses * negative_weights).sum(),
    }
