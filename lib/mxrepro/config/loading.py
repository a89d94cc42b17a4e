"""Finding recipes and merging them into one checked configuration."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from easydict import EasyDict

from mxrepro.config.schema import Setting, nearest, schemas, standard_classes
from mxrepro.config.user_schema import CUSTOM, schema_of
from mxrepro.config.yaml_text import parse_yaml
from mxrepro.errors import ConfigError
from mxrepro.registry import MODELS, USER_SYMBOLS, missing_relative, model_of
from mxrepro.utils.files import MEGABYTE, StrPath, read_bytes

Overrides = Sequence[str] | Mapping[str, Any] | None
MAX_BYTES = MEGABYTE
MAX_PARENTS = 8
_IMPORT_IT = "if it is a class of yours, give its file with --import FILE"


class _Layer(NamedTuple):
    source: str
    values: dict[str, Any]


class _Dumper(yaml.SafeDumper):
    """Writes one key on a line, with its list beside it."""

    def represent_sequence(self, tag: str, sequence: Any, flow_style: Any = None) -> Any:
        return super().represent_sequence(tag, sequence, flow_style=True)


def shipped_recipes() -> dict[str, Path]:
    """Return the recipes that come with the package, as `<model>/<name>`."""
    root = Path(str(resources.files("mxrepro.experiments")))
    return {f"{p.parent.parent.name}/{p.stem}": p for p in sorted(root.glob("*/cfgs/*.yaml"))}


def find_recipe(name: StrPath, folder: Path = Path()) -> Path:
    """Return the file that a path, taken from `folder`, or a `<model>/<name>` stands for."""
    path = folder / Path(name).expanduser()
    if path.is_file():
        return path
    recipes = shipped_recipes()
    key = str(name).removesuffix(".yaml")
    if key not in recipes:
        raise ConfigError(
            f"{name}: no such file or shipped recipe; the nearest recipe is {nearest(key, recipes)}"
        )
    return recipes[key]


def load_config(path: StrPath, overrides: Overrides = None) -> EasyDict:
    """Return the settings of a recipe, with attribute and dictionary access.

    `path` is a YAML file or a shipped `<model>/<name>`. `overrides` is a list of
    `KEY=value` with YAML values, or a mapping from dotted keys to values.
    """
    file = find_recipe(path)
    layers = _recipe_layers(file)
    layers[-1].values.setdefault("name", file.stem)
    return _merge([*layers, _Layer("--set", parse_overrides(overrides))])


def config_from_settings(
    settings: Mapping[str, Any], source: object, overrides: Overrides = None
) -> EasyDict:
    """Return the configuration of nested `settings`, such as a checkpoint holds."""
    return _merge(
        [_Layer(str(source), flatten(settings)), _Layer("--set", parse_overrides(overrides))]
    )


def dump_config(settings: Mapping[str, Any]) -> str:
    """Return settings as YAML that `load_config` reads back."""
    plain = json.loads(json.dumps(settings))
    return yaml.dump(plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested settings by dotted key."""

    def leaves(branch: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in branch.items():
            if isinstance(value, Mapping):
                yield from leaves(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}", value

    return dict(leaves(tree, ""))


def nest(values: Mapping[str, Any]) -> EasyDict:
    """Undo `flatten`."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *sections, leaf = key.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[leaf] = value
    return EasyDict(tree)


def _recipe_layers(file: Path) -> list[_Layer]:
    """Return a recipe behind the chain of recipes that its `base` names."""
    layers: list[_Layer] = []
    while len(layers) <= MAX_PARENTS:
        tree = parse_yaml(read_bytes(file, MAX_BYTES, ConfigError), file)
        if not isinstance(tree, dict):
            raise ConfigError(f"{file}: holds no settings; a recipe has lines of 'key: value'")
        base = tree.pop("base", None)
        # As in Docker Compose, a key such as `x-shared` only holds anchors for `<<` to merge.
        tree = {key: value for key, value in tree.items() if not key.startswith("x-")}
        layers.insert(0, _Layer(str(file), flatten(tree)))
        if not base:
            return layers
        try:
            file = find_recipe(str(base), file.parent)
        except ConfigError as error:
            raise ConfigError(f"{file}: base {error}") from error
    raise ConfigError(f"{file}: 'base' goes in a circle, or past the limit of {MAX_PARENTS} files")


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Return overrides by dotted key, their values still unconverted."""
    if isinstance(overrides, Mapping):
        return flatten(overrides)
    values: dict[str, Any] = {}
    for item in [overrides] if isinstance(overrides, str) else overrides or ():
        key, equals, text = item.partition("=")
        if not equals:
            raise ConfigError(f"--set {item}: has no value; write KEY=value")
        values |= flatten({key.strip(): parse_yaml(text, f"--set {item}")})
    return values


def _schema_for(layers: list[_Layer]) -> Mapping[str, Setting]:
    named = [layer for layer in layers if "symbol" in layer.values]
    symbol = str(named[-1].values["symbol"]) if named else ""
    values = {key: str(value).lower() for layer in layers for key, value in layer.values.items()}
    relative = missing_relative(symbol.lower(), values)
    if relative:
        kind, advice = relative
        raise ConfigError(
            f"{layers[-2].source}: {symbol} here is {kind}, which mxrepro does not have; {advice}"
        )
    if model_of(symbol):
        for base in named[:-1]:  # It may name another network of the same model.
            if model_of(str(base.values["symbol"])) == model_of(symbol):
                del base.values["symbol"]
        return schema_of(values)
    known = [name for model in MODELS.values() for name in model.networks] + [*USER_SYMBOLS]
    fix = f"set symbol to one of {', '.join(known)}"
    if named:
        raise ConfigError(f"{named[-1].source}: unknown symbol {symbol!r}; {_IMPORT_IT}, or {fix}")
    raise ConfigError(f"{layers[0].source}: no symbol; {fix}")


def _convert(key: str, raw: Any, setting: Setting, source: str) -> Any:
    try:
        return setting.convert(raw)
    except ValueError as error:
        or_import = f", or {_IMPORT_IT}" if key == "dataset.dataset" else ""
        raise ConfigError(f"{source}: {key} is {raw!r:.80}; {error}{or_import}") from error


def _merge(layers: list[_Layer]) -> EasyDict:
    schema = _schema_for(layers)
    values = {key: setting.convert(setting.default) for key, setting in schema.items()}
    counted_in = ""
    for source, layer in layers:
        # Other images must not be paired with the ground truth of the earlier ones.
        earlier_path = values["dataset.dataset_path"]
        if layer.get("dataset.dataset_path", earlier_path) != earlier_path:
            values["dataset.label_path"] = ""
        for key, raw in layer.items():
            if key in schema:
                values[key] = _convert(key, raw, schema[key], source)
            elif key.startswith(CUSTOM) and not any(k.startswith(CUSTOM) for k in schema):
                raise ConfigError(
                    f"{source}: {key} is for a registered class, and {values['symbol']} has no "
                    "such settings; set symbol or dataset.dataset to your class"
                )
            elif owners := [model for model, other in schemas().items() if key in other]:
                raise ConfigError(
                    f"{source}: {key} does not apply to {schema['symbol'].default}, only to "
                    f"{', '.join(owners)}; leave it, or the flag that sets it, out"
                )
            elif not any(known.startswith(f"{key}.") for known in schema):
                raise ConfigError(
                    f"{source}: unknown key {key}; did you mean {nearest(key, schema)}?"
                )
            elif raw is not None:
                raise ConfigError(
                    f"{source}: {key} is {raw!r:.80}; it is a section: put keys in it"
                )
        # New class names replace a count that came before them.
        if "dataset.NUM_CLASSES" in layer or "dataset.classes" in layer:
            counted_in = source if "dataset.NUM_CLASSES" in layer else ""

    for key, setting in schema.items():
        if setting.count_of:
            values[key] = math.prod(len(values[other]) for other in setting.count_of)
    data_format = values["dataset.dataset"]
    classes = values["dataset.classes"] or list(standard_classes().get(data_format, ()))
    if not classes:
        raise ConfigError(
            f"{layers[-2].source}: dataset.classes is empty, and {data_format} data has no "
            "standard classes; list them, or let `mxrepro init` write the recipe"
        )
    if counted_in and values["dataset.NUM_CLASSES"] != len(classes) + 1:
        raise ConfigError(
            f"{counted_in}: dataset.NUM_CLASSES is {values['dataset.NUM_CLASSES']}, but there are "
            f"{len(classes)} class names and the background; list yours in dataset.classes"
        )
    return nest(values | {"dataset.classes": classes, "dataset.NUM_CLASSES": len(classes) + 1})
