"""ICDAR 2015 incidental scene text, and users' own sets in its format.

A row of its text files is x1,y1,...,x4,y4 and then a transcription or a confidence.
"""

import logging
import re
import zipfile
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from easydict import EasyDict

from mxrepro.dataset.folder_names import named_for_labels
from mxrepro.dataset.imdb import IMDB, Suspicion
from mxrepro.dataset.layout import Layout, Listing
from mxrepro.dataset.path_words import Folder, shared_start
from mxrepro.dataset.results_folder import keeping_users_files
from mxrepro.dataset.rows import (
    THOUSANDS,
    Row,
    TextFile,
    files_by_stem,
    split_off_text,
    text_files,
    to_numbers,
)
from mxrepro.dataset.splits import ROLES, folder_role
from mxrepro.errors import DataError
from mxrepro.evaluation.icdar import Counts, format_report, match, pool
from mxrepro.structures import Sample, Scores
from mxrepro.structures.text import Quads, Words
from mxrepro.utils.files import StrPath, atomic_write, file_name, replace_texts
from mxrepro.utils.image_file import read_header, read_image, verify_image

logger = logging.getLogger(__name__)

DONT_CARE = "###"
MAX_COORDINATE = 1_000_000
_COLUMNS = [f"{axis}{corner}" for corner in "1234" for axis in "xy"]
# With no leading zero, so that a transcription such as 36,000,000 is not taken for points.
_COORDINATE = re.compile(r"\s*-?(0|[1-9]\d*)(\.\d+)?\s*")
# ICDAR's multilingual sets put the script before the transcription, and RCTW a difficulty.
_SCRIPT = re.compile(r'\s*"?([A-Za-z]{3,}|[01])"?\s*')
# Labellers click a little past the edge of a word that the frame cuts.
_EDGE_SLACK = 2


class Word(NamedTuple):
    """`text` is what follows the eight numbers, without quotes or empty columns."""

    where: str
    corners: list[float]
    text: str


def _has_more_points(fields: list[str]) -> bool:
    """Tell whether a row goes on with two more points, or with one and a word."""
    count = len(list(takewhile(_COORDINATE.fullmatch, fields)))
    return count >= 4 or (count == 2 and len(fields) > 2 and bool(re.search(r"[^\d\s]", fields[2])))


def _word(row: Row) -> Word:
    parts = split_off_text(row.text, 8)
    if not parts:
        raise row.unreadable(f"start it with eight numbers, {','.join(_COLUMNS)}, in plain digits")
    numbers, text, separator = parts
    if _has_more_points(text.split(separator, 4)):
        raise DataError(
            f"{row.where}: {row.text!r:.80} has more than four corners; give four, and put a "
            "transcription that is a list of numbers in quotes"
        )
    # Semicolons come from locales in which a point, too, may mark thousands.
    for number in filter(THOUSANDS.fullmatch, numbers):
        if "," in number or separator == ";":
            raise DataError(
                f"{row.where}: {number!r} may mark thousands or decimals; write whole pixels, in "
                "digits alone"
            )
    corners = [float(number.replace(",", ".")) for number in numbers]
    farthest = max(corners, key=abs)
    if abs(farthest) > MAX_COORDINATE:
        raise DataError(f"{row.where}: {farthest:g} is beyond the limit of {MAX_COORDINATE:,}")
    text = text.rstrip(",;\t ")
    columns = text.split(separator, 1)
    if len(columns) == 2 and _SCRIPT.fullmatch(columns[0]) and columns[1].strip(' "') == DONT_CARE:
        text = DONT_CARE
    return Word(row.where, corners, text.strip('"').strip())


def _check_header(header: Row) -> None:
    names = [name.strip(' "#') for name in re.split(r"[,;\t]|(?<=\d) ", header.text.lower())]
    if set(_COLUMNS) <= set(names) and names[:8] != _COLUMNS:
        raise DataError(
            f"{header.where}: the columns are {header.text!r:.80}; start each row with "
            f"{','.join(_COLUMNS)}"
        )


