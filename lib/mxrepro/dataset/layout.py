"""Where a user's folder keeps its files: one index and one pairing rule for all formats.

A format subclasses `Layout` to give its file endings and to tell its labels from other files.
`splits.py` decides which samples are for training and which for testing.
"""

import csv
import filecmp
import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence, Set
from functools import cache, cached_property
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Any, ClassVar, NamedTuple

from mxrepro.config.yaml_text import parse_yaml
from mxrepro.dataset.path_words import (
    IMAGE_WORDS,
    KIND_WORDS,
    LABEL_WORDS,
    Folder,
    shared_end,
    shared_start,
    without_words,
)
from mxrepro.dataset.splits import ROLES, folder_role, role_of
from mxrepro.errors import DataError
from mxrepro.utils.files import (
    MEGABYTE,
    StrPath,
    files_under,
    read_bytes,
    read_lines,
    require_folder,
)
from mxrepro.utils.image_file import IMAGE_SUFFIXES
from mxrepro.utils.names import class_key, commonest_spellings

logger = logging.getLogger(__name__)

MAX_LIST_BYTES = 256 * MEGABYTE
MAX_YAML_BYTES = 16 * MEGABYTE
# In a list, this starts the line of a sample that is left out for as long as it lacks a file.
INCOMPLETE_MARK = "# incomplete: "
STATE_FOLDERS = "give the folders to `init` as --images DIR --labels DIR"
_LABEL_MARK = re.compile(r"^gt_|[-_. ](?:mask|gt|seg|segmentation|label|alpha|matte)$")
_ENDINGS = IMAGE_SUFFIXES | {".xml", ".txt", ".json", ".bin", ".mat"}
_LIST_TITLE = re.compile(r'(?i)"?((image|file)[ _]?(id|name|path)?|id|name|path)s?"?([,;\t]|$| \D)')

_FILE_COLUMN = re.compile(r"(?i)(image|img|file)[ _]?(id|name|path)?|path")

_IdsByStem = dict[Folder, dict[str, list[str]]]


def without_ending(name: str) -> str:
    stem, _, ending = name.rpartition(".")
    return (stem if stem and f".{ending.lower()}" in _ENDINGS else name).strip()


def stem_key(stem: str) -> str:
    return unicodedata.normalize("NFC", stem.strip()).casefold()


def label_stems(stem: str) -> list[str]:
    """Return the stems of the images that a label file could be for: `gt_a.jpg` is for `a`."""
    key = stem_key(stem)
    unmarked = _LABEL_MARK.sub("", key)
    return [key, unmarked, without_ending(unmarked)]


@cache
def shortened(folder: Folder, words: str) -> Folder:
    """Drop `words` from a folder's path, and any name that repeats its parent's."""
    names: list[str] = []
    for name in folder:
        if role_of(name):  # The ICDAR competitions number their folders.
            name = without_words(name, r"(?:ch|challenge|task)\d")
        name = without_words(name, words)
        if name not in ("", ".", "..") and (name.isdecimal() or name not in names[-1:]):
            names.append(name)
    return tuple(names)


@cache
def folder_key(folder: Folder, words: str = KIND_WORDS) -> Folder:
    """Return a folder's path in a form that `Valid/images` and `labels/val` share."""
    keys = (re.sub(r"[-_ ]+", "_", stem_key(name)) for name in shortened(folder, words))
    return tuple(ROLES.get(key, key) for key in keys)


def named_for_labels(folder: Folder) -> bool:
    return folder_key(folder) != folder_key(folder, IMAGE_WORDS)


def _in_other_sets(first: Folder, second: Folder) -> bool:
    """Tell whether two folders' names put them in different sets, such as train and test."""
    start = shared_start(first, second)
    roles = {folder_role(first[start:]), folder_role(second[start:])}
    return len(roles - {""}) == 2


