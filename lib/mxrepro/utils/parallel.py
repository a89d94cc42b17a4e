"""Threads, for work that releases the interpreter lock."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from mxrepro.utils.runtime import thread_count

T = TypeVar("T")
R = TypeVar("R")


@cache
def _kernel_pool() -> tuple[ThreadPoolExecutor, int]:
    count = thread_count()
    return ThreadPoolExecutor(count, "kernel"), count


def split_over_cores(work: Callable[[int, int], None]) -> None:
    """Call `work(part, parts)` once on each core, and wait.

    numba's own `parallel=True` can abort when two of MXNet's threads enter it at once.
    """
    pool, parts = _kernel_pool()
    try:
        others = [pool.submit(work, part, parts) for part in range(1, parts)]
    except RuntimeError:  # Python is exiting, with an operator still pending.
        others = []
        parts = 1
    work(0, parts)
    for future in others:
        future.result()


def prefetch(
    load: Callable[[T], R], items: Iterable[T], ahead: int = 2, threads: int | None = None
) -> Generator[R, None, None]:
    """Yield `load(item)` in order, working `ahead` items in front of the caller.

    By default each of those has a thread. A worker's exception is raised in the caller, at that
    item's turn.
    """
    with ThreadPoolExecutor(threads or ahead, "loader") as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(load, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
