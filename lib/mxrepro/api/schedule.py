"""How long a recipe trains on this machine, and a schedule that fits a number of minutes."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from itertools import chain, cycle, islice
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np
from easydict import EasyDict

from mxrepro.checkpoint.file import Checkpoint
from mxrepro.core.loader import TrainLoader
from mxrepro.core.model import Learner
from mxrepro.dataset import IMDB
from mxrepro.errors import ConfigError
from mxrepro.models import model_class
from mxrepro.utils import runtime
from mxrepro.utils.lr_scheduler import warmup_updates

_TIMED_UPDATES = 5
# Testing an image takes about half as long as training on it.
_TEST_SHARE = 0.5
_MIN_UPDATES = 20


class Pace(NamedTuple):
    """A recipe's schedule, and the seconds of one update and of one epoch's validation."""

    epochs: int
    epoch_updates: int
    update_seconds: float
    validation_seconds: float

    @property
    def minutes(self) -> float:
        epoch_seconds = self.epoch_updates * self.update_seconds + self.validation_seconds
        return self.epochs * epoch_seconds / 60

    def within(self, minutes: float) -> "Pace":
        """Return this pace with epochs of the length that fills `minutes`."""
        seconds = 60 * minutes / self.epochs - self.validation_seconds
        fitted = self._replace(epoch_updates=int(seconds / self.update_seconds))
        least = self._replace(epoch_updates=-(-_MIN_UPDATES // self.epochs))
        if fitted.epoch_updates < least.epoch_updates:
            raise ConfigError(
                f"--minutes {minutes:g}: is too short for {_MIN_UPDATES} updates and the "
                f"validation; give at least {np.ceil(least.minutes):g}"
            )
        return fitted

    def settings(self) -> dict[str, int]:
        return {
            "TRAIN.epoch_updates": self.epoch_updates,
            "TRAIN.warmup_step": warmup_updates(self.epochs * self.epoch_updates),
        }


def _update_seconds(learner: Learner, loader: TrainLoader, epochs: Sequence[int]) -> float:
    """Return the seconds of an update in these epochs, with its loading."""
    batches = chain.from_iterable(map(loader.epoch, cycle(epochs)))
    learner.step(next(batches), 0)  # The first update also compiles the network.
    learner.metrics()  # This waits for a GPU.
    began = perf_counter()
    for shards in islice(batches, _TIMED_UPDATES):
        learner.step(shards, 0)
    learner.metrics()
    return (perf_counter() - began) / _TIMED_UPDATES


def measure_pace(cfg: EasyDict, training: Sequence[IMDB], validation_images: int) -> Pace:
    """Time a few updates of each stage, from random weights so that nothing is downloaded."""
    cfg = deepcopy(cfg)
    if "pretrained" in cfg.get("network", {}):
        cfg.network.pretrained = "random"
    epochs = cfg.TRAIN.end_epoch
    quiet_before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        model, arrays = model_class(cfg.symbol).start(cfg, training)
        loader = TrainLoader(model, model.train_entries(training))
        weights = Checkpoint(Path(cfg.name), arrays, None)
        learner = model.learner(runtime.devices(cfg.gpus), weights, {})
        epochs_of_stage = defaultdict(list)
        for epoch in range(epochs):
            epochs_of_stage[model.stage(epoch)].append(epoch)
        stages = epochs_of_stage.values()
        total = sum(len(own) * _update_seconds(learner, loader, own) for own in stages)
    finally:
        logging.disable(quiet_before)
    update_seconds = total / epochs
    test_seconds = _TEST_SHARE * update_seconds / loader.per_update
    return Pace(epochs, loader.updates, update_seconds, validation_images * test_seconds)
