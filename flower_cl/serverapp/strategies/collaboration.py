"""What every strategy shares: meeting the parties, the loop over rounds, and checkpoints."""

import time
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from logging import INFO, WARNING
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, ClassVar, cast

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common.logger import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy
from pydantic import SkipValidation

from flower_cl.base.limits import MAX_MESSAGE_BYTES, MAX_PARTIES
from flower_cl.base.settings import Count, Name, NonNegative, Positive, check_fields
from flower_cl.data.identity import describe
from flower_cl.data.labels import Label, agree_on_classes, as_label
from flower_cl.errors import PartiesFailed, PartiesUnfit, SetupError, listing
from flower_cl.methods.graph import GraphLike, PeerGraph
from flower_cl.methods.metrics import MetricName, UserMetric, is_possible
from flower_cl.protocol.messages import Finish, Hello, Outcome, Profile, Save, Terms
from flower_cl.protocol.packing import Malformed, Precision
from flower_cl.serverapp.run.exchanges import Exchanges, Patience
from flower_cl.serverapp.run.journal import Journal
from flower_cl.serverapp.run.nodes import Nodes, sentences
from flower_cl.serverapp.run.replies import GONE
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest


@dataclass
class History:
    """The run so far, as the checkpoint holds it. Round -1 is the agreeing of terms."""

    round: int = -1
    seconds: float = 0.0
    rows: int = 0
    classes: list[Label] = field(default_factory=list)
    totals: dict[str, dict[str, int]] = field(default_factory=dict)
    metrics: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)


