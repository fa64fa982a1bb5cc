"""A site's statement: all that has left it, over all its runs, from its own folder alone."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

from flower_cl.client.approval import Approval, Approvals
from flower_cl.client.checkpoints import Checkpoints
from flower_cl.core.limits import Limits
from flower_cl.errors import SetupError, listing
from flower_cl.evaluation.audit_log import LOG, AuditLog
from flower_cl.evaluation.changes import cited
from flower_cl.evaluation.disclosed import Amount, Began, Disclosed, add_to
from flower_cl.evaluation.exposures import EXPOSURES, GRAVEST, PASSED_ON, Exposure
from flower_cl.metrics.assessment import Assessment
from flower_cl.privacy.budget import Budget
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.privacy.remaining import Allowance, remaining
from flower_cl.protocol.base import RUN_ID
from flower_cl.protocol.records import Header
from flower_cl.storage.stores import FolderStore

NO_RUN = Header().run
"""Under this id the log has the replies to requests that could not be read."""
FAILURES = {"error", "setup", "state-lost", "changed"}
"""The codes with which a site fails. With any other it refuses."""
ABOUT_NO_ROWS = {"traffic", "on-trust", "earlier"}
DECLINED = {"approval": "not approved", "refused": "refused by its owner"}


@dataclass(frozen=True)
class Run:
    """One line of a statement's list of runs.

    Attributes
    ----------
    number : by which the rest of the statement cites it.
    state : how it ended at this site.
    settings : the numbers of the disclosures that were in force, in the statement's list.
    epsilon : what its votes alone cost.
    """

    number: int
    id: str
    disclosed: Disclosed
    state: str
    settings: list[int]
    epsilon: float | None

    @property
    def asked(self) -> list[tuple[str, str]]:
        """Each method and exchange that it asked for, if those are on record."""
        began = self.disclosed.began
        if self.disclosed.asked or began.method is None or began.exchange is None:
            return self.disclosed.asked
        return [(began.method, began.exchange)]

    @property
    def readers(self) -> str:
        """The other parties that could read its predictions, statistics or votes, in words."""
        exposed = self.disclosed.exposed
        if self.disclosed.all is None:
            return "not recorded"
        if any(EXPOSURES[key].readers == PASSED_ON for key in exposed):
            return "any, through the coordinator"
        if any(EXPOSURES[key].names_peers and not x.peers for key, x in exposed.items()):
            return "not recorded"
        return listing(sorted(self.disclosed.peers), most=4) or "none"


@dataclass
class Total:
    """One kind of reply over all runs, with the numbers of the ``runs`` that had it."""

    amount: Amount
    runs: list[int] = field(default_factory=list)


class Note(NamedTuple):
    """One kind of disclosure, and the runs for which its readers are ``unnamed`` in the record."""

    exposure: Exposure
    total: Total
    unnamed: list[int]
    is_grave: bool


@dataclass(frozen=True)
class Statement:
    """All that the page shows.

    Attributes
    ----------
    period : the times of the log's first and last reply, and their count.
    gaps : a sentence for each way in which the record is incomplete.
    sent : by the phrase for what left.
    exposed : by the key of ``EXPOSURES``, in their order.
    peers : for each other party, the runs in which it could read something.
    settings : each different disclosure that was in force.
    at_end : for runs with no record of that, the numbers of those that they had when they ended.
    approvals : each run that was proposed to its owner, with the owner's answers.
    has_site_file : whether the ``allowances`` are by its present disclosure, and not its log's.
    """

    name: str
    made: datetime
    log: AuditLog
    period: Amount | None
    runs: list[Run]
    gaps: list[str]
    sent: dict[str, Total]
    exposed: dict[str, Total]
    peers: dict[str, list[int]]
    settings: list[dict[str, Any]]
    at_end: dict[str, int]
    allowances: dict[str, Allowance]
    approvals: list[Approval]
    has_site_file: bool

    @classmethod
    def read(
        cls, home: Path, disclosure: Disclosure | None = None, limits: Limits | None = None
    ) -> Self:
        """Read a site's folder, given its present disclosure and limits if those are known."""
        log = AuditLog(home)
        found, name, latest = _read_log(log)
        has_site_file = disclosure is not None
        if disclosure is None and latest is not None:
            with suppress(TypeError, SetupError):  # a later release may have more keys
                disclosure = Disclosure(**latest)
        spent = _spent_by_run(home, disclosure)
        folders = sorted({x.parent.name.removeprefix("run-") for x in home.glob("run-*/*.zip")})
        for run in (*folders, *spent):
            if run not in found and re.fullmatch(RUN_ID, run):
                found[run] = Disclosed(_began(home, run))

        settings: list[dict[str, Any]] = []
        runs = []
        at_end = {}
        for number, (run, disclosed) in enumerate(found.items(), 1):
            in_force = [_place(x, settings) for x in disclosed.disclosures if x is not None]
            state = _state(run, disclosed, home)
            runs.append(Run(number, run, disclosed, state, in_force, spent.get(run)))
            if None in disclosed.disclosures and (last := _disclosure_at_end(home, run)):
                at_end[run] = _place(last, settings)

        exposed = _totals(runs, "exposed")
        allowances = remaining(home, disclosure, limits)
        approvals, damage = _read_approvals(home)
        damage += [allowance.text for allowance in allowances.values() if allowance.damaged]
        return cls(
            name=name or unquote(home.resolve().name),
            made=datetime.now(UTC),
            log=log,
            period=_period(runs),
            runs=runs,
            gaps=[*_gaps(log, runs), *dict.fromkeys(damage)],
            sent=_totals(runs, "sent"),
            exposed={key: exposed[key] for key in EXPOSURES if key in exposed},
            peers=_peers(runs),
            settings=settings,
            at_end=at_end,
            allowances=allowances,
            approvals=approvals,
            has_site_file=has_site_file,
        )

    @property
    def states(self) -> dict[str, int]:
        """How many runs ended in each way."""
        ends = (run.state.partition(" (")[0] for run in self.runs if run.id != NO_RUN)
        return dict(Counter(ends).most_common())

    @property
    def notes(self) -> list[Note]:
        """Each kind of disclosure that took place."""
        notes = []
        for key, total in self.exposed.items():
            exposure = EXPOSURES[key]
            runs = total.runs if exposure.names_peers else []
            unnamed = [n for n in runs if not self.runs[n - 1].disclosed.exposed[key].peers]
            notes.append(Note(exposure, total, unnamed, key in GRAVEST))
        return notes

    @property
    def numbers(self) -> dict[str, int]:
        """Each run's number, by its id."""
        return {run.id: run.number for run in self.runs}

    @property
    def unapproved(self) -> list[int]:
        """The runs in which the site told of its rows or pool, with no approval on record."""
        given = [x for x in self.approvals if any(answer.approved for answer in x.answers)]
        approved = {attempt.run for approval in given for attempt in approval.attempts}
        told = (run for run in self.runs if run.disclosed.exposed.keys() - ABOUT_NO_ROWS)
        return [run.number for run in told if run.id not in approved]

    def notes_of(self, run: Run) -> list[int]:
        """The numbers of the ``notes`` that apply to a run."""
        return [n for n, key in enumerate(self.exposed, 1) if key in run.disclosed.exposed]