def read_words(file: TextFile) -> list[Word]:
    return [_word(row) for row in file.rows(_check_header)]


def _quads_of(words: list[Word]) -> np.ndarray:
    return np.array([word.corners for word in words], float).reshape(-1, 4, 2)


def anticlockwise(quads: np.ndarray) -> np.ndarray:
    """Return the competition's test of (N, 4, 2) corners, in which y runs down."""
    x, y = quads.astype(float).transpose(2, 0, 1)
    return ((np.roll(x, -1, 1) - x) * (np.roll(y, -1, 1) + y)).sum(axis=1) > 0


def clockwise(quads: np.ndarray) -> np.ndarray:
    """Turn the anticlockwise quadrilaterals round, keeping their first corner."""
    return np.where(anticlockwise(quads)[:, None, None], quads[:, [0, 3, 2, 1]], quads)


def read_truth(file: TextFile) -> Words:
    words = read_words(file)
    ignored = np.array([word.text == DONT_CARE for word in words], bool)
    return Words(clockwise(_quads_of(words)).astype(np.float32), ignored)


def read_results(file: TextFile) -> np.ndarray:
    """Return (N, 4, 2) detections in the file's order, which decides ties."""
    words = read_words(file)
    quads = _quads_of(words)
    for index in np.flatnonzero(anticlockwise(quads)):
        corners = ",".join(f"{value:g}" for value in words[index].corners)
        raise DataError(
            f"{words[index].where}: the corners {corners} run anticlockwise, which the "
            "competition rejects; swap the second and the fourth"
        )
    return quads


def as_submitted(quads: np.ndarray) -> np.ndarray:
    """Return (N, 4, 2) corners as whole pixels, clockwise."""
    # Rounding comes first, since it can turn a thin quadrilateral over.
    whole = np.rint(np.reshape(quads, (-1, 4, 2))).clip(-MAX_COORDINATE, MAX_COORDINATE)
    return clockwise(whole.astype(np.int64))


def format_rows(quads: np.ndarray) -> str:
    """Return the text of a results file for (N, 4, 2) corners."""
    rows = as_submitted(quads).reshape(-1, 8).tolist()
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def count_files(truth: Path, results: Path) -> dict[str, Counts]:
    """Return the counts of each image that has ground truth, by its lower-case name."""
    words = files_by_stem(truth, "gt_")
    found = files_by_stem(results, "res_")
    for name, file in found.items():
        if name not in words:
            raise DataError(
                f"{file.source}: {truth} has no ground truth for this image; give that of the "
                "same set, or remove the file"
            )
    missing = [name for name in words if name not in found]
    if missing:
        message = "%d of %d images have no results file, such as %s, and count as no detections"
        logger.warning(message, len(missing), len(words), missing[0])
    nothing = np.empty((0, 4, 2))
    return {
        name: match(read_truth(file), read_results(found[name]) if name in found else nothing)
        for name, file in words.items()
    }


def score_files(truth: Path, results: Path) -> Scores:
    """Score a zip or folder of `res_*.txt` against one of `gt_*.txt`."""
    return pool(count_files(truth, results).values())


