"""The input files and label files of a user's folder, and the one rule that pairs them."""

import filecmp
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

from mxrepro.dataset.file_stems import (
    label_stems,
    stem_key,
)
from mxrepro.dataset.folder_names import (
    folder_key,
    in_other_sets,
    is_view_of,
    may_pair,
    named_for_labels,
    shortened,
    stands_in_for,
)
from mxrepro.dataset.path_words import (
    IMAGE_WORDS,
    LABEL_WORDS,
    Folder,
    shared_start,
)
from mxrepro.errors import DataError
from mxrepro.utils.files import (
    StrPath,
    files_under,
    require_folder,
)
from mxrepro.utils.image_file import IMAGE_SUFFIXES
from mxrepro.utils.names import commonest_spellings

STATE_FOLDERS = "give the folders to `init` as --images DIR --labels DIR"
IdsByStem = dict[Folder, dict[str, list[str]]]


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


class FileIndex:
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

    def __init__(self, root: StrPath, label_path: StrPath = "") -> None:
        self.root = Path(root).expanduser()
        self.label_root = Path(label_path or root).expanduser()
        self.labels_are_apart = self.label_root != self.root
        self.inputs: dict[str, list[Path]] = {}
        self.labels: dict[str, list[Path]] = {}
        self.folders: dict[str, Folder] = {}
        # The ids in each folder by stem: of the inputs, and of the labels that have no input.
        self._input_stems: IdsByStem = defaultdict(dict)
        self._orphan_stems: IdsByStem = defaultdict(dict)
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

    def _register(self, folder: Folder, stem: str, stems: IdsByStem) -> str:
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
            if homes and not free and stands_in_for(folder, owners[homes[0]][1], homes[0], paths):
                self._set_aside(paths, homes)
            else:
                self._attach(folder, paths, free)
        self._drop_other_views({home: folder for home, (_, folder) in owners.items()})

    def _attach(self, folder: Folder, paths: list[Path], homes: list[Folder]) -> None:
        """Give a folder's labels to the inputs in `homes`. The rest have lost their inputs."""
        unpaired = []
        used_homes = set()
        for path in paths:
            names = ids_by_stem(label_stems(path.stem), homes, self._input_stems)
            chosen = plainest(names, path.stem)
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
                for name in ids_by_stem(label_stems(path.stem), homes, self._input_stems):
                    self.unused_labels[path] = name

    def _drop_other_views(self, label_folders: dict[Folder, Folder]) -> None:
        """Forget folders such as `depth` and `overlays`, which repeat labelled inputs."""
        for folder in self._input_stems.keys() - label_folders.keys():
            stems = self._input_stems[folder]
            is_view = any(
                is_view_of(folder, home, labels) and stems.keys() <= self._input_stems[home].keys()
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
            if not shared or in_other_sets(claims, home) or not may_pair(folder, home):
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


def _labelled_twice(name: str, first: Path, second: Path) -> DataError:
    return DataError(
        f"{first} and {second} both label {name!r}, and differ; remove one, or {STATE_FOLDERS}"
    )


def ids_by_stem(stems: list[str], folders: list[Folder], index: IdsByStem) -> list[str]:
    """Return the ids in `folders` of the first of `stems` that has any."""
    for stem in stems:
        names = [name for folder in folders for name in index[folder].get(stem, ())]
        if names:
            return list(dict.fromkeys(names))
    return []


def plainest(names: list[str], stem: str) -> list[str]:
    """Keep the ids in the fewest folders, and of those the ones with exactly this stem."""
    if len(names) < 2:
        return names
    ranks = {name: (name.count("/"), name.rpartition("/")[2] != stem) for name in names}
    return [name for name in names if ranks[name] == min(ranks.values())]
