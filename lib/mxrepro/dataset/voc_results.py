"""VOC results files: one for each class, with rows of id, score and four 1-based corners."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from mxrepro.dataset.file_stems import without_ending
from mxrepro.dataset.rows import TextFile, split_off_text, to_numbers
from mxrepro.errors import DataError
from mxrepro.evaluation.voc import Detections
from mxrepro.utils.files import MEGABYTE, StrPath, file_name, files_under, write_text
from mxrepro.utils.names import ClassNumbers

MAX_BYTES = 1024 * MEGABYTE
_MAX_ROW = 1024
_COLUMNS = "id, score, xmin, ymin, xmax, ymax"


def results_name(list_name: str, class_name: str) -> str:
    return file_name(f"comp4_det_{list_name}_{class_name}.txt")


def write_results(path: Path, rows_by_id: Iterable[tuple[str, np.ndarray]]) -> None:
    """Write each image's (N, 5) rows of 0-based box and score."""
    # Parity (DCN lib/dataset/pascal_voc.py): scoring sees these rounded values.
    lines = (
        f"{identifier} {score:.3f} {x1 + 1:.1f} {y1 + 1:.1f} {x2 + 1:.1f} {y2 + 1:.1f}\n"
        for identifier, rows in rows_by_id
        for x1, y1, x2, y2, score in rows
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, "".join(lines))


def read_results(path: StrPath, numbers: Mapping[str, int]) -> Detections:
    """Read a results file. `numbers` gives each id's place in the set."""
    images = []
    rows = []
    for row in TextFile.read(Path(path), MAX_BYTES).rows():
        fields, text, _ = split_off_text(row.text[:_MAX_ROW], 5, text_first=True) or ([], "", None)
        values = to_numbers(fields)
        if not values:
            raise row.unreadable(f"a row is {_COLUMNS}")
        written = text.strip('"')
        name = written if written in numbers else without_ending(Path(written).name)
        if name not in numbers:
            raise DataError(
                f"{row.where}: {written!r:.80} is not in the image set; score against the set "
                "that these results are for"
            )
        images.append(numbers[name])
        rows.append(values)
    table = np.array(rows).reshape(-1, 5)
    # A detector may cross the corners of a tiny box, but x, y, w, h rows do so all the time.
    crossed = (table[:, 3:] < table[:, 1:3] - 1).any(axis=1)
    if crossed.sum() > max(len(table) / 10, 1):
        raise DataError(
            f"{path}: {crossed.sum()} of {len(table)} boxes are reversed; a row is {_COLUMNS}"
        )
    return Detections(np.array(images, int), table[:, 0], table[:, 1:] - 1)


def find_results(folder: Path, list_name: str, classes: Sequence[str]) -> dict[str, Path]:
    """Return the file below `folder` that is named `<class>.txt` or `..._<class>.txt`, by class."""
    numbers = ClassNumbers(enumerate(file_name(f"_{name}")[1:] for name in classes))
    found: dict[str, list[Path]] = {}
    for path in files_under(folder):
        words = path.stem.split("_") if path.suffix.lower() == ".txt" else []
        # The longest ending comes first, since the file of hot_dog is not dog's.
        endings = (numbers.get("_".join(words[start:])) for start in range(len(words)))
        number = next((number for number in endings if number is not None), None)
        if number is not None:
            found.setdefault(classes[number], []).append(path)
    chosen = {}
    for name, paths in found.items():
        paths = [p for p in paths if f"_{list_name}_" in p.name] or paths
        if len(paths) > 1:
            raise DataError(
                f"{paths[0]} and {paths[1]} are both for {name!r}; give a folder with one"
            )
        chosen[name] = paths[0]
    if not chosen:
        example = results_name(list_name, next(iter(classes), "<class>"))
        raise DataError(f"{folder}: holds no results files; they have names like {example}")
    return chosen
