"""Reads a party's own rows for private sharing: each by itself, by rules from the pool.

An error here comes from the pool, the settings or the columns, and never from a row. A row that
can't be read has missing values or no label, and only the party's owner is warned.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.core.settings import amended
from flower_cl.data.holdings import as_pair
from flower_cl.data.kinds import as_rows
from flower_cl.data.labels import Label, are_words, encode
from flower_cl.data.pairing import by_id_or_missing
from flower_cl.data.records import names_of
from flower_cl.data.rows import Array, Rows, Table
from flower_cl.data.tables.by_row import warn_of_rows, with_missing_for_misfits
from flower_cl.data.tables.cells import text_of
from flower_cl.data.tables.reader import Column, find_name, kind_of
from flower_cl.embedding.axes import plain_axes
from flower_cl.errors import SetupError
from flower_cl.migrations.labels import LabelsWithFormer
from flower_cl.party import Party, holdings_of, with_files_read_by_row
from flower_cl.protocol.replies import Refusal

MAX_WIDTH = 4096
NOT_TEXT = re.compile("[\0\ud800-\udfff]")
"""What a label may not hold: pandas cuts text off at a zero byte, and fails on half a character."""

_copies = WeakKeyDictionary[Party, dict[tuple[Label, ...], Party]]()
_already_read = WeakSet[Party]()


def as_private_party(party: Party, classes: Sequence[Label] = ()) -> Party:
    """A copy of the party whose rows are read one by one, for a private run with these classes.

    The copy is cached, so its rows are read once.
    """
    if party in _already_read:
        return party
    copies = _copies.setdefault(party, {})
    key = tuple(classes)
    if key not in copies:
        check_kind_of_pool(holdings_of(party).pool)
        copy = with_files_read_by_row(party)
        roles = [
            role for role in ("train", "validation", "test") if getattr(copy, role) is not None
        ]
        copy = amended(copy, **{role: _labeled(copy, role, classes) for role in roles})
        _already_read.add(copy)
        copies[key] = copy
    return copies[key]


def check_kind_of_pool(pool: Rows) -> None:
    """Refuse a pool of texts or image files, whose readers can fail on one row."""
    first: Any = pool.take(slice(1)).plain
    if pool.schema is None and first.dtype.kind not in "biuf":
        raise SetupError(
            "Private sharing takes tables and arrays of numbers. Give images as an array, and turn "
            "text into embeddings first, by a model that was trained on no party's rows."
        )


def check_width(pool: Rows) -> None:
    """Refuse a pool whose rows make too many numbers."""
    width = math.prod(pool.shape)
    if pool.schema is not None:
        width = plain_axes(pool)(pool.take(slice(1))).shape[1]
    if width > MAX_WIDTH:
        raise SetupError(
            f"A row of the pool makes {width:,} numbers, and private sharing takes at most "
            f"{MAX_WIDTH:,}. Drop columns, or use shorter embeddings."
        )


def label_text(label: Any) -> str | None:
    """The label as it would be typed, or None if it can't be a class.

    >>> label_text(1.0), label_text([1]), label_text("a\\0b")
    ('1', None, None)
    """
    text = text_of(label) if isinstance(label, Label | np.generic) else None
    return None if text is None or NOT_TEXT.search(text) else text


def _labeled(party: Party, role: str, classes: Sequence[Label]) -> tuple[Rows, Any] | None:
    """Read the rows and labels of one role, or return None if no row has a label.

    The train rows are kept even then, since their columns show in a refusal.
    """
    source = f"{party.name}'s {role} rows"
    given, given_labels = as_pair(getattr(party, role), role)
    given_labels = by_id_or_missing(given, _as_stated(given_labels, classes), party.pool_ids)
    is_loose = isinstance(given, np.ndarray) and given.dtype.kind in "OU"
    misshapen: list[int] = []
    if is_loose or isinstance(given, list | tuple):
        if is_loose and given.ndim > 1:
            _check_shape(party, given.shape[1:], role)
        rows, misshapen = _from_list(party, given)
        warn_of_rows(source, misshapen, "left out of private sharing, with another shape.")
    else:
        rows = as_rows(given, role)
    labels = _labels(given_labels, len(rows), role, without=set(misshapen))
    if role != "train" and not labels.notna().any():
        return None
    return _typed(party, rows, role, source), labels


def _as_stated(labels: Any, classes: Sequence[Label]) -> Any:
    """Give each of a data set's labels by name, or by number if the classes lack that word."""
    if not isinstance(labels, LabelsWithFormer) or labels.declared is None or labels.former is None:
        return labels
    are_stated = encode(labels.declared, classes) >= 0
    return [
        number if name is None or (are_words([name]) and not is_stated) else name
        for name, number, is_stated in zip(
            labels.declared.tolist(), labels.former.tolist(), are_stated, strict=True
        )
    ]


