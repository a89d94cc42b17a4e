"""Which files `predict` reads, and which it may write.

It replaces a file only if it wrote that file for the same input, and nobody has changed it since.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from mxrepro.core.pipeline import DRAWING, Pipeline
from mxrepro.errors import DataError
from mxrepro.utils.files import MEGABYTE, file_name, files_under, write_text

PREDICTIONS_FILE = "predictions.jsonl"
VIDEO = "{}_pred.mp4"
FRAMES = "{}_frames"
_LEDGER_FILE = ".predicted.jsonl"
_MAX_STEM_BYTES = 200  # With any pattern and a number, a name still fits any file system.
_UNFINISHED = "unfinished"


def _content_hash(path: Path) -> str:
    if not path.is_file():
        return "none"
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(MEGABYTE):
            digest.update(chunk)
    return digest.hexdigest()[:16]


class _Entry(NamedTuple):
    input_hash: str
    content_hash: str


class Ledger:
    """The list, kept in `out_dir`, of the files that `predict` wrote there earlier."""

    def __init__(self, out_dir: Path) -> None:
        self._out_dir = out_dir
        self._path = out_dir / _LEDGER_FILE
        self._entries: dict[str, _Entry] = {}
        if self._path.is_file():
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # A kill can leave a broken line.
                    name, input_hash, content_hash = json.loads(line)
                    self._entries[name] = _Entry(input_hash, content_hash)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def _input_hash(self, file: str) -> str:
        """The path is taken from `out_dir`, so that both may be moved together."""
        relative = os.path.relpath(os.path.realpath(file), self._out_dir.resolve()) if file else ""
        return hashlib.sha256(os.fsencode(relative)).hexdigest()[:16]

    def is_of_another_input(self, name: str, file: str) -> bool:
        return name in self and self._entries[name].input_hash != self._input_hash(file)

    def require_replaceable(self, name: str) -> None:
        path = self._out_dir / name
        if name not in self:
            reason = "is not an earlier prediction"
        elif self._entries[name].content_hash not in (_UNFINISHED, _content_hash(path)):
            reason = "was changed after it was predicted"
        else:
            return
        raise DataError(
            f"{path}: would be overwritten, and {reason}; move it, or choose another folder "
            "for --out"
        )

    def compact(self) -> None:
        """Write the list again, with one line for each file that still exists."""
        kept = (name for name in self._entries if (self._out_dir / name).exists())
        lines = (json.dumps([name, *self._entries[name]]) + "\n" for name in kept)
        write_text(self._path, "".join(lines))

    @contextmanager
    def writing(self, name: str, file: str = "") -> Iterator[Path]:
        """Give the path of a result of the input `file`, and note what is written there."""
        path = self._out_dir / name
        input_hash = self._input_hash(file)
        self._append(name, input_hash, _UNFINISHED)
        try:
            yield path
        finally:
            self._append(name, input_hash, _content_hash(path))

    def _append(self, *fields: str) -> None:
        with open(self._path, "a", encoding="utf-8") as ledger:
            ledger.write(json.dumps(fields) + "\n")


class Plan:
    """The `files` to predict, as they were given or found, and the `stems` of their results.

    Making one raises DataError if a user's file would be lost. It holds only names.
    """

    def __init__(self, inputs: Sequence[str], out_dir: Path, model: Pipeline) -> None:
        self._out_dir = out_dir.resolve()
        self._model = model
        self.ledger = Ledger(out_dir)
        self.files = [file for given in inputs for file in self._expand(given)]

        in_out_dir = [Path(file) for file in self.files if self._lies_in_out_dir(Path(file))]
        endings = {pattern.format("") for pattern in model.file_patterns()}
        if in_out_dir and not endings.isdisjoint(model.input_suffixes):
            raise DataError(f"{out_dir}: holds the inputs; choose another folder for --out")
        taken = {path.name.casefold() for path in in_out_dir}
        self.stems = [
            self._choose_stem(file, position, taken) for position, file in enumerate(self.files, 1)
        ]
        for name in self._existing([PREDICTIONS_FILE]):
            self.ledger.require_replaceable(name)

    def is_video(self, file: str) -> bool:
        return os.path.splitext(file)[1].lower() in self._model.video_suffixes

    def _lies_in_out_dir(self, path: Path) -> bool:
        return self._out_dir in (path.parent.resolve(), path.resolve().parent)

    def _is_result(self, path: Path) -> bool:
        path = path.parent.resolve() / path.name
        if not path.is_relative_to(self._out_dir):
            return False
        name = str(path.relative_to(self._out_dir))
        return name in self.ledger or name.endswith(DRAWING.format(""))

    def _expand(self, given: str) -> list[str]:
        """Return a file as it is, or the inputs below a folder."""
        if not os.path.isdir(given):
            return [given]
        suffixes = self._model.input_suffixes | self._model.video_suffixes
        files = [
            str(path)
            for path in files_under(Path(given))
            if path.suffix.lower() in suffixes and not self._is_result(path)
        ]
        if not files:
            listed = ", ".join(sorted(suffixes))
            raise DataError(f"{given}: holds no {self._model.input_kind} ({listed})")
        return files

    def _existing(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` that exist in the folder. A folder stands for its files."""
        found = []
        for name in names:
            path = self._out_dir / name
            if path.is_dir() and name.endswith(FRAMES.format("")):
                found += [str(file.relative_to(self._out_dir)) for file in files_under(path)]
            elif os.path.lexists(path):
                found.append(name)
        return found

    def _choose_stem(self, file: str, position: int, taken: set[str]) -> str:
        """Return the file's stem, numbered if another input has it. Add its names to `taken`."""
        patterns = [VIDEO, FRAMES] if self.is_video(file) else self._model.file_patterns()
        plain_stem = os.fsdecode(os.fsencode(file_name(Path(file).stem))[:_MAX_STEM_BYTES])
        stem = plain_stem
        for number in count(position):
            names = [pattern.format(stem) for pattern in patterns]
            existing = self._existing(names)
            free = taken.isdisjoint(name.casefold() for name in names)
            if free and not any(self.ledger.is_of_another_input(name, file) for name in existing):
                break
            stem = f"{plain_stem}-{number}"
        for name in existing:
            self.ledger.require_replaceable(name)
        taken.update(name.casefold() for name in names)
        return stem
