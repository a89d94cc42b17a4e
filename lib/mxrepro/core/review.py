"""What a model tells the report about its predictions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL.Image import Image


class Outline(NamedTuple):
    """A closed line through (N, 2) pixels. `kind` is ground truth, ignored or found."""

    points: np.ndarray
    kind: str
    label: str = ""


class Figure(NamedTuple):
    """Outlines and their labels stay apart from the pixels, so that names stay text."""

    image: Image
    caption: str = ""
    outlines: Sequence[Outline] = ()


class Explanation(NamedTuple):
    """A method's own image: an `overview`, and `maps` in rows of `columns`."""

    text: str
    overview: Figure
    maps: Sequence[Figure] = ()
    columns: int = 1


class Table(NamedTuple):
    """Counts. Each row is a name, and a count for each of `columns`."""

    title: str
    note: str
    columns: Sequence[str]
    rows: Sequence[tuple[str, Sequence[int]]]


class Verdict(NamedTuple):
    """One sample's result. `rank` orders samples from the worst to the best."""

    rank: tuple[float, ...]
    text: str


class Review(ABC):
    """Judges predictions as they come. `protocol` says how its curves are made."""

    protocol = ""

    @abstractmethod
    def add(self, sample: Any, prediction: Any) -> Verdict | None:
        """Count a labelled sample. None means that it is neither a good nor a bad example."""

    @abstractmethod
    def draw(self, sample: Any, prediction: Any) -> Figure:
        """Return the sample with its ground truth and its prediction."""

    def curves(self) -> dict[str, np.ndarray]:
        """Return (2, N) recall and precision by name, from the strictest threshold down."""
        return {}

    def tables(self) -> list[Table]:
        return []
