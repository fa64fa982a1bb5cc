"""Hashes ids under a secret that the parties share and the coordinator lacks, by HMAC-SHA256.

The coordinator can tell which digests are equal, and can't test a guess against one.
"""

import hashlib
import hmac
import json
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from flower_cl.data.ids import Ids
from flower_cl.data.media.images import is_image_name
from flower_cl.data.rows import Rows, Table
from flower_cl.data.tables.reader import Cells, as_text, name_key
from flower_cl.exchange.keys import derive, statement
from flower_cl.protocol.replies import (
    MOST_ID_COLUMNS,
    IdColumn,
)

Role: TypeAlias = Literal["pool", "test", "batch"]


@dataclass(frozen=True)
class IdKey:
    """Makes all that may leave a party about ids that a partner might lack.

    Each role has its own digests, so nothing shows that a test row is also in a pool.
    """

    secret: bytes = field(repr=False)

    def digests(self, ids: Ids, role: Role) -> NDArray[np.uint64]:
        """Hash each id, in the order of ``ids.values``."""
        return ids.digests_under(derive(self.secret, "each id", role))

    def fingerprint(self, ids: Ids, role: Role) -> str:
        """A hash that is equal for equal sets of ids."""
        return self._mac("set of ids", role, ids.fingerprint)

    def of_texts(self, texts: Sequence[str], purpose: str) -> str:
        """A hash that is equal for the same texts in the same order."""
        return self._mac("texts", purpose, hashlib.sha256(json.dumps(texts).encode()).hexdigest())

    def voucher(self, name: str, ids: Ids) -> str:
        """Proof that the party of this name has exactly these pool ids."""
        return self._mac("voucher", name, ids.fingerprint)

    def confirms(self, voucher: str, name: str, ids: Ids) -> bool:
        """Whether that party has vouched for these ids."""
        return hmac.compare_digest(voucher, self.voucher(name, ids))

    def _mac(self, purpose: str, *facts: str) -> str:
        key = derive(self.secret, purpose)
        return hmac.digest(key, statement(purpose, *facts), "sha256").hex()


TRIED_ROWS = 1000
_NAMES_AN_ID = re.compile(r"(?i:(^|[^a-z])(id|key))$|[a-z](Id|ID)$")


def id_columns(rows: Rows, key: IdKey, role: Role) -> list[IdColumn]:
    """Hash each column that may hold ids, in rows that have none, for the parties to compare.

    Such rows are matched by position, and nothing else would show that two tables differ in order.
    """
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
    """Whether a column's type suits ids. A file's whole numbers are read as floats."""
    kind = infer_dtype(cells)
    is_whole = kind == "integer" or (kind == "floating" and bool((cells % 1 == 0).all()))
    return (is_whole or kind in {"string", "categorical"}) and cells.is_unique


def _is_code(text: str) -> bool:
    """Whether texts look like codes. A sentence or an image may be a party's own view."""
    has_digit = any(letter.isdigit() for letter in text)
    return has_digit and len(text.split()) == 1 and not is_image_name(text)
