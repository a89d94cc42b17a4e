"""The checkpoint format: a `.params` file with one more array, which describes the others."""

import base64
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from easydict import EasyDict

from mxrepro.checkpoint import compact
from mxrepro.errors import WeightsError
from mxrepro.structures import Arrays, Shapes
from mxrepro.utils.params_file import read_params, write_params
from mxrepro.utils.private_paths import without_private_paths

FORMAT_VERSION = 1
RECORD_KEY = "aux:mxrepro_record"
# With 100,000 training and 10,000 test images, two match by chance once in 280,000 data sets.
IMAGE_HASH_BYTES = 6

T = TypeVar("T")


def _pack(hashes: frozenset[bytes]) -> str:
    return base64.b64encode(b"".join(sorted(hashes))).decode()


def _unpack(text: str) -> frozenset[bytes]:
    packed = base64.b64decode(text)
    starts = range(0, len(packed), IMAGE_HASH_BYTES)
    return frozenset(packed[start : start + IMAGE_HASH_BYTES] for start in starts)


@dataclass(frozen=True)
class TrainingData:
    """The images that weights were trained on, as hashes of their files' content.

    `current` is the run's training set. `earlier` holds the others: those of the checkpoint that
    the run was fine-tuned from, and those that were removed when it resumed. `changed` counts
    the images that were added or removed when it resumed.
    """

    current: frozenset[bytes]
    earlier: frozenset[bytes] = frozenset()
    changed: int = 0

    @property
    def seen(self) -> frozenset[bytes]:
        return self.current | self.earlier


@dataclass(frozen=True)
class Record:
    """How weights were made: by `epoch` whole epochs and `batch` more updates.

    `updates_per_epoch` is 0 for the weights of another program. An export may run with other
    `settings` than it was trained with, and then has the old values in `trained_with`.
    `threshold` is the default score threshold of `predict`, if training has chosen one.
    """

    classes: list[str]
    settings: dict[str, Any]
    epoch: int
    batch: int
    updates_per_epoch: int
    training_data: TrainingData | None = None
    trained_with: dict[str, Any] = field(default_factory=dict)
    threshold: float | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the fields as files store them, with no path of this machine."""
        fields = dict(vars(self))
        fields["settings"] = without_private_paths(self.settings)
        if self.training_data:
            fields["training_data"] = {
                "current": _pack(self.training_data.current),
                "earlier": _pack(self.training_data.earlier),
                "changed": self.training_data.changed,
            }
        return fields

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Record":
        """Undo `to_json`. Files of version 0.2.0 lack the last three fields."""
        training_data = None
        if stored := fields.get("training_data"):
            training_data = TrainingData(
                _unpack(stored["current"]), _unpack(stored["earlier"]), int(stored["changed"])
            )
        return cls(
            fields["classes"],
            fields["settings"],
            fields["epoch"],
            fields["batch"],
            fields["updates_per_epoch"],
            training_data,
            dict(fields.get("trained_with", {})),
            None if fields.get("threshold") is None else float(fields["threshold"]),
        )


class StoredModel(Protocol):
    """What a checkpoint and an export have in common."""

    @property
    def path(self) -> Path: ...

    @property
    def record(self) -> Record | None: ...

    def fingerprint(self) -> str:
        """Return a text that tells these weights from others, wherever their file lies."""


@dataclass(frozen=True)
class Checkpoint:
    """`arrays` keeps the file's `arg:` and `aux:` keys. Other programs' files have no record."""

    path: Path
    arrays: Arrays
    record: Record | None

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for array in self.arrays.values():
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def adopted(path: Path, arrays: Arrays, cfg: EasyDict) -> Checkpoint:
    """Return another program's weights, under our names, with `cfg` as their settings."""
    settings = json.loads(json.dumps(cfg))
    return Checkpoint(path, arrays, Record(cfg.dataset.classes, settings, 0, 0, 0))


def write_checkpoint(path: Path, arrays: Arrays, record: Record) -> None:
    """Write a `.params` file, or the compact form if `path` has its ending."""
    text = json.dumps({"format": FORMAT_VERSION, **record.to_json()})
    write = compact.write_compact if path.suffix.lower() == compact.SUFFIX else write_params
    write(path, {**arrays, RECORD_KEY: np.frombuffer(text.encode(), np.uint8)})


def read_checkpoint(path: Path) -> Checkpoint:
    read = compact.read_compact if path.suffix.lower() == compact.SUFFIX else read_params
    arrays = read(path)
    if RECORD_KEY not in arrays:
        return Checkpoint(path, arrays, None)
    try:
        fields = json.loads(arrays.pop(RECORD_KEY).tobytes())
        version = fields["format"]
        if version != FORMAT_VERSION:
            raise WeightsError(f"{path}: has checkpoint format {version!r:.20}; upgrade mxrepro")
        return Checkpoint(path, arrays, Record.from_json(fields))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as cause:
        raise WeightsError(f"{path}: its {RECORD_KEY} is damaged; use another file") from cause


def with_test_arrays(arrays: Mapping[str, T]) -> dict[str, T]:
    """Put each `<name>_test` array in the place of `<name>`."""
    tested = {k.removesuffix("_test"): v for k, v in arrays.items() if k.endswith("_test")}
    return {**without_test_arrays(arrays), **tested}


def without_test_arrays(arrays: Mapping[str, T]) -> dict[str, T]:
    return {key: value for key, value in arrays.items() if not key.endswith("_test")}


def fit_arrays(arrays: Arrays, shapes: Shapes, source: object) -> Arrays:
    """Return `arrays` as float32, if they are finite and exactly those of `shapes`."""
    fix = "use the recipe that these weights were made for"
    for key, shape in shapes.items():
        if key not in arrays:
            raise WeightsError(f"{source}: has no parameter {key}; {fix}")
        if arrays[key].shape != shape:
            raise WeightsError(
                f"{source}: {key} has shape {arrays[key].shape}, the network needs {shape}; {fix}"
            )
        if not np.isfinite(arrays[key]).all():
            raise WeightsError(f"{source}: {key} holds NaN or infinity; use an earlier checkpoint")
    extra = [key for key in arrays if key not in shapes]
    if extra:
        raise WeightsError(f"{source}: the network has no parameter {extra[0]}; {fix}")
    return {key: arrays[key].astype(np.float32, copy=False) for key in shapes}
