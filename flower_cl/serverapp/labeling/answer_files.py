"""Reading a person's answers, from a filled sheet or from Label Studio's JSON or CSV export."""

import codecs
import json
from collections.abc import Collection, Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from flower_cl.data.tables.cells import TableFormat, check_file, read_cells
from flower_cl.data.tables.columns import as_text, find_column, name_key
from flower_cl.errors import SetupError, listing
from flower_cl.serverapp.labeling.sheets import ANSWER, ID, printable
from flower_cl.storage.files import as_cell, from_cell

LABEL_STUDIO_COLUMNS = {
    *("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement")
}
NOT_TEXT = {".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".parquet", ".pq", ".zip", ".gz"}


class Answer(NamedTuple):
    """``id`` and ``text`` are spelt as on a sheet, where a formula has a quote before it.

    ``text`` is empty where nothing was answered, and None where the task was cancelled.
    """

    where: str
    id: str
    text: str | None


def read_answers(path: Path, shown: Collection[str] = (), encoding: str = "utf-8") -> list[Answer]:
    """Every row of a file. ``shown`` are the columns that the person was given to look at."""
    check_file(path)
    suffix = path.suffix.lower()
    if suffix == ".json":
        return _read_export(path)
    form = TableFormat(header=True)
    if suffix not in NOT_TEXT:
        form = TableFormat(header=True, encoding=_checked_encoding(path, encoding))
    return _table_answers(read_cells(path, form), path, shown)


def _checked_encoding(path: Path, stated: str) -> str:
    """The encoding to read with. A sheet's is set on the oracle, and not where a table's is."""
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


def _table_answers(table: pd.DataFrame, path: Path, shown: Collection[str]) -> list[Answer]:
    id_column = find_column(table, ID)
    if id_column is None:
        raise SetupError(f"{path} has no column {ID!r}. Its columns are {listing(table.columns)}.")
    answer_column = find_column(table, ANSWER)
    if answer_column is None:
        answer_column = _only_other_column(table, path, shown)
    rows = zip(table.index, table[id_column], table[answer_column], strict=True)
    return [Answer(f"{path}, row {row}", as_text(key), as_text(text)) for row, key, text in rows]


def _only_other_column(table: pd.DataFrame, path: Path, shown: Collection[str]) -> Hashable:
    """Label Studio names the column of answers after its control."""
    known = {ID, *LABEL_STUDIO_COLUMNS, *(name_key(printable(name)) for name in shown)}
    others = [name for name in table.columns if name_key(printable(from_cell(name))) not in known]
    if len(others) != 1:
        raise SetupError(
            f"{path}: call the column of answers {ANSWER!r}. It has {listing(table.columns)}."
        )
    return others[0]


def _read_export(path: Path) -> list[Answer]:
    answers = []
    try:
        for number, task in enumerate(json.loads(path.read_bytes()), start=1):
            key = _as_on_a_sheet(task.get("data", task)[ID])
            answers += [Answer(f"{path}, task {number}", key, text) for text in _choices(task)]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SetupError(
            f"{path} is not a Label Studio export whose tasks have a {ID}: {error!r:.200}. "
            "Export it again, as JSON or CSV."
        ) from error
    return answers


def _choices(task: dict[str, Any]) -> Iterator[str | None]:
    if "data" not in task and task.get(ANSWER) is not None:  # the JSON-MIN export
        yield _as_on_a_sheet(task[ANSWER])
    for annotation in task.get("annotations") or ():
        if annotation.get("was_cancelled"):
            yield None
            continue
        for result in annotation["result"]:
            yield from map(_as_on_a_sheet, result["value"].get("choices", ()))


def _as_on_a_sheet(value: object) -> str:
    return str(as_cell(as_text(value)))
