"""The settings that `init` writes for a user's masks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from mxrepro.dataset.imdb import IMDB

QUICK = "saliency/vgg16_ecssd_quick"
_EFFORT = 3.5  # Times √images, the updates in an epoch: 50 for the quick recipe's 200.


def suggest_settings(train: Sequence[IMDB], chosen: Mapping[str, Any]) -> dict[str, Any]:
    updates = math.ceil(_EFFORT * math.sqrt(sum(map(len, train))))
    return {"base": QUICK, "dataset.edge_path": "", "TRAIN.epoch_updates": updates}
