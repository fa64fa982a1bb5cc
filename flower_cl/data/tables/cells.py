"""Reading the cells of a CSV, TSV, Parquet or xlsx file. `columns` gives them their types."""

import csv
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import pandas as pd
from pydantic import Field

from flower_cl.base.limits import MAX_FILE_BYTES
from flower_cl.base.settings import Natural, Section
from flower_cl.errors import SetupError, listing, require

SEPARATORS = ",;\t|"
TOTALS = {"total", "totals", "total:", "grand total", "sum"}
Line: TypeAlias = tuple[int, list[Any]]
"""A row's number in the file, and its cells."""


class TableFormat(Section):
    """How a table was saved, where the file alone can't tell."""

    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    encoding: str = "utf-8-sig"
    skip_rows: Natural = 0
    header: bool | None = None
    names: list[str] | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] = "."
    thousands: Literal[",", ".", " ", "'"] | None = None
    missing: list[str] = Field(default_factory=list)
    text: list[str] = Field(default_factory=list)
    dayfirst: bool | None = None


PLAIN = TableFormat()


def check_file(path: Path) -> None:
    if not path.is_file():
        raise SetupError(f"{path}: there is no such file.")
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise SetupError(f"{path}: {size:,} bytes is past the limit of {MAX_FILE_BYTES:,}.")


def read_cells(path: Path, form: TableFormat = PLAIN) -> pd.DataFrame:
    """A file's cells without their padding, indexed by their row numbers in the file."""
    check_file(path)
    match path.suffix.lower():
        case ".parquet" | ".pq":
            return _read_parquet(path)
        case ".xlsx" | ".xlsm":
            return _tabulate(_sheet_lines(path, form), path, form)
        case ".xls" | ".ods" | ".numbers" | ".json" | ".zip" | ".gz":
            raise SetupError(f"{path}: save it as CSV, TSV, Parquet or xlsx.")
    try:
        return _tabulate(_text_lines(path, form), path, form)
    except UnicodeError as error:
        raise SetupError(
            f"{path} is not {form.encoding.removesuffix('-sig')} text ({error}). Save it as UTF-8, "
            'or set encoding = "cp1252" (Windows), "utf-16" or whichever it is.'
        ) from error
    except LookupError as error:
        raise SetupError(f"{path}: {error}.") from error


def _read_parquet(path: Path) -> pd.DataFrame:
    require("tables", f"Reading {path.name}", "pyarrow")
    try:
        table = pd.read_parquet(path)
    except (OSError, ValueError) as error:
        raise SetupError(f"{path} can't be read as Parquet: {error}") from error
    table = table.reset_index(drop=table.index.names == [None])
    table.index += 1
    return table.rename(columns=lambda name: str(name).strip())


def _sheet_lines(path: Path, form: TableFormat) -> Iterator[Line]:
    require("tables", f"Reading {path.name}", "openpyxl")
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    except Exception as error:  # openpyxl has no one exception for a bad file
        raise SetupError(f"{path} can't be read as xlsx: {error}") from error
    filled = [name for name, sheet in sheets.items() if not sheet.empty] or list(sheets)[:1]
    chosen = form.sheet or (filled[0] if len(filled) == 1 else None)
    if chosen is None or chosen not in sheets:
        raise SetupError(f'{path} has the sheets {listing(filled)}. Choose one: sheet = "...".')
    for number, row in enumerate(sheets[chosen].fillna("").to_numpy().tolist(), start=1):
        yield number, [cell.strip() if isinstance(cell, str) else cell for cell in row]


def _text_lines(path: Path, form: TableFormat) -> Iterator[Line]:
    with path.open(encoding=form.encoding, newline="") as file:
        start = list(islice(file, form.skip_rows, form.skip_rows + 100))
        if any("\0" in line for line in start):
            raise UnicodeError("it holds zero bytes")
        file.seek(0)
        separator = form.separator or _separator(start)
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        number = 1
        try:
            for row in reader:
                if reader.line_num > number and _swallowed_rows(row, separator):
                    raise csv.Error("a quote is never closed")
                # Interned, a category that fills a million cells is stored once.
                yield number, [sys.intern(cell.strip()) for cell in row]
                number = reader.line_num + 1
        except csv.Error as error:
            raise SetupError(f"{path}, row {number}: {error}. Check its quotes.") from error


