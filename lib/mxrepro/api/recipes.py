"""Writing a recipe for a user's own data."""

import logging
import math
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from easydict import EasyDict

from mxrepro.api import schedule
from mxrepro.config import config_from_settings, dump_config, load_config
from mxrepro.config.loading import flatten, nest, parse_overrides
from mxrepro.config.user_schema import schema_of
from mxrepro.dataset import IMDB, open_set, open_training_sets, reader
from mxrepro.dataset.checking import require_sound
from mxrepro.dataset.file_stems import label_stems, stem_key
from mxrepro.dataset.set_lists import INCOMPLETE_MARK
from mxrepro.errors import ConfigError, DataError
from mxrepro.models import model_class, pipeline_class, suggest_settings
from mxrepro.mxnet_import import python_is_supported
from mxrepro.registry import MODELS, USER_READERS, USER_SYMBOLS, model_of, recipe_folders
from mxrepro.utils import runtime
from mxrepro.utils.files import files_under, open_regular, write_text
from mxrepro.utils.image_file import IMAGE_SUFFIXES

logger = logging.getLogger(__name__)

_SET_KEYS = {
    "train": "dataset.image_set",
    "val": "dataset.val_image_set",
    "test": "dataset.test_image_set",
}
# A format gives way to a later one only if it labels less than this share of what that one does.
_MIN_SHARE = 0.9


def _symbol_named(model: str) -> str:
    """Return the `symbol` that `--model` stands for: its own, or that of its demo."""
    if model.lower() in recipe_folders():
        return load_config(f"{model.lower()}/demo").symbol
    if not model_of(model):
        known = ", ".join([*recipe_folders(), *USER_SYMBOLS])
        raise ConfigError(
            f"--model {model}: give one of {known}, a recipe's symbol, or your class with "
            "--import FILE"
        )
    return model


def _formats(model: str | None) -> dict[str, str]:
    """Return the `symbol` of the first model that reads each format, of all models or of one.

    `model` may also be a `symbol`. The formats of registered readers come first.
    """
    formats: dict[str, str] = {}
    for symbol in map(_symbol_named, [model] if model else MODELS):
        kinds = schema_of({"symbol": symbol})["dataset.dataset"].choices
        for kind in sorted(kinds, key=lambda kind: kind.lower() not in USER_READERS):
            formats.setdefault(kind, symbol)
    return formats


def recognise(data: Path, labels: Path | None = None, model: str | None = None) -> str:
    """Return the format that labels most of a folder's images or scans."""
    layouts = {kind: reader(kind).layout_class(data, labels or "") for kind in _formats(model)}
    counts = {kind: layout.count_labelled() for kind, layout in layouts.items()}
    counts = {kind: count for kind, count in counts.items() if count}
    if not counts:
        for layout in layouts.values():
            layout.refuse_lookalike()
        raise _nothing_recognised(data, labels, model)
    chosen = next(kind for kind in counts if counts[kind] >= _MIN_SHARE * max(counts.values()))
    if len(counts) > 1:
        found = ", ".join(f"{count} as {kind}" for kind, count in counts.items())
        message = "Labelled samples: %s. Taking %s; --set dataset.dataset=FORMAT chooses another"
        logger.info(message, found, chosen)
    if not model:
        layouts[chosen].refuse_lookalike()
    return chosen


def _nothing_recognised(data: Path, labels: Path | None, model: str | None) -> DataError:
    """Say what a folder does hold, and what to do about it."""
    stated = [labels] if labels and labels.is_file() else files_under(labels or data)
    files = list(dict.fromkeys([*files_under(data), *stated]))
    endings = Counter(path.suffix.lower() or "other" for path in files)
    found = ", ".join(f"{count} {ending}" for ending, count in endings.most_common(6)) or "no"
    stems = {stem_key(p.stem) for p in files if p.suffix.lower() in IMAGE_SUFFIXES | {".bin"}}
    texts = [path for path in files if path.suffix.lower() in (".txt", ".csv", ".xml", ".json")]
    paired = [path for path in texts if not stems.isdisjoint(label_stems(path.stem))]
    elsewhere = "give the folders as --images DIR --labels DIR"
    if not stems:
        advice = f"it has no images or scans, so unpack them there, or {elsewhere}"
    elif not texts:
        advice = f"label the images, or if their labels are elsewhere, {elsewhere}"
    else:
        example = max(paired or texts, key=lambda path: path.is_file() and path.stat().st_size)
        with open_regular(example) as file:
            start = " ".join(file.read(80).decode(errors="replace").split())
        advice = f"{example} starts with {start!r}, so export the labels in one of those formats"
        if not paired:
            advice += ", each named as its image is"
        advice += f", or if they are in one, {elsewhere}"
    return DataError(
        f"{data}: holds {found} files, but no labels in a format that {model or 'any model'} reads "
        f"({', '.join(_formats(model))}); {advice}"
    )


