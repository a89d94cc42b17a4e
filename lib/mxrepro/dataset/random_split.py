"""Drawing a test set from data that has none."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mxrepro.errors import DataError
from mxrepro.utils.files import read_bytes

if TYPE_CHECKING:
    from mxrepro.dataset.layout import Layout

TEST_SHARE = 0.2
# What Roboflow, augmenting scripts and file managers add to the name of an image's copy.
_COPY_MARK = re.compile(
    r"(?i)(_(jpe?g|png|bmp|webp))?\.rf\.\w+$|^aug(mented)?\d*_|^copy of "
    r"|([-_ ]+(aug(mented)?|[hv]?flip(ped)?|rot(ated?)?|copy)[-_ ]?\(?\d*\)?)+$"
)


def _copies(layout: Layout, ids: Sequence[str]) -> list[list[str]]:
    """Group the ids whose files have the same bytes, or are named as versions of one image."""
    paths = {name: layout.inputs[name][0] for name in ids}
    sizes = Counter(path.stat().st_size for path in paths.values())
    stems = {path.stem for path in paths.values()}
    sources = {stem: _COPY_MARK.sub("", stem) for stem in stems}
    # black_rot_7 is no rotated copy, since there is no image called black.
    copied = {sources[stem] for stem in stems if sources[stem] != stem} & stems
    copied |= {sources[stem] for stem in stems if ".rf." in stem}
    groups = {name: [name] for name in ids}
    first_with: dict[object, str] = {}
    for name, path in paths.items():
        keys: list[object] = [sources[path.stem]] if sources[path.stem] in copied else []
        if sizes[path.stat().st_size] > 1:
            keys.append(hashlib.sha256(read_bytes(path, 1 << 32)).digest())
        for key in keys:
            kept = groups[first_with.setdefault(key, name)]
            merged = groups[name]
            if kept is not merged:
                kept += merged
                groups |= dict.fromkeys(merged, kept)
    return list({id(group): group for group in groups.values()}.values())


def draw_test_set(layout: Layout, classes: Mapping[str, Collection[str]], seed: int) -> set[str]:
    """Return the ids of a share of the samples, with their copies, but never all of a class."""
    groups = _copies(layout, list(classes))
    left = Counter(name for names in classes.values() for name in {*names})
    wanted = max(round(TEST_SHARE * len(classes)), 1)
    test: set[str] = set()
    for index in np.random.RandomState(seed).permutation(len(groups)):
        taken = Counter(name for sample in groups[index] for name in {*classes[sample]})
        fits = len(test) < wanted and 2 * (len(test) + len(groups[index])) <= len(classes)
        if fits and all(left[name] > count for name, count in taken.items()):
            test.update(groups[index])
            left -= taken
    if not test:
        raise DataError(
            f"{layout.root}: has {len(classes)} labelled samples, or {len(groups)} without copies, "
            "which is too few to both train and test; label more"
        )
    return test
