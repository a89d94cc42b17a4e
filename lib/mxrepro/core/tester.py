"""Predicting every sample of a set, and scoring the predictions."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from mxrepro.core.pipeline import Pipeline, Runner
from mxrepro.dataset.imdb import IMDB
from mxrepro.structures import Arrays, Prediction, Scores
from mxrepro.utils.console import progress
from mxrepro.utils.parallel import prefetch

logger = logging.getLogger(__name__)

# It is given a sample's index, the sample and its prediction.
Callback = Callable[[int, Any, Prediction], None]


def score_set(
    model: Pipeline,
    runners: Sequence[Runner],
    imdb: IMDB,
    out_dir: Path,
    on_prediction: Callback | None = None,
    shuffle: bool = False,
) -> Scores:
    """Predict every sample, on all `runners` at once, and write the results files in `out_dir`."""
    # Samples of one size run together, because a change of size prepares the network anew.
    order = sorted(range(len(imdb)), key=imdb.size)
    if shuffle:
        np.random.RandomState(model.cfg.seed).shuffle(order)
    out_dir.mkdir(parents=True, exist_ok=True)
    predictions = _predict(model.for_scoring(), runners, imdb, order, on_prediction)
    return imdb.evaluate(predictions, out_dir)


def _predict(
    model: Pipeline,
    runners: Sequence[Runner],
    imdb: IMDB,
    order: list[int],
    on_prediction: Callback | None,
) -> Iterator[tuple[int, Prediction]]:
    def load(index: int) -> tuple[int, Any, Arrays]:
        sample = imdb[index]
        return index, sample, model.test_inputs(sample)

    samples = iter(progress(prefetch(load, order, len(runners) + 1), "testing", len(order)))
    seconds = np.zeros(3)  # For loading, the network and decoding.
    done = 0
    started = time.monotonic()
    while batch := list(islice(samples, len(runners))):
        loaded = time.monotonic()
        pending = [
            runner.start(inputs) for runner, (_, _, inputs) in zip(runners, batch, strict=False)
        ]
        all_outputs = [wait() for wait in pending]
        computed = time.monotonic()
        for (index, sample, inputs), outputs in zip(batch, all_outputs, strict=True):
            prediction = model.decode(outputs, inputs, sample)
            if on_prediction:
                on_prediction(index, sample, prediction)
            yield index, prediction

        decoded = time.monotonic()
        seconds += np.diff([started, loaded, computed, decoded])
        started = decoded
        done += len(batch)
        printed = done % model.cfg.default.frequent < len(batch) or done == len(order)
        level = logging.INFO if printed else logging.DEBUG
        line = "testing %d/%d data %.4fs net %.4fs post %.4fs"
        logger.log(level, line, done, len(order), *seconds / done)
