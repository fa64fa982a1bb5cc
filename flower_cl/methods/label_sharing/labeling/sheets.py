"""Writes a batch for a person to label, as a CSV sheet and as Label Studio tasks."""

import json
import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple
from xml.etree import ElementTree

import pandas as pd

from flower_cl.data.labels import Label, label_key
from flower_cl.data.tables.reader import as_text, name_key
from flower_cl.methods.label_sharing.labeling.ledger import Query
from flower_cl.storage.files import to_csv, write_atomically

ID = "pool_id"
ANSWER = "label"
SKIP = "skip"

# XML 1.0 has no way to hold these, not even as character references.
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_STARTS_A_VARIABLE = re.compile(r"\$(?=[\w\[\].{}])", re.ASCII)
# These mean something in a flat export, which sets a task's data beside its own columns.
_RESERVED_KEYS = {ID, ANSWER, "agreement", "history"}


class Answer(NamedTuple):
    """A person's answer for one row.

    ``id`` and ``text`` are spelt as on a sheet, where a formula has a quote before it.

    ``text`` is empty where nothing was answered, and None where the task was cancelled.
    An answer that is "tied" with another, or that a reviewer "rejected", settles nothing.
    """

    where: str
    id: str
    text: str | None
    standing: Literal["given", "tied", "rejected"] = "given"


def printable(text: str) -> str:
    r"""Write out the control characters in a text.

    >>> print(printable("ring\a"))
    ring\x07
    """
    return _NOT_IN_XML.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def literal(text: str) -> str:
    """Escape text for a labeling config, which would take ``$10`` for a key of the task."""
    return _STARTS_A_VARIABLE.sub("\N{FULLWIDTH DOLLAR SIGN}", printable(text))


def choices_for(classes: Sequence[Label]) -> list[str]:
    """How Label Studio offers each class, and so how its export names it."""
    texts = [str(label) for label in classes]
    choices: list[str] = []
    for text in texts:
        choice = literal(text)
        while choice != text and choice in [*texts, *choices]:
            choice += "*"  # another class is really spelt so
        choices.append(choice)
    return choices


def skip_word(classes: Sequence[Label]) -> str:
    """The answer that skips a row, which must be no class.

    >>> skip_word(["hop", "jump"]), skip_word(["hop", "Skip"])
    ('skip', 'skip*')
    """
    taken = {label_key(label) for label in classes}
    word = SKIP
    while word in taken:
        word += "*"
    return word


def data_keys(columns: Sequence[str]) -> list[str]:
    """Each column's key in a task. The editor ends a ``$key`` at anything but ASCII words.

    >>> data_keys(["petal length (cm)", "a b", "a_b", "土", "history"])
    ['petal_length_cm', 'a_b_2', 'a_b', 'column', 'history_2']
    """
    keys: list[str] = []
    for column in columns:
        stem = "_".join(re.findall(r"\w+", column, re.ASCII)) or "column"
        key = stem
        number = 1
        while key.lower() in _RESERVED_KEYS or key in keys or (key != column and key in columns):
            number += 1
            key = f"{stem}_{number}"
        keys.append(key)
    return keys


def tasks_file(ids: Sequence[str], columns: Sequence[str], rows: Sequence[Sequence[str]]) -> bytes:
    """Make the JSON file of tasks that is imported into Label Studio."""
    keys = [ID, *data_keys(columns)]
    tasks = [
        {"data": dict(zip(keys, [row_id, *row], strict=True))}
        for row_id, row in zip(ids, rows, strict=True)
    ]
    return json.dumps(tasks, indent=1).encode()


def labeling_config(columns: Sequence[str], classes: Sequence[Label]) -> bytes:
    """Make Label Studio's XML config. Skip is a choice, since only JSON exports the button's."""
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Text", name=ID, value=f"${ID}")
    for place, (column, key) in enumerate(zip(columns, data_keys(columns), strict=True)):
        ElementTree.SubElement(view, "Header", value=literal(column))
        ElementTree.SubElement(view, "Text", name=f"shown_{place}", value=f"${key}")
    choices = ElementTree.SubElement(
        view, "Choices", name=ANSWER, toName=ID, choice="single", required="true"
    )
    for choice in [*choices_for(classes), skip_word(classes)]:
        ElementTree.SubElement(choices, "Choice", value=choice)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode").encode()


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
    """Find each sheet and its round. A person's own copy, such as batch-001-mine.csv, has none."""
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
