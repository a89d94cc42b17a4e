"""Words in an image, as quadrilaterals: (N, 4, 2) x, y pixels, clockwise on screen."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Words:
    """Labelled words. `ignored` is (N,), and true for those transcribed as ###."""

    quads: np.ndarray
    ignored: np.ndarray


@dataclass(frozen=True, eq=False)
class Quads:
    """Found words, in whole pixels. `maps` holds (H, W) uint8 score maps, if asked for."""

    quads: np.ndarray
    scores: np.ndarray
    maps: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.scores)

    def above(self, threshold: float) -> "Quads":
        keep = self.scores > threshold
        return replace(self, quads=self.quads[keep], scores=self.scores[keep])

    def to_dict(self) -> dict[str, Any]:
        rows = zip(self.scores.tolist(), self.quads.tolist(), strict=True)
        return {"detections": [{"class": "text", "score": s, "quad": quad} for s, quad in rows]}
