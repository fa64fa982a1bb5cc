"""A batch for a person to label: a CSV to fill in, and the same as Label Studio tasks."""

import json
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd

from flower_cl.data.labels import Label
from flower_cl.data.tables.columns import as_text, name_key
from flower_cl.serverapp.labeling.ledger import Query
from flower_cl.storage.files import to_csv, write_atomically

ID, ANSWER, SKIP = "pool_id", "label", "skip"


def write_sheet(
    folder: Path, queries: Sequence[Query], classes: Sequence[Label], show: pd.DataFrame | None
) -> Path:
    """Write the batch, unless it is there already, perhaps half filled in."""
    sheet = folder / f"batch-{queries[0].round:03}.csv"
    ids = [str(query.id) for query in queries]
    shown = pd.DataFrame(index=ids)
    if show is not None:
        columns = [name for name in show.columns if name_key(name) not in {ID, ANSWER}]
        known = show[columns].rename(index=as_text, columns=str)
        shown = known[~known.index.duplicated()].reindex(ids)
    cells = shown.astype(object).where(shown.notna(), "").to_numpy().tolist()
    tasks = [
        {"data": {ID: key, **dict(zip(shown.columns, map(as_text, row), strict=True))}}
        for key, row in zip(ids, cells, strict=True)
    ]
    write_atomically(sheet.with_suffix(".json"), json.dumps(tasks, indent=1).encode())
    write_atomically(folder / "label-studio.xml", _labeling_config(list(shown.columns), classes))
    if not sheet.exists():
        lines = [[query.id, "", *row] for query, row in zip(queries, cells, strict=True)]
        # The byte-order mark is how Excel knows UTF-8.
        write_atomically(sheet, to_csv([[ID, ANSWER, *shown.columns], *lines]).encode("utf-8-sig"))
    return sheet


def _labeling_config(columns: Sequence[str], classes: Sequence[Label]) -> bytes:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Text", name=ID, value=f"${ID}")
    for place, column in enumerate(name for name in columns if name.isidentifier()):
        ElementTree.SubElement(view, "Header", value=column)
        ElementTree.SubElement(view, "Text", name=f"shown_{place}", value=f"${column}")
    choices = ElementTree.SubElement(view, "Choices", name=ANSWER, toName=ID, choice="single")
    for label in classes:
        ElementTree.SubElement(choices, "Choice", value=str(label))
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode").encode()
