"""Reads labels with several values a row: a table of labels or numbers, or events and times.

The result is a structured array that keeps the user's own names, since those are no features.
"""

import math
import warnings
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_bool_dtype, is_list_like
from scipy import sparse

from flower_cl.core.arrays import Floats
from flower_cl.core.limits import MAX_CLASSES
from flower_cl.data.labels import label_key
from flower_cl.data.other_tasks import check_not_another_task
from flower_cl.data.records import are_positions, names_of, records_of
from flower_cl.data.tables.reader import (
    NO_LABEL,
    USUAL,
    Cells,
    Markers,
    Notation,
    as_text,
    numbers_among,
    parse_number,
)
from flower_cl.errors import SetupError, listing

OF_FLAGS = ("multi-label", "classification")
OF_NAMED_COLUMNS = ("multi-label", "multi-output")
OF_EVENTS = "survival"
FLAG_WORDS = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}


def structured(
    given: Any, task_name: str | None = None, source: str = "The labels", *, one_too: bool = False
) -> NDArray[Any] | None:
    """Read labels with several values a row, or give None if they are plain ones.

    One named column is plain, unless the task has named columns or ``one_too`` is set.

    >>> structured({"toxic": ["yes", None], "soluble": [False, True]}).tolist()
    [(1.0, 0.0), (nan, 1.0)]
    """
    table = as_table(given, source, one_too=one_too or task_name in OF_NAMED_COLUMNS)
    if table is None:
        return None
    has_events = task_name not in OF_NAMED_COLUMNS and _has_events(given)
    if has_events or task_name == OF_EVENTS:
        event, time = _event_and_time(table, source)
        return read_events(table[event], table[time], source)
    labels = read_columns(table, source)
    if task_name in OF_FLAGS:
        _check_flags(labels, source)
    return labels


def own_names(given: Any) -> list[str]:
    """The names that labels were given under, which may also be those of columns of the rows."""
    names: Sequence[Any] = [getattr(given, "name", None)]
    if isinstance(given, pd.DataFrame | Mapping):
        names = list(given)
    elif isinstance(given, np.ndarray) and names_of(given):
        names = [] if are_positions(names_of(given)) else names_of(given)
    return [name for name in names if isinstance(name, str)]


# Containers


def as_table(given: Any, source: str, *, one_too: bool = False) -> pd.DataFrame | None:
    """Put labels in a table whose cells are as they were given, or give None for plain labels."""
    if isinstance(given, np.ndarray) and names_of(given):
        return _checked(pd.DataFrame(given.ravel()), source)
    if isinstance(given, Mapping):
        given = of_columns(given, source)
    if isinstance(given, pd.DataFrame):
        is_plain = given.shape[1] == 1 and not one_too
        return as_table(given.iloc[:, 0], source) if is_plain else _checked(given, source)
    grid = _of_rows(given, source) if _holds_lists(given) else _of_array(given, source)
    if grid is not None:
        return as_table(grid, source, one_too=one_too)
    if one_too and own_names(given):
        return pd.DataFrame({given.name: np.asarray(given)})
    return None


def single_column(given: Any, source: str) -> Any:
    """Take plain labels out of the table of one column, or the lists of one, that they are in."""
    if isinstance(given, pd.DataFrame | Mapping) or sparse.issparse(given) or _holds_lists(given):
        table = as_table(given, source, one_too=True)
        assert table is not None
        return single_column(table.iloc[:, 0], source)
    return given


def of_columns(columns: Mapping[Any, Any], source: str) -> pd.DataFrame:
    """Make a table of a mapping of columns. Any Series among them give it their index."""
    try:
        return pd.DataFrame(columns)
    except ValueError as error:
        raise SetupError(f"{source} must be columns of one length: {error}") from error


def _holds_lists(given: Any) -> bool:
    """Whether each row's label is itself a list, an array, a mapping or an image."""
    is_loose = getattr(given, "ndim", None) == 1 and given.dtype == object
    return (is_loose or isinstance(given, list | tuple)) and any(map(has_parts, given))


