"""An export's folder: the network's files, and `export.json`, which describes them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mxrepro.checkpoint.file import Record
from mxrepro.checkpoint.run_folder import EXPORT_FILE
from mxrepro.errors import WeightsError
from mxrepro.utils.files import MEGABYTE, read_bytes, write_text

FORMAT_VERSION = 1
MANIFEST = EXPORT_FILE
# By kind: the graph, and the weights unless they are in it.
FILES = {"onnx": ("model.onnx",), "mxnet": ("model-symbol.json", "model-0000.params")}
MAX_BYTES = 2047 * MEGABYTE  # The most that one ONNX file holds.
MAX_MANIFEST_BYTES = 128 * MEGABYTE  # Each training image takes 8 bytes.


@dataclass(frozen=True)
class Export:
    """An export in the folder `path`. `checksums` has the SHA-256 of each of its files."""

    path: Path
    record: Record
    kind: str
    outputs: list[str]
    checksums: dict[str, str]

    def fingerprint(self) -> str:
        return "".join(self.checksums.values())

    def content(self, name: str) -> bytes:
        """Return one of its files. A damaged graph could crash the library that reads it."""
        content = read_bytes(self.path / name, MAX_BYTES, WeightsError)
        if hashlib.sha256(content).hexdigest() != self.checksums[name]:
            raise WeightsError(
                f"{self.path / name}: is not the file that was exported; copy or export it again"
            )
        return content


def write_manifest(folder: Path, kind: str, record: Record, about: Mapping[str, object]) -> None:
    """`about` holds the names of the `outputs`, and whatever else other programs need."""
    checksums = {
        name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in FILES[kind]
    }
    fields = {"format": FORMAT_VERSION, "kind": kind, "sha256": checksums, **about}
    write_text(folder / MANIFEST, json.dumps(fields | record.to_json(), indent=1) + "\n")


def read_export(folder: Path) -> Export:
    try:
        fields = json.loads(read_bytes(folder / MANIFEST, MAX_MANIFEST_BYTES, WeightsError))
        version = fields["format"]
        if version != FORMAT_VERSION:
            raise WeightsError(f"{folder}: has export format {version!r:.20}; upgrade mxrepro")
        record = Record.from_json(fields)
        if not isinstance(record.settings["symbol"], str):
            raise TypeError("symbol")
        checksums = {name: fields["sha256"][name] for name in FILES[fields["kind"]]}
        return Export(folder, record, fields["kind"], list(fields["outputs"]), checksums)
    except (ValueError, TypeError, KeyError, RecursionError) as cause:
        raise WeightsError(f"{folder / MANIFEST}: is damaged; copy or export it again") from cause


def find_export(path: Path) -> Export | None:
    """Return the export, if `path` is its folder or one of its files."""
    folder = path.parent if path.name in (MANIFEST, *FILES["onnx"], *FILES["mxnet"]) else path
    if (folder / MANIFEST).exists():
        return read_export(folder)
    if path.suffix.lower() == ".onnx" or (path / FILES["onnx"][0]).exists():
        raise WeightsError(f"{path}: has no {MANIFEST} with it; give the whole export's folder")
    return None
