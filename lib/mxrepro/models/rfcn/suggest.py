"""The two-stage detector, input size, anchors and schedule that suit a user's boxes."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mxrepro.dataset.box_statistics import REPEAT_THRESH, BoxSizes, box_sizes
from mxrepro.dataset.imdb import IMDB
from mxrepro.registry import USER_SYMBOLS
from mxrepro.utils.image import fit_scale
from mxrepro.utils.lr_scheduler import warmup_updates

logger = logging.getLogger(__name__)

RFCN = "rfcn/resnet18_voc07_quick"
FASTER_RCNN = "faster_rcnn/resnet18_voc07_quick"
FPN = "fpn/resnet18_voc07_quick"
_SHORT_SIDE = 320
_MAX_SHORT_SIDE = 800
_LONG_OVER_SHORT = 5 / 3
_STRIDE = 16
_FINEST_PYRAMID_STRIDE = 4
# In input pixels. A detector with one stride of 16 misses objects below three cells.
_PYRAMID_BELOW = 48
# The input is enlarged until the smallest class has about this length.
_MIN_LENGTH = 20
_MAX_UPDATES = 60_000
_MIN_UPDATES = 600


def suggest_settings(train: Sequence[IMDB], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Return the changes to a quick recipe that suit `train` and the `chosen` settings."""
    scales = chosen.get("SCALES", [_scales(_SHORT_SIDE)])[0]
    label, length = _sizes(train, scales).smallest_class()
    base = _chosen_base(chosen) or (FPN if length < _PYRAMID_BELOW else RFCN)
    logger.info(
        "Detector: %s. At a short side of %d, the small objects of the smallest class, %r, are %d "
        "pixels across; a pyramid suits those below %d",
        base,
        scales[0],
        train[0].classes[label],
        length,
        _PYRAMID_BELOW,
    )
    if "SCALES" not in chosen and length < _MIN_LENGTH:
        scales = _scales(
            min(32 * math.ceil(_SHORT_SIDE * _MIN_LENGTH / length / 32), _MAX_SHORT_SIDE)
        )
    sizes = _sizes(train, scales)
    _, length = sizes.smallest_class()
    logger.info("Input: a short side of %d, at which they are %d pixels across", scales[0], length)

    ratios = _spread(sizes, (sizes.sides[:, 1] / sizes.sides[:, 0]).clip(0.1, 10), most=4)
    if base == FPN:
        # The levels double in size, so two scales cover all sizes from the first anchor's up.
        first = float(np.clip(length / _FINEST_PYRAMID_STRIDE, 1, 4))
        anchor_scales = [round(first, 1), round(first * math.sqrt(2), 1)]
    else:
        anchor_scales = _spread(sizes, (sizes.lengths / _STRIDE).clip(1, 64), most=5)
    logger.info("Anchors: scales %s and ratios %s, to span each class", anchor_scales, ratios)
    return {
        "base": base,
        "SCALES": list(scales),
        "network.ANCHOR_SCALES": anchor_scales,
        "network.ANCHOR_RATIOS": ratios,
        **_schedule(sum(map(len, train)), scales[0], chosen),
        "TRAIN.KEEP_EMPTY": True,
        "TRAIN.REPEAT_THRESH": REPEAT_THRESH,
        "TRAIN.model_prefix": base.partition("/")[0],
    }


def _chosen_base(chosen: Mapping[str, Any]) -> str | None:
    """Return the recipe of the network that the user has named, if any."""
    if "symbol" in chosen:
        user = USER_SYMBOLS.get(chosen["symbol"].lower())
        names = [cls.__name__ for cls in user.cls.__mro__[1:]] if user else [chosen["symbol"]]
        if any("_fpn_" in name for name in names):
            return FPN
        return FASTER_RCNN if any("_rcnn" in name for name in names) else RFCN
    return None


def _scales(short_side: int) -> tuple[int, int]:
    return short_side, round(short_side * _LONG_OVER_SHORT)


def _sizes(train: Sequence[IMDB], scales: Sequence[int]) -> BoxSizes:
    """Return the boxes as the network would see them."""
    return box_sizes(train, lambda width, height: fit_scale(height, width, *scales))


def _spread(sizes: BoxSizes, values: np.ndarray, most: int) -> list[float]:
    """Return values about a factor 2 apart that span the middle 80% of each class's `values`."""
    ranges = [np.quantile(values[rows], [0.1, 0.9]) for rows in sizes.by_class().values()]
    low = np.min(ranges)
    high = np.max(ranges)
    count = int(np.clip(round(math.log2(high / low)) + 1, 1, most))
    spread = np.geomspace(low, high, count) if count > 1 else [np.median(values)]
    return [float(f"{value:.2g}") for value in spread]


def _schedule(images: int, short_side: int, chosen: Mapping[str, Any]) -> dict[str, int]:
    """A larger set needs more updates, but fewer passes. A larger input gets fewer, slower ones."""
    updates = 140 * math.sqrt(images) * min(_SHORT_SIDE / short_side, 1) ** 2
    updates = np.clip(updates, _MIN_UPDATES, _MAX_UPDATES)
    one_pass = 2 * images  # Each image is also mirrored.
    epoch_updates = chosen.get("TRAIN.epoch_updates") or one_pass
    epochs = chosen.get("TRAIN.end_epoch", max(round(updates / one_pass), 2))
    return {"TRAIN.end_epoch": epochs, "TRAIN.warmup_step": warmup_updates(epochs * epoch_updates)}
