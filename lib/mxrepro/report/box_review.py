"""The report's error analysis of upright boxes."""

from collections.abc import Sequence

import numpy as np

from mxrepro.core.review import Figure, Outline, Review, Table, Verdict
from mxrepro.report.box_errors import EXCUSED, RIGHT, Tally, pair_boxes, ranked_curve
from mxrepro.report.maps import photo
from mxrepro.structures import Boxes, Sample


def rectangle(xyxy: np.ndarray) -> np.ndarray:
    """Return the (4, 2) corners of one box, clockwise from its top left."""
    x1, y1, x2, y2 = xyxy
    return np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])


def box_outlines(found: Boxes) -> list[Outline]:
    rows = zip(found.xyxy, found.names, found.scores, strict=True)
    return [Outline(rectangle(box), "found", f"{name} {score:.2f}") for box, name, score in rows]


class BoxReview(Review):
    """The errors and examples are of the detections above `threshold`; the curves are of all."""

    protocol = "By VOC's rule at IoU 0.5, with difficult objects and crowds left out."

    def __init__(self, classes: Sequence[str], threshold: float) -> None:
        self.tally = Tally(classes)
        self.threshold = threshold
        self._detections: list[np.ndarray] = []  # (3, N) for each image: label, score, is right.

    def add(self, sample: Sample, prediction: Boxes) -> Verdict | None:
        pairing = pair_boxes(prediction, sample.truth)
        kinds, _ = pairing.kinds()
        detections = np.array([prediction.labels, prediction.scores, kinds == RIGHT], np.float32)
        self._detections.append(detections[:, kinds != EXCUSED])
        kept = prediction.scores > self.threshold
        above = pairing._replace(iou=pairing.iou[kept], found_labels=prediction.labels[kept])
        return self.tally.add(above)

    def draw(self, sample: Sample, prediction: Boxes) -> Figure:
        truth = sample.truth
        outlines = []
        for index, label in enumerate(truth.labels):
            # In a crowd, only the first object of a class is named, so that the image still shows.
            named = len(truth.labels) <= 6 or label not in truth.labels[:index]
            name = self.tally.classes[label] if named else ""
            kind = "ignored" if truth.difficult[index] else "truth"
            outlines.append(Outline(rectangle(truth.xyxy[index]), kind, name))
        outlines += box_outlines(prediction.above(self.threshold))
        return Figure(photo(sample.image), "", outlines)

    def curves(self) -> dict[str, np.ndarray]:
        labels, scores, right = np.hstack(self._detections)
        curves = {}
        for label in self.tally.shown():
            objects = self.tally.objects[label]
            if objects:
                own = labels == label
                curves[self.tally.classes[label]] = ranked_curve(scores[own], right[own], objects)
        return curves

    def tables(self) -> list[Table]:
        return self.tally.tables(f"Detections that score above {self.threshold}, by their IoU.")
