"""The two-stage detector, input size, anchors and schedule that suit a user's boxes."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mxrepro.dataset.box_statistics import REPEAT_THRESH, BoxSizes, box_sizes
from mxrepro.dataset.imdb import IMDB
from mxrepro.registry import MODELS, USER_SYMBOLS, model_of, network_class
from mxrepro.utils.image import fit_scale
from mxrepro.utils.lr_scheduler import warmup_updates
from mxrepro.weights.sources import find_local_weights, read_weights

logger = logging.getLogger(__name__)

# The quick recipe of each detector, by the end of its `symbol`.
_RECIPES = {
    "rfcn": "rfcn/resnet18_voc07_quick",
    "rcnn": "faster_rcnn/resnet18_voc07_quick",
    "fpn_rcnn": "fpn/resnet18_voc07_quick",
}
# These mean something else to FPN, so a user who gives one keeps R-FCN.
_DETECTORS_OWN = {"TRAIN.lr", "TRAIN.warmup_lr", "TRAIN.HEAD_LR_MULT", "network.ANCHOR_SCALES"}
_SHORT_SIDE = 320
_MAX_SHORT_SIDE = 800
_LONG_OVER_SHORT = 5 / 3
_STRIDE = 16
_FINEST_PYRAMID_STRIDE = 4
# In input pixels. A detector with one stride of 16 misses objects below three cells.
_PYRAMID_BELOW = 48
# The input is enlarged until the smallest class has about this length.
_MIN_LENGTH = 20
# Times the square root of the number of images. 300 images then train for about 18 core-minutes.
_UPDATES_PER_ROOT = 170
_MAX_UPDATES = 60_000
_MIN_UPDATES = 600


def suggest_settings(train: Sequence[IMDB], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Return the changes to a quick recipe that suit `train` and the `chosen` settings."""
    scales = chosen.get("SCALES", [_scales(_SHORT_SIDE)])[0]
    label, length = _sizes(train, scales).smallest_class()
    logger.info(
        "Class %r has the smallest objects: at a short side of %d, a quarter are under %d pixels",
        train[0].classes[label],
        scales[0],
        length,
    )
    settings = _detector_settings(length, chosen)
    if "SCALES" not in chosen and length < _MIN_LENGTH:
        scales = _scales(
            min(32 * math.ceil(_SHORT_SIDE * _MIN_LENGTH / length / 32), _MAX_SHORT_SIDE)
        )
    sizes = _sizes(train, scales)
    _, length = sizes.smallest_class()
    logger.info("Input: a short side of %d, where a quarter are under %d pixels", scales[0], length)

    ratios = _spread(sizes, (sizes.sides[:, 1] / sizes.sides[:, 0]).clip(0.1, 10), most=4)
    if settings["base"] == _RECIPES["fpn_rcnn"]:
        # The levels double in size, so two scales cover all sizes from the first anchor's up.
        first = float(np.clip(length / _FINEST_PYRAMID_STRIDE, 1, 4))
        anchor_scales = [round(first, 1), round(first * math.sqrt(2), 1)]
    else:
        anchor_scales = _spread(sizes, (sizes.lengths / _STRIDE).clip(1, 64), most=5)
    logger.info("Anchors: scales %s and ratios %s, to fit every class", anchor_scales, ratios)
    return {
        **settings,
        "SCALES": list(scales),
        "network.ANCHOR_SCALES": anchor_scales,
        "network.ANCHOR_RATIOS": ratios,
        **_schedule(sum(map(len, train)), scales[0], chosen),
        "TRAIN.KEEP_EMPTY": True,
        "TRAIN.REPEAT_THRESH": REPEAT_THRESH,
        "TRAIN.model_prefix": settings["base"].partition("/")[0],
    }


def _detector_settings(smallest: float, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base`, `symbol` and the starting weights, as the user or the objects decide."""
    pretrained = chosen.get("network.pretrained", "")
    symbol = chosen.get("symbol") or _symbol_of_weights(pretrained)
    reason = "as you chose"
    if not symbol:
        kind = "rfcn"
        if chosen.keys().isdisjoint(_DETECTORS_OWN):
            kind = "fpn_rcnn" if smallest < _PYRAMID_BELOW else "rfcn"
            reason = f"since FPN is for objects under {_PYRAMID_BELOW} pixels, and R-FCN for larger"
        named_depth = re.search(r"resnet\D*(?:v1_)?(50|101)", Path(pretrained).name)
        symbol = f"resnet_v1_{named_depth[1] if named_depth else 18}_{kind}"
    logger.info("Detector: %s, %s", symbol, reason)

    _, _, depth, kind = _our_ancestor(symbol).replace("_dcn", "").split("_", 3)
    settings = {"base": _RECIPES[kind], "symbol": symbol}
    if depth != "18":
        settings["network.pretrained"] = f"timm/resnet{depth}.tv_in1k"
    return settings


def _symbol_of_weights(pretrained: str) -> str | None:
    """Return the network of a trained detector on this machine. Nothing is downloaded."""
    path = find_local_weights(pretrained) if pretrained else None
    record = read_weights(path).record if path else None
    symbol = record.settings["symbol"] if record else ""
    return symbol if model_of(symbol) == "rfcn" else None


def _our_ancestor(symbol: str) -> str:
    """Return the nearest of our networks that `symbol` is, or is a subclass of."""
    if symbol.lower() not in USER_SYMBOLS:
        return symbol.lower()
    names = (cls.__name__ for cls in network_class(symbol).__mro__)
    return next((name for name in names if name in MODELS["rfcn"].networks), "resnet_v1_18_rfcn")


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
    updates = _UPDATES_PER_ROOT * math.sqrt(images) * min(_SHORT_SIDE / short_side, 1)
    updates = np.clip(updates, _MIN_UPDATES, _MAX_UPDATES)
    one_pass = 2 * images  # Each image is also mirrored.
    epoch_updates = chosen.get("TRAIN.epoch_updates") or one_pass
    epochs = chosen.get("TRAIN.end_epoch", max(round(updates / one_pass), 2))
    return {"TRAIN.end_epoch": epochs, "TRAIN.warmup_step": warmup_updates(epochs * epoch_updates)}
