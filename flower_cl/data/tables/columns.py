"""Matching columns by name, and giving each the same type in every file."""

import datetime
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from flower_cl.data.tables.cells import PLAIN, TableFormat
from flower_cl.errors import SetupError, listing, suggestion

NO_LABEL = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", r"\n"})
NO_VALUE = NO_LABEL | {"none", "nat", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "."}

# Wider than what is accepted, so that "1,5" and "$3" are asked about and don't become categories.
_LIKE_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}(']?[$€£]?\s?-?[.,]?\d[\d.,'\N{RIGHT SINGLE QUOTATION MARK}\s]*"
    r"([eE][-+]?\d+)?\s?[-%$€£)]?"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY_AND_MONTH = r"^(\d{1,2})[-/.](\d{1,2})[-/.](?:\d{4}|\d{2})\b"
_LIKE_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|{_DAY_AND_MONTH}|\d{{1,2}}[- ]{_MONTH}[- ]\d{{2,4}}"
    rf"|{_MONTH} \d{{1,2}},? \d{{4}})([T ]\d{{1,2}}:.*)?",
    re.IGNORECASE,
)

Cells: TypeAlias = "pd.Series[Any]"


@dataclass(frozen=True)
class Column:
    """A column's type. ``dayfirst`` is how it reads 01/02/2024, once that is known."""

    kind: Literal["number", "date", "text"]
    dayfirst: bool | None = None


Schema: TypeAlias = dict[Hashable, Column]


def name_key(name: Hashable) -> str:
    return " ".join(str(name).split()).casefold()


def find_column(table: pd.DataFrame, name: Hashable) -> Hashable | None:
    """The column with this name or, failing that, the only one that differs by case or padding."""
    if name in table.columns:
        return name
    alike = [column for column in table.columns if name_key(column) == name_key(name)]
    return alike[0] if len(alike) == 1 else None


def select(table: pd.DataFrame, names: Iterable[Hashable], source: object) -> pd.DataFrame:
    """The named columns, in that order and under those names."""
    names = list(names)
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()]
        raise SetupError(f"{source}: more than one column is called {listing(twice)}.")
    if list(table.columns) == names:
        return table
    spare = table.iloc[:0].drop(columns=[name for name in names if name in table.columns])
    found = [name if name in table.columns else find_column(spare, name) for name in names]
    claims = pd.Index(found).duplicated(keep=False)
    if lost := [n for n, f, twice in zip(names, found, claims, strict=True) if f is None or twice]:
        hint = suggestion(lost[0], spare.columns) if len(spare.columns) else ""
        raise SetupError(f"{source} has no column {listing(lost)}. {hint}".strip())
    return table[found].set_axis(names, axis="columns")


def schema_of(table: pd.DataFrame) -> Schema:
    """The types that a table in memory already has."""
    dayfirst = table.attrs.get("dayfirst", {})
    return {name: Column(_kind(table[name]), dayfirst.get(name)) for name in table.columns}


def infer_schema(files: Sequence[tuple[pd.DataFrame, TableFormat]]) -> Schema:
    """Types for the first file's columns, each taken from the first file that has values in it."""
    schema: Schema = {}
    for name in files[0][0].columns:
        columns = (
            _infer(table[found], form)
            for table, form in files
            if (found := find_column(table, name)) is not None
        )
        schema[name] = next(filter(None, columns), Column("number"))
    return schema


def conform(
    table: pd.DataFrame,
    schema: Mapping[Hashable, Column],
    source: object,
    form: TableFormat | None = None,
) -> pd.DataFrame:
    """The schema's columns with the schema's types. Every value that won't fit is an error.

    ``form`` says that the cells come from a file. Without it, text is left as it is.
    """
    table = select(table, schema, source)
    changed, problems = {}, []
    for name, column in schema.items():
        cells = table[name]
        if _kind(cells) == column.kind and not (form and column.kind == "text"):
            continue
        try:
            changed[name] = _convert(cells, column, form or PLAIN)
        except SetupError as problem:
            problems.append(f"{source}, column {name!r}, {problem}")
    if problems:
        raise SetupError("\n".join(problems))
    if changed:
        table = pd.DataFrame({name: changed.get(name, table[name]) for name in schema})
        table.attrs["dayfirst"] = {n: c.dayfirst for n, c in schema.items() if c.kind == "date"}
    return table


def as_text(cell: Any) -> str:
    """A cell as it would be typed: a spreadsheet's 7.0 is '7'."""
    whole = isinstance(cell, float) and cell.is_integer()
    return str(int(cell)) if whole else str(cell).strip()


