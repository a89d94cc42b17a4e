"""Requests to stop: Ctrl-C, SIGTERM, SIGHUP, and an output that nobody reads any more."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

# The last one decides what a request does now.
_handlers: list[Callable[[int], None]] = []


class Interrupted(KeyboardInterrupt):
    """A signal ends the job as Ctrl-C does, so that `with` and `finally` blocks clean up."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(signal_number).name}")
        self.signal_number = signal_number


@contextmanager
def _handled(numbers: Sequence[int], handler: Callable[[int], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield  # Python delivers signals to the main thread only.
        return
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under `nohup` it stays ignored.
        numbers = [*numbers, signal.SIGHUP]
    previous = {
        number: signal.signal(number, lambda received, _frame: handler(received))
        for number in numbers
    }
    _handlers.append(handler)
    try:
        yield
    finally:
        _handlers.pop()
        for number, earlier_handler in previous.items():
            signal.signal(number, earlier_handler)


@contextmanager
def stop_at_once() -> Iterator[None]:
    """Raise `Interrupted` at the first request. Later ones do not disturb the clean-up."""
    stopping = False

    def stop(number: int) -> None:
        nonlocal stopping
        if not stopping:
            stopping = True
            raise Interrupted(number)

    with _handled([signal.SIGTERM], stop):
        yield


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Collect the requests' signal numbers, so that the caller can save before it stops.

    A second Ctrl-C stops at once.
    """
    received: list[int] = []

    def collect(number: int) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with _handled([signal.SIGINT, signal.SIGTERM], collect):
        yield received


def output_was_closed(error: OSError) -> None:
    """Treat a closed pipe or terminal as a request to stop, or raise `error` if none is handled."""
    if not _handlers:
        raise error
    _handlers[-1](signal.SIGPIPE)