@dataclass(kw_only=True, eq=False)
class Collaboration(Strategy):
    """The settings of every strategy.

    Parameters
    ----------
    parties : their names. ``simulate`` fills these in, and the seed.
    graph : who hears whom. None is everyone; or a networkx graph, ``Topology`` or ``Schedule``.
    classes : classes to add to those that the parties have.
    metric : a name, or in ``simulate`` a function of true and predicted labels.
    precision : how predictions travel.
    quorum : how many parties must answer each round. By default all.
    deadline : the seconds that they have for it.
    wait : the seconds to wait for a party to connect, or to come back.
    out : the run's folder. Without one, a run can't be resumed.
    resume : carry on from the checkpoint in ``out``.
    about : facts to record with the settings. A resume is refused if they have changed.
    """

    parties: Sequence[Name] | None = None
    seed: int = 0
    graph: Annotated[GraphLike, SkipValidation] = None
    classes: Annotated[Sequence[Label] | None, SkipValidation] = None
    metric: MetricName | UserMetric | None = None
    precision: Precision = "float32"
    quorum: Count | None = None
    deadline: Positive = 3600.0
    wait: NonNegative = 120.0
    out: str | PathLike[str] | None = None
    resume: bool = False
    about: Mapping[str, Any] | None = None

    _free_on_resume: ClassVar[set[str]] = {"quorum", "deadline", "wait", "out", "resume"}
    _checkpoint_seconds = 3.0
    _scenario = cast(dict[str, Any] | None, None)  # the file that this came from, resolved

    def __post_init__(self) -> None:
        check_fields(self, type(self).__name__)
        if isinstance(self.classes, str):
            raise SetupError(f"classes = {self.classes!r} must be a list.")
        if self.classes is not None:
            self.classes = [as_label(label) for label in self.classes]
        if self.parties is not None:
            check_names(self.parties)
            if (self.quorum or 0) > len(self.parties):
                raise SetupError(
                    f"quorum = {self.quorum}, but there are {len(self.parties)} parties."
                )

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int | None = None,
        timeout: float | None = None,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Run to the end, as Flower's own strategies do.

        There is no global model, so ``initial_arrays`` come back unchanged. ``num_rounds`` and
        ``timeout`` override the strategy's length and deadline.
        """
        arrays = ArrayRecord() if initial_arrays is None else initial_arrays
        self._num_rounds: int | None = num_rounds
        self._journal = Journal(None if self.out is None else Path(self.out).absolute())
        with self._journal.held(self.settings(num_rounds), resume=self.resume):
            if (summary := self._journal.summary()) is None:
                self._open(saved := self._journal.rewind())
                self._convene(grid, timeout or self.deadline, saved)
                self.summary()
                while (server_round := self._history.round + 1) == 0 or self._has_more():
                    self._play(server_round, arrays, train_config, evaluate_config)
                    if evaluate_fn:
                        self._keep("server", server_round, evaluate_fn(server_round, arrays))
                    self._close_round(server_round)
                summary = self._finish()
        train, evaluate, server = (
            {int(r): MetricRecord(m) for r, m in summary["metrics"].get(kind, {}).items()}
            for kind in ("train", "evaluate", "server")
        )
        return Result(arrays, train, evaluate, server)

    def check(self, grid: Grid) -> None:
        """Go as far as agreeing terms, which finds wrong settings, and train and write nothing."""
        self.settings()
        self._num_rounds, self._journal = None, Journal(None)
        self._open(None)
        self._convene(grid, self.deadline, None)

    def settings(self, num_rounds: int | None = None) -> dict[str, Any]:
        """What the results depend on, with every default filled in."""
        self.__post_init__()
        if not self.parties:
            raise SetupError(f"Name the parties: {type(self).__name__}(parties=[...]).")
        fixed = [f.name for f in fields(self) if f.name not in self._free_on_resume]
        chosen = {name: getattr(self, name) for name in fixed}
        length = {} if num_rounds is None else {"num_rounds": num_rounds}
        return dict(describe({"strategy": type(self).__name__, **chosen, **length}))

    def summary(self) -> None:
        log(
            INFO,
            "%s among %s, in %d rounds",
            type(self).__name__,
            listing(self._names),
            self._rounds,
        )

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self._roster.address({})

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        return None

    # What a family adds.

    @abstractmethod
    def _hello(self) -> Hello: ...

    @abstractmethod
    def _agree(self, profiles: dict[str, Profile]) -> Terms:
        """Refuse parties that don't match, and plan the run."""

    @property
    @abstractmethod
    def _rounds(self) -> int: ...

    @abstractmethod
    def _check_reply(self, name: str, request: Any, reply: Any) -> None: ...

    @abstractmethod
    def _dump(self) -> Files: ...

    @abstractmethod
    def _restore(self, files: Files) -> None: ...

    @abstractmethod
    def _findings(self) -> dict[str, Any]:
        """The family's part of summary.json."""

    def _largest_reply(self) -> int:
        return MAX_MESSAGE_BYTES

    def _has_more(self) -> bool:
        return self._history.round < self._rounds

    def _classes(self, profiles: dict[str, Profile]) -> list[Label]:
        held = [label for name in sorted(profiles) for label in profiles[name].classes]
        known = self._history.classes or agree_on_classes([*(self.classes or ()), *held])
        self._history.classes = known
        return known

    def _metric_name(self, default: MetricName) -> MetricName:
        return "custom" if callable(self.metric) else self.metric or default

    def _check_scores(self, *scores: float | None) -> None:
        if not all(is_possible(self._terms.metric, score) for score in scores):
            raise Malformed("an impossible score")

    # The run.

    def _open(self, saved: Files | None) -> None:
        self._names = list(self.parties or ())
        self._peers = PeerGraph(self.graph, self._names, self.seed)
        self._history = History(**from_json(saved["history.json"])) if saved else History()
        self._notes: dict[str, dict[str, Any]] = {}
        self._clock = self._saved_at = time.monotonic()

    def _convene(self, grid: Grid, deadline: float, saved: Files | None) -> None:
        run, quorum = self._journal.run, self.quorum or len(self._names)
        directory = Nodes(grid, self._names, run, self._hello())
        missing = dict.fromkeys(directory.meet(self.wait, deadline), GONE)
        if len(missing) > (len(self._names) - quorum if saved else 0):
            raise PartiesFailed(f"Gave up after {self.wait:g} s.\n{sentences(missing)}", missing)
        self._terms = self._agree(dict(sorted(directory.profiles.items())))
        self._journal.begin(self._rounds, self._scenario)
        patience = Patience(quorum, deadline, self.wait, self._largest_reply())
        self._roster = roster = Exchanges(directory, run, patience, self._check)
        if saved:
            turns = from_json(saved["turns.json"])
            roster.turn = roster.settled = turns["turn"]
            roster.answered = turns["answered"]
            self._restore(unnest("method", saved))
            return
        roster.bytes_sent.update(directory.profile_bytes)
        try:
            roster.exchange(dict.fromkeys(self._names, self._terms), everyone=True)
        except PartiesFailed as error:
            raise PartiesUnfit(sentences(error.failures), error.failures) from None

    def _check(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(reply, Outcome):
            self._check_scores(reply.alone, reply.together, reply.standalone, reply.base)
        else:
            self._check_reply(name, request, reply)

    def _play(
        self,
        server_round: int,
        arrays: ArrayRecord,
        train_config: ConfigRecord | None,
        evaluate_config: ConfigRecord | None,
    ) -> None:
        def send(configure: Callable[..., Iterable[Message]], config: ConfigRecord | None) -> Any:
            grid = self._roster.directory.grid
            messages = list(configure(server_round, arrays, config or ConfigRecord(), grid))
            for message in messages if config else ():
                message.content["config"] = ConfigRecord(dict(config or {}))
            return self._roster.deliver(messages)

        _, trained = self.aggregate_train(server_round, send(self.configure_train, train_config))
        evaluated = self.aggregate_evaluate(
            server_round, send(self.configure_evaluate, evaluate_config)
        )
        if server_round > 0:  # as in Flower, the clients' metrics start at round 1
            self._keep("train", server_round, trained)
            self._keep("evaluate", server_round, evaluated)

    def _keep(self, kind: str, server_round: int, metrics: MetricRecord | None) -> None:
        if metrics is not None:
            self._history.metrics.setdefault(kind, {}).setdefault(str(server_round), {}).update(
                metrics
            )

    def _close_round(self, server_round: int) -> None:
        for name, reason in self._roster.failures.items():
            log(WARNING, "Round %d went on without %r, which %s.", server_round, name, reason)
        traffic = self._tally()
        self._journal.record(
            {"round": server_round, "party": name, **self._notes.get(name, {}), **traffic[name]}
            for name in self._names
        )
        self._notes, self._history.round = {}, server_round
        log(INFO, "[ROUND %d/%d]", server_round, max(self._rounds, server_round))
        if not self._roster.unsaved or time.monotonic() - self._saved_at > self._checkpoint_seconds:
            self._checkpoint()

    def _tally(self) -> dict[str, dict[str, Any]]:
        """Move the roster's counts since the last round into the totals, and return them."""
        roster, traffic = self._roster, {}
        for name in self._names:
            counts = {
                "bytes_sent": roster.bytes_sent.pop(name, 0),
                "bytes_received": roster.bytes_received.pop(name, 0),
            }
            reason = roster.failures.pop(name, None)
            totals = Counter(self._history.totals.get(name))
            totals.update(counts, rounds_left_out=int(reason is not None))
            self._history.totals[name], traffic[name] = dict(totals), {**counts, "left_out": reason}
        return traffic

    def _checkpoint(self) -> None:
        """The parties first: the coordinator must never be ahead of what they have saved."""
        roster = self._roster
        if self._journal.folder:
            roster.exchange(dict.fromkeys(sorted(roster.unsaved), Save()), everyone=True)
            self._write_checkpoint()
        roster.settled, self._saved_at = roster.turn, time.monotonic()

    def _write_checkpoint(self) -> None:
        self._history.seconds += (now := time.monotonic()) - self._clock
        self._clock, roster = now, self._roster
        files = {
            "history.json": to_json(asdict(self._history)),
            "turns.json": to_json({"turn": roster.turn, "answered": roster.answered}),
        }
        self._journal.checkpoint(files | nest("method", self._dump()))

    def _finish(self) -> dict[str, Any]:
        outcomes: dict[str, Outcome] = self._roster.exchange(dict.fromkeys(self._names, Finish()))
        self._tally()
        scores = {name: outcomes.get(name, Outcome()).model_dump() for name in self._names}
        means = mean_metrics(scores.values(), "alone", "together", "standalone")
        self._keep("evaluate", self._history.round, means)
        summary = {
            "metric": self._terms.metric,
            "strategy": type(self).__name__,
            "seed": self.seed,
            "parties": {name: scores[name] | self._history.totals[name] for name in self._names},
            "rounds": self._history.round,
            "exchanges": self._roster.turn + 1,
            "seconds": round(self._history.seconds + time.monotonic() - self._clock, 2),
            "metrics": self._history.metrics,
            **self._findings(),
        }
        self._journal.finish(summary)
        return summary


def mean_metrics(rows: Iterable[Mapping[str, Any]], *keys: str) -> MetricRecord:
    """The mean over the parties that gave each value."""
    rows = list(rows)
    values = {key: [row[key] for row in rows if row.get(key) is not None] for key in keys}
    return MetricRecord({key: fmean(given) for key, given in values.items() if given})


def check_names(names: Sequence[str]) -> None:
    if len(names) > MAX_PARTIES:
        raise SetupError(f"There are {len(names):,} parties, past the limit of {MAX_PARTIES:,}.")
    # Names become folders, and some file systems ignore case.
    counts = Counter(name.casefold() for name in names)
    if twice := [name for name in names if counts[name.casefold()] > 1]:
        raise SetupError(f"Each party needs its own name, whatever its case: {listing(twice)}.")


def record_scenario(strategy: Collaboration, document: dict[str, Any]) -> None:
    """Have the run keep the file that ``strategy`` came from, with its defaults filled in."""
    strategy._scenario = document
