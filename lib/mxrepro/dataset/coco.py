"""Images with COCO JSON annotations."""

import json
import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mxrepro.config.schema import standard_classes
from mxrepro.dataset.boxes import Annotation, BoxSet, LabelledBox
from mxrepro.dataset.coco_files import (
    MAX_BYTES,
    Instances,
    read_instances,
)
from mxrepro.dataset.layout import Layout, Listing
from mxrepro.dataset.results_folder import keeping_users_files
from mxrepro.dataset.splits import role_of
from mxrepro.errors import DataError
from mxrepro.evaluation.coco import FOUND, box_table, format_report, score_boxes
from mxrepro.structures import Boxes, Scores
from mxrepro.utils.files import atomic_write, decode_text, read_bytes
from mxrepro.utils.names import class_key

logger = logging.getLogger(__name__)

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_")
_FILE_NAME = re.compile(r'"file_name"\s*:\s*("(?:[^"\\]|\\.){1,4096}")')


class Entry(NamedTuple):
    """The image at `place` in a file."""

    file: Instances
    place: int

    def content(self) -> list[tuple[str, list[float], bool]]:
        rows = self.file.objects_of(self.place)
        return [(self.file.names[r["label"]], r["xywh"].tolist(), r["crowd"]) for r in rows]


def _images_named(path: Path) -> Iterator[str]:
    """Yield the images in what looks like a COCO file, which is too large to parse for this."""
    if path.name.lower().startswith(_OTHER_TASKS):
        return
    with suppress(DataError, ValueError):
        text = decode_text(read_bytes(path, MAX_BYTES), path)
        if re.search(r'"images"\s*:\s*\[', text):
            yield from (json.loads(found[1]) for found in _FILE_NAME.finditer(text))