def _labels(given: Any, count: int, role: str, without: set[int]) -> "pd.Series[Any]":
    """Make a series in which each label keeps its own type. pandas would find one for them all."""
    if not isinstance(given, list | tuple):
        values = np.asarray(given)
        if names_of(values) or (values.shape[:1] == (count,) and values.size > count):
            raise Refusal(
                "task",
                f"Its {role} rows have several labels or an event and a time each, and private "
                "sharing is for classification only.",
            )
        if values.shape not in {(count,), (count, 1)}:
            raise SetupError(f"{role} has {count} rows, but labels of shape {values.shape}.")
        listed = values.ravel().tolist()
    elif len(listed := list(given)) != count:
        raise SetupError(f"{role} has {count} rows, but {len(listed)} labels.")
    labels = [
        None if place in without or label_text(label) is None else label
        for place, label in enumerate(listed)
    ]
    are_alike = len(set(map(type, labels))) == 1
    name = getattr(given, "name", None)
    return pd.Series(labels, dtype=None if are_alike else object, name=name)


def _from_list(party: Party, given: Any) -> tuple[Rows, list[int]]:
    """Read a list of rows into the pool's shape, and say which rows have another shape."""
    pool = holdings_of(party).pool
    chosen = _chosen(party)
    grid = np.full((len(given), *pool.shape), None, object)
    misshapen = []
    for place, row in enumerate(given):
        cells = _cells_of(row, pool.shape)
        if cells.shape == pool.shape:
            grid[place, ...] = cells
        elif chosen is not None and cells.shape == (len(chosen), *pool.shape[1:]):
            grid[place, chosen] = cells
        else:
            misshapen.append(place)
    if pool.schema is not None:
        return Table.of(pd.DataFrame(grid, dtype=object)), misshapen
    listed = pd.Series(grid.ravel(), dtype=object)
    numbers = with_missing_for_misfits(listed, Column("number"), f"{party.name}'s rows")
    return Array(numbers.to_numpy().reshape(grid.shape)), misshapen


def _cells_of(row: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    if len(shape) == 1 and isinstance(row, list | tuple):
        return np.fromiter(row, object, len(row))  # NumPy itself would look inside each cell
    try:
        return np.asarray(row, object)
    except ValueError:  # its parts differ in shape
        return np.empty(0, object)


def _typed(party: Party, rows: Rows, role: str, source: str) -> Rows:
    """Read cells as numbers or dates wherever the pool's column is of that kind."""
    pool = holdings_of(party).pool
    if not (rows.names and pool.names):
        _check_shape(party, rows.shape, role)
    if pool.schema is None:
        return rows
    if not (rows.names and pool.names):
        names = list(pool.schema)
        if rows.shape != pool.shape:
            names = [names[position] for position in _chosen(party) or ()]
        rows = rows.named(names)
    rows.locate([], role)  # which refuses a name that is repeated

    frame = pd.DataFrame(rows.plain)
    typed = frame.copy(deep=False)
    typed.attrs = rows.plain.attrs  # type: ignore[union-attr]
    for name, column in pool.schema.items():
        own = name if name in frame.columns else find_name(frame.columns, name)
        if own is not None and column.kind not in {"text", kind_of(frame[own].dtype)}:
            # A marker such as -999 stays a number, as it does in a column that is typed already.
            without_markers = replace(column, missing=None)
            typed[own] = with_missing_for_misfits(frame[own], without_markers, source).to_numpy()
    return Table.of(typed)


def _check_shape(party: Party, own: Sequence[int], role: str) -> None:
    shape = holdings_of(party).pool.shape
    chosen = _chosen(party)
    if own != shape and (chosen is None or own != (len(chosen), *shape[1:])):
        raise SetupError(f"{role} has rows of shape {own}, and the pool's are {shape}.")


def _chosen(party: Party) -> list[int] | None:
    if party.columns is None:
        return None
    return holdings_of(party).pool.locate(party.columns, "The pool")
