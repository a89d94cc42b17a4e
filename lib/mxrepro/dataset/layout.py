"""Where a user's folder keeps its files: one index and one pairing rule for all formats.

A format subclasses `Layout` to give its file endings and to tell its labels from other files.
`splits.py` decides which samples are for training and which for testing.
"""

import filecmp
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence, Set
from functools import cache, cached_property
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from mxrepro.errors import DataError
from mxrepro.utils.files import MEGABYTE, StrPath, files_under, read_lines, require_folder
from mxrepro.utils.image_file import IMAGE_SUFFIXES
from mxrepro.utils.names import class_key, commonest_spellings

MAX_LIST_BYTES = 256 * MEGABYTE
ROLES = {"train": "train", "training": "train", "trainval": "trainval"}
ROLES |= dict.fromkeys(("val", "valid", "validation", "eval", "evaluation", "dev"), "val")
ROLES |= dict.fromkeys(("test", "testing", "holdout", "heldout"), "test")
_ROLE_ENDINGS = {"tr": "train", "te": "test", "vd": "val"}  # As in DUTS-TR.

# Words that only tell the kind of a folder's files. They are no part of an id.
IMAGE_WORDS = r"(?:jpeg)?images?|imgs?|im|pictures?|photos?|rgb|inputs?"
LABEL_WORDS = (
    r"ground[-_ ]?truths?|truth|gts?|labels?|ann(?:otation)?s?|xmls?|txts?|zip|targets?"
    r"|localization|transcription|masks?|alphas?|mattes?|segs?|segmentation(?:s|class)?"
    r"|pixelwisegt-new-png"
)
_LABEL_MARK = re.compile(r"^gt_|[-_. ](?:mask|gt|seg|segmentation|label|alpha|matte)$")
_ENDINGS = IMAGE_SUFFIXES | {".xml", ".txt", ".json", ".bin", ".mat"}
_LIST_TITLE = re.compile(r'(?i)"?((image|file)[ _]?(id|name|path)?|id|name|path)s?"?([,;\t]|$| \D)')

Folder = tuple[str, ...]  # The names on the way down from the data's root.
_IdsByStem = dict[Folder, dict[str, list[str]]]


@cache
def role_of(name: str) -> str:
    """Return train, trainval, val, test or "" for a name such as `TrainingSet` or `val2017`."""
    plain = without_words(name, f"{IMAGE_WORDS}|{LABEL_WORDS}")
    words = [word.lower() for word in re.findall(r"[A-Z]{2,}|[A-Z]?[a-z]+", plain)]
    bare_words = (re.sub(r"(data)?(set|images|imgs|split|list)?$", "", word) for word in words)
    roles = {ROLES[word] for word in bare_words if word in ROLES}
    if not roles and words:
        return _ROLE_ENDINGS.get(words[-1], "")
    combined = {"train val": "trainval", "test val": "test"}
    return roles.pop() if len(roles) == 1 else combined.get(" ".join(sorted(roles)), "")


def folder_role(folder: Folder) -> str:
    """Return the role of the outermost folder that has one."""
    return next(filter(None, map(role_of, folder)), "")


def without_words(name: str, words: str) -> str:
    shorter = re.sub(rf"(?i)(?:^|[-_ .])(?:{words})(?=$|[-_ .])", "", name)
    return name if shorter == name else shorter.strip("-_ .")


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
def place_of(folder: Folder, words: str = f"{IMAGE_WORDS}|{LABEL_WORDS}") -> Folder:
    """Return a folder's path in a form that `Valid/images` and `labels/val` share."""
    keys = (re.sub(r"[-_ ]+", "_", stem_key(name)) for name in shortened(folder, words))
    return tuple(ROLES.get(key, key) for key in keys)


def named_for_labels(folder: Folder) -> bool:
    return place_of(folder) != place_of(folder, IMAGE_WORDS)


def shared_start(*folders: Folder) -> int:
    """Return how many names all of the paths start with in common."""
    levels = zip(*folders, strict=False)
    return len(list(takewhile(lambda names: len({*names}) == 1, levels)))


def shared_end(first: Folder, second: Folder) -> int:
    return shared_start(first[::-1], second[::-1])


def _in_other_sets(first: Folder, second: Folder) -> bool:
    """Tell whether two folders' names put them in different sets, such as train and test."""
    start = shared_start(first, second)
    roles = {folder_role(first[start:]), folder_role(second[start:])}
    return len(roles - {""}) == 2


def one_file(paths: list[Path], *preferred_suffixes: str) -> Path:
    """Return an id's only file, or the preferred of those that differ in their ending alone."""
    if len(paths) == 1:
        return paths[0]
    for suffix in preferred_suffixes:
        found = [path for path in paths if path.suffix.lower() == suffix]
        if len(found) == 1 and len({path.with_suffix("") for path in paths}) == 1:
            return found[0]
    raise DataError(f"{paths[0]} and {paths[1]} share one id; rename or remove one")


