"""Telling a simulation's user what went wrong at a party."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flower_cl.errors import PartiesFailed, listing
from flower_cl.serverapp.run.nodes import sentences
from flower_cl.storage.files import folder_name


@contextmanager
def explained(parties: Path) -> Iterator[None]:
    """Put the parties' own words into a failure. Only a simulation can read their folders."""
    try:
        yield
    except PartiesFailed as failure:
        by_text, rest = dict[str, list[str]](), {}
        for name, reason in failure.failures.items():
            note = parties / folder_name(name) / "last_error.txt"
            if note.exists() and not reason.startswith(("sent", "missed", "is not connected")):
                by_text.setdefault(note.read_text(encoding="utf-8"), []).append(name)
                log = note.with_name("errors.log").read_text(encoding="utf-8")
            else:
                rest[name] = reason
        if not by_text:
            raise
        lines = [f"Party {listing(names)}: {text}" for text, names in by_text.items()]
        told = type(failure)("\n".join([*lines, sentences(rest)]).strip(), failure.failures)
        raise told from PartyTraceback(log[log.rfind("\n\n\n") + 1 :])


class PartyTraceback(Exception):
    """Shows where a party's error was raised, above the error that the caller gets."""
