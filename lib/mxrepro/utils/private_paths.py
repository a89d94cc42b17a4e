"""Keeping this machine's paths out of the files that users pass on.

A private path is absolute, starts with `~`, or leads out of the working directory. It may hold
a user's name. A path such as `./data/VOCdevkit` means the same on any machine, and is kept.
"""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

NOT_STORED = "(not stored)"
# A `+` joins image sets, but may also be part of a folder's name, as in `/home/c++/train.txt`.
_BETWEEN_SETS = re.compile(r"(?<=\.txt)\s*\+\s*|(?<!\+)\+\s*(?=[/~]|\.\./)", re.IGNORECASE)


def _is_private(text: str) -> bool:
    return text.startswith(("/", "~")) or ".." in text.split("/")


def without_folders(text: str) -> str:
    """Cut a private path, or each of several that `+` joins, down to its file name."""
    parts = _BETWEEN_SETS.split(text)
    if not any(_is_private(part) for part in parts):
        return text
    return "+".join(PurePath(part).name if _is_private(part) else part for part in parts)


def without_private_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested or flat settings with no private path.

    A file keeps its name. A folder, whose key ends in `_path`, becomes `NOT_STORED`.
    """
    result = dict(settings)
    for key, value in settings.items():
        if isinstance(value, Mapping):
            result[key] = without_private_paths(value)
        elif isinstance(value, str) and key.endswith("_path"):
            result[key] = NOT_STORED if _is_private(value) else value
        elif isinstance(value, str):
            result[key] = without_folders(value)
    return result
