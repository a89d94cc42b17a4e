"""A recipe's settings against those that a checkpoint or an export stores."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from easydict import EasyDict

from mxrepro.checkpoint.file import StoredModel
from mxrepro.checkpoint.run_folder import CONFIG_FILE
from mxrepro.config import Overrides, config_from_settings, load_config
from mxrepro.config.loading import flatten, nest, parse_overrides
from mxrepro.config.user_schema import CUSTOM, schema_of
from mxrepro.dataset.imdb import IMDB
from mxrepro.errors import ConfigError, WeightsError
from mxrepro.registry import model_of
from mxrepro.utils.files import StrPath
from mxrepro.utils.private_paths import NOT_STORED, without_private_paths

Settings = dict[str, Any]  # By dotted key.

# Each of these is the start of some keys. Only training reads the first group.
TRAINING_KEYS = (
    "TRAIN.",
    "seed",
    "network.pretrained",
    "network.FIXED_PARAMS",
    "dataset.image_set",
    "dataset.val_image_set",
)
_BOOKKEEPING_KEYS = ("name", "output_path", "default.", "dataset.test_image_set", "TEST.test_epoch")
_PERMISSION_KEYS = "TEST.allow_"


class Difference(NamedTuple):
    value: Any
    stored: Any


def public_settings(settings: Mapping[str, Any]) -> Settings:
    """Return settings as files store them: JSON values, with no path of this machine."""
    return without_private_paths(flatten(json.loads(json.dumps(settings))))


def _stored_settings(source: StoredModel) -> Settings:
    if source.record is None:
        return {}
    # Files from before the `precision` setting were all trained in float32.
    return {"precision": "float32"} | public_settings(source.record.settings)


def differences(cfg: EasyDict, source: StoredModel) -> dict[str, Difference]:
    """Return the settings whose values in `cfg` are not the stored ones."""
    stored = _stored_settings(source)
    return {
        key: Difference(value, stored[key])
        for key, value in public_settings(cfg).items()
        if key in stored and stored[key] != value
    }


def fit_config(cfg: EasyDict, source: StoredModel) -> EasyDict:
    """Return `cfg` with `auto` settings as trained. Refuse it if it would misread the weights."""
    symbol = source.record.settings["symbol"] if source.record else cfg.symbol
    if model_of(symbol) != model_of(cfg.symbol):
        raise WeightsError(f"{source.path}: is a {symbol}, not a {cfg.symbol}; leave out --cfg")
    values = flatten(cfg)
    schema = schema_of(values)
    # A class that declares no defaults has only the settings that a recipe or its weights give it.
    for key, stored in _stored_settings(source).items():
        if key.startswith(CUSTOM):
            values.setdefault(key, stored)
    # The recipes that an older run was based on may say `auto` now. That run keeps its numbers.
    if source.record and "precision" not in source.record.settings and cfg.precision == "auto":
        values["precision"] = "float32"
    for key, (value, stored) in differences(cfg, source).items():
        setting = schema[key]
        if value == "auto" or value in setting.words:
            if setting.baked or setting.learnt:
                values[key] = stored
        elif setting.baked:
            raise WeightsError(
                f"{source.path}: was trained with {_describe(key, value, stored)}; "
                "use that value, or fine-tune from it as network.pretrained"
            )
    return nest(values)


def _describe(key: str, value: Any, stored: Any) -> str:
    """Describe a difference. Of two long lists, show the first entry that differs."""
    are_lists = isinstance(value, list) and isinstance(stored, list)
    if are_lists and len(value) == len(stored) > 4:
        index = next(index for index in range(len(value)) if value[index] != stored[index])
        return _describe(f"entry {index + 1} of {key}", value[index], stored[index])
    return f"{key} {stored!r:.200}, not {value!r:.200}"


def require_same_graph(cfg: EasyDict, export: StoredModel) -> None:
    """Refuse a setting that is fixed in an export's graph, and so would have no effect."""
    schema = schema_of(flatten(cfg))
    for key, (value, stored) in differences(cfg, export).items():
        if schema[key].in_graph:
            raise WeightsError(
                f"{export.path}: was exported with {key} {json.dumps(stored)}, which is part of "
                f"its graph; export it again with --set {key}={json.dumps(value)}"
            )