def _may_pair(labels: Folder, inputs: Folder) -> bool:
    """Tell whether a folder of labels may be for a folder of inputs.

    Each path may have one name that tells its kind, as in `raw/day1` and `drawn/day1`. Besides
    that, only one of them may have names of its own, and the labels' no more than one.
    """
    label_names = {*folder_key(labels)} - {*folder_key(inputs)}
    input_names = {*folder_key(inputs)} - {*folder_key(labels)}
    series = {re.sub(r"\d+", "0", name) for name in label_names}
    if any(re.sub(r"\d+", "0", name) in series for name in input_names):  # vid1 and vid2
        return False
    shared_roles = {*map(role_of, label_names)} & {*map(role_of, input_names)} - {""}

    def count_own(names: set[str], kind_is_told: bool) -> int:
        own = [name for name in names if role_of(name) not in shared_roles]
        # An archive repeats the name of its folder: data_object_velodyne/training/velodyne.
        own = [name for name in own if not any(other.endswith(f"_{name}") for other in own)]
        return len(own) if kind_is_told or all(map(role_of, own)) else len(own) - 1

    of_labels = count_own(label_names, named_for_labels(labels))
    of_inputs = count_own(input_names, folder_key(inputs) != folder_key(inputs, LABEL_WORDS))
    return of_labels == 0 or (of_labels == 1 and of_inputs == 0)


def _stands_in_for(folder: Folder, labels: Folder, inputs: Folder, paths: list[Path]) -> bool:
    """Tell whether `folder` is another version of `labels`, or the zip that they came from."""
    return (labels != inputs and len(folder) == len(labels)) or not paths[0].exists()


def _is_view_of(folder: Folder, inputs: Folder, labels: Folder) -> bool:
    """Tell whether `folder` lies beside `inputs`, so that their `labels` would fit it too."""
    is_sibling = labels != inputs and len(folder) == len(inputs)
    same_set = folder_role(folder) == folder_role(inputs)
    return is_sibling and same_set and _may_pair(labels, folder)


def read_data_yaml(path: Path) -> dict[str, Any]:
    """Return the content of Ultralytics' `data.yaml`, or nothing for any other YAML file."""
    if not path.is_file() or path.stat().st_size > MAX_YAML_BYTES:
        return {}
    content = read_bytes(path, MAX_YAML_BYTES)
    has_keys = re.search(rb"\b(names|nc|val)\W*:", content.replace(b"\0", b""))
    document = parse_yaml(content, path) if has_keys else None
    if isinstance(document, dict) and document.keys() & {"names", "nc", "train"}:
        return document
    return {}


def one_file(paths: list[Path], *preferred_suffixes: str) -> Path:
    """Return an id's only file, or the preferred of those that differ in their ending alone."""
    if len(paths) == 1:
        return paths[0]
    for suffix in preferred_suffixes:
        found = [path for path in paths if path.suffix.lower() == suffix]
        if len(found) == 1 and len({path.with_suffix("") for path in paths}) == 1:
            return found[0]
    fix = "rename or remove one"
    if paths[0].parent != paths[1].parent:
        fix += f", or {STATE_FOLDERS}"
    raise DataError(f"{paths[0]} and {paths[1]} share one id; {fix}")


class Listing(NamedTuple):
    """A set's ids, with any repeats. `source` is its list or folder, for messages.

    `incomplete` has further ids of the set, which are left out since they lack a file.
    """

    source: Path
    ids: list[str]
    is_folder: bool = False
    incomplete: Sequence[str] = ()


