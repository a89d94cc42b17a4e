"""An R-FCN recipe fitted to a user's boxes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mxrepro.config import load_config
from mxrepro.dataset.imdb import IMDB
from mxrepro.utils.image import fit_scale

BASE = "rfcn/resnet18_voc07_quick"
# A box much smaller than two cells of the feature map is hard to find.
_SMALL_CELLS = 1.5
_LARGEST_SCALE = 800


def _box_sides(train: Sequence[IMDB], short: int, long: int) -> np.ndarray:
    """Return the (N, 2) widths and heights of the boxes as the network would see them."""
    sides = []
    for imdb in train:
        for index in range(len(imdb)):
            truth = imdb.truth(index)
            width, height = imdb.size(index)
            boxes = truth.xyxy[~truth.difficult]
            sides.append((boxes[:, 2:] - boxes[:, :2] + 1) * fit_scale(height, width, short, long))
    return np.vstack(sides)


def _spread(values: np.ndarray, step: float, most: int) -> list[float]:
    """Return values about a factor `step` apart that span the middle of `values`."""
    low, high = np.quantile(values, [0.05, 0.95])
    count = int(np.clip(round(math.log(high / low, step)) + 1, 1, most))
    spread = np.geomspace(low, high, count) if count > 1 else [np.median(values)]
    return [float(f"{value:.2g}") for value in spread]


def suggest_settings(train: Sequence[IMDB], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Return the changes to the quick recipe that suit `train` and the `chosen` settings."""
    base = load_config(BASE)
    stride = base.network.RPN_FEAT_STRIDE
    short, long = base.SCALES[0]
    sides = _box_sides(train, short, long)
    small = np.quantile(np.sqrt(sides.prod(axis=1)), 0.2)
    larger = 32 * round(np.clip(short * _SMALL_CELLS * stride / small, short, _LARGEST_SCALE) / 32)
    short, long = chosen.get("SCALES", [(larger, round(long * larger / short))])[0]
    sides = _box_sides(train, short, long)

    # A larger set needs more updates, but fewer passes.
    entries = 2 * sum(map(len, train))
    epochs = max(round(np.clip(100 * math.sqrt(entries), 600, 60_000) / entries), 2)
    epochs = chosen.get("TRAIN.end_epoch", epochs)
    return {
        "base": BASE,
        "SCALES": [short, long],
        "network.ANCHOR_SCALES": _spread((np.sqrt(sides.prod(axis=1)) / stride).clip(1, 64), 2, 5),
        "network.ANCHOR_RATIOS": _spread((sides[:, 1] / sides[:, 0]).clip(0.1, 10), 2, 4),
        "TRAIN.end_epoch": epochs,
        "TRAIN.warmup_step": min(epochs * entries // 10, 500),
        "TRAIN.KEEP_EMPTY": True,
        "TRAIN.model_prefix": "rfcn",
    }
