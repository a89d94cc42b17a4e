"""The one rule that divides a user's data into training, validation and test sets.

A split that the user made is kept. Only if there is none is one drawn.
"""

import hashlib
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from mxrepro.config.yaml_text import parse_yaml
from mxrepro.dataset.layout import ROLES, Layout, place_of, role_of, shared_end, shared_start
from mxrepro.dataset.rows import MAX_FILE_BYTES
from mxrepro.errors import DataError
from mxrepro.utils.console import progress
from mxrepro.utils.files import read_bytes

logger = logging.getLogger(__name__)

TEST_SHARE = 0.2
# What Roboflow, augmenting scripts and file managers add to the name of an image's copy.
_COPY_MARK = re.compile(
    r"(?i)(_(jpe?g|png|bmp|webp))?\.rf\.\w+$|^aug(mented)?\d*_|^copy of "
    r"|([-_ ]+(aug(mented)?|[hv]?flip(ped)?|rot(ated?)?|copy)[-_ ]?\(?\d*\)?)+$"
)


class Members(NamedTuple):
    """A set's ids, and its name if the reader opens exactly those by a name."""

    ids: list[str]
    name: str = ""


class Survey(NamedTuple):
    """`settings` has dotted keys. `sets` has `train`, `test` and perhaps `val`."""

    settings: Mapping[str, Any]
    sets: Mapping[str, Members]


class _Given(NamedTuple):
    """A set that the user made, and the names that may open it."""

    role: str
    ids: list[str]
    names: Sequence[str] = ()


def survey(layout: Layout, seed: int) -> Survey:
    """Read all labels of a folder, and return what `init` writes of it."""
    ids = layout.labelled_ids()
    if not ids:
        layout.refuse_lookalike()
        raise DataError(f"{layout.root}: holds no {layout.input_name} with its {layout.label_name}")
    for path in (f"{layout.root}/{name}" for name in ids):
        if re.search("[\ud800-\udfff]", path):
            raise DataError(f"{path!a}: this name is not UTF-8; rename its files")
    classes = {name: layout.classes_in(name) for name in progress(ids, "reading", len(ids))}
    objects = Counter(name for names in classes.values() for name in names)
    if not objects:
        raise DataError(f"{layout.root}: its {layout.label_name}s hold no objects; label some")
    settings = {"dataset.dataset_path": str(layout.root), **layout.settings(objects)}
    if layout.labels_are_apart:
        settings["dataset.label_path"] = str(layout.label_root)
    sets = split(layout, classes, seed)
    used = {name for members in sets.values() for name in members.ids}
    unlabelled = [paths[0] for name, paths in layout.inputs.items() if name not in classes]
    _warn_left_out(f"{layout.input_name}s with no {layout.label_name}", unlabelled)
    orphans = layout.orphans(layout.labels)
    _warn_left_out(f"{layout.label_name}s with no {layout.input_name}", orphans)
    _warn_left_out("samples in no set", [name for name in ids if name not in used])
    return Survey(settings, sets)


def _warn_left_out(what: str, items: Sequence[object]) -> None:
    if items:
        logger.warning("left out %d %s: %s", len(items), what, ", ".join(map(str, items[:3])))


def split(layout: Layout, classes: Mapping[str, Collection[str]], seed: int) -> dict[str, Members]:
    """Return the sets by role. `classes` holds the classes in each labelled sample, by id."""
    training = None
    for find_sets in (_yaml_sets, _stated_sets, _listed_sets, _folder_sets):
        given = []
        for role, ids, names in find_sets(layout):
            labelled = [name for name in dict.fromkeys(ids) if name in classes]
            lacking = [name for name in ids if name not in classes]
            if find_sets is not _folder_sets:
                _warn_left_out(f"ids of the {role} set that lack a file or its labels", lacking)
            if labelled:
                given.append(_Given(role, labelled, names))
        sets = _assign_roles(layout, given, list(classes))
        if "test" in sets and sets["train"].ids:
            logger.info("The split is that of the lists or folders in %s", layout.root)
            return sets
        if given and training is None:
            training = sets["train"].ids
    logger.info("%s names no test set: drawing one from seed %d", layout.root, seed)
    return _draw(layout, {name: classes[name] for name in training or classes}, seed)


def read_data_yaml(path: Path) -> dict[str, Any]:
    """Return the content of Ultralytics' `data.yaml`, or nothing for any other YAML file."""
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        return {}
    content = read_bytes(path, MAX_FILE_BYTES)
    has_keys = re.search(rb"\b(names|nc|val)\W*:", content.replace(b"\0", b""))
    document = parse_yaml(content, path) if has_keys else None
    return document if isinstance(document, dict) else {}


def nearest_file(layout: Layout, written: str, near: Path) -> Path | None:
    """Return the file that a path in the file `near` means, on whichever machine."""
    parts = PureWindowsPath(written.lower()).parts

    def fit(path: Path) -> tuple[int, int, int]:
        ending = shared_end(parts, tuple(part.lower() for part in path.parts))
        return ending, shared_start(near.parts, path.parts), -len(path.parts)

    same_name = (path for path in layout.others if (path.name.lower(),) == parts[-1:])
    return max(same_name, key=fit, default=None)


def _yaml_sets(layout: Layout) -> Iterator[_Given]:
    """Yield the folders and lists that a `data.yaml` names under train, val and test."""
    for path in layout.ending(".yaml", ".yml"):
        for key, value in read_data_yaml(path).items():
            entries = value if isinstance(value, list) else [value]
            for entry in entries if key.lower() in ROLES else ():
                if entry and isinstance(entry, str):
                    yield _yaml_set(layout, ROLES[key.lower()], entry, path)


