"""Tells codes that are written in digits, such as 007 and 345.10, from quantities."""

import re
from collections.abc import Collection, Iterable

FLOAT_DIGITS = 15
"""A float holds every whole number of so many digits exactly."""

_FORMS = re.compile(r"(?P<digits>\d+([eE]\d+)?)|(?P<decimal>\d+\.\d+)")
_PADDED = re.compile(r"0\d{2,}")
_EXPONENT = re.compile(r"\d+[eE]\d+")


def merged_as_numbers(texts: Iterable[str]) -> list[str]:
    """Two different texts that may be two codes, and are one float. Empty if there are none.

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
    """The texts that show a column to hold codes, since no program writes a quantity so.

    Those have leading zeros or more digits than a float holds, or most of them look like 1E3.

    >>> written_as_codes(["02139", "94110"]), written_as_codes(["01", "12", "0.5"])
    (['02139'], [])
    """
    if all(text.isdecimal() for text in texts):
        return [text for text in texts if _PADDED.fullmatch(text) or len(text) > FLOAT_DIGITS]
    exponents = [text for text in texts if _EXPONENT.fullmatch(text)]
    return exponents if 2 * len(exponents) > len(texts) else []


def has_leading_zero(number: str) -> bool:
    """Whether it starts as 07 does, and not as 0.7."""
    return number.startswith("0") and number[1:2].isdigit()
