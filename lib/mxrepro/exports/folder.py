"""An export's folder: the network's files, and `export.json`, which describes them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mxrepro.checkpoint.file import Record
from mxrepro.checkpoint.run_folder import EXPORT_FILE
from mxrepro.errors import ConfigError, WeightsError
from mxrepro.exports.variant import PLAIN, Variant
from mxrepro.utils.files import MEGABYTE, read_bytes, write_text

# Releases that know only the first format would misread a file with a `Variant`.
PLAIN_FORMAT = 1
VARIANT_FORMAT = 2
MANIFEST = EXPORT_FILE
# By kind: the graph, and the weights unless they are in it.
FILES = {"onnx": ("model.onnx",), "mxnet": ("model-symbol.json", "model-0000.params")}
MAX_BYTES = 2047 * MEGABYTE  # The most that one ONNX file holds.
MAX_MANIFEST_BYTES = 128 * MEGABYTE  # Each training image takes 8 bytes.


@dataclass(frozen=True)
class Export:
    """An export in the folder `path`. `checksums` has the SHA-256 of each of its files.

    `fixed_settings` has, by dotted key, the settings that its `variant` put into the file.
    """

    path: Path
    record: Record
    kind: str
    outputs: list[str]
    checksums: dict[str, str]
    variant: Variant
    fixed_settings: dict[str, Any]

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


def write_manifest(
    folder: Path, kind: str, record: Record, about: Mapping[str, object], variant: Variant = PLAIN
) -> None:
    """`about` holds the names of the `outputs`, a variant's `fixed_settings`, and whatever else
    other programs need.
    """
    checksums = {
        name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in FILES[kind]
    }
    fields = {"format": PLAIN_FORMAT, "kind": kind, "sha256": checksums, **about}
    if variant != PLAIN:
        fields |= {"format": VARIANT_FORMAT, "variant": asdict(variant)}
    write_text(folder / MANIFEST, json.dumps(fields | record.to_json(), indent=1) + "\n")


def read_export(folder: Path) -> Export:
    try:
        fields = json.loads(read_bytes(folder / MANIFEST, MAX_MANIFEST_BYTES, WeightsError))
        version = fields["format"]
        if version not in (PLAIN_FORMAT, VARIANT_FORMAT):
            raise WeightsError(f"{folder}: has export format {version!r:.20}; upgrade mxrepro")
        record = Record.from_json(fields)
        if not isinstance(record.settings["symbol"], str):
            raise TypeError("symbol")
        checksums = {name: fields["sha256"][name] for name in FILES[fields["kind"]]}
        variant = PLAIN
        fixed_settings = {}
        if version == VARIANT_FORMAT:
            variant = Variant.checked(**fields["variant"])
            fixed_settings = dict(fields["fixed_settings"])
        outputs = list(fields["outputs"])
        return Export(folder, record, fields["kind"], outputs, checksums, variant, fixed_settings)
    except (ValueError, TypeError, KeyError, RecursionError, ConfigError) as cause:
        raise WeightsError(f"{folder / MANIFEST}: is damaged; copy or export it again") from cause


def find_export(path: Path) -> Export | None:
    """Return the export, if `path` is its folder or one of its files."""
    folder = path.parent if path.name in (MANIFEST, *FILES["onnx"], *FILES["mxnet"]) else path
    if (folder / MANIFEST).exists():
        return read_export(folder)
    if path.suffix.lower() == ".onnx" or (path / FILES["onnx"][0]).exists():
        raise WeightsError(f"{path}: has no {MANIFEST} with it; give the whole export's folder")
    return None