class IcdarLayout(Layout):
    """`ch4_test_images/img_1.jpg` has the id `test/img_1`. Ground truth may stay in a zip."""

    label_name = "ground-truth file"
    label_suffixes = frozenset({".txt", ".csv"})
    lists_have_names = False

    def sort_files(self, files: list[Path]) -> tuple[list[Path], list[Path]]:
        self._zipped: dict[Path, TextFile] = {}
        for path in files:
            is_truth = path.suffix.lower() == ".zip" and named_for_labels((path.stem,))
            if is_truth or (path == self.label_root and zipfile.is_zipfile(path)):
                self._zipped |= {Path(file.source): file for file in text_files(path)}
        return super().sort_files([*files, *self._zipped])

    def id_folder(self, folder: Folder) -> Folder:
        return tuple(ROLES.get(name.lower(), name) for name in super().id_folder(folder))

    def read(self, path: Path) -> TextFile:
        return self._zipped.get(path) or TextFile.read(path)

    def is_label(self, path: Path) -> bool:
        with suppress(DataError):  # The reader will say what is wrong with it.
            for row in islice(self.read(path).rows(), 20):
                parts = split_off_text(row.text, 8)
                # YOLO's outlines have as many numbers: a class, then fractions of the image's size.
                if parts and max(to_numbers(parts[0][1:]), default=0) > 2:
                    return True
        return path.name.lower().startswith("gt_")

    def _words(self, name: str) -> list[Word]:
        return read_words(self.read(self.label_file(name)))

    def classes_in(self, name: str) -> list[str]:
        return ["text" for word in self._words(name) if word.text != DONT_CARE]

    def refuse_lookalike(self) -> None:
        """DOTA's rows have four corners too, but then a class and perhaps a difficulty."""
        names = self.labelled_ids()[:200] if self.count_labelled() else []
        texts = [word.text for name in names for word in self._words(name)]
        uses = Counter(texts)
        with_difficulty = all(re.fullmatch(r"[^\s,\d][^\s,]*[\s,]+[012]", text) for text in uses)
        few_names = DONT_CARE not in uses and 1 < len(uses) <= len(texts) / 20
        named_as_icdar = all(self.labels[name][0].name.lower().startswith("gt_") for name in names)
        if texts and not named_as_icdar and (with_difficulty or few_names):
            raise DataError(
                f"{self.label_root}: its rows, which end as in {texts[0]!r:.40}, are oriented "
                "boxes with classes (DOTA's format), which no model here learns; export upright "
                "boxes, or if they are words, add --model pixellink"
            )

    @cached_property
    def ids_by_role(self) -> dict[str, list[str]]:
        """The ids in `val` and `test` folders. All others are under `train`."""
        # A folder such as `train_data` that wraps all the others counts only if they say nothing.
        start = shared_start(*self._input_stems)
        if not any(folder_role(folder[start:]) for folder in self._input_stems):
            start = 0
        by_role: dict[str, list[str]] = {}
        for name, folder in sorted(self.folders.items()):
            role = folder_role(folder[start:])
            by_role.setdefault(role if role in ("val", "test") else "train", []).append(name)
        return by_role

    def set_names(self) -> list[str]:
        return list(self.ids_by_role)

    def find_set(self, name: str) -> Listing:
        """The images outside a `val` or `test` folder are all in `train`."""
        ids = self.ids_by_role.get(ROLES.get(name.lower(), ""), [])
        if self.inputs.keys().isdisjoint(ids):
            return super().find_set(name)
        return Listing(self.root / name, ids, is_folder=True)


