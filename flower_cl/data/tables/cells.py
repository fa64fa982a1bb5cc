"""Reads the untyped cells of a CSV, TSV, Parquet or xlsx file, and finds the table among them.

Text is cut by ``csv.reader``, and not by ``pandas.read_csv``. That one's C parser silently pads a
row that is too short, and its Python parser refuses a space after a closing quote.
"""

import csv
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import dropwhile, islice, pairwise, tee
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from flower_cl.data.tables.formats import PLAIN, TableFormat
from flower_cl.data.tables.reader import (
    as_text,
)
from flower_cl.errors import SetupError, listing, require
from flower_cl.storage.files import check_file

TOTALS = {"total", "totals", "total:", "grand total", "sum"}
MOST_TITLE_ROWS = 20
PARQUET = (".parquet", ".pq")
XLSX = (".xlsx", ".xlsm")
UNREAD = (".xls", ".ods", ".numbers", ".json", ".zip", ".gz")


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


def check_table_file(path: Path) -> None:
    """Apply ``check_file``, and also refuse a file format that can't be read."""
    check_file(path)
    if path.suffix.lower() in UNREAD:
        raise SetupError(f"{path}: save it as CSV, TSV, Parquet or xlsx.")


def chosen_sheet(is_filled: Mapping[str, bool], path: Path, form: TableFormat) -> str:
    """Choose the sheet that ``form`` names, or else the only one that has cells."""
    filled = [name for name in is_filled if is_filled[name]] or list(is_filled)[:1]
    chosen = form.sheet
    if not chosen and len(filled) == 1:
        chosen = filled[0]
    if chosen is None or chosen not in is_filled:
        raise SetupError(f'{path} has the sheets {listing(filled)}. Choose one: sheet = "...".')
    return chosen


def read_cells(
    path: Path,
    form: TableFormat = PLAIN,
    *,
    sift: Callable[[Iterator[Line]], Iterator[Line]] = iter,
    only: list[str] | None = None,
) -> pd.DataFrame:
    """Read a file's cells without their padding, indexed by their row numbers in the file.

    To save memory, ``sift`` may change lines as they are read, and ``only`` choose Parquet columns.
    """
    check_table_file(path)
    if path.suffix.lower() in PARQUET:
        return _read_parquet(path, only)
    if path.suffix.lower() in XLSX:
        return tabulate(sift(_sheet_lines(path, form)), path, form)
    try:
        return tabulate(sift(text_lines(path, form)), path, form)
    except UnicodeError as error:
        raise SetupError(
            f"{path} is not {form.encoding.removesuffix('-sig')} text ({error}). Save it as UTF-8, "
            'or set encoding = "cp1252" (Windows), "utf-16" or whichever it is.'
        ) from error
    except LookupError as error:
        raise SetupError(f"{path}: {error}.") from error


def _read_parquet(path: Path, only: list[str] | None) -> pd.DataFrame:
    require("tables", f"Reading {path.name}", "pyarrow")
    try:
        table = pd.read_parquet(path, columns=only)
    except (OSError, ValueError) as error:
        raise SetupError(f"{path} can't be read as Parquet: {error}") from error
    index_has_no_name = table.index.names == [None]
    table = table.reset_index(drop=index_has_no_name)
    table.index += 1
    return table.rename(columns=lambda name: str(name).strip())


def _sheet_lines(path: Path, form: TableFormat) -> Iterator[Line]:
    require("tables", f"Reading {path.name}", "openpyxl")
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    except Exception as error:  # openpyxl has no one exception for a bad file
        raise SetupError(f"{path} can't be read as xlsx: {error}") from error
    chosen = chosen_sheet({name: not sheet.empty for name, sheet in sheets.items()}, path, form)
    for number, row in enumerate(sheets[chosen].fillna("").to_numpy().tolist(), start=1):
        yield number, [cell.strip() if isinstance(cell, str) else cell for cell in row]


def text_of(cell: Any) -> str | None:
    """Write a cell as it would be typed, or give None if it is missing or has no such form.

    >>> text_of(7.0), text_of(float("nan")), text_of(10**5000)
    ('7', None, None)
    """
    if isinstance(cell, str):
        return cell.strip()
    try:
        if pd.api.types.is_scalar(cell) and pd.isna(cell):
            return None
        return as_text(cell.item() if isinstance(cell, np.floating) else cell)
    except (ValueError, ArithmeticError, NotImplementedError):
        return None


# Cutting a text file into cells


