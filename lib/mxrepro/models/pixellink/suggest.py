"""The settings that follow from a training set."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mxrepro.config import load_config
from mxrepro.dataset.imdb import IMDB
from mxrepro.models.pixellink.decoding import rectangle_sides
from mxrepro.utils.lr_scheduler import short_run

QUICK = "pixellink/resnet18_ic15_quick"
# The shorter side, in input pixels, of a typical word of ICDAR 2015.
_WORD_SIDE = 24
_MAX_INPUT_SIDE = 2048


def _word_sides(train: Sequence[IMDB]) -> np.ndarray:
    """Return the (N, 2) shorter and longer sides of the words that are not ignored."""
    sides = [np.empty((0, 2))]
    for imdb in train:
        for index in range(len(imdb)):
            truth = imdb.truth(index)
            sides.append(rectangle_sides(truth.quads[~truth.ignored]))
    return np.vstack(sides)


def _typical_size(train: Sequence[IMDB]) -> list[int]:
    """Return the width and height that have the images' median area and median aspect ratio."""
    widths, heights = np.array([imdb.size(n) for imdb in train for n in range(len(imdb))]).T
    area = np.median(widths * heights)
    aspect = np.median(widths / heights)
    return [round(np.sqrt(area * aspect)), round(np.sqrt(area / aspect))]


def learnt_settings(train: Sequence[IMDB]) -> dict[str, Any]:
    """Return the values that `auto` stands for in the TEST section."""
    settings: dict[str, Any] = {"MIN_SIDE": 0, "MIN_AREA": 0}
    if train:
        settings["IMAGE_SIZE"] = _typical_size(train)
    sides = _word_sides(train)
    if len(sides):  # Each limit drops half a percent, so 99% of the words pass both.
        for key, values in {"MIN_SIDE": sides[:, 0], "MIN_AREA": sides.prod(axis=1)}.items():
            settings[key] = float(np.floor(np.quantile(values, 0.005, method="lower")))
    return settings


def suggest_settings(train: Sequence[IMDB], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Return the changes to the quick recipe that show a user's words at ICDAR's size."""
    learnt = learnt_settings(train)
    word_side = max(np.median(_word_sides(train)[:, 0]), 1)
    scale = min(_WORD_SIDE / word_side, _MAX_INPUT_SIDE / max(learnt["IMAGE_SIZE"]))
    test_size = [32 * max(round(side * scale / 32), 2) for side in learnt["IMAGE_SIZE"]]
    test_size = chosen.get("TEST.SIZE", test_size)
    crop_side = chosen.get("TRAIN.SIZE", min(load_config(QUICK).TRAIN.SIZE, *test_size))
    # A crop of this share of its image has the scale of the test.
    share = crop_side**2 / np.prod(test_size)
    return {
        "base": QUICK,
        "TEST.SIZE": test_size,
        **{f"TEST.{key}": value for key, value in learnt.items()},
        "TRAIN.SIZE": crop_side,
        "TRAIN.CROP_AREA": [float(f"{min(share * factor, 1):.2g}") for factor in (0.45, 2.5)],
        **short_run(sum(map(len, train)), 180, chosen),
    }
