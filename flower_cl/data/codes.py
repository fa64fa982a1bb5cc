"""Tells codes that are written in digits, such as 007 and 345.10, from quantities."""

import re
from collections.abc import Collection, Iterable

import pandas as pd

from flower_cl.data.tables.reader import NO_VALUE, USUAL, Cells, distinct_values, parse_numbers
from flower_cl.errors import SetupError, listing

FLOAT_DIGITS = 15
"""A float holds every whole number of so many digits exactly."""

_FORMS = re.compile(r"(?P<digits>\d+([eE]\d+)?)|(?P<decimal>\d+\.\d+)")
_PADDED = re.compile(r"0\d{2,}")
_EXPONENT = re.compile(r"\d+[eE]\d+")


def merged_as_numbers(texts: Iterable[str]) -> list[str]:
    """Find two different texts that may be two codes but are one float, if there are any.

    Programs write a whole number both as 1 and as 1.0, so those two are no such pair.

    >>> merged_as_numbers(["345.1", "2", "345.10"]), merged_as_numbers(["1", "1.0"])
    (['345.1', '345.10'], [])
    """
    firsts: dict[tuple[str | None, float], str] = {}
    for text in texts:
        form = _FORMS.fullmatch(text)
        if form is None or (form["decimal"] and float(text) == 0):
            continue
        first = firsts.setdefault((form.lastgroup, float(text)), text)
        if first.casefold() != text.casefold():
            return [first, text]
    return []


def written_as_codes(texts: Collection[str]) -> list[str]:
    """Find the texts that show a column to hold codes, since no program writes numbers so.

    Those have leading zeros or more digits than a float holds, or most of them look like 1E3.

    >>> written_as_codes(["02139", "94110"]), written_as_codes(["01", "12", "0.5"])
    (['02139'], [])
    """
    if all(text.isdecimal() for text in texts):
        return [text for text in texts if _PADDED.fullmatch(text) or len(text) > FLOAT_DIGITS]
    exponents = [text for text in texts if _EXPONENT.fullmatch(text)]
    return exponents if 2 * len(exponents) > len(texts) else []


def has_leading_zero(number: str) -> bool:
    """Whether a text starts as 07 does, and not as 0.7."""
    return number.startswith("0") and number[1:2].isdigit()


AMBIGUITY_NOTE = "flower_cl.doubts"
"""The key in ``DataFrame.attrs`` under which a file's table notes columns that may be codes."""
FEW_CODES = 64
"""The most values that the encoder keeps apart as categories. More may be zero-padded amounts."""


def holds_codes(cells: Cells) -> bool:
    """Whether a column plainly holds codes: few distinct values, written as no quantity is."""
    texts = _repeated_texts(cells)
    return len(texts) <= FEW_CODES and bool(written_as_codes(texts))


def may_hold_codes(cells: Cells) -> list[str]:
    """Find cells that suggest that a column holds codes and not numbers, if there are any."""
    texts = _repeated_texts(cells)
    return merged_as_numbers(texts) or written_as_codes(texts)[:2]


def ambiguity_of(cells: Cells, source: object) -> str | None:
    """Write the question for the user, if reading a column as numbers may lose its codes."""
    suspect = may_hold_codes(cells)
    if not suspect:
        return None
    return (
        f"{source}, column {cells.name!r} has {listing(suspect)}, so it may hold codes and "
        f'not numbers. Say which: text = ["{cells.name}"] or numbers = ["{cells.name}"].'
    )


def check_no_ambiguous_codes(*given: object) -> None:
    """Refuse tables that have an ``AMBIGUITY_NOTE``. This is not called for a resumed run."""
    notes = [rows.attrs.get(AMBIGUITY_NOTE) for rows in given if isinstance(rows, pd.DataFrame)]
    if any(notes):
        raise SetupError("\n".join(dict.fromkeys(filter(None, notes))))


def as_numbers(cells: Cells) -> Cells:
    """Convert a ``numbered`` column to its numbers. One with other texts is returned as it is."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.cat.codes
    values = distinct_values(cells, NO_VALUE)
    numbers = parse_numbers(values, USUAL)
    if numbers.hasnans:
        return cells
    return cells.map(dict(zip(values, numbers, strict=True))).astype(float)


def codes_lost_as_numbers(categories: Iterable[str]) -> dict[float, str]:
    """Find the categories that lose their spelling when pandas reads them as numbers.

    >>> codes_lost_as_numbers(["007", "12", "clay"])
    {7.0: '007'}
    """
    return {float(text): text for text in categories if _is_lost_as_number(text)}


def _is_lost_as_number(text: str) -> bool:
    if not text.replace(".", "", 1).isdecimal():
        return False
    number = float(text) if "." in text else int(text[:400])
    return bool(merged_as_numbers([text, str(number)]))


def _repeated_texts(cells: Cells) -> list[str]:
    """List a column's distinct texts if its values repeat, as codes do, and otherwise none."""
    values = cells.unique()
    if 2 * len(values) > len(cells):
        return []
    texts = (value.strip() for value in values if isinstance(value, str))
    return [text for text in texts if text.casefold() not in NO_VALUE]
