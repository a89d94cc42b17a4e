"""Progress lines and stop requests during training."""

import logging
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

logger = logging.getLogger(__name__)


class Speedometer:
    """Logs the original's `Epoch[..] Batch [..]` line. `first_batch` is the next to run."""

    def __init__(self, batch_size: int, first_batch: int) -> None:
        self.batch_size = batch_size
        self._batch, self._time = first_batch - 1, time.monotonic()

    def __call__(self, epoch: int, batch: int, metrics: Mapping[str, float]) -> None:
        now = time.monotonic()
        speed = (batch - self._batch) * self.batch_size / (now - self._time)
        self._batch, self._time = batch, now
        values = "".join(f"{name}={value:f},\t" for name, value in metrics.items())
        logger.info(
            "Epoch[%d] Batch [%d]\tSpeed: %.2f samples/sec\tTrain-%s", epoch, batch, speed, values
        )


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM instead of dying of them. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    in_main = threading.current_thread() is threading.main_thread()
    previous = {n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM) if in_main}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
