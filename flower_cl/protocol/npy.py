"""Arrays as .npy bytes, read quickly where many have the same header.

numpy parses a header as Python source. That takes longer than decrypting a voice, and in sealed
exchange each party reads two for every neighbour in every round.
"""

import io
import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAGIC = np.lib.format.magic(1, 0)
LENGTH_BYTES = 2


def read_npy(stream: io.BytesIO) -> NDArray[Any]:
    """The next array. It is never larger than its bytes, and nothing is unpickled.

    >>> stream = io.BytesIO()
    >>> np.save(stream, np.eye(2, 3).T)
    >>> read_npy(io.BytesIO(stream.getvalue())).tolist()
    [[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]]
    """
    if stream.read(len(MAGIC)) != MAGIC:
        raise ValueError("not version 1.0 of .npy")
    length = stream.read(LENGTH_BYTES)
    shape, by_columns, dtype = _parsed(length + stream.read(int.from_bytes(length, "little")))
    values = np.frombuffer(stream.read(math.prod(shape) * dtype.itemsize), dtype)
    return values.copy().reshape(shape, order="F" if by_columns else "C")


@lru_cache(maxsize=64)
def _parsed(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    return np.lib.format.read_array_header_1_0(io.BytesIO(header))
