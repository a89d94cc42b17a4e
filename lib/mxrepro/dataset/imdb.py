"""What the engine asks of a data set."""

import copy
import logging
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from easydict import EasyDict

from mxrepro.dataset.layout import Layout, Listing
from mxrepro.dataset.survey import Survey, survey
from mxrepro.errors import DataError
from mxrepro.structures import BACKGROUND, Scores
from mxrepro.utils.files import StrPath, file_name

logger = logging.getLogger(__name__)

SampleT = TypeVar("SampleT")
TruthT = TypeVar("TruthT")
PredictionT = TypeVar("PredictionT")


class Suspicion(str):
    """A warning that a sample's ground truth is probably wrong, so that its score would be too."""


class IMDB(ABC, Generic[SampleT, TruthT, PredictionT]):
    """The set `image_set` of the samples in `layout`. `classes[0]` is the background."""

    layout_class: ClassVar[type[Layout]]

    def __init__(self, layout: Layout, image_set: str, classes: Sequence[str]) -> None:
        self.layout = layout
        self.image_set = image_set
        self.classes = [BACKGROUND, *classes]
        self.listing = layout.find_set(image_set)
        self.ids = layout.samples_of(self.listing)

    @classmethod
    @abstractmethod
    def from_config(cls, cfg: EasyDict, image_set: str) -> "IMDB": ...

    @abstractmethod
    def __getitem__(self, index: int) -> SampleT:
        """Read a sample from disk, with its `id` and `truth`."""

    @abstractmethod
    def truth(self, index: int) -> TruthT: ...

    @abstractmethod
    def inspect(self, index: int) -> list[str]:
        """Read all of a sample's files. Raise DataError at an error; return the warnings."""

    @abstractmethod
    def describe(self, indices: Iterable[int]) -> str:
        """Return a few lines on what some valid samples hold."""

    @abstractmethod
    def evaluate(self, predictions: Iterable[tuple[int, PredictionT]], out_dir: Path) -> Scores:
        """Write the results files and return their scores, or {} if there is no ground truth.

        `predictions` yields each sample's index and prediction as it is made, in any order.
        """

    @abstractmethod
    def report(self, scores: Scores) -> str:
        """Return the table of `scores` that this data set's users know."""

    @classmethod
    def survey(cls, folder: Path, seed: int, label_path: StrPath = "") -> Survey:
        """Return what `init` writes of a user's folder, drawing a split if it has none."""
        return survey(cls.layout_class(folder, label_path), seed)

    @staticmethod
    def split_sets(image_sets: str) -> list[str]:
        """Split at each `+`, except within the path of a `.txt` list."""
        between_lists = image_sets.lower().endswith(".txt") and "/" in image_sets
        pattern = r"(?i)(?<=\.txt)\s*\+" if between_lists else r"\+"
        return [name.strip() for name in re.split(pattern, image_sets)]

    @staticmethod
    def folder_name(image_sets: str) -> str:
        """Return the output folder of one set, or of several joined by `+`."""
        names = IMDB.split_sets(image_sets)
        return file_name("_".join(Path(n).stem if n.lower().endswith(".txt") else n for n in names))

    def __len__(self) -> int:
        return len(self.ids)

    def subset(self, indices: Iterable[int]) -> "IMDB":
        """Return some of the samples as a set. It shares what this one has read, by id."""
        part = copy.copy(self)
        part.ids = [self.ids[index] for index in indices]
        part.listing = Listing(self.listing.source, part.ids)
        return part

    @cached_property
    def labelled(self) -> bool:
        """False for a set that comes without ground truth, such as a competition's test set."""
        return any(name in self.layout.labels for name in self.ids)

    def source(self, index: int) -> Path:
        """Return the sample's input file."""
        name = self.ids[index]
        if name not in self.layout.inputs:
            raise DataError(
                f"{self.listing.source}: the {self.layout.input_name} of {name!r:.80} is missing "
                f"from {self.layout.root}; add it, or remove it from the set"
            )
        return self.layout.input_file(name)

    def truth_file(self, index: int) -> Path:
        name = self.ids[index]
        if name not in self.layout.labels:
            raise DataError(
                f"{self.listing.source}: {name!r:.80} has no {self.layout.label_name} in "
                f"{self.layout.label_root}; add one (with no objects, for background), or remove "
                "the sample from the set"
            )
        return self.layout.label_file(name)

    def size(self, index: int) -> tuple[int, int]:
        """Return an image's width and height, if they are known without decoding it."""
        return 0, 0

    def remarks(self) -> list[str]:
        """Return the warnings about the set as a whole."""
        repeated = (name for name, count in Counter(self.listing.ids).items() if count > 1)
        remarks = [
            f"{self.listing.source}: {n!r} is listed again; it counts once" for n in repeated
        ]
        ids = set(self.ids)
        unused = {path.parent for path, name in self.layout.unused_labels.items() if name in ids}
        for folder in sorted(unused):
            remarks.append(f"{folder}: is not read; to use it, set dataset.label_path")
        return remarks

    def set_errors(self) -> list[str]:
        """Return the errors that show only when all samples have been inspected."""
        return []

    def left_out(self) -> list[str]:
        """Return a message for each file of the set that lacks its partner, so is not scored."""
        layout = self.layout
        skipped = sorted({*self.listing.ids} - {*self.ids})
        bare = [layout.inputs[name][0] for name in skipped if name in layout.inputs]
        lacking = dict.fromkeys(bare, layout.label_name)
        lacking |= dict.fromkeys(layout.orphans(skipped), layout.input_name)
        messages = [f"{path}: has no {what} of the same name" for path, what in lacking.items()]
        for name in self.listing.incomplete:
            what = layout.label_name if name in layout.inputs else layout.input_name
            messages.append(f"{self.listing.source}: {name!r:.80} has no {what}")
        return messages

    def classes_present(self) -> set[str]:
        """Return the classes of which the set has something to learn from."""
        return set(self.classes[1:])

    def results_names(self) -> list[str]:
        """Name each sample's results by its stem, or by its id if the stem is not its own."""
        stems = [name.rpartition("/")[2] for name in self.ids]
        uses = Counter(stem.casefold() for stem in stems)
        pairs = zip(stems, self.ids, strict=True)
        return [stem if uses[stem.casefold()] == 1 else name for stem, name in pairs]

    def unscored(self, results: Path) -> Scores:
        logger.warning("%s has no annotations: wrote %s, unscored", self.image_set, results)
        return {}
