"""The order of training data, and its loading ahead of the network.

Everything random derives from the seed and a sample's place in the whole run, so a
resumed run repeats exactly, and neither threads nor devices change anything.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import product

import numpy as np
from easydict import EasyDict

from mxrepro.core.model import Entry, Model, Step
from mxrepro.core.team import ALONE, Team
from mxrepro.errors import DataError
from mxrepro.structures import Arrays
from mxrepro.utils import runtime
from mxrepro.utils.parallel import prefetch

logger = logging.getLogger(__name__)


def loader_threads(cfg: EasyDict, team: Team = ALONE) -> int:
    """Return `default.loader_threads`. With GPUs, `auto` is the cores that nothing else needs."""
    if cfg.default.loader_threads != "auto":
        return cfg.default.loader_threads
    gpus = len(runtime.gpu_numbers(cfg.gpus))
    # One core is for the main thread, and one for each GPU's. On a CPU, the network takes all.
    spare = runtime.thread_count() - 1 - max(gpus // team.size, 1) if gpus else 0
    return max(spare, 2)


class TrainLoader:
    """Cuts each epoch into updates and those into shards, and loads this worker's."""

    def __init__(self, model: Model, entries: Sequence[Entry], team: Team = ALONE) -> None:
        train = model.cfg.TRAIN
        shards, samples = model.update_shape
        self.model = model
        self.entries = entries
        self.team = team
        self.shards = max(shards, team.size)
        if self.shards > shards:
            logger.warning(
                "an update has %d parts, too few for %d workers: it grows to one for each",
                shards,
                team.size,
            )
        self.per_update = self.shards * samples
        self.per_epoch = train.epoch_updates * self.per_update or len(entries)
        self.updates = self.per_epoch // self.per_update
        if not (self.updates and entries):
            raise DataError(
                f"{model.cfg.dataset.image_set}: has {len(entries)} samples to train on, and an "
                f"update takes {self.per_update}; add labelled samples, or set TRAIN.epoch_updates"
            )

    def order(self, epoch: int) -> np.ndarray:
        """Return the entries of each update, (updates, per_update). A remainder sits out."""
        count = self.updates * self.per_update
        if not self.model.cfg.TRAIN.SHUFFLE:
            first = epoch * self.per_epoch
            return np.arange(first, first + count).reshape(self.updates, -1) % len(self.entries)
        rng = np.random.RandomState([self.model.cfg.seed, epoch])
        passes = range(0, count, len(self.entries))
        chosen = np.concatenate([rng.permutation(len(self.entries)) for _ in passes])[:count]
        grouped = chosen[np.argsort([self.entries[i].group for i in chosen], kind="stable")]
        return rng.permutation(grouped.reshape(self.updates, -1))

    def epoch(self, epoch: int, first_batch: int = 0) -> Iterator[list[Arrays]]:
        """Yield the shards of each update, from `first_batch` on."""
        cfg = self.model.cfg
        order = self.order(epoch).reshape(self.updates, self.shards, -1)
        own_shards = range(self.team.rank, self.shards, self.team.size)

        def load(place: tuple[int, int]) -> Arrays:
            batch, shard = place
            return self.model.train_inputs(
                [self.entries[number] for number in order[batch, shard]],
                Step(epoch * self.updates + batch, epoch, cfg.TRAIN.end_epoch * self.updates),
                np.random.RandomState([cfg.seed, epoch, batch, shard]),
            )

        batches = range(first_batch, self.updates)
        threads = loader_threads(cfg, self.team)
        ahead = max(threads, 2 * len(own_shards))
        loaded = prefetch(load, product(batches, own_shards), ahead, threads)
        with closing(loaded):
            for _ in batches:
                yield [next(loaded) for _ in own_shards]
