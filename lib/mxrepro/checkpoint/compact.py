"""The compact form of a checkpoint, in which trained models are shipped: an `.npz` file.

A large kernel is stored in 8 bits, with a scale for each output channel under `scale:<key>`.
The other arrays and the record are stored as they are.
"""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from mxrepro.errors import WeightsError
from mxrepro.structures import Arrays
from mxrepro.utils.files import atomic_write
from mxrepro.utils.params_file import MAX_BYTES

SUFFIX = ".npz"
_SCALE = "scale:"
_LEVELS = 127
# The small layers are the first and the last ones, where rounding costs most and saves least.
_MIN_SIZE = 20_000


def write_compact(path: Path, arrays: Arrays) -> None:
    stored = {}
    for key, array in arrays.items():
        if array.ndim < 2 or array.size < _MIN_SIZE:
            stored[key] = array
            continue
        largest = np.abs(array).max(axis=tuple(range(1, array.ndim)), keepdims=True)
        scale = np.maximum(largest / _LEVELS, np.finfo(np.float32).tiny).astype(np.float32)
        stored[key] = np.round(array / scale).astype(np.int8)
        stored[_SCALE + key] = scale
    with atomic_write(path) as file:
        np.savez_compressed(file, **stored)


def read_compact(path: Path) -> Arrays:
    """Return the arrays, with the kernels as float32 again."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MAX_BYTES:,} bytes")
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored)
        if not all(isinstance(array, np.ndarray) for array in arrays.values()):
            raise ValueError("it holds other files than arrays")
        for key in [key for key in arrays if key.startswith(_SCALE)]:
            kernel = key.removeprefix(_SCALE)
            arrays[kernel] = arrays[kernel] * arrays.pop(key)
    except (zipfile.BadZipFile, zlib.error, ValueError, TypeError, KeyError, EOFError) as cause:
        raise WeightsError(
            f"{path}: cannot read the weights: {cause}; copy it again or use another file"
        ) from cause
    return arrays
