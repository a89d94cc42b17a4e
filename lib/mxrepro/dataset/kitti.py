"""Sets of LiDAR scans in KITTI's format."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from easydict import EasyDict

from mxrepro.dataset import kitti_eval
from mxrepro.dataset.file_index import FileIndex, read_list
from mxrepro.dataset.imdb import IMDB, repeats
from mxrepro.dataset.kitti_files import (
    DONT_CARE,
    USUAL_SIZE,
    companion,
    companion_folder,
    format_rows,
    read_rows,
    read_scan,
)
from mxrepro.dataset.splits import ROLES, Members, Survey, left_out, split
from mxrepro.dataset.text_files import TextFile
from mxrepro.errors import DataError
from mxrepro.structures import BACKGROUND, Scores
from mxrepro.structures.lidar import Boxes3D, Scan
from mxrepro.utils.files import files_under, require_folder, write_text
from mxrepro.utils.names import class_key

logger = logging.getLogger(__name__)

_LIST_FOLDERS = ("imagesets", "splits", "3dop_splits")


class _Folder:
    """The scans of the labelled and of the `testing` part, by id, and the lists by name."""

    def __init__(self, root: Path) -> None:
        require_folder(root)
        self.scans = {"training": FileIndex(), "testing": FileIndex()}
        self.lists: dict[str, Path] = {}
        for path in files_under(root):
            folders = [part.lower() for part in path.parts[len(root.parts) : -1]]
            # Other detectors leave cropped copies and cut-out objects beside the scans.
            derived = any(part.endswith(("_reduced", "gt_database")) for part in folders)
            if path.suffix.lower() == ".bin" and not derived:
                self.scans["testing" if "testing" in folders else "training"].add(path.stem, path)
            elif path.suffix.lower() == ".txt" and path.parent.name.lower() in _LIST_FOLDERS:
                self.lists.setdefault(path.stem.lower(), path)

    def part(self, name: str) -> FileIndex:
        """KITTI's test ids repeat its training ids, so a list's name must tell which are meant."""
        if Path(name).stem.lower() not in ("test", "testing"):
            return self.scans["training"]
        if any(self.scans["testing"]) or "test" not in self.lists:
            return self.scans["testing" if any(self.scans["testing"]) else "training"]
        # With no such part, it is a user's own held-out list, unless it shares ids with the others.
        lists = {n: set(read_list(path)) for n, path in self.lists.items() if n in ROLES}
        test = lists.pop("test")
        return self.scans["training" if all(map(test.isdisjoint, lists.values())) else "testing"]


class Kitti(IMDB):
    """A list in `ImageSets`, the path of a list, or all of `training` or `testing`."""

    def __init__(self, root: Path, image_set: str, classes: Sequence[str] = ("Car",)) -> None:
        folder, name = _Folder(root), image_set.lower()
        self.root, self.image_set, self.classes = root, image_set, [BACKGROUND, *classes]
        self._scans = folder.part(name)
        self._part = "/testing" * (self._scans is folder.scans["testing"])
        listing = Path(image_set).expanduser() if name.endswith(".txt") else folder.lists.get(name)
        if not listing and not any(folder.scans.get(name, ())):
            known = [*folder.lists, *(part for part, scans in folder.scans.items() if any(scans))]
            raise DataError(
                f"{root}: has no set {image_set!r}; give {', '.join(known) or 'a folder of scans'}"
            )
        self._listed = Counter(read_list(listing, self._scans) if listing else self._scans)
        self.ids = list(self._listed)
        self._whole_part = not listing
        self._truths: dict[int, Boxes3D] = {}

    @classmethod
    def from_config(cls, cfg: EasyDict, image_set: str) -> "Kitti":
        return cls(Path(cfg.dataset.dataset_path).expanduser(), image_set, cfg.dataset.classes)

    @classmethod
    def recognises(cls, files: Sequence[Path]) -> bool:
        return any(path.suffix.lower() == ".bin" and companion(path, "label") for path in files)

    @classmethod
    def survey(cls, folder: Path, seed: int) -> Survey:
        """The classes are Car, or else the commonest: one graph suits objects of one size."""
        whole, found = cls(folder, "training"), _Folder(folder)
        labelled = [n for n in range(len(whole)) if companion(whole.source(n), "label")]
        names = {whole.ids[n]: [*whole.truth(n).names] for n in labelled}
        left_out("scans with no label file", [name for name in whole.ids if name not in names])
        counts = Counter(n for row in names.values() for n in row if class_key(n) != DONT_CARE)
        if not counts:
            raise DataError(f"{folder}: its label files hold no objects; label some")
        chosen = next((n for n in counts if class_key(n) == "car"), counts.most_common(1)[0][0])
        given = {}
        for name, path in found.lists.items():
            if name in ROLES and name != "trainval" and found.part(name) is found.scans["training"]:
                listed = read_list(path, found.part(name))
                if ids := [identifier for identifier in listed if identifier in names]:
                    given[ROLES[name]] = Members(ids, name if ids == listed else "")
        settings = {"dataset.dataset_path": str(folder), "dataset.classes": [chosen]}
        return Survey(settings, split(folder, [given], names, seed))

    def __getitem__(self, index: int) -> Scan:
        return replace(read_scan(self.source(index)), id=self.ids[index], truth=self.truth(index))

    @cached_property
    def labelled(self) -> bool:
        return any(companion(path, "label") for name in self.ids for path in self._scans.find(name))

    def source(self, index: int) -> Path:
        if not (path := self._scans.one(self.ids[index])):
            raise DataError(
                f"{self.image_set}: the scan of {self.ids[index]!r:.80} is missing from "
                f"{self.root}{self._part}; add its .bin file, or remove the line"
            )
        return path

    def truth(self, index: int) -> Boxes3D:
        if index not in self._truths:
            scan = self.source(index)
            if not (path := companion(scan, "label")) and self.labelled:
                raise DataError(
                    f"{scan}: has no label file; add one, or an empty one for background"
                )
            rows = read_rows(TextFile.read(path) if path else TextFile("", "", b""), scored=False)
            for name, box in zip(rows.names, rows.boxes, strict=True):
                if class_key(name) != DONT_CARE and box[3:6].min() <= 0:
                    raise DataError(f"{path}: a {name:.40} has l, h, w {box[3:6]}; give its metres")
            self._truths[index] = rows
        return self._truths[index]

    def inspect(self, index: int) -> list[str]:
        scan, path = self[index], self.source(index)
        doubts = {
            "has no point in the camera's view" if scan.camera else "is empty": not len(
                scan.points
            ),
            "has no calibration, so its labels must have the axes -y, -z, x": not scan.camera,
            f"has no photo, so its size is taken as {USUAL_SIZE}": scan.camera and not scan.photo,
        }
        return [f"{path}: {doubt}" for doubt, applies in doubts.items() if applies]

    def remarks(self) -> list[str]:
        return repeats(self._listed, self.image_set)

    def left_out(self) -> list[str]:
        if not self._whole_part:
            return []
        scan_folders = {self.source(index).parent for index in range(len(self))}
        label_folders = {companion_folder(folder, "label") for folder in scan_folders}
        return [
            f"{path}: has no scan of the same name"
            for folder in sorted(filter(None, label_folders))
            for path in files_under(folder)
            if path.suffix.lower() == ".txt" and path.stem not in self._scans
        ]

    def describe(self, indices: Iterable[int]) -> str:
        truths = [self.truth(index) for index in indices]
        sizes: dict[str, list[np.ndarray]] = {}
        for name, box in (row for t in truths for row in zip(t.names, t.boxes, strict=True)):
            if class_key(name) != DONT_CARE:
                sizes.setdefault(name, []).append(box[3:6])
        lines = [f"{self.image_set}: {len(truths)} scans"]
        lines += ["  objects  median metres: l      h      w  type"] * bool(sizes)
        for name, rows in sorted(sizes.items()):
            length, height, width = np.median(rows, axis=0)
            lines.append(f"{len(rows):9}{length:18.2f}{height:7.2f}{width:7.2f}  {name}")
        return "\n".join(lines)

    def classes_present(self) -> set[str]:
        keys = {class_key(name) for index in range(len(self)) for name in self.truth(index).names}
        return {name for name in self.classes[1:] if class_key(name) in keys}

    def evaluate(self, predictions: Iterable[tuple[int, Boxes3D]], out_dir: Path) -> Scores:
        folder, found = out_dir / "results", dict(predictions)
        folder.mkdir(exist_ok=True)
        for stale in folder.glob("*.txt"):
            stale.unlink()
        for index, rows in found.items():
            write_text(folder / f"{self.ids[index]}.txt", format_rows(rows))
        if not self.labelled:
            logger.warning("%s has no labels: wrote %s, unscored", self.image_set, folder)
            return {}
        truths = [self.truth(index) for index in found]
        return kitti_eval.score_frames(truths, [*found.values()], self.classes[1:])

    def report(self, scores: Scores) -> str:
        return kitti_eval.format_report(scores)
