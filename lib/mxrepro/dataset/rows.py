"""Text files of labels or results, in a folder or a zip, and the one parser of their rows."""

import csv
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mxrepro.dataset.file_stems import stem_key, without_ending
from mxrepro.errors import DataError
from mxrepro.utils.files import MEGABYTE, files_under, open_regular, read_bytes, text_lines

MAX_FILE_BYTES = 16 * MEGABYTE
MAX_ZIP_BYTES = 1024 * MEGABYTE
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
# What programs and spreadsheets write in place of a number.
_NO_NUMBER = re.compile(r"(?i)none|null|nan|-?inf|undefined|#(ref|value|div/0|num|name|n/a|#+)\W?")
_COLUMN_WORD = re.compile(r"(?i)(?<![a-z])(c?[xy](min|max|c)?|[wh]|width|height|alpha)(?![a-z])")
_TOTAL = re.compile(r'(?i)"?(grand )?(totals?|sum)\b')


class Row(NamedTuple):
    """`where` is the file and the line, for messages."""

    where: str
    text: str

    def unreadable(self, advice: str) -> DataError:
        if self.text.startswith("version https://git-lfs"):
            advice = "the file is a Git LFS pointer, so run `git lfs pull`"
        elif re.search(r'"\d+,\d{3}"|;\d+\.\d{3}(;|$)', self.text):
            advice += ", with no thousands marks"
        return DataError(f"{self.where}: cannot read {self.text!r:.80}; {advice}")


class TextFile(NamedTuple):
    """`source` is for messages: a path, or a zip's path and the member's."""

    source: str
    stem: str
    content: bytes

    @classmethod
    def read(cls, path: Path, limit: int = MAX_FILE_BYTES) -> "TextFile":
        return cls(str(path), path.stem, read_bytes(path, limit))

    def lines(self) -> Iterator[tuple[int, str]]:
        return text_lines(self.content, self.source)

    def rows(self, check_header: Callable[[Row], None] | None = None) -> Iterator[Row]:
        """Yield the lines but for # comments, titles above the rows and a total below them.

        A file of titles alone yields its first line, so that it is refused and is not taken for
        an image with no objects. A header that names the columns may stand alone.
        """
        first_title = None
        previous = None
        has_header = False
        for number, line in self.lines():
            row = Row(f"{self.source}, line {number}", line)
            if previous is None and is_title(line):
                if len(_COLUMN_WORD.findall(line[:1000])) >= 3:
                    has_header = True
                    if check_header:
                        check_header(row)
                elif not _is_comment(line):
                    first_title = first_title or row
            elif not _is_comment(line):
                if previous:
                    yield previous
                previous = row
        if previous and not _TOTAL.match(previous.text):
            yield previous
        if first_title and not (previous or has_header):
            yield first_title


def _is_comment(line: str) -> bool:
    if not line.startswith("#"):
        return False
    first, *others = re.split(r"[,;\t]", line[:1000])
    return not (_NO_NUMBER.fullmatch(first) and others)


def is_title(line: str) -> bool:
    """Tell a title or a header from a row, which may be a broken one."""
    fields = re.findall(r'[^\s,;"]+', line[:1000])
    if not fields or _NUMBER.fullmatch(fields[0]) or re.search(r"[\x00-\x08\x0e-\x1f]", line):
        return False
    if any(map(_NO_NUMBER.fullmatch, fields)):
        return False
    return sum(bool(re.match(r"[-+(\[]*\.?\d", field)) for field in fields) < 3


def split_fields(line: str) -> list[str]:
    """Split a row of words and numbers at its spaces, tabs, semicolons or commas.

    Beside another separator, a comma between digits is a decimal comma.
    """
    if "," not in line and ";" not in line and '"' not in line:
        return line.split()
    if ";" in line or "\t" in line or re.search(r'[\d"] +[-\d"]', line):
        fields = re.split(r'(?:[;\s"]|,(?=\s|$))+', line)
    else:
        fields = next(csv.reader([line[: csv.field_size_limit()]], skipinitialspace=True))
    return [field.strip() for field in fields if field.strip()]


