"""Rows by id. Every party sorts its own by id, so that the order of its file never matters."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from flower_cl.base.arrays import Ints, Rows
from flower_cl.errors import SetupError


class BadIds(SetupError):
    def __init__(self, text: str, count: int, *, repeated: bool) -> None:
        super().__init__(text)
        self.count, self.repeated = count, repeated


@dataclass(frozen=True)
class Ids:
    """``values`` are sorted as text, so that 7 meets "7". ``order`` has their rows' positions."""

    values: list[Any]
    order: Ints

    @classmethod
    def of(cls, rows: Rows, source: str) -> Self:
        """A table's ids are its index, and an array's are its positions."""
        index = rows.index if isinstance(rows, pd.DataFrame) else pd.RangeIndex(len(rows))
        if isinstance(index, pd.MultiIndex):
            raise SetupError(f"{source} has a MultiIndex. Give each row one id.")
        if count := int(np.sum(index.isna())):
            raise BadIds(f"{source} has rows with no id: {count}.", count, repeated=False)
        values = [int(x) if isinstance(x, float) and x.is_integer() else x for x in index.tolist()]
        kinds = set(map(type, values))
        if not kinds <= {int, str}:
            raise SetupError(f"{source}: ids must be whole numbers or text, not {index.dtype}.")
        texts = pd.Index([str(value) for value in values], dtype=object)
        if count := int((again := texts.duplicated()).sum()):
            text = f"{source} has rows with a repeated id: {count}, such as {texts[again][0]!r}."
            raise BadIds(text, count, repeated=True)
        order, given = texts.argsort(), values if len(kinds) == 1 else texts.tolist()
        return cls([given[position] for position in order], np.asarray(order))

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps([str(x) for x in self.values]).encode()).hexdigest()
