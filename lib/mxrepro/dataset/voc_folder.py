"""Where a VOC-style folder keeps its pictures, annotations and lists."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from mxrepro.errors import DataError
from mxrepro.utils.files import MEGABYTE, files_under, read_lines
from mxrepro.utils.picture_file import PICTURE_SUFFIXES

MAX_LIST_BYTES = 256 * MEGABYTE
# Folders that sort files by kind, and so are no part of an id.
_KINDS = {"jpegimages", "images", "image", "imgs", "img", "pictures", "photos"}
_KINDS |= {"annotations", "annotation", "labels", "xmls", "xml"}
_SEGMENTATION = ("segmentationclass", "segmentationobject")
_COLUMN_BREAK = re.compile(r"[\s,;]")
_TITLES = {"id", "ids", "image", "images", "image_id", "file", "files", "filename", "name"}


def _key(identifier: str) -> str:
    return unicodedata.normalize("NFC", identifier).casefold()


def to_id(relative: str) -> str:
    """Return the id of a path within the folder: no ending, and no folder such as JPEGImages."""
    *folders, name = relative.replace("\\", "/").split("/")
    stem, suffix = os.path.splitext(name)
    if suffix.lower() in PICTURE_SUFFIXES or suffix.lower() == ".xml":
        name = stem
    return "/".join([*(f for f in folders if f.lower() not in _KINDS and f != "."), name]).strip()


class FileIndex:
    """Files by id. Letter case and Unicode form count only where they tell two files apart."""

    def __init__(self) -> None:
        self._files: dict[str, list[tuple[str, str]]] = defaultdict(list)

    def add(self, identifier: str, path: Path) -> None:
        self._files[_key(identifier)].append((identifier, str(path)))

    def __contains__(self, identifier: str) -> bool:
        return _key(identifier) in self._files

    def __iter__(self) -> Iterator[str]:
        for files in self._files.values():
            yield from dict(files)

    def find(self, identifier: str) -> list[Path]:
        files = self._files.get(_key(identifier), [])
        exact = [Path(path) for name, path in files if name == identifier]
        return exact or [Path(path) for _, path in files]

    def spelling(self, identifier: str) -> str:
        """Return an id that the index holds, as its file spells it."""
        names = [name for name, _ in self._files[_key(identifier)]]
        return identifier if identifier in names else names[0]


class VocFolder:
    """A `VOC2007`-style folder, or any tree of pictures with their XML beside them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.pictures, self.annotations = FileIndex(), FileIndex()
        annotations = []
        for path in files_under(root):
            relative = path.parts[len(root.parts) :]
            if any(part.lower() in _SEGMENTATION for part in relative):
                continue
            if (suffix := path.suffix.lower()) in PICTURE_SUFFIXES:
                self.pictures.add(to_id("/".join(relative)), path)
            elif suffix == ".xml":
                annotations.append((to_id("/".join(relative)), path))
        for name, path in annotations:
            # Some tools name the annotation of a.jpg a.jpg.xml.
            doubled = name not in self.pictures and to_id(name) in self.pictures
            self.annotations.add(to_id(name) if doubled else name, path)
        self._spaced = any(" " in name for name in self.annotations)

    def known_id(self, text: str) -> str | None:
        """Return the id that `text` stands for, be it the id, a file name or a path."""
        text = text.strip().strip("\"'")
        for identifier in (text, to_id(text), to_id(text).rpartition("/")[2]):
            for index in (self.pictures, self.annotations):
                if identifier in index:
                    return index.spelling(identifier)
        return None

    def _first_columns(self, line: str) -> Iterator[str]:
        """Yield what a line's id could be, longest first, since an id may hold spaces."""
        yield line
        for gap in reversed([*_COLUMN_BREAK.finditer(line[:512])]):
            # Among ids with spaces, a missing "IMG (3)" must not pass for "IMG".
            if gap[0] != " " or not self._spaced or re.fullmatch(r"[-+.\d\s]+", line[gap.end() :]):
                yield line[: gap.start()]

    def read_list(self, path: Path) -> list[str]:
        """Return the ids in a list, repeats included. One that has no files stays as written."""
        ids = []
        for position, (_, line) in enumerate(read_lines(path, MAX_LIST_BYTES)):
            found = next(filter(None, map(self.known_id, self._first_columns(line))), None)
            title = position == 0 and _COLUMN_BREAK.split(line)[0].strip('"').lower() in _TITLES
            if found or not (title or line.startswith("#")):
                ids.append(found or line)
        if not ids:
            raise DataError(f"{path}: the set is empty; list one picture's id on each line")
        return ids


def _lists_in(folder: Path) -> dict[str, Path]:
    """Return the lists in `ImageSets/Main` by lower-case name."""
    paths = sorted(folder.glob("[Ii]mage[Ss]ets/[Mm]ain/*.[Tt][Xx][Tt]"))
    return {path.stem.lower(): path for path in paths}


def require_folder(root: Path) -> None:
    if not root.is_dir():
        raise DataError(f"{root}: no such folder; give the folder that holds the data")


def named_sets(root: Path) -> dict[str, tuple[Path, str, Path]]:
    """Return the folder, year (or '') and list file of each set, by its lower-case name."""
    require_folder(root)
    sets = {name: (root, "", path) for name, path in _lists_in(root).items()}
    for folder in [root.resolve(), *sorted(root.iterdir())]:
        if folder.name[:3].upper() == "VOC":
            year = folder.name[3:]
            lists = _lists_in(folder).items()
            sets |= {f"{year.lower()}_{name}": (folder, year, path) for name, path in lists}
    return sets


def locate_set(root: Path, image_set: str) -> tuple[Path, str, Path]:
    """Return the entry of `named_sets` for a name, or the like for the path of a list."""
    sets = named_sets(root)
    if image_set.lower().endswith(".txt"):
        return root, "", Path(image_set).expanduser()
    if image_set.lower() not in sets:
        known = ", ".join(sorted(sets, key=len)[:12]) or "none, so give the path of a .txt list"
        raise DataError(f"{root}: has no image set {image_set!r}; its sets are {known}")
    return sets[image_set.lower()]
