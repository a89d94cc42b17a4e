"""The settings that exist, as the `defaults.yaml` files declare them, and their types."""

import difflib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from mxrepro.registry import MODELS
from mxrepro.utils.names import class_key

_PACKAGE = Path(__file__).parent.parent
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "off", "0"), False)
MAX_SIDE = 8192


@dataclass(frozen=True)
class Setting:
    """One key. `type` is bool, int, float, text, name, names, scales or any.

    `items` makes it a list of that length, or of any length if 0; with `joined` the list
    is kept as one string, as the original has it, and with `bare_if_single` a list of one is kept
    as its value. `words` are accepted beside the type.
    `baked` says that trained weights depend on the value, and `learnt` that training decides
    its `auto`. `in_graph` says that an export fixes it. `count_of` makes it the product of the
    lengths of other settings.
    """

    default: Any
    type: str
    doc: str = ""
    min: float = -math.inf
    above: float = -math.inf
    max: float = 1e9
    items: int | None = None
    joined: str = ""
    bare_if_single: bool = False
    choices: list[Any] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    baked: bool = False
    learnt: bool = False
    in_graph: bool = False
    count_of: list[str] = field(default_factory=list)

    def convert(self, raw: Any) -> Any:
        """Return `raw` as this setting's type, or raise ValueError saying what it should be."""
        if self.type == "any":
            return _as_written(raw)
        if self.type == "scales" and str(raw).lower() in self.words:
            return str(raw).lower()
        if self.type == "scales":
            return _scales(raw)
        if self.type == "names":
            return _class_names(raw)
        if self.items is None:
            return self._scalar(raw)
        rows = (item if isinstance(item, list) else [item] for item in _as_list(raw))
        values = [self._scalar(item) for row in rows for item in row]
        if words := [value for value in values if value in self.words]:
            if len(values) > 1:
                raise ValueError(f"give {words[0]} alone, or numbers")
            return words[0]
        if self.joined:
            return self.joined.join(map(str, values))
        if len(values) != (self.items or len(values) or 1):
            raise ValueError(f"give a list of {self.items or 'one or more'} values")
        return values[0] if self.bare_if_single and len(values) == 1 else values

    def _scalar(self, raw: Any) -> Any:
        if isinstance(raw, list | tuple) and self.joined:
            return self.joined.join(map(self._scalar, raw))
        if isinstance(raw, list | tuple | dict):
            raise ValueError("give a single value")
        text = "" if raw is None else str(raw).strip()
        if text.lower() in self.words:
            return text.lower()
        if self.type == "bool":
            if text.lower() not in _BOOLEANS:
                raise ValueError("give " + " or ".join(["true", "false", *self.words]))
            value: Any = _BOOLEANS[text.lower()]
        elif self.type in ("int", "float"):
            value = self._number(text)
        elif "\0" in text or (self.type == "name" and re.search(r"[/\\]|^\.*$", text)):
            raise ValueError("give a name that a file could have")
        else:
            value = next((c for c in self.choices if c.lower() == text.lower()), text)
        if self.choices and value not in self.choices:
            raise ValueError(
                "give " + " or ".join(str(c).lower() if c is True else str(c) for c in self.choices)
            )
        return value

    def _number(self, text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or (self.type == "int" and not value.is_integer()):
            kind = "a whole number" if self.type == "int" else "a number such as 0.5 or 1e-3"
            raise ValueError("give " + " or ".join([kind, *self.words]))
        if value < self.min or value <= self.above:
            low = f"at least {self.min:g}" if value < self.min else f"more than {self.above:g}"
            raise ValueError(f"give {low}")
        if value > self.max:
            raise ValueError(f"give at most {self.max:g}")
        return int(value) if self.type == "int" else value


def _as_list(raw: Any) -> list[Any]:
    if hasattr(raw, "tolist"):
        raw = raw.tolist()
    if isinstance(raw, list | tuple):
        return list(raw)
    return re.findall(r"[^\s,;()\[\]]+", "" if raw is None else str(raw))


def _as_written(raw: Any) -> Any:
    """Return a value that has no declared type as the number, flag, text or list that it spells."""
    if hasattr(raw, "tolist"):
        raw = raw.tolist()
    if isinstance(raw, list | tuple):
        return [_as_written(item) for item in raw]
    if raw is None or isinstance(raw, int | float):
        return raw
    if not isinstance(raw, str):
        raise ValueError("give a number, a text, true or false, or a list of them")
    if raw.lower() in ("true", "false"):
        return raw.lower() == "true"
    if re.fullmatch(r"[+-]?(0|[1-9][0-9]{0,17})", raw):
        return int(raw)
    if re.fullmatch(r"[+-]?(0|[1-9][0-9]*)?(\.[0-9]*)?(?<=[0-9.])([eE][+-]?[0-9]{1,2})?", raw):
        return float(raw) if raw.strip("+-.") else raw
    return raw


def _scales(raw: Any) -> list[tuple[int, int]]:
    pair = Setting(None, "int", "", min=32, max=MAX_SIDE, items=2)
    rows = _as_list(raw)
    nested = rows and all(isinstance(row, list | tuple) for row in rows)
    pairs = [pair.convert(row) for row in (rows if nested else [rows])]
    if any(short > long for short, long in pairs):
        raise ValueError("give the short side first, then the cap on the long side")
    return [(short, long) for short, long in pairs]


def _class_names(raw: Any) -> list[str]:
    rows = raw.split(",") if isinstance(raw, str) else _as_list(raw)
    if isinstance(raw, dict) or any(not isinstance(row, str | int) for row in rows):
        raise ValueError("give a list of names, in quotes if they hold punctuation or are 'null'")
    names = [" ".join(str(row).split()) for row in rows]
    names = [name for name in names if name not in ("", "__background__")]
    if len({class_key(name) for name in names}) < len(names):
        raise ValueError("name each class once; letter case does not tell classes apart")
    return names


def _read_yaml(path: str) -> Any:
    # Every command reads these files, and LibYAML is ten times as fast as the Python parser.
    return yaml.load((_PACKAGE / path).read_bytes(), yaml.CSafeLoader)


def read_schema(files: Sequence[str], networks: Sequence[str]) -> dict[str, Setting]:
    """Lay YAML files of the package over the shared ones, field by field."""
    specs: dict[str, dict[str, Any]] = {"symbol": {"default": networks[0], "choices": networks}}
    for file in ["config/defaults.yaml", "config/data.yaml", *files]:
        own = _read_yaml(file)
        included = [_read_yaml(f"config/{name}.yaml") for name in own.pop("include", [])]
        for layer in [*included, own]:
            for key, spec in layer.items():
                specs[key] = specs.get(key, {}) | spec
    return {key: Setting(**spec) for key, spec in specs.items()}


@cache
def schemas() -> Mapping[str, Mapping[str, Setting]]:
    """Return the settings of each of our models, the shared ones included, by dotted key."""
    return {
        name: read_schema([f"models/{name}/defaults.yaml"], list(model.networks))
        for name, model in MODELS.items()
    }


@cache
def standard_classes() -> Mapping[str, list[str]]:
    """Return the class names of the public data sets, by `dataset.dataset`."""
    return _read_yaml("config/class_names.yaml")


def nearest(word: str, known: Collection[str]) -> str:
    """Return the entry of `known` that `word` most likely means, even in another section."""

    def likeness(other: str) -> float:
        pairs = (word, other), (word.rpartition(".")[2], other.rpartition(".")[2])
        return sum(
            difflib.SequenceMatcher(None, a[:99].lower(), b.lower()).ratio() for a, b in pairs
        )

    return max(known, key=likeness)
