"""A party's own records: what went wrong, and everything that it sent."""

import json
import logging
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from flwr.app import RecordDict

from flower_cl.errors import SetupError
from flower_cl.privacy.in_force import InForce
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.records import Header, to_files
from flower_cl.storage.files import FORMAT, append_line, content_hash, write_atomically

LONGEST_ENTRY = 20_000
"""In characters. A traceback can quote a request, at far more than its own length."""


def log_error(folder: Path | None, error: BaseException, *, at_length: bool = True) -> None:
    """Keep an exception's text at the party: in its folder or, failing that, its process's log.

    Unless ``at_length``, only the latest is kept, so that the folder doesn't grow.
    """
    is_plain = isinstance(error, SetupError)
    summary = str(error)
    if isinstance(error, Malformed):
        summary = f"It was sent {error}."
    elif not is_plain:
        summary = f"{type(error).__name__}: {error}"

    if folder is not None:
        with suppress(OSError):  # the error may itself be a full disk
            _replace_if_changed(folder / "last_error.txt", summary.encode(errors="replace"))
            if at_length:
                _append_traceback(folder / "errors.log", error)
            return
    logging.getLogger("flwr").error("flower-cl: %s", summary, exc_info=None if is_plain else error)


def last_traceback(folder: Path) -> str:
    """The latest entry in a party's errors.log. Two empty lines come before each."""
    path = folder / "errors.log"
    if not path.exists():
        return ""
    log = path.read_text(encoding="utf-8", errors="replace")
    return log[log.rfind("\n\n\n") + 1 :]


def audit(folder: Path, header: Header, content: RecordDict, in_force: InForce) -> None:
    """Record a reply on the disk before it leaves: a line of JSON, and a file for each array."""
    files = to_files(content)
    kind = files.pop("kind").decode()
    body = json.loads(files.pop("body.json"))
    arrays = {}
    for name, array in files.items():
        saved = f"audit/{content_hash(array)[:24]}.npy"
        write_atomically(folder / saved, array)
        arrays[name.removesuffix(".npy")] = saved
    entry = {"format": FORMAT, "time": _now(), **header.model_dump(), "kind": kind, "body": body}
    entry |= {"arrays": arrays, "in_force": in_force.as_logged()}
    append_line(folder / "audit.jsonl", json.dumps(entry).encode())


def _replace_if_changed(path: Path, content: bytes) -> None:
    """Spare the disk a write, since a site that awaits approval is asked every few seconds."""
    if not path.exists() or path.read_bytes() != content:
        write_atomically(path, content)


def _append_traceback(path: Path, error: BaseException) -> None:
    text = "".join(traceback.format_exception(error))
    with path.open("a", encoding="utf-8", errors="replace") as log:
        print("\n", _now(), text[-LONGEST_ENTRY:], sep="\n", file=log)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
