"""What the engine asks of a data set."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from easydict import EasyDict

from mxrepro.structures import Objects, Prediction, Sample, Scores
from mxrepro.utils.files import file_name


class IMDB(ABC):
    """One named set of samples. `classes[0]` is the background."""

    image_set: str
    classes: list[str]
    ids: list[str]

    @classmethod
    @abstractmethod
    def from_config(cls, cfg: EasyDict, image_set: str) -> "IMDB": ...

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
    def __getitem__(self, index: int) -> Sample:
        """Read a sample from disk."""

    @property
    @abstractmethod
    def labelled(self) -> bool:
        """False for a set that comes without truth, such as a competition's test set."""

    @abstractmethod
    def source(self, index: int) -> Path:
        """Return the sample's input file."""

    @abstractmethod
    def size(self, index: int) -> tuple[int, int]:
        """Return the sample's width and height, without decoding it."""

    @abstractmethod
    def truth(self, index: int) -> Objects: ...

    @abstractmethod
    def inspect(self, index: int) -> list[str]:
        """Read all of a sample's files. Raise DataError at a fault; return what is doubtful."""

    @abstractmethod
    def remarks(self) -> list[str]:
        """Return what is doubtful about the set as a whole."""

    @abstractmethod
    def evaluate(self, predictions: Sequence[Prediction], out_dir: Path) -> Scores:
        """Write the results files, given one prediction a sample, and return their scores."""

    @abstractmethod
    def report(self, scores: Scores) -> str:
        """Return the table of `scores` that this data set's users know."""
