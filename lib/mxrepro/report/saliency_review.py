"""The report's curve and examples of saliency maps."""

import cv2
import numpy as np

from mxrepro.core.review import Figure, Outline, Review, Verdict
from mxrepro.evaluation.saliency import THRESHOLD
from mxrepro.report.maps import photo
from mxrepro.structures import Sample
from mxrepro.structures.saliency import SaliencyMap


class SaliencyReview(Review):
    protocol = "The mean over the images at each of 256 thresholds, with each map scaled to 0-255."

    def __init__(self) -> None:
        self._sums = np.zeros((2, 256))  # Of recall and precision, from the highest threshold.
        self._count = 0

    def add(self, sample: Sample, prediction: SaliencyMap) -> Verdict:
        truth = sample.truth > THRESHOLD
        levels = prediction.saliency.astype(int)
        if np.ptp(levels):
            levels = (levels - levels.min()) * 255 // np.ptp(levels)
        predicted = np.bincount(levels.ravel(), minlength=256)[::-1].cumsum()
        hits = np.bincount(levels[truth], minlength=256)[::-1].cumsum()
        self._sums[0] += hits / max(truth.sum(), 1)
        self._sums[1] += hits / np.maximum(predicted, 1)
        self._count += 1
        error = float(np.abs(levels / 255 - truth).mean())
        return Verdict((-error,), f"MAE {error:.3f}")

    def draw(self, sample: Sample, prediction: SaliencyMap) -> Figure:
        """What the map calls background is dimmed."""
        light = 0.25 + 0.75 / 255 * prediction.saliency[..., None].astype(np.float32)
        outlines = []
        for kind, grey in {"truth": sample.truth, "found": prediction.saliency}.items():
            mask = (grey > THRESHOLD).astype(np.uint8)
            contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            for contour in sorted(contours, key=len, reverse=True)[:20]:
                corners = cv2.approxPolyDP(contour, max(grey.shape) / 500, closed=True)
                outlines.append(Outline(corners[:, 0], kind))
        return Figure(photo((sample.image * light).astype(np.uint8)), "", outlines)

    def curves(self) -> dict[str, np.ndarray]:
        return {"salient pixels": self._sums / self._count}