def text_lines(path: Path, form: TableFormat) -> Iterator[Line]:
    """Cut a text file into rows of cells without their padding, one row at a time."""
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
    """Make a ``csv.reader`` for cells of any length. Python's global limit is 128 kB."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _shared(cell: str) -> str:
    """Intern a short text, so that a category in a million cells is stored once.

    Long texts are left alone, since Python 3.12 never frees an interned one.
    """
    return sys.intern(cell) if len(cell) <= LONGEST_CATEGORY else cell


def stated_separator(first_line: str) -> str | None:
    """Find the separator that a first line such as ``sep=;`` states, as Excel does."""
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
    """Find the separator that cuts the most lines into the same number of cells."""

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


# Finding the header, and the titles and totals around the table


def tabulate(lines: Iterable[Line], path: Path, form: TableFormat) -> pd.DataFrame:
    """Put the cells under their columns' names, indexed by their row numbers in the file."""
    rows: list[Line] = []
    empty: list[Line] = []
    for line in lines:
        if line[0] > form.skip_rows:
            (rows if _filled(line[1]) else empty).append(line)
    if not rows:
        raise SetupError(f"{path} is empty.")
    names, data = _split_header(rows, path, form)
    header_at = rows[-len(data) - 1][0] if len(data) < len(rows) else 0
    rows = _without_margins(data, path, dashes=not form.keeps_empty_rows)
    while not names[-1] and not any(_filled(cells[len(names) - 1 :]) for _, cells in rows):
        names = names[:-1]  # a separator at each line's end
    width = len(names)
    for number, cells in rows:
        if len(cells) < width or _filled(cells[width:]):
            raise SetupError(
                f"{path}, row {number} has {len(cells)} cells, but the columns are {width}: "
                f"{listing(names, most=4)}. Correct that row or, if there is text above the header "
                "or another separator, set skip_rows or separator."
            )
        del cells[width:]
    if form.keeps_empty_rows:
        rows = _with_empty_rows(rows, [line for line in empty if line[0] > header_at], width)
    numbers = [number for number, _ in rows]
    table = pd.DataFrame([cells for _, cells in rows], numbers, names, dtype=object)
    return _named_columns(table, path)


def _filled(cells: list[Any]) -> int:
    return len(cells) - cells.count("")


def _with_empty_rows(rows: list[Line], empty: list[Line], width: int) -> list[Line]:
    """Put back the rows of missing values: separators only or, in one column, a blank line."""
    last = rows[-1][0] if rows else 0
    kept = [
        (number, [""] * width)
        for number, cells in empty
        if len(cells) >= width or (width == 1 and number < last)
    ]
    return sorted([*rows, *kept], key=itemgetter(0))


def _split_header(rows: list[Line], path: Path, form: TableFormat) -> tuple[list[str], list[Line]]:
    """Split the rows into the columns' names and the data."""
    if form.names and not form.header:
        return form.names, rows
    if form.header is False:
        _, first = rows[0]
        return [f"column_{number}" for number in range(1, len(first) + 1)], rows
    (number, header), *data = _without_title(rows, path)
    names = form.names or [str(cell) for cell in header]
    if form.header is None:
        _check_header(names, f"{path}, row {number}")
    return names, data


def _without_title(rows: list[Line], path: Path) -> list[Line]:
    """Leave out lines of one cell above a wider table."""
    wide = [place for place, (_, cells) in enumerate(rows[:MOST_TITLE_ROWS]) if _filled(cells) > 1]
    if not wide or wide[0] == 0:
        return rows
    first = wide[0]
    _, above = rows[first - 1]
    if len(above) == 2 and above[0] == "":
        return rows  # an unnamed index and one column: that is the header itself
    number, _ = rows[first]
    warnings.warn(f"{path}: took row {number} as the header, below a title.", stacklevel=2)
    return rows[first:]


def _without_margins(rows: list[Line], path: Path, *, dashes: bool) -> list[Line]:
    """Leave out a spreadsheet's row of dashes under the header, and its last row of totals."""
    if rows and dashes:
        _, top = rows[0]
        if len(top) > 1 and all(cell in ("", "-") for cell in top):
            rows = rows[1:]
    if len(rows) < 2:
        return rows
    number, foot = rows[-1]
    says_total = str(foot[0]).casefold() in TOTALS
    if says_total and all(cells[0] != foot[0] for _, cells in rows[:-1]):
        warnings.warn(f"{path}: left out row {number}, which holds totals.", stacklevel=2)
        return rows[:-1]
    return rows


def _check_header(names: list[str], where: str) -> None:
    numbers = [name for name in names if re.fullmatch(r"[-+]?\d+([.,]\d+)?", name)]
    if numbers and not _count_up(numbers):
        raise SetupError(
            f"{where} holds {listing(numbers, most=3)}, so it looks like data and not a header. "
            "Set header = false, or header = true if these are names, or skip_rows for a title."
        )


def _count_up(numbers: list[str]) -> bool:
    """Whether these are rising whole numbers, as the names of years or pixels are."""
    if len(numbers) < 2 or not all(number.isdigit() for number in numbers):
        return False
    return all(int(earlier) < int(later) for earlier, later in pairwise(numbers))


def _named_columns(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    for position, name in enumerate(table.columns):
        if name or (table.iloc[:, position] == "").all():
            continue
        if position > 0:
            raise SetupError(
                f"{path}: column {position + 1} has no name. Name it or, if there is text above "
                "the header, set skip_rows."
            )
        warnings.warn(f"{path}: left out the first column, which has no name.", stacklevel=2)
    table = table.loc[:, table.columns != ""]
    check_distinct(table.columns, path)
    return table


def check_distinct(names: "pd.Index[str]", path: Path) -> None:
    """Refuse a header that has a name twice."""
    repeated = names[names.duplicated()]
    if len(repeated):
        raise SetupError(
            f"{path}: more than one column is called {listing(repeated.unique())}. "
            "Rename them or, if the file has no header, set header = false."
        )
