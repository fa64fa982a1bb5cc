"""Reads a person's answers, from a filled sheet or from a Label Studio export."""

import codecs
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path

import pandas as pd

from flower_cl.data.tables.cells import read_cells
from flower_cl.data.tables.formats import TableFormat
from flower_cl.data.tables.reader import as_text, find_column, name_key
from flower_cl.errors import SetupError, listing
from flower_cl.methods.label_sharing.labeling.label_studio import (
    OWN_COLUMNS,
    Annotation,
    decide,
    flat_annotations,
    json_annotations,
)
from flower_cl.methods.label_sharing.labeling.sheets import (
    ANSWER,
    ID,
    SKIP,
    Answer,
    data_keys,
    printable,
)
from flower_cl.storage.files import check_file, from_cell

NOT_TEXT = {".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".parquet", ".pq", ".zip", ".gz"}
EXPORT_COLUMNS = {"annotation_id", "lead_time"}


def read_answers(
    path: Path, shown: Sequence[str] = (), encoding: str = "utf-8", skip: str = SKIP
) -> list[Answer]:
    """Read the answer in each row of a sheet, or for each task of an export.

    ``shown`` are the columns that the person was given to look at.
    """
    check_file(path)
    suffix = path.suffix.lower()
    in_tasks = [*shown, *data_keys(shown)]
    if suffix == ".json":
        return _export_answers(json_annotations(path, in_tasks), path, skip)

    form = TableFormat(header=True)
    if suffix not in NOT_TEXT:
        form = TableFormat(header=True, encoding=_checked_encoding(path, encoding))
    table = read_cells(path, form)
    added = set(map(name_key, table.columns)) - set(map(name_key, shown))
    if added & EXPORT_COLUMNS:
        return _export_answers(_table_annotations(table, path, in_tasks), path, skip)
    return _sheet_answers(table, path, in_tasks)


def _checked_encoding(path: Path, stated: str) -> str:
    """Return the encoding to read a sheet with, or say how to set it on the oracle."""
    content = path.read_bytes()
    encoding = stated
    remedy = (
        'Save it as CSV UTF-8, or name its encoding on resuming: Person(encoding="cp1252") or, '
        'in a scenario, oracle = { encoding = "cp1252" }. Excel\'s Unicode Text is "utf-16".'
    )
    # The sheets that nobody has saved again are still as we wrote them.
    if content.startswith(codecs.BOM_UTF8):
        encoding = "utf-8-sig"
        remedy = "Its first bytes say that it is, so it is damaged. Save it again as CSV UTF-8."
    problem = f"{path} is not {encoding.removesuffix('-sig')} text"
    try:
        text = content.decode(encoding)
    except UnicodeError as error:
        raise SetupError(f"{problem} ({error}). {remedy}") from error
    if "\0" in text:
        raise SetupError(f"{problem}: it holds zero bytes. {remedy}")
    return encoding


def _sheet_answers(table: pd.DataFrame, path: Path, shown: Collection[str]) -> list[Answer]:
    ids = table[_id_column(table, path)]
    answer_column = find_column(table, ANSWER)
    if answer_column is None:
        answer_column = _only_other_column(table, path, shown)
    rows = zip(table.index, ids, table[answer_column], strict=True)
    return [Answer(f"{path}, row {row}", as_text(key), as_text(text)) for row, key, text in rows]


def _id_column(table: pd.DataFrame, path: Path) -> Hashable:
    column = find_column(table, ID)
    if column is None:
        raise SetupError(f"{path} has no column {ID!r}. Its columns are {listing(table.columns)}.")
    return column


def _only_other_column(table: pd.DataFrame, path: Path, shown: Collection[str]) -> Hashable:
    """Find the column of answers that a person has renamed, as the only one that is unknown."""
    known = {ID, *OWN_COLUMNS, *map(name_key, shown)}
    others = [name for name in table.columns if name_key(printable(from_cell(name))) not in known]
    if len(others) != 1:
        raise SetupError(
            f"{path}: call the column of answers {ANSWER!r}. It has {listing(table.columns)}."
        )
    return others[0]


def _table_annotations(table: pd.DataFrame, path: Path, shown: Collection[str]) -> list[Annotation]:
    if table.empty:
        return []
    names: dict[Hashable, str] = {_id_column(table, path): ID}
    names |= {name: name_key(name) for name in table.columns if name_key(name) in OWN_COLUMNS}
    table = table.rename(columns=names)
    cells = table.astype(object).where(table.notna(), "")
    records = {f"{path}, row {row}": record.to_dict() for row, record in cells.iterrows()}
    return flat_annotations(records, path, shown)  # type: ignore[arg-type]


def _export_answers(annotations: Sequence[Annotation], path: Path, skip: str) -> list[Answer]:
    answers = decide(annotations, skip)
    if not answers:
        raise SetupError(
            f"{path}: found no answer. Submit the annotations in Label Studio, and give the file "
            f"that it exports. Its Skip button shows only in a JSON export; the choice {skip!r} "
            "shows in all."
        )
    return answers
