"""Two hashes of a pool, from which it can be told how it differs from another."""

import hashlib
import json

import numpy as np
import pandas as pd

from flower_cl.data.rows import Rows, Table
from flower_cl.data.sparse import Sparse
from flower_cl.data.tables.columns import name_key


def columns_fingerprint(rows: Rows) -> str:
    """Equal for the same names in any order or, without names, for one shape, sparse or dense."""
    names = sorted(map(name_key, rows.names))
    form = [names, rows.shape, isinstance(rows, Sparse)]
    return hashlib.sha256(json.dumps(form).encode()).hexdigest()


def unordered_fingerprint(rows: Rows) -> str:
    """Equal for the same rows in any order."""
    if not isinstance(rows, Table):
        each = sorted(row.fingerprint() for row in rows.batches(1))
        return hashlib.sha256("".join(each).encode()).hexdigest()
    hashes = np.zeros(len(rows), np.uint64)
    for cells in rows.cell_hashes():
        hashes = pd.util.hash_array(hashes) + cells
    return hashlib.sha256(np.sort(hashes).tobytes()).hexdigest()
