"""The settings that `init` writes for a user's data."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mxrepro.config import load_config
from mxrepro.dataset.box_statistics import REPEAT_THRESH
from mxrepro.dataset.imdb import IMDB
from mxrepro.models.yolov3.anchors import input_boxes, kmeans_anchors
from mxrepro.utils.lr_scheduler import short_run

logger = logging.getLogger(__name__)

QUICK = "yolov3/resnet18_voc07_quick"
# A box much smaller than two cells of the finest feature map is hard to find.
_SMALL_BOX = 16
_MAX_SIDE = 800


def suggest_settings(train: Sequence[IMDB], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Return the changes to the quick recipe that suit `train` and the `chosen` settings."""
    (side,) = load_config(QUICK).TEST.SIZE
    label, small_box = input_boxes(train, [side, side], stretch=True).smallest_class()
    share = small_box / side
    side = 32 * round(np.clip(side * _SMALL_BOX / small_box, side, _MAX_SIDE) / 32)
    side = max(chosen.get("TEST.SIZE", [side]))
    logger.info(
        "Input: a side of %d. Class %r has the smallest objects: a quarter are under %d pixels",
        side,
        train[0].classes[label],
        share * side,
    )

    settings: dict[str, Any] = {"base": QUICK, "TRAIN.REPEAT_THRESH": REPEAT_THRESH}
    if chosen.keys() & {"network.CFG", "network.BACKBONE"}:
        # The quick recipe's frozen layers, and the count of nine anchors, are its own network's.
        settings["network.ANCHORS"] = "kmeans"
        settings["network.FIXED_PARAMS"] = []
    else:
        sizes = input_boxes(train, [side, side], stretch=True).sides
        anchors = kmeans_anchors(sizes, 9, chosen.get("seed", 0))
        settings["network.ANCHORS"] = anchors.ravel().tolist()
    settings["TEST.SIZE"] = [side]
    settings["TRAIN.SIZES"] = [n for n in (side - 64, side - 32, side, side + 32) if n >= 32]
    return settings | short_run(sum(map(len, train)), 100, chosen)
