"""Where a folder in the ICDAR 2015 format keeps its pictures and their truth."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path

from mxrepro.dataset.file_index import FileIndex, read_list, to_id
from mxrepro.dataset.icdar_files import split_row, without_prefix
from mxrepro.dataset.splits import ROLES
from mxrepro.dataset.text_files import TextFile, text_files
from mxrepro.errors import DataError
from mxrepro.utils.files import files_under, require_folder
from mxrepro.utils.picture_file import PICTURE_SUFFIXES

_BREAK = re.compile(r"[-_ ]+")
_TRUTH = re.compile(r"gts?|truth|groundtruth|labels?|ann(otation)?s?")
# Words of a folder's name that tell the kind of its files, and so are no part of an id.
_KIND = re.compile(
    rf"{_TRUTH.pattern}|ground|localization|transcription|txts?|(ch|challenge|task)\d"
    r"|(jpeg)?images?|imgs?|pictures|photos"
)
_FILES_SNIFFED = 200


def _folder_name(name: str) -> str:
    """Reduce `ch4_training_images` and `train_gt` alike to `train`."""
    words = _BREAK.split(name)
    kept = [word for word in words if not _KIND.fullmatch(word.lower())]
    rest = name if kept == words else "_".join(kept)
    return ROLES.get(rest.lower(), rest)


def _id(folders: Iterable[str], stem: str) -> str:
    # Unpacking often leaves a folder inside another of the same name.
    names = groupby(filter(None, map(_folder_name, folders)))
    return "/".join([*(name for name, _ in names), stem.strip()])


def _role(identifier: str) -> str | None:
    return next((ROLES[part] for part in identifier.split("/")[:-1] if part in ROLES), None)


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def _is_truth_zip(path: Path) -> bool:
    words = _BREAK.split(path.stem.lower())
    return path.suffix.lower() == ".zip" and any(map(_TRUTH.fullmatch, words))


def _has_words(path: Path) -> bool:
    try:
        files = text_files(path) if _is_truth_zip(path) else [TextFile.read(path)]
        lines = (line for file in files for _, line in file.lines())
        rows = filter(None, map(split_row, islice(lines, 20)))
        # YOLO's polygons have as many numbers: a class, then fractions of the picture's size.
        return any(float(n.replace(",", ".")) > 1 for row in rows for n in row[0][1:])
    except DataError:  # The reader will say what is wrong with it.
        return path.name.lower().startswith("gt_")


def holds_words(files: Sequence[Path]) -> bool:
    """Tell whether some of the pictures among `files` have rows of quadrilaterals."""
    stems = {path.stem.lower() for path in files if _is_picture(path)}

    def is_truth(path: Path) -> bool:
        if path.suffix.lower() != ".txt":
            return _is_truth_zip(path)
        name = to_id(path.stem).lower()
        paired = name in stems or without_prefix(name, "gt_") in stems
        return paired and path.is_file() and path.stat().st_size > 0

    return bool(stems) and any(map(_has_words, islice(filter(is_truth, files), _FILES_SNIFFED)))


class IcdarFolder:
    """A tree of pictures and truth files. `ch4_test_images/img_1.jpg` has the id `test/img_1`."""

    def __init__(self, root: Path) -> None:
        require_folder(root)
        self.root = root
        self.pictures, self.truths = FileIndex(), FileIndex()
        self._zipped: dict[Path, TextFile] = {}
        self._ids_by_path: dict[str, str] = {}
        files = list(files_under(root))
        for path in filter(_is_picture, files):
            relative = path.relative_to(root)
            identifier = _id(relative.parts[:-1], path.stem)
            self.pictures.add(identifier, path)
            self._ids_by_path[to_id(relative.as_posix())] = identifier
        for path in files:
            if path.suffix.lower() == ".txt":
                self.truths.add(self._truth_id(path), path)
        unpacked = set(self.truths)
        for archive in filter(_is_truth_zip, files):
            for file in text_files(archive):
                path = archive.with_suffix("") / Path(file.source).relative_to(archive)
                if (identifier := self._truth_id(path)) not in unpacked:
                    self.truths.add(identifier, Path(file.source))
                    self._zipped[Path(file.source)] = file
        self._pair_by_name()

    def _truth_id(self, path: Path) -> str:
        """Return the id of the picture x.jpg for x.txt, gt_x.txt or x.jpg.txt."""
        folders = path.relative_to(self.root).parts[:-1]
        bare = without_prefix(path.stem, "gt_")
        readings = [_id(folders, stem) for stem in (path.stem, bare, to_id(bare))]
        return next((name for name in readings if name in self.pictures), readings[1])

    def _pair_by_name(self) -> None:
        """Pair what is left by file name alone, where that leaves no choice."""
        with_pictures = {name.rpartition("/")[0] for name in self.pictures}
        spare = FileIndex()
        for name in self.truths:
            folder, _, stem = name.rpartition("/")
            if folder not in with_pictures:
                spare.add(stem, Path(name))
        waiting = [name for name in self.pictures if name not in self.truths]
        stems = Counter(Path(name).name.casefold() for name in waiting)
        for name in waiting:
            role, stem = _role(name), Path(name).name
            offers = [o.as_posix() for o in spare.find(stem) if _role(o.as_posix()) in (role, None)]
            if len(offers) != 1 or (stems[stem.casefold()] > 1 and not _role(offers[0])):
                continue
            for path in self.truths.find(offers[0]):
                # The competition's gt.zip is for the test photos, whose names training's repeat.
                if role != "train" or path.parent.name.lower() != "gt.zip":
                    self.truths.add(name, path)

    def truth_file(self, identifier: str) -> TextFile | None:
        """Return a picture's truth. Copies of it are no fault unless they differ."""
        files = [self._zipped.get(p) or TextFile.read(p) for p in self.truths.find(identifier)]
        for other in files[1:]:
            if other.content != files[0].content:
                raise DataError(
                    f"{files[0].source} and {other.source} are both the truth of {identifier!r}, "
                    "and differ; remove one"
                )
        return files[0] if files else None

    def truth_without_picture(self, role: str) -> list[Path]:
        """Return the ground-truth files of the train, val or test set that no image uses."""
        used = {path for name in self.pictures for path in self.truths.find(name)}
        stems = {Path(name).name.casefold() for name in self.named_sets()[role]}
        found = []
        for name in self.truths:
            path = self.truths.find(name)[0]
            its_role = _role(name) or ("test" if path.parent.name.lower() == "gt.zip" else "train")
            if its_role != role or path in used or Path(name).name.casefold() in stems:
                continue
            if path in self._zipped or path.name.lower().startswith("gt_") or _has_words(path):
                found.append(path)
        return found

    def named_sets(self) -> dict[str, list[str]]:
        """Return the ids in train, val and test folders. Any others are for training."""
        sets: dict[str, list[str]] = {}
        for name in sorted(self.pictures):
            role = _role(name)
            sets.setdefault(role if role in ("val", "test") else "train", []).append(name)
        return sets

    def read_list(self, path: Path) -> Iterator[str]:
        """Yield the ids of a list, whose lines may also be the pictures' paths."""
        paths = FileIndex()
        for name in self._ids_by_path:
            paths.add(name, Path(name))
        for name in read_list(path, self.pictures, paths):
            yield name if name in self.pictures else self._ids_by_path.get(name, name)
