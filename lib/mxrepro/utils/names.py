"""When two spellings are the same name."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

# PASCAL VOC's spellings, which Darknet's coco.names uses too, and COCO's for the same classes.
_ALIASES = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}
_ALIASES |= {"diningtable": "dining table", "pottedplant": "potted plant"}


def class_key(name: str) -> str:
    """Return `name` without its letter case, spacing and choice of Unicode form."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def commonest_spellings(objects: Counter[str]) -> list[str]:
    """Return the classes in alphabetical order, each in its commonest spelling."""
    spellings: dict[str, str] = {}
    for name, _ in objects.most_common():
        spellings.setdefault(class_key(name), name)
    return [spellings[key] for key in sorted(spellings)]


def _alias_key(name: str) -> str:
    key = class_key(name.replace("_", " "))
    return _ALIASES.get(key, key)


class ClassNumbers:
    """Finds a class by its name, or else by a known alias such as `sofa` for `couch`."""

    def __init__(self, numbered_names: Iterable[tuple[int, str]]) -> None:
        pairs = list(numbered_names)
        self._by_name = {class_key(name): number for number, name in pairs}
        self._by_alias = {_alias_key(name): number for number, name in pairs}

    def get(self, name: str) -> int | None:
        number = self._by_name.get(class_key(name))
        return self._by_alias.get(_alias_key(name)) if number is None else number
