"""Cutting a text file into cells, at a separator that the file itself shows."""

import csv
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import dropwhile, islice, tee
from pathlib import Path
from typing import Any, TypeAlias

from flower_cl.data.tables.formats import TableFormat
from flower_cl.errors import SetupError

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\N{INFORMATION SEPARATOR ONE}"
"""A character that nobody types, with which each line is one cell."""
SAMPLE_LINES = 100
LONGEST_CATEGORY = 100
LONGEST_CELL = 2**31 - 1
TABLE_SHARE = 0.8
"""Under a title, a table has at least this share of rows as wide as its header."""

Line: TypeAlias = tuple[int, list[Any]]
"""A row's number in the file, and its cells."""


def text_lines(path: Path, form: TableFormat) -> Iterator[Line]:
    """Each row's cells, without their padding."""
    with path.open(encoding=form.encoding, newline="") as file:
        sample = list(islice(file, form.skip_rows, form.skip_rows + SAMPLE_LINES))
        if any("\0" in line for line in sample):
            raise UnicodeError("it holds zero bytes")
        file.seek(0)
        number = 1
        stated = stated_separator(file.readline())
        if stated is None:
            file.seek(0)
        else:
            number += 1
        to_cut, as_typed = tee(file)
        lines_cut = 0
        try:
            separator = form.separator or stated or _separator(sample, form)
            reader = cut_lines(to_cut, separator)
            for row in reader:
                lines = list(islice(as_typed, reader.line_num - lines_cut))
                lines_cut = reader.line_num
                if len(lines) > 1 and _swallowed_rows(row, "".join(lines), separator):
                    raise csv.Error("a quote is never closed")
                yield number, [_shared(cell.strip()) for cell in row]
                number += len(lines)
        except csv.Error as error:
            raise SetupError(f"{path}, row {number}: {error}. Check its quotes.") from error


def cut_lines(lines: Iterable[str], separator: str) -> Any:
    """A ``csv.reader`` for cells of any length. Python's own limit is 128 kB, and is global."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _shared(cell: str) -> str:
    """Interned, a category in a million cells is stored once. Python 3.12 would never free it."""
    return sys.intern(cell) if len(cell) <= LONGEST_CATEGORY else cell


def stated_separator(first_line: str) -> str | None:
    """What a first line such as ``sep=;`` says, as Excel reads it."""
    found = re.fullmatch(r"sep=(.)", first_line.rstrip("\r\n"))
    return found[1] if found else None


def _swallowed_rows(row: list[str], typed: str, separator: str) -> bool:
    """Whether a row runs over several lines only because of a stray quote."""
    if len(row) == 1:
        unescaped = typed.strip().replace('""', "")
        return unescaped.count('"') != 2 or not unescaped.endswith('"')
    rest = row[-1].splitlines()[1:]
    look_like_rows = [line.count(separator) == len(row) - 1 for line in rest]
    return bool(rest) and all(look_like_rows)


def _separator(lines: list[str], form: TableFormat) -> str:
    """The separator that cuts the most lines into the same number of cells."""

    def evidence(separator: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in _rows(lines, separator) if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    best = max(SEPARATORS, key=evidence)
    if _is_one_column(_rows(lines, best), form):
        return NO_SEPARATOR
    return best


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    return [row for row in cut_lines(lines, separator) if "".join(row).strip()]


def _is_one_column(rows: list[list[str]], form: TableFormat) -> bool:
    """Whether the separator, if there is any, only occurs inside sentences."""
    if form.names and len(form.names) > 1:
        return False
    uncut = sum(len(row) == 1 for row in rows)
    if form.header is False or (form.names and not form.header):
        return uncut * 2 > len(rows)
    if not rows or len(rows[0]) > 1:
        return False
    return not _is_table(list(dropwhile(lambda row: len(row) == 1, rows)))


def _is_table(rows: list[list[str]]) -> bool:
    """Whether the rows below a line of one cell are a header and its data, under a title."""
    if len(rows) < 2:
        return False
    header = rows[0]
    if all(row[-1].rstrip().endswith(("!", ".", "?")) for row in rows):
        return False  # every line ends as a sentence does
    as_wide = sum(len(row) >= len(header) for row in rows)
    return as_wide >= TABLE_SHARE * len(rows)
