"""A column in the one form that is hashed and encoded, however it was stored or spelt."""

from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.tables.columns import as_text
from flower_cl.data.tables.schema import Cells, Kind
from flower_cl.errors import SetupError

EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")
"""Not in nanoseconds, which can't count to the year 9999 that stands for "never"."""


def plain_values(cells: Cells, kind: Kind) -> dict[str, NDArray[Any]]:
    """Floats or lower-case text, by the suffix for their name: a date becomes several columns."""
    if kind == "number":
        return {"": plain_numbers(cells)}
    if kind == "text":
        codes, texts = coded_texts(cells)
        return {"": texts[codes]}
    when = pd.to_datetime(cells, utc=True)
    parts: dict[str, Any] = {
        " day": (when - EPOCH) / np.timedelta64(1, "D"),
        " month": when.dt.month,
        " weekday": when.dt.day_of_week,
        " hour": when.dt.hour,
    }
    return {suffix: part.to_numpy(float, na_value=np.nan) for suffix, part in parts.items()}


def plain_numbers(cells: "Cells | pd.DataFrame") -> Floats:
    """Of one column or many. Whatever isn't finite is a gap."""
    numbers = cells.to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def coded_texts(cells: Cells) -> tuple[Ints, NDArray[Any]]:
    """Each cell's place among some texts, which are as few as the distinct cells."""
    try:
        codes, values = pd.factorize(cells)
    except TypeError as error:  # it hashes each cell
        where = f"The column {cells.name!r} holds" if isinstance(cells.name, str) else "Rows hold"
        raise SetupError(
            f"{where} lists or arrays in single cells. Give each number or tag a column of its "
            "own, with rows of unequal length padded or cut to one shape."
        ) from error
    texts = [plain_text(value) for value in values.tolist()]
    texts.append("")  # for a gap, whose code is -1
    return codes, np.array(texts, object)


def plain_text(value: Any) -> str:
    """A category without its case, its padding and a final full stop."""
    return normalize("NFKC", as_text(value)).casefold().removesuffix(".")
