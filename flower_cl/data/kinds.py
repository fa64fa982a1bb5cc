"""Telling which kind of ``Rows`` a user gave."""

from typing import Any

from flower_cl.data.media.opening import open_rows
from flower_cl.data.rows import Array, Rows, Table
from flower_cl.data.sparse import Sparse
from flower_cl.data.tables.frames import as_pandas
from flower_cl.errors import SetupError

KINDS: list[type[Rows]] = [Table, Sparse, Array]
"""Tried in order. ``Array`` comes last, because NumPy takes almost anything."""


def as_rows(given: Any, source: str) -> Rows:
    """Whatever a user gave as rows. ``source`` names it in an error."""
    if isinstance(given, Rows):
        return given
    given = as_pandas(given)
    opened = open_rows(given, source)
    if opened is not None:
        return opened
    for kind in KINDS:
        rows = kind.wrap(given)
        if rows is not None:
            return rows
    raise SetupError(f"{source} must be an array or a DataFrame, not {given!r:.60}.")
