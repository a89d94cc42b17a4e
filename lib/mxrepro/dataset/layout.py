"""Finding the samples of a set in a user's folder, for all formats.

A format subclasses `Layout` to give its file endings and to tell its labels from other files.
`splits.py` decides which samples are for training and which for testing.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, ClassVar, NamedTuple

from mxrepro.config.yaml_text import parse_yaml
from mxrepro.dataset.file_index import FileIndex, IdsByStem, ids_by_stem, plainest
from mxrepro.dataset.file_stems import (
    stem_key,
    stems_of,
    without_ending,
)
from mxrepro.dataset.folder_names import (
    folder_key,
    in_other_sets,
    named_for_labels,
)
from mxrepro.dataset.path_words import (
    IMAGE_WORDS,
    KIND_WORDS,
    Folder,
    shared_end,
    shared_start,
)
from mxrepro.dataset.set_lists import INCOMPLETE_MARK, MAX_LIST_BYTES, read_list_entries
from mxrepro.dataset.splits import ROLES, folder_role, role_of
from mxrepro.errors import DataError
from mxrepro.utils.files import (
    MEGABYTE,
    read_bytes,
    read_lines,
)
from mxrepro.utils.names import class_key

logger = logging.getLogger(__name__)

MAX_YAML_BYTES = 16 * MEGABYTE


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


class Listing(NamedTuple):
    """A set's ids, with any repeats. `source` is its list or folder, for messages.

    `incomplete` has further ids of the set, which are left out since they lack a file.
    """

    source: Path
    ids: list[str]
    is_folder: bool = False
    incomplete: Sequence[str] = ()


class Layout(FileIndex):
    """The files of a folder, with the sets that its lists, folders and `data.yaml` define."""

    # Whether a set's name may be that of a list, and not only that of a folder.
    lists_have_names: ClassVar[bool] = True

    def sets_in_format_files(self) -> Iterator[tuple[str, str]]:
        """Yield the role and the name of each set that the format's own files define."""
        return iter(())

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
                stems = {position: stems_of(name) for position, name in names.items()}
                wanted = {stem for readings in stems.values() for stem in readings}
                best = self._best_folders(folder, wanted, index, source, set_name)
                for position, readings in stems.items():
                    found = ids_by_stem(readings, best, index)
                    found = plainest(found, without_ending(names[position]))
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
        self, written: Folder, stems: set[str], index: IdsByStem, source: Path, set_name: str
    ) -> list[Folder]:
        """Return the folders with some of `stems` that end most as `written` does.

        Of several, those nearest to the file `source` win, and then those named like its set.
        """
        last = folder_key(written)[-1:]
        same_name = [folder for folder in index if last and folder_key(folder)[-1:] == last]
        near = self.folder_of(source) if source.is_relative_to(self.root) else ()
        fits = {}
        for folder in same_name or index:
            other_set = not same_name and in_other_sets(last or near, folder)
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
        return not self._all_stems.isdisjoint(stems_of(path))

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


def _in_image_sets(path: Path) -> bool:
    return "/imagesets/" in path.as_posix().lower()
