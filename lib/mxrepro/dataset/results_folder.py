"""Writing results files without losing a user's file of the same name."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from mxrepro.utils.files import digest, write_text, written_record

logger = logging.getLogger(__name__)


def _digest(path: Path) -> str:
    return digest(path.name, path.read_bytes())


@contextmanager
def keeping_users_files(out_dir: Path, paths: Iterable[Path]) -> Iterator[None]:
    """Make way for `paths`, which the block writes in `out_dir/results`.

    A file there that we did not write, or that was edited since, gets the ending `.kept1`.
    """
    paths = list(paths)
    record, ours = written_record(out_dir / "results")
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
