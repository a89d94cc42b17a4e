"""LiDAR scans in KITTI's format: scans, calibrations, and rows of labels or results."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from easydict import EasyDict

from mxrepro.bbox.box3d import inside
from mxrepro.dataset.folder_names import folder_key
from mxrepro.dataset.imdb import IMDB, Suspicion
from mxrepro.dataset.kitti_files import (
    USUAL_SIZE,
    _is_calibration,
    format_rows,
    read_rows,
    read_scan,
)
from mxrepro.dataset.layout import Layout
from mxrepro.dataset.path_words import Folder
from mxrepro.dataset.results_folder import keeping_users_files
from mxrepro.dataset.rows import TextFile
from mxrepro.dataset.splits import ROLES, role_of
from mxrepro.errors import DataError
from mxrepro.evaluation.kitti import DONT_CARE, detected_classes, format_report, score_frames
from mxrepro.structures import Scores
from mxrepro.structures.lidar import Boxes3D, Scan
from mxrepro.utils.files import file_name, replace_texts
from mxrepro.utils.names import class_key


class KittiLayout(Layout):
    """An id is a scan's stem. `testing/` comes before it, as do other sets if stems repeat."""

    input_name = "scan"
    input_suffixes = frozenset({".bin"})
    label_suffixes = frozenset({".txt"})
    # Other detectors leave cropped copies and cut-out objects beside the scans.
    skipped_folders = "[^/]*(_reduced|gt_database)|calib|planes|label_3"

    def sort_files(self, files: list[Path]) -> tuple[list[Path], list[Path]]:
        scans, labels = super().sort_files(files)
        stems = [p.stem for p in scans if "testing" not in map(str.lower, self.folder_of(p))]
        self._stems_repeat = len({*stems}) < len(stems)
        beside = {scan.with_suffix("") for scan in scans}
        calibrations = {p for p in labels if p.with_suffix("") in beside and _is_calibration(p)}
        scan_stems = {scan.stem for scan in scans}
        apart = (p for p in labels if p.stem in scan_stems and p.with_suffix("") not in beside)
        examples = {path.parent: path for path in apart}
        folders = {folder for folder, path in examples.items() if _is_calibration(path)}
        return scans, [p for p in labels if p not in calibrations and p.parent not in folders]

    def id_folder(self, folder: Folder) -> Folder:
        sets = [name for name in super().id_folder(folder) if role_of(name)]
        if self._stems_repeat:
            return tuple(sets)
        return ("testing",) if "testing" in map(str.lower, sets) else ()

    def is_label(self, path: Path) -> bool:
        try:
            read_rows(TextFile.read(path), scored=False)
        except DataError:
            return False
        return True

    def count_labelled(self) -> int:
        return len(self.labelled_ids())

    @cached_property
    def _testing(self) -> dict[str, str]:
        """The ids in the `testing` part, by stem."""
        ids = (name for name in self.inputs if "test" in folder_key(self.folders[name]))
        return {name.rpartition("/")[2]: name for name in ids}

    def in_folder(self, folder: Folder, anywhere: bool = True) -> list[str]:
        """`training` is all but the `testing` part, whatever the folders are called."""
        if [name.lower() for name in folder] != ["training"]:
            return super().in_folder(folder, anywhere)
        return sorted(self.folders.keys() - self._testing.values())

    def read_list(self, path: Path) -> list[str]:
        """KITTI's test ids repeat its training ids, so a list's name must tell which are meant."""
        ids = super().read_list(path)
        if ROLES.get(path.stem.lower()) != "test":
            return ids
        if not self._testing:
            # It is a user's own held-out list, unless it shares ids with the other lists.
            others = [p for name, p in self.lists.items() if ROLES.get(name, "test") != "test"]
            if all({*ids}.isdisjoint(Layout.read_list(self, other)) for other in others):
                return ids
        stems = (name.rpartition("/")[2] for name in ids)
        return [self._testing.get(stem, f"testing/{stem}") for stem in stems]

    def classes_in(self, name: str) -> list[str]:
        names = read_rows(TextFile.read(self.label_file(name)), scored=False).names
        return [name for name in names if class_key(name) != DONT_CARE]

    def settings(self, objects: Counter[str]) -> dict[str, Any]:
        """The class is Car, or else the commonest: one graph suits objects of one size."""
        cars = [name for name in objects if class_key(name) == "car"]
        return {"dataset.classes": cars[:1] or [objects.most_common(1)[0][0]]}


