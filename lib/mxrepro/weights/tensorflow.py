"""TensorFlow's checkpoint bundles, read without TensorFlow.

`<prefix>.index` is a LevelDB table from each variable's name to a protobuf message, which
places the tensor in one of the `<prefix>.data-*` files.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mxrepro.errors import WeightsError
from mxrepro.structures import Arrays
from mxrepro.utils import jit
from mxrepro.utils.files import MEGABYTE, read_bytes
from mxrepro.utils.params_file import MAX_BYTES

MAX_INDEX_BYTES = 16 * MEGABYTE
_MAX_NAME = 1024
_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER = 48
_DTYPES = {1: "<f4", 2: "<f8", 3: "<i4", 9: "<i8"}
_PART = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")


def locate(path: Path) -> Path | None:
    """Return the `.index` file that a prefix, one of its files or their folder stands for."""
    if not path.is_dir():
        index = Path(_PART.sub("", str(path)) + ".index")
        return index if index.is_file() or _PART.search(path.name) else None
    indexes = sorted(path.glob("*.index"))
    if len(indexes) > 1 and (path / "checkpoint").is_file():
        # It names the newest, often by a path on the machine that trained it.
        text = read_bytes(path / "checkpoint", MEGABYTE, WeightsError).decode(errors="replace")
        newest = re.search(r'model_checkpoint_path: *"(?:[^"]*[/\\])?([^"]*)"', text)
        indexes = [index for index in indexes if newest and index.stem == newest[1]] or indexes
    if len(indexes) > 1:
        raise WeightsError(f"{path}: holds {indexes[0].name} and {indexes[1].name}; give one")
    return indexes[0] if indexes else None


@jit.kernel()
def _crc32c(data: np.ndarray) -> int:
    table = np.arange(256)
    for _ in range(8):
        table = (table >> 1) ^ (table & 1) * 0x82F63B78
    crc = 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 255] ^ (crc >> 8)
    return crc ^ 0xFFFFFFFF


def masked_crc(data: bytes | memoryview) -> int:
    """Return the checksum that LevelDB and TensorFlow store."""
    crc = _crc32c(np.frombuffer(data, np.uint8))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class _Bytes:
    """Walks bytes. Raises ValueError at their end."""

    def __init__(self, content: bytes | memoryview) -> None:
        self.rest = memoryview(content)

    def take(self, size: int) -> memoryview:
        if size > len(self.rest):
            raise ValueError("it is cut short")
        taken = self.rest[:size]
        self.rest = self.rest[size:]
        return taken

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.take(1)[0]
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError("it holds an endless number")


def _entries(table: bytes, handle: _Bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the keys and values of the block whose offset and size come next in `handle`."""
    offset = handle.varint()
    size = handle.varint()
    block = _Bytes(memoryview(table)[offset:]).take(size + 5)
    if masked_crc(block[:-4]) != int.from_bytes(block[-4:], "little"):
        raise ValueError("the checksum of its index is wrong")
    if block[size]:
        raise ValueError("its index is compressed")
    restarts = int.from_bytes(block[size - 4 : size], "little")
    cursor = _Bytes(block[: max(size - 4 * restarts - 4, 0)])
    key = b""
    while cursor.rest:
        shared = cursor.varint()
        new = cursor.varint()
        length = cursor.varint()
        key = (key[:shared] + cursor.take(new))[:_MAX_NAME]
        yield key, cursor.take(length)


def _message(content: memoryview) -> tuple[dict[int, int], list[tuple[int, memoryview]]]:
    """Return a protobuf message's numbers by field, and its inner messages with their fields."""
    cursor = _Bytes(content)
    numbers = {}
    inner = []
    while cursor.rest:
        field, wire = divmod(cursor.varint(), 8)
        if wire == 2:
            inner.append((field, cursor.take(cursor.varint())))
        elif wire == 0:
            numbers[field] = cursor.varint()
        else:
            numbers[field] = int.from_bytes(cursor.take(4 if wire == 5 else 8), "little")
    return numbers, inner


def _tensor(name: str, entry: memoryview, shards: list[bytes]) -> np.ndarray | None:
    numbers, inner = _message(entry)
    kind, shard, offset, size, checksum = (numbers.get(field, 0) for field in (1, 3, 4, 5, 6))
    if kind not in _DTYPES:
        return None
    sides = (side for field, shape in inner if field == 2 for _, side in _message(shape)[1])
    shape = [_message(side)[0].get(1, 0) for side in sides]
    if shard >= len(shards) or size != math.prod(shape) * np.dtype(_DTYPES[kind]).itemsize:
        raise ValueError(f"{name} is not stored whole")
    data = _Bytes(memoryview(shards[shard])[offset:]).take(size)
    if masked_crc(data) != checksum:
        raise ValueError(f"the checksum of {name} is wrong")
    return np.frombuffer(data, _DTYPES[kind]).reshape(shape)


def read_bundle(index: Path) -> Arrays:
    """Return the numeric variables by name, in TensorFlow's own layouts."""
    table = read_bytes(index, MAX_INDEX_BYTES, WeightsError)
    try:
        if not table.endswith(_MAGIC):
            raise ValueError("it does not end like a checkpoint's index")
        footer = _Bytes(table[-_FOOTER:])
        footer.varint(), footer.varint()
        blocks = dict.fromkeys(bytes(handle) for _, handle in _entries(table, footer))
        entries = {k: v for handle in blocks for k, v in _entries(table, _Bytes(handle))}
        count = _message(entries.pop(b"", memoryview(b"")))[0].get(1, 1)
        names = (f"{index.stem}.data-{shard:05d}-of-{count:05d}" for shard in range(count))
        shards = [read_bytes(index.with_name(name), MAX_BYTES, WeightsError) for name in names]
        tensors = {k.decode(): _tensor(k.decode(), entry, shards) for k, entry in entries.items()}
    except ValueError as cause:
        raise WeightsError(
            f"{index}: cannot read the checkpoint: {cause}; copy its .index and .data files again"
        ) from cause
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}