def true_settings(cfg: EasyDict, source: StoredModel) -> tuple[Settings, Settings]:
    """Return what a report or an export says of weights that run with `cfg`.

    The first is `cfg`, with the training settings that the weights really had. The second has
    the values in training of any other settings that differ, such as the input size.
    """
    settings = public_settings(cfg)
    if source.record is None or not source.record.updates_per_epoch:
        return settings, {}
    trained_with = {}
    for key, stored in (_stored_settings(source) | source.record.trained_with).items():
        if key not in settings or settings[key] == stored:
            continue
        if key.startswith(TRAINING_KEYS):
            settings[key] = stored
        elif not key.startswith(("TEST.", *_BOOKKEEPING_KEYS)) and not key.endswith("_path"):
            trained_with[key] = stored
    return settings, trained_with


def scoring_settings(settings: Mapping[str, Any]) -> Settings:
    """Return the settings that can change the score of given weights on given images."""
    others = (*TRAINING_KEYS, *_BOOKKEEPING_KEYS, _PERMISSION_KEYS, "gpus")
    return {
        key: value
        for key, value in public_settings(settings).items()
        if not key.startswith(others) and not key.endswith("_path")
    }


def stored_config(source: StoredModel, overrides: Overrides = None) -> EasyDict:
    """Return the configuration of a checkpoint or an export that comes with no recipe."""
    if source.record is None:
        raise WeightsError(f"{source.path}: carries no settings; give its YAML with --cfg")
    settings = flatten(source.record.settings)
    if settings.get("output_path") == NOT_STORED:
        settings["output_path"] = "./output"
    # The epoch that the recipe meant to test may not have been reached.
    settings["TEST.test_epoch"] = "auto"
    if any(key.startswith("dataset.") for key in parse_overrides(overrides)):
        # What the recipe allowed for its own data is not allowed for other data.
        settings = {key: settings[key] for key in settings if not key.startswith(_PERMISSION_KEYS)}
    cfg = config_from_settings(settings, source.path)
    return config_from_settings(settings | _local_paths(cfg, source.path), source.path, overrides)


def _local_paths(cfg: EasyDict, path: Path) -> Settings:
    """Return the paths that `path` does not store, from the `config.yaml` of its run.

    Results go to the folder in which that run lies now, so a copy does not write to the original.
    """
    stored = flatten(cfg)
    set_name = IMDB.folder_name(cfg.dataset.image_set)
    for folder in _places_of_run(cfg, path.resolve(), set_name):
        if not (folder / CONFIG_FILE).is_file():
            continue
        with suppress(ConfigError):
            local = flatten(load_config(folder / CONFIG_FILE))
            if local["symbol"] != cfg.symbol:
                continue
            public = without_private_paths(local)
            paths = {key: local[key] for key in stored if public[key] == stored[key] != local[key]}
            paths.pop("output_path", None)
            return paths | _output_settings(cfg, folder)
    return {}


def _output_settings(cfg: EasyDict, folder: Path) -> Settings:
    """Return the `output_path` and `name` of the run in `folder`, if it was moved or copied."""
    is_set_folder = folder.name == IMDB.folder_name(cfg.dataset.image_set)
    root = folder.parent if is_set_folder else folder
    if Path(cfg.output_path).expanduser().resolve() / cfg.name == root or not root.name:
        return {}
    return {"output_path": str(root.parent), "name": root.name}


def load_recipe(path: StrPath, overrides: Overrides = None) -> EasyDict:
    """`load_config`, but the `config.yaml` of a copied run writes into the copy."""
    file = Path(path).expanduser().resolve()
    if file.name != CONFIG_FILE or not any(file.parent.glob("*.params")):
        return load_config(path, overrides)
    own_folder = _output_settings(load_config(path), file.parent)
    return load_config(path, own_folder | parse_overrides(overrides))


def _places_of_run(cfg: EasyDict, path: Path, set_name: str) -> Iterator[Path]:
    yield path.parent  # A checkpoint in its folder.
    yield path.parent / set_name  # An export inside its run.
    yield path.parent / "output" / cfg.name / set_name  # An export beside the recipe from `init`.
    yield Path(cfg.output_path).expanduser().resolve() / cfg.name / set_name