def _read_log(log: AuditLog) -> tuple[dict[str, Disclosed], str, dict[str, Any] | None]:
    """Each run in the order of its first reply, the site's name, and its latest disclosure."""
    runs: dict[str, Disclosed] = {}
    name = ""
    latest = None
    for reply in log.replies():
        if reply.run not in runs:
            # A checkpoint can be large, so it is read only where the log lacks the facts.
            is_recorded = reply.in_force.request is not None
            runs[reply.run] = Disclosed(Began() if is_recorded else _began(log.home, reply.run))
        runs[reply.run].add(reply, log)
        name = reply.party or name
        latest = reply.in_force.disclosure or latest
    return runs, name, latest


def _read_approvals(home: Path) -> tuple[list[Approval], list[str]]:
    """The proposals to the site's owner, and a sentence for each that is damaged."""
    with warnings.catch_warnings(record=True, action="always") as damage:
        approvals = Approvals(home).read()
    return approvals, [str(warning.message) for warning in damage or ()]


def _began(home: Path, run: str) -> Began:
    store = FolderStore(home / f"run-{run}")
    has_sums = "survey" in store.names()
    with suppress(SetupError, ValueError):
        if record := Checkpoints(store).newest():
            config = record.config
            return Began(config.method, config.exchange, config.parties, has_sums)
    return Began(has_synthetic_pool=has_sums or None)