def has_parts(label: Any) -> bool:
    """Whether one row's label is more than a single value."""
    if hasattr(label, "ndim"):  # pandas takes any tensor for a scalar
        return bool(label.ndim)
    return is_list_like(label) or hasattr(label, "__array_interface__")


def _of_rows(given: Any, source: str) -> pd.DataFrame:
    rows = [row.tolist() if hasattr(row, "tolist") else row for row in given]
    present = [row for row in rows if has_parts(row) or not pd.isna(row)]
    check_not_another_task(present, source, {*FLAG_WORDS, *NO_LABEL})
    blank: Any = {} if isinstance(present[0], Mapping) else [None] * len(present[0])
    return pd.DataFrame([row if has_parts(row) else blank for row in rows])


def _of_array(given: Any, source: str) -> pd.DataFrame | None:
    if getattr(given, "ndim", 0) < 2:
        return None
    if given.ndim > 2:
        check_not_another_task(np.asarray(given[:1]).tolist(), source, ())
    _check_width(given.shape[-1], source)
    if sparse.issparse(given):
        given = given.toarray()
    if np.ma.isMaskedArray(given):
        return pd.DataFrame(given)
    values = np.asarray(given)
    return pd.DataFrame(values.reshape(len(values), math.prod(values.shape[1:])))


def _check_width(width: int, source: str) -> None:
    if not 0 < width <= MAX_CLASSES:
        raise SetupError(
            f"{source} have {width:,} columns, and a run takes 1 to {MAX_CLASSES:,}. Keep those "
            "that matter. Masks, with a label for each pixel, are not a task that flower-cl takes."
        )


def _checked(table: pd.DataFrame, source: str) -> pd.DataFrame:
    """Name the columns by text, and refuse names that the parties couldn't tell apart."""
    _check_width(table.shape[1], source)
    names = [str(name).strip() for name in table.columns]
    counts = Counter(map(label_key, names))
    repeated = [name for name in names if counts[label_key(name)] > 1 or not name]
    if repeated:
        raise SetupError(
            f"{source} have the columns {listing(repeated)}. Give each a name of its own: label "
            "columns are matched by name, whatever the case."
        )
    return table.set_axis(names, axis="columns")


# Several labels or numbers


def read_columns(
    table: pd.DataFrame, source: object, markers: Markers = NO_LABEL, notation: Notation = USUAL
) -> NDArray[Any]:
    """Read each column as numbers, in which yes is 1, no is 0, and a marker is a gap."""
    remedy = (
        "Each of several labels is 0 or 1 (or no or yes, false or true), a number, or empty. "
        "Several classes in a column, as for token tags, and generated text are not tasks that "
        "flower-cl takes. For classes, name one target, or make a column of each: pd.get_dummies."
    )
    columns = table.items()
    return records_of({str(k): _numbers(x, source, markers, notation, remedy) for k, x in columns})


def _numbers(
    cells: Cells, source: object, markers: Markers, notation: Notation, remedy: str
) -> Floats:
    if cells.dtype == object and any(map(has_parts, cells)):
        check_not_another_task([[cell] for cell in cells if has_parts(cell)], str(source), ())
        cells = cells.map(str)
    codes, found = pd.factorize(cells)
    numbers = np.full(len(found) + 1, np.nan)  # the last is for a missing cell, whose code is -1
    if found.dtype.kind in "biuf" and np.isfinite(found).all() and markers == NO_LABEL:
        numbers[:-1] = found
        return numbers[codes]
    for code, cell in enumerate(found.tolist()):
        text = as_text(cell).casefold()
        if text in markers:
            continue
        numbers[code] = FLAG_WORDS.get(text, parse_number(cell, notation))
        if np.isnan(numbers[code]):
            row = cells.index[codes == code][0]
            raise SetupError(
                f"{source}, column {cells.name!r}, row {row}: {cell!r:.60} can't be read. "
                f"{_advice(cell, notation, remedy)}"
            )
    numbers[np.isin(numbers, numbers_among(markers))] = np.nan  # pandas writes -999 as -999.0
    return numbers[codes]


