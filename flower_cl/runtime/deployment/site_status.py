"""What ``join`` records in a site's folder for its owner's commands: its link, runs and members.

``join`` writes these files and the commands only read them, so they work for another user, and for
a service that can write nowhere else.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from flower_cl.errors import SetupError
from flower_cl.runtime.deployment.news import MOST_RUNS, RunState
from flower_cl.scenario.consortium import Consortium
from flower_cl.storage.files import make_folder, read_json, write_json

STATUS_FILE = "status.json"
MEMBERS_FILE = "hub-members.json"
LOCK_FILE = "join.lock"
KEPT_RUNS = 500
LONGEST_REASON = 500

M = TypeVar("M", bound=BaseModel)


class SiteRun(BaseModel):
    """A run as a site has seen it.

    Attributes
    ----------
    state : "unknown" if the hub can't say, and the site hasn't seen it finish.
    round : the last in which the site was asked.
    declined : why the site declined the run's latest request, if it did.
    """

    run: str
    state: RunState | Literal["unknown"] = "running"
    started: datetime
    ended: datetime | None = None
    round: int | None = None
    declined: str | None = None


class SiteStatus(BaseModel):
    """Since when a site has been joined or else the ``problem``, and its runs, oldest first."""

    since: datetime | None = None
    problem: str | None = None
    runs: list[SiteRun] = []


class HubMembers(BaseModel):
    """The hub's member list, and the ``fingerprint`` of the site's file when it was fetched."""

    fingerprint: str
    members: dict[str, str]


@contextmanager
def joining(home: Path, log: Callable[[str], None]) -> Iterator[None]:
    """Hold the lock by which ``is_joining`` sees this process, which a crash releases too."""
    make_folder(home, mode=0o700)
    lock = FileLock(home / LOCK_FILE)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        log("This site is connected already, by another flower-cl join. Waiting for that to stop.")
        lock.acquire(poll_interval=0.5)
    try:
        yield
    finally:
        lock.release()


def is_joining(home: Path) -> bool:
    """Whether ``flower-cl join`` is running for the site with this folder."""
    if not (home / LOCK_FILE).exists():  # one that root made would lock the service out
        return False
    try:
        with FileLock(home / LOCK_FILE).acquire(timeout=0.1):
            return False
    except Timeout:
        return True


def read_status(home: Path) -> SiteStatus:
    """What ``join`` last recorded."""
    return _read(home / STATUS_FILE, SiteStatus) or SiteStatus()


def awaited_members(home: Path, own: Consortium) -> Consortium | None:
    """The site's consortium as it would be with the hub's members, if those differ from its own.

    A list that was fetched before the site's file last changed may be the older, and is ignored.
    """
    fetched = _read(home / MEMBERS_FILE, HubMembers)
    if fetched is None or fetched.fingerprint != own.fingerprint():
        return None
    proposed = own.with_members(fetched.members)
    return None if proposed.lines == own.lines else proposed


def keep_hub_members(home: Path, own: Consortium, proposed: Consortium | None) -> None:
    """Keep the hub's list for the owner to see, or with None drop the one that was kept."""
    if proposed is None:
        (home / MEMBERS_FILE).unlink(missing_ok=True)
    else:
        fetched = HubMembers(fingerprint=own.fingerprint(), members=proposed.lines)
        write_json(home / MEMBERS_FILE, fetched.model_dump())


def _read(path: Path, kind: type[M]) -> M | None:
    """Read one of these files. ``join`` replaces one that is missing or damaged."""
    try:
        return kind.model_validate(read_json(path))
    except (SetupError, ValidationError):
        return None
    except PermissionError:
        raise SetupError(
            f"{path} can't be read. Run this as the user who runs flower-cl join, or with sudo."
        ) from None


class Recorder:
    """Keeps a site's status up to date, and logs the start of each run and what it declines."""

    def __init__(self, home: Path, log: Callable[[str], None]) -> None:
        self._home = home
        self._log = log
        self._runs = {run.run: run for run in read_status(home).runs}
        self._since: datetime | None = None
        self._problem: str | None = None
        self._asked: tuple[str, int] | None = None
        self._save()

    def note_link(self, problem: str | None) -> None:
        """Record why the site is not joined or, with None, that it has just joined."""
        self._since = _now() if problem is None else None
        self._problem = problem
        self._save()

    def open_runs(self) -> dict[str, str]:
        """The states of the latest runs that haven't finished. A stopped one may be resumed.

        The hub sees which these are. So they don't depend on whether there is a model, which in a
        private run would show that training has failed.
        """
        unfinished = [run for run in self._runs.values() if run.state != "finished"]
        return {run.run: run.state for run in unfinished[-MOST_RUNS:]}

    def note_request(self, run: str, flower_run: int, server_round: int | None) -> None:
        """Record that a request has come. Each start of the coordinator is another Flower run."""
        is_first = self._asked != (run, flower_run)
        self._asked = run, flower_run
        if run not in self._runs:
            self._log(f"Run {run} has started.")
            self._runs[run] = SiteRun(run=run, started=_now())
            for oldest in list(self._runs)[:-KEPT_RUNS]:
                del self._runs[oldest]
            self._save()
        if self._runs[run].state in {"stopped", "failed"}:
            self.note_state(run, "running")
        if self._runs[run].state == "finished" and is_first:
            self._log(f"Run {run} has finished, and more requests have come, as in joint scoring.")
        if server_round is not None:
            self._update(run, round=server_round)

    def note_reply(self, run: str | None, declined: str | None) -> None:
        """Record why a request was declined, or that it wasn't. A repeat isn't logged again."""
        known = self._runs.get(run or "")
        brief = None if declined is None else declined[:LONGEST_REASON]
        if declined is not None and (known is None or known.declined != brief):
            self._log(f"Declined a request. {declined}")
        if known is not None:
            self._update(known.run, declined=brief)

    def note_state(self, run: str, state: RunState | Literal["unknown"]) -> None:
        """Record a run's new state."""
        known = self._runs.get(run)
        if known is None or known.state == state:
            return
        if state == "running" and known.state != "unknown":
            self._log(f"Run {run} has resumed.")
        self._update(run, state=state, ended=None if state in {"running", "unknown"} else _now())

    def _update(self, run: str, **changes: object) -> None:
        changed = self._runs[run].model_copy(update=changes)
        if changed != self._runs[run]:
            self._runs[run] = changed
            self._save()

    def _save(self) -> None:
        runs = list(self._runs.values())
        status = SiteStatus(since=self._since, problem=self._problem, runs=runs)
        with suppress(OSError):  # a full disk shows in the site's refusals
            write_json(self._home / STATUS_FILE, status.model_dump(mode="json"))


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