class Icdar2015(IMDB[Sample, Words, Quads]):
    """The set `image_set` of the data in `root`: train, val, test, a folder or a list."""

    layout_class = IcdarLayout
    layout: IcdarLayout

    def __init__(self, image_set: str, root: StrPath, label_path: StrPath = "") -> None:
        super().__init__(IcdarLayout(root, label_path), image_set, ["text"])
        self._truths: dict[str, Words] = {}

    @classmethod
    def from_config(cls, cfg: EasyDict, image_set: str) -> "Icdar2015":
        return cls(image_set, cfg.dataset.dataset_path, cfg.dataset.label_path)

    def __getitem__(self, index: int) -> Sample:
        return Sample(self.ids[index], read_image(self.source(index)), self.truth(index))

    def size(self, index: int) -> tuple[int, int]:
        return read_header(self.source(index)).upright_size

    def _text(self, index: int) -> TextFile:
        return self.layout.read(self.truth_file(index)) if self.labelled else TextFile("", "", b"")

    def truth(self, index: int) -> Words:
        if self.ids[index] not in self._truths:
            self._truths[self.ids[index]] = read_truth(self._text(index))
        return self._truths[self.ids[index]]

    def inspect(self, index: int) -> list[str]:
        verify_image(self.source(index))
        width, height = self.size(index)
        words = [word for word in read_words(self._text(index)) if word.text != DONT_CARE]
        quads = _quads_of(words)
        polygons = shapely.polygons(quads)
        flat = shapely.area(shapely.convex_hull(polygons)) < 1
        outside = (quads < -_EDGE_SLACK) | (quads > np.add((width, height), _EDGE_SLACK))
        simple = shapely.is_valid(polygons)
        partly_ignored = np.array([DONT_CARE in word.text for word in words])
        causes = {
            "the word covers less than a pixel": flat,
            "the word's sides cross; list its corners clockwise": ~simple & ~flat,
            "the corners run anticlockwise, and are turned round": simple & anticlockwise(quads),
            f"the word sticks out of the {width}×{height} image": outside.any(axis=(1, 2)),
            f"the word counts, since it is not exactly {DONT_CARE}": partly_ignored,
        }
        warnings = []
        for cause, which in causes.items():
            if which.any():
                more = f" and {which.sum() - 1} more" if which.sum() > 1 else ""
                warnings.append(f"{words[which.argmax()].where}{more}: {cause}")
        # A word that lies wholly outside was labelled on an image of another size.
        beyond = (quads.min(axis=1) > (width, height)).any()
        if beyond or (~simple & ~flat).sum() > len(words) / 2:
            return list(map(Suspicion, warnings))
        return warnings

    def remarks(self) -> list[str]:
        remarks = super().remarks()
        with suppress(DataError):  # `inspect` reports it, along with the errors of other files.
            if self.labelled and not self.classes_present():
                remarks.append(
                    f"{self.image_set}: has no word that is not {DONT_CARE}, so there is no text "
                    "to learn or to find"
                )
        return remarks

    def classes_present(self) -> set[str]:
        truths = map(self.truth, range(len(self)))
        return set() if all(truth.ignored.all() for truth in truths) else {"text"}

    def describe(self, indices: Iterable[int]) -> str:
        truths = [self.truth(index) for index in indices]
        cared = [truth.quads[~truth.ignored] for truth in truths]
        words = sum(map(len, cared))
        empty = sum(not len(quads) for quads in cared)
        ignored = sum(truth.ignored.sum() for truth in truths)
        lines = [
            f"{self.image_set}: {len(cared)} images, {empty} with no word; {words} words, and "
            f"{ignored} ignored as {DONT_CARE}"
        ]
        if words:
            quads = np.concatenate(cared)
            edges = np.linalg.norm(quads - np.roll(quads, 1, axis=1), axis=2)
            sides = np.sort(edges[:, :2] + edges[:, 2:], axis=1).T / 2
            for name, lengths in zip(("shorter", "longer"), sides, strict=True):
                low, middle, high = np.quantile(lengths, [0, 0.5, 1])
                spread = f"least {low:.0f}, median {middle:.0f}, most {high:.0f}"
                lines.append(f"  {name} side in pixels: {spread}")
        return "\n".join(lines)

    def evaluate(self, predictions: Iterable[tuple[int, Quads]], out_dir: Path) -> Scores:
        found = [np.empty((0, 4, 2))] * len(self)
        for index, prediction in predictions:
            found[index] = as_submitted(prediction.quads)
        names = (f"res_{file_name(name)}.txt" for name in self.results_names())
        texts = dict(zip(names, map(format_rows, found), strict=True))
        with keeping_users_files(out_dir, (out_dir / "results" / name for name in texts)):
            replace_texts(out_dir / "results", texts)
        with (
            atomic_write(out_dir / "submission.zip") as file,
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
        ):
            for name, text in texts.items():
                archive.writestr(name, text)
        if not self.labelled:
            return self.unscored(out_dir / "results")
        return pool(match(self.truth(index), quads) for index, quads in enumerate(found))

    def report(self, scores: Scores) -> str:
        return format_report(scores)
