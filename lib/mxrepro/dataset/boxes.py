"""What the formats of upright boxes share: laying labels over an image, and VOC's scoring."""

import logging
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from easydict import EasyDict

from mxrepro.dataset.imdb import IMDB, Suspicion
from mxrepro.dataset.results_folder import keeping_users_files
from mxrepro.dataset.voc_results import read_results, results_name, write_results
from mxrepro.errors import DataError
from mxrepro.evaluation import voc
from mxrepro.structures import Boxes, Objects, Sample, Scores
from mxrepro.utils.files import StrPath
from mxrepro.utils.image_file import Header, read_header, read_image, verify_image
from mxrepro.utils.names import ClassNumbers

logger = logging.getLogger(__name__)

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
    """One image's labels. `size` is the width and height that their file states, or 0 or NaN."""

    where: StrPath
    objects: list[LabelledBox]
    size: tuple[float, float] = (0, 0)
    filename: str = ""
    warnings: Sequence[str] = ()
    size_field: str = "its stated size"


class Labels(NamedTuple):
    """The objects of an image of `size` (width, height), which is read `upright` or as stored."""

    objects: Objects
    size: tuple[int, int]
    upright: bool
    warnings: list[str]


def whole_pixels(left: float, top: float, right: float, bottom: float) -> tuple[int, ...]:
    """Return the `bbox` of a box whose sides are given as distances from the image's corner."""
    xmin = round(left) + 1
    ymin = round(top) + 1
    return xmin, ymin, max(xmin, round(right)), max(ymin, round(bottom))


