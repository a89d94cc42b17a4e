"""Predicting every sample of a set, and scoring the predictions."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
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

    loaded = prefetch(load, order, len(runners) + 1)
    seconds = dict.fromkeys(("data", "net", "post"), 0.0)
    last_time = time.monotonic()

    def charge(kind: str) -> None:
        nonlocal last_time
        now = time.monotonic()
        seconds[kind] += now - last_time
        last_time = now

    def results() -> Iterator[tuple[int, Any, Arrays, Callable[[], Arrays]]]:
        """Start each runner's next sample once its last is decoded. The others work meanwhile."""
        running: deque = deque()
        samples = progress(loaded, "testing", len(order))
        for (index, sample, inputs), runner in zip(samples, cycle(runners)):
            charge("data")
            running.append((index, sample, inputs, runner.start(inputs)))
            charge("net")
            if len(running) == len(runners):
                yield running.popleft()
        yield from running

    for done, (index, sample, inputs, wait) in enumerate(results(), 1):
        outputs = wait()
        charge("net")
        prediction = model.decode(outputs, inputs, sample)
        if on_prediction:
            on_prediction(index, sample, prediction)
        yield index, prediction

        charge("post")
        printed = done % model.cfg.default.frequent == 0 or done == len(order)
        level = logging.INFO if printed else logging.DEBUG
        line = "testing %d/%d data %.4fs net %.4fs post %.4fs"
        logger.log(level, line, done, len(order), *(total / done for total in seconds.values()))