class Layout:
    """The `inputs` (images or scans) and `labels` below `root`, as lists of files by id.

    An id is an input's path without its ending and without words such as `images`.
    `label_path` is where the labels are, if the user has said so.
    """

    input_name: ClassVar[str] = "image"
    input_suffixes: ClassVar[frozenset[str]] = IMAGE_SUFFIXES
    label_name: ClassVar[str] = "label file"
    label_suffixes: ClassVar[frozenset[str]] = frozenset()
    # Folders that hold no samples and no lists of them, whatever their files' endings.
    skipped_folders: ClassVar[str] = "segmentation(class|object)|imagesets/(seg.*|layout|action)"
    # Whether a set's name may be that of a list, and not only that of a folder.
    lists_have_names: ClassVar[bool] = True

    def __init__(self, root: StrPath, label_path: StrPath = "") -> None:
        self.root = Path(root).expanduser()
        self.label_root = Path(label_path or root).expanduser()
        self.labels_are_apart = self.label_root != self.root
        self.inputs: dict[str, list[Path]] = {}
        self.labels: dict[str, list[Path]] = {}
        self.folders: dict[str, Folder] = {}
        # The ids in each folder by stem: of the inputs, and of the labels that have no input.
        self._input_stems: _IdsByStem = defaultdict(dict)
        self._orphan_stems: _IdsByStem = defaultdict(dict)
        self._files = self._find_files()
        inputs, labels = self.sort_files(self._files)
        # Label files that give way to another folder's, each with the id of its input.
        self.unused_labels: dict[Path, str] = {}
        self._spelt_out = self._clashing_folders(inputs, labels)
        for path in inputs:
            name = self._register(self.folder_of(path), path.stem, self._input_stems)
            self.inputs.setdefault(name, []).append(path)
        self._pair(labels)

    # What a format tells.

    def is_label(self, path: Path) -> bool:
        """Tell by its content whether a file with a label's ending is of this format."""
        return True

    def classes_in(self, name: str) -> list[str]:
        """Return the class of each object of a labelled sample."""
        return ["object"]

    def settings(self, objects: Counter[str]) -> dict[str, Any]:
        """Return what `init` writes of the data, given how many objects each class has."""
        return {"dataset.classes": commonest_spellings(objects)}

    def sort_files(self, files: list[Path]) -> tuple[list[Path], list[Path]]:
        """Return the inputs, and the files that may be labels."""
        inputs = [path for path in files if path.suffix.lower() in self.input_suffixes]
        labels = [path for path in files if path.suffix.lower() in self.label_suffixes]
        if not self.labels_are_apart:
            return inputs, labels
        inputs = [path for path in inputs if self._base_of(path) == self.root]
        return inputs, [path for path in labels if path.is_relative_to(self.label_root)]

    def id_folder(self, folder: Folder) -> Folder:
        """Return the part of an id that stands for a folder."""
        return shortened(folder, IMAGE_WORDS)

    def sets_in_format_files(self) -> Iterator[tuple[str, str]]:
        """Yield the role and the name of each set that the format's own files define."""
        return iter(())

    def refuse_lookalike(self) -> None:
        """Raise if the labels, whose format was guessed, are of one that only looks the same."""

    # The index.

    def _find_files(self) -> list[Path]:
        require_folder(self.root)
        files = list(files_under(self.root))
        if self.labels_are_apart:
            is_one_file = self.label_root.is_file()  # A COCO file, or a zip.
            require_folder(self.label_root.parent if is_one_file else self.label_root)
            files += [self.label_root] if is_one_file else files_under(self.label_root)
            if self.label_root.parent == self.root.parent:  # Lists and class names may lie there.
                beside = (path for path in sorted(self.root.parent.glob("[!.]*")) if path.is_file())
                files += (path for path in beside if path.suffix.lower() not in IMAGE_SUFFIXES)
            files = list(dict.fromkeys(files))  # One folder may lie inside the other.
        skipped = re.compile(f"(^|/)({self.skipped_folders})(/|$)", re.IGNORECASE)
        is_skipped = cache(lambda folder: skipped.search("/".join(folder)))
        return [path for path in files if not is_skipped(self.folder_of(path))]

    def _base_of(self, path: Path) -> Path:
        """Return the nearer of `root` and `label_root` that holds a file, or else its folder."""
        bases = (base for base in (self.root, self.label_root) if path.is_relative_to(base))
        return max(bases, key=lambda base: len(base.parts), default=path.parent)

    def folder_of(self, path: Path) -> Folder:
        base = self._base_of(path) if self.labels_are_apart else self.root
        return path.parts[len(base.parts) : -1]

    def _clashing_folders(self, inputs: list[Path], labels: list[Path]) -> set[Folder]:
        """Return folders such as `rgb` and `photos`, if each has its own labels of the same ids."""
        folders_by_id = defaultdict(set)
        for path in inputs:
            folder = self.folder_of(path)
            folders_by_id[self.id_folder(folder), path.stem].add(folder)
        clashes = {frozenset(folders) for folders in folders_by_id.values() if len(folders) > 1}
        label_folders = {*map(self.folder_of, labels)} if clashes else set()
        clashing: set[Folder] = set()
        for folders in clashes:
            depth = shared_start(*folders) + 1
            if {folder[:depth] for folder in folders} <= {f[:depth] for f in label_folders}:
                clashing |= folders
        return clashing

    def _id_of(self, folder: Folder, stem: str) -> str:
        names = folder if folder in self._spelt_out else self.id_folder(folder)
        return "/".join([*names, stem.strip()])

    def _register(self, folder: Folder, stem: str, stems: _IdsByStem) -> str:
        name = self._id_of(folder, stem)
        self.folders.setdefault(name, folder)
        names = stems[folder].setdefault(stem_key(stem), [])
        if name not in names:
            names.append(name)
        return name

    @cached_property
    def others(self) -> list[Path]:
        """The files that are neither an input nor an input's label."""
        labels = (self.labels.get(name, []) for name in self.inputs)
        used = {id(path) for paths in (*self.inputs.values(), *labels) for path in paths}
        return [path for path in self._files if id(path) not in used]

    def ending(self, *suffixes: str) -> list[Path]:
        return [path for path in self.others if path.suffix.lower() in suffixes]

    def input_file(self, name: str) -> Path:
        return one_file(self.inputs[name])

    def label_file(self, name: str) -> Path:
        """Return a sample's label file. Copies of it are no error unless they differ."""
        # A file in a zip is no file of its own, and gives way to an unpacked one.
        paths = self.labels[name]
        first, *others = [path for path in paths if len(paths) > 1 and path.exists()] or paths[:1]
        for other in others:
            if not filecmp.cmp(first, other, shallow=False):
                raise _labelled_twice(name, first, other)
        return first

    def refuse_second_labels(self) -> None:
        """Raise if a second folder, such as `labels_corrected`, labels the inputs differently."""
        for path, name in self.unused_labels.items():
            if name in self.labels and named_for_labels(self.folder_of(path)):
                first = self.labels[name][0]
                if first.exists() and not filecmp.cmp(first, path, shallow=False):
                    raise _labelled_twice(name, first, path)

    def has_labels(self, name: str) -> bool:
        return name in self.labels and self.is_label(self.labels[name][0])

    def labelled_ids(self) -> list[str]:
        return sorted(name for name in self.labels if name in self.inputs)

    def count_labelled(self) -> int:
        """Return how many inputs have labels, if those look like this format's."""
        ids = self.labelled_ids()
        paths = (self.labels[name][0] for name in ids)
        filled = (path for path in paths if not path.is_file() or path.stat().st_size)
        return len(ids) if any(map(self.is_label, islice(filled, 200))) else 0

    def orphans(self, names: Iterable[str]) -> list[Path]:
        """Return the label files among `names` whose input is missing."""
        paths = (self.labels[name][0] for name in names if name not in self.inputs)
        return [path for path in paths if self.is_label(path)]

    # The pairing rule.

    def _pair(self, label_files: list[Path]) -> None:
        """Give each label file to the input of its stem, in the folder that is most like its own.

        A folder of inputs takes its labels from the folders that fit it best, and from no other.
        """
        by_folder: dict[Folder, list[Path]] = defaultdict(list)
        for path in label_files:
            by_folder[self.folder_of(path)].append(path)
        by_key = defaultdict(list)
        for folder in self._input_stems:
            by_key[folder_key(folder)].append(folder)
        links = []
        for folder, paths in by_folder.items():
            # The labels in `day1` belong to the images in `day1`, if there is such a folder.
            nearby = by_key.get(folder_key(folder)) if folder_key(folder) else None
            links.append((*self._homes(folder, paths, nearby or list(self._input_stems)), folder))
        owners: dict[Folder, tuple[tuple[int, ...], Folder]] = {}
        for fit, homes, folder in sorted(links, reverse=True):
            free = [home for home in homes if owners.setdefault(home, (fit, folder))[0] == fit]
            paths = by_folder[folder]
            if homes and not free and _stands_in_for(folder, owners[homes[0]][1], homes[0], paths):
                self._set_aside(paths, homes)
            else:
                self._attach(folder, paths, free)
        self._drop_other_views({home: folder for home, (_, folder) in owners.items()})

    def _attach(self, folder: Folder, paths: list[Path], homes: list[Folder]) -> None:
        """Give a folder's labels to the inputs in `homes`. The rest have lost their inputs."""
        unpaired = []
        used_homes = set()
        for path in paths:
            names = _ids_by_stem(label_stems(path.stem), homes, self._input_stems)
            chosen = _plainest(names, path.stem)
            if len(chosen) == 1:
                self.labels.setdefault(chosen[0], []).append(path)
                used_homes.add(self.folders[chosen[0]])
            else:
                unpaired.append(path)
        home = used_homes.pop() if len(used_homes) == 1 else shortened(folder, LABEL_WORDS)
        for path in unpaired:
            if self._id_of(home, path.stem) not in self.inputs:
                name = self._register(home, path.stem, self._orphan_stems)
                self.labels.setdefault(name, []).append(path)

    def _set_aside(self, paths: list[Path], homes: list[Folder]) -> None:
        if paths[0].exists() and any(map(self.is_label, paths[:20])):
            for path in paths:
                for name in _ids_by_stem(label_stems(path.stem), homes, self._input_stems):
                    self.unused_labels[path] = name

    def _drop_other_views(self, label_folders: dict[Folder, Folder]) -> None:
        """Forget folders such as `depth` and `overlays`, which repeat labelled inputs."""
        for folder in self._input_stems.keys() - label_folders.keys():
            stems = self._input_stems[folder]
            is_view = any(
                _is_view_of(folder, home, labels) and stems.keys() <= self._input_stems[home].keys()
                for home, labels in label_folders.items()
            )
            ids = {name for names in stems.values() for name in names}
            if is_view and all(self.folders[name] == folder for name in ids):
                del self._input_stems[folder]
                for name in ids - self.labels.keys():
                    del self.inputs[name], self.folders[name]

    def _homes(
        self, folder: Folder, paths: list[Path], candidates: list[Folder]
    ) -> tuple[tuple[int, ...], list[Folder]]:
        """Return how well a folder of labels fits the folders of its inputs, and those folders.

        The same key fits best, then the most words in common, then a name such as `labels`.
        """
        stems = {stem: path for path in paths for stem in label_stems(path.stem)}
        words = set(re.findall(r"[^\W_]+", " ".join(folder_key(folder))))
        is_named = named_for_labels(folder)
        # ICDAR's gt.zip is for the test images, whose names the training images repeat.
        claims = ("test",) if folder == ("gt.zip",) else folder
        fits = {}
        for home in candidates:
            shared = stems.keys() & self._input_stems[home].keys()
            same_key = folder_key(home) == folder_key(folder)
            if not shared or _in_other_sets(claims, home) or not _may_pair(folder, home):
                continue
            samples = (stems[stem] for stem in sorted(shared)[:20])
            if same_key or is_named or any(map(self.is_label, samples)):
                shared_words = words.intersection(
                    re.findall(r"[^\W_]+", " ".join(folder_key(home)))
                )
                likeness = len({*home} & {*folder}), not named_for_labels(home)
                fits[home] = same_key, len(shared_words), same_key or is_named, *likeness
        best = max(fits.values(), default=())
        return best[:3], [home for home in fits if fits[home] == best]

    # Finding the samples that a list names.

    def locate(self, written: Sequence[str], source: Path, set_name: str) -> list[str]:
        """Return the id for each path that the file `source` gives, perhaps for another machine.

        The paths of one folder are found together, so that a missing `val/1.jpg` does not
        become `train/1.jpg`. A path whose file is missing stays as written.
        """
        ids = list(written)
        by_folder: dict[Folder, dict[int, str]] = defaultdict(dict)
        for position, text in enumerate(written):
            *folders, name = text.replace("\\", "/").split("/")
            by_folder[tuple(folders)][position] = name
        for folder, names in by_folder.items():
            for index in (self._input_stems, self._orphan_stems):
                stems = {position: _stems_of(name) for position, name in names.items()}
                wanted = {stem for readings in stems.values() for stem in readings}
                best = self._best_folders(folder, wanted, index, source, set_name)
                for position, readings in stems.items():
                    found = _ids_by_stem(readings, best, index)
                    found = _plainest(found, without_ending(names[position]))
                    if len(found) > 1:
                        files = self.labels | self.inputs
                        raise DataError(
                            f"{source}: {written[position]!r:.80} could be {files[found[0]][0]} "
                            f"or {files[found[1]][0]}; give its folder too"
                        )
                    if found:
                        ids[position] = found[0]
                        del names[position]
        return ids

    def _best_folders(
        self, written: Folder, stems: set[str], index: _IdsByStem, source: Path, set_name: str
    ) -> list[Folder]:
        """Return the folders with some of `stems` that end most as `written` does.

        Of several, those nearest to the file `source` win, and then those named like its set.
        """
        last = folder_key(written)[-1:]
        same_name = [folder for folder in index if last and folder_key(folder)[-1:] == last]
        near = self.folder_of(source) if source.is_relative_to(self.root) else ()
        fits = {}
        for folder in same_name or index:
            other_set = not same_name and _in_other_sets(last or near, folder)
            if other_set or index[folder].keys().isdisjoint(stems):
                continue
            fits[folder] = (
                shared_end(folder_key(written), folder_key(folder)),
                shared_end(folder_key(written, IMAGE_WORDS), folder_key(folder, IMAGE_WORDS)),
                shared_start(folder_key(near), folder_key(folder)),
                len({*near} & {*self.id_folder(folder)}),
                class_key(set_name) in map(class_key, folder),
                role_of(set_name) != "" and role_of(set_name) == folder_role(folder),
                folder_key(written) == folder_key(folder),
                not named_for_labels(folder),
            )
        best = max(fits.values(), default=())
        return [folder for folder in fits if fits[folder] == best]

    @cached_property
    def _all_stems(self) -> set[str]:
        return {stem_key(name.rpartition("/")[2]) for name in self.folders}

    def is_known(self, path: str) -> bool:
        """Tell whether some sample has the name that a path ends in."""
        return not self._all_stems.isdisjoint(_stems_of(path))

    def read_list(self, path: Path) -> list[str]:
        """Return the ids in a list, repeats included. One that has no files stays as written."""
        written = read_list_entries(path, self._all_stems, self.inputs)
        loose = [text for text in written if text not in self.inputs]
        found = dict(zip(loose, self.locate(loose, path, path.stem), strict=True))
        # If some lines of a folder are ids, its other lines do not stand for another folder's.
        exact = {text.rpartition("/")[0] for text in written if text in self.inputs}
        for text, name in found.items():
            folder = text.replace("\\", "/").rpartition("/")[0]
            if folder in exact and name.rpartition("/")[0] != folder:
                found[text] = text
        return [found.get(text, text) for text in written]

    # Finding the files and folders that a `data.yaml` or a `.data` file names.

    @cached_property
    def data_yamls(self) -> dict[Path, dict[str, Any]]:
        """The content of each folder's `data.yaml`, or else of its only file of that kind."""
        by_folder: dict[Path, dict[Path, dict[str, Any]]] = defaultdict(dict)
        for path in self.ending(".yaml", ".yml"):
            document = read_data_yaml(path)
            if any(
                key.lower() in ROLES and isinstance(value, str | list)
                for key, value in document.items()
            ):
                by_folder[path.parent][path] = document
        chosen = {}
        for documents in by_folder.values():
            first, *others = [path for path in documents if path.stem == "data"] or documents
            for other in others:
                if documents[other] != documents[first]:
                    raise DataError(f"{first} and {other} both give a split; call one data.yaml")
            chosen[first] = documents[first]
        return chosen

    def nearest_file(self, written: str, near: Path) -> Path | None:
        """Return the file that a path in the file `near` means, on whichever machine."""
        parts = PureWindowsPath(written.lower()).parts

        def fit(path: Path) -> tuple[int, int, int]:
            ending = shared_end(parts, tuple(part.lower() for part in path.parts))
            return ending, shared_start(near.parts, path.parts), -len(path.parts)

        same_name = (path for path in self.others if (path.name.lower(),) == parts[-1:])
        return max(same_name, key=fit, default=None)

    def find_written(self, written: str, base: str, source: Path) -> tuple[list[str], list[str]]:
        """Return the ids in the list or folder `base/written`, and names that may open them.

        The file `source` may be another machine's, so the longest end of the path is taken.
        """
        path = PureWindowsPath(base, written)
        listing = self.nearest_file(str(path), source)
        if listing:
            return self.read_list(listing), [listing.stem, str(listing)]
        ends = [path.parts[start:] for start in range(len(path.parts))]
        own_ends = [end for end in ends if len(end) >= len(PureWindowsPath(written).parts)]
        tries = [((*self.folder_of(source), *end), False) for end in own_ends]
        tries += [(end, True) for end in ends if folder_key(end)]
        for folder, anywhere in tries:
            ids = self.in_folder(folder, anywhere)
            if ids:
                return ids, [*folder_key(folder)[-1:], "/".join(self.id_folder(folder)) or "."]
        logger.warning("%s: its set %r is not in %s", source, written, self.root)
        return [], []

    # Finding a set by its name.

    @cached_property
    def lists(self) -> dict[str, Path]:
        """The `.txt` files that may list a set, by lower-case name. `ImageSets` wins."""
        folders = {name.lower() for folder in self._input_stems for name in folder}
        lists = {}
        paths = self.ending(".txt") if self.lists_have_names else []
        for path in sorted(paths, key=lambda path: (_in_image_sets(path), -len(path.parts))):
            # Notes in day1.txt must not hide the folder day1.
            if role_of(path.stem) or _in_image_sets(path) or path.stem.lower() not in folders:
                lists[path.stem.lower()] = path
        return lists

    def in_folder(self, folder: Folder, anywhere: bool = True) -> list[str]:
        """Return the ids below a folder, which may lie `anywhere` or at the top.

        Labels without an input are among them.
        """
        for words in (IMAGE_WORDS, KIND_WORDS):
            wanted = "/".join(["", *folder_key(folder, words), ""])
            if wanted == "/" and named_for_labels(folder):
                break
            paths = {f: "/".join(["", *folder_key(f, words), ""]) for f in {*self.folders.values()}}
            inside = {f for f, path in paths.items() if path.startswith(wanted)}
            inside |= {f for f, path in paths.items() if anywhere and wanted in path}
            if not inside.isdisjoint(self._input_stems):
                return sorted(name for name, its in self.folders.items() if its in inside)
        return []

    def find_set(self, name: str) -> Listing:
        """Open the path of a `.txt` list, or else a list, a folder or a role by its name."""
        path = self.lists.get(name.lower())
        if name.lower().endswith(".txt"):
            path = Path(name).expanduser()
            if not path.exists() and (self.root / path).exists():
                path = self.root / path
        if path:
            return self._open_list(path)
        ids = self.in_folder(Path(name).parts)
        if not ids and name.casefold() == self.root.resolve().name.casefold():
            ids = self.in_folder(())
        if self.inputs.keys().isdisjoint(ids):
            raise self.no_such_set(name, self.set_names())
        return Listing(self.root / name, ids, is_folder=True)

    def _open_list(self, path: Path) -> Listing:
        """A sample that is marked as incomplete joins the set once it has all of its files."""
        ids = self.read_list(path)
        lines = (line for _, line in read_lines(path, MAX_LIST_BYTES))
        marked = [line for line in lines if line.startswith(INCOMPLETE_MARK)]
        complete = {*self.labelled_ids()} - {*ids} if marked else set()
        folders = sorted({name[: name.rfind("/") + 1] for name in ids})
        incomplete = []
        for line in marked:
            written = line.removeprefix(INCOMPLETE_MARK)
            # A sample that had no files at all is spelt as the user's own list spelt it.
            stem = without_ending(PureWindowsPath(written).name)
            options = [written] if written in self.folders else [f + stem for f in folders]
            found = [name for name in options if name in complete]
            if len(found) == 1:
                ids += found
            else:
                incomplete.append(written)
        return Listing(path, ids, incomplete=incomplete)

    def samples_of(self, listing: Listing) -> list[str]:
        """Return the ids of a set that are read: all of a list, or the inputs of a folder."""
        ids = dict.fromkeys(listing.ids)
        return [name for name in ids if name in self.inputs or not listing.is_folder]

    def set_names(self) -> list[str]:
        lists = sorted((name for name in self.lists if role_of(name)), key=len)
        return [*lists, *sorted({name.rpartition("/")[0] or "." for name in self.inputs})]

    def no_such_set(self, name: str, known: Sequence[str]) -> DataError:
        if not known:
            return DataError(f"{self.root}: holds no {self.input_name}s; give the data's folder")
        return DataError(
            f"{self.root}: has no image set {name!r:.80}; its sets are {', '.join(known[:12])}, "
            "or give the path of a .txt list"
        )


