"""Data sets and their scorers."""

from easydict import EasyDict

from mxrepro.dataset.imdb import IMDB
from mxrepro.dataset.pascal_voc import PascalVOC
from mxrepro.errors import ConfigError

__all__ = ["IMDB", "PascalVOC", "open_set", "open_training_sets"]

READERS: dict[str, type[IMDB]] = {"PascalVOC": PascalVOC}


def open_set(cfg: EasyDict, image_set: str) -> IMDB:
    """Open one set of the data that a recipe names."""
    if cfg.dataset.dataset not in READERS:
        raise ConfigError(
            f"{cfg.name}: dataset.dataset is {cfg.dataset.dataset}, which has no reader; "
            f"train and test on {' or '.join(READERS)} data"
        )
    return READERS[cfg.dataset.dataset].from_config(cfg, image_set)


def open_training_sets(cfg: EasyDict) -> list[IMDB]:
    """Open each of the sets that `+` joins in `dataset.image_set`."""
    return [open_set(cfg, name) for name in IMDB.split_sets(cfg.dataset.image_set)]
