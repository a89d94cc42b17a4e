"""The order of training data, and its loading ahead of the network.

Everything random derives from the seed and a sample's place in the whole run, so a
resumed run repeats exactly, and neither threads nor devices change anything.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mxrepro.core.model import Entry, Model
from mxrepro.errors import DataError
from mxrepro.structures import Arrays
from mxrepro.utils.parallel import prefetch


class TrainLoader:
    """Cuts each epoch into updates, of one shard for each entry of `gpus`."""

    def __init__(self, model: Model, entries: Sequence[Entry]) -> None:
        self.model, self.entries = model, entries
        self.shards = len(model.cfg.gpus.split(","))
        self.per_update = self.shards * model.samples_per_shard
        self.updates = len(entries) // self.per_update
        if not self.updates:
            raise DataError(
                f"{model.cfg.dataset.image_set}: has {len(entries)} samples to train on, and an "
                f"update takes {self.per_update}; add labelled pictures, or list fewer gpus"
            )

    def order(self, epoch: int) -> np.ndarray:
        """Return the entries of each update, (updates, per_update). A remainder sits out."""
        count = self.updates * self.per_update
        if not self.model.cfg.TRAIN.SHUFFLE:
            return np.arange(count).reshape(self.updates, -1)
        rng = np.random.RandomState([self.model.cfg.seed, epoch])
        chosen = rng.permutation(len(self.entries))[:count]
        grouped = chosen[np.argsort([self.entries[i].group for i in chosen], kind="stable")]
        return rng.permutation(grouped.reshape(self.updates, -1))

    def epoch(self, epoch: int, first_batch: int = 0) -> Iterator[list[Arrays]]:
        """Yield the shards of each update, from `first_batch` on."""
        order = self.order(epoch).reshape(self.updates, self.shards, -1)

        def load(batch: int) -> list[Arrays]:
            shards = []
            for shard, numbers in enumerate(order[batch]):
                entries = (self.entries[number] for number in numbers)
                samples = [replace(e.imdb[e.sample], mirrored=e.mirrored) for e in entries]
                rng = np.random.RandomState([self.model.cfg.seed, epoch, batch, shard])
                shards.append(self.model.train_inputs(samples, epoch * self.updates + batch, rng))
            return shards

        return prefetch(load, range(first_batch, self.updates))
