"""A batch for a person to label: a CSV to fill in, and the same as Label Studio tasks."""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from flower_cl.data.labels import Label
from flower_cl.data.tables.columns import as_text, name_key
from flower_cl.serverapp.labeling.label_studio.tasks import labeling_config, tasks_file
from flower_cl.serverapp.labeling.ledger import Query
from flower_cl.serverapp.labeling.words import ANSWER, ID, printable
from flower_cl.storage.files import to_csv, write_atomically


def write_sheet(
    folder: Path, queries: Sequence[Query], classes: Sequence[Label], show: pd.DataFrame | None
) -> Path:
    """Write the batch, unless it is there already, perhaps half filled in."""
    sheet = folder / f"batch-{queries[0].round:03}.csv"
    ids = [str(query.id) for query in queries]
    columns = shown_columns(show)
    rows = _shown_rows(show, ids).to_numpy().tolist()
    texts = [[as_text(cell) for cell in row] for row in rows]
    write_atomically(sheet.with_suffix(".json"), tasks_file(ids, columns, texts))
    write_atomically(folder / "label-studio.xml", labeling_config(columns, classes))

    lines: list[list[Any]] = [[ID, ANSWER, *columns]]
    for query, row in zip(queries, rows, strict=True):
        lines.append([_printable_cell(cell) for cell in (query.id, "", *row)])
    if not sheet.exists():
        # The byte-order mark is how Excel knows UTF-8.
        write_atomically(sheet, to_csv(lines).encode("utf-8-sig"))
    return sheet


def sheets_in(folder: Path) -> dict[Path, int | None]:
    """Each sheet with its round. A person's own copy, such as batch-001-mine.csv, has none."""
    sheets: dict[Path, int | None] = {}
    for path in sorted(folder.resolve().glob("batch-*.csv")):
        sheets[path] = None
        numbered = re.fullmatch(r"batch-(\d{3,6})", path.stem)
        if numbered:
            sheets[path] = int(numbered[1])
    return sheets


def shown_columns(show: pd.DataFrame | None) -> list[str]:
    """The columns that the person is given to look at, as a sheet names them."""
    if show is None:
        return []
    return [printable(str(name)) for name in show.columns if _is_shown(name)]


def _is_shown(name: Hashable) -> bool:
    return name_key(name) not in {ID, ANSWER}


def _shown_rows(show: pd.DataFrame | None, ids: list[str]) -> pd.DataFrame:
    """What the person sees of each row, with an empty cell for whatever isn't known."""
    if show is None:
        return pd.DataFrame(index=ids)
    known = show.loc[:, [_is_shown(name) for name in show.columns]].rename(index=as_text)
    shown = known[~known.index.duplicated()].reindex(ids)
    return shown.astype(object).where(shown.notna(), "")


def _printable_cell(cell: object) -> object:
    if isinstance(cell, str):
        return printable(cell)
    return cell
