"""Reads a site's file for private sharing, in which no row may affect another or raise an error.

The noise of private sharing hides the effect of one row only. The ordinary reader finds a file's
separator, header and totals from its rows, and refuses a file with a bad row. Here the settings,
the pool and the header alone decide. In a text file a row is one line, since a quote that may span
lines would let one row swallow the next.

Each cell is parsed by itself too, and one that doesn't fit becomes a missing value. pandas can't
promise that: it infers one time resolution for a column, and its hash tables take 1 for True and
cut a text off at a zero byte.
"""

import codecs
import csv
import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.data.rows import Table
from flower_cl.data.tables.cells import (
    MOST_TITLE_ROWS,
    PARQUET,
    SEPARATORS,
    XLSX,
    check_distinct,
    check_table_file,
    chosen_sheet,
    cut_lines,
    stated_separator,
    text_of,
)
from flower_cl.data.tables.files import (
    Roles,
    TableFile,
    keeps_spelling,
    no_label_markers,
    set_apart,
    target_in,
)
from flower_cl.data.tables.formats import TableFormat
from flower_cl.data.tables.labelling import labels_by_cell
from flower_cl.data.tables.reader import (
    USUAL,
    Cells,
    Column,
    Markers,
    Notation,
    Schema,
    bare_numbers,
    find_column,
    name_key,
    parse_date,
    parse_number,
    select,
)
from flower_cl.errors import SetupError, listing, require

SHOWN_LETTERS = 60


Record: TypeAlias = tuple[int, Any]
"""A row's number in the file, and its line of text or its cells."""
Cutter: TypeAlias = Callable[[Any], list[Any] | None]
"""Gives a record's cells, or None if it can't be cut that way."""


@dataclass(frozen=True)
class ByRow(TableFile):
    """A table file whose cells get their types one by one."""

    def rows(self, schema: Schema | None) -> Table:
        """Read the cells as the pool's schema says. Only an absent column is an error."""
        assert schema is not None
        cells = select(self.cells, schema, self.path).reset_index(drop=True)
        typed = {
            name: with_missing_for_misfits(cells[name], column, self.path, self.form.notation)
            for name, column in schema.items()
        }
        return Table.from_file(pd.DataFrame(typed, cells.index), schema)

    def for_a_party(self, schema: Schema) -> Table:
        """Read the cells without noting ambiguous codes, since no row may stop a private run."""
        return self.rows(schema)


def read_by_row(
    path: Path, form: TableFormat, roles: Roles, pool_names: Iterable[Hashable], *, labeled: bool
) -> ByRow:
    """Read a CSV, TSV, Parquet or xlsx file row by row. It may be left with no rows."""
    check_table_file(path)
    if labeled and not isinstance(roles.target, str | None):
        raise SetupError(
            f"{path}: private sharing, and a privacy budget, take one class a row. The target has "
            "several labels or numbers, or an event and a time."
        )
    known = {name_key(name) for name in (*pool_names, roles.target, roles.id, *roles.drop) if name}
    suffix = path.suffix.lower()
    if suffix in PARQUET:
        table = _parquet_cells(path)
    else:
        records, cutters = (_sheet_records if suffix in XLSX else _text_records)(path, form)
        names, cutters = _header(records, cutters, path, form, known, least=2 if labeled else 1)
        table = _tabulated(records, cutters, names, path, is_padded=suffix not in XLSX)
    check_distinct(table.columns, path)

    labels = None
    if labeled:
        target = target_in(table, roles, path)
        markers = no_label_markers(form, roles.classes)
        texts = [text_of(cell) or "" for cell in table[target].tolist()]
        has_label = np.array([text.casefold() not in markers for text in texts], bool)
        warn_of_rows(path, table.index[~has_label].tolist(), "left out, with no label.")
        table = table[has_label]
        as_typed = keeps_spelling(target, form, roles)
        labels = labels_by_cell(np.array(texts, object)[has_label], as_typed=as_typed)
    if roles.id and (ids := find_column(table, roles.id)) is not None:
        table = table.drop(columns=[ids])  # which no private run uses
    file = set_apart(table, path, form, replace(roles, id=None), labeled=False)
    return ByRow(path, form, file.cells, labels, None, file.apart)


