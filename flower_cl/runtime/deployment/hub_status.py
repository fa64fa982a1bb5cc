"""What a hub knows of its members and runs. It logs each change, and keeps it across restarts."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from flower_cl.errors import SetupError, listing
from flower_cl.runtime.deployment import timeouts
from flower_cl.runtime.deployment.news import MOST_RUNS, RunState
from flower_cl.server.status import RunStatus
from flower_cl.storage.files import read_json, write_json

STATUS_FILE = "status.json"
SAVE_SECONDS = 60.0
"""How stale the saved rounds and times may be. Arrivals, departures and endings are saved soon."""


class MemberStatus(BaseModel):
    """Whether a member is connected, since when, and when its last request came.

    ``same_list`` is whether it says that it has the hub's member list. A SuperNode doesn't say.
    """

    connected: bool = False
    since: datetime | None = None
    last_seen: datetime | None = None
    same_list: bool | None = None


class HubRun(RunStatus):
    """A run's progress as it last showed it, and how it ended.

    Attributes
    ----------
    error : why it failed.
    follow_up : whether it is further work under a finished run's id, as joint scoring is.
    """

    state: RunState = "running"
    started: datetime
    ended: datetime | None = None
    error: str | None = None
    follow_up: bool = False

    @property
    def key(self) -> tuple[str, bool]:
        """What tells it from a hub's other runs. A run's latest follow-up replaces the others."""
        return self.run, self.follow_up


class HubStatus(BaseModel):
    """A hub's members and runs, oldest first. It is the hub's greeting on its private port.

    Attributes
    ----------
    fingerprint : of the address, certificate and members that it serves.
    problem : why those are not the ones in the consortium file.
    """

    members: dict[str, MemberStatus] = {}
    runs: list[HubRun] = []
    serving: bool = False
    fingerprint: str | None = None
    problem: str | None = None


def saved_status(folder: Path) -> HubStatus:
    """What the hub of this private folder last saved. Nothing depends on it, so it may be lost."""
    try:
        return HubStatus.model_validate(read_json(folder / STATUS_FILE))
    except (SetupError, ValidationError):
        return HubStatus()


class Monitor:
    """Follows a hub's members and runs. Any thread may call it.

    A run belongs to the connection that last showed its status, its ``owner``. One that was under
    way when the hub stopped has none, and counts as stopped unless it connects again soon.
    """

    def __init__(self, folder: Path, log: Callable[[str], None]) -> None:
        saved = saved_status(folder)
        self._path = folder / STATUS_FILE
        self._log = log
        self._lock = threading.RLock()
        self._online: Mapping[str, str] = {}
        self._last_seen = {name: x.last_seen for name, x in saved.members.items() if x.last_seen}
        self._runs = {run.key: run for run in saved.runs}
        self._owners: dict[tuple[str, bool], object] = {}
        self._changes = Counter[str]()
        self._rejoin_deadline = time.monotonic() + timeouts.REJOIN
        self._save_at = 0.0

    def seen(self, member: str) -> None:
        """Note that a member has just sent a request."""
        self._last_seen[member] = _now()

    def note_online(self, read_online: Callable[[], Mapping[str, str]]) -> None:
        """Log who has left or joined. ``read_online`` gives when each connected member joined."""
        with self._lock:
            before, self._online = self._online, read_online()
            for name, _ in sorted(before.items() - self._online.items()):
                self._log(f"{name!r} has left.{self._silence(name)}")
            for name, _ in sorted(self._online.items() - before.items()):
                self._log(f"{name!r} has joined.")
            if before != self._online:
                self._save_at = 0.0

    def show_run(self, status: RunStatus, owner: object) -> None:
        """Take a run's latest status."""
        with self._lock:
            first = self._runs.get((status.run, False))
            follow_up = first is not None and first.state == "finished"
            run = HubRun(**dict(status), started=_now(), follow_up=follow_up)
            before = self._runs.get(run.key)
            if before is not None and follow_up and before.state != "running":
                before = None
                del self._runs[run.key]
            if before is not None:
                run.started = before.started
            self._runs[run.key] = run
            self._owners[run.key] = owner
            if before is None or before.state != "running":
                verb = "started" if before is None else "resumed"
                self._announce(run, f"has {verb}, among {listing(run.parties)}.")

    def end_runs(self, owner: object, state: RunState, error: str | None = None) -> None:
        """End the runs of this owner."""
        with self._lock:
            for key in [key for key, its_owner in self._owners.items() if its_owner is owner]:
                del self._owners[key]
                self._end(self._runs[key], state, error)

    def end_abandoned_runs(self) -> None:
        """Count as stopped each run that has had time to come back after the hub's restart."""
        with self._lock:
            if time.monotonic() >= self._rejoin_deadline:
                for run in list(self._runs.values()):
                    if run.state == "running" and run.key not in self._owners:
                        self._end(run, "stopped", None)

    def changes_for(self, member: str) -> int:
        """How often one of this member's runs has started or ended."""
        return self._changes[member]

    def states_for(self, member: str, runs: Iterable[str]) -> dict[str, RunState]:
        """The states of those of the runs in which the member is a party."""
        with self._lock:
            known = [self._runs[run, False] for run in runs if (run, False) in self._runs]
            return {run.run: run.state for run in known if member in run.parties}

    def status(self, members: Iterable[str]) -> HubStatus:
        """The status of these members, and of all runs."""
        with self._lock:
            return HubStatus(
                members={name: self._member(name) for name in members},
                runs=list(self._runs.values()),
            )

    def save_if_due(self, members: Iterable[str]) -> None:
        """Write the status, if something important has changed or enough time has passed."""
        with self._lock:
            if time.monotonic() >= self._save_at:
                self.save(members)

    def save(self, members: Iterable[str]) -> None:
        """Write the status. A disk that is full doesn't stop the hub."""
        with self._lock:
            self._save_at = time.monotonic() + SAVE_SECONDS
            try:
                write_json(self._path, self.status(members).model_dump(mode="json"))
            except OSError as error:
                self._log(f"Can't save the status to {self._path}: {error.strerror}.")

    def _member(self, name: str) -> MemberStatus:
        joined = self._online.get(name)
        return MemberStatus(
            connected=joined is not None,
            since=datetime.fromisoformat(joined).replace(microsecond=0) if joined else None,
            last_seen=self._last_seen.get(name),
        )

    def _silence(self, name: str) -> str:
        seconds = (_now() - self._last_seen.get(name, _now())).total_seconds()
        return f" It was last seen {seconds:,.0f} s ago." if seconds > timeouts.TAKEOVER else ""

    def _end(self, run: HubRun, state: RunState, error: str | None) -> None:
        self._runs[run.key] = run.model_copy(
            update={"state": state, "ended": _now(), "error": error, "awaiting_approval": []}
        )
        self._announce(run, f"has {state}." if error is None else f"has {state}: {error}")
        ended = [(x.ended, key) for key, x in self._runs.items() if x.ended is not None]
        for _, key in sorted(ended)[:-MOST_RUNS]:
            del self._runs[key]

    def _announce(self, run: HubRun, words: str) -> None:
        subject = "A follow-up to run" if run.follow_up else "Run"
        self._log(f"{subject} {run.run} {words}")
        self._changes.update(run.parties)
        self._save_at = 0.0


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