def rotated_bounds(xywh: Sequence[float], degrees: float) -> list[float]:
    """Return x, y, width and height of the upright box around a box turned about its centre."""
    x, y, width, height = xywh
    cos, sin = np.abs([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    across = width * cos + height * sin
    down = width * sin + height * cos
    return np.round([x + (width - across) / 2, y + (height - down) / 2, across, down], 6).tolist()


def unknown_orientation(where: StrPath, header: Header) -> DataError:
    return DataError(
        f"{where}: its image has EXIF orientation {header.orientation}, and its labels do not "
        "tell which way up they were drawn; set dataset.exif to upright (as viewers show it) "
        "or stored"
    )


def _drawn_upright(annotation: Annotation, header: Header, exif: str) -> bool:
    """Tell whether the tool that made an annotation showed the image turned as EXIF says."""
    if exif != "auto":
        return exif == "upright"
    if header.orientation == 1 or not annotation.objects:
        return True
    sizes = {True: header.upright_size, False: (header.width, header.height)}
    far_corner = np.max([box.bbox[2:] for box in annotation.objects], axis=0) - _SLACK
    by_boxes = {upright for upright, size in sizes.items() if (far_corner <= size).all()}
    by_size = {upright for upright, size in sizes.items() if size == annotation.size}
    # If they contradict each other, the size cannot be trusted for the tool's other images either.
    options = (by_boxes or set(sizes)) & (by_size or set(sizes))
    if len(options) != 1:
        raise unknown_orientation(annotation.where, header)
    return options.pop()


def _was_resized(annotation: Annotation, size: tuple[int, int]) -> bool:
    """Tell whether boxes were drawn on a scaled copy of the image, which is now of `size`."""
    if not annotation.objects:
        return False
    x_scale, y_scale = np.divide(size, annotation.size)
    far_corner = np.max([box.bbox[2:] for box in annotation.objects], axis=0)
    scaled_evenly = abs(x_scale - 1) > 0.05 and abs(x_scale / y_scale - 1) < 0.02
    return bool(scaled_evenly or (far_corner - _SLACK > size).any())


def lay_over(
    annotation: Annotation, header: Header | None, numbers: ClassNumbers, exif: str
) -> Labels:
    """Return an annotation's objects, 0-based and clipped, with their classes found by name.

    Without an image's `header`, as when scoring results alone, only the near sides are clipped.
    """
    where = annotation.where
    warnings = list(annotation.warnings)
    upright = True
    size = MAX_COORDINATE, MAX_COORDINATE
    if header:
        upright = _drawn_upright(annotation, header, exif)
        size = header.upright_size if upright else (header.width, header.height)
        is_stated = all(0 < side < MAX_COORDINATE for side in annotation.size)
        if is_stated and annotation.size != size:
            stated = "{} is ({:g}, {:g})".format(annotation.size_field, *annotation.size)
            warning = f"{where}: {stated}, but the image's is {size}"
            warnings.append(Suspicion(warning) if _was_resized(annotation, size) else warning)
    labels = [numbers.get(box.name) for box in annotation.objects]
    for (name, _, box, written), label in zip(annotation.objects, labels, strict=True):
        if label is None:
            raise DataError(
                f"{where}: unknown class {name!r:.60}; correct it, or add it to dataset.classes"
            )
        if min(box[2:]) < 0 or box[0] > size[0] + 1 or box[1] > size[1] + 1:
            raise DataError(
                f"{where}: the box {written or box} of {name!r:.60} lies outside the image; if "
                "the image was resized or turned after labelling, restore it"
            )
        shown = f"{where}: the box {written or box}"
        if min(box[:2]) < -_SLACK or box[2] > size[0] + _SLACK or box[3] > size[1] + _SLACK:
            warnings.append(f"{shown} sticks out of the image and is clipped")
        elif box[:2] == box[2:]:
            warnings.append(f"{shown} of {name!r:.60} is a single pixel")
    if len(set(annotation.objects)) < len(annotation.objects):
        warnings.append(f"{where}: an object is labelled twice")
    corners = np.array([box.bbox for box in annotation.objects], np.int32).reshape(-1, 4)
    xyxy = corners.clip(1, size * 2).astype(np.int32) - 1
    difficult = np.array([box.difficult for box in annotation.objects], bool)
    return Labels(Objects(xyxy, np.array(labels, np.int32), difficult), size, upright, warnings)


class BoxSet(IMDB[Sample, Objects, Boxes]):
    """Images with upright boxes, scored as PASCAL VOC is unless the format has its own protocol."""

    year = ""  # It names the folder of the results files.

    def __init__(
        self,
        image_set: str,
        data_path: StrPath,
        classes: Sequence[str],
        *,
        exif: str = "auto",
        ap_method: str = "auto",
        label_path: StrPath = "",
    ) -> None:
        super().__init__(self.layout_class(data_path, label_path), image_set, classes)
        self.exif = exif
        late = self.year.isdecimal() and int(self.year) >= 2010
        self.use_07_metric = ap_method == "11point" or (ap_method == "auto" and not late)
        self.numbers = ClassNumbers(enumerate(classes, 1))
        self._labels: dict[str, Labels] = {}

    @classmethod
    def from_config(cls, cfg: EasyDict, image_set: str) -> "BoxSet":
        data = cfg.dataset
        options = {key: data[key] for key in ("exif", "ap_method", "label_path")}
        return cls(image_set, data.dataset_path, data.classes, **options)

    @abstractmethod
    def annotation(self, index: int) -> Annotation:
        """Read the labels of an image of a labelled set."""

    def _laid_over(self, index: int) -> Labels:
        if self.ids[index] not in self._labels:
            has_image = self.ids[index] in self.layout.inputs
            header = read_header(self.source(index)) if has_image else None
            annotation = self.annotation(index) if self.labelled else Annotation("", [])
            self._labels[self.ids[index]] = lay_over(annotation, header, self.numbers, self.exif)
        return self._labels[self.ids[index]]

    def __getitem__(self, index: int) -> Sample:
        labels = self._laid_over(index)
        image = read_image(self.source(index), labels.upright)
        return Sample(self.ids[index], image, labels.objects)

    def source(self, index: int) -> Path:
        """Of images that share an id, take the one that the labels name."""
        paths = self.layout.inputs.get(self.ids[index], [])
        if len(paths) > 1 and self.labelled:
            stated = self.annotation(index).filename.replace("\\", "/").rpartition("/")[2]
            named = [path for path in paths if path.name == stated]
            if len(named) == 1:
                return named[0]
        return super().source(index)

    def size(self, index: int) -> tuple[int, int]:
        return self._laid_over(index).size

    def truth(self, index: int) -> Objects:
        return self._laid_over(index).objects

    def inspect(self, index: int) -> list[str]:
        verify_image(self.source(index))
        return self._laid_over(index).warnings

    def classes_present(self) -> set[str]:
        truths = map(self.truth, range(len(self)))
        return {self.classes[label] for truth in truths for label in truth.labels[~truth.difficult]}

    def describe(self, indices: Iterable[int]) -> str:
        """Return a table of each class's objects, and of their sizes, in some samples of a set."""
        truths = [self.truth(index) for index in indices]
        empty = sum(not len(truth.labels) for truth in truths)
        lines = [f"{self.image_set}: {len(truths)} images, {empty} with no object"]
        if empty == len(truths):
            return lines[0]
        labels = np.concatenate([truth.labels for truth in truths])
        difficult = np.concatenate([truth.difficult for truth in truths])
        boxes = np.concatenate([truth.xyxy for truth in truths]).astype(float)
        sides = np.sqrt((boxes[:, 2:] - boxes[:, :2] + 1).prod(axis=1))
        lines.append("  objects  difficult  side in pixels: least  median    most  class")
        for label, name in enumerate(self.classes[1:], 1):
            mine = labels == label
            low = middle = high = "-"
            if mine.any():
                low, middle, high = (f"{s:.0f}" for s in np.quantile(sides[mine], [0, 0.5, 1]))
            counts = f"{mine.sum():9}{difficult[mine].sum():11}"
            lines.append(f"{counts}{low:>23}{middle:>8}{high:>8}  {name}")
        return "\n".join(lines)

    def evaluate(self, predictions: Iterable[tuple[int, Boxes]], out_dir: Path) -> Scores:
        found = [boxes for _, boxes in sorted(dict(predictions).items())]
        rows = [np.column_stack([boxes.xyxy, boxes.scores]) for boxes in found]
        by_class = [
            [table[boxes.labels == label] for table, boxes in zip(rows, found, strict=True)]
            for label in range(len(self.classes))
        ]
        files = self.write(by_class, out_dir)
        return self.score(files) if self.labelled else self.unscored(out_dir / "results")

    def write(self, detections: Sequence[Sequence[np.ndarray]], out_dir: Path) -> dict[str, Path]:
        """Write (N, 5) boxes with scores, by class and image. Return the files by class."""
        folder = out_dir / "results" / f"VOC{self.year}" / "Main"
        stem = self.listing.source.stem
        files = {name: folder / results_name(stem, name) for name in self.classes[1:]}
        with keeping_users_files(out_dir, files.values()):
            for name, by_image in zip(self.classes[1:], detections[1:], strict=True):
                write_results(files[name], zip(self.ids, by_image, strict=True))
        return files

    def score(self, files: Mapping[str, Path]) -> Scores:
        """Score results files, given by class. A class without one has no detections."""
        if not self.labelled:
            raise DataError(
                f"{self.listing.source}: its images have no {self.layout.label_name}s; score "
                "another set"
            )
        truth = [self.truth(index) for index in range(len(self))]
        # Darknet names each image by its stem alone.
        numbers = {name: index for index, name in enumerate(self.results_names())}
        numbers |= {name: index for index, name in enumerate(self.ids)}
        nothing = voc.Detections(np.empty(0, int), np.empty(0), np.empty((0, 4)))
        found = {}
        matches = {}
        for label, name in enumerate(self.classes[1:], 1):
            found[label] = read_results(files[name], numbers) if name in files else nothing
            matches[name] = voc.match(found[label], truth, label)
            if name not in files and matches[name].num_objects:
                logger.warning("%r has no results file: it counts as no detections", name)
        return voc.score_classes(matches, self.use_07_metric) | voc.coco_means(found, truth)

    def report(self, scores: Scores) -> str:
        table = voc.format_report(scores, self.use_07_metric)
        if scores["AP"] is None:
            return table
        means = ", ".join(f"{key} = {scores[key]:.4f}" for key in ("AP", "AP50", "AP75"))
        return f"{table}\n\nCOCO metric: {means}"
