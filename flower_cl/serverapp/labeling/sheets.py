"""A batch for a person to label: a CSV to fill in, and the same as Label Studio tasks."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from flower_cl.data.labels import Label
from flower_cl.data.tables.columns import as_text, name_key
from flower_cl.serverapp.labeling.ledger import Query
from flower_cl.storage.files import to_csv, write_atomically

ID = "pool_id"
ANSWER = "label"
SKIP = "skip"

# XML 1.0 has no way to hold these, not even as character references.
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_sheet(
    folder: Path, queries: Sequence[Query], classes: Sequence[Label], show: pd.DataFrame | None
) -> Path:
    """Write the batch, unless it is there already, perhaps half filled in."""
    sheet = folder / f"batch-{queries[0].round:03}.csv"
    shown = _shown_rows(show, [str(query.id) for query in queries])
    columns = [printable(name) for name in shown.columns]
    tasks = []
    lines: list[list[Any]] = [[ID, ANSWER, *columns]]
    for query, row in zip(queries, shown.to_numpy().tolist(), strict=True):
        texts = dict(zip(columns, map(as_text, row), strict=True))
        tasks.append({"data": {ID: str(query.id), **texts}})
        lines.append([_printable_cell(cell) for cell in (query.id, "", *row)])
    write_atomically(sheet.with_suffix(".json"), json.dumps(tasks, indent=1).encode())
    write_atomically(folder / "label-studio.xml", _labeling_config(columns, classes))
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


def printable(text: str) -> str:
    r"""Text with its control characters written out.

    >>> print(printable("ring\a"))
    ring\x07
    """
    return _NOT_IN_XML.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def choices_for(classes: Sequence[Label]) -> list[str]:
    """How Label Studio offers each class, and so how its export names it."""
    texts = [str(label) for label in classes]
    choices: list[str] = []
    for text in texts:
        choice = printable(text)
        while choice != text and choice in [*texts, *choices]:
            choice += "*"  # another class is really spelt so
        choices.append(choice)
    return choices


def _shown_rows(show: pd.DataFrame | None, ids: list[str]) -> pd.DataFrame:
    """What the person sees of each row, with an empty cell for whatever isn't known."""
    if show is None:
        return pd.DataFrame(index=ids)
    columns = [name for name in show.columns if name_key(name) not in {ID, ANSWER}]
    known = show[columns].rename(index=as_text, columns=str)
    shown = known[~known.index.duplicated()].reindex(ids)
    return shown.astype(object).where(shown.notna(), "")


def _printable_cell(cell: object) -> object:
    if isinstance(cell, str):
        return printable(cell)
    return cell


def _labeling_config(columns: Sequence[str], classes: Sequence[Label]) -> bytes:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Text", name=ID, value=f"${ID}")
    for place, column in enumerate(name for name in columns if name.isidentifier()):
        ElementTree.SubElement(view, "Header", value=column)
        ElementTree.SubElement(view, "Text", name=f"shown_{place}", value=f"${column}")
    choices = ElementTree.SubElement(view, "Choices", name=ANSWER, toName=ID, choice="single")
    for choice in choices_for(classes):
        ElementTree.SubElement(choices, "Choice", value=choice)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode").encode()
