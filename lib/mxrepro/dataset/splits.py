"""The one rule that divides a user's data into training, validation and test sets.

The file follows the order in which the rule is applied:

1. A name such as `valid` or `DUTS-TE` tells a role: train, trainval, val or test.
2. `split` looks for the user's own sets. Each role comes from the first source that has it.
3. Without a test set, the validation set is tested on. Nothing held out is trained on.
4. Only if the user held nothing out is a test set drawn, by `random_split.py`.
"""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mxrepro.dataset.path_words import KIND_WORDS, Folder, shared_start, without_words
from mxrepro.dataset.random_split import draw_test_set
from mxrepro.errors import DataError
from mxrepro.utils.names import class_key

if TYPE_CHECKING:
    from mxrepro.dataset.layout import Layout

logger = logging.getLogger(__name__)

ROLES = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    "trainval": "trainval",
    **dict.fromkeys(("val", "vali", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("eval", "evaluation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "tst", "holdout", "heldout"), "test"),
}
_ROLE_ENDINGS = {"tr": "train", "te": "test", "vd": "val"}  # As in DUTS-TR.
_HELD_OUT = ("test", "val")


class Subset(NamedTuple):
    """The labelled samples that have one role.

    `name` opens exactly those in a recipe, or is "" if they need a list. `incomplete` has the
    ids that the user put in the set too, but that lack their image or their labels.
    """

    role: str
    ids: list[str]
    name: str = ""
    incomplete: Sequence[str] = ()


# A set as a source gives it: its role, all of its ids, and the names that may open it.
_Found = tuple[str, list[str], list[str]]


# 1. The role that a name tells.


def _words(name: str) -> list[str]:
    """Return the words that matter in a name: `MyTestSet_2_images` has `my` and `test`."""
    words = re.findall(r"[A-Z]{2,}|[A-Z]?[a-z]+", without_words(name, KIND_WORDS))
    bare = (re.sub(r"(data)?(set|images|imgs|split|list)?$", "", word.lower()) for word in words)
    return [word for word in bare if word]


@cache
def role_of(name: str) -> str:
    """Return the role that a name mentions, as `TrainingSet` and `val2017` do, or ""."""
    words = _words(name)
    roles = {ROLES[word] for word in words if word in ROLES}
    if not roles and words:
        return _ROLE_ENDINGS.get(words[-1], "")
    combined = {"train val": "trainval", "test val": "test"}
    return roles.pop() if len(roles) == 1 else combined.get(" ".join(sorted(roles)), "")


def folder_role(folder: Folder) -> str:
    """Return the role of the outermost folder that mentions one."""
    return next(filter(None, map(role_of, folder)), "")


def _is_a_split(roles: Iterable[str]) -> bool:
    """Tell whether some of the roles are trained on and some are held out."""
    return len({role in _HELD_OUT for role in roles if role}) == 2


def _sibling_roles(names: Collection[str]) -> dict[str, str]:
    """Return the roles of names that stand side by side.

    `my_test` is a test set. `test_tube` is not, unless it stands beside a training set.
    """
    roles = {name: role_of(name) for name in names if role_of(name)}
    if _is_a_split(roles.values()):
        return roles
    return {name: role for name, role in roles.items() if role_of(_words(name)[-1])}


# 2. The user's own sets.


def split(layout: Layout, classes: Mapping[str, Collection[str]], seed: int) -> dict[str, Subset]:
    """Return the sets by role. `classes` holds the classes in each labelled sample, by id."""
    split_lists, other_lists = _lists_named_for_roles(layout)
    sources = (
        _sets_in_data_yaml(layout),
        _sets_in_format_files(layout),
        _sets_in_lists(layout, split_lists),
        _sets_in_folders(layout, classes),
        _sets_in_lists(layout, other_lists),
    )
    chosen: list[Subset] = []
    for source in sources:
        chosen += _new_roles(chosen, list(_labelled(layout, source, classes)))
    if not any(one.role in _HELD_OUT for one in chosen):
        chosen += _labelled(layout, _sibling_of_train(layout, chosen, classes), classes)
    sets = _final_sets(layout, chosen, list(classes))
    if "test" in sets and sets["train"].ids:
        logger.info("Using the training and test sets that %s already has", layout.root)
        return sets
    logger.info("%s names no test set: drawing one from seed %d", layout.root, seed)
    ids = sets["train"].ids or list(classes)
    test = draw_test_set(layout, {name: classes[name] for name in ids}, seed)
    train = [name for name in ids if name not in test]
    return {"train": Subset("train", train), "test": Subset("test", sorted(test))}


def _sets_in_data_yaml(layout: Layout) -> Iterator[_Found]:
    """Yield the folders and lists that Ultralytics' `data.yaml` names under train, val and test."""
    for path, document in layout.data_yamls.items():
        for key, value in document.items():
            entries = value if isinstance(value, list) else [value]
            for entry in entries:
                if key.lower() in ROLES and entry and isinstance(entry, str):
                    ids, names = layout.find_written(entry, str(document.get("path") or ""), path)
                    yield ROLES[key.lower()], ids, names


def _sets_in_format_files(layout: Layout) -> Iterator[_Found]:
    """Yield the lists in Darknet's `.data` file, or the COCO files that are named for a role."""
    for role, name in layout.sets_in_format_files():
        listing = layout.find_set(name)
        yield role, [*listing.ids, *listing.incomplete], [name]


def _lists_named_for_roles(layout: Layout) -> tuple[list[Path], list[Path]]:
    """Return the lists that are surely a split, and those that only count after the folders.

    The first kind is named for a role alone (`val_list.txt`), or in step with its partner
    (`a_train.txt` and `a_val.txt`). `val.txt` hides such lists as `cat_val.txt`.
    """
    paths = [path for path in layout.ending(".txt", ".csv", ".lst") if role_of(path.stem)]
    paths = [path for path in paths if path.is_file() and path.stat().st_size]
    plain = [path for path in paths if path.stem.lower() in ROLES]
    plain_roles = {role_of(path.stem) for path in plain}
    image_stems = {files[0].stem for files in layout.inputs.values()}
    roles = _sibling_roles({path.stem for path in paths} - image_stems)
    rest = [path for path in paths if path.stem in roles and roles[path.stem] not in plain_roles]

    def other_words(path: Path) -> list[str]:
        return [word for word in _words(path.stem) if not role_of(word)]

    def is_sure(path: Path) -> bool:
        partners = (other for other in rest if other_words(other) == other_words(path))
        return not other_words(path) or _is_a_split(roles[other.stem] for other in partners)

    return [*plain, *filter(is_sure, rest)], [path for path in rest if not is_sure(path)]


def _sets_in_lists(layout: Layout, paths: list[Path]) -> Iterator[_Found]:
    for path in paths:
        is_plain = path.stem.lower() in ROLES
        if path.suffix.lower() in layout.label_suffixes and layout.is_label(path):
            continue
        try:
            ids = layout.read_list(path)
        except DataError:
            if is_plain:
                raise
            continue  # Such as test_notes.txt.
        if layout.folders.keys().isdisjoint(ids):  # The lines may name folders, such as videos.
            lines = {*ids}
            ids = [name for name, folder in layout.folders.items() if lines & {*folder}] or ids
        if is_plain or 2 * sum(name in layout.inputs for name in ids) > len(ids):
            names = [name for name, its_path in layout.lists.items() if its_path == path]
            yield role_of(path.stem), ids, [*names[::-1], str(path)]


def _bare_paths(layout: Layout) -> dict[str, Folder]:
    """Return the folder of each id, without words such as `images`."""
    bare = {}
    for folder in {*layout.folders.values()}:
        bare[folder] = tuple(filter(None, (without_words(name, KIND_WORDS) for name in folder)))
    return {name: bare[folder] for name, folder in sorted(layout.folders.items())}


def _sets_in_folders(layout: Layout, classes: Mapping[str, Collection[str]]) -> Iterator[_Found]:
    """Yield the folders that are named for a role."""
    paths = _bare_paths(layout)
    labelled = {paths[name] for name in classes}
    class_names = {class_key(name) for names in classes.values() for name in names}
    roles = _folder_roles({*paths.values()}, labelled, class_names)
    ids = defaultdict(list)
    for name, path in paths.items():
        for depth in range(1, len(path) + 1):
            if path[:depth] in roles:
                ids[roles[path[:depth]], path[depth - 1]].append(name)
    for (role, folder_name), members in ids.items():
        spelt = [name for name in layout.id_folder(layout.folders[members[0]]) if role_of(name)]
        yield role, members, [*spelt, folder_name, role]


def _folder_roles(
    paths: set[Folder], labelled: set[Folder], class_names: set[str], parent: Folder = ()
) -> dict[Folder, str]:
    """Return the role of each folder below `parent` that has one. `paths` hold the samples.

    A folder that is itself split, such as `train_data/{train,val}`, only wraps its sets.
    """
    children: dict[str, set[Folder]] = defaultdict(set)
    for path in paths - {parent}:
        children[path[len(parent)]].add(path)
    own_roles = _sibling_roles(children)
    # Beside `bus`, a folder `train` is a class.
    has_class_folders = any(class_key(name) in class_names for name in children.keys() - own_roles)
    roles = {}
    for name, below in children.items():
        folder = (*parent, name)
        has_labels = not labelled.isdisjoint(below)
        inner = _folder_roles(below, labelled, class_names, folder) if has_labels else {}
        is_class = has_class_folders and class_key(name) in class_names
        if name in own_roles and not is_class and not _is_a_split(inner.values()):
            roles[folder] = own_roles[name]
        else:
            roles |= inner
    return roles


def _sibling_of_train(
    layout: Layout, chosen: list[Subset], usable: Collection[str]
) -> Iterator[_Found]:
    """Yield the only sibling of the training folder as the test set, whatever it is called."""
    paths = _bare_paths(layout)
    trained_ids = _ids_of(chosen)
    trained = {paths[name] for name in trained_ids}
    others = {paths[name] for name in usable if name not in trained_ids}
    level = shared_start(*trained, *others)
    train_names = {"".join(path[level : level + 1]) for path in trained}
    other_names = {"".join(path[level : level + 1]) for path in others}
    if not (trained and others and all(map(role_of, train_names))):
        return
    # A folder of another depth, such as a detector's `runs/detect/predict`, is no sibling.
    if len(other_names) > 1 or min(map(len, others)) != min(map(len, trained)):
        raise DataError(
            f"{layout.root}: {min(train_names)!r} is for training, but no name tells what "
            f"{'/'.join(min(others)) or '.'!r} is for; move its samples away, or into a folder "
            "called train, val or test"
        )
    sibling = min(others)[: level + 1]
    yield "test", [name for name in paths if paths[name][: level + 1] == sibling], [sibling[-1]]


def _labelled(layout: Layout, found: Iterable[_Found], usable: Collection[str]) -> Iterator[Subset]:
    """Yield the sets that have labelled samples. A competition's test set has none."""
    for role, all_ids, names in found:
        ids = [name for name in dict.fromkeys(all_ids) if name in usable]
        incomplete = [name for name in dict.fromkeys(all_ids) if name not in usable]
        if ids:
            yield Subset(role, ids, _name_that_opens(layout, ids, names), incomplete)
        elif role in _HELD_OUT and any(map(layout.has_labels, incomplete)):
            raise DataError(
                f"{layout.root}: the {role} set {names[0]!r} has labels, but none of their "
                f"{layout.input_name}s; restore those, or move the labels away"
            )
        elif incomplete:
            logger.warning("left out the %s set %r, which has no labels", role, names[0])


def _name_that_opens(layout: Layout, ids: list[str], names: list[str]) -> str:
    for name in names:
        try:
            opened = layout.samples_of(layout.find_set(name))
        except DataError:
            continue
        if "+" not in name and {*opened} == {*ids}:
            return name
    return ""


def _new_roles(chosen: list[Subset], found: list[Subset]) -> list[Subset]:
    """Return the sets of a source whose roles no earlier source has filled."""
    filled = {one.role for one in chosen}
    if filled & {"train", "trainval"}:
        filled |= {"train", "trainval"}
    new = [one for one in found if one.role not in filled]
    # Darknet wants a `valid` list, so people with none give it the training list.
    trained = _ids_of(one for one in chosen + new if one.role == "train")
    new = [one for one in new if not (one.role in _HELD_OUT and trained and trained <= {*one.ids})]
    if filled.isdisjoint(_HELD_OUT):
        return new
    # A split that an earlier source made is only added to, and never changed.
    taken = _ids_of(chosen)
    return [one for one in new if one.role not in _HELD_OUT or taken.isdisjoint(one.ids)]


def _ids_of(sets: Iterable[Subset]) -> set[str]:
    return {name for one in sets for name in one.ids}


# 3. The sets of the recipe.


def _final_sets(layout: Layout, chosen: list[Subset], everything: list[str]) -> dict[str, Subset]:
    """Test on the test sets, or else on the validation sets, and train on none of their samples."""
    train, trainval, val, test = (
        [one for one in chosen if one.role == role] for role in ("train", "trainval", "val", "test")
    )
    # Of the folds of a cross-validation, which overlap the training sets, the first is taken.
    trained = _ids_of(train)
    test = [one for one in test if trained.isdisjoint(one.ids)] or test[:1]
    val = [one for one in val if trained.isdisjoint(one.ids)] or val[:1]
    if not test:
        test = val
    if trainval or _ids_of(val) <= _ids_of(test):
        val = []
    training = trainval + train or [Subset("train", everything)]
    held_out = _ids_of(test + val)
    apart = [one for one in training if held_out.isdisjoint(one.ids)]
    if _ids_of(apart) != _ids_of(training) - held_out:
        ids = [name for one in training for name in one.ids if name not in held_out]
        apart = [Subset("train", ids, _name_that_opens(layout, ids, ["train"]))]
    parts = {"train": apart, "test": test, "val": val}
    return {role: _union(role, sets) for role, sets in parts.items() if sets or role == "train"}


def _union(role: str, sets: list[Subset]) -> Subset:
    """Join sets. Only a training set can be named as several, with `+`."""
    ids: dict[str, None] = {}
    names = []
    for one in sets:
        new = [name for name in one.ids if name not in ids]
        if new:
            names.append(one.name if new == one.ids else "")
            ids |= dict.fromkeys(new)
    can_be_named = all(names) and (role == "train" or len(names) == 1)
    incomplete = dict.fromkeys(name for one in sets for name in one.incomplete)
    return Subset(role, list(ids), "+".join(names) if can_be_named else "", list(incomplete))
