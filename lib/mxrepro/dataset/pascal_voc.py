"""Images with PASCAL VOC annotations, as labelling tools really write them."""

import math
import re
from collections.abc import Sequence
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from easydict import EasyDict
from lxml import etree

from mxrepro.bbox.bbox_transform import mirror_boxes
from mxrepro.config.schema import standard_classes
from mxrepro.dataset.boxes import MAX_COORDINATE, Annotation, BoxSet, LabelledBox, rotated_bounds
from mxrepro.dataset.layout import Layout
from mxrepro.errors import DataError
from mxrepro.evaluation.voc import format_report
from mxrepro.utils.files import MEGABYTE, StrPath, parsed_once

MAX_BYTES = 16 * MEGABYTE
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "0": False, "false": False, "no": False, "unspecified": False}
_FLAGS |= {"1": True, "true": True, "yes": True}


def _tag(element: Any) -> str:
    return element.tag.rpartition("}")[2].lower()


def _children(element: Any) -> dict[str, Any]:
    """Return the direct children by name, so that a <part>'s box is not the object's."""
    found = () if element is None else element.iterchildren(etree.Element)
    return {_tag(child): child for child in found}


def _text(fields: dict[str, Any], name: str) -> str:
    return " ".join("".join(fields[name].itertext()).split()) if name in fields else ""


def _number(text: str) -> float:
    """Return NaN for anything but a number. A decimal comma counts, unless it could be 1,234."""
    try:
        return float(text if re.fullmatch(r"\d+,\d{3}", text) else text.replace(",", "."))
    except ValueError:
        return math.nan


def _annotation(content: bytes, path: Path) -> Annotation:
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
    try:
        root = etree.fromstring(content.lstrip(), parser)
    except etree.XMLSyntaxError as cause:
        raise DataError(f"{path}: broken XML ({cause.msg}); repair it or save it again") from cause
    if _tag(root) != "annotation":
        raise DataError(f"{path}: starts with <{_tag(root)}>, not <annotation>; export it as VOC")
    fields = _children(root)
    width, height = (_number(_text(_children(fields.get("size")), n)) for n in ("width", "height"))
    elements = (e for e in root.iter(etree.Element) if _tag(e) == "object")
    objects = [_object(element, f"{path}, line {element.sourceline}") for element in elements]
    return Annotation(
        path, objects, (width, height), _text(fields, "filename"), size_field="<size>"
    )


read_annotation = parsed_once(_annotation, MAX_BYTES)


def _object(element: Any, where: str) -> LabelledBox:
    fields = _children(element)
    name = _text(fields, "name")
    flag = _text(fields, "difficult").lower()
    if not name:
        raise DataError(f"{where}: an object has no <name>; give it its class")
    if flag not in _FLAGS:
        raise DataError(f"{where}: <difficult> is {flag!r:.40}; give 0 or 1")
    if "bndbox" not in fields:
        raise DataError(f"{where}: {name!r:.40} has no <bndbox>; export upright rectangles")
    if sum(_tag(child) == "bndbox" for child in element.iterchildren(etree.Element)) > 1:
        raise DataError(f"{where}: {name!r:.40} has several <bndbox>; give each its own <object>")
    texts = [_text(_children(fields["bndbox"]), corner) for corner in _CORNERS]
    box = [_number(text) for text in texts]
    for corner, text, value in zip(_CORNERS, texts, box, strict=True):
        if not abs(value) < MAX_COORDINATE:
            raise DataError(
                f"{where}: <{corner}> is {text!r:.40}; give pixels, such as 120 or 120.5"
            )
    shown = f"the box {', '.join(texts)} of {name!r:.40}"
    if box[0] > box[2] or box[1] > box[3]:
        raise DataError(f"{where}: {shown} is reversed; swap its minimum and maximum")
    if max(box) <= 1 and any(value % 1 for value in box):
        raise DataError(f"{where}: {shown} is in fractions of the image; give pixels")
    degrees = _rotation(fields, where)
    if degrees:
        x, y, width, height = rotated_bounds([*box[:2], box[2] - box[0], box[3] - box[1]], degrees)
        box = [x, y, x + width, y + height]
    return LabelledBox(name, _FLAGS[flag], tuple(int(value) for value in box))


def _rotation(fields: dict[str, Any], where: str) -> float:
    """Return the degrees by which CVAT has turned a box. It stores the box unturned."""
    attributes = fields["attributes"].iterchildren(etree.Element) if "attributes" in fields else ()
    values = {_text(one, "name"): _text(one, "value") for one in map(_children, attributes)}
    degrees = _number(values.get("rotation") or "0")
    if not math.isfinite(degrees):
        raise DataError(f"{where}: the rotation is {values['rotation']!r:.40}; give degrees")
    return degrees


