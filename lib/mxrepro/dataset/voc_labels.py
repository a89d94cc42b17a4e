"""Laying an annotation over its picture, so that boxes and pixels agree."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mxrepro.dataset.voc_xml import MAX_COORDINATE, Annotation
from mxrepro.errors import DataError
from mxrepro.structures import Objects
from mxrepro.utils.names import class_key
from mxrepro.utils.picture_file import Header

# Labelling tools disagree about 0 or 1-based corners, and about rounding.
_SLACK = 2


class Labels(NamedTuple):
    """The objects of a picture of `size` (width, height), which is read `upright` or as stored."""

    objects: Objects
    size: tuple[int, int]
    upright: bool
    doubts: list[str]


def _drawn_upright(path: Path, annotation: Annotation, header: Header, exif: str) -> bool:
    """Tell whether the tool that made an annotation showed the photo turned as EXIF says."""
    if exif != "auto":
        return exif == "upright"
    if header.orientation == 1 or not annotation.objects:
        return True
    sizes = {True: header.upright_size, False: (header.width, header.height)}
    far = np.max([o.bbox[2:] for o in annotation.objects], axis=0) - _SLACK
    by_boxes = {upright for upright, size in sizes.items() if (far <= size).all()}
    by_size = {upright for upright, size in sizes.items() if size == annotation.size}
    # If they contradict each other, <size> cannot be trusted for the tool's other photos either.
    options = (by_boxes or set(sizes)) & (by_size or set(sizes))
    if len(options) != 1:
        raise DataError(
            f"{path}: its photo has EXIF orientation {header.orientation}, and its boxes and size "
            "do not tell which way up it was labelled; set dataset.exif to upright (as viewers "
            "show it) or stored"
        )
    return options.pop()


def lay_over(
    path: Path, annotation: Annotation, header: Header | None, labels: Mapping[str, int], exif: str
) -> Labels:
    """Return the 0-based, clipped objects of the annotation at `path`.

    `labels` numbers the classes by `class_key`. Without a picture's `header`, as when
    scoring results alone, boxes are clipped on the near sides only.
    """
    doubts = []
    upright, size = True, (MAX_COORDINATE, MAX_COORDINATE)
    if header:
        upright = _drawn_upright(path, annotation, header, exif)
        size = header.upright_size if upright else (header.width, header.height)
        if annotation.size not in (None, size):
            doubts.append(f"{path}: <size> is {annotation.size}, but the picture's is {size}")
    for name, _, box in annotation.objects:
        if class_key(name) not in labels:
            raise DataError(
                f"{path}: unknown class {name!r:.60}; correct it, or add it to dataset.classes"
            )
        if min(box[2:]) < 0 or box[0] > size[0] + 1 or box[1] > size[1] + 1:
            raise DataError(
                f"{path}: the box {box} of {name!r:.60} lies outside the picture; if the picture "
                "was resized or turned after labelling, restore it"
            )
        if min(box[:2]) < -_SLACK or box[2] > size[0] + _SLACK or box[3] > size[1] + _SLACK:
            doubts.append(f"{path}: the box {box} sticks out of the picture and is clipped")
    if len(set(annotation.objects)) < len(annotation.objects):
        doubts.append(f"{path}: an object is labelled twice")
    corners = np.array([o.bbox for o in annotation.objects], np.int32).reshape(-1, 4)
    objects = Objects(
        corners.clip(1, size * 2).astype(np.int32) - 1,
        np.array([labels[class_key(o.name)] for o in annotation.objects], np.int32),
        np.array([o.difficult for o in annotation.objects], bool),
    )
    return Labels(objects, size, upright, doubts)
