"""What a folder of VOC annotations holds: its classes, and its split into sets."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mxrepro.dataset.voc_folder import VocFolder, named_sets, require_folder
from mxrepro.dataset.voc_xml import Annotation, read_annotation
from mxrepro.errors import DataError
from mxrepro.utils.console import progress
from mxrepro.utils.names import class_key

logger = logging.getLogger(__name__)

TEST_SHARE = 0.2
_ROLES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_ROLES |= {"trainval": "trainval", "val": "val", "valid": "val", "validation": "val"}


class Members(NamedTuple):
    """A set's ids, and its name if the folder has a list of exactly those."""

    ids: list[str]
    name: str = ""


class Survey(NamedTuple):
    """`sets` has `train`, `test` and perhaps `val`. Their ids are relative to `root`."""

    root: Path
    classes: list[str]
    sets: Mapping[str, Members]


def class_names(annotations: Iterable[Annotation]) -> list[str]:
    """Return the classes in alphabetical order, each in its commonest spelling."""
    counts = Counter(found.name for annotation in annotations for found in annotation.objects)
    spellings: dict[str, str] = {}
    for name, _ in counts.most_common():
        spellings.setdefault(class_key(name), name)
    return [spellings[key] for key in sorted(spellings)]


def survey(given: Path, seed: int) -> Survey:
    """Take the folder's own lists or train and test folders; failing those, draw a split."""
    require_folder(given)
    folder = _data_folder(given)
    root, ids = folder.root, _labelled(folder)
    pictures = {folder.pictures.find(name)[0]: name for name in ids}
    if unspellable := [path for path in pictures if not _is_utf8(str(path))]:
        raise DataError(f"{str(unspellable[0])!a}: this name is not UTF-8; rename it and its XML")
    annotations = {
        name: read_annotation(folder.annotations.find(name)[0])
        for name in progress(ids, "reading", len(ids))
    }
    if not (classes := class_names(annotations.values())):
        raise DataError(f"{root}: its XML files hold no objects; label some")

    sets = _assign(_listed_sets(root, pictures) or _folder_sets(ids), ids)
    if "test" in sets:
        logger.info("The split is that of the lists or folders in %s", root)
    else:
        logger.info("%s names no test set: drawing one from seed %d", root, seed)
        sets = _draw_split({name: annotations[name] for name in sets["train"].ids}, seed)
    if not (sets["train"].ids and sets["test"].ids):
        raise DataError(f"{root}: has too few labelled pictures to both train and test; label more")
    used = {name for members in sets.values() for name in members.ids}
    _left_out("pictures in no set", [path for path, name in pictures.items() if name not in used])
    _left_out(
        "pictures with no XML file (for background, give one an XML file with no objects)",
        [folder.pictures.find(n)[0] for n in folder.pictures if n not in folder.annotations],
    )
    _left_out(
        "XML files whose picture is missing",
        [folder.annotations.find(n)[0] for n in folder.annotations if n not in folder.pictures],
    )
    return Survey(root, classes, sets)


def _is_utf8(name: str) -> bool:
    return name.encode(errors="replace").decode() == name


def _left_out(what: str, paths: Sequence[Path]) -> None:
    if paths:
        shown = ", ".join(map(str, paths[:3])) + ", ..." * (len(paths) > 3)
        logger.warning("left out %d %s: %s", len(paths), what, shown)


def _labelled(folder: VocFolder) -> list[str]:
    ids = sorted(name for name in folder.pictures if name in folder.annotations)
    if not ids:
        raise DataError(
            f"{folder.root}: holds no picture with a VOC XML file of the same name; label some"
        )
    return ids


def _data_folder(given: Path) -> VocFolder:
    """Open `given`, or the folder with lists that it merely wraps, as unpacking leaves one."""
    folder = VocFolder(given)
    inner = Path(os.path.commonpath([folder.pictures.find(name)[0] for name in _labelled(folder)]))
    way_down = (path for path in reversed(inner.parents) if path.is_relative_to(given))
    root = next((path for path in [*way_down, inner] if path.is_dir() and named_sets(path)), given)
    return folder if root == given else VocFolder(root)


def _listed_sets(root: Path, labelled: Mapping[Path, str]) -> list[dict[str, Members]]:
    """Return each year's standard lists, cut down to the `labelled` pictures, which map to ids."""
    years: dict[Path, dict[str, Members]] = defaultdict(dict)
    open_folder = cache(VocFolder)
    for name, (base, _, path) in named_sets(root).items():
        role = _ROLES.get(path.stem.lower())
        if not role or not path.stat().st_size:
            continue
        folder = open_folder(base)
        listed = [folder.pictures.find(identifier) for identifier in folder.read_list(path)]
        ids = [labelled[paths[0]] for paths in listed if paths and paths[0] in labelled]
        if missing := len(listed) - len(ids):
            logger.warning("%s: left out %d ids that lack a picture or its XML", path, missing)
        if ids:
            years[base][role] = Members(ids, "" if missing else name)
    return list(years.values())


def _folder_sets(ids: list[str]) -> list[dict[str, Members]]:
    """Return the pictures in folders named train, valid and test. The others are for training."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name in ids:
        roles = (_ROLES.get(part.lower()) for part in name.split("/")[:-1])
        role = next(filter(None, roles), "train")
        groups["train" if role == "trainval" else role].append(name)
    return [{role: Members(found) for role, found in groups.items()}] if "train" in groups else []


def _assign(years: list[dict[str, Members]], everything: list[str]) -> dict[str, Members]:
    """Give the parts of train, val and test to the sets of the first year that has a test set."""
    years = sorted(years, key=lambda sets: ("test" not in sets, "val" not in sets))
    first = years[0] if years else {}
    if "test" not in first and "val" in first:
        first = {"test": first["val"], **({"train": first["train"]} if "train" in first else {})}
    chosen = {"test": first["test"]} if "test" in first else {}
    if "val" in first and "train" in first and "trainval" not in first:
        chosen["val"] = first["val"]
    held_out = {name for members in chosen.values() for name in members.ids}
    found = (sets.get("trainval") or sets.get("train") for sets in [first, *years[1:]])
    parts = [members for members in found if members] or [Members(everything)]
    ids = [name for members in parts for name in members.ids]
    whole = all(members.name for members in parts) and held_out.isdisjoint(ids)
    name = "+".join(members.name for members in parts) if whole else ""
    return {"train": Members([i for i in ids if i not in held_out], name), **chosen}


def _draw_split(annotations: Mapping[str, Annotation], seed: int) -> dict[str, Members]:
    """Hold out a share of the pictures, but never the last picture of a class."""
    classes = {n: {class_key(o.name) for o in a.objects} for n, a in annotations.items()}
    left = Counter(name for names in classes.values() for name in names)
    ids, test = list(annotations), set[str]()
    wanted = max(round(TEST_SHARE * len(ids)), 1)
    for index in np.random.RandomState(seed).permutation(len(ids)):
        if len(test) < wanted and all(left[name] > 1 for name in classes[ids[index]]):
            test.add(ids[index])
            left.subtract(classes[ids[index]])
    return {"train": Members([i for i in ids if i not in test]), "test": Members(sorted(test))}