def _labelled_twice(name: str, first: Path, second: Path) -> DataError:
    return DataError(
        f"{first} and {second} both label {name!r}, and differ; remove one, or {STATE_FOLDERS}"
    )


def _in_image_sets(path: Path) -> bool:
    return "/imagesets/" in path.as_posix().lower()


def _stems_of(path: str) -> list[str]:
    """Return the stems that a path, which may have no ending, could stand for."""
    name = path.replace("\\", "/").rpartition("/")[2]
    return [stem_key(name), stem_key(without_ending(name))]


def _list_columns(line: str, stems: Set[str], spaced: bool) -> list[str]:
    """Split a list's line into its first path, which may hold spaces, and the further fields."""
    if not stems.isdisjoint(_stems_of(line)) and not re.search(r"\.\w{3,4}[\s,;]", line):
        return [line]
    for gap in [*re.finditer(r"[\s,;]|$", line[:1024])][:: -1 if spaced else 1]:
        first = line[: gap.start()].strip().strip("\"'[]")
        rest = line[gap.start() :]
        # Among ids with spaces, a missing "IMG (3)" must not pass for "IMG".
        is_whole = not spaced or gap[0] != " " or re.fullmatch(r"[-+.\d\s]+", rest)
        if (is_whole or without_ending(first) != first) and not stems.isdisjoint(_stems_of(first)):
            fields = re.split(r"[,;\t]" if spaced else r"[\s,;]", rest)
            return [first, *filter(None, (field.strip(" \"'[]") for field in fields))]
    return [line]


