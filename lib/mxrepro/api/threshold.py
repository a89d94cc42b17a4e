"""Choosing the score threshold that a trained detector's `predict` has by default."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
from easydict import EasyDict

from mxrepro.api.predicting import Predictor
from mxrepro.checkpoint.file import read_checkpoint, write_checkpoint
from mxrepro.dataset import IMDB
from mxrepro.report.box_errors import EXCUSED, RIGHT, pair_boxes
from mxrepro.structures import Boxes, Objects
from mxrepro.utils.console import progress

logger = logging.getLogger(__name__)

MAX_IMAGES = 100
_CANDIDATES = np.arange(1, 19) / 20
_USUAL = 0.5


def best_threshold(images: Iterable[tuple[Boxes, Objects]], num_classes: int) -> float:
    """Return the threshold with the best mean F1 over the classes. Ties go towards 0.5."""
    objects = np.zeros((num_classes, 1))
    kept = np.zeros((num_classes, len(_CANDIDATES)))
    right = np.zeros_like(kept)
    for found, truth in images:
        kinds, _ = pair_boxes(found, truth).kinds()
        passes = found.scores[:, None] > _CANDIDATES
        np.add.at(objects, truth.labels[~truth.difficult], 1)
        np.add.at(kept, found.labels, passes & (kinds != EXCUSED)[:, None])
        np.add.at(right, found.labels, passes & (kinds == RIGHT)[:, None])
    f1 = (2 * right / np.maximum(kept + objects, 1)).sum(axis=0)
    best = _CANDIDATES[f1 == f1.max()]
    return float(best[np.abs(best - _USUAL).argmin()])


def store_threshold(cfg: EasyDict, path: Path, imdb: IMDB) -> None:
    """Choose a checkpoint's threshold on images spread over `imdb`, and add it to its record."""
    checkpoint = read_checkpoint(path)
    if checkpoint.record is None or checkpoint.record.threshold is not None:
        return
    predictor = Predictor(cfg, checkpoint)
    indices = np.unique(np.linspace(0, len(imdb) - 1, MAX_IMAGES).astype(int)).tolist()
    samples = progress(map(imdb.__getitem__, indices), "choosing the threshold", len(indices))
    images = ((cast(Boxes, predictor.predict_sample(one)), one.truth) for one in samples)
    threshold = best_threshold(images, len(predictor.classes))
    write_checkpoint(path, checkpoint.arrays, replace(checkpoint.record, threshold=threshold))
    logger.info(
        "predict's threshold is %g, which has the best F1 on %d images of %s",
        threshold,
        len(indices),
        imdb.image_set,
    )
