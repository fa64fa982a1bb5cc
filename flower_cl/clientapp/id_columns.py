"""Finds columns that may hold ids in rows that have none, so that parties can compare them.

Such rows are matched by position, and nothing else would show that two tables differ in order.
"""

import re
from collections.abc import Hashable, Iterator

import pandas as pd
from pandas.api.types import infer_dtype

from flower_cl.data.media.images import is_image_name
from flower_cl.data.rows import Rows, Table
from flower_cl.data.tables.columns import as_text, name_key
from flower_cl.data.tables.schema import Cells
from flower_cl.privacy.id_key import IdKey, Role
from flower_cl.protocol.messages import MOST_ID_COLUMNS, IdColumn

TRIED_ROWS = 1000
_NAMES_AN_ID = re.compile(r"(?i:(^|[^a-z])(id|key))$|[a-z](Id|ID)$")


def id_columns(rows: Rows, key: IdKey, role: Role) -> list[IdColumn]:
    """Hashes under the parties' key of each such column. Rows that have ids need none."""
    if not isinstance(rows, Table) or not rows.ids.equals(pd.RangeIndex(len(rows))):
        return []
    found = []
    for name, texts, is_sure in _distinct_columns(rows):
        found.append(
            IdColumn(
                name=key.of_texts([name_key(name)], f"{role} column") if is_sure else None,
                values=key.of_texts(sorted(texts), f"{role} values"),
                order=key.of_texts(texts, f"{role} order"),
            )
        )
    return sorted(found, key=lambda column: column.name is None)[:MOST_ID_COLUMNS]


def _distinct_columns(table: Table) -> Iterator[tuple[Hashable, list[str], bool]]:
    """Each column in which no value repeats, and whether it can hardly be anything but ids."""
    for name, cells in table.plain.items():
        if table.schema[name].kind == "date":
            continue
        if _may_be_ids(cells.head(TRIED_ROWS)) and _may_be_ids(cells):
            texts = [as_text(cell) for cell in cells.tolist()]
            are_codes = isinstance(cells.iloc[0], str) and all(map(_is_code, texts[:TRIED_ROWS]))
            yield name, texts, are_codes or bool(_NAMES_AN_ID.search(str(name)))


def _may_be_ids(cells: Cells) -> bool:
    """A file's whole numbers are read as floats."""
    kind = infer_dtype(cells)
    is_whole = kind == "integer" or (kind == "floating" and bool((cells % 1 == 0).all()))
    return (is_whole or kind in {"string", "categorical"}) and cells.is_unique


def _is_code(text: str) -> bool:
    """Unlike a sentence or an image's file, which may be a party's own view of the same row."""
    has_digit = any(letter.isdigit() for letter in text)
    return has_digit and len(text.split()) == 1 and not is_image_name(text)