def _file_column(lines: list[str]) -> list[str]:
    """Return the column of a table that names the files, or else the lines as they are.

    The header tells, which may follow some titles, or else a first column of row numbers.
    """
    separator = re.search(r"[,;\t]", "".join(lines[-2:]))
    if not separator or max(map(len, lines)) > csv.field_size_limit():
        return lines
    rows = [next(csv.reader([line], delimiter=separator[0])) for line in lines]
    rows = [[field.strip() for field in row] for row in rows]
    for start, row in enumerate(rows[:10]):
        if any(without_ending(field) != field for field in row):  # A file's name: no header.
            break
        named = [place for place, title in enumerate(row) if _FILE_COLUMN.fullmatch(title)]
        if named and len(row) > 1:
            return [fields[named[0]] for fields in rows[start + 1 :] if len(fields) > named[0]]
    header, *body = rows
    is_numbered = all(len(row) > 1 and row[0].isdecimal() for row in body)
    ends_in_image = Path("".join(rows[-1][1:2])).suffix.lower() in IMAGE_SUFFIXES
    if body and is_numbered and (ends_in_image or not header[0]):
        return [row[1] for row in rows if len(row) > 1 and row[0].isdecimal()]
    return lines


def read_list_entries(path: Path, stems: Set[str], ids: Container[str] = ()) -> list[str]:
    """Return the ids or paths in a list of samples that have these `stems`, as written."""
    spaced = any(" " in stem for stem in stems)
    rows: list[list[str]] = []
    lines = [line for _, line in read_lines(path, MAX_LIST_BYTES)]
    for line in _file_column([line for line in lines if not line.startswith(INCOMPLETE_MARK)]):
        row = [line] if line in ids else _list_columns(line, stems, spaced)
        is_title = not rows and _LIST_TITLE.match(line)
        is_comment = line.startswith("#") and stem_key(row[0]) not in stems
        if row[0] in ids or not (is_title or is_comment):
            rows.append(row)
    if not rows:
        raise DataError(f"{path}: the set is empty; list one sample's id on each line")
    # Further columns are skipped, unless they name samples that no line starts with.
    further = [_stems_of(field)[1] for row in rows for field in row[1:]]
    firsts = {_stems_of(row[0])[1] for row in rows} if further else set()
    if len({*further} & stems - firsts) > len(further) / 2:
        return [field for row in rows for field in row]
    return [row[0] for row in rows]


def _ids_by_stem(stems: list[str], folders: list[Folder], index: _IdsByStem) -> list[str]:
    """Return the ids in `folders` of the first of `stems` that has any."""
    for stem in stems:
        names = [name for folder in folders for name in index[folder].get(stem, ())]
        if names:
            return list(dict.fromkeys(names))
    return []


def _plainest(names: list[str], stem: str) -> list[str]:
    """Keep the ids in the fewest folders, and of those the ones with exactly this stem."""
    if len(names) < 2:
        return names
    ranks = {name: (name.count("/"), name.rpartition("/")[2] != stem) for name in names}
    return [name for name in names if ranks[name] == min(ranks.values())]
