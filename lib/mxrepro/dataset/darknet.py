"""Images with Darknet's text labels, which other tools call the YOLO format."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from mxrepro.dataset.boxes import Annotation, BoxSet, LabelledBox, unknown_orientation, whole_pixels
from mxrepro.dataset.folder_names import folder_key
from mxrepro.dataset.imdb import IMDB
from mxrepro.dataset.layout import Layout, read_data_yaml
from mxrepro.dataset.rows import MAX_FILE_BYTES, Row, TextFile, split_fields, to_numbers
from mxrepro.dataset.splits import ROLES, role_of
from mxrepro.errors import DataError
from mxrepro.utils.image_file import read_header
from mxrepro.utils.names import class_key

logger = logging.getLogger(__name__)

MAX_CLASSES = 100_000
# Tools let a box stick out of the image a little; a value beyond this is in pixels.
_MAX_FRACTION = 1.5
_COLUMNS = "a row is class, centre x, centre y, width, height"
_NAMES_FILE = re.compile(r"(?i)(classes|(class_?)?names|labels)\.txt|.*\.(names|labels)")
_NAMES_TITLE = re.compile(r"(?i)(classes|class[ _]?names?):?|(names|labels):")
_NUMBERED_NAME = re.compile(r"(\d+)\s*[:,;\s]\s*(\S.*)")


class Label(NamedTuple):
    """`box` is the centre's x and y, the width and the height, as fractions of the image's."""

    where: str
    number: int
    box: tuple[float, ...]


def _check_header(header: Row) -> None:
    if re.search(r"(?i)[xy]_?(min|max)|\b(x2|left)\b", header.text) and "y3" not in header.text:
        raise DataError(f"{header.where}: the columns are {header.text!r:.80}, but {_COLUMNS}")


def read_labels(path: Path, key_points: bool = False) -> list[Label]:
    """Read boxes, and outlines as the boxes around them. `key_points` after a box are skipped."""
    labels = []
    for row in TextFile.read(path).rows(_check_header):
        fields = split_fields(row.text.partition("#")[0])
        number, *box = to_numbers(fields[:5] if key_points else fields) or [0.0]
        is_outline = len(box) >= 6 and len(box) % 2 == 0 and max(map(abs, box)) <= _MAX_FRACTION
        if is_outline:
            xs = box[::2]
            ys = box[1::2]
            width = max(xs) - min(xs)
            height = max(ys) - min(ys)
            box = [min(xs) + width / 2, min(ys) + height / 2, width, height]
        if len(box) != 4:
            raise row.unreadable(f"{_COLUMNS}, or class and an outline; no score or key points")
        if not (0 <= number < MAX_CLASSES and number.is_integer()):
            raise DataError(f"{row.where}: the class is {fields[0]!r:.40}; give its number, from 0")
        if max(map(abs, box)) > _MAX_FRACTION or min(box[2:]) < 0:
            raise DataError(
                f"{row.where}: the box is {box}; give its centre and size as fractions of the "
                "image's size, from 0 to 1"
            )
        labels.append(Label(row.where, int(number), tuple(box)))
    return labels


def _look_like_key_points(rows: list[list[float]]) -> bool:
    """Tell rows of a box and its key points from outlines. Both are without their class.

    Such rows have one length, and their points lie in their box. As outlines they make no sense:
    the sides cross, or the width and height are a corner far from all others.
    """
    if len({len(row) for row in rows}) != 1 or len(rows[0]) < 6 or len(rows[0]) % 2:
        return False
    table = np.array(rows)
    centres = table[:, None, :2]
    reach = 0.55 * table[:, None, 2:4]
    rest = table[:, 4:]
    has_visibility = rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all()
    points = rest.reshape(len(rows), -1, 3 if has_visibility else 2)[..., :2]
    in_box = ((abs(points - centres) <= reach) | (points == 0)).all(axis=(1, 2))
    far_corner = (abs(table[:, None, 2:4] - centres) > reach).any(axis=(1, 2))
    crossed = ~shapely.is_valid(shapely.polygons(table.reshape(len(rows), -1, 2)))
    return bool(in_box.mean() > 0.8 and (in_box & (far_corner | crossed)).mean() > 0.2)


def read_names(path: Path) -> list[str]:
    """Return the class names in a text file or in Ultralytics' YAML, if it has any.

    A repeated name, such as `dont_show` for each unused class, becomes `dont_show (2)`.
    """
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    names = []
    uses: Counter[str] = Counter()
    for written in _yaml_names(path) if is_yaml else _listed_names(path):
        name = " ".join(written.split())
        uses[class_key(name)] += 1
        count = uses[class_key(name)]
        names.append(name if count == 1 else f"{name} ({count})")
    return names


def _listed_names(path: Path) -> list[str]:
    lines = [line for _, line in TextFile.read(path).lines()]
    # A class may be called `#8 screw`, or # itself, as in a set of characters.
    lines = [line for line in lines if not re.match(r"#(?!\d)\W*\w", line)]
    if len(lines) == 1 and not _NUMBERED_NAME.fullmatch(lines[0]):
        lines = re.split(r"[,;\t]", lines[0].strip(",;"))
    names = [line.rstrip(",;\t ").strip().strip('"') or line for line in lines]
    if len(names) > 1 and _NAMES_TITLE.fullmatch(names[0]):
        del names[0]
    matches = filter(None, map(_NUMBERED_NAME.fullmatch, names))
    numbered = {int(match[1][:9]): match[2] for match in matches}
    if sorted(numbered) == list(range(len(names))):
        return [numbered[number] for number in range(len(names))]
    return names


def _yaml_names(path: Path) -> list[str]:
    names = read_data_yaml(path).get("names") or []
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(n, str) and n.strip() for n in names):
        raise DataError(f"{path}: names is {names!r:.80}; list them, or number them from 0")
    return names


def read_data(path: Path) -> dict[str, str]:
    """Return the `key = value` lines of a `.data` file. Other programs use that ending too."""
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        return {}
    file = TextFile.read(path)
    if not re.search(rb"(?i)(train|valid|names)\s*=", file.content.replace(b"\0", b"")):
        return {}
    pairs = (re.split(r"(?:^|\s)#", line)[0].partition("=") for _, line in file.lines())
    return {key.strip().lower(): value.strip().strip("\"'") for key, _, value in pairs if value}


class DarknetLayout(Layout):
    label_suffixes = frozenset({".txt"})
    recipe_classes: Sequence[str] = ()

    def is_label(self, path: Path) -> bool:
        """Other formats name text files after images too, so the rows must tell."""
        try:
            rows = list(islice(TextFile.read(path).rows(), 20))
        except DataError:
            return False
        for row in rows:
            values = to_numbers(split_fields(row.text.partition("#")[0]))
            fractions = len(values) >= 5 and max(values[1:5]) <= _MAX_FRACTION and min(values) > -1
            if len(values) == 5 or (fractions and max(values[1:]) <= 2):
                return True
        return not rows

    @cached_property
    def _data(self) -> tuple[Path, dict[str, str]]:
        """The `.data` file that refers to files of this folder, if any, and its content."""
        found = {path: read_data(path) for path in self.ending(".data")}
        for key in ("train", "names"):
            usable = [p for p, data in found.items() if self.nearest_file(data.get(key, ""), p)]
            if len(usable) > 1:
                raise DataError(f"{usable[0]} and {usable[1]} both list sets; move one away")
            if usable:
                return usable[0], found[usable[0]]
        return self.root, {}

    @cached_property
    def _data_lists(self) -> dict[str, Path]:
        path, data = self._data
        lists = {}
        for key in ("train", "valid", "test"):
            found = self.nearest_file(data.get(key, ""), path)
            if found:
                lists[key] = found
            elif data.get(key):
                logger.warning("%s: its %s list %r is not in %s", path, key, data[key], self.root)
        return lists

    @cached_property
    def lists(self) -> dict[str, Path]:
        return super().lists | self._data_lists

    def sets_in_format_files(self) -> Iterator[tuple[str, str]]:
        return ((ROLES[name], name) for name in self._data_lists)

    @cached_property
    def _about_files(self) -> list[Path]:
        """The names files and YAML files. Those of a folder such as `test` may lie above it."""

        def among(paths: Iterable[Path]) -> list[Path]:
            return [
                path
                for path in paths
                if _NAMES_FILE.fullmatch(path.name)
                or (path.suffix.lower() in (".yaml", ".yml") and read_data_yaml(path))
            ]

        found = among(self.others)
        folder = self.label_root.absolute()
        while (
            not found and folder.name and (role_of(folder.name) or not folder_key((folder.name,)))
        ):
            folder = folder.parent
            found = among(sorted(folder.glob("[!.]*")))
        return found

    @cached_property
    def _states_key_points(self) -> bool:
        yamls = (path for path in self._about_files if path.suffix.lower() in (".yaml", ".yml"))
        return any("kpt_shape" in read_data_yaml(path) for path in yamls)

    @cached_property
    def _seems_to_have_key_points(self) -> bool:
        rows = []
        for name in self.labelled_ids()[:100]:
            with suppress(DataError):  # Reading the labels will say what is wrong with the file.
                for row in islice(TextFile.read(self.labels[name][0]).rows(), 20):
                    rows.append(to_numbers(split_fields(row.text.partition("#")[0]))[1:])
        return _look_like_key_points(rows)

    def has_key_points(self) -> bool:
        if not self._states_key_points and self._seems_to_have_key_points:
            raise DataError(
                f"{self.label_root}: its rows look like boxes with key points, and not like "
                "outlines; add a data.yaml with their `names` and `kpt_shape`"
            )
        return self._states_key_points

    @cached_property
    def _names_files(self) -> dict[Path, list[str]]:
        """The class names by file: those that the `.data` file points to, or else all."""
        data_file, data = self._data
        named = self.nearest_file(data.get("names", ""), data_file)
        if named:
            names = read_names(named)
            count = data.get("classes", "")
            if count.isdecimal() and count.lstrip("0") != str(len(names)):
                raise DataError(
                    f"{data_file}: classes is {count:.20}, but {named} has {len(names)} names; "
                    "correct one of them"
                )
            return {named: names}
        found = {path: read_names(path) for path in self._about_files}
        return {path: names for path, names in found.items() if names}

    @cached_property
    def _names_by_folder(self) -> dict[Path, list[str]]:
        """The class names of each folder of labels: the nearest above it, or else the data's."""
        folders = dict.fromkeys(self.labels[name][0].parent for name in self.labelled_ids())
        files_in = defaultdict(list)
        for path in self._names_files:
            files_in[path.parent].append(path)
        # A file at the top may be out of date, so it must agree with those below it.
        files_in.pop(self.root, None)
        names = {}
        for folder in folders:
            nearest = (files_in[above] for above in (folder, *folder.parents) if above in files_in)
            names[folder] = self._agreed_names(next(nearest, list(self._names_files)))
        return names

    def _agreed_names(self, paths: list[Path]) -> list[str]:
        # Darknet's own folder has coco.names and voc.names, of which a recipe means one.
        files = [(path, self._names_files[path]) for path in paths]
        wanted = {*map(class_key, self.recipe_classes)}
        files = [file for file in files if {*map(class_key, file[1])} == wanted] or files
        by_length = sorted(files, key=lambda file: -len(file[1]))
        first, longest = by_length[0] if by_length else (self.root, [])
        for path, names in by_length[1:]:
            if [*map(class_key, names)] != [*map(class_key, longest[: len(names)])]:
                raise DataError(f"{first} and {path} name different classes; move one away")
        return longest

    def names_for(self, label_file: Path) -> list[str]:
        return self._names_by_folder.get(label_file.parent, [])

    def classes_in(self, name: str) -> list[str]:
        path = self.label_file(name)
        names = dict(enumerate(self.names_for(path)))
        labels = read_labels(path, self.has_key_points())
        return [names.get(label.number, f"class{label.number}") for label in labels]

    def settings(self, objects: Counter[str]) -> dict[str, Any]:
        # The order is that of the longest list.
        by_folder = self._names_by_folder
        folders = sorted(by_folder, key=lambda folder: -len(by_folder[folder]))
        classes = {class_key(name): name for folder in folders for name in by_folder[folder]}
        if classes:
            return {"dataset.classes": list(classes.values())}
        logger.warning("%s has no classes.txt: name the classes in the recipe", self.root)
        count = max(int(name.removeprefix("class")) for name in objects) + 1
        return {"dataset.classes": [f"class{number}" for number in range(count)]}