class Kitti(IMDB[Scan, Boxes3D, Boxes3D]):
    """A list in `ImageSets`, the path of a list, or a folder such as `training`."""

    layout_class = KittiLayout

    def __init__(
        self, root: Path, image_set: str, classes: Sequence[str] = ("Car",), label_path: str = ""
    ) -> None:
        super().__init__(KittiLayout(root, label_path), image_set, classes)
        self._truths: dict[str, Boxes3D] = {}
        self._holds_points: dict[str, list[bool]] = {}
        self._detected: set[str] | None = None

    @classmethod
    def from_config(cls, cfg: EasyDict, image_set: str) -> "Kitti":
        return cls(cfg.dataset.dataset_path, image_set, cfg.dataset.classes, cfg.dataset.label_path)

    def __getitem__(self, index: int) -> Scan:
        return replace(read_scan(self.source(index)), id=self.ids[index], truth=self.truth(index))

    def truth(self, index: int) -> Boxes3D:
        if self.ids[index] not in self._truths:
            self.source(index)  # A missing scan is the first thing to tell.
            file = TextFile.read(self.truth_file(index)) if self.labelled else TextFile("", "", b"")
            rows = read_rows(file, scored=False)
            for name, box in _objects(rows):
                if box[3:6].min() <= 0:
                    sizes = f"a {name:.40} has l, h, w {box[3:6]}"
                    raise DataError(f"{file.source}: {sizes}; give its metres")
            self._truths[self.ids[index]] = rows
        return self._truths[self.ids[index]]

    def inspect(self, index: int) -> list[str]:
        scan = self[index]
        path = self.source(index)
        warnings: list[str] = []
        if not len(scan.points):
            warnings.append(f"{path}: has no point in view")
        if not scan.camera:
            warnings.append(f"{path}: has no calibration, so its labels' axes must be -y, -z, x")
        elif not scan.photo:
            warnings.append(f"{path}: has no image, so its size is taken as {USUAL_SIZE}")
        holds_points = [_holds_a_point(box, scan.points) for _, box in _objects(self.truth(index))]
        self._holds_points[self.ids[index]] = holds_points
        if holds_points and not any(holds_points):
            warnings.append(Suspicion(f"{self.truth_file(index)}: its boxes hold no points"))
        return warnings

    def set_errors(self) -> list[str]:
        holds_points = [one for frame in self._holds_points.values() for one in frame]
        empty = holds_points.count(False)
        if 2 * empty <= len(holds_points):
            return []
        return [
            f"{self.image_set}: {empty} of its {len(holds_points)} boxes hold no points; give each "
            "box's bottom centre in the camera's axes (x right, y down, z forward), in metres, "
            "and not in the scanner's"
        ]

    def describe(self, indices: Iterable[int]) -> str:
        truths = [self.truth(index) for index in indices]
        sizes: dict[str, list[np.ndarray]] = {}
        for truth in truths:
            for name, box in _objects(truth):
                sizes.setdefault(name, []).append(box[3:6])
        lines = [f"{self.image_set}: {len(truths)} scans"]
        if sizes:
            lines.append("  objects  median metres: l      h      w  type")
        for name, rows in sorted(sizes.items()):
            length, height, width = np.median(rows, axis=0)
            lines.append(f"{len(rows):9}{length:18.2f}{height:7.2f}{width:7.2f}  {name}")
        return "\n".join(lines)

    def classes_present(self) -> set[str]:
        keys = {class_key(name) for index in range(len(self)) for name in self.truth(index).names}
        return {name for name in self.classes[1:] if class_key(name) in keys}

    def evaluate(self, predictions: Iterable[tuple[int, Boxes3D]], out_dir: Path) -> Scores:
        found = dict(predictions)
        names = self.results_names()
        texts = {f"{file_name(names[index])}.txt": format_rows(found[index]) for index in found}
        with keeping_users_files(out_dir, (out_dir / "results" / name for name in texts)):
            replace_texts(out_dir / "results", texts)
        if not self.labelled:
            return self.unscored(out_dir / "results")
        results = list(found.values())
        self._detected = detected_classes(results)
        return score_frames([self.truth(index) for index in found], results, self.classes[1:])

    def report(self, scores: Scores) -> str:
        return format_report(scores, self._detected)


def _objects(rows: Boxes3D) -> list[tuple[str, np.ndarray]]:
    """Return the name and the box of each row that is not a DontCare region."""
    pairs = zip(rows.names, rows.boxes, strict=True)
    return [(name, box) for name, box in pairs if class_key(name) != DONT_CARE]


def _holds_a_point(box: np.ndarray, points: np.ndarray) -> bool:
    nearby = points[np.abs(points[:, 2] - box[2]) < box[3] + box[5]]
    return bool(inside(nearby[:, :3], box, growth=1.1).any())
