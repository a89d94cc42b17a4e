"""Writing results files without losing a user's file of the same name."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from mxrepro.utils.files import write_text

logger = logging.getLogger(__name__)


def _digest(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path.name) + b"\0" + path.read_bytes()).hexdigest()


@contextmanager
def keeping_users_files(out_dir: Path, paths: Iterable[Path]) -> Iterator[None]:
    """Make way for `paths`, which the block writes in `out_dir/results`.

    A file there that we did not write, or that was edited since, gets the ending `.kept1`.
    The record of what we wrote is the one that `replace_texts` keeps.
    """
    paths = list(paths)
    record = out_dir / ".results.written"
    ours = set(record.read_text().split()) if record.is_file() else set()
    for path in paths:
        if path.is_file() and _digest(path) not in ours:
            options = (path.with_name(f"{path.name}.kept{number}") for number in count(1))
            kept = path.rename(next(option for option in options if not option.exists()))
            logger.warning("%s was not written by an earlier test; it is now %s", path, kept.name)
    try:
        yield
    finally:
        written = {_digest(path) for path in paths if path.is_file()}
        if written:
            write_text(record, "\n".join(sorted(ours | written)))