def _disclosure_at_end(home: Path, run: str) -> dict[str, Any] | None:
    with suppress(SetupError):
        return Assessment.restore(FolderStore(home / f"run-{run}").read("assessment")).disclosure
    return None


def _spent_by_run(home: Path, disclosure: Disclosure | None) -> dict[str, float]:
    """The epsilon of each private run. A damaged record gives none, and its allowance says so."""
    store = FolderStore(home)
    with suppress(SetupError):
        budget = Budget.as_last_stated(store) if disclosure is None else None
        return (budget or Budget(store, disclosure or Disclosure())).spent_by_run()
    return {}


def _place(disclosure: dict[str, Any], known: list[dict[str, Any]]) -> int:
    """A disclosure's number in the list, to which a new one is added."""
    if disclosure not in known:
        known.append(disclosure)
    return known.index(disclosure) + 1


def _state(run: str, disclosed: Disclosed, home: Path) -> str:
    code = disclosed.declined
    if run == NO_RUN:
        return "requests that named no run, or came while the site could not start"
    if disclosed.all is None:
        return "missing from the log"
    if disclosed.finished:
        return "finished"
    if (home / f"run-{run}/model.zip").exists():
        return "finished from its own checkpoint"
    if code is None:
        return "stopped, or still going"
    return DECLINED.get(code) or f"{'failed' if code in FAILURES else 'refused'} ({code!r:.30})"


def _period(runs: list[Run]) -> Amount | None:
    totals: dict[str, Amount] = {}
    for run in runs:
        if run.disclosed.all is not None:
            add_to(totals, "all", run.disclosed.all)
    return totals.get("all")


def _totals(runs: list[Run], attribute: str) -> dict[str, Total]:
    totals: dict[str, Total] = {}
    for run in runs:
        for key, amount in getattr(run.disclosed, attribute).items():
            total = totals.setdefault(key, Total(Amount(amount.first, amount.last)))
            total.amount.add(amount)
            total.runs.append(run.number)
    return totals


def _peers(runs: list[Run]) -> dict[str, list[int]]:
    peers: dict[str, list[int]] = {}
    for run in runs:
        for name in run.disclosed.peers:
            peers.setdefault(name, []).append(run.number)
    return dict(sorted(peers.items()))


def _gaps(log: AuditLog, runs: list[Run]) -> Iterator[str]:
    unlogged = [run.number for run in runs if run.disclosed.all is None]
    if unlogged and not log.exists:
        yield f"The folder has no {LOG}, though it has runs. Put it back, if it was moved."
    if unlogged:
        yield (
            f"The log has no line of {cited(unlogged)}, of which the site has a folder or a charge "
            "to its budget. This statement can't say what left then."
        )
    if log.unreadable:
        yield (
            f"{len(log.unreadable):,} of the log's lines can't be read in full: "
            f"{cited(log.unreadable, 'line')}. A reply leaves only after its line is written, so "
            "if a crash cut a line short, that reply never left. If the line was damaged later, "
            "its reply is not counted here."
        )
    files = {file for run in runs for file in run.disclosed.files}
    lost = {file for file in files if not log.is_intact(file)}
    if lost:
        numbers = [run.number for run in runs if run.disclosed.files & lost]
        yield (
            f"{len(lost):,} of the {len(files):,} files that hold the arrays which left are "
            f"missing or changed, in {cited(numbers)}: {listing(sorted(lost), most=3)}. Their "
            "replies are counted, but their content can't be checked, and sizes may be too low."
        )
