"""ICDAR 2015 incidental scene text, and users' own sets in its format."""

import logging
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from easydict import EasyDict

from mxrepro.dataset.icdar2015_eval import format_report, match, pool
from mxrepro.dataset.icdar_files import (
    DONT_CARE,
    anticlockwise,
    as_submitted,
    format_rows,
    quads_of,
    read_rows,
    read_truth,
)
from mxrepro.dataset.icdar_folder import IcdarFolder, holds_words
from mxrepro.dataset.imdb import IMDB, Suspicion, repeats
from mxrepro.dataset.splits import ROLES, Members, Survey, folder_sets, left_out, split
from mxrepro.dataset.text_files import TextFile
from mxrepro.errors import DataError
from mxrepro.structures import BACKGROUND, Sample, Scores
from mxrepro.structures.text import Quads, Words
from mxrepro.utils.console import progress
from mxrepro.utils.files import StrPath, atomic_write, file_name, write_text
from mxrepro.utils.picture_file import read_header, read_picture, verify_picture

logger = logging.getLogger(__name__)

# Labellers click a little past the edge of a word that the frame cuts.
_EDGE_SLACK = 2


class Icdar2015(IMDB):
    """The set `image_set` of the data in `root`: train, val, test or the path of a list."""

    def __init__(self, image_set: str, root: StrPath) -> None:
        self.image_set = image_set
        self.classes = [BACKGROUND, "text"]
        self.folder = IcdarFolder(Path(root).expanduser())
        self._listed = Counter(self._members())
        self.ids = list(self._listed)
        self._truths: dict[int, Words] = {}

    def _members(self) -> Iterable[str]:
        name = self.image_set.lower()
        if name.endswith(".txt"):
            return self.folder.read_list(Path(self.image_set).expanduser())
        if not (sets := self.folder.named_sets()):
            raise DataError(f"{self.folder.root}: holds no pictures; unpack or copy them there")
        if ROLES.get(name) not in sets:
            raise DataError(
                f"{self.folder.root}: has no image set {self.image_set!r}; give "
                f"{', '.join(sets)} or the path of a .txt list"
            )
        return sets[ROLES[name]]

    @classmethod
    def from_config(cls, cfg: EasyDict, image_set: str) -> "Icdar2015":
        return cls(image_set, cfg.dataset.dataset_path)

    @classmethod
    def recognises(cls, files: Sequence[Path]) -> bool:
        return holds_words(files)

    @classmethod
    def survey(cls, folder: Path, seed: int) -> Survey:
        data = IcdarFolder(folder)
        held = {}
        names = sorted(data.pictures)
        for name in progress(names, "reading", len(names)):
            if file := data.truth_file(name):
                held[name] = set() if read_truth(file).ignored.all() else {"text"}
        if not held:
            raise DataError(
                f"{folder}: holds no picture x.jpg with a gt_x.txt or x.txt file; label some"
            )
        sets = split(folder, folder_sets(list(held)), held, seed)
        left_out(
            "pictures with no truth file (for background, give one an empty file)",
            [data.pictures.find(name)[0] for name in names if name not in held],
        )
        named = {tuple(ids): name for name, ids in data.named_sets().items()}
        sets = {role: Members(ids, named.get(tuple(ids), "")) for role, (ids, _) in sets.items()}
        return Survey({"dataset.dataset_path": str(folder)}, sets)

    @cached_property
    def labelled(self) -> bool:
        return any(identifier in self.folder.truths for identifier in self.ids)

    def __getitem__(self, index: int) -> Sample:
        return Sample(self.ids[index], read_picture(self.source(index)), self.truth(index))

    def source(self, index: int) -> Path:
        if not (path := self.folder.pictures.one(self.ids[index])):
            raise DataError(
                f"{self.image_set}: the picture of {self.ids[index]!r:.80} is missing from "
                f"{self.folder.root}; add it, or remove the line"
            )
        return path

    def size(self, index: int) -> tuple[int, int]:
        return read_header(self.source(index)).upright_size

    def _truth_file(self, index: int) -> TextFile:
        file = self.folder.truth_file(self.ids[index])
        if not file and self.labelled:
            picture = self.source(index)
            raise DataError(
                f"{picture}: has no truth file gt_{picture.stem}.txt; add one (empty, if it has "
                "no words), or take the picture out of the set"
            )
        return file or TextFile(self.image_set, "", b"")

    def truth(self, index: int) -> Words:
        if index not in self._truths:
            self._truths[index] = read_truth(self._truth_file(index))
        return self._truths[index]

    def inspect(self, index: int) -> list[str]:
        verify_picture(self.source(index))
        file, (width, height) = self._truth_file(index), self.size(index)
        rows = [row for row in read_rows(file) if row.rest != DONT_CARE]
        quads = quads_of(rows)
        polygons = shapely.polygons(quads)
        flat = shapely.area(shapely.convex_hull(polygons)) < 1
        outside = (quads < -_EDGE_SLACK) | (quads > np.add((width, height), _EDGE_SLACK))
        simple = shapely.is_valid(polygons)
        doubts = {
            "the word covers less than a pixel": flat,
            "the word's sides cross; list its corners clockwise": ~simple & ~flat,
            "the corners run anticlockwise, and are turned round": simple & anticlockwise(quads),
            f"the word sticks out of the {width}×{height} picture": outside.any(axis=(1, 2)),
            f"the word counts, since it is not exactly {DONT_CARE}": np.array(
                [DONT_CARE in row.rest for row in rows]
            ),
        }
        warnings = [
            f"{file.source}, line {rows[which.argmax()].line}"
            + (f" and {which.sum() - 1} more" if which.sum() > 1 else "")
            + f": {doubt}"
            for doubt, which in doubts.items()
            if which.any()
        ]
        # A word that lies wholly outside was labelled on an image of another size.
        beyond = (quads.min(axis=1) > (width, height)).any(axis=1)
        if beyond.any() or (~simple & ~flat).sum() > len(rows) / 2:
            return list(map(Suspicion, warnings))
        return warnings

    def remarks(self) -> list[str]:
        found = repeats(self._listed, self.image_set)
        try:
            if self.labelled and not self.classes_present():
                found.append(
                    f"{self.image_set}: has no word that is not {DONT_CARE}, so there is no text "
                    "to learn or to find"
                )
        except DataError:
            pass  # `inspect` reports it, along with the faults of the other files.
        return found

    def left_out(self) -> list[str]:
        if self.image_set.lower().endswith(".txt"):
            return []
        files = self.folder.truth_without_picture(ROLES[self.image_set.lower()])
        return [f"{path}: has no image of the same name" for path in files]

    def classes_present(self) -> set[str]:
        truths = map(self.truth, range(len(self)))
        return set() if all(truth.ignored.all() for truth in truths) else {"text"}

    def describe(self, indices: Iterable[int]) -> str:
        cared = [(truth.quads[~truth.ignored], truth.ignored) for truth in map(self.truth, indices)]
        words = sum(len(quads) for quads, _ in cared)
        lines = [
            f"{self.image_set}: {len(cared)} pictures, "
            f"{sum(not len(quads) for quads, _ in cared)} with no word; {words} words, and "
            f"{sum(ignored.sum() for _, ignored in cared)} ignored as {DONT_CARE}"
        ]
        if words:
            quads = np.concatenate([quads for quads, _ in cared])
            edges = np.linalg.norm(quads - np.roll(quads, 1, axis=1), axis=2)
            sides = np.sort(edges[:, :2] + edges[:, 2:], axis=1).T / 2
            for name, lengths in zip(("shorter", "longer"), sides, strict=True):
                low, middle, high = np.quantile(lengths, [0, 0.5, 1])
                lines.append(
                    f"  {name} side in pixels: least {low:.0f}, median {middle:.0f}, "
                    f"most {high:.0f}"
                )
        return "\n".join(lines)

    def _results_names(self) -> list[str]:
        """Name each file by its picture, or by the whole id where two pictures share a name."""
        stems = [identifier.rpartition("/")[2] for identifier in self.ids]
        uses = Counter(stem.casefold() for stem in stems)
        return [
            f"res_{stem if uses[stem.casefold()] == 1 else file_name(identifier)}.txt"
            for stem, identifier in zip(stems, self.ids, strict=True)
        ]

    def evaluate(self, predictions: Iterable[tuple[int, Quads]], out_dir: Path) -> Scores:
        found = [np.empty((0, 4, 2))] * len(self)
        for index, prediction in predictions:
            found[index] = as_submitted(prediction.quads)
        folder = out_dir / "results"
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.glob("res_*.txt"):
            stale.unlink()
        with (
            atomic_write(out_dir / "submission.zip") as file,
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
        ):
            for name, text in zip(self._results_names(), map(format_rows, found), strict=True):
                write_text(folder / name, text)
                archive.writestr(name, text)
        if not self.labelled:
            logger.warning("%s has no truth: wrote %s, unscored", self.image_set, folder)
            return {}
        return pool(match(self.truth(index), quads) for index, quads in enumerate(found))

    def report(self, scores: Scores) -> str:
        return format_report(scores)
