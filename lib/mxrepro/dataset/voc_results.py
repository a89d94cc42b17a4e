"""VOC results files: one for each class, with rows of id, score and four 1-based corners."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mxrepro.errors import DataError
from mxrepro.utils.files import MEGABYTE, StrPath, file_name, files_under, read_lines, write_text
from mxrepro.utils.names import class_key

MAX_BYTES = 1024 * MEGABYTE
_MAX_ROW = 1024
_COLUMNS = "id, score, xmin, ymin, xmax, ymax"


class Detections(NamedTuple):
    """One class's detections: (N,) picture numbers, (N,) scores and (N, 4) 0-based boxes."""

    pictures: np.ndarray
    scores: np.ndarray
    xyxy: np.ndarray


def results_name(list_name: str, class_name: str) -> str:
    return file_name(f"comp4_det_{list_name}_{class_name}.txt")


def write_results(path: Path, rows_by_id: Iterable[tuple[str, np.ndarray]]) -> None:
    """Write each picture's (N, 5) rows of 0-based box and score."""
    # Parity (DCN lib/dataset/pascal_voc.py): scoring sees these rounded values.
    lines = (
        f"{identifier} {score:.3f} {x1 + 1:.1f} {y1 + 1:.1f} {x2 + 1:.1f} {y2 + 1:.1f}\n"
        for identifier, rows in rows_by_id
        for x1, y1, x2, y2, score in rows
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, "".join(lines))


def _split(line: str) -> tuple[str, list[float]] | None:
    """Return a row's id and five numbers, if spaces, tabs, semicolons or commas part them."""
    for separator in (None, ";", ","):
        first, *rest = line.rstrip(",;").rsplit(separator, 5)
        # Beside another separator, a comma within a field is a decimal comma.
        fields = (re.sub(r"(?<=\d),(?=\d)", ".", field).strip(' "') for field in rest)
        try:
            values = [float(field) for field in fields]
        except ValueError:
            continue
        if len(values) == 5:
            return first.strip().strip('"'), values
    return None


def read_results(path: StrPath, numbers: Mapping[str, int]) -> Detections:
    """Read a results file. `numbers` gives each id's place in the set."""
    pictures, rows = [], []
    for position, (number, line) in enumerate(read_lines(path, MAX_BYTES)):
        row = _split(line[:_MAX_ROW])
        if row is None and (
            line.startswith("#") or (position == 0 and not re.search(r"\d\W+\d", line))
        ):
            continue  # A comment or a title.
        where = f"{path}, line {number}"
        if row is None or not all(abs(value) < 1e15 for value in row[1]):
            raise DataError(f"{where}: cannot read {line!r:.80}; a row is {_COLUMNS}")
        identifier = row[0] if row[0] in numbers else Path(row[0]).stem
        if identifier not in numbers:
            raise DataError(
                f"{where}: {row[0]!r:.80} is not in the image set; score against the set that "
                "these results are for"
            )
        pictures.append(numbers[identifier])
        rows.append(row[1])
    table = np.array(rows).reshape(-1, 5)
    # A detector may cross the corners of a tiny box, but x, y, w, h rows do so all the time.
    crossed = (table[:, 3:] < table[:, 1:3] - 1).any(axis=1)
    if crossed.sum() > max(len(table) / 10, 1):
        raise DataError(
            f"{path}: {crossed.sum()} of {len(table)} boxes are reversed; a row is {_COLUMNS}"
        )
    return Detections(np.array(pictures, int), table[:, 0], table[:, 1:] - 1)


def find_results(folder: Path, list_name: str, classes: Iterable[str]) -> dict[str, Path]:
    """Return the file below `folder` that is named `<class>.txt` or `..._<class>.txt`, by class."""
    endings = {name: class_key(f"_{file_name(f'_{name}')[1:]}.txt") for name in classes}
    found: dict[str, list[Path]] = {}
    for path in files_under(folder):
        key = class_key(f"_{path.name}")
        if names := [name for name, ending in endings.items() if key.endswith(ending)]:
            # The file of hot_dog is not dog's.
            found.setdefault(max(names, key=len), []).append(path)
    chosen = {}
    for name, paths in found.items():
        paths = [p for p in paths if f"_{list_name}_" in p.name] or paths
        if len(paths) > 1:
            raise DataError(
                f"{paths[0]} and {paths[1]} are both for {name!r}; give a folder with one"
            )
        chosen[name] = paths[0]
    if not chosen:
        example = results_name(list_name, next(iter(endings), "<class>"))
        raise DataError(f"{folder}: holds no results files; they have names like {example}")
    return chosen
