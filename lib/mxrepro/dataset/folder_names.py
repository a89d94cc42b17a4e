"""What the names of folders tell: which hold labels, and for which folder of inputs."""

import re
from functools import cache
from pathlib import Path

from mxrepro.dataset.file_stems import (
    stem_key,
)
from mxrepro.dataset.path_words import (
    IMAGE_WORDS,
    KIND_WORDS,
    LABEL_WORDS,
    Folder,
    shared_start,
    without_words,
)
from mxrepro.dataset.splits import ROLES, folder_role, role_of


@cache
def shortened(folder: Folder, words: str) -> Folder:
    """Drop `words` from a folder's path, and any name that repeats its parent's."""
    names: list[str] = []
    for name in folder:
        if role_of(name):  # The ICDAR competitions number their folders.
            name = without_words(name, r"(?:ch|challenge|task)\d")
        name = without_words(name, words)
        if name not in ("", ".", "..") and (name.isdecimal() or name not in names[-1:]):
            names.append(name)
    return tuple(names)


@cache
def folder_key(folder: Folder, words: str = KIND_WORDS) -> Folder:
    """Return a folder's path in a form that `Valid/images` and `labels/val` share."""
    keys = (re.sub(r"[-_ ]+", "_", stem_key(name)) for name in shortened(folder, words))
    return tuple(ROLES.get(key, key) for key in keys)


def named_for_labels(folder: Folder) -> bool:
    return folder_key(folder) != folder_key(folder, IMAGE_WORDS)


def in_other_sets(first: Folder, second: Folder) -> bool:
    """Tell whether two folders' names put them in different sets, such as train and test."""
    start = shared_start(first, second)
    roles = {folder_role(first[start:]), folder_role(second[start:])}
    return len(roles - {""}) == 2


def may_pair(labels: Folder, inputs: Folder) -> bool:
    """Tell whether a folder of labels may be for a folder of inputs.

    Each path may have one name that tells its kind, as in `raw/day1` and `drawn/day1`. Besides
    that, only one of them may have names of its own, and the labels' no more than one.
    """
    label_names = {*folder_key(labels)} - {*folder_key(inputs)}
    input_names = {*folder_key(inputs)} - {*folder_key(labels)}
    series = {re.sub(r"\d+", "0", name) for name in label_names}
    if any(re.sub(r"\d+", "0", name) in series for name in input_names):  # vid1 and vid2
        return False
    shared_roles = {*map(role_of, label_names)} & {*map(role_of, input_names)} - {""}

    def count_own(names: set[str], kind_is_told: bool) -> int:
        own = [name for name in names if role_of(name) not in shared_roles]
        # An archive repeats the name of its folder: data_object_velodyne/training/velodyne.
        own = [name for name in own if not any(other.endswith(f"_{name}") for other in own)]
        return len(own) if kind_is_told or all(map(role_of, own)) else len(own) - 1

    of_labels = count_own(label_names, named_for_labels(labels))
    of_inputs = count_own(input_names, folder_key(inputs) != folder_key(inputs, LABEL_WORDS))
    return of_labels == 0 or (of_labels == 1 and of_inputs == 0)


def stands_in_for(folder: Folder, labels: Folder, inputs: Folder, paths: list[Path]) -> bool:
    """Tell whether `folder` is another version of `labels`, or the zip that they came from."""
    return (labels != inputs and len(folder) == len(labels)) or not paths[0].exists()


def is_view_of(folder: Folder, inputs: Folder, labels: Folder) -> bool:
    """Tell whether `folder` lies beside `inputs`, so that their `labels` would fit it too."""
    is_sibling = labels != inputs and len(folder) == len(inputs)
    same_set = folder_role(folder) == folder_role(inputs)
    return is_sibling and same_set and may_pair(labels, folder)
