"""What the coordinator does in every run. A method subclasses ``Run`` with its rounds."""

import time
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from logging import INFO, WARNING
from statistics import fmean
from typing import Any, Generic, TypeVar
from warnings import warn

from flwr.app import Message, MetricRecord
from flwr.common.logger import log

from flower_cl.core.graph import PeerGraph
from flower_cl.core.limits import MAX_MESSAGE_BYTES
from flower_cl.data.labels import Label
from flower_cl.errors import SetupError
from flower_cl.exchange.server import Router, RunKeys
from flower_cl.methods import ExchangeName
from flower_cl.metrics.builtin import MetricName
from flower_cl.metrics.peers import PeerStatistics
from flower_cl.metrics.scoring import agreed_name
from flower_cl.migrations.checkpoints import upgraded_progress
from flower_cl.protocol.outcome import check_outcome
from flower_cl.protocol.replies import Outcome, Profile
from flower_cl.protocol.requests import (
    Finish,
    Renewal,
    RunConfig,
    Save,
)
from flower_cl.server.absences import Absences
from flower_cl.server.classes import agreed_classes, check_codings, warn_of_joined_codes
from flower_cl.server.failures import sentences
from flower_cl.server.journal import Journal, now
from flower_cl.server.late import admit_late
from flower_cl.server.messenger import Messenger, Progress
from flower_cl.server.nodes import FaultTolerance, Nodes
from flower_cl.server.origin import AFRESH, Origin
from flower_cl.storage.files import Files, from_json, nest, to_json
from flower_cl.storage.state import Saved
from flower_cl.tasks.base import TaskKind

T = TypeVar("T", bound=RunConfig)


@dataclass
class History(Saved):
    """The run so far, as the checkpoint holds it. Round -1 is the handshake.

    ``exchange`` is that of the config which the parties hold. With None, they get today's config.
    ``task`` is kept where the parties' labels told it, since a resume may lack those parties.
    """

    file = "history.json"

    round: int = -1
    seconds: float = 0.0
    rows: int = 0
    exchange: ExchangeName | None = None
    task: str | None = None
    classes: list[Label] = field(default_factory=list)
    totals: dict[str, dict[str, int]] = field(default_factory=dict)
    metrics: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)


@dataclass(frozen=True)
class RunContext:
    """What a run is built from, beside its strategy's settings.

    Attributes
    ----------
    nodes : the parties, which have said who they are.
    saved : the checkpoint, if the run is being resumed.
    num_rounds : the length that ``start`` was given, if any.
    absences : those that a simulation states.
    """

    nodes: Nodes
    journal: Journal
    saved: Files | None
    tolerance: FaultTolerance
    peers: PeerGraph
    num_rounds: int | None
    checkpoint_seconds: float
    absences: Absences

    @property
    def profiles(self) -> dict[str, Profile]:
        """The parties' profiles by name, in sorted order."""
        return dict(sorted(self.nodes.profiles.items()))

    @property
    def progress(self) -> Progress:
        """The run's requests up to its checkpoint."""
        return Progress.restore(upgraded_progress(self.saved)) if self.saved else Progress()

    @property
    def exchange(self) -> ExchangeName:
        """How the predictions travel."""
        return self.nodes.hello.exchange

    @property
    def history(self) -> History:
        """The run up to its checkpoint."""
        if self.saved is None:
            return History()
        return History.restore(self.saved)

    @property
    def has_begun_before(self) -> bool:
        """Whether the parties have ever agreed a config, even if the checkpoint is gone."""
        journal = self.journal
        rounds_done = max(self.history.round, journal.last_round_recorded())
        return rounds_done >= 0 or "rounds" in journal.about

    @property
    def origin(self) -> Origin | None:
        """The run that this one starts from, if any."""
        return Origin.recorded(self.journal)

    def classes(self, stated: Iterable[Label] | None) -> list[Label]:
        """Return the ``stated`` classes and the parties', or those that were agreed before."""
        named = list(stated or ())
        self.refuse_or_warn(partial(check_codings, named=named), self.profiles)
        if not (agreed := self.history.classes):
            return agreed_classes(self.profiles, named)
        warn_of_joined_codes(self.profiles, agreed)
        return agreed

    def refuse_or_warn(
        self, check: Callable[[Mapping[str, Profile]], None], profiles: Mapping[str, Profile]
    ) -> None:
        """Check the profiles. A failure refuses a new run, and only warns a resumed one."""
        try:
            check(profiles)
        except SetupError as doubt:
            if not self.has_begun_before:
                raise
            warnings.warn(
                f"The run goes on as it began, but a new one would be refused: {doubt}",
                stacklevel=2,
            )

    def metric(self, stated: Any, kind: TaskKind) -> MetricName:
        """The name by which the parties know the metric. With none stated, it is the task's."""
        return agreed_name(stated or kind.metrics[0], kind)