def write_recipe(
    data: Path,
    out: Path,
    model: str | None = None,
    overrides: Sequence[str] = (),
    labels: Path | None = None,
    minutes: float | None = None,
) -> None:
    """Write the recipe `out` for the folder `data`, with any lists that it needs beside it.

    `labels` is the folder or the file of the ground truth, if the user has named one.
    With `minutes`, the schedule takes about that long on this machine.
    """
    if minutes is not None and "TRAIN.epoch_updates" in parse_overrides(overrides):
        raise ConfigError("--minutes: sets TRAIN.epoch_updates, which --set does too; give one")
    data = data.expanduser().resolve()
    labels = labels.expanduser().resolve() if labels else None
    recipe = out.expanduser().resolve()
    for folder in filter(None, (data, labels)):
        if recipe.is_relative_to(folder):
            raise ConfigError(
                f"{out}: lies inside {folder}, which is never written to; choose another --out"
            )
    _require_new(recipe)
    formats = _formats(model)
    stated = parse_overrides(overrides).get("dataset.dataset") or recognise(data, labels, model)
    kind = next((kind for kind in formats if kind.lower() == str(stated).lower()), None)
    if not kind:
        known = ", ".join(formats)
        raise ConfigError(f"--set: dataset.dataset is {stated!r:.80}; give one of {known}")
    symbol = formats[kind]
    blank = {"symbol": symbol}
    schema = schema_of(blank)
    seed = {key: value for key, value in parse_overrides(overrides).items() if key == "seed"}
    found = reader(kind).survey(data, config_from_settings(blank, out, seed).seed, labels or "")
    settings: dict[str, Any] = {
        "output_path": str(recipe.parent / "output"),
        "dataset.dataset": kind,
        **{key: value for key, value in found.settings.items() if key in schema},
    }
    lists = {}
    for role, subset in found.sets.items():
        settings[_SET_KEYS[role]] = subset.name
        if not subset.name:
            path = _require_new(recipe.with_name(f"{recipe.stem}.{role}.txt"))
            # A held-out set stays whole, so that its score counts what it leaves out.
            incomplete = subset.incomplete if role != "train" else ()
            lines = [*subset.ids, *(INCOMPLETE_MARK + name for name in incomplete)]
            lists[path] = "".join(f"{line}\n" for line in lines)
            settings[_SET_KEYS[role]] = str(path)

    recipe.parent.mkdir(parents=True, exist_ok=True)
    try:
        for path, text in lists.items():
            write_text(path, text)
        cfg = config_from_settings(blank | settings, out, overrides)
        training = open_training_sets(cfg)
        roles = [role for role in found.sets if role != "train"]
        held_out = {role: open_set(cfg, settings[_SET_KEYS[role]]) for role in roles}
        require_sound([*training, *held_out.values()])
        for imdb in [*training, *held_out.values()]:
            logger.info("%s", imdb.describe(range(len(imdb))))
        if not any(imdb.classes_present() for imdb in training):
            raise DataError(
                f"{data}: its training set holds no object that is not difficult or ignored; "
                "label some"
            )
        chosen = {key: flatten(cfg).get(key) for key in parse_overrides(overrides)}
        if model:
            chosen.setdefault("symbol", cfg.symbol)
        settings = suggest_settings(symbol, training, chosen) | settings | chosen
        note = "# Any setting that is not here comes from `base`.\n"
        write_text(recipe, note + dump_config(nest(settings)))
        cfg = load_config(recipe)
        validation_images = len(held_out["val"]) if "val" in held_out else 0
        settings |= _timed_settings(cfg, training, validation_images, minutes) | chosen
        write_text(recipe, note + dump_config(nest(settings)))
    except BaseException:
        for path in [*lists, recipe]:
            path.unlink(missing_ok=True)
        raise
    logger.info("Wrote %s. Next: mxrepro train-test --cfg %s", out, shlex.quote(str(out)))


def _timed_settings(
    cfg: EasyDict, training: Sequence[IMDB], validation_images: int, minutes: float | None
) -> dict[str, int]:
    """Say how long the recipe trains, and return the changes that make it take `minutes`.

    The model also refuses settings that do not fit. Without MXNet, its pipeline checks some.
    """
    if minutes is None and not python_is_supported():
        pipeline_class(cfg.symbol)(cfg, training)
        return {}
    runtime.start()
    model_class(cfg.symbol)(cfg, training)
    if not cfg.TRAIN.end_epoch:  # A user's model that suggests no schedule.
        if minutes is not None:
            raise ConfigError(
                f"--minutes: {cfg.symbol} suggests no number of epochs to fit; also give "
                "--set TRAIN.end_epoch=N"
            )
        return {}
    logger.info("Timing a few updates")
    pace = schedule.measure_pace(cfg, training, validation_images)
    if minutes is not None:
        pace = pace.within(minutes)
    logger.info(
        "Schedule: %d epochs of %d updates, about %d minutes here; --minutes N changes it",
        pace.epochs,
        pace.epoch_updates,
        math.ceil(pace.minutes),
    )
    return {} if minutes is None else pace.settings()


def _require_new(path: Path) -> Path:
    if path.exists():
        raise ConfigError(f"{path}: exists already; remove it, or choose another --out")
    return path
