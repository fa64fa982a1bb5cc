"""Columns of features whose cells look like numbers, and may be codes such as 02139 or 345.10."""

from collections.abc import Collection

import pandas as pd

from flower_cl.data.codes import merged_as_numbers, written_as_codes
from flower_cl.data.tables.formats import PLAIN
from flower_cl.data.tables.marks import NO_VALUE
from flower_cl.data.tables.parsing import distinct_values, parse_numbers
from flower_cl.data.tables.schema import Cells
from flower_cl.errors import SetupError, listing

DOUBTS_NOTE = "flower_cl.doubts"
"""The key in ``DataFrame.attrs`` under which a file's table keeps what must be asked about it."""
FEW_CODES = 64
"""As categories, so many values are each kept apart. More may be zero-padded amounts."""


def holds_codes(cells: Cells) -> bool:
    """Whether the column plainly holds codes: a few of them, which no quantity is written as."""
    texts = _repeated_texts(cells)
    return len(texts) <= FEW_CODES and bool(written_as_codes(texts))


def may_hold_codes(cells: Cells) -> list[str]:
    """Cells that speak against reading the column as numbers. Empty if there are none."""
    texts = _repeated_texts(cells)
    return merged_as_numbers(texts) or written_as_codes(texts)[:2]


def doubt_about(cells: Cells, source: object) -> str | None:
    """What to ask where reading a file's column as numbers may lose what its cells say."""
    doubtful = may_hold_codes(cells)
    if not doubtful:
        return None
    return (
        f"{source}, column {cells.name!r} has {listing(doubtful)}, so it may hold codes and "
        f'not numbers. Say which: text = ["{cells.name}"] or numbers = ["{cells.name}"].'
    )


def check_no_doubts(*given: object) -> None:
    """Refuse tables that have a ``DOUBTS_NOTE``. A run that has begun is not asked."""
    notes = [rows.attrs.get(DOUBTS_NOTE) for rows in given if isinstance(rows, pd.DataFrame)]
    if any(notes):
        raise SetupError("\n".join(dict.fromkeys(filter(None, notes))))


def as_numbers(cells: Cells) -> Cells:
    """The numbers that a ``numbered`` column stands for. If it has other texts, the same cells."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.cat.codes
    values = distinct_values(cells, NO_VALUE)
    numbers = parse_numbers(values, PLAIN)
    if numbers.hasnans:
        return cells
    return cells.map(dict(zip(values, numbers, strict=True))).astype(float)


def check_spelling_kept(numbers: Cells, categories: Collection[str], source: object) -> None:
    """Refuse numbers in a column whose codes they can't spell, as pandas makes 7 of 007."""
    coded = {float(text): text for text in categories if _is_lost_as_number(text)}
    lost = numbers[numbers.isin(list(coded))]
    if len(lost):
        raise SetupError(
            f"{source} has numbers in the column {numbers.name!r}, where the model learned codes "
            f"such as {coded[float(lost.iloc[0])]!r}. Read that column as text, in pandas with "
            f"dtype={{{numbers.name!r}: str}}."
        )


def _is_lost_as_number(text: str) -> bool:
    if not text.replace(".", "", 1).isdecimal():
        return False
    number = float(text) if "." in text else int(text[:400])
    return bool(merged_as_numbers([text, str(number)]))


def _repeated_texts(cells: Cells) -> list[str]:
    """The distinct texts of a column whose values repeat, as codes do. Otherwise none."""
    values = cells.unique()
    if 2 * len(values) > len(cells):
        return []
    texts = (value.strip() for value in values if isinstance(value, str))
    return [text for text in texts if text.casefold() not in NO_VALUE]
