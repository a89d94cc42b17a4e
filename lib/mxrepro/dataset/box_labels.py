"""Laying an annotation over its picture, so that boxes and pixels agree."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from mxrepro.dataset.imdb import Suspicion
from mxrepro.errors import DataError
from mxrepro.structures import Objects
from mxrepro.utils.files import StrPath, read_bytes
from mxrepro.utils.names import class_key
from mxrepro.utils.picture_file import Header

T = TypeVar("T")

MAX_COORDINATE = 10_000_000
# Labelling tools disagree about 0 or 1-based corners, and about rounding.
_SLACK = 2


class LabelledBox(NamedTuple):
    """`bbox` is xmin, ymin, xmax, ymax: 1-based, inclusive, in whole pixels.

    Messages show the numbers as `written`, where a format has others.
    """

    name: str
    difficult: bool
    bbox: tuple[int, ...]
    written: tuple[float, ...] = ()


class Annotation(NamedTuple):
    """One picture's labels. `size` is the width and height that their file states, if it does."""

    filename: str
    size: tuple[int, int] | None
    objects: list[LabelledBox]
    doubts: Sequence[str] = ()
    size_field: str = "<size>"


class Labels(NamedTuple):
    """The objects of a picture of `size` (width, height), which is read `upright` or as stored."""

    objects: Objects
    size: tuple[int, int]
    upright: bool
    doubts: list[str]


def stated_size(width: float, height: float) -> tuple[int, int] | None:
    """Return a size, unless it is a tool's filler, such as 0 or NaN."""
    stated = 0 < width < MAX_COORDINATE and 0 < height < MAX_COORDINATE
    return (int(width), int(height)) if stated else None


def parsed_once(parse: Callable[[bytes, Path], T], limit: int) -> Callable[[StrPath], T]:
    """Return a reader of files up to `limit` bytes, which parses one again only if it changed."""
    known: dict[str, tuple[bytes, T]] = {}

    def read(path: StrPath) -> T:
        content, key = read_bytes(path, limit), str(path)
        digest = hashlib.blake2b(content, digest_size=16).digest()
        if key not in known or known[key][0] != digest:
            known[key] = digest, parse(content, Path(path))
        return known[key][1]

    return read


def unknown_turn(path: StrPath, header: Header) -> DataError:
    return DataError(
        f"{path}: its photo has EXIF orientation {header.orientation}, and its labels do not "
        "tell which way up they were drawn; set dataset.exif to upright (as viewers show it) "
        "or stored"
    )


def _drawn_upright(path: StrPath, annotation: Annotation, header: Header, exif: str) -> bool:
    """Tell whether the tool that made an annotation showed the photo turned as EXIF says."""
    if exif != "auto":
        return exif == "upright"
    if header.orientation == 1 or not annotation.objects:
        return True
    sizes = {True: header.upright_size, False: (header.width, header.height)}
    far = np.max([o.bbox[2:] for o in annotation.objects], axis=0) - _SLACK
    by_boxes = {upright for upright, size in sizes.items() if (far <= size).all()}
    by_size = {upright for upright, size in sizes.items() if size == annotation.size}
    # If they contradict each other, the size cannot be trusted for the tool's other photos either.
    options = (by_boxes or set(sizes)) & (by_size or set(sizes))
    if len(options) != 1:
        raise unknown_turn(path, header)
    return options.pop()


def _was_resized(annotation: Annotation, size: tuple[int, int]) -> bool:
    """Tell whether boxes were drawn on a scaled copy of the image, which is now of `size`."""
    if not (annotation.size and annotation.objects):
        return False
    x_scale, y_scale = np.divide(size, annotation.size)
    far_corner = np.max([box.bbox[2:] for box in annotation.objects], axis=0)
    scaled_evenly = abs(x_scale - 1) > 0.05 and abs(x_scale / y_scale - 1) < 0.02
    return bool(scaled_evenly or (far_corner - _SLACK > size).any())


def lay_over(
    path: StrPath,
    annotation: Annotation,
    header: Header | None,
    labels: Mapping[str, int],
    exif: str,
) -> Labels:
    """Return the 0-based, clipped objects of the annotation at `path`.

    `labels` numbers the classes by `class_key`. Without a picture's `header`, as when
    scoring results alone, boxes are clipped on the near sides only.
    """
    doubts = list(annotation.doubts)
    upright, size = True, (MAX_COORDINATE, MAX_COORDINATE)
    if header:
        upright = _drawn_upright(path, annotation, header, exif)
        size = header.upright_size if upright else (header.width, header.height)
        if annotation.size not in (None, size):
            stated = f"{annotation.size_field} is {annotation.size}"
            warning = f"{path}: {stated}, but the picture's is {size}"
            doubts.append(Suspicion(warning) if _was_resized(annotation, size) else warning)
    for name, _, box, written in annotation.objects:
        if class_key(name) not in labels:
            raise DataError(
                f"{path}: unknown class {name!r:.60}; correct it, or add it to dataset.classes"
            )
        if min(box[2:]) < 0 or box[0] > size[0] + 1 or box[1] > size[1] + 1:
            raise DataError(
                f"{path}: the box {written or box} of {name!r:.60} lies outside the picture; if "
                "the picture was resized or turned after labelling, restore it"
            )
        if min(box[:2]) < -_SLACK or box[2] > size[0] + _SLACK or box[3] > size[1] + _SLACK:
            doubts.append(
                f"{path}: the box {written or box} sticks out of the picture and is clipped"
            )
    if len(set(annotation.objects)) < len(annotation.objects):
        doubts.append(f"{path}: an object is labelled twice")
    corners = np.array([o.bbox for o in annotation.objects], np.int32).reshape(-1, 4)
    objects = Objects(
        corners.clip(1, size * 2).astype(np.int32) - 1,
        np.array([labels[class_key(o.name)] for o in annotation.objects], np.int32),
        np.array([o.difficult for o in annotation.objects], bool),
    )
    return Labels(objects, size, upright, doubts)
