"""The stems by which an image, its label file and a line of a list are matched."""

import re
import unicodedata

from mxrepro.utils.image_file import IMAGE_SUFFIXES

_LABEL_MARK = re.compile(r"^gt_|[-_. ](?:mask|gt|seg|segmentation|label|alpha|matte)$")
_ENDINGS = IMAGE_SUFFIXES | {".xml", ".txt", ".json", ".bin", ".mat"}


def without_ending(name: str) -> str:
    stem, _, ending = name.rpartition(".")
    return (stem if stem and f".{ending.lower()}" in _ENDINGS else name).strip()


def stem_key(stem: str) -> str:
    return unicodedata.normalize("NFC", stem.strip()).casefold()


def label_stems(stem: str) -> list[str]:
    """Return the stems of the images that a label file could be for: `gt_a.jpg` is for `a`."""
    key = stem_key(stem)
    unmarked = _LABEL_MARK.sub("", key)
    return [key, unmarked, without_ending(unmarked)]


def stems_of(path: str) -> list[str]:
    """Return the stems that a path, which may have no ending, could stand for."""
    name = path.replace("\\", "/").rpartition("/")[2]
    return [stem_key(name), stem_key(without_ending(name))]
