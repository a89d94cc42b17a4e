"""Reading users' files within limits, and writing ours whole or not at all."""

import errno
import hashlib
import json
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

import filelock

from mxrepro.errors import DataError, MxreproError, RunError

StrPath = str | os.PathLike[str]
MEGABYTE = 1 << 20
T = TypeVar("T")


def open_regular(path: StrPath, error: type[MxreproError] = DataError) -> BinaryIO:
    """Open a file for reading. A pipe or device, which could block for ever, is refused."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise error(f"{path}: not a regular file; give the path of a file")
        return open(path, "rb")
    except OSError as cause:
        raise error(f"{path}: {cause.strerror}; check the path") from cause


def read_bytes(path: StrPath, limit: int, error: type[MxreproError] = DataError) -> bytes:
    """Return a file's content, unless it is larger than `limit` bytes."""
    with open_regular(path, error) as file:
        if os.fstat(file.fileno()).st_size > limit:
            raise error(f"{path}: larger than the limit of {limit // MEGABYTE} MB; check the path")
        return file.read()


def parsed_once(parse: Callable[[bytes, Path], T], limit: int) -> Callable[[StrPath], T]:
    """Return a reader of files up to `limit` bytes, which parses one again only if it changed."""
    known: dict[str, tuple[bytes, T]] = {}

    def read(path: StrPath) -> T:
        content = read_bytes(path, limit)
        key = str(path)
        digest = hashlib.blake2b(content, digest_size=16).digest()
        if key not in known or known[key][0] != digest:
            known[key] = digest, parse(content, Path(path))
        return known[key][1]

    return read


def read_lines(path: StrPath, limit: int) -> Iterator[tuple[int, str]]:
    """Yield the `text_lines` of a file."""
    return text_lines(read_bytes(path, limit), path)


def decode_text(content: bytes, source: object) -> str:
    """Return the text of a file in UTF-8, or in the UTF-16 or UTF-32 of its byte-order mark."""
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as cause:
        raise DataError(
            f"{source}: not UTF-8 text (byte {cause.start}); save it as UTF-8"
        ) from cause
    if "\0" in text:
        raise DataError(f"{source}: holds NUL bytes, so it is damaged or is not text; restore it")
    return text


def text_lines(content: bytes, source: object) -> Iterator[tuple[int, str]]:
    """Yield the number and stripped text of each line.

    Empty rows are left out, those that a spreadsheet fills with separators too.
    """
    text = decode_text(content, source)
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip().strip(',;\t "'):
            yield number, line.strip()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write `path` so that a crash at any moment leaves the old file or the whole new one."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as cause:
        raise RunError(f"{path}: cannot write: {cause.strerror}") from cause
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def written_record(folder: Path) -> tuple[Path, set[str]]:
    """Return the file that records what we wrote in `folder`, and the digests that it holds."""
    record = folder.with_name(f".{folder.name}.written")
    return record, set(record.read_text().split()) if record.is_file() else set()


def digest(name: str, content: bytes) -> str:
    """Return a file's entry in a `written_record`."""
    return hashlib.sha256(os.fsencode(name) + b"\0" + content).hexdigest()


def replace_texts(folder: Path, texts: Mapping[str, str]) -> None:
    """Write `texts` into `folder` by file name, in place of those that the last call wrote.

    A record beside the folder tells which those were. No other file is deleted, and nor is one
    that has been edited since.
    """
    folder.mkdir(parents=True, exist_ok=True)
    record, earlier = written_record(folder)
    for path in folder.iterdir():
        small = path.is_file() and path.stat().st_size < 64 * MEGABYTE
        if path.name not in texts and small and digest(path.name, path.read_bytes()) in earlier:
            path.unlink()
    write_text(record, "\n".join(digest(name, text.encode()) for name, text in texts.items()))
    for name, text in texts.items():
        write_text(folder / name, text)


@contextmanager
def locked(folder: Path, job: str) -> Iterator[None]:
    """Make `folder` and keep other processes from doing `job` there, however this one ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / f".{job}.lock").acquire(timeout=0)
    except filelock.Timeout as cause:
        raise RunError(
            f"{folder}: another process is {job} in this folder; wait for it, or use another"
        ) from cause
    with lock:
        try:
            yield
        except OSError as cause:  # A failed write does not say which file it was for.
            if cause.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise RunError(f"{folder}: cannot write: {cause.strerror}; free some space") from cause


def file_name(text: str) -> str:
    """Make a user's text one path component. Different texts stay different."""
    return re.sub(r'^\.|[\x00-\x1f%/\\:*?"<>|]', lambda match: f"%{ord(match[0]):02X}", text)


def require_folder(root: Path) -> None:
    if not root.is_dir():
        raise DataError(f"{root}: no such folder; give the folder that holds the data")


def files_under(folder: Path) -> Iterator[Path]:
    """Yield the files below `folder` in sorted order, without hidden files and folders."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:  # A link back up the tree.
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f != "__MACOSX")
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))