def _year_of(listing: Path) -> str | None:
    """Return `2007` for a list in `VOC2007/ImageSets/Main`."""
    match = re.search(r"(?i)/voc([^/]*)/imagesets/main$", listing.parent.as_posix())
    return match[1] if match else None


def _shipped_lists() -> dict[str, Path]:
    """Return the lists of VOC2007 that our scores rest on, by set name. A devkit lacks them."""
    folder = Path(str(resources.files("mxrepro.experiments")), "rfcn/lists")
    return {f"2007_{path.stem}": path for path in folder.glob("*.txt")}


class VocLayout(Layout):
    label_name = "XML file"
    label_suffixes = frozenset({".xml"})

    def classes_in(self, name: str) -> list[str]:
        return [box.name for box in read_annotation(self.label_file(name)).objects]

    @cached_property
    def lists(self) -> dict[str, Path]:
        """A list in `VOC2007/ImageSets/Main` is also called `2007_<list>`."""
        lists = dict(super().lists)
        for path in self.ending(".txt"):
            year = _year_of(path.absolute()) or _year_of(path.resolve())
            if year and len(self.folder_of(path)) > 2 and lists.get(path.stem.lower()) == path:
                del lists[path.stem.lower()]  # In a devkit, the year must be given.
            if year:
                lists[f"{year}_{path.stem}".lower()] = path
        return _shipped_lists() | lists if "2007_trainval" in lists else lists


def _year_folder(devkit: Path, image_set: str) -> tuple[Path, str]:
    """Return the folder and the year of a set such as `2007_test`, or else `devkit` and ""."""
    for depth in range(4):
        for path in sorted(devkit.resolve().glob("*/" * depth + "[Ii]mage[Ss]ets/[Mm]ain/*")):
            year = _year_of(path)
            if year and f"{year}_{path.name}".lower() == f"{image_set}.txt".lower():
                return devkit.joinpath(*path.parts[-3 - depth : -3]), year
    if image_set.lower() in _shipped_lists():
        return _year_folder(devkit, "2007_trainval")
    return devkit, ""


class PascalVOC(BoxSet):
    """The set `image_set` of the data in `devkit_path`. Nothing is cached on disk.

    `evaluate_detections` writes under `result_path`, or else `root_path`.
    `classes` names the object classes, which are VOC's twenty by default.
    """

    layout_class = VocLayout

    def __init__(
        self,
        image_set: str,
        root_path: StrPath,
        devkit_path: StrPath,
        result_path: StrPath | None = None,
        *,
        classes: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        root = Path(devkit_path).expanduser()
        if re.fullmatch(r"[^/]+_[^/]+", image_set):
            root, self.year = _year_folder(root, image_set)
        super().__init__(image_set, root, classes or standard_classes()["PascalVOC"], **options)
        self.result_path = Path(result_path or root_path)

    @classmethod
    def from_config(cls, cfg: EasyDict, image_set: str) -> "PascalVOC":
        options = {key: cfg.dataset[key] for key in ("classes", "exif", "ap_method", "label_path")}
        return cls(image_set, cfg.output_path, cfg.dataset.dataset_path, **options)

    def annotation(self, index: int) -> Annotation:
        return read_annotation(self.truth_file(index))

    @property
    def num_images(self) -> int:
        return len(self)

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    def gt_roidb(self) -> list[dict[str, Any]]:
        """Return the original's entry for each image, without the difficult objects."""
        roidb = []
        for index in range(len(self)):
            truth = self.truth(index)
            width, height = self.size(index)
            labels = truth.labels[~truth.difficult]
            roidb.append(
                {
                    "image": str(self.source(index)),
                    "height": height,
                    "width": width,
                    "boxes": truth.xyxy[~truth.difficult],
                    "gt_classes": labels,
                    "gt_overlaps": (labels[:, None] == range(self.num_classes)).astype(np.float32),
                    "max_classes": labels.copy(),
                    "max_overlaps": np.ones(len(labels), np.float32),
                    "flipped": False,
                }
            )
        return roidb

    def append_flipped_images(self, roidb: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Extend `roidb` by the mirror image of each entry, and return it."""
        roidb += [
            e | {"boxes": mirror_boxes(e["boxes"], e["width"]), "flipped": True} for e in roidb
        ]
        return roidb

    def evaluate_detections(self, detections: Sequence[Sequence[np.ndarray]]) -> str:
        """Write and score (N, 5) boxes with scores, by class and image. Return the report."""
        files = self.write(detections, self.result_path)
        return format_report(self.score(files), self.use_07_metric)
