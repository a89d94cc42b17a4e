"""What a folder of VOC annotations holds: its classes, and its split into sets."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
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
_ROLES |= dict.fromkeys(("val", "valid", "validation"), "val")


class Survey(NamedTuple):
    """`sets` has `train`, `test` and perhaps `val`: a name that the folder knows, or ids."""

    classes: list[str]
    sets: Mapping[str, str | list[str]]


class _Members(NamedTuple):
    """A set's ids, and its name if the folder has a list of exactly those."""

    ids: list[str]
    name: str


def class_names(annotations: Iterable[Annotation]) -> list[str]:
    """Return the classes in alphabetical order, each in its commonest spelling."""
    counts = Counter(found.name for annotation in annotations for found in annotation.objects)
    spellings: dict[str, str] = {}
    for name, _ in counts.most_common():
        spellings.setdefault(class_key(name), name)
    return [spellings[key] for key in sorted(spellings)]


def survey(root: Path, seed: int) -> Survey:
    """Take the folder's own lists or train and test folders; failing those, draw a split."""
    require_folder(root)
    folder = VocFolder(root)
    ids = sorted(name for name in folder.pictures if name in folder.annotations)
    if not ids:
        raise DataError(
            f"{root}: holds no picture with a VOC XML file of the same name; label some"
        )
    if bare := sorted(name for name in folder.pictures if name not in folder.annotations):
        logger.warning(
            "%d pictures, such as %s, have no XML file and are left out; to train on one as "
            "background, give it an XML file with no objects",
            len(bare),
            folder.pictures.find(bare[0])[0],
        )
    annotations = {
        name: read_annotation(folder.annotations.find(name)[0])
        for name in progress(ids, "reading", len(ids))
    }
    if not (classes := class_names(annotations.values())):
        raise DataError(f"{root}: its XML files hold no objects; label some")
    labelled = {folder.pictures.find(name)[0]: name for name in ids}
    chosen = _assign(_listed_sets(root, labelled) or _folder_sets(ids), ids)
    if "test" not in chosen:
        pool = {name: annotations[name] for name in chosen["train"].ids}
        return Survey(classes, _draw_split(pool, seed, root))
    if not chosen["train"].ids:
        raise DataError(f"{root}: all its labelled pictures are in its test set; add others")
    return Survey(classes, {role: members.name or members.ids for role, members in chosen.items()})


def _listed_sets(root: Path, labelled: Mapping[Path, str]) -> list[dict[str, _Members]]:
    """Return each year's standard lists, cut down to the `labelled` pictures, which map to ids."""
    years: dict[Path, dict[str, _Members]] = defaultdict(dict)
    open_folder = cache(VocFolder)
    for name, (base, _, path) in named_sets(root).items():
        role = path.stem.lower()
        if role not in ("trainval", "train", "val", "test") or not path.stat().st_size:
            continue
        folder = open_folder(base)
        listed = [folder.pictures.find(identifier) for identifier in folder.read_list(path)]
        ids = [labelled[paths[0]] for paths in listed if paths and paths[0] in labelled]
        if len(ids) < len(listed):
            logger.warning(
                "%s: %d of its %d ids lack a picture or its XML, and are left out",
                path,
                len(listed) - len(ids),
                len(listed),
            )
        if ids:
            years[base][role] = _Members(ids, name if len(ids) == len(listed) else "")
    return list(years.values())


def _assign(years: list[dict[str, _Members]], everything: list[str]) -> dict[str, _Members]:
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
    parts = [members for members in found if members] or [_Members(everything, "")]
    ids = [name for members in parts for name in members.ids]
    whole = all(members.name for members in parts) and held_out.isdisjoint(ids)
    name = "+".join(members.name for members in parts) if whole else ""
    return {"train": _Members([i for i in ids if i not in held_out], name), **chosen}


def _folder_sets(ids: list[str]) -> list[dict[str, _Members]]:
    """Return the folders named train, valid and test, if every picture is in one of them."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name in ids:
        groups[_ROLES.get(name.partition("/")[0].lower(), "")].append(name)
    if "" in groups or "train" not in groups:
        return []
    return [{role: _Members(members, "") for role, members in groups.items()}]


def _draw_split(
    annotations: Mapping[str, Annotation], seed: int, root: Path
) -> dict[str, list[str]]:
    """Hold out a share of the pictures, but never the last picture of a class."""
    classes = {n: {class_key(o.name) for o in a.objects} for n, a in annotations.items()}
    left = Counter(name for names in classes.values() for name in names)
    ids, test = list(annotations), set[str]()
    for index in np.random.RandomState(seed).permutation(len(ids)):
        if len(test) < max(round(TEST_SHARE * len(ids)), 1) and all(
            left[n] > 1 for n in classes[ids[index]]
        ):
            test.add(ids[index])
            left.subtract(classes[ids[index]])
    if not test:
        raise DataError(f"{root}: has too few labelled pictures to hold any out; label more")
    return {"train": [name for name in ids if name not in test], "test": sorted(test)}
