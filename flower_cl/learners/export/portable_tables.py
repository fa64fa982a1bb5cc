"""The steps of an exported Pipeline that read a table, with the same code that a run uses.

They are apart from ``portable``, so that a model that was trained on arrays loads without pandas.
"""

from collections.abc import Hashable
from typing import Any

import pandas as pd

from flower_cl.data.tables.plain import Cast, cast, plain_table
from flower_cl.data.tables.reader import Column, check_spelling_kept, conform
from flower_cl.learners.export.portable import Portable, from_polars_or_arrow


class ReadTable(Portable):
    """Finds the model's columns by name, and reads their cells as the model does.

    Parameters
    ----------
    columns : the fields of each ``Column`` of the model's schema.
    codes : the codes such as 007 that must not come as numbers, by column.
    for_encoder : whether the result goes to our encoder, and not straight to the model.
    """

    def __init__(
        self,
        columns: dict[Hashable, dict[str, Any]],
        codes: dict[Hashable, dict[float, str]],
        for_encoder: bool,
    ) -> None:
        self.columns = columns
        self.codes = codes
        self.for_encoder = for_encoder
        self._schema = {name: Column(**fields) for name, fields in columns.items()}

    def transform(self, rows: Any) -> pd.DataFrame:
        """Read a pandas, polars or Arrow table. A cell that doesn't fit is a ValueError."""
        table = pd.DataFrame(from_polars_or_arrow(rows))
        check_spelling_kept(table, self.codes, "The input")
        table = conform(table, self._schema, "The input")
        return plain_table(table, self._schema) if self.for_encoder else table


class CastColumns(Portable):
    """Gives a booster its columns in the types of its fit. ``casts`` has each ``Cast``'s fields."""

    def __init__(self, casts: list[dict[str, Any]]) -> None:
        self.casts = casts

    def transform(self, table: pd.DataFrame) -> Any:
        """Convert those columns."""
        return cast(table, [Cast(**fields) for fields in self.casts])
