"""The models, one folder each. `registry.py` lists them."""

from importlib import import_module
from typing import TYPE_CHECKING

from mxrepro.registry import MODELS, model_of

if TYPE_CHECKING:
    from mxrepro.core.model import Model
    from mxrepro.core.pipeline import Pipeline


def model_class(name: str) -> "type[Model]":
    """Return the class of a model, given its name or one of its `symbol` values."""
    name = model_of(name) or name
    return getattr(import_module(f"mxrepro.models.{name}.model"), MODELS[name].class_name)


def pipeline_class(name: str) -> "type[Pipeline]":
    """Return the part of `model_class` that needs no MXNet."""
    name = model_of(name) or name
    module = import_module(f"mxrepro.models.{name}.pipeline")
    return getattr(module, f"{MODELS[name].class_name}Pipeline")
