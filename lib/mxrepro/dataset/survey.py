"""What `init` learns of a user's folder: its settings and its split."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mxrepro.dataset.layout import Layout
from mxrepro.dataset.splits import Subset, split
from mxrepro.errors import DataError
from mxrepro.utils.console import progress

logger = logging.getLogger(__name__)


class Survey(NamedTuple):
    """`settings` has dotted keys. `sets` has `train`, `test` and perhaps `val`."""

    settings: Mapping[str, Any]
    sets: Mapping[str, Subset]


def survey(layout: Layout, seed: int) -> Survey:
    """Read all labels of a folder, and return what `init` writes of it."""
    ids = layout.labelled_ids()
    if not ids:
        layout.refuse_lookalike()
        raise DataError(f"{layout.root}: holds no {layout.input_name} with its {layout.label_name}")
    for path in (f"{layout.root}/{name}" for name in ids):
        if re.search("[\ud800-\udfff]", path):
            raise DataError(f"{path!a}: this name is not UTF-8; rename its files")
    layout.refuse_second_labels()
    classes = {name: layout.classes_in(name) for name in progress(ids, "reading", len(ids))}
    objects = Counter(name for names in classes.values() for name in names)
    if not objects:
        raise DataError(f"{layout.root}: its {layout.label_name}s hold no objects; label some")
    settings = {"dataset.dataset_path": str(layout.root), **layout.settings(objects)}
    if layout.labels_are_apart:
        settings["dataset.label_path"] = str(layout.label_root)
    sets = split(layout, classes, seed)
    used = {name for subset in sets.values() for name in subset.ids}
    unlabelled = [paths[0] for name, paths in layout.inputs.items() if name not in classes]
    _warn_left_out(f"{layout.input_name}s with no {layout.label_name}", unlabelled)
    orphans = layout.orphans(layout.labels)
    _warn_left_out(f"{layout.label_name}s with no {layout.input_name}", orphans)
    listed = [name for subset in sets.values() for name in subset.incomplete]
    _warn_left_out("listed ids with no files", [n for n in listed if n not in layout.folders])
    _warn_left_out("samples in no set", [name for name in ids if name not in used])
    return Survey(settings, sets)


def _warn_left_out(what: str, items: Sequence[object]) -> None:
    if items:
        logger.warning("left out %d %s: %s", len(items), what, ", ".join(map(str, items[:3])))
