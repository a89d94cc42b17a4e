"""The models, one folder each. `registry.py` lists them."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from mxrepro.registry import MODELS, USER_SYMBOLS, model_of

if TYPE_CHECKING:
    from mxrepro.core.model import Model
    from mxrepro.core.pipeline import Pipeline
    from mxrepro.dataset import IMDB


def model_class(name: str) -> "type[Model]":
    """Return the class of a model, given its name or one of its `symbol` values."""
    user = USER_SYMBOLS.get(name.lower())
    if user and not user.is_network:
        return user.cls
    name = model_of(name) or name
    return getattr(import_module(f"mxrepro.models.{name}.model"), MODELS[name].class_name)


def pipeline_class(name: str) -> "type[Pipeline]":
    """Return the part of `model_class` that needs no MXNet."""
    user = USER_SYMBOLS.get(name.lower())
    if user and not user.is_network:
        return user.cls
    name = model_of(name) or name
    module = import_module(f"mxrepro.models.{name}.pipeline")
    return getattr(module, f"{MODELS[name].class_name}Pipeline")


def suggest_settings(
    symbol: str, train: Sequence["IMDB"], chosen: Mapping[str, Any]
) -> dict[str, Any]:
    """Return settings, by dotted key, that suit a user's data, a CPU and those `chosen`.

    For our models this needs no MXNet. A registered class may have its own `suggest`.
    """
    user = USER_SYMBOLS.get(symbol.lower())
    if user and hasattr(user.cls, "suggest"):
        return user.cls.suggest(train, chosen)
    name = model_of(symbol)
    if name not in MODELS:
        return {}
    return import_module(f"mxrepro.models.{name}.suggest").suggest_settings(train, chosen)
