"""What the engine asks of a data set."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from easydict import EasyDict

from mxrepro.dataset.splits import Survey
from mxrepro.structures import Scores
from mxrepro.utils.files import file_name


def repeats(counts: Mapping[str, int], source: object) -> list[str]:
    """Return a remark on each id that a list holds more than once."""
    repeated = (name for name, count in counts.items() if count > 1)
    return [f"{source}: {name!r} is listed again; it counts once" for name in repeated]


class Suspicion(str):
    """A warning that a sample's ground truth is probably wrong, so that its score would be too."""


class IMDB(ABC):
    """One named set of samples. `classes[0]` is the background."""

    image_set: str
    classes: list[str]
    ids: list[str]

    @classmethod
    @abstractmethod
    def from_config(cls, cfg: EasyDict, image_set: str) -> "IMDB": ...

    @classmethod
    @abstractmethod
    def recognises(cls, files: Sequence[Path]) -> bool:
        """Tell whether a folder that holds `files` has labels of this format."""

    @classmethod
    @abstractmethod
    def survey(cls, folder: Path, seed: int) -> Survey:
        """Return what `init` writes of a user's folder, drawing a split if it has none."""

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

    @abstractmethod
    def __getitem__(self, index: int) -> Any:
        """Read a sample from disk, with its `id` and `truth`."""

    @property
    @abstractmethod
    def labelled(self) -> bool:
        """False for a set that comes without truth, such as a competition's test set."""

    @abstractmethod
    def source(self, index: int) -> Path:
        """Return the sample's input file."""

    def size(self, index: int) -> tuple[int, int]:
        """Return a picture's width and height, if they are known without decoding it."""
        return 0, 0

    @abstractmethod
    def truth(self, index: int) -> Any: ...

    @abstractmethod
    def inspect(self, index: int) -> list[str]:
        """Read all of a sample's files. Raise DataError at a fault; return what is doubtful."""

    @abstractmethod
    def remarks(self) -> list[str]:
        """Return what is doubtful about the set as a whole."""

    def left_out(self) -> list[str]:
        """Return a message for each file of the set that lacks its partner, so is not scored."""
        return []

    @abstractmethod
    def describe(self, indices: Iterable[int]) -> str:
        """Return a few lines on what some sound samples hold."""

    def classes_present(self) -> set[str]:
        """Return the classes of which the set has something to learn from."""
        return set(self.classes[1:])

    @abstractmethod
    def evaluate(self, predictions: Iterable[tuple[int, Any]], out_dir: Path) -> Scores:
        """Write the results files and return their scores, or {} if there is no truth.

        `predictions` yields each sample's index and prediction as it is made, in any order.
        """

    @abstractmethod
    def report(self, scores: Scores) -> str:
        """Return the table of `scores` that this data set's users know."""
