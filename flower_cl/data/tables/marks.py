"""The words that people type for "no value", in lower case."""

from collections.abc import Iterable
from typing import TypeAlias

Marks: TypeAlias = frozenset[str]

NO_LABEL: Marks = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", r"\n"})
"""In the target column, where a dash or a full stop may be a class."""

NO_TEXT: Marks = NO_LABEL | {"-", "--", "\N{EN DASH}", "\N{EM DASH}", "."}
"""In a column of categories or sentences."""

ALSO_WORDS: Marks = frozenset({"none", "nat"})
"""Gaps among numbers and dates, but values in text: none, mild, severe."""

NO_VALUE: Marks = NO_TEXT | ALSO_WORDS
"""In a column of numbers or dates."""


def as_marks(words: Iterable[str]) -> Marks:
    """A user's marks, in the form in which cells are compared with them."""
    return frozenset(word.strip().casefold() for word in words)
