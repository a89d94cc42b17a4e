"""The `leading_nms` operator: the first rows of MXNet's `box_nms`, which never stops early."""

import mxnet as mx
import numpy as np

from mxrepro.nms.nms import suppress_sorted
from mxrepro.operator_py.base import NumpyOperator, Shape


@mx.operator.register("leading_nms")
class LeadingNMS(NumpyOperator):
    """Rows are a score and four corners, with no +1 in their areas. -1 fills the output."""

    inputs = ("data",)
    outputs = ("output",)

    def configure(self, overlap_thresh: float, valid_thresh: float, topk: int, rows: int) -> None:
        self.overlap = overlap_thresh
        self.least = valid_thresh
        self.rows = rows
        self.candidates = topk if topk > 0 else None

    def shapes(self, data: Shape) -> list[Shape]:
        return [(self.rows, 5)]

    def forward(self, data: np.ndarray) -> list[np.ndarray]:
        data = data[data[:, 0] > self.least]
        data = data[np.argsort(-data[:, 0], kind="stable")[: self.candidates]]
        kept = data[suppress_sorted(data[:, 1:] - [0, 0, 1, 1], self.overlap, self.rows)]
        return [np.pad(kept, ((0, self.rows - len(kept)), (0, 0)), constant_values=-1)]
