"""`mxrepro.register` and `--import`: networks, models and data readers from users' own files."""

import inspect
import sys
import traceback
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TypeVar

from mxrepro import mxnet_import
from mxrepro.config.user_schema import custom_settings
from mxrepro.core.model import Model
from mxrepro.dataset import IMDB, READERS
from mxrepro.errors import ConfigError, MxreproError
from mxrepro.registry import MODELS, USER_READERS, USER_SYMBOLS, UserClass, recipe_folders

T = TypeVar("T", bound=type)


def register(cls: T) -> T:
    """Make a class's name a valid `symbol`, or for a data reader a valid `dataset.dataset`.

    Registering a name again, as a notebook does, replaces the earlier class.
    """
    if not isinstance(cls, type):
        raise ConfigError(f"register: {cls!r:.80} is not a class; put the decorator above one")
    name = cls.__name__.lower()
    networks = [network for model in MODELS.values() for network in model.networks]
    if name in map(str.lower, [*READERS, *recipe_folders(), *networks]):
        raise ConfigError(f"{cls.__name__}: mxrepro has that name already; rename your class")
    if inspect.isabstract(cls):
        missing = ", ".join(sorted(vars(cls)["__abstractmethods__"]))
        raise ConfigError(f"{cls.__name__}: lacks {missing}; add them to your class")
    custom_settings(cls)  # It refuses a default that no YAML could hold.
    if issubclass(cls, IMDB):
        USER_READERS[name] = cls
    else:
        USER_SYMBOLS[name] = _as_symbol(cls)
    return cls


def _as_symbol(cls: type) -> UserClass:
    ancestors = {f"{one.__module__}.{one.__name__}" for one in cls.__mro__}
    for name, model in MODELS.items():
        if model.network_base in ancestors:
            return UserClass(cls, name, is_network=True)
        if f"mxrepro.models.{name}.model.{model.class_name}" in ancestors:
            if model.network_base and not hasattr(cls, "network"):
                example = next(iter(model.networks))
                raise ConfigError(
                    f"{cls.__name__}: names no network; give it one, as in `network = {example}`"
                )
            return UserClass(cls, name, is_network=False)
    if not issubclass(cls, Model):
        raise ConfigError(
            f"{cls.__name__}: is no network, model or data reader; make it a subclass of one, such "
            "as resnet_v1_18_rfcn, GluonModel or BoxSet"
        )
    if not cls.data_formats:
        raise ConfigError(
            f"{cls.__name__}: has no data_formats; list those that it reads, of "
            f"{', '.join(READERS)} and your own"
        )
    return UserClass(cls, cls.__name__.lower(), is_network=False)


def import_file(path: Path) -> None:
    """Run a Python file that the user has named, so that it registers its classes.

    It can import the files beside it. Its `if __name__ == "__main__"` part does not run.
    """
    path = path.expanduser().resolve()
    if not path.is_file() or path.suffix.lower() != ".py":
        raise ConfigError(f"--import {path}: no such .py file; check the path")
    sys.path.append(str(path.parent))
    loaded = sys.modules.get(path.stem)
    if getattr(loaded, "__file__", None) == str(path):
        return
    # A file such as `random.py` must not take the place of a library.
    is_free = loaded is None and path.stem not in sys.stdlib_module_names
    name = path.stem if is_free else f"imported_{path.stem}"
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except MxreproError as error:
        raise type(error)(f"{path}: {error}") from error
    except Exception as error:
        if mxnet_import.is_missing(error):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise ConfigError(f"{where}: {type(error).__name__}: {error}; correct it") from error
