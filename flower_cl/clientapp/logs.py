"""A party's own records: what went wrong, and everything that it sent."""

import json
import logging
import traceback
from datetime import UTC, datetime
from pathlib import Path

from flwr.app import RecordDict

from flower_cl.errors import SetupError
from flower_cl.protocol.records import Header, to_files
from flower_cl.storage.files import FORMAT, content_hash, write_atomically


def log_error(folder: Path | None, error: BaseException) -> None:
    """Keep an exception's text at the party: in its folder or, failing that, its process's log."""
    plain = isinstance(error, SetupError)
    try:
        if folder is not None:
            summary = str(error) if plain else f"{type(error).__name__}: {error}"
            write_atomically(folder / "last_error.txt", summary.encode(errors="replace"))
            with (folder / "errors.log").open("a", encoding="utf-8", errors="replace") as log:
                print("\n", _now(), "".join(traceback.format_exception(error)), sep="\n", file=log)
            return
    except OSError:
        pass  # the error may itself be a full disk
    logging.getLogger("flwr").error("flower-cl: %s", error, exc_info=None if plain else error)


def last_traceback(folder: Path) -> str:
    """The latest entry in a party's errors.log. Two empty lines come before each."""
    log = (folder / "errors.log").read_text(encoding="utf-8")
    return log[log.rfind("\n\n\n") + 1 :]


def audit(folder: Path, header: Header, content: RecordDict) -> None:
    """Record a reply before it leaves: a line of JSON, and a file for each array."""
    files = to_files(content)
    kind, body = files.pop("kind").decode(), json.loads(files.pop("body.json"))
    arrays = {}
    for name, array in files.items():
        arrays[name.removesuffix(".npy")] = saved = f"audit/{content_hash(array)[:24]}.npy"
        write_atomically(folder / saved, array)
    entry = {"format": FORMAT, "time": _now(), **header.model_dump(), "kind": kind, "body": body}
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "audit.jsonl").open("a", encoding="utf-8") as log:
        print(json.dumps(entry | {"arrays": arrays}), file=log)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