class CocoLayout(Layout):
    """Images and COCO files, at any depth. One file labels many images, so none is paired."""

    label_name = "entry in a JSON file"
    lists_have_names = False

    @cached_property
    def _json_files(self) -> list[Path]:
        return [path for path in self.ending(".json") if path.is_relative_to(self.label_root)]

    @cached_property
    def files(self) -> list[Path]:
        """The COCO files that name some image of the folder."""
        return [path for path in self._json_files if any(map(self.is_known, _images_named(path)))]

    def count_labelled(self) -> int:
        named = sum(self.is_known(name) for path in self.files for name in _images_named(path))
        return min(named, len(self.inputs))  # Several files may name one image.

    def _names(self, path: Path) -> tuple[str, str, str]:
        """Return what a file's set is called: by the file, by its folder, and by its path."""
        folder = self.folder_of(path)
        names = [name for name in folder if not re.fullmatch("(?i)annotations?|labels", name)]
        stem = re.sub("(?i)^(instances|image_info)_", "", path.stem)
        return stem, "".join(names[-1:]), "/".join([*folder, path.name])

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        ways: list[dict[str, list[Path]]] = [defaultdict(list) for _ in range(3)]
        for path in self._json_files:
            for way, name in zip(ways, self._names(path), strict=True):
                way[class_key(name)].append(path)
        return ways[2] | ways[1] | ways[0]

    def _called(self, name: str) -> list[Path]:
        """Return the files of a set. A lone one may be broken: reading it will say how."""
        paths = self._by_name.get(class_key(name), [])
        return [path for path in paths if len(paths) == 1 or any(_images_named(path))]

    def _set_name(self, path: Path) -> str:
        """Return the name that opens a file, and tells its role if one does."""
        names = sorted(filter(None, self._names(path)), key=lambda name: not role_of(name))
        return next((name for name in names if self._called(name) == [path]), str(path))

    def sets_in_format_files(self) -> Iterator[tuple[str, str]]:
        for path in self.files:
            role = next(filter(None, map(role_of, self._names(path)[:2])), "")
            if role and len(read_instances(path).objects):
                yield role, self._set_name(path)

    def find_set(self, name: str) -> Listing:
        """Find a set, and keep the entry of each of its images in `set_entries`."""
        if name.lower().endswith(".txt"):
            listing = super().find_set(name)
            self.set_entries = self.entries_of(listing.ids)
            return listing
        paths = self._called(name)
        if len(paths) > 1:
            raise DataError(f"{name!r} could be {paths[0]} or {paths[1]}; give the set's path")
        if not paths and not name.lower().endswith(".json"):
            raise self.no_such_set(name, [self._set_name(path) for path in self.files] or ["none"])
        path = paths[0] if paths else Path(name).expanduser()
        self.set_entries = self.entries(path)
        return Listing(path, list(self.set_entries), incomplete=self._unlisted(path))

    def _unlisted(self, path: Path) -> list[str]:
        """Return the images that no file lists, in the folder that is named for a file's set."""
        names = {class_key(name) for name in self._names(path)[:2] if role_of(name)}
        folders = {self.folders[name] for name in self.set_entries if name in self.inputs}
        own = {folder for folder in folders if names.intersection(map(class_key, folder))}
        ids = [n for n in self.inputs if self.folders[n] in own and n not in self.set_entries]
        listed = self.entries_of(ids) if ids else {}
        return [name for name in ids if name not in listed]

    def entries(self, path: Path) -> dict[str, Entry]:
        """Return a file's images by id. One that is missing keeps its `file_name`."""
        file = read_instances(path)
        written = [image.file_name for image in file.images]
        entries: dict[str, Entry] = {}
        for place, name in enumerate(self.locate(written, path, self._names(path)[0])):
            first = entries.setdefault(name, Entry(file, place)).place
            if first != place:
                raise DataError(
                    f"{path}: the images {written[first]!r:.80} and {written[place]!r:.80} share "
                    f"the name {name!r:.80}; rename or remove one"
                )
        return entries

    def entries_of(self, ids: Iterable[str]) -> dict[str, Entry]:
        """Return the entry of each of `ids` that has one, from whichever file labels it."""
        wanted = set(ids)
        found: dict[str, Entry] = {}
        for path in sorted(self.files, key=lambda path: not read_instances(path).labelled):
            entries = self.entries(path)
            for name in sorted(wanted.intersection(entries)):
                entry = entries[name]
                first = found.setdefault(name, entry)
                is_second = entry is not first and entry.file.labelled
                if is_second and entry.content() != first.content():
                    raise DataError(
                        f"{first.file.path} and {path} label {name!r:.80} differently; move one "
                        "of them away, or name it as the set"
                    )
        return found

    @cached_property
    def _labelled(self) -> dict[str, Entry]:
        paths = [path for path in self.files if len(read_instances(path).objects)]
        return {name: entry for path in paths for name, entry in self.entries(path).items()}

    def labelled_ids(self) -> list[str]:
        return [name for name in self._labelled if name in self.inputs]

    def has_labels(self, name: str) -> bool:
        return name in self._labelled

    def classes_in(self, name: str) -> list[str]:
        return [class_name for class_name, _, _ in self._labelled[name].content()]

    def settings(self, objects: Counter[str]) -> dict[str, Any]:
        missing = [name for name in self._labelled if name not in self.inputs]
        if missing:
            logger.warning("left out %d missing images, such as %s", len(missing), missing[0])
        classes: dict[str, str] = {}
        for file in dict.fromkeys(entry.file for entry in self._labelled.values()):
            for name in file.names.values():
                classes.setdefault(class_key(name), name)
        return {"dataset.classes": list(classes.values())}


