"""Images with labelme's JSON files. Each shape is read as the upright box around it."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from mxrepro.dataset.boxes import MAX_COORDINATE, Annotation, BoxSet, LabelledBox, whole_pixels
from mxrepro.dataset.coco_files import json_rows, parse_json, to_number
from mxrepro.dataset.layout import Layout
from mxrepro.errors import DataError
from mxrepro.utils.files import MEGABYTE, parsed_once, read_bytes

MAX_BYTES = 256 * MEGABYTE  # A file may hold its image.
_NO_AREA = ("point", "points", "line", "linestrip")


def _points(shape: dict[str, Any], where: str) -> list[tuple[float, float]]:
    """Return points that span a shape."""
    try:
        points = [(to_number(x), to_number(y)) for x, y in shape["points"]]
    except (KeyError, TypeError, ValueError):
        points = []
    if len(points) < 2 or not all(abs(v) < MAX_COORDINATE for point in points for v in point):
        raise DataError(f"{where}: points is {shape.get('points')!r:.80}; give pairs of x and y")
    if shape.get("shape_type") == "circle":
        x, y = points[0]
        radius = math.dist(points[0], points[1])
        return [(x - radius, y - radius), (x + radius, y + radius)]
    return points


def _annotation(content: bytes, path: Path) -> Annotation:
    document = parse_json(content, path)
    fields = document if isinstance(document, dict) else {}
    warnings = []
    # The outlines of one label and `group_id` are the parts of one object.
    outlines: dict[tuple[str, bool, str], list[tuple[float, float]]] = defaultdict(list)
    for where, shape in json_rows(fields.get("shapes"), f"{path}: shapes"):
        name = " ".join(str("" if shape.get("label") is None else shape["label"]).split())
        if not name:
            raise DataError(f"{where}: has no label; give it its class")
        if shape.get("shape_type") in _NO_AREA:
            warnings.append(f"{where}: a {shape['shape_type']} has no area and is left out")
        elif name not in ("__ignore__", "_background_"):
            is_part = shape.get("group_id") is not None and shape.get("shape_type") != "rectangle"
            group = str(shape["group_id"]) if is_part else where
            outlines[name, shape.get("difficult") is True, group] += _points(shape, where)
    objects = []
    for (name, difficult, _), points in outlines.items():
        xs, ys = zip(*points, strict=True)
        bbox = whole_pixels(min(xs), min(ys), max(xs), max(ys))
        objects.append(LabelledBox(name, difficult, bbox))
    size = to_number(fields.get("imageWidth")), to_number(fields.get("imageHeight"))
    return Annotation(path, objects, size, str(fields.get("imagePath")), warnings)


read_annotation = parsed_once(_annotation, MAX_BYTES)


class LabelmeLayout(Layout):
    label_name = "JSON file"
    label_suffixes = frozenset({".json"})

    def is_label(self, path: Path) -> bool:
        fits = path.is_file() and path.stat().st_size <= MAX_BYTES
        return fits and b'"shapes"' in read_bytes(path, MAX_BYTES).replace(b"\0", b"")

    def classes_in(self, name: str) -> list[str]:
        return [box.name for box in read_annotation(self.label_file(name)).objects]


class LabelmeSet(BoxSet):
    layout_class = LabelmeLayout

    def annotation(self, index: int) -> Annotation:
        return read_annotation(self.truth_file(index))
