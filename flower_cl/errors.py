"""The exceptions that users see, and helpers for wording their messages."""

import difflib
import importlib.util
from collections.abc import Iterable, Mapping


class SetupError(ValueError):
    """A setting or an input is wrong. The message names it."""


class Damaged(SetupError):
    """A stored file is missing, or is not as it was written. The message says what to do."""


class RunError(RuntimeError):
    """A run that had started could not continue."""


class PartiesFailed(RunError):
    """Too few parties answered. ``failures`` has the short reason for each that didn't."""

    def __init__(self, message: str, failures: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.failures: dict[str, str] = {}
        if failures:
            self.failures.update(failures)


class PartiesUnfit(PartiesFailed, SetupError):
    """Some parties can't take part as they are set up. Nothing has been trained."""


class Paused(Exception):
    """The run has saved itself and waits for a person's labels. The message says what to do."""


def require(extra: str, purpose: str, *modules: str) -> None:
    """Raise a ``SetupError`` that says what to install, if any of the ``modules`` is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise SetupError(
                f"{purpose} needs {module}, which comes with the '{extra}' extra. "
                f"In flower-cl's folder, run: pip install '.[{extra}]'"
            )


def listing(items: Iterable[object], most: int = 8) -> str:
    """Name a few items, and count the rest.

    >>> listing("abcd", most=2)
    "'a', 'b' and 2 more"
    """
    names = [repr(str(item)) for item in items]
    named = ", ".join(names[:most])
    if len(names) <= most:
        return named
    return f"{named} and {len(names) - most} more"


def suggestion(word: object, choices: Iterable[object]) -> str:
    """Suggest the choice closest to an unknown word or, if none is close, list the choices.

    >>> suggestion("runds", ["rounds", "gamma"])
    "Did you mean 'rounds'?"
    """
    known = [str(choice) for choice in choices]
    close = difflib.get_close_matches(str(word), known, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"Choose from {listing(known, most=24)}."