class Coco(BoxSet):
    """The set `image_set` of the data in `data_path`: a JSON file's set, or a `.txt` list.

    `classes` names the object classes, which are COCO's eighty by default.
    Crowds are the `difficult` objects, so they are not trained on.
    """

    layout_class = CocoLayout
    layout: CocoLayout

    def __init__(
        self, image_set: str, data_path: Path, classes: Sequence[str] = (), **options: Any
    ) -> None:
        super().__init__(image_set, data_path, classes or standard_classes()["coco"], **options)
        self._entries = self.layout.set_entries
        # Our label of each category of each file, or 0.
        self._labels_in = {}
        for file in dict.fromkeys(entry.file for entry in self._entries.values()):
            names = (file.names.get(place, "") for place in range(len(file.categories)))
            self._labels_in[file] = np.array([self.numbers.get(name) or 0 for name in names], int)
        self.labelled = any(file.labelled for file in self._labels_in)

    def _entry(self, index: int) -> Entry:
        entry = self._entries.get(self.ids[index])
        if not entry or entry.file.labelled != self.labelled:
            raise DataError(
                f"{self.listing.source}: {self.ids[index]!r:.80} is labelled by no JSON file in "
                f"{self.layout.label_root}; add it to one, or remove the line"
            )
        return entry

    def annotation(self, index: int) -> Annotation:
        entry = self._entry(index)
        image = entry.file.images[entry.place]
        where = f"{entry.file.path}, image {image.file_name!r:.80}"
        objects = []
        warnings = []
        for name, box, crowd in entry.content():
            x, y, width, height = box
            if not (width and height):
                warnings.append(f"{where}: the box {box} has no area and is not trained on")
                continue
            # Parity (DCN lib/dataset/coco.py): the far corner is inside, and fractions are cut
            # off. The nudge is for tools that reach 10 from a percentage as 9.999999999.
            corners = x, y, x + max(width - 1, 0), y + max(height - 1, 0)
            bbox = tuple(math.floor(value + 1e-9) + 1 for value in corners)
            objects.append(LabelledBox(name, bool(crowd), bbox, tuple(box)))
        return Annotation(where, objects, image.size, image.file_name, warnings)

    def evaluate(self, predictions: Iterable[tuple[int, Boxes]], out_dir: Path) -> Scores:
        entries = [self._entry(index) for index in range(len(self))]
        # Numbered as their file orders them, so that equal scores rank as in `score coco`.
        order = sorted(range(len(self)), key=lambda index: entries[index].place)
        found = {}
        for index, boxes in predictions:
            rows = box_table(FOUND, boxes.xyxy.astype(float), label=boxes.labels)
            rows["xywh"] = rows["xywh"].round(2)
            rows["score"] = boxes.scores.astype(float).round(5)
            rows["area"] = rows["xywh"][:, 2:].prod(axis=1)
            found[index] = rows
        path = out_dir / "results" / f"detections_{self.folder_name(self.image_set)}_results.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        with keeping_users_files(out_dir, [path]), atomic_write(path) as out:
            out.write(b"[")
            for count, row in enumerate(self._results((i, found[i]) for i in order)):
                out.write((b",\n" if count else b"") + json.dumps(row).encode())
            out.write(b"]\n")
        if not self.labelled:
            return self.unscored(path)
        truth = []
        for number, index in enumerate(order):
            self.truth(index)  # An object of an unknown class is an error here too.
            file, place = entries[index]
            objects = file.objects_of(place).copy()
            objects["label"] = self._labels_in[file][objects["label"]]
            objects["image"] = found[index]["image"] = number
            truth.append(objects)
        names = dict(enumerate(self.classes[1:], 1))
        return score_boxes(np.concatenate(truth), np.concatenate([*found.values()]), names)

    def _results(self, found: Iterable[tuple[int, np.ndarray]]) -> Iterator[dict[str, object]]:
        """Yield the rows of the results file, but for classes that are none of its categories."""
        categories = {
            file: dict(zip(labels.tolist(), file.categories, strict=True))
            or {label: label for label in range(len(self.classes))}
            for file, labels in self._labels_in.items()
        }
        for index, rows in found:
            file, place = self._entry(index)
            # The ids of different files clash.
            image = file.images[place].id if len(categories) == 1 else self.ids[index]
            columns = (rows[name].tolist() for name in ("label", "xywh", "score"))
            for label, box, score in zip(*columns, strict=True):
                category = categories[file].get(label)
                if category is not None:
                    yield {"image_id": image, "category_id": category, "bbox": box, "score": score}

    def report(self, scores: Scores) -> str:
        return format_report(scores)
