"""How columns, classes and answers are spelt for a person, on a sheet and in Label Studio."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from flower_cl.data.labels import Label, label_key

ID = "pool_id"
ANSWER = "label"
SKIP = "skip"

# XML 1.0 has no way to hold these, not even as character references.
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_STARTS_A_VARIABLE = re.compile(r"\$(?=[\w\[\].{}])", re.ASCII)


class Answer(NamedTuple):
    """``id`` and ``text`` are spelt as on a sheet, where a formula has a quote before it.

    ``text`` is empty where nothing was answered, and None where the task was cancelled.
    An answer that is "tied" with another, or that a reviewer "rejected", settles nothing.
    """

    where: str
    id: str
    text: str | None
    standing: Literal["given", "tied", "rejected"] = "given"


def printable(text: str) -> str:
    r"""Text with its control characters written out.

    >>> print(printable("ring\a"))
    ring\x07
    """
    return _NOT_IN_XML.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def literal(text: str) -> str:
    """Text for a labeling config, which would take ``$10`` for a key of the task."""
    return _STARTS_A_VARIABLE.sub("\N{FULLWIDTH DOLLAR SIGN}", printable(text))


def choices_for(classes: Sequence[Label]) -> list[str]:
    """How Label Studio offers each class, and so how its export names it."""
    texts = [str(label) for label in classes]
    choices: list[str] = []
    for text in texts:
        choice = literal(text)
        while choice != text and choice in [*texts, *choices]:
            choice += "*"  # another class is really spelt so
        choices.append(choice)
    return choices


def skip_word(classes: Sequence[Label]) -> str:
    """The answer that skips a row, which must be no class.

    >>> skip_word(["hop", "jump"]), skip_word(["hop", "Skip"])
    ('skip', 'skip*')
    """
    taken = {label_key(label) for label in classes}
    word = SKIP
    while word in taken:
        word += "*"
    return word
