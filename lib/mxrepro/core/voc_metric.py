"""PASCAL VOC's mean average precision as an EvalMetric, for other people's loops."""

import math
from typing import Any

import mxnet as mx
import numpy as np

from mxrepro.core.metric import OneOrMany, as_list, to_numpy
from mxrepro.evaluation.voc import Detections, match, voc_ap
from mxrepro.structures import Objects


@mx.metric.register
class VOCMeanAP(mx.metric.EvalMetric):
    """The mAP of all images since the last `reset`.

    A label is (M, 5) or (M, 6): x1, y1, x2, y2, class, and perhaps whether it is difficult.
    A prediction is (N, 6): class, score, x1, y1, x2, y2, as MXNet's `box_nms` gives it.
    Either may have a first axis over the images. Rows of class -1 are padding.
    """

    def __init__(
        self, iou: float = 0.5, use_07_metric: bool = True, name: str | None = None, **names: Any
    ) -> None:
        super().__init__(name or f"mAP@{iou}", iou=iou, use_07_metric=use_07_metric, **names)
        self.iou = iou
        self.use_07_metric = use_07_metric

    def reset(self) -> None:
        self._truth: list[Objects] = []
        self._found: list[np.ndarray] = []

    def reset_local(self) -> None:
        """Keep all images, since a mean over some of them is not the score of the set."""

    def update(self, labels: OneOrMany, preds: OneOrMany) -> None:
        truth = self._images(labels, (5, 6), "x1, y1, x2, y2, class")
        found = self._images(preds, (6,), "class, score, x1, y1, x2, y2")
        if len(truth) != len(found):
            raise ValueError(
                f"{self.name}: got labels of {len(truth)} images and preds of {len(found)}; "
                "give an array with no rows for an image that has none"
            )
        for rows in truth:
            rows = rows[rows[:, 4] >= 0]
            difficult = rows[:, 5:].any(axis=1)
            self._truth.append(Objects(rows[:, :4], rows[:, 4].astype(int), difficult))
        self._found += [rows[rows[:, 0] >= 0] for rows in found]

    def _images(self, arrays: OneOrMany, widths: tuple[int, ...], columns: str) -> list[np.ndarray]:
        """Return the rows of each image."""
        images = []
        for array in as_list(arrays):
            values = to_numpy(array).astype(float)
            if values.ndim not in (2, 3) or values.shape[-1] not in widths:
                raise ValueError(
                    f"{self.name}: cannot read an array of shape {values.shape}; "
                    f"give rows of {columns}"
                )
            images += [values] if values.ndim == 2 else list(values)
        return images

    def get(self) -> tuple[str, float]:
        labels = {int(one) for image in self._truth for one in image.labels[~image.difficult]}
        if not labels:
            return self.name, math.nan
        rows = np.concatenate(self._found)
        images = np.repeat(np.arange(len(self._found)), [len(one) for one in self._found])
        aps = []
        for label in sorted(labels):
            chosen = rows[:, 0] == label
            found = Detections(images[chosen], rows[chosen, 1], rows[chosen, 2:])
            recall, precision = match(found, self._truth, label).curve(self.iou)
            aps.append(voc_ap(recall, precision, self.use_07_metric))
        return self.name, float(np.mean(aps))
