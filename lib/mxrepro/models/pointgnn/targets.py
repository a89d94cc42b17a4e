"""Each vertex's class and box code."""

from collections.abc import Sequence

import numpy as np

from mxrepro.bbox.box3d import inside
from mxrepro.structures import Arrays
from mxrepro.utils.names import class_key

_EIGHTH = np.pi / 4


class BoxCoder:
    """Classes 2t + 1 and 2t + 2 are type t seen from the side and from the front."""

    def __init__(self, types: Sequence[str], sizes: Sequence[float]) -> None:
        self.types = {class_key(name): number for number, name in enumerate(types)}
        self.sizes = np.reshape(sizes, (-1, 3))
        self.other = 2 * len(types) + 1

    def targets(self, vertices: np.ndarray, names: Sequence[str], boxes: np.ndarray) -> Arrays:
        """Return (V,) `labels` and (V, 7) `codes`, which are 0 for background and other objects."""
        labels = np.zeros(len(vertices), int)
        codes = np.zeros((len(vertices), 7), np.float32)
        for name, box in zip(names, boxes, strict=True):
            within = inside(vertices, box)
            kind = self.types.get(class_key(name))
            labels[within] = self.other
            codes[within] = 0
            if kind is not None:
                # A box looks the same after half a turn.
                front, heading = divmod((box[6] + _EIGHTH) % np.pi, 2 * _EIGHTH)
                labels[within] = 2 * kind + 1 + min(front, 1)
                codes[within, :3] = (box[:3] - vertices[within]) / self.sizes[kind]
                codes[within, 3:] = *np.log(box[3:6] / self.sizes[kind]), heading / _EIGHTH - 1
        return {"labels": labels, "codes": codes}

    def decode(self, vertices: np.ndarray, labels: np.ndarray, codes: np.ndarray) -> np.ndarray:
        kinds, front = np.divmod(labels - 1, 2)
        sizes = self.sizes[kinds]
        headings = (codes[:, 6] + 2 * front) * _EIGHTH
        sides = sizes * np.exp(codes[:, 3:6].clip(-10, 10))
        return np.column_stack([vertices + codes[:, :3] * sizes, sides, headings])
