"""Reading the text files and tables that list the samples of a set."""

import csv
import re
from collections.abc import Container, Set
from pathlib import Path

from mxrepro.dataset.file_stems import (
    stem_key,
    stems_of,
    without_ending,
)
from mxrepro.errors import DataError
from mxrepro.utils.files import (
    MEGABYTE,
    read_lines,
)
from mxrepro.utils.image_file import IMAGE_SUFFIXES

MAX_LIST_BYTES = 256 * MEGABYTE
# In a list, this starts the line of a sample that is left out for as long as it lacks a file.
INCOMPLETE_MARK = "# incomplete: "
_LIST_TITLE = re.compile(r'(?i)"?((image|file)[ _]?(id|name|path)?|id|name|path)s?"?([,;\t]|$| \D)')
_FILE_COLUMN = re.compile(r"(?i)(image|img|file)[ _]?(id|name|path)?|path")


def _list_columns(line: str, stems: Set[str], spaced: bool) -> list[str]:
    """Split a list's line into its first path, which may hold spaces, and the further fields."""
    if not stems.isdisjoint(stems_of(line)) and not re.search(r"\.\w{3,4}[\s,;]", line):
        return [line]
    for gap in [*re.finditer(r"[\s,;]|$", line[:1024])][:: -1 if spaced else 1]:
        first = line[: gap.start()].strip().strip("\"'[]")
        rest = line[gap.start() :]
        # Among ids with spaces, a missing "IMG (3)" must not pass for "IMG".
        is_whole = not spaced or gap[0] != " " or re.fullmatch(r"[-+.\d\s]+", rest)
        if (is_whole or without_ending(first) != first) and not stems.isdisjoint(stems_of(first)):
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
    further = [stems_of(field)[1] for row in rows for field in row[1:]]
    firsts = {stems_of(row[0])[1] for row in rows} if further else set()
    if len({*further} & stems - firsts) > len(further) / 2:
        return [field for row in rows for field in row]
    return [row[0] for row in rows]
