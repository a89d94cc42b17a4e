"""What the engine asks of a model. The engine looks inside no sample and no prediction."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
from easydict import EasyDict

from mxrepro.checkpoint.file import Checkpoint
from mxrepro.core.pipeline import Pipeline, Runner
from mxrepro.core.team import ALONE, Team
from mxrepro.dataset.imdb import IMDB
from mxrepro.errors import ConfigError
from mxrepro.structures import Arrays, Shapes

if TYPE_CHECKING:
    from mxnet.symbol import Symbol


class Entry(NamedTuple):
    """One place in an epoch. Entries share an update with their own `group` where they can."""

    imdb: IMDB
    sample: int
    mirrored: bool = False
    group: int = 0


class Step(NamedTuple):
    """An update's place in a run of `total` updates. `update` and `epoch` count from 0."""

    update: int = 0
    epoch: int = 0
    total: int = 1


class Learner(Protocol):
    """A network in training. It owns the whole update: losses, their scaling and the optimiser."""

    def step(self, shards: Sequence[Arrays], lr: float, team: Team = ALONE) -> None:
        """Make one update from `shards` and the `team`'s, or raise NotFiniteError and make none.

        On a GPU the update is only queued, and the next `metrics` or `weights` raises its errors.
        """

    def metrics(self) -> dict[str, float]:
        """Return the means since `reset_metrics`."""

    def reset_metrics(self) -> None: ...

    def add_metric(self, metric: Any) -> None:
        """Update a user's EvalMetric with the labels and outputs that the model's own get."""

    def weights(self) -> Arrays:
        """Return the weights. Like those of `state`, the arrays may change at the next step."""

    def state(self) -> Arrays:
        """Return all else that the next update depends on, such as momentum."""

    def graph(self) -> str | None:
        """Return the training graph as MXNet's JSON, if it is one fixed graph."""


class Graph(NamedTuple):
    """A test graph of MXNet's own operators, with its weights and its inputs' `typical` shapes.

    The `inner` outputs are computed only for `Pipeline.explain`.
    """

    outputs: Mapping[str, "Symbol"]
    weights: Arrays
    typical: Shapes | None = None
    inner: Mapping[str, "Symbol"] = {}


class Model(Pipeline):
    """A pipeline with its network: how it starts, learns and runs on MXNet."""

    # A registered model has the settings of these files of the package, and reads these formats.
    settings_files: ClassVar[Sequence[str]] = ("config/gluon.yaml",)
    data_formats: ClassVar[Sequence[str]] = ()

    @classmethod
    @abstractmethod
    def start(cls, cfg: EasyDict, train: Sequence[IMDB] = ()) -> tuple["Model", Arrays]:
        """Return a new run's model, with its `auto` settings decided, and its first weights."""

    @classmethod
    def adopt(cls, weights: Checkpoint, given: Mapping[str, Any]) -> Checkpoint | None:
        """Return another program's weights as ours, with their settings, if they are this model's.

        `given` holds the user's settings by dotted key.
        """
        return None

    @classmethod
    def demo_data(cls, out_dir: Path) -> dict[str, Any]:
        """Generate the demo's data below `out_dir`, and return the settings that locate it."""
        raise ConfigError(f"{cls.__name__}: has no demo; train it from a recipe")

    @classmethod
    def side_sets(cls, cfg: EasyDict) -> list[IMDB]:
        """Open the sets that training reads besides `dataset.image_set`."""
        return []

    @property
    @abstractmethod
    def update_shape(self) -> tuple[int, int]:
        """An update's shards, and the samples in each. A shard goes through one device at once."""

    def stage(self, epoch: int) -> int:
        """Return the stage of training that an epoch is in, if the model has several."""
        return 0

    def train_entries(self, imdbs: Sequence[IMDB]) -> list[Entry]:
        """Return one pass over the data, unshuffled."""
        return [Entry(imdb, index) for imdb in imdbs for index in range(len(imdb))]

    @abstractmethod
    def train_inputs(
        self, entries: Sequence[Entry], step: Step, rng: np.random.RandomState
    ) -> Arrays:
        """Read and return one shard: inputs and targets, drawn from `rng` alone."""

    @abstractmethod
    def learner(self, devices: Sequence[Any], weights: Checkpoint, state: Arrays) -> Learner:
        """Return the network in training on MXNet contexts. An empty `state` is a fresh one."""

    @abstractmethod
    def graph(self, weights: Checkpoint) -> Graph:
        """Return the network as it is exported. It reads the pipeline's `plain_inputs`."""

    @abstractmethod
    def runner(self, device: Any, weights: Checkpoint, inner: bool = False) -> Runner:
        """Return the fastest form of `graph` on an MXNet context. It reads `test_inputs`."""

    def checkpoint_arrays(self, weights: Arrays) -> Arrays:
        """Return what a checkpoint holds, given a learner's weights."""
        return weights

    def export(self, kind: str, weights: Checkpoint, stem: Path) -> None:
        """Write the weights in the original program's format, to files that start with `stem`."""
        raise ConfigError(f"{weights.path}: {self.cfg.symbol} has no {kind} form; choose onnx")
