"""The processes that share a run's updates, through MXNet's parameter server."""

import logging
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from easydict import EasyDict

if TYPE_CHECKING:
    from mxnet.ndarray import NDArray

logger = logging.getLogger(__name__)


class Team:
    """A process on its own. In a larger team, only rank 0 writes."""

    rank = 0
    size = 1

    def add_arrays(self, arrays: Mapping[str, "NDArray"]) -> None:
        """Replace each array by its sum over the team. All must call with the same names."""

    def add(self, number: int) -> int:
        """Return the sum of everyone's `number`, once all have given theirs."""
        return number


ALONE = Team()


class ServerTeam(Team):
    """The servers only add. Each worker then makes the same update to its own weights."""

    def __init__(self) -> None:
        import mxnet as mx

        self._store = mx.kv.create("dist_sync")
        self.rank = self._store.rank
        self.size = self._store.num_workers
        self._known: set[str] = set()
        self._number = mx.nd.zeros(1, dtype="float64")

    def add_arrays(self, arrays: Mapping[str, "NDArray"]) -> None:
        if new := [name for name in arrays if name not in self._known]:
            self._store.init(new, [arrays[name] for name in new])
            self._known.update(new)
        for name, array in arrays.items():
            self._store.push(name, array)
            self._store.pull(name, array)

    def add(self, number: int) -> int:
        self._number[:] = number
        self.add_arrays({"a number": self._number})
        return int(self._number.asscalar())


def join(cfg: EasyDict) -> Team:
    """Return the team that this process was started in."""
    if cfg.default.kvstore != "dist_sync":
        return ALONE
    if os.environ.get("DMLC_ROLE") != "worker":
        logger.warning("default.kvstore is dist_sync, but there are no --workers: training alone")
        return ALONE
    return ServerTeam()
