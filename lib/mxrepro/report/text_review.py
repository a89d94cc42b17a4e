"""The report's curve and examples of detected words."""

import numpy as np

from mxrepro.core.review import Figure, Outline, Review, Verdict
from mxrepro.dataset.icdar2015 import as_submitted
from mxrepro.evaluation.icdar import judge
from mxrepro.report.box_errors import ranked_curve
from mxrepro.report.maps import photo
from mxrepro.structures import Sample
from mxrepro.structures.text import Quads


class TextReview(Review):
    protocol = "ICDAR's matches, by their mean text score. The curve ends at the scored point."

    def __init__(self) -> None:
        self._rows: list[np.ndarray] = []
        self._words = 0

    def add(self, sample: Sample, prediction: Quads) -> Verdict | None:
        counted, right = judge(sample.truth, as_submitted(prediction.quads))
        self._rows.append(np.array([prediction.scores, right])[:, counted])
        hits = int(right.sum())
        words = int((~sample.truth.ignored).sum())
        self._words += words
        total = words + counted.sum()
        if total == 0:
            return None
        text = f"{hits} right, {counted.sum() - hits} false, {words - hits} missed"
        return Verdict((2 * hits / total, 3 * hits - total), text)

    def draw(self, sample: Sample, prediction: Quads) -> Figure:
        words = zip(sample.truth.quads, sample.truth.ignored, strict=True)
        outlines = [Outline(quad, "ignored" if ignored else "truth") for quad, ignored in words]
        outlines += [Outline(quad, "found") for quad in prediction.quads]
        return Figure(photo(sample.image), "", outlines)

    def curves(self) -> dict[str, np.ndarray]:
        scores, right = np.hstack(self._rows)
        return {"text": ranked_curve(scores, right, self._words)} if self._words else {}
