"""A column in the one form that is hashed and encoded, however it was stored or spelt."""

from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.data.tables.columns import as_text
from flower_cl.data.tables.schema import Cells, Kind

EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")
"""Not in nanoseconds, which can't count to the year 9999 that stands for "never"."""


def plain_values(cells: Cells, kind: Kind) -> dict[str, NDArray[Any]]:
    """Floats or lower-case text, by the suffix for their name: a date becomes several columns."""
    if kind == "number":
        numbers = cells.to_numpy(float, na_value=np.nan)
        return {"": np.where(np.isfinite(numbers), numbers, np.nan)}
    if kind == "text":
        codes, values = pd.factorize(cells)
        texts = [_plain_text(value) for value in values]
        texts.append("")  # for a gap, whose code is -1
        return {"": np.array(texts, object)[codes]}
    when = pd.to_datetime(cells, utc=True)
    parts: dict[str, Any] = {
        " day": (when - EPOCH) / np.timedelta64(1, "D"),
        " month": when.dt.month,
        " weekday": when.dt.day_of_week,
        " hour": when.dt.hour,
    }
    return {suffix: part.to_numpy(float, na_value=np.nan) for suffix, part in parts.items()}


def _plain_text(value: Any) -> str:
    return normalize("NFKC", as_text(value)).casefold().removesuffix(".")
