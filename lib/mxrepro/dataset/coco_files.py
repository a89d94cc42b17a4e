"""COCO's JSON files of instances and of results, as tools really write them."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from mxrepro.dataset.boxes import MAX_COORDINATE, rotated_bounds
from mxrepro.dataset.file_stems import without_ending
from mxrepro.errors import DataError
from mxrepro.evaluation.coco import FOUND, TRUTH, score_boxes
from mxrepro.structures import BACKGROUND, Scores
from mxrepro.utils.files import MEGABYTE, parsed_once, read_bytes
from mxrepro.utils.names import ClassNumbers, class_key

MAX_BYTES = 2048 * MEGABYTE
Id = int | str
_FLAGS = {"0": False, "0.0": False, "false": False, "none": False, "": False}
_FLAGS |= {"1": True, "1.0": True, "true": True}


class ImageEntry(NamedTuple):
    """`id` is as the file spells it, and `size` the width and height that it states."""

    id: Id
    file_name: str
    size: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Instances:
    """`images` and `categories` are in the order of their ids.

    `objects` holds TRUTH rows by image, whose `image` and `label` are places in those two.
    `names` gives the class of each label, but for categories that only group others.
    """

    path: Path
    images: list[ImageEntry]
    categories: list[Id]
    names: dict[int, str]
    objects: np.ndarray
    bounds: np.ndarray
    labelled: bool

    def objects_of(self, image: int) -> np.ndarray:
        return self.objects[self.bounds[image] : self.bounds[image + 1]]


def _without_outline(row: dict[str, Any]) -> dict[str, Any]:
    # Outlines are most of an instances file, and would take gigabytes as Python lists.
    outline = row.pop("segmentation", None)
    # CVAT marks every object that was painted as a mask as a crowd, and adds these attributes.
    attributes = row.get("attributes")
    if isinstance(outline, dict) and isinstance(attributes, dict) and "occluded" in attributes:
        row["iscrowd"] = attributes.get("is_crowd", 0)
    return row


def parse_json(content: bytes, path: Path) -> Any:
    try:
        return json.loads(content, object_hook=_without_outline)
    except RecursionError as cause:
        raise DataError(f"{path}: nested too deeply to be labels; check the path") from cause
    except UnicodeDecodeError as cause:
        raise DataError(f"{path}: not UTF-8 text (byte {cause.start}); save it as UTF-8") from cause
    except ValueError as cause:
        raise DataError(f"{path}: broken JSON ({cause}); repair it or export it again") from cause


def json_rows(rows: Any, where: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each object of a JSON list, after its place for messages."""
    if not isinstance(rows, list):
        raise DataError(f"{where} is missing or is no list; export the labels again")
    for place, row in enumerate(rows):
        if not isinstance(row, dict):
            raise DataError(f"{where}[{place}] is {row!r:.60}; give an object with named fields")
        yield f"{where}[{place}]", row


def to_number(value: Any) -> float:
    """Return NaN for anything but a number, which may be in quotes."""
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _key(value: Any) -> Id | None:
    """Return an id in the one form that 7, 7.0 and "7" share, or None if it is no id."""
    if isinstance(value, str):
        return int(value) if value.isdecimal() and len(value) < 100 else value
    whole = type(value) is int or (isinstance(value, float) and value.is_integer())
    return int(value) if whole else None


def _by_id(rows: Any, where: str, text_field: str) -> list[dict[str, Any]]:
    """Return rows in the order of their ids. Each must have its own, and a `text_field`."""
    found: dict[Id, dict[str, Any]] = {}
    for place, row in json_rows(rows, where):
        key = _key(row.get("id"))
        text = row.get(text_field)
        if key is None or found.setdefault(key, row) != row:
            raise DataError(f"{place}: id is {row.get('id')!r:.40}; give each its own number")
        if not isinstance(text, str | int) or not str(text).strip():
            raise DataError(f"{place}: {text_field} is {text!r:.40}; give one")
    return [found[key] for key in sorted(found, key=lambda key: (isinstance(key, str), key))]


class _BoxReader:
    """Reads what an annotation and a detection share, given the ids of the file `truth`."""

    def __init__(self, truth: Path, images: list[ImageEntry], categories: list[Id]) -> None:
        self.truth = truth
        self.places: dict[str, Mapping[Any, int | None]] = {
            "image_id": {_key(image.id): n for n, image in enumerate(images)},
            "category_id": {_key(category): n for n, category in enumerate(categories)},
        }

    def _place(self, where: str, row: Mapping[str, Any], field: str) -> int:
        place = self.places[field].get(_key(row.get(field)))
        if place is None:
            by_name = _key(row.get(field)) in self.places[field]
            fix = "name it here as it is named there" if by_name else "give one of its ids"
            raise DataError(
                f"{where}: {field} is {row.get(field)!r:.40}, which {self.truth.name} does not "
                f"list; {fix}"
            )
        return place

    def __call__(self, where: str, row: Mapping[str, Any]) -> tuple[int, int, list[float]]:
        written = row.get("bbox")
        box = [to_number(value) for value in written] if isinstance(written, list) else []
        if len(box) != 4 or not all(abs(v) < MAX_COORDINATE for v in box) or min(box[2:]) < 0:
            raise DataError(
                f"{where}: bbox is {written!r:.80}; give [x, y, width, height] in pixels, with no "
                "negative size"
            )
        # CVAT keeps a rotated box unturned, with its angle among the attributes.
        attributes = row.get("attributes")
        rotation = attributes.get("rotation") if isinstance(attributes, dict) else None
        if rotation:
            if not math.isfinite(to_number(rotation)):
                raise DataError(f"{where}: the rotation is {rotation!r:.40}; give degrees")
            box = rotated_bounds(box, to_number(rotation))
        return self._place(where, row, "image_id"), self._place(where, row, "category_id"), box


