"""The one path from a sample to its prediction, and its use on a whole set."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from mxrepro.core.model import Model, Runner
from mxrepro.dataset.imdb import IMDB
from mxrepro.structures import Arrays, Prediction, Sample, Scores
from mxrepro.utils.console import progress
from mxrepro.utils.parallel import prefetch

logger = logging.getLogger(__name__)


def score_set(
    model: Model,
    runner: Runner,
    imdb: IMDB,
    out_dir: Path,
    show: Callable[[Sample, Prediction], None] | None = None,
    shuffle: bool = False,
) -> Scores:
    """Predict every sample of a set, passing each to `show`, and evaluate the predictions."""
    # Samples of one size run together, because a change of size prepares the network anew.
    order = sorted(range(len(imdb)), key=imdb.size)
    if shuffle:
        np.random.RandomState(model.cfg.seed).shuffle(order)

    def load(index: int) -> tuple[int, Sample, Arrays]:
        sample = imdb[index]
        return index, sample, model.test_inputs(sample)

    predictions: dict[int, Prediction] = {}
    spent, started = np.zeros(3), time.monotonic()
    for index, sample, inputs in progress(prefetch(load, order), "testing", len(order)):
        loaded = time.monotonic()
        outputs = runner.forward(inputs)
        computed = time.monotonic()
        predictions[index] = model.decode(outputs, inputs, sample)
        if show:
            show(sample, predictions[index])
        spent += np.diff([started, loaded, computed, now := time.monotonic()])
        started, done = now, len(predictions)
        printed = done % model.cfg.default.frequent == 0 or done == len(order)
        line = "testing %d/%d data %.4fs net %.4fs post %.4fs"
        logger.log(
            logging.INFO if printed else logging.DEBUG, line, done, len(order), *spent / done
        )
    out_dir.mkdir(parents=True, exist_ok=True)
    return imdb.evaluate([predictions[index] for index in range(len(imdb))], out_dir)