def _yaml_set(layout: Layout, role: str, written: str, yaml: Path) -> _Given:
    listing = nearest_file(layout, written, yaml)
    if listing:
        return _Given(role, layout.read_list(listing), [listing.stem, str(listing)])
    parts = PureWindowsPath(written).parts
    ids = layout.in_folder((*layout.folder_of(yaml), *parts), anywhere=False)
    # The path may be another machine's, so the longest end of it that exists is taken.
    for start in range(len(parts)):
        if not ids and place_of(parts[start:]):
            ids = layout.in_folder(parts[start:])
    if not ids:
        logger.warning("%s: its %s set %r is not in %s", yaml, role, written, layout.root)
    return _Given(role, [name for name in ids if name in layout.inputs], place_of(parts)[-1:])


def _stated_sets(layout: Layout) -> Iterator[_Given]:
    for role, name in layout.stated_sets():
        yield _Given(role, layout.find_set(name).ids, [name])


def _listed_sets(layout: Layout) -> Iterator[_Given]:
    """Yield the lists that are named for a role. `val.txt` hides such lists as `cat_val.txt`."""
    paths = [path for path in layout.ending(".txt", ".csv", ".lst") if role_of(path.stem)]
    paths = [path for path in paths if path.is_file() and path.stat().st_size]
    plain_roles = {role_of(path.stem) for path in paths if path.stem.lower() in ROLES}
    stems = {paths[0].stem for paths in layout.inputs.values()}
    for path in paths:
        role = role_of(path.stem)
        is_plain = path.stem.lower() in ROLES
        if not is_plain and (role in plain_roles or path.stem in stems):
            continue
        if path.suffix.lower() in layout.label_suffixes and layout.is_label(path):
            continue
        try:
            ids = layout.read_list(path)
        except DataError:
            if is_plain:
                raise
            continue  # Such as test_notes.txt.
        if is_plain or 2 * sum(name in layout.inputs for name in ids) > len(ids):
            names = [name for name, its_path in layout.lists.items() if its_path == path]
            yield _Given(role, ids, [*names[::-1], str(path)])


def _folder_sets(layout: Layout) -> Iterator[_Given]:
    """Yield the folders that are named for a role. All other samples are for training."""
    for role, ids in layout.ids_by_role.items():
        folders = layout.id_folder(layout.folders[ids[0]])
        yield _Given(role, ids, [*(name for name in folders if role_of(name)), role])


def _assign_roles(layout: Layout, given: list[_Given], everything: list[str]) -> dict[str, Members]:
    """Test on the test sets, or else on the validation sets, and train on none of their samples."""
    by_role = defaultdict(list)
    for one in given:
        by_role[one.role].append(one)
    trained = _ids_of(by_role["train"])
    held_out = {}
    for role in ("test", "val"):
        # Darknet wants a `valid` list, so people with none give it the training list.
        sets = [one for one in by_role[role] if not (trained and trained <= {*one.ids})]
        # Of the folds of a cross-validation, which overlap the training sets, the first is taken.
        held_out[role] = [one for one in sets if trained.isdisjoint(one.ids)] or sets[:1]
    if not held_out["test"]:
        held_out = {"test": held_out["val"]}
    elif by_role["trainval"] or _ids_of(held_out["val"]) <= _ids_of(held_out["test"]):
        del held_out["val"]
    training = by_role["trainval"] + by_role["train"] or [_Given("train", everything)]
    excluded = _ids_of(one for sets in held_out.values() for one in sets)
    apart = [one for one in training if excluded.isdisjoint(one.ids)]
    if _ids_of(apart) != _ids_of(training) - excluded:
        apart = [_Given("train", [n for one in training for n in one.ids if n not in excluded])]
    chosen = {"train": apart} | {role: sets for role, sets in held_out.items() if sets}
    return {role: _join(layout, role, sets) for role, sets in chosen.items()}


def _ids_of(sets: Iterable[_Given]) -> set[str]:
    return {name for one in sets for name in one.ids}


def _join(layout: Layout, role: str, sets: list[_Given]) -> Members:
    """Return the union of sets, under their own names if a recipe can give those."""
    ids: dict[str, None] = {}
    names = []
    for one in sets:
        new = [name for name in one.ids if name not in ids]
        if new:
            names.append(_name_of(layout, one) if new == one.ids else "")
            ids |= dict.fromkeys(new)
    can_be_named = all(names) and (role == "train" or len(names) == 1)
    return Members(list(ids), "+".join(names) if can_be_named else "")


def _name_of(layout: Layout, given: _Given) -> str:
    """Return the first of a set's names that opens exactly its samples, or ""."""
    for name in given.names:
        try:
            opened = layout.samples_of(layout.find_set(name))
        except DataError:
            continue
        if "+" not in name and {*opened} == {*given.ids}:
            return name
    return ""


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
            kept, merged = groups[first_with.setdefault(key, name)], groups[name]
            if kept is not merged:
                kept += merged
                groups |= dict.fromkeys(merged, kept)
    return list({id(group): group for group in groups.values()}.values())


def _draw(layout: Layout, classes: Mapping[str, Collection[str]], seed: int) -> dict[str, Members]:
    """Hold out a share of the samples, with their copies, but never all samples of a class."""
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
    train = [name for name in classes if name not in test]
    return {"train": Members(train), "test": Members(sorted(test))}