def _are_numbers(names: Sequence[str]) -> bool:
    return all(re.fullmatch(rf"(class_?)?{number}", name) for number, name in enumerate(names))


class DarknetSet(BoxSet):
    """The names file tells each number's class. Without one, 0 is the first of `classes`."""

    layout_class = DarknetLayout
    layout: DarknetLayout

    def source(self, index: int) -> Path:
        """The labels name no image, so they cannot choose between `a.jpg` and `a.png`."""
        return IMDB.source(self, index)

    def _names_for(self, path: Path) -> list[str]:
        self.layout.recipe_classes = self.classes[1:]
        names = self.layout.names_for(path)
        # Numbers in place of names, in the file or in the recipe, can only be matched by place.
        by_place = _are_numbers(names) or _are_numbers(self.classes[1:])
        return self.classes[1:] if by_place and not any(map(self.numbers.get, names)) else names

    def annotation(self, index: int) -> Annotation:
        header = read_header(self.source(index))
        path = self.truth_file(index)
        labels = read_labels(path, self.layout.has_key_points())
        # Fractions fit an image whichever way up it is.
        if labels and header.orientation != 1 and self.exif == "auto":
            raise unknown_orientation(path, header)
        across, down = header[:2] if self.exif == "stored" else header.upright_size
        names = self._names_for(path)
        objects = []
        warnings = []
        for where, number, box in labels:
            if number >= len(names):
                raise DataError(
                    f"{where}: the class is {number}, but the {len(names)} classes are numbered "
                    "from 0; correct it, or add its name to the names file and to dataset.classes"
                )
            x, y, width, height = box
            if not (width and height):
                warnings.append(f"{where}: the box {box} has no area and is left out")
                continue
            left = (x - width / 2) * across
            right = (x + width / 2) * across
            top = (y - height / 2) * down
            bottom = (y + height / 2) * down
            bbox = whole_pixels(left, top, right, bottom)
            objects.append(LabelledBox(names[number], False, bbox, box))
        return Annotation(path, objects, warnings=warnings)
