"""Anchors that suit a training set."""

from collections.abc import Sequence

import numpy as np
from easydict import EasyDict

from mxrepro.dataset.box_statistics import BoxSizes, box_sizes
from mxrepro.dataset.imdb import IMDB
from mxrepro.errors import DataError
from mxrepro.models.yolov3.grid import shape_iou

_MAX_BOXES = 50_000
_MAX_ITERATIONS = 100


def kmeans_anchors(sizes: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Cluster (N, 2) widths and heights by 1 - IoU. Return (count, 2) anchors, smallest first."""
    rng = np.random.RandomState(seed)
    sizes = rng.permutation(sizes)[:_MAX_BOXES].clip(min=1)
    anchors = sizes[:1]
    while len(anchors) < count:  # The first anchors are drawn as in k-means++.
        distance = (1 - shape_iou(sizes, anchors).max(axis=1)) ** 2 + 1e-12
        drawn = rng.choice(len(sizes), p=distance / distance.sum())
        anchors = np.vstack([anchors, sizes[drawn]])
    previous = np.empty(0, int)
    for _ in range(_MAX_ITERATIONS):
        nearest = shape_iou(sizes, anchors).argmax(axis=1)
        if np.array_equal(previous, nearest):
            break
        for number in np.unique(nearest):
            anchors[number] = sizes[nearest == number].mean(axis=0)
        previous = nearest
    return anchors[np.argsort(anchors.prod(axis=1), kind="stable")].round(1)


def input_boxes(train: Sequence[IMDB], input_size: Sequence[int], stretch: bool) -> BoxSizes:
    """Return the ground-truth boxes' sizes in input pixels."""

    def scale_of(width: int, height: int) -> np.ndarray:
        scales = np.divide(input_size, (width, height))
        return scales if stretch else scales.min()

    return box_sizes(train, scale_of)


def cluster_anchors(
    cfg: EasyDict, train: Sequence[IMDB], input_size: Sequence[int], count: int
) -> list[float]:
    """Return the value of `network.ANCHORS` that `kmeans` stands for."""
    sizes = input_boxes(train, input_size, stretch=cfg.TEST.RESIZE == "stretch").sides
    if not len(sizes):
        raise DataError(f"{cfg.dataset.image_set}: has no boxes for k-means; label some")
    return kmeans_anchors(sizes, count, cfg.seed).ravel().tolist()
