"""Reading the cells of a CSV, TSV, Parquet or xlsx file. They have no types yet."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import pandas as pd

from flower_cl.core.limits import MAX_FILE_BYTES
from flower_cl.data.tables.delimited import Line, text_lines
from flower_cl.data.tables.formats import PLAIN, TableFormat
from flower_cl.data.tables.layout import tabulate
from flower_cl.errors import SetupError, listing, require

__all__ = ["PARQUET", "PLAIN", "TableFormat", "check_file", "read_cells"]

PARQUET = (".parquet", ".pq")
XLSX = (".xlsx", ".xlsm")
UNREAD = (".xls", ".ods", ".numbers", ".json", ".zip", ".gz")


def check_file(path: Path) -> None:
    """Refuse a file that isn't there, or that is too large, without reading it."""
    if not path.is_file():
        raise SetupError(f"{path}: there is no such file.")
    size = path.stat().st_size
    if size > MAX_FILE_BYTES:
        raise SetupError(f"{path}: {size:,} bytes is past the limit of {MAX_FILE_BYTES:,}.")


def check_table_file(path: Path) -> None:
    """As ``check_file``, and refuse a format that can't be read."""
    check_file(path)
    if path.suffix.lower() in UNREAD:
        raise SetupError(f"{path}: save it as CSV, TSV, Parquet or xlsx.")


def chosen_sheet(is_filled: Mapping[str, bool], path: Path, form: TableFormat) -> str:
    """The sheet that ``form`` names, or else the only one that has cells."""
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
    """A file's cells without their padding, indexed by their row numbers in the file.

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
