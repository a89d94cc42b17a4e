"""Darknet's `.weights` files: a short header, and then bare float32 values in the cfg's order."""

import re
import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mxrepro.errors import WeightsError
from mxrepro.utils.files import atomic_write, open_regular, read_bytes
from mxrepro.utils.params_file import MAX_BYTES

# The key under which a `Checkpoint` holds the values, until a cfg file gives them shapes.
FLOATS = "darknet floats"


def is_weights(path: Path) -> bool:
    """Tell by the name: `x.weights`, `x.backup`, or a backbone such as `darknet53.conv.74`."""
    return bool(re.search(r"\.(weights|backup|conv\.\d+)$", path.name.lower()))


def is_from_fork(path: Path) -> bool:
    """Tell by the header's version: AlexeyAB's Darknet writes 0.2.5, and the original 0.2.0."""
    with open_regular(path, WeightsError) as file:
        return file.read(12) == struct.pack("<iii", 0, 2, 5)


def read_floats(path: Path) -> np.ndarray:
    """Return all the values after the header, as one flat array."""
    content = read_bytes(path, MAX_BYTES, WeightsError)
    major, minor = struct.unpack("<II", content[:8].ljust(8))
    # The header ends with the count of images seen, which has 64 bits from version 0.2 on.
    start = 20 if 10 * major + minor >= 2 else 16
    if len(content) < start or len(content) % 4 or max(major, minor) >= 1000:
        raise WeightsError(
            f"{path}: its {len(content):,} bytes are cut short, or are not Darknet weights; "
            "download it again"
        )
    return np.frombuffer(content, "<f4", offset=start)


def write_floats(path: Path, arrays: Iterable[np.ndarray]) -> None:
    with atomic_write(path) as file:
        file.write(struct.pack("<iiiq", 0, 2, 0, 0))
        for array in arrays:
            file.write(array.astype("<f4").tobytes())
