"""Published scores, for a run that repeats the recipe and the test that they are of.

A model's folder may list them in `published.yaml`.
"""

from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import PurePath
from typing import Any

import yaml
from easydict import EasyDict

from mxrepro.checkpoint.file import Record
from mxrepro.checkpoint.settings import TRAINING_KEYS
from mxrepro.config import load_config
from mxrepro.config.loading import flatten
from mxrepro.config.schema import Setting, schemas
from mxrepro.registry import USER_SYMBOLS, model_of

# The starts of the keys that may differ from the paper's recipe.
_INCIDENTAL = (
    *("name", "output_path", "gpus", "seed", "precision", "default.", "network.pretrained_epoch"),
    *("dataset.dataset_path", "dataset.val_image_set", "TEST.test_epoch", "TEST.maps"),
    *("TRAIN.model_prefix", "TRAIN.RESUME", "TRAIN.begin_epoch"),
    *("TRAIN.keep_epochs", "TRAIN.save_minutes", "TEST.allow_"),
)


def _agrees(key: str, setting: Setting, ours: Any, theirs: Any) -> bool:
    if key == "network.pretrained":
        return PurePath(ours).name == PurePath(theirs).name
    decided_later = theirs == "auto" and key != "dataset.ap_method"
    has_no_effect = not setting.doc
    return ours == theirs or decided_later or has_no_effect or key.startswith(_INCIDENTAL)


def _is_official_set(entry: Mapping[str, Any], ids: Sequence[str]) -> bool:
    if entry["samples"] != len(ids):
        return False
    return "with_id" not in entry or any(PurePath(name).name == entry["with_id"] for name in ids)


def published(cfg: EasyDict, record: Record | None, ids: Sequence[str]) -> dict[str, Any] | None:
    """Return the `source` and `scores` that stand beside a finished run on a whole test set."""
    if cfg.symbol.lower() in USER_SYMBOLS:
        return None
    model = model_of(cfg.symbol) or ""
    ours = flatten(cfg)
    if record and record.updates_per_epoch:
        # A run that was trained otherwise may be tested with the paper's YAML.
        trained = flatten(record.settings)
        ours |= {key: trained[key] for key in trained if key.startswith(TRAINING_KEYS)}
        unfinished = record.epoch < cfg.TRAIN.end_epoch
        remark = ""
    else:
        unfinished = cfg.TEST.test_epoch in range(1, cfg.TRAIN.end_epoch)
        remark = ". How the tested weights were trained is not recorded in them"
    file = resources.files(f"mxrepro.models.{model}") / "published.yaml"
    if unfinished or not file.is_file():
        return None

    for entry in yaml.safe_load(file.read_bytes()):
        theirs = flatten(load_config(entry["recipe"], entry.get("with")))
        same_recipe = all(
            _agrees(key, setting, ours[key], theirs[key])
            for key, setting in schemas()[model].items()
        )
        if same_recipe and _is_official_set(entry, ids):
            return {"source": entry["source"] + remark, "scores": entry["scores"]}
    return None
