"""MXNet's `.params` format, read and written without MXNet.

MXNet's reader trusts the file: a changed byte loads silently, and a wrong length can
abort the process. It ignores the header's reserved word, so ours holds a checksum.
"""

import math
import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from mxrepro.errors import WeightsError
from mxrepro.structures import Arrays
from mxrepro.utils.files import MEGABYTE, StrPath, atomic_write, read_bytes

MAX_BYTES = 4096 * MEGABYTE
_MAX_ARRAYS = 100_000
_MAX_RANK = 8
_HEADER = struct.Struct("<Q4sI")  # List marker, then the reserved word: our tag and CRC-32.
_LIST_MARKER = 0x112
_TAG = b"CRC1"
_V1 = 0xF993FAC8
_V2 = 0xF993FAC9
_V3 = 0xF993FACA
_DTYPES = [np.dtype(code) for code in ("<f4", "<f8", "<f2", "u1", "<i4", "i1", "<i8")]


class _Cursor:
    """Walks a file's bytes. Raises ValueError, with the reason, at anything amiss."""

    def __init__(self, content: memoryview) -> None:
        self.rest = content

    def take(self, size: int) -> memoryview:
        if size > len(self.rest):
            raise ValueError("it is cut short")
        taken = self.rest[:size]
        self.rest = self.rest[size:]
        return taken

    def numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def count(self) -> int:
        (count,) = self.numbers("Q")
        if count > _MAX_ARRAYS:
            raise ValueError(f"it claims {count} arrays")
        return count

    def array(self) -> np.ndarray:
        (first,) = self.numbers("I")
        if first in (_V2, _V3) and self.numbers("i") != (0,):
            raise ValueError("it holds a sparse array")
        # MXNet 0.9.5 has no marker: an array starts with its rank.
        marked = first in (_V1, _V2, _V3)
        rank = self.numbers("I")[0] if marked else first
        if not 0 < rank <= _MAX_RANK:
            raise ValueError(f"it claims an array of rank {rank}")
        shape = self.numbers(f"{rank}{'Q' if marked else 'I'}")
        _, _, code = self.numbers("iiI")
        if code >= len(_DTYPES):
            raise ValueError(f"it holds the unknown element type {code}")
        data = self.take(math.prod(shape) * _DTYPES[code].itemsize)
        return np.frombuffer(data, _DTYPES[code]).reshape(shape).copy()

    def name(self) -> str:
        return str(self.take(self.numbers("Q")[0]), "utf-8")


def read_params(path: StrPath, content: bytes = b"") -> Arrays:
    """Return the named arrays of a file written by any MXNet from 0.9.5 on, or its `content`."""
    cursor = _Cursor(memoryview(content or read_bytes(path, MAX_BYTES, WeightsError)))
    try:
        marker, tag, checksum = _HEADER.unpack(cursor.take(_HEADER.size))
        if marker != _LIST_MARKER:
            raise ValueError("it does not start like a .params file")
        body = cursor.rest
        arrays = [cursor.array() for _ in range(cursor.count())]
        names = [cursor.name() for _ in range(cursor.count())]
        if len(names) != len(arrays):
            raise ValueError("its arrays have no names")
        if (tag, checksum) != (bytes(4), 0) and (tag, checksum) != (_TAG, zlib.crc32(body)):
            raise ValueError("its checksum is wrong")
    except ValueError as cause:
        raise WeightsError(
            f"{path}: cannot read the weights: {cause}; copy it again or use another file"
        ) from cause
    return dict(zip(names, arrays, strict=True))


def _body(arrays: Mapping[str, np.ndarray]) -> Iterator[bytes]:
    yield struct.pack("<Q", len(arrays))
    for array in arrays.values():
        layout = f"<IiI{array.ndim}qiii"
        yield struct.pack(
            layout, _V2, 0, array.ndim, *array.shape, 1, 0, _DTYPES.index(array.dtype)
        )
        yield array.tobytes()
    yield struct.pack("<Q", len(arrays))
    for name in arrays:
        yield struct.pack("<Q", len(name.encode())) + name.encode()


def write_params(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write a checksummed file that `mx.nd.load` reads, atomically."""
    with atomic_write(path) as file:
        file.seek(_HEADER.size)
        checksum = 0
        for chunk in _body(arrays):
            checksum = zlib.crc32(chunk, checksum)
            file.write(chunk)
        file.seek(0)
        file.write(_HEADER.pack(_LIST_MARKER, _TAG, checksum))
