"""Carrying a run's records from Flower's ServerApp to the trackers in the caller's process."""

import pickle
from collections.abc import Mapping, Sequence
from operator import methodcaller
from pathlib import Path
from typing import Any

from flower_cl.server.tracking.base import Heading, Record, Status, Tracker
from flower_cl.storage.files import write_atomically


class Dispatches(Tracker):
    """Calls to a tracker, as numbered files in the launcher's own scratch folder.

    The ServerApp's copy leaves them there, and the launcher's copy delivers them.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._count = 0

    def __str__(self) -> str:
        return "that passes the records on to the caller"

    def begin(self, heading: Heading, past: Sequence[Record]) -> None:
        self._leave(methodcaller("begin", heading, past))

    def add(self, records: Sequence[Record]) -> None:
        self._leave(methodcaller("add", records))

    def end(self, status: Status, summary: Mapping[str, Any] | None) -> None:
        self._leave(methodcaller("end", status, summary))

    def deliver(self, tracker: Tracker) -> None:
        """Make the calls that have been left since the last time, in their order."""
        while self._next.exists():
            call = pickle.loads(self._next.read_bytes())
            self._next.unlink()
            self._count += 1
            call(tracker)

    @property
    def _next(self) -> Path:
        return self._folder / f"dispatch-{self._count}.pkl"

    def _leave(self, call: methodcaller) -> None:
        write_atomically(self._next, pickle.dumps(call))
        self._count += 1
