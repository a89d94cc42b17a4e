"""Vision papers reproduced on MXNet, run from experiment YAMLs."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from mxrepro.mxnet_import import BeforeMXNet

if TYPE_CHECKING:
    from mxrepro.api import load
    from mxrepro.api.library import export, test, train
    from mxrepro.api.registering import register

__version__ = "0.5.2"
__all__ = ["export", "load", "register", "test", "train"]

sys.meta_path.insert(0, BeforeMXNet)


def __getattr__(name: str) -> Any:
    # Lazy, so that `mxrepro.core.metric` and the like bring in nothing else.
    if name == "load":
        return import_module("mxrepro.api").load
    if name == "register":
        return import_module("mxrepro.api.registering").register
    if name in __all__:
        return getattr(import_module("mxrepro.api.library"), name)
    if name in ("config", "errors"):
        return import_module(f"mxrepro.{name}")
    raise AttributeError(f"module 'mxrepro' has no attribute {name!r}")
