"""A batch as Label Studio's tasks, and the labeling config that shows them."""

import json
import re
from collections.abc import Sequence
from xml.etree import ElementTree

from flower_cl.data.labels import Label
from flower_cl.serverapp.labeling.words import ANSWER, ID, choices_for, literal, skip_word

# These mean something in a flat export, which sets a task's data beside its own columns.
_RESERVED_KEYS = {ID, ANSWER, "agreement", "history"}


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
    """The JSON to import."""
    keys = [ID, *data_keys(columns)]
    tasks = [
        {"data": dict(zip(keys, [row_id, *row], strict=True))}
        for row_id, row in zip(ids, rows, strict=True)
    ]
    return json.dumps(tasks, indent=1).encode()


def labeling_config(columns: Sequence[str], classes: Sequence[Label]) -> bytes:
    """The XML to paste. Skipping is a choice, for only one export keeps the Skip button's."""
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
