"""The file in which `test` keeps its findings, so that runs can be compared later."""

import json
import zlib
from pathlib import Path, PurePath
from typing import Any, TypedDict

from mxrepro.errors import DataError
from mxrepro.structures import Scores
from mxrepro.utils.files import MEGABYTE, read_bytes, write_text
from mxrepro.utils.private_paths import without_folders, without_private_paths

FORMAT_VERSION = 1
FINDINGS_FILE = "findings.json"

Curves = dict[str, list[list[float]]]  # By title: all x, then all y.


class Findings(TypedDict):
    """All that the page shows of one run. None of it holds a path of this machine."""

    name: str
    checkpoint: str
    fingerprint: str  # Of the weights.
    test_fingerprint: str  # Of the test's data and settings.
    settings: dict[str, Any]
    trained_with: dict[str, Any]  # The settings that had other values in training.
    training_images: dict[str, int] | None
    versions: dict[str, str]
    training: Curves
    reason: str  # Why there are no scores.
    note: str
    set: str
    samples: int
    coverage: dict[str, int | None] | None
    scores: Scores
    published: dict[str, Any] | None
    protocol: str
    curves: Curves
    tables: list[dict[str, Any]]
    best: list[dict[str, Any]]
    worst: list[dict[str, Any]]
    method: dict[str, Any] | None


def _checksum(findings: Findings) -> int:
    return zlib.crc32(json.dumps(findings).encode())


def write_findings(folder: Path, findings: Findings) -> None:
    whole = {"format": FORMAT_VERSION, "crc32": _checksum(findings), "findings": findings}
    write_text(folder / FINDINGS_FILE, json.dumps(whole) + "\n")


def read_findings(path: Path) -> Findings:
    try:
        whole = json.loads(read_bytes(path, 256 * MEGABYTE))
        version = whole["format"]
        if version != FORMAT_VERSION:
            raise DataError(f"{path}: has findings format {version!r:.20}; upgrade mxrepro")
        findings = whole["findings"]
        if whole["crc32"] != _checksum(findings):
            raise ValueError("checksum")
        return findings if "coverage" in findings else _upgraded(findings)
    except (ValueError, TypeError, KeyError, RecursionError) as cause:
        raise DataError(f"{path}: is damaged; remove it, or test again") from cause


def _upgraded(findings: Findings) -> Findings:
    """Version 0.2.0 lacked some fields, and stored whole paths."""
    test_set = findings["set"]
    training = {}
    for title, curve in findings["training"].items():
        score, separator, image_set = title.partition(" on ")
        training[score + separator + without_folders(image_set)] = curve
    return findings | {
        "checkpoint": PurePath(findings["checkpoint"]).name,
        "test_fingerprint": "",
        "settings": without_private_paths(findings["settings"]),
        "trained_with": {},
        "training_images": None,
        "training": training,
        "reason": findings["reason"].replace(test_set, without_folders(test_set)),
        "note": "",
        "set": without_folders(test_set),
        "coverage": None,
    }