class Listing(NamedTuple):
    """A set's ids, with any repeats. `source` is its list or folder, for messages."""

    source: Path
    ids: list[str]
    is_folder: bool = False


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

    def stated_sets(self) -> Iterator[tuple[str, str]]:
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

    def _register(self, folder: Folder, stem: str, stems: _IdsByStem) -> str:
        name = "/".join([*self.id_folder(folder), stem.strip()])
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
                raise DataError(f"{first} and {other} both label {name!r}, and differ; remove one")
        return first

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

        A folder of labels that fits better comes first, and no other adds to its inputs' labels.
        """
        by_folder: dict[Folder, list[Path]] = defaultdict(list)
        for path in label_files:
            by_folder[self.folder_of(path)].append(path)
        by_place = defaultdict(list)
        for folder in self._input_stems:
            by_place[place_of(folder)].append(folder)
        links = []
        for folder, paths in by_folder.items():
            # The labels in `day1` belong to the images in `day1`, if there is such a folder.
            nearby = by_place.get(place_of(folder)) if place_of(folder) else None
            links.append((*self._homes(folder, paths, nearby or list(self._input_stems)), folder))
        claimed: dict[str, tuple[int, ...]] = {}
        for fit, homes, folder in sorted(links, reverse=True):
            unpaired = []
            used_homes = set()
            for path in by_folder[folder]:
                names = _ids_by_stem(label_stems(path.stem), homes, self._input_stems)
                free = [name for name in names if claimed.get(name, fit) == fit]
                chosen = _plainest(free, path.stem)
                if len(chosen) == 1:
                    claimed[chosen[0]] = fit
                    self.labels.setdefault(chosen[0], []).append(path)
                    used_homes.add(self.folders[chosen[0]])
                elif not names:
                    unpaired.append(path)
            if homes and not used_homes:  # A second copy of the labels, or some other files.
                continue
            home = used_homes.pop() if len(used_homes) == 1 else shortened(folder, LABEL_WORDS)
            for path in unpaired:
                name = "/".join([*self.id_folder(home), path.stem.strip()])
                if name not in self.inputs:
                    self._register(home, path.stem, self._orphan_stems)
                    self.labels.setdefault(name, []).append(path)

    def _homes(
        self, folder: Folder, paths: list[Path], candidates: list[Folder]
    ) -> tuple[tuple[int, ...], list[Folder]]:
        """Return how well a folder of labels fits the folders of its inputs, and those folders.

        The same place fits best, then the most words in common, then a name such as `labels`.
        """
        stems = {stem: path for path in paths for stem in label_stems(path.stem)}
        words = set(re.findall(r"[^\W_]+", " ".join(place_of(folder))))
        is_named = named_for_labels(folder)
        # ICDAR's gt.zip is for the test images, whose names the training images repeat.
        claims = ("test",) if folder == ("gt.zip",) else folder
        fits = {}
        for home in candidates:
            shared = stems.keys() & self._input_stems[home].keys()
            same_place = place_of(home) == place_of(folder)
            if not shared or _in_other_sets(claims, home):
                continue
            samples = (stems[stem] for stem in sorted(shared)[:20])
            if same_place or is_named or any(map(self.is_label, samples)):
                shared_words = words.intersection(re.findall(r"[^\W_]+", " ".join(place_of(home))))
                likeness = len({*home} & {*folder}), not named_for_labels(home)
                fits[home] = same_place, len(shared_words), same_place or is_named, *likeness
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
        last = place_of(written)[-1:]
        same_name = [folder for folder in index if last and place_of(folder)[-1:] == last]
        near = self.folder_of(source) if source.is_relative_to(self.root) else ()
        fits = {}
        for folder in same_name or index:
            other_set = not same_name and _in_other_sets(last, folder)
            if other_set or index[folder].keys().isdisjoint(stems):
                continue
            fits[folder] = (
                shared_end(place_of(written), place_of(folder)),
                shared_end(place_of(written, IMAGE_WORDS), place_of(folder, IMAGE_WORDS)),
                shared_start(place_of(near), place_of(folder)),
                len({*near} & {*self.id_folder(folder)}),
                class_key(set_name) in map(class_key, folder),
                role_of(set_name) != "" and role_of(set_name) == folder_role(folder),
                place_of(written) == place_of(folder),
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
        for words in (IMAGE_WORDS, f"{IMAGE_WORDS}|{LABEL_WORDS}"):
            wanted = "/".join(["", *place_of(folder, words), ""])
            if wanted == "/" and named_for_labels(folder):
                break
            paths = {f: "/".join(["", *place_of(f, words), ""]) for f in {*self.folders.values()}}
            inside = {f for f, path in paths.items() if path.startswith(wanted)}
            inside |= {f for f, path in paths.items() if anywhere and wanted in path}
            if not inside.isdisjoint(self._input_stems):
                return sorted(name for name, its in self.folders.items() if its in inside)
        return []

    @cached_property
    def ids_by_role(self) -> dict[str, list[str]]:
        """The ids in `val` and `test` folders. All others are under `train`."""
        # A folder such as `train_data` that wraps all the others counts only if they say nothing.
        start = shared_start(*self._input_stems)
        if not any(folder_role(folder[start:]) for folder in self._input_stems):
            start = 0
        by_role: dict[str, list[str]] = {}
        for name, folder in sorted(self.folders.items()):
            role = folder_role(folder[start:])
            by_role.setdefault(role if role in ("val", "test") else "train", []).append(name)
        return by_role

    def find_set(self, name: str) -> Listing:
        """Open the path of a `.txt` list, or else a list, a folder or a role by its name."""
        path = self.lists.get(name.lower())
        if name.lower().endswith(".txt"):
            path = Path(name).expanduser()
            if not path.exists() and (self.root / path).exists():
                path = self.root / path
        if path:
            return Listing(path, self.read_list(path))
        ids = self.in_folder(Path(name).parts)
        if not ids and name.casefold() == self.root.resolve().name.casefold():
            ids = self.in_folder(())
        if self.inputs.keys().isdisjoint(ids):
            raise self.no_such_set(name, self.set_names())
        return Listing(self.root / name, ids, is_folder=True)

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


def read_list_entries(path: Path, stems: Set[str], ids: Container[str] = ()) -> list[str]:
    """Return the ids or paths in a list of samples that have these `stems`, as written."""
    spaced = any(" " in stem for stem in stems)
    rows: list[list[str]] = []
    for _, line in read_lines(path, MAX_LIST_BYTES):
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