def _advice(cell: Any, notation: Notation, remedy: str) -> str:
    """Give the remedy, or the setting with which a file's cell could be read."""
    if not isinstance(cell, str):
        return remedy
    if cell[-1:].isdigit() and {",", "."} & set(cell) - {notation.decimal}:
        return 'In a file, set decimal = "," for 1,5 or thousands = "," for 1,500.'
    return f'If it means "no value", leave it empty or, in a file, add it to missing. {remedy}'


def _check_flags(labels: NDArray[Any], source: str) -> None:
    for name in names_of(labels):
        if (labels[name] == -1).any():
            raise SetupError(
                f"{source}, column {name!r}: -1 could mean no, or not known. Write 0 for no. Leave "
                'an unknown label empty (NaN) or, in a file, set missing = ["-1"]. If these are '
                'quantities, set task = "multi-output".'
            )


# Events and times


def _has_events(given: Any) -> bool:
    """Whether this is scikit-survival's array: a field of booleans and one of numbers."""
    if not (isinstance(given, np.ndarray) and len(names_of(given)) == 2):
        return False
    return sorted(given.dtype[place].kind for place in (0, 1)) in (["b", x] for x in "fiu")


def _event_and_time(table: pd.DataFrame, source: str) -> tuple[Hashable, Hashable]:
    """Tell the two columns apart. The events are booleans, or else have fewer different values."""
    if table.shape[1] != 2:
        raise SetupError(
            f"{source} have the columns {listing(table.columns)}, and survival takes two: whether "
            "the event happened, and the time. Competing risks, and a time of entry, are not "
            "tasks that flower-cl takes."
        )

    def unlike_events(name: Hashable) -> tuple[bool, bool, int]:
        cells = table[name].dropna().map(as_text).str.casefold()
        are_flags = cells.isin([*FLAG_WORDS, *NO_LABEL, "0", "1"]).all()
        return not is_bool_dtype(table[name]), not are_flags, cells.nunique()

    event, time = sorted(table.columns, key=unlike_events)
    return event, time


def read_events(
    events: Cells,
    times: Cells,
    source: object,
    markers: Markers = NO_LABEL,
    notation: Notation = USUAL,
) -> NDArray[Any]:
    """Read whether and when each row's event happened. A row with neither has NaN for its time."""
    coding = "An event is 1 (or true, yes) where it happened, and 0 where the row was censored."
    happened = _numbers(events, source, markers, notation, coding)
    length = "A time is a number from 0, such as the days until the event or the last contact."
    lengths = _numbers(times, source, markers, notation, length)
    _check_events(happened, f"{source}, column {events.name!r}", coding)
    problems = [
        (times, lengths < 0, f"the time is negative. {length}"),
        (times, np.isnan(lengths) & ~np.isnan(happened), "there is an event, 0 or 1, but no time."),
        (events, np.isnan(happened) & ~np.isnan(lengths), "there is a time, but no event, 0 or 1."),
    ]
    for cells, is_wrong, problem in problems:
        if is_wrong.any():
            first, *others = cells.index[is_wrong]
            more = f" and {len(others):,} more" if others else ""
            raise SetupError(
                f"{source}, column {cells.name!r}, row {first}{more}: {problem} Correct that, or "
                "leave the row out."
            )
    if "censor" in str(events.name).casefold():
        warnings.warn(
            f"{source}: 1 in {events.name!r} is read as an event. If it means that the row was "
            "censored, give the opposite.",
            stacklevel=2,
        )
    labels = np.empty(len(lengths), [(str(events.name), bool), (str(times.name), np.float64)])
    labels[str(events.name)], labels[str(times.name)] = happened == 1, lengths
    return labels


def _check_events(events: Floats, source: str, coding: str) -> None:
    found = np.unique(events[~np.isnan(events)]).tolist()
    if set(found) <= {0, 1}:
        return
    if set(found) <= {1, 2}:
        coding += " If 2 is the event, as in R, subtract 1."
    elif all(code.is_integer() and code >= 0 for code in found):
        coding += (
            " Competing risks are not a task that flower-cl takes. To predict one kind of event, "
            "give 1 for that and 0 for the others."
        )
    raise SetupError(f"{source} has the values {listing(map(as_text, found), most=4)}. {coding}")