def _objects(rows: Any, where: str, read_box: _BoxReader) -> Iterator[tuple[Any, ...]]:
    for place, row in json_rows(rows, where):
        image, label, box = read_box(place, row)
        area = box[2] * box[3] if row.get("area") in (None, "") else to_number(row["area"])
        if not 0 <= area < math.inf:
            raise DataError(f"{place}: area is {row['area']!r:.40}; give pixels, or leave it out")
        crowd = _FLAGS.get(str(row.get("iscrowd")).lower())
        if crowd is None:
            raise DataError(f"{place}: iscrowd is {row['iscrowd']!r:.40}; give 0 or 1")
        yield image, label, box, area, crowd


def _refuse_fractions(table: np.ndarray, path: Path) -> None:
    boxes = table["xywh"]
    if (boxes[:, 2:] % 1).any() and boxes.max() <= 1:
        raise DataError(
            f"{path}: its boxes, such as {boxes[0].tolist()}, are in fractions of the image; "
            "give pixels"
        )


def _names(categories: list[dict[str, Any]], used: set[int]) -> dict[int, str]:
    # Roboflow lists the project as a category of its own, above the real ones.
    parents = {str(row.get("supercategory")): row for row in categories}
    names: dict[int, str] = {}
    taken = set()
    for label, row in enumerate(categories):
        name = " ".join(str(row["name"]).split())
        heading = parents.get(str(row["name"]), row) is not row
        if label in used or not (heading or name in (BACKGROUND, "_background_")):
            repeated = class_key(name) in taken or name == BACKGROUND
            names[label] = f"{name} ({row['id']})" if repeated else name
            taken.add(class_key(name))
    return names


def _instances(content: bytes, path: Path) -> Instances:
    document = parse_json(content, path)
    if not isinstance(document, dict):
        raise DataError(f"{path}: has no `images`; give an instances file, not a list of results")
    labelled = document.get("annotations") is not None
    images = []
    for row in _by_id(document.get("images"), f"{path}: images", "file_name"):
        size = to_number(row.get("width")), to_number(row.get("height"))
        images.append(ImageEntry(row["id"], str(row["file_name"]), size))
    if not images:
        raise DataError(f"{path}: `images` is empty; export a set that has images")
    listed = document.get("categories", None if labelled else [])
    categories = _by_id(listed, f"{path}: categories", "name")
    ids = [row["id"] for row in categories]
    rows = document["annotations"] if labelled else []
    read_box = _BoxReader(path, images, ids)
    objects = np.fromiter(_objects(rows, f"{path}: annotations", read_box), TRUTH)
    _refuse_fractions(objects, path)
    objects = objects[np.argsort(objects["image"], kind="stable")]
    bounds = np.searchsorted(objects["image"], np.arange(len(images) + 1))
    names = _names(categories, set(objects["label"].tolist()))
    return Instances(path, images, ids, names, objects, bounds, labelled)


read_instances = parsed_once(_instances, MAX_BYTES)


def _own_places(document: Any, path: Path, truth: Instances) -> dict[str, dict[Any, int | None]]:
    """Return the places in `truth` of the ids of a results file that has tables of its own."""
    places: dict[str, dict[Any, int | None]] = {}
    if document.get("categories"):
        numbers = ClassNumbers(truth.names.items())
        rows = _by_id(document["categories"], f"{path}: categories", "name")
        places["category_id"] = {_key(row["id"]): numbers.get(str(row["name"])) for row in rows}
    images = json_rows(document.get("images") or [], f"{path}: images")
    if any("file_name" in row for _, row in images):
        stems = [_stem(image.file_name) for image in truth.images]
        uses = Counter(stems)
        by_name = {stem: place for place, stem in enumerate(stems) if uses[stem] == 1}
        by_name |= {image.file_name: place for place, image in enumerate(truth.images)}
        places["image_id"] = {
            _key(row["id"]): by_name.get(row["file_name"], by_name.get(_stem(row["file_name"])))
            for row in _by_id(document["images"], f"{path}: images", "file_name")
        }
    return places


def _stem(file_name: object) -> str:
    return class_key(without_ending(PureWindowsPath(str(file_name)).name))


def read_results(path: Path, truth: Instances) -> np.ndarray:
    """Return the FOUND rows of a results file, numbered as the objects of `truth` are.

    If it is a whole COCO file, its images and categories are matched to the ground truth's by name.
    """
    document = parse_json(read_bytes(path, MAX_BYTES), path)
    read_box = _BoxReader(truth.path, truth.images, truth.categories)
    if isinstance(document, dict):
        read_box.places |= _own_places(document, path, truth)
        document = document.get("annotations")

    def detections() -> Iterator[tuple[Any, ...]]:
        for place, row in json_rows(document, f"{path}: results"):
            score = to_number(row.get("score"))
            if not math.isfinite(score):
                raise DataError(f"{place}: score is {row.get('score')!r:.40}; give a number")
            image, label, box = read_box(place, row)
            yield image, label, box, box[2] * box[3], score

    found = np.fromiter(detections(), FOUND)
    _refuse_fractions(found, path)
    return found


def score_files(truth: Path, results: Path) -> Scores:
    """Score a results file against every image of an instances file."""
    instances = read_instances(truth)
    if not instances.labelled:
        raise DataError(f"{truth}: has no annotations; give an instances file that has")
    return score_boxes(instances.objects, read_results(results, instances), instances.names)
