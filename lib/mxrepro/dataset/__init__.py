"""Data sets: one file a format, over the rules that `layout`, `splits` and `rows` hold for all."""

from importlib import import_module

from easydict import EasyDict

from mxrepro.dataset.imdb import IMDB
from mxrepro.dataset.pascal_voc import PascalVOC
from mxrepro.registry import USER_READERS

__all__ = ["IMDB", "PascalVOC", "open_set", "open_training_sets", "reader"]

# By `dataset.dataset`: the module and its class. Each is imported when it is needed.
READERS = {
    "PascalVOC": ("pascal_voc", "PascalVOC"),
    "coco": ("coco", "Coco"),
    "darknet": ("darknet", "DarknetSet"),
    "labelme": ("labelme", "LabelmeSet"),
    "kitti": ("kitti", "Kitti"),
    "icdar2015": ("icdar2015", "Icdar2015"),
    "saliency": ("saliency", "SaliencySet"),
    "bsds500": ("bsds500", "Bsds500"),
}


def reader(data_format: str) -> type[IMDB]:
    if data_format.lower() in USER_READERS:
        return USER_READERS[data_format.lower()]
    module, name = READERS[data_format]
    return getattr(import_module(f"mxrepro.dataset.{module}"), name)


def open_set(cfg: EasyDict, image_set: str) -> IMDB:
    """Open one set of the data that a recipe names."""
    return reader(cfg.dataset.dataset).from_config(cfg, image_set)


def open_training_sets(cfg: EasyDict) -> list[IMDB]:
    """Open each of the sets that `+` joins in `dataset.image_set`."""
    return [open_set(cfg, name) for name in IMDB.split_sets(cfg.dataset.image_set)]
