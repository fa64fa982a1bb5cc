"""Keeps labels and missing values as earlier releases read them, for what those releases stored.

Release 0.2.0 took codes for numbers, knew a data set's classes by number, and paired a Series with
its rows by position. A run's models and classes were made from that reading, so labels carry it
beside today's, and ``client.former_reading`` chooses the one with which a stored run began.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

FORMER_LABELS_NOTE = "flower_cl.former"
"""The key in ``attrs`` under which a Series of labels lists their former readings."""
MARKERS_OF_0_1_0 = frozenset(
    {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", r"\n", "none", "nat"}
    | {"-", "--", "\N{EN DASH}", "\N{EM DASH}", "."}
)


class LabelsWithFormer(np.ndarray):
    """An array of labels that also holds what release 0.2.0 read in their place.

    Indexing keeps these attributes, and no other operation does.

    Attributes
    ----------
    former : each label as release 0.2.0 read it.
    declared : a data set's name for each label's number, or None, whatever its other labels are.
    name : the name of the Series that the labels came from.
    """

    former: NDArray[Any] | None = None
    declared: NDArray[Any] | None = None
    name: Any = None

    def __getitem__(self, rows: Any) -> Any:
        chosen = super().__getitem__(rows)
        if isinstance(chosen, LabelsWithFormer) and self.former is not None:
            chosen.former = self.former[rows]
            chosen.declared = None if self.declared is None else self.declared[rows]
        return chosen

    def __reduce__(self) -> Any:
        return with_former, (np.asarray(self), self.former, self.declared, self.name)


def with_former(
    labels: NDArray[Any],
    former: NDArray[Any] | None,
    declared: NDArray[Any] | None = None,
    name: Any = None,
) -> NDArray[Any]:
    """Attach to the labels their ``former`` reading.

    >>> former_of(with_former(np.array(["2.50", "7"]), np.array([2.5, 7]))[:1])
    array([2.5])
    """
    both = labels.view(LabelsWithFormer)
    both.former, both.declared, both.name = former, declared, name
    return both


def with_former_parsing(
    labels: NDArray[Any], texts: NDArray[Any], numbers: NDArray[Any], *, is_padded: bool
) -> NDArray[Any]:
    """Attach what release 0.2.0 made of a file's label ``texts``, if that differs from today's.

    It read them as ``numbers``, unless one had a leading zero.
    """
    former = texts if is_padded else numbers
    return labels if labels.tolist() == former.tolist() else with_former(labels, former)


def former_of(labels: Any) -> NDArray[Any] | None:
    """Get the former reading that is attached to these labels, if there is one."""
    return labels.former if isinstance(labels, LabelsWithFormer) else None


def labels_of_0_2_0(labels: Any) -> Any:
    """Read a party's labels, in any container, as release 0.2.0 did."""
    former = former_of(labels)
    if former is not None:
        return with_former(former, None, name=labels.name)
    if isinstance(labels, list | tuple):
        return np.asarray(pd.Series(labels))
    if isinstance(labels, pd.Series):
        return with_former(np.asarray(labels), None, name=labels.name)
    return labels


def paired_by_position(values: Any, rows: Any) -> Any:
    """Give a Series the index of its rows, so that they pair by position as in release 0.2.0."""
    has_index = isinstance(rows, pd.DataFrame | pd.Series) and isinstance(values, pd.Series)
    return values.set_axis(rows.index) if has_index and len(rows) == len(values) else values


def differ_only_in_names(one: NDArray[Any], other: NDArray[Any]) -> bool:
    """Whether two readings give the same labels, or the same classes under other names."""
    if set(one.tolist()) == set(other.tolist()):
        return np.array_equal(one, other)
    return np.array_equal(pd.factorize(one)[0], pd.factorize(other)[0])


def with_markers_of_0_1_0(
    schema: Mapping[Hashable, Any], categories: Mapping[int, set[str]], *, from_files: bool
) -> dict[Hashable, Any]:
    """Add missing-value markers to the schema of a model from release 0.1.0, which saved none.

    That release read every marker in a file as missing, "none" too, and no marker in a DataFrame.
    The encoder's ``categories``, by column, show which markers were read as values. Without an
    encoder, a model that a scenario named was trained on files.
    """
    read = dict(schema)
    for position, (name, column) in enumerate(schema.items()):
        if position in categories:
            read[name] = replace(column, missing=MARKERS_OF_0_1_0 - categories[position])
        elif column.kind == "text" and from_files:
            read[name] = replace(column, missing=MARKERS_OF_0_1_0)
    return read
