"""Recognising data by its content, wherever it lies and however its path is spelt."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np

from mxrepro.checkpoint.file import IMAGE_HASH_BYTES
from mxrepro.dataset.imdb import IMDB
from mxrepro.utils.console import progress
from mxrepro.utils.parallel import prefetch
from mxrepro.utils.runtime import thread_count


def _hash_each(imdb: IMDB, hash_sample: Callable[[int], bytes]) -> list[bytes]:
    hashes = prefetch(hash_sample, range(len(imdb)), min(thread_count(), 8))
    return list(progress(hashes, "fingerprinting", len(imdb)))


def image_hash(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()[:IMAGE_HASH_BYTES]


def image_hashes(imdb: IMDB) -> list[bytes]:
    """Return the hash of each sample's input file. Nothing is decoded."""
    return _hash_each(imdb, lambda index: image_hash(imdb.source(index)))


def distinct_images(imdbs: Sequence[IMDB]) -> frozenset[bytes]:
    return frozenset().union(*map(image_hashes, imdbs))


def set_fingerprint(imdb: IMDB) -> str:
    """Return a hash of a set's ids, inputs and ground truth, which ignores their order."""

    def hash_sample(index: int) -> bytes:
        return hashlib.sha256(b"".join(_content(imdb[index]))).digest()

    return hashlib.sha256(b"".join(sorted(_hash_each(imdb, hash_sample)))).hexdigest()


def _content(value: object) -> Iterator[bytes]:
    """Yield all that a sample, or a part of one, holds, except for paths."""
    if is_dataclass(value):
        for field in fields(value):
            yield from _content(getattr(value, field.name))
    elif isinstance(value, np.ndarray):
        yield repr(value.shape).encode()
        yield repr(value.tolist()).encode() if value.dtype == object else value.tobytes()
    elif not isinstance(value, Path):
        yield repr(value).encode()
