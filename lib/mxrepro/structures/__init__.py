"""The values that pass between data sets, models and the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

Arrays = dict[str, np.ndarray]
Shapes = Mapping[str, tuple[int, ...]]
# Fractions by name, the headline first. None marks a score that is undefined.
Scores = dict[str, float | None]

BACKGROUND = "__background__"


class Prediction(Protocol):
    """What a model finds in one input, in that input's own coordinates."""

    def above(self, threshold: float) -> "Prediction": ...

    def to_dict(self) -> dict[str, Any]: ...


@dataclass(frozen=True, eq=False)
class Boxes:
    """Detections, best first.

    `xyxy` is (N, 4): 0-based pixels, both corners inside the box.
    `labels` is (N,) and indexes `classes`, in which 0 is the background.
    `points` is (N, P, 2), if asked for: where a deformable network looked for each.
    """

    xyxy: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    classes: Sequence[str]
    points: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.labels]

    def __getitem__(self, rows: np.ndarray) -> "Boxes":
        points = None if self.points is None else self.points[rows]
        return Boxes(self.xyxy[rows], self.labels[rows], self.scores[rows], self.classes, points)

    def above(self, threshold: float) -> "Boxes":
        """Return the detections that score more than `threshold`."""
        return self[self.scores > threshold]

    def to_dict(self) -> dict[str, Any]:
        rows = zip(self.names, self.scores.tolist(), self.xyxy.tolist(), strict=True)
        return {"detections": [{"class": c, "score": s, "box": box} for c, s, box in rows]}


@dataclass(frozen=True, eq=False, slots=True)
class Objects:
    """The labelled boxes of one image, in the conventions of `Boxes`."""

    xyxy: np.ndarray
    labels: np.ndarray
    difficult: np.ndarray


@dataclass(frozen=True, eq=False)
class Sample:
    """An image, (H, W, 3) uint8 in B, G, R order, with the ground truth that its data set has."""

    id: str
    image: np.ndarray
    truth: Any = None
