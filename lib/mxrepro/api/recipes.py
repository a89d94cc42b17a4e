"""Writing a recipe for a user's own data."""

import logging
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mxrepro.api.checking import describe_set
from mxrepro.config import config_from_settings, dump_config
from mxrepro.config.loading import flatten, nest, parse_overrides
from mxrepro.config.schema import schemas
from mxrepro.dataset import open_set, open_training_sets
from mxrepro.dataset.checking import require_sound
from mxrepro.dataset.voc_survey import survey
from mxrepro.errors import ConfigError, DataError
from mxrepro.models import model_class
from mxrepro.utils import runtime
from mxrepro.utils.files import write_text

logger = logging.getLogger(__name__)

_SET_KEYS = {
    "train": "dataset.image_set",
    "val": "dataset.val_image_set",
    "test": "dataset.test_image_set",
}


def write_recipe(data: Path, out: Path, model: str = "rfcn", overrides: Sequence[str] = ()) -> None:
    """Write the recipe `out` for the folder `data`, with any lists that it needs beside it."""
    data, recipe = data.expanduser().resolve(), out.expanduser().resolve()
    if recipe.is_relative_to(data):
        raise ConfigError(
            f"{out}: lies inside {data}, which is never written to; choose another --out"
        )
    _require_new(recipe)
    blank = {"symbol": schemas()[model]["symbol"].default}
    found = survey(data, config_from_settings(blank, out, overrides).seed)
    settings: dict[str, Any] = {
        "output_path": str(recipe.parent / "output"),
        "dataset.dataset": "PascalVOC",
        "dataset.dataset_path": str(found.root),
        "dataset.classes": found.classes,
    }
    lists = {}
    for role, members in found.sets.items():
        settings[_SET_KEYS[role]] = members.name
        if not members.name:
            path = _require_new(recipe.with_name(f"{recipe.stem}.{role}.txt"))
            lists[path] = "".join(f"{name}\n" for name in members.ids)
            settings[_SET_KEYS[role]] = str(path)

    recipe.parent.mkdir(parents=True, exist_ok=True)
    try:
        for path, text in lists.items():
            write_text(path, text)
        cfg = config_from_settings(blank | settings, out, overrides)
        training = open_training_sets(cfg)
        held_out = [
            open_set(cfg, settings[_SET_KEYS[role]]) for role in found.sets if role != "train"
        ]
        require_sound([*training, *held_out])
        if all(imdb.truth(i).difficult.all() for imdb in training for i in range(len(imdb))):
            raise DataError(f"{data}: its training pictures hold no object that is not difficult")
        runtime.start()
        chosen = {key: flatten(cfg).get(key) for key in parse_overrides(overrides)}
        settings = model_class(model).suggest(training, chosen) | settings | chosen
        write_text(
            recipe,
            "# Any setting that is not here comes from `base`.\n" + dump_config(nest(settings)),
        )
    except BaseException:
        for path in lists:
            path.unlink(missing_ok=True)
        raise
    for imdb in [*training, *held_out]:
        logger.info("%s", describe_set(imdb, range(len(imdb))))
    logger.info("Wrote %s. Next: mxrepro train-test --cfg %s", out, shlex.quote(str(out)))


def _require_new(path: Path) -> Path:
    if path.exists():
        raise ConfigError(f"{path}: exists already; remove it, or choose another --out")
    return path
