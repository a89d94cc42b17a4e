"""Vision papers reproduced on MXNet, run from experiment YAMLs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mxrepro.api import load

__version__ = "0.3.0"
__all__ = ["load"]


def __getattr__(name: str) -> Any:
    # Lazy, so that `mxrepro.core.metric` and the like bring in nothing else.
    if name == "load":
        return import_module("mxrepro.api").load
    if name in ("config", "errors"):
        return import_module(f"mxrepro.{name}")
    raise AttributeError(f"module 'mxrepro' has no attribute {name!r}")
