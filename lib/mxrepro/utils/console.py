"""Log lines and progress bars, kept from writing over each other."""

import errno
import logging
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

from mxrepro.utils.signals import output_was_closed

_logger = logging.getLogger("mxrepro")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # All but tab and new line.


def printable(text: str) -> str:
    """Return `text` with its control characters spelt out, so that a terminal obeys none."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


@contextmanager
def writing_to(stream: TextIO) -> Iterator[None]:
    """Flush `stream` afterwards. If its reader is gone, drop all output and ask the job to stop."""
    try:
        yield
        stream.flush()
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EIO):
            raise
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        output_was_closed(error)


class _Console(logging.Handler):
    """Prints INFO to `stream`, and warnings to standard error."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(logging.INFO)
        self.stream = stream

    def emit(self, record: logging.LogRecord) -> None:
        stream = self.stream
        text = printable(record.getMessage())
        if record.levelno >= logging.WARNING:
            stream = sys.stderr
            text = f"warning: {text}"
        # A file's name need not be in the console's encoding, or in any.
        encoding = stream.encoding or "utf-8"
        with writing_to(stream):
            tqdm.write(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


class _LogFile(logging.FileHandler):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        raise  # A full disk stops the run; logging would print a traceback and go on.


@contextmanager
def _attached(handler: logging.Handler, level: int) -> Iterator[None]:
    previous = _logger.level
    _logger.setLevel(min(level, _logger.getEffectiveLevel()))
    _logger.addHandler(handler)
    try:
        yield
    finally:
        _logger.removeHandler(handler)
        _logger.setLevel(previous)
        handler.close()


@contextmanager
def log_to_console(stream: TextIO) -> Iterator[None]:
    with _attached(_Console(stream), logging.INFO):
        yield


@contextmanager
def log_to_file(folder: Path, name: str) -> Iterator[None]:
    """Log to `<folder>/<name>_<time>.log`, unless a log file is open already."""
    if any(isinstance(handler, _LogFile) for handler in _logger.handlers):
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}_{time.strftime('%Y-%m-%d-%H-%M')}.log"
    handler = _LogFile(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    with _attached(handler, logging.DEBUG):
        yield


class _Lines:
    """Gives each drawing of a bar a line of its own, for a file or a pipe."""

    def write(self, text: str) -> None:
        if text.strip():
            with writing_to(sys.stderr):
                print(text.strip(), file=sys.stderr)


def progress(items: Iterable[Any] | None, label: str, total: int, initial: int = 0) -> tqdm:
    """Return a bar with the time left. Short work shows none, and a file gets few lines."""
    terminal = sys.stderr.isatty()
    return tqdm(
        items,
        desc=label,
        total=total,
        initial=initial,
        leave=False,
        disable=logging.root.manager.disable >= logging.INFO,
        file=sys.stderr if terminal else _Lines(),
        dynamic_ncols=terminal,
        smoothing=0.02,
        delay=1 if terminal else 5,
        mininterval=0.2 if terminal else 30,
        miniters=1,
    )