def _swallowed_rows(row: list[str], separator: str) -> bool:
    """Whether the last cell ran on through lines that look like whole rows."""
    rest = row[-1].splitlines()[1:]
    return len(row) > 1 and bool(rest) and all(x.count(separator) == len(row) - 1 for x in rest)


def _separator(lines: list[str]) -> str:
    """The separator that cuts the most lines into the same number of cells."""

    def evidence(separator: str) -> tuple[int, int]:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    return max(SEPARATORS, key=evidence)


def _tabulate(lines: Iterable[Line], path: Path, form: TableFormat) -> pd.DataFrame:
    rows = [line for line in lines if line[0] > form.skip_rows and _filled(line[1])]
    if not rows:
        raise SetupError(f"{path} is empty.")
    if form.header is False or (form.names and not form.header):
        names = form.names or [f"column_{i}" for i in range(1, len(rows[0][1]) + 1)]
    else:
        rows = _without_title(rows, path)
        number, cells = rows.pop(0)
        names = form.names or [str(cell) for cell in cells]
        if form.header is None:
            _check_header(names, f"{path}, row {number}")
    _leave_out_margins(rows, path)
    while not names[-1] and not any(_filled(cells[len(names) - 1 :]) for _, cells in rows):
        names = names[:-1]
    width = len(names)
    for number, cells in rows:
        if len(cells) < width or _filled(cells[width:]):
            raise SetupError(
                f"{path}, row {number} has {len(cells)} cells, but the columns are {width}: "
                f"{listing(names, most=4)}. Mend that row or, if there is text above the header "
                "or another separator, set skip_rows or separator."
            )
        del cells[width:]
    table = pd.DataFrame(
        [cells for _, cells in rows], [number for number, _ in rows], names, dtype=object
    )
    return _named_columns(table, path)


def _filled(cells: list[Any]) -> int:
    return len(cells) - cells.count("")


def _without_title(rows: list[Line], path: Path) -> list[Line]:
    """Leave out lines of one cell above a wider table."""
    first = next((i for i, (_, cells) in enumerate(rows[:20]) if _filled(cells) > 1), 0)
    if first == 0 or (len(above := rows[first - 1][1]) == 2 and above[0] == ""):
        return rows  # an unnamed index and one column: that is the header itself
    warnings.warn(f"{path}: took row {rows[first][0]} as the header, below a title.", stacklevel=2)
    return rows[first:]


def _leave_out_margins(rows: list[Line], path: Path) -> None:
    """A spreadsheet may have a row of dashes under its header, and one of totals at its foot."""
    if rows and len(rows[0][1]) > 1 and all(cell in ("", "-") for cell in rows[0][1]):
        del rows[0]
    last = rows[-1][1][0] if len(rows) > 1 else None
    if str(last).casefold() in TOTALS and all(cells[0] != last for _, cells in rows[:-1]):
        warnings.warn(f"{path}: left out row {rows.pop()[0]}, which holds totals.", stacklevel=2)


def _check_header(names: list[str], where: str) -> None:
    numbers = [name for name in names if re.fullmatch(r"[-+]?\d+([.,]\d+)?", name)]
    counting = all(name.isdigit() for name in numbers) and all(
        int(a) < int(b) for a, b in pairwise(numbers)
    )
    if numbers and not (counting and len(numbers) > 1):
        raise SetupError(
            f"{where} holds {listing(numbers, most=3)}, so it looks like data and not a header. "
            "Set header = false, or header = true if these are names, or skip_rows for a title."
        )


def _named_columns(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    for position, name in enumerate(table.columns):
        if name or not (table.iloc[:, position] != "").any():
            continue
        if position > 0:
            raise SetupError(
                f"{path}: column {position + 1} has no name. Name it or, if there is text above "
                "the header, set skip_rows."
            )
        warnings.warn(f"{path}: left out the first column, which has no name.", stacklevel=2)
    table = table.loc[:, table.columns != ""]
    if len(twice := table.columns[table.columns.duplicated()]):
        raise SetupError(
            f"{path}: more than one column is called {listing(twice.unique())}. "
            "Rename them or, if the file has no header, set header = false."
        )
    return table
