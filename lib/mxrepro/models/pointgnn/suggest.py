"""The sizes of objects, and a recipe that suits them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mxrepro.config import load_config
from mxrepro.dataset.imdb import IMDB
from mxrepro.errors import DataError
from mxrepro.utils.lr_scheduler import short_run
from mxrepro.utils.names import class_key

QUICK = "pointgnn/car_quick"
# Length, height and width.
_PAPER = {"car": [3.88, 1.5, 1.63], "pedestrian": [0.88, 1.77, 0.65], "cyclist": [1.76, 1.75, 0.6]}


def typical(name: str, train: Sequence[IMDB]) -> list[float]:
    """Return a type's size as the paper has it, or else its median in `train`."""
    key = class_key(name)
    if key in _PAPER:
        return _PAPER[key]
    truths = (imdb.truth(index) for imdb in train for index in range(len(imdb)))
    rows = (row for truth in truths for row in zip(truth.names, truth.boxes, strict=True))
    sides = [box[3:6] for other, box in rows if class_key(other) == key]
    if not sides:
        raise DataError(
            f"dataset.classes: no training frame has a {name!r} to measure; label some, or set "
            "network.BOX_SIZES"
        )
    return np.median(sides, axis=0).round(3).tolist()


def suggest_settings(train: Sequence[IMDB], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Return the quick recipe with its graph scaled to the objects, and with augmentation."""
    quick = load_config(QUICK)
    full = load_config("pointgnn/car_auto_T3")
    longest = max(max(typical(name, train)) for name in train[0].classes[1:])
    scale = longest / _PAPER["car"][0]
    return {
        "base": QUICK,
        **{f"network.{k}": round(quick.network[k] * scale, 2) for k in ("POINT_RADIUS", "RADIUS")},
        **{
            f"{use}.VOXEL": max(round(quick[use].VOXEL * scale, 2), 0.02)
            for use in ("TRAIN", "TEST")
        },
        **{f"TRAIN.{key}": full.TRAIN[key] for key in ("ROTATION", "FLIP", "SHIFT")},
        **short_run(sum(map(len, train)), 700, chosen),
    }
