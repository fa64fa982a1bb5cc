"""Turning a batch of a model's rows into a net's arguments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor, nn

from flower_cl.core.arrays import Ints, take
from flower_cl.data.media.lazy import at_hand
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError

Lookup: TypeAlias = Literal["never", "integers", "always"]
"""Which rows reach a net as integers, for it to look up: none, those that are integers, or all."""

NUMBERS = "biuf"
"""NumPy's kinds of array that a tensor can hold."""


def batch_at(rows: Any, positions: Ints) -> Any:
    """The rows at these positions. No other row is read from disk."""
    if isinstance(rows, Rows):
        return rows.take(positions)
    if isinstance(rows, list | tuple):
        return [rows[position] for position in positions]
    if sparse.issparse(rows):
        return rows.tocsr()[positions]
    return take(rows, positions)


def raw(batch: Any) -> Any:
    """A batch in its owner's form: an array, a DataFrame, or a list of texts or images.

    >>> raw(np.array(["one", "two"]))
    ['one', 'two']
    """
    batch = at_hand(batch)
    if isinstance(batch, Mapping):
        return batch
    if isinstance(batch, Rows):
        batch = batch.plain
    if sparse.issparse(batch):
        return batch.toarray()
    if isinstance(batch, pd.DataFrame):
        return batch.copy()
    if not isinstance(batch, np.ndarray):
        return list(batch)
    if batch.ndim == 1 and batch.dtype.kind not in NUMBERS:
        return batch.tolist()
    return batch.copy()  # the owner's function may work in place


@dataclass(frozen=True)
class Feed:
    """Turns a batch into a net's arguments, on its device and in the type of its weights."""

    device: torch.device
    dtype: torch.dtype
    lookup: Lookup

    def __call__(self, batch: Any, inputs: Callable[[Any], Any] | None) -> Any:
        """A tensor or, from ``inputs``, also a tuple or a dict of arguments."""
        if inputs is None:
            return self._tensor(batch)
        made = inputs(raw(batch))
        if isinstance(made, Mapping):
            return {name: self._argument(value) for name, value in made.items()}
        if isinstance(made, tuple):
            return tuple(self._argument(value) for value in made)
        argument = self._argument(made)
        if not isinstance(argument, Tensor):
            raise SetupError(
                f"inputs gave a {type(made).__name__}, and must give a tensor or a mapping of "
                "keyword arguments. Join the rows' tensors with torch.stack."
            )
        return argument

    def _tensor(self, batch: Any) -> Tensor:
        array = _numbers(batch)
        dtype = self.dtype
        if self.lookup == "always":
            if not _are_whole(array):
                raise SetupError("The net looks its input up, and some of it is not whole numbers.")
            dtype = torch.long
        elif self.lookup == "integers" and array.dtype.kind in "iu":
            dtype = torch.long
        return torch.tensor(array, dtype=dtype, device=self.device)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, pd.DataFrame | pd.Series):
            value = value.to_numpy()
        if isinstance(value, np.ndarray) and value.dtype.kind in NUMBERS:
            value = torch.tensor(np.ascontiguousarray(value))
        elif _is_grid(value):
            value = torch.tensor(value)
        if not isinstance(value, Tensor):
            return value
        if value.is_floating_point():
            return value.to(self.device, self.dtype)
        return value.to(self.device)


def call(module: nn.Module, arguments: Any) -> Any:
    """Run the net on the arguments that a ``Feed`` made."""
    if isinstance(arguments, Mapping):
        return module(**arguments)
    if isinstance(arguments, tuple):
        return module(*arguments)
    return module(arguments)


def lookups_to_try(expected: Lookup, rows: Any, inputs: Any) -> list[Lookup]:
    """The ways to pass whole numbers to the net, in the order in which to try them.

    Its layers don't settle this. An embedding may be for positions alone, and a net with none may
    still index by its input.
    """
    if inputs is not None or not _are_whole(_numbers(rows)):
        return [expected]
    if expected == "never":
        return ["never", "always"]
    return ["integers", "always", "never"]


def refusal(error: Exception, rows: Any, lookup: Lookup, inputs: Any) -> SetupError:
    """The error to show the user for a net that raised ``error`` on its first rows."""
    if inputs is not None:
        return SetupError(f"The net can't take what inputs gives: {error}")
    remedy = (
        "For a table, whose width is known only once it is encoded, start the net with "
        "nn.LazyLinear."
    )
    if lookup != "never":
        remedy = "For a table of codes that the net looks up, set prepare = false."
    shape = _numbers(rows).shape[1:]
    return SetupError(f"The net can't take rows of shape {shape}: {error}. {remedy}")


def _are_whole(array: np.ndarray[Any, Any]) -> bool:
    return bool(np.isfinite(array).all() and (array == array.astype(np.int64)).all())


def _numbers(batch: Any) -> np.ndarray[Any, Any]:
    if not isinstance(batch, np.ndarray):
        batch = raw(batch)
    array = np.ascontiguousarray(batch)
    if array.dtype.kind in NUMBERS:
        return array
    # A table whose columns differ in type comes as objects.
    if not any(isinstance(cell, str | bytes) for cell in array.flat):
        try:
            return array.astype(np.float64)
        except (TypeError, ValueError):
            pass
    raise SetupError(
        "Its rows are not all numbers, so a net can't take them as they are. Give "
        "TorchLearner(module, inputs=...) a function that turns a batch of them into a tensor."
    )


def _is_grid(value: Any) -> bool:
    """Whether the value is equally long lists of numbers, as a tokenizer gives by default."""
    if not (isinstance(value, list) and value and all(isinstance(row, list) for row in value)):
        return False
    if len({len(row) for row in value}) > 1:
        return False
    return all(isinstance(cell, int | float) for cell in value[0])
