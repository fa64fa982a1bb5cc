"""Finding the table among a file's rows: its header, and the titles and totals around it."""

import re
import warnings
from collections.abc import Iterable
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd

from flower_cl.data.tables.delimited import Line
from flower_cl.data.tables.formats import TableFormat
from flower_cl.errors import SetupError, listing

TOTALS = {"total", "totals", "total:", "grand total", "sum"}
MOST_TITLE_ROWS = 20


def tabulate(lines: Iterable[Line], path: Path, form: TableFormat) -> pd.DataFrame:
    """The cells under their names, indexed by their row numbers in the file."""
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
                f"{listing(names, most=4)}. Mend that row or, if there is text above the header "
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
    """A row of missing values has its separators. In a single column it is any blank line."""
    last = rows[-1][0] if rows else 0
    kept = [
        (number, [""] * width)
        for number, cells in empty
        if len(cells) >= width or (width == 1 and number < last)
    ]
    return sorted([*rows, *kept], key=itemgetter(0))


def _split_header(rows: list[Line], path: Path, form: TableFormat) -> tuple[list[str], list[Line]]:
    """The columns' names, and the rows of data."""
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
    """A spreadsheet may have a row of dashes under its header, and one of totals at its foot."""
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
    """As the names of years or pixels do."""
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
