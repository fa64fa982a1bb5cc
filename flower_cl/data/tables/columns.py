"""Finding columns by name, whatever their order, case or padding."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any

import pandas as pd

from flower_cl.errors import SetupError, listing, suggestion


def as_text(cell: Any) -> str:
    """A cell as it would be typed.

    >>> as_text(7.0), as_text(" clay ")
    ('7', 'clay')
    """
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell).strip()


def name_key(name: Hashable) -> str:
    """What is left of a name without its case and padding."""
    return " ".join(str(name).split()).casefold()


def find_name(names: Collection[Hashable], name: Hashable) -> Hashable | None:
    """This name or, failing that, the only one that differs from it by case or padding."""
    if name in names:
        return name
    return finder(names)(name)


def finder(names: Iterable[Hashable]) -> Callable[[Hashable], Hashable | None]:
    """``find_name`` for many names among the same ones, which are gone through only once."""
    listed = _as_list(names)
    exact = set(listed)
    by_key: dict[str, list[Hashable]] = {}

    def find(name: Hashable) -> Hashable | None:
        if name in exact:
            return name
        if not by_key:
            for other in listed:
                by_key.setdefault(name_key(other), []).append(other)
        alike = by_key.get(name_key(name), [])
        return alike[0] if len(alike) == 1 else None

    return find


def _as_list(names: Iterable[Hashable]) -> list[Hashable]:
    """pandas hands out an index's names slowly when they are asked for one by one."""
    return names.tolist() if isinstance(names, pd.Index) else list(names)


def find_column(table: pd.DataFrame, name: Hashable) -> Hashable | None:
    """The table's own spelling of a name, if it has that column."""
    return find_name(table.columns, name)


def locate(available: Iterable[Hashable], wanted: Iterable[Hashable], source: object) -> list[int]:
    """The position of each wanted column. One that is absent or in doubt is an error.

    >>> locate(["Depth", "b", "B"], ["B", "depth "], "The pool")
    [2, 0]
    """
    available = _as_list(available)
    wanted = _as_list(wanted)
    repeated = [name for name, count in Counter(available).items() if count > 1]
    if repeated:
        raise SetupError(f"{source}: more than one column is called {listing(repeated)}.")
    positions = {name: position for position, name in enumerate(available)}
    spelt_exactly = set(wanted)
    spare = [name for name in available if name not in spelt_exactly]
    find_spare = finder(spare)
    found = [name if name in positions else find_spare(name) for name in wanted]
    claims = Counter(found)
    lost = [
        name
        for name, match in zip(wanted, found, strict=True)
        if match is None or claims[match] > 1
    ]
    if lost:
        message = f"{source} has no column {listing(lost)}."
        if spare:
            message += f" {suggestion(lost[0], spare)}"
        raise SetupError(message)
    return [positions[name] for name in found]


def select(table: pd.DataFrame, names: Iterable[Hashable], source: object) -> pd.DataFrame:
    """The named columns, in that order and under those names."""
    names = list(names)
    if table.columns.tolist() == names and not table.columns.has_duplicates:
        return table
    positions = locate(table.columns, names, source)
    return table.iloc[:, positions].set_axis(names, axis="columns")