class Run(ABC, Generic[T]):
    """All of the coordinator's state for one run, new or resumed.

    Attributes
    ----------
    rounds : how many are planned.
    names : all the parties, even those that were dismissed.
    notes : by party, this round's line of metrics.csv.
    """

    def __init__(
        self, context: RunContext, config: T, rounds: int, reply_bytes: int = MAX_MESSAGE_BYTES
    ) -> None:
        hello = context.nodes.hello
        self.config = config.model_copy(update={"match": hello.match, "common": hello.common})
        self.rounds = rounds
        self.names = list(context.nodes.names)
        self.peers = context.peers
        self.journal = context.journal
        task = config.kind.name if config.kind.names_outputs else None
        self.history = replace(context.history, task=task, classes=config.classes)
        self.notes: dict[str, dict[str, Any]] = {}
        was_open = exchange_so_far(context.saved, context.journal) == "open"
        self._holds_other_config = was_open and self.history.exchange != config.exchange
        self.history.exchange = config.exchange

        self.router = Router(self.config, self.peers.neighbours, RunKeys.find(context.saved or {}))
        tolerance = replace(context.tolerance, reply_bytes=reply_bytes)
        self.messenger = Messenger(
            context.nodes, tolerance, self.config, self._check, context.progress, router=self.router
        )

        self._absences = context.absences
        self._checkpoint_seconds = context.checkpoint_seconds
        self._counted_until = time.monotonic()
        self._saved_at = time.monotonic()

    @abstractmethod
    def configure_train(self, server_round: int) -> list[Message]:
        """Address the round's requests."""

    @abstractmethod
    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        """Take the replies to ``configure_train``'s requests, and return the round's metrics."""

    def configure_evaluate(self, server_round: int) -> list[Message]:
        """Address the round's second requests, if the method has any."""
        return []

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Take the replies to ``configure_evaluate``'s requests, and return their metrics."""
        return None

    @abstractmethod
    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        """Raise ``Malformed`` for a reply that can't be right."""

    @abstractmethod
    def dump(self) -> Files:
        """Return the method's part of the checkpoint, which its constructor reads back."""

    def findings(self) -> dict[str, Any]:
        """Return the method's part of summary.json."""
        return {"classes": self.config.classes} | PeerStatistics().findings()

    @property
    def parties(self) -> list[str]:
        """The parties that have joined and not been dismissed, in order. Some may be away."""
        return list(filter(self.messenger.progress.has_joined, self.messenger.nodes.members))

    def fits(self, late: Profile, usual: Profile) -> bool:
        """Whether a late party's rows go with those of one that has joined."""
        return (late.fingerprint, late.rows) == (usual.fingerprint, usual.rows)

    def goes_on_after(self, server_round: int) -> bool:
        """Whether another round follows."""
        return server_round < self.rounds

    def agree(self) -> None:
        """Send the config, on which each party builds and checks its model, and pass keys round."""
        nodes = self.messenger.nodes
        self.messenger.bytes_sent.update(nodes.profile_bytes)
        self.messenger.handshake(self.config, list(nodes.profiles), everyone=False)

    def renew_config(self) -> None:
        """Bring the parties of a resumed run from open exchange to today's config.

        That is for a run that now has to be sealed, or that an earlier format began. Each party
        keeps what it has learned, and one that is away gets the new config when it comes back.
        """
        if not (self._holds_other_config and self.config.renewable):
            return
        messenger = self.messenger
        renewal = Renewal.of(self.config.model_copy(update={"parties": messenger.nodes.members}))
        last = not self.goes_on_after(self.history.round)
        messenger.handshake(renewal, self.parties, everyone=False, last=last)
        if not self.config.coordinator_reads:
            self.resend_sealed()
        self.checkpoint()

    def resend_sealed(self) -> None:
        """Replace the predictions that came in the clear, and have yet to be passed on."""

    def keep(self, kind: str, server_round: int, metrics: MetricRecord | None) -> None:
        """Keep a round's metrics for Flower's ``Result``."""
        if metrics is not None:
            by_round = self.history.metrics.setdefault(kind, {})
            by_round.setdefault(str(server_round), {}).update(metrics)

    def open_round(self, server_round: int) -> None:
        """Bring in the parties that have come since the last round, and show who is missing."""
        messenger = self.messenger
        nodes = messenger.nodes
        nodes.round, nodes.rounds = server_round, max(self.rounds, server_round)
        quorum = messenger.tolerance.quorum + len(nodes.dismissed)
        nodes.ignored = self._absences.in_round(self.names, server_round, self.rounds, quorum)
        messenger.while_waiting = self._admit_late
        self._admit_late()
        nodes.show_status(messenger.reasons(set(self.names) - self.present()))

    def present(self) -> set[str]:
        """The parties that have joined, and are connected now."""
        return self.messenger.present().intersection(self.parties)

    def close_round(self, server_round: int) -> None:
        """Record the round, and take a checkpoint if one is overdue or every party has saved."""
        nodes = self.messenger.nodes
        failures = {x: why for x, why in self.messenger.failures.items() if x not in nodes.ignored}
        if failures:
            log(
                WARNING,
                "Round %d went on without some parties.\n%s",
                server_round,
                sentences(failures),
            )
        nodes.show_status(self.messenger.failures)
        nodes.ignored = ()  # a simulated party saves and finishes by itself, as a real one does
        traffic = self._tally()
        self.journal.record(
            {"round": server_round, "party": name, **self.notes.get(name, {}), **traffic[name]}
            for name in self.names
        )
        self.notes = {}
        self.history.round = server_round
        log(INFO, "[ROUND %d/%d]", server_round, max(self.rounds, server_round))

        overdue = time.monotonic() - self._saved_at > self._checkpoint_seconds
        if overdue or not self.messenger.unsaved:
            self.checkpoint()

    def checkpoint(self) -> None:
        """Save the run. The parties save first, so the coordinator is never ahead of them."""
        messenger = self.messenger
        if self.journal.folder:
            messenger.ask(dict.fromkeys(sorted(messenger.unsaved), Save()))
            self._count_time()
            files = {
                **self.history.dump(),
                **messenger.progress.dump(),
                **self.router.state.dump(),
                "dismissed.json": to_json({"parties": messenger.nodes.dismissed}),
            }
            self.journal.checkpoint(files | nest("method", self.dump()))
        messenger.settled = messenger.progress.sequence
        self._saved_at = time.monotonic()

    def finish(self, strategy: str) -> dict[str, Any]:
        """Have each party save its model, and write summary.json."""
        messenger = self.messenger
        messenger.nodes.ignored = ()
        requests = messenger.address(dict.fromkeys(self.names, Finish()))
        outcomes: dict[str, Outcome] = messenger.read(messenger.deliver(requests, is_final=True))
        self._warn_of_unfinished()
        self._tally()
        self._count_time()
        scores = {name: outcomes.get(name, Outcome()).model_dump() for name in self.names}
        means = mean_metrics(scores.values(), "alone", "together", "standalone")
        self.keep("evaluate", self.history.round, means)
        exchange = self.journal.about["settings"]["exchange"]
        summary = {
            "metric": self.config.metric,
            "strategy": strategy,
            "exchange": exchange,
            "seed": self.config.seed,
            "parties": {name: scores[name] | self.history.totals[name] for name in self.names},
            "rounds": self.history.round,
            "exchanges": self.messenger.progress.sequence + 1,
            "started": self.journal.about.get("started"),
            "finished": now(),
            "seconds": round(self.history.seconds, 2),
            "metrics": self.history.metrics,
            "family": self.config.family,
            "task": self.config.kind.name,
            **self.findings(),
        }
        if exchange != self.config.exchange:
            summary["cipher"] = "skipped"
        if "ids_left_out" in self.journal.about:
            summary["ids_left_out"] = self.journal.about["ids_left_out"]
        origin = Origin.recorded(self.journal)
        if origin is not None:
            summary["started_from"] = origin.findings(self.journal)
        self.journal.finish(summary)
        return summary

    def _check(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(reply, Outcome):
            check_outcome(reply, name, self.names, self.config.metric)
        else:
            self.check_reply(name, request, reply)

    def _admit_late(self) -> None:
        joined = admit_late(self.messenger, self.config.kind, self.fits)
        if afresh := [name for name, profile in joined.items() if profile.start in AFRESH]:
            self.journal.note(afresh=sorted({*self.journal.about.get("afresh", ()), *afresh}))

    def _warn_of_unfinished(self) -> None:
        dismissed = self.messenger.nodes.dismissed
        absent = {name: x for name, x in self.messenger.failures.items() if name not in dismissed}
        joined = set(self.parties)
        if never := {name: why for name, why in absent.items() if name not in joined}:
            warn(f"Some parties never joined the run:\n{sentences(never)}", stacklevel=2)
        if away := {name: why for name, why in absent.items() if name in joined}:
            warn(
                f"Some parties missed the last exchange, in which each saves its model:\n"
                f"{sentences(away)}\nA site that was away finishes from its own checkpoint. To "
                "have its scores in the report, delete summary.json and resume.",
                stacklevel=2,
            )

    def _count_time(self) -> None:
        now = time.monotonic()
        self.history.seconds += now - self._counted_until
        self._counted_until = now

    def _tally(self) -> dict[str, dict[str, Any]]:
        """Move the counts since the last round into the totals, and return them."""
        messenger = self.messenger
        traffic: dict[str, dict[str, Any]] = {}
        for name in self.names:
            counts = {
                "bytes_sent": messenger.bytes_sent.pop(name, 0),
                "bytes_received": messenger.bytes_received.pop(name, 0),
            }
            reason = messenger.failures.pop(name, None)
            totals = Counter(self.history.totals.get(name))
            totals.update(counts, rounds_left_out=int(reason is not None))
            self.history.totals[name] = dict(totals)
            traffic[name] = {**counts, "left_out": reason}
        return traffic


def exchange_so_far(saved: Files | None, journal: Journal) -> ExchangeName | None:
    """The exchange of the config that the parties hold at a checkpoint, if there is one."""
    if saved is None:
        return None
    recorded = from_json(saved["history.json"]).get("exchange")
    exchange: ExchangeName = recorded or journal.about["settings"].get("exchange", "open")
    return exchange


def mean_metrics(rows: Iterable[Mapping[str, Any]], *keys: str) -> MetricRecord:
    """Average each value over the parties that gave it."""
    rows = list(rows)
    means = MetricRecord()
    for key in keys:
        given = [row[key] for row in rows if row.get(key) is not None]
        if given:
            means[key] = fmean(given)
    return means