def _header(
    records: Iterator[Record],
    cutters: list[Cutter],
    path: Path,
    form: TableFormat,
    known: set[str],
    least: int,
) -> tuple[list[str], list[Cutter]]:
    """Find the columns' names and the ways to cut rows, without reading below the header.

    The header is the first record that has at least so many of the ``known`` names.
    """
    if form.names and not form.header:
        return form.names, cutters
    if form.header is False:
        places = [name.removeprefix("column_") for name in known if name.startswith("column_")]
        width = max((int(place) for place in places if place.isdecimal()), default=1)
        return [f"column_{place}" for place in range(1, width + 1)], cutters

    first: list[str] = []
    for _, record in islice(records, MOST_TITLE_ROWS):
        readings = {cut: [str(cell) for cell in cut(record) or ()] for cut in cutters}
        found = {cut: len(known & set(map(name_key, names))) for cut, names in readings.items()}
        best = max(cutters, key=lambda cut: (found[cut], len(readings[cut])))
        if form.names and len(readings[best]) >= len(form.names):
            return form.names, [best]
        if not form.names and found[best] >= least:
            return readings[best], [best]
        first = first or readings[best]
    if not first:
        raise SetupError(f"{path} has no header. Is it empty, or is skip_rows too large?")
    return first, cutters  # the column that it lacks is named later


def _tabulated(
    records: Iterable[Record],
    cutters: list[Cutter],
    names: list[str],
    path: Path,
    *,
    is_padded: bool,
) -> pd.DataFrame:
    """Keep the rows that have a cell for each name. A sheet's rows end at their last value."""
    width = max((place for place, name in enumerate(names, 1) if name), default=0)
    rows = {}
    left_out = []
    for number, record in records:
        for cut in cutters:
            cells = cut(record)
            if cells is not None and not is_padded:
                cells = cells + [""] * width
            if cells is not None and len(cells) >= width and _is_blank(cells[width:]):
                if not _is_blank(cells):
                    rows[number] = cells[:width]
                break
        else:
            left_out.append(number)
    warn_of_rows(
        path,
        left_out,
        f"left out of private sharing, which needs each row on one line, with its quotes closed "
        f"and a cell for each of {listing(names[:width], most=4)}.",
    )
    table = pd.DataFrame(list(rows.values()), list(rows), names[:width], dtype=object)
    return table.loc[:, table.columns != ""]


def _is_blank(cells: list[Any]) -> bool:
    return cells.count("") == len(cells)


def _text_records(path: Path, form: TableFormat) -> tuple[Iterator[Record], list[Cutter]]:
    lines = _lines(path, form)
    stated = stated_separator(lines[0]) if _has_heading(form) else None
    skipped = max(form.skip_rows, int(stated is not None))
    records = [(number, line) for number, line in enumerate(lines, 1) if number > skipped]
    warn_of_rows(
        path,
        [number for number, line in records if "\N{REPLACEMENT CHARACTER}" in line],
        f"private sharing reads what is not {form.encoding.removesuffix('-sig')} text as an "
        "unknown letter. Save the file as UTF-8, or set its encoding.",
    )
    separators = form.separator or stated or SEPARATORS[::-1]  # a comma may be in any cell
    cutters: list[Cutter] = [partial(_cut, separator) for separator in separators]
    return (record for record in records if record[1].strip()), cutters


def _has_heading(form: TableFormat) -> bool:
    """Whether the settings say that the file's first line is no row."""
    return bool(form.skip_rows or form.header or (form.header is None and not form.names))


def _lines(path: Path, form: TableFormat) -> list[str]:
    """Split a file into lines before decoding, so that a bad byte spoils only its own line."""
    content = path.read_bytes()
    try:
        encoding = codecs.lookup(form.encoding).name.removesuffix("-sig")
        if encoding in {"utf-16", "utf-32"}:  # whose order of bytes only the file's start shows
            encoding += "-be" if content.startswith("\ufeff".encode(f"{encoding}-be")) else "-le"
        end, carriage_return = "\n".encode(encoding), "\r".encode(encoding)
    except LookupError as error:
        raise SetupError(f"{path}: {error}.") from error
    heading, _, rest = content.partition(carriage_return)
    ends_so = end not in heading and not rest.startswith((end, carriage_return + end))
    if _has_heading(form) and ends_so:  # as old Mac programs end a line
        end = carriage_return
    lines = (line.decode(encoding, errors="replace") for line in content.split(end))
    return [line.removeprefix("\ufeff").rstrip("\r") for line in lines]


def _cut(separator: str, line: str) -> list[Any] | None:
    try:
        cells = next(cut_lines([f"{line}\n"], separator))
    except csv.Error:
        return None
    if cells and cells[-1].endswith("\n"):  # a quote is never closed
        return None
    return [cell.strip() for cell in cells]


