"""Telling a simulation's user what went wrong at a party."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flower_cl.client.logs import last_traceback
from flower_cl.errors import PartiesFailed, listing
from flower_cl.server.failures import Failure, sentences
from flower_cl.storage.files import folder_name


@contextmanager
def explained(parties: Path) -> Iterator[None]:
    """Put the parties' own words into a failure. Only a simulation can read their folders."""
    try:
        yield
    except PartiesFailed as failure:
        folders = {name: parties / folder_name(name) for name in failure.failures}
        by_text: dict[str, list[str]] = {}
        unexplained = {}
        for name, reason in failure.failures.items():
            note = folders[name] / "last_error.txt"
            if isinstance(reason, Failure) and reason.declined and note.exists():
                by_text.setdefault(note.read_text(encoding="utf-8"), []).append(name)
            else:
                unexplained[name] = reason
        if not by_text:
            raise

        lines = [f"Party {listing(names)}: {text}" for text, names in by_text.items()]
        lines += [sentences(unexplained), *getattr(failure, "__notes__", ())]
        told = type(failure)("\n".join(filter(None, lines)), failure.failures)
        last = list(by_text.values())[-1][-1]
        raise told from PartyTraceback(last_traceback(folders[last]))


class PartyTraceback(Exception):
    """Shows where a party's error was raised, above the error that the caller gets."""