def _kind(cells: Cells) -> Literal["number", "date", "text"]:
    if types.is_datetime64_any_dtype(cells):
        return "date"
    return "number" if types.is_numeric_dtype(cells) and not types.is_bool_dtype(cells) else "text"


def _values(cells: Cells, form: TableFormat) -> Cells:
    """The distinct cells that aren't missing, indexed by the row in which each first occurs."""
    marks = NO_VALUE | {mark.strip().casefold() for mark in form.missing}
    values = cells.dropna().drop_duplicates().astype(object)
    return values[np.array([as_text(value).casefold() not in marks for value in values], bool)]


def _infer(cells: Cells, form: TableFormat) -> Column | None:
    if name_key(cells.name) in map(name_key, form.text):
        return Column("text")
    values = _values(cells, form)
    if values.empty:
        return None
    if _kind(cells) != "text" or isinstance(cells.dtype, pd.CategoricalDtype):
        return Column(_kind(cells))

    def mostly(pattern: re.Pattern[str]) -> bool:
        fitting = values[np.array([bool(pattern.fullmatch(as_text(x))) for x in values])]
        if len(fitting) * 2 > len(values) or fitting.empty:
            return not fitting.empty
        return bool(cells.isin(fitting).sum() * 2 > cells.isin(values).sum())

    if mostly(_LIKE_DATE):
        return Column("date", _dayfirst(values) if form.dayfirst is None else form.dayfirst)
    return Column("number" if mostly(_LIKE_NUMBER) else "text")


def _convert(cells: Cells, column: Column, form: TableFormat) -> Cells:
    values = _values(cells, form)
    fix = f'if it means "no value", add it to missing; for categories, set text = ["{cells.name}"]'
    if column.kind == "text":
        parsed = values.map(as_text).astype(object)
    elif column.kind == "number":
        parsed = _numbers(values, form)
        fix = f'for 1,5 set decimal = ","; for 1,500 set thousands = ","; {fix}'
    else:
        parsed = _dates(values, column.dayfirst if form.dayfirst is None else form.dayfirst)
        fix = f"for the other order of day and month, set this file's dayfirst; {fix}"
    if len(bad := values[parsed.isna().to_numpy()]):
        raise SetupError(
            f"row {bad.index[0]}: {bad.iloc[0]!r:.60} is not a {column.kind}. Mend it, or: {fix}."
        )
    places = pd.Index(values, dtype=object).get_indexer(pd.Index(cells, dtype=object))
    return parsed.reset_index(drop=True).reindex(places).set_axis(cells.index)


def _numbers(values: Cells, form: TableFormat) -> Cells:
    grouped = re.compile(rf"[-+]?\d{{1,3}}({re.escape(form.thousands or '')}\d{{3}})+(\D\d*)?")

    def parse(cell: Any) -> float:
        if isinstance(cell, str):
            cell = " ".join(cell.split()).replace("\N{MINUS SIGN}", "-")
            if form.thousands and grouped.fullmatch(cell):
                cell = cell.replace(form.thousands, "")
            if "_" in cell or ("." in cell and form.decimal != "."):
                return np.nan
            cell = cell.replace(form.decimal, ".")
        try:
            return float(cell)
        except (ValueError, TypeError):
            return np.nan

    return values.map(parse).astype(float).replace([np.inf, -np.inf], np.nan)


def _day_and_month(values: Cells) -> pd.DataFrame:
    return values.map(as_text).astype(object).str.extract(_DAY_AND_MONTH).astype(float)


def _dayfirst(values: Cells) -> bool | None:
    parts = _day_and_month(values)
    return True if (parts[0] > 12).any() else False if (parts[1] > 12).any() else None


def _dates(values: Cells, dayfirst: bool | None) -> Cells:
    parts = _day_and_month(values)
    dayfirst = _dayfirst(values) if dayfirst is None else dayfirst
    if dayfirst is None and len(unclear := values[(parts[0] - parts[1]).abs().to_numpy() > 0]):
        raise SetupError(
            f"row {unclear.index[0]}: {unclear.iloc[0]!r} could start with the day or the month. "
            "Set dayfirst = true or dayfirst = false."
        )
    dated = [isinstance(x, datetime.date) or _LIKE_DATE.fullmatch(as_text(x)) for x in values]
    # pandas would silently swap a day and a month that don't fit the order.
    usable = np.array(dated, bool) & ~(parts[1 if dayfirst else 0] > 12).to_numpy()
    texts = values.map(as_text).astype(object).where(usable)
    if dayfirst:
        texts = texts.replace(r"^(\d{1,2})([-/.])(\d{1,2})(?=[-/.])", r"\3\2\1", regex=True)
    return pd.to_datetime(texts, format="mixed", errors="coerce", utc=True).dt.tz_localize(None)