def _sheet_records(path: Path, form: TableFormat) -> tuple[Iterator[Record], list[Cutter]]:
    require("tables", f"Reading {path.name}", "openpyxl")
    import openpyxl  # type: ignore[import-untyped]

    sheets: dict[str, list[Record]] = {}
    try:
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            for sheet in book.worksheets:
                sheet.reset_dimensions()
                rows = enumerate(map(_sheet_cells, sheet.iter_rows(values_only=True)), 1)
                sheets[sheet.title] = [row for row in rows if not _is_blank(row[1])]
    except Exception as error:  # openpyxl has no one exception for a bad file
        raise SetupError(f"{path} can't be read as xlsx: {error}") from error
    chosen = chosen_sheet({name: bool(rows) for name, rows in sheets.items()}, path, form)
    return (record for record in sheets[chosen] if record[0] > form.skip_rows), [list]


def _sheet_cells(row: Iterable[Any]) -> list[Any]:
    return ["" if cell is None else cell.strip() if isinstance(cell, str) else cell for cell in row]


def _parquet_cells(path: Path) -> pd.DataFrame:
    """Read Python's own values, since pandas turns a column's integers into floats for one null."""
    require("tables", f"Reading {path.name}", "pyarrow")
    from pyarrow import parquet

    try:
        stored = parquet.read_table(path)
    except (OSError, ValueError) as error:
        raise SetupError(f"{path} can't be read as Parquet: {error}") from error
    cells = np.empty(stored.shape, object)
    for place, column in enumerate(stored.columns):
        cells[:, place] = np.fromiter(map(_stored_value, column), object, len(column))
    names = [name.strip() for name in stored.column_names]
    table = pd.DataFrame(cells, range(1, len(cells) + 1), names, dtype=object)
    return table.loc[:, [not name.startswith("__index_level_") for name in names]]


def _stored_value(scalar: Any) -> Any:
    try:
        return scalar.as_py()
    except (ValueError, OverflowError):  # text that is not UTF-8, or a year past 9999
        return "\N{REPLACEMENT CHARACTER}"


def read_by_cell(cells: Cells, column: Column, notation: Notation = USUAL) -> NDArray[Any]:
    """Read each cell by itself as a float, a time or a text, and markers as missing values.

    >>> read_by_cell(pd.Series(["1.5", "?", "many", 2], dtype=object), Column("number"))
    array([1.5, nan, nan, 2. ])
    """
    markers = column.markers | notation.markers
    if column.kind == "number":
        numbers = bare_numbers(cells, markers, notation)
        if numbers is not None:
            return numbers
        return np.array(
            _each_cell(cells, markers, lambda cell: parse_number(cell, notation)), float
        )
    if column.kind == "date":
        dates = notation.applied_to(column)
        return np.array(_each_cell(cells, markers, lambda cell: parse_date(cell, dates)), "M8[us]")
    texts = _each_cell(cells, markers, text_of)
    return np.array([math.nan if text is None else text for text in texts], object)


def with_missing_for_misfits(
    cells: Cells, column: Column, source: object, notation: Notation = USUAL
) -> Cells:
    """Apply ``read_by_cell``, and warn of the cells that could not be read."""
    values = read_by_cell(cells, column, notation)
    markers = column.markers | notation.markers
    lost = [text_of(cell) for cell in cells[pd.isna(values)].tolist()]
    misfits = [text[:SHOWN_LETTERS] for text in lost if text and text.casefold() not in markers]
    if misfits:
        warnings.warn(
            f"{source}, column {cells.name!r}: {listing(dict.fromkeys(misfits), most=3)} can't be "
            f"read as a {column.kind}, and in private sharing counts as missing. Correct that, or "
            "state the file's format, before the budget is spent.",
            stacklevel=2,
        )
    read: Cells = pd.Series(values, cells.index, dtype=values.dtype, name=cells.name)
    return read


def warn_of_rows(source: object, numbers: Sequence[int], problem: str) -> None:
    """Warn the site's owner of what private sharing does with these rows, if there are any."""
    if numbers:
        noun = "row" if len(numbers) == 1 else "rows"
        warnings.warn(f"{source}, {noun} {listing(numbers, most=5)}: {problem}", stacklevel=3)


def _each_cell(cells: Cells, markers: Markers, parse: Callable[[Any], Any]) -> list[Any]:
    """Parse each cell, with None for a missing value. Each distinct text is parsed once."""

    def read(cell: Any) -> Any:
        text = text_of(cell)
        return None if text is None or text.casefold() in markers else parse(cell)

    read_text = cache(read)
    return [read_text(cell) if type(cell) is str else read(cell) for cell in cells.tolist()]
