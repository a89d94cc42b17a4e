"""Progress during training: its log lines, and what a user's callbacks are told."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

logger = logging.getLogger(__name__)


class Progress(NamedTuple):
    """`epoch` and `batch` count from 0. `metrics` has the means of the epoch so far."""

    epoch: int
    batch: int
    lr: float
    metrics: dict[str, float]


Callback = Callable[[Progress], object]


class Speedometer:
    """Logs the original's `Epoch[..] Batch [..]` line. `first_batch` is the next to run."""

    def __init__(self, batch_size: int, first_batch: int) -> None:
        self.batch_size = batch_size
        self._last_batch = first_batch - 1
        self._last_time = time.monotonic()

    def __call__(self, epoch: int, batch: int, metrics: Mapping[str, float]) -> None:
        now = time.monotonic()
        speed = (batch - self._last_batch) * self.batch_size / (now - self._last_time)
        self._last_batch = batch
        self._last_time = now
        values = "".join(f"{name}={value:f},\t" for name, value in metrics.items())
        logger.info(
            "Epoch[%d] Batch [%d]\tSpeed: %.2f samples/sec\tTrain-%s", epoch, batch, speed, values
        )
