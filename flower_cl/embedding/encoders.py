"""Axes from a user's own encoder, such as a pretrained net, in place of those that are learned."""

import sys
from collections.abc import Callable, Collection
from contextlib import nullcontext
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from flower_cl.core.arrays import Floats
from flower_cl.data.media.lazy import at_hand
from flower_cl.data.rows import Rows
from flower_cl.embedding.axes import Axes, Scale
from flower_cl.errors import SetupError

Embed: TypeAlias = Callable[[Any], Any]
"""Takes a batch of raw rows, and returns a vector of numbers for each."""

BATCH_ROWS = 64
SAMPLE_ROWS = 256


class EncoderAxes(Axes):
    """Encodes rows by the user's ``embed``, with an axis for each number that it returns."""

    dimensions = 256

    def __init__(self, pool: Rows, embed: Embed) -> None:
        self._embed = embed
        self._scale = Scale.of(embedded(embed, pool.take(slice(SAMPLE_ROWS)))).in_common_units()

    def deviations(self, rows: Rows, columns: Collection[int] | None) -> Floats:
        return self._scale(embedded(self._embed, rows))


def embedded(embed: Embed, rows: Rows) -> Floats:
    """Apply the encoder batch by batch, and check what it returns."""
    torch = sys.modules.get("torch")
    with nullcontext() if torch is None else torch.no_grad():
        parts = [_vectors(embed(at_hand(x.as_given)), len(x)) for x in rows.batches(BATCH_ROWS)]
    if len({part.shape[1] for part in parts}) > 1:
        raise SetupError("embed returned vectors of different lengths for different batches.")
    return np.concatenate(parts)


def _vectors(returned: Any, count: int) -> Floats:
    if sparse.issparse(returned):
        returned = returned.toarray()
    elif hasattr(returned, "cpu"):  # a tensor, which may be on a GPU and in 16 bits
        returned = returned.float().cpu()
    try:
        values = np.asarray(returned, np.float64)
    except (TypeError, ValueError) as error:
        raise SetupError(
            f"embed must return numbers for each row, not a {type(returned).__name__}."
        ) from error
    if values.shape[:1] != (count,) or not values.size:
        raise SetupError(f"embed was given {count} rows, and returned the shape {values.shape}.")
    return values.reshape(count, -1)
