"""Labels with several values a row. They are kept as a structured array, with one item a row.

So code that counts, splits or samples labels needn't know how many values each has.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def records_of(columns: Mapping[str, ArrayLike]) -> NDArray[Any]:
    """Join named columns of numbers, with NaN for a missing value, into one label for each row.

    >>> labels = records_of({"toxic": [1, None], "soluble": [0, 1]})
    >>> len(labels), names_of(labels), labels["toxic"].tolist()
    (2, ('toxic', 'soluble'), [1.0, nan])
    """
    values = [np.asarray(column, np.float64) for column in columns.values()]
    table = np.ascontiguousarray(np.column_stack(values))
    return table.view([(name, np.float64) for name in columns])[:, 0]


def observations_of(events: ArrayLike, times: ArrayLike) -> NDArray[Any]:
    """Join each row's time with whether an event ended it, in the form that scikit-survival takes.

    >>> are_observations(observations_of([True, False], [3, 8]))
    True
    """
    labels = np.empty(np.shape(times), [("event", np.bool_), ("time", np.float64)])
    labels["event"], labels["time"] = events, times
    return labels


def names_of(labels: NDArray[Any]) -> tuple[str, ...]:
    """The names of the values that each row has. Empty for plain labels."""
    return labels.dtype.names or ()


def are_observations(labels: NDArray[Any]) -> bool:
    """Whether the labels are events and times."""
    return len(names_of(labels)) == 2 and labels.dtype[0].kind == "b"


def are_positions(names: Sequence[object]) -> bool:
    """Whether these are the names that the columns of an unnamed array get."""
    return bool(names) and list(map(str, names)) == list(map(str, range(len(names))))


def have_values(labels: NDArray[Any]) -> NDArray[np.bool_]:
    """Say for each row whether it has any label. A row with no time has no event either."""
    numbers = [labels[name] for name in names_of(labels) if labels.dtype[name].kind == "f"]
    return np.asarray(~np.isnan(numbers).all(axis=0))


def as_bytes(labels: NDArray[Any]) -> NDArray[Any]:
    """Give each row's labels as one value that pandas can compare, even if they have gaps."""
    return np.array([row.tobytes() for row in labels], object)