def split_off_text(
    line: str, count: int, text_first: bool = False
) -> tuple[list[str], str, str | None] | None:
    """Split a row of `count` numbers and one free text, which may hold any separator.

    Return the numbers as written, the text, and the separator, which is None for spaces.
    """
    for separator in (None, ";", ",") if text_first else (",", ";", "\t", None):
        if text_first:
            text, *fields = line.rstrip(",;").rsplit(separator, count)
        else:
            fields = line.split(separator, count)
            text = fields.pop() if len(fields) > count else ""
        if any(field.count('"') == 1 for field in fields):  # A split within "1,093".
            continue
        numbers = [field.strip().strip('"') for field in fields]
        if len(numbers) == count and all(map(_NUMBER.fullmatch, numbers)):
            return numbers, text.strip(), separator
    return None


def to_numbers(fields: list[str]) -> list[float]:
    """Return the fields as numbers, or nothing unless all of them are finite numbers."""
    # Among numbers with a decimal point, 1,040 has a thousands mark, and the other way round.
    joined = "".join(fields)
    if "," in joined and "." in joined and any(map(THOUSANDS.fullmatch, fields)):
        return []
    try:
        values = [float(field.replace(",", ".")) for field in fields]
    except ValueError:
        return []
    return values if all(abs(value) < 1e15 for value in values) else []


def files_by_stem(place: Path, prefix: str = "") -> dict[str, TextFile]:
    """Return the labels or results in a folder or a zip, by the stem of the image they are for."""
    files: dict[str, TextFile] = {}
    for file in text_files(place):
        name = re.sub(f"(?i)^{prefix}", "", file.stem)
        if name == file.stem and _is_notes(file):
            continue
        first = files.setdefault(stem_key(without_ending(name)), file)
        if first is not file:
            raise DataError(
                f"{first.source} and {file.source} are both for the image {name!r}; give the "
                "files of one set only"
            )
    if not files:
        raise DataError(f"{place}: holds no {prefix}*.txt file; give the zip or folder of them")
    return files


def _is_notes(file: TextFile) -> bool:
    """Tell a read-me or a list of names from a file of rows, which may be empty or broken."""
    if re.search(r"\d", file.stem) or file.content.startswith(b"version https://git-lfs"):
        return False
    lines = [line for _, line in file.lines()]
    return bool(lines) and all(map(is_title, lines))


def text_files(place: Path) -> Iterator[TextFile]:
    """Yield each `.txt` file at any depth of a folder or a zip, but for hidden ones."""
    if place.is_dir():
        yield from (TextFile.read(p) for p in files_under(place) if p.suffix.lower() == ".txt")
        return
    try:
        with open_regular(place) as file, zipfile.ZipFile(file) as archive:
            yield from _members(archive, place)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as cause:
        raise DataError(
            f"{place}: not a zip that can be read ({cause}); zip it again, or give a folder"
        ) from cause


def _members(archive: zipfile.ZipFile, place: Path) -> Iterator[TextFile]:
    if sum(member.file_size for member in archive.infolist()) > MAX_ZIP_BYTES:
        raise DataError(f"{place}: unpacks to more than {MAX_ZIP_BYTES // MEGABYTE} MB; unpack it")
    for member in sorted(archive.infolist(), key=lambda member: member.filename):
        name = PurePosixPath(member.filename.replace("\\", "/"))
        if name.suffix.lower() != ".txt" or name.name[0] == "." or "__MACOSX" in name.parts:
            continue
        if member.file_size > MAX_FILE_BYTES:
            limit = MAX_FILE_BYTES // MEGABYTE
            raise DataError(f"{place}/{name}: larger than the limit of {limit} MB; check the zip")
        yield TextFile(f"{place}/{name}", name.stem, archive.read(member))
