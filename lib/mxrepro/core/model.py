"""What the engine asks of a model. The engine looks inside no sample and no prediction."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from easydict import EasyDict

from mxrepro.dataset.imdb import IMDB
from mxrepro.structures import BACKGROUND, Arrays, Prediction, Sample
from mxrepro.utils.checkpoint_file import Checkpoint
from mxrepro.utils.picture_file import read_picture


class Entry(NamedTuple):
    """One place in an epoch. Entries share an update with their own `group` where they can."""

    imdb: IMDB
    sample: int
    mirrored: bool = False
    group: int = 0


class Runner(Protocol):
    """A network with fixed weights."""

    def forward(self, inputs: Arrays) -> Arrays: ...


class Learner(Protocol):
    """A network in training. It owns the whole update: losses, their scaling and the optimiser."""

    def step(self, shards: Sequence[Arrays], lr: float) -> None:
        """Make one update from all `shards`, or raise NotFiniteError and make none."""

    def metrics(self) -> dict[str, float]:
        """Return the means since `reset_metrics`."""

    def reset_metrics(self) -> None: ...

    def weights(self) -> Arrays:
        """Return the weights. Like those of `state`, the arrays may change at the next step."""

    def state(self) -> Arrays:
        """Return all else that the next update depends on, such as momentum."""

    def graph(self) -> str:
        """Return the training graph as MXNet's JSON."""


class Model(ABC):
    """One architecture with its settings. It holds no weights."""

    samples_per_shard = 1

    def __init__(self, cfg: EasyDict) -> None:
        self.cfg = cfg
        self.classes = [BACKGROUND, *cfg.dataset.classes]

    @classmethod
    @abstractmethod
    def start(cls, cfg: EasyDict) -> tuple["Model", Arrays]:
        """Return a new run's model, with its `auto` settings decided, and its first weights."""

    @classmethod
    @abstractmethod
    def suggest(cls, train: Sequence[IMDB], chosen: Mapping[str, Any]) -> dict[str, Any]:
        """Return settings, by dotted key, that suit a user's data, a CPU and those `chosen`."""

    def read(self, path: Path) -> Sample:
        """Read an input that belongs to no data set."""
        return Sample(str(path), read_picture(path))

    def train_entries(self, imdbs: Sequence[IMDB]) -> list[Entry]:
        """Return one epoch, unshuffled."""
        return [Entry(imdb, index) for imdb in imdbs for index in range(len(imdb))]

    @abstractmethod
    def train_inputs(self, samples: list[Sample], step: int, rng: np.random.RandomState) -> Arrays:
        """Return one shard of update number `step`: inputs and targets, drawn from `rng` alone."""

    @abstractmethod
    def test_inputs(self, sample: Sample) -> Arrays: ...

    @abstractmethod
    def decode(self, outputs: Arrays, inputs: Arrays, sample: Sample) -> Prediction: ...

    @abstractmethod
    def learner(self, devices: Sequence[Any], weights: Checkpoint, state: Arrays) -> Learner:
        """Return the network in training on MXNet contexts. An empty `state` is a fresh one."""

    @abstractmethod
    def runner(self, device: Any, weights: Checkpoint) -> Runner: ...

    def checkpoint_arrays(self, weights: Arrays) -> Arrays:
        """Return what a checkpoint holds, given a learner's weights."""
        return weights
