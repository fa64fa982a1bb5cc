"""The base of every strategy: its common settings, Flower's hooks, and the loop over rounds."""

import warnings
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from logging import INFO
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, cast

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common.logger import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy
from pydantic import SkipValidation

from flower_cl.core.graph import GraphLike, PeerGraph
from flower_cl.core.limits import MAX_PARTIES
from flower_cl.core.settings import (
    Count,
    Name,
    NonNegative,
    Positive,
    Stated,
    check_fields,
    is_stated,
)
from flower_cl.data.identity import describe
from flower_cl.data.labels import Label, as_label
from flower_cl.errors import SetupError, listing
from flower_cl.exchange.server import exchange_fields
from flower_cl.methods import METHODS, ExchangeName
from flower_cl.metrics.builtin import MetricName, UserMetric
from flower_cl.migrations.settings import carried_on, differences, settings_today
from flower_cl.protocol.replies import Profile
from flower_cl.protocol.requests import Hello
from flower_cl.server.absences import Absences
from flower_cl.server.handshake import handshake
from flower_cl.server.journal import Journal
from flower_cl.server.matching import check_same_pool
from flower_cl.server.nodes import FaultTolerance, Nodes
from flower_cl.server.origin import Origin, check_same_origin, take_over
from flower_cl.server.proposal import Plan, propose
from flower_cl.server.run import Run, RunContext, exchange_so_far
from flower_cl.server.tracking.base import Heading, Tracker
from flower_cl.server.tracking.trackers import (
    TrackerLike,
    Trackers,
    check_trackers,
    require_libraries,
)
from flower_cl.storage.files import Files
from flower_cl.tasks.base import Precision

FREE_ON_RESUME = {"quorum", "deadline", "wait", "out", "resume", "start_from", "trackers"}

C = TypeVar("C", bound="Collaboration")


@dataclass(kw_only=True, eq=False)
class Collaboration(Strategy, Stated):
    """The settings of every strategy. It keeps nothing of a run, and can be started again.

    Parameters
    ----------
    parties : their names. ``simulate`` fills these in, and the seed.
    graph : who sends to whom. A networkx graph, ``Topology`` or ``Schedule``. None is everyone
        or, in ``PredictionSharing``, at most 30 peers for each party.
    classes : classes to add to those that the parties have.
    metric : our name or a scikit-learn scorer's. In ``simulate`` also a scorer, or a function of
        true and predicted labels. It may be a loss.
    precision : how predictions travel.
    exchange : who can read them. With "sealed" only the peers that they are sent to, with "summed"
        the parties see only their sum, and with "open" the coordinator reads them all. See
        docs/privacy.md.
    quorum : how many parties must be there, at the start and in each round. By default all. The
        others join when they come. See docs/devices.md.
    deadline : the seconds that a party has for one request.
    wait : the seconds to wait for the quorum to connect, or to come back. Unless it is stated, a
        site's owner has as long as the deadline to approve the run.
    out : the run's folder. Without one, a run can't be resumed.
    resume : carry on from the checkpoint in ``out``. Settings left out stay as the run had them.
    start_from : the folder of a finished run of this family, which is only read. Its parties
        begin with the models that they ended with or, in label sharing, with its labels.
    about : facts to record with the settings. A resume is refused if they have changed.
    trackers : who gets each party's figures as each round ends: "tensorboard", "mlflow", or a
        function of one dict. See docs/runs.md.
    """

    parties: Sequence[Name] | None = None
    seed: int = 0
    graph: Annotated[GraphLike, SkipValidation] = None
    classes: Annotated[Sequence[Label] | None, SkipValidation] = None
    metric: MetricName | UserMetric | None = None
    precision: Precision = "float32"
    exchange: ExchangeName = "sealed"
    quorum: Count | None = None
    deadline: Positive = 3600.0
    wait: NonNegative = 120.0
    out: str | PathLike[str] | None = None
    resume: bool = False
    start_from: str | PathLike[str] | None = None
    about: Mapping[str, Any] | None = None
    trackers: Annotated[Sequence[TrackerLike] | None, SkipValidation] = None

    method: ClassVar[str]
    """Its key in ``METHODS``."""

    _free_on_resume: ClassVar[set[str]] = FREE_ON_RESUME
    _checkpoint_seconds = 3.0
    _keeps_folder = True
    _skips_cipher = False
    _all_will_come = False
    _run = cast("Run[Any] | None", None)  # while it is started
    _scenario = cast(dict[str, Any] | None, None)  # the file that this came from, resolved

    def __post_init__(self) -> None:
        if hasattr(self.start_from, "scores"):
            raise SetupError(
                "start_from is a run's folder, not its result. Keep the earlier run with "
                'out="runs/first", and give that.'
            )
        check_fields(self, type(self).__name__)
        allowed = METHODS[self.method].exchanges
        if self.exchange not in allowed:
            choices = " or ".join(f'"{name}"' for name in allowed)
            raise SetupError(
                f'exchange = "{self.exchange}" can\'t be used in {self.method}. Use {choices}.'
            )
        check_trackers(self.trackers)
        if isinstance(self.classes, str):
            raise SetupError(f"classes = {self.classes!r} must be a list.")
        if self.classes is not None:
            self.classes = [as_label(label) for label in self.classes]
        if self.parties is not None:
            check_names(self.parties)
            count = len(self.parties)
            if (self.quorum or 0) > count:
                raise SetupError(f"quorum = {self.quorum}, but there are {count} parties.")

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

        There is no global model, so ``initial_arrays`` come back unchanged, and ``evaluate_fn``,
        which could score only those, is not called. ``num_rounds`` and ``timeout`` override the
        strategy's length and deadline.
        """
        if evaluate_fn is not None:
            warnings.warn(
                "evaluate_fn is not called, since there is no global model for it to score. Give "
                "the parties test rows, whose scores are in evaluate_metrics_clientapp. For a "
                "function that is called each round, set trackers.",
                stacklevel=2,
            )
        arrays = ArrayRecord() if initial_arrays is None else initial_arrays
        settings = self.settings(num_rounds)
        journal = self._journal()
        require_libraries(self.trackers)
        trackers = Trackers(self.trackers)
        with journal.held(resume=self.resume), trackers.ending_on_error():
            strategy = self
            self._start_from_earlier(journal)
            if "settings" in journal.about:
                strategy = as_begun(self, journal.about["settings"], num_rounds)
            else:
                journal.open(settings)
            summary = journal.summary()
            if summary is None:
                saved = journal.saved()
                run = strategy._meet(grid, journal, saved, num_rounds, timeout)
                journal.rewind(saved)
                run.renew_config()
                journal.note(rounds=run.rounds, settings=strategy.settings(num_rounds))
                if self._scenario:
                    journal.keep_scenario(_with_settings(self._scenario, strategy))
                heading = self._heading(journal, run.config.metric, run.rounds)
                trackers.begin(heading, journal.rows())
                summary = strategy._run_rounds(run, trackers, arrays, train_config, evaluate_config)
            else:
                heading = self._heading(journal, summary["metric"], summary["rounds"])
                trackers.begin(heading, journal.rows())
            trackers.end("finished", summary)
        return _as_result(summary, arrays)

    def check(self, grid: Grid) -> None:
        """Go as far as the handshake, which finds wrong settings, and train and write nothing."""
        journal = Journal(None)
        self._start_from_earlier(journal)
        journal.open(self.settings())
        require_libraries(self.trackers)
        self._meet(grid, journal, saved=None, num_rounds=None, timeout=None)

    def settings(self, num_rounds: int | None = None) -> dict[str, Any]:
        """Describe what the results depend on, with every default filled in."""
        self.__post_init__()
        if not self.parties:
            raise SetupError(f"Name the parties: {type(self).__name__}(parties=[...]).")
        chosen: dict[str, Any] = {"strategy": type(self).__name__}
        for setting in fields(self):
            if setting.name not in self._free_on_resume:
                chosen[setting.name] = getattr(self, setting.name)
        if num_rounds is not None:
            chosen["num_rounds"] = num_rounds
        return dict(describe(chosen))

    def summary(self) -> None:
        """Log the method, its parties and, once they have met, the run's length."""
        text = type(self).__name__
        if self.parties:
            text += f" among {listing(self.parties)}"
        if self._run is not None:
            text += f", in {self._run.rounds} rounds"
        log(INFO, "%s", text)

    # Flower's hooks. Each hands its work to the run, which never calls back.

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Address the round's requests."""
        return self._running().configure_train(server_round)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Take the round's replies. There is no global model, so only metrics come back."""
        return None, self._running().aggregate_train(server_round, replies)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Address the round's second requests, if the method has any."""
        return self._running().configure_evaluate(server_round)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Take the replies to the round's second requests."""
        return self._running().aggregate_evaluate(server_round, replies)

    # What a method supplies

    @abstractmethod
    def _new_run(self, context: RunContext) -> Run[Any]:
        """Build the config from the parties' profiles, and the run that sends it."""

    def _hello(self) -> Hello:
        """The request that asks each node which party it is."""
        return Hello(method=self.method, exchange=self.exchange)

    def _plan(self, num_rounds: int | None) -> Plan:
        """What a site's owner approves, beside the settings that the config has by their names."""
        return Plan()

    def _compare(self, profiles: dict[str, Profile]) -> None:
        """Refuse parties that can't be in one run: by default, those whose pools differ."""
        check_same_pool(profiles, "rows")

    def _common_config(self, context: RunContext, classes: list[Label]) -> dict[str, Any]:
        """The fields of a ``RunConfig`` that every method fills in alike."""
        common = {"seed": self.seed, "classes": classes, "precision": self.precision}
        return exchange_fields(context.exchange, context.nodes.members) | common

    def _quorum(self, parties: int) -> int:
        """How many of so many parties must be there."""
        return self.quorum or parties

    def _absences(self) -> Absences:
        """The absences that the strategy simulates."""
        return Absences()

    # The run

    def _run_rounds(
        self,
        run: Run[Any],
        tracker: Tracker,
        arrays: ArrayRecord,
        train_config: ConfigRecord | None,
        evaluate_config: ConfigRecord | None,
    ) -> dict[str, Any]:
        """Run the remaining rounds through the hooks, as Flower does, and return summary.json."""

        def ask(configure: Callable[..., Iterable[Message]], config: ConfigRecord | None) -> Any:
            grid = run.messenger.nodes.grid
            messages = list(configure(number, arrays, config or ConfigRecord(), grid))
            if config:
                for message in messages:
                    message.content["config"] = ConfigRecord(dict(config))
            return run.messenger.deliver(messages)

        if self._run is not None:
            raise SetupError(
                "This strategy is already running. Give each run a strategy of its own."
            )
        self._run = run
        try:
            self.summary()
            while run.history.round < 0 or run.goes_on_after(run.history.round):
                number = run.history.round + 1
                run.open_round(number)
                _, trained = self.aggregate_train(number, ask(self.configure_train, train_config))
                replies = ask(self.configure_evaluate, evaluate_config)
                evaluated = self.aggregate_evaluate(number, replies)
                if number > 0:  # as in Flower, the clients' metrics start at round 1
                    run.keep("train", number, trained)
                    run.keep("evaluate", number, evaluated)
                run.close_round(number)
                tracker.add([{**row, "rounds": run.rounds} for row in run.journal.latest_rows])
            return run.finish(type(self).__name__)
        finally:
            self._run = None

    def _running(self) -> Run[Any]:
        if self._run is None:
            raise SetupError("A strategy's hooks work only during its start().")
        return self._run

    def _journal(self) -> Journal:
        return Journal(None if self.out is None else Path(self.out).absolute())

    def _heading(self, journal: Journal, metric: str, rounds: int) -> Heading:
        folder = journal.folder if self._keeps_folder and self.out is not None else None
        return Heading(journal.run, folder, journal.about["settings"], metric, rounds)

    def _start_from_earlier(self, journal: Journal) -> None:
        if self.start_from is None:
            return
        earlier = Path(self.start_from).absolute()
        if "settings" in journal.about:
            check_same_origin(earlier, journal)
        else:
            take_over(earlier, self._hello(), list(self.parties or ()), journal)

    def _meet(
        self,
        grid: Grid,
        journal: Journal,
        saved: Files | None,
        num_rounds: int | None,
        timeout: float | None,
    ) -> Run[Any]:
        names = list(self.parties or ())
        hello = self._hello()
        origin = Origin.recorded(journal)
        settings = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        proposal = propose(hello, settings, self._plan(num_rounds), origin)
        hello = hello.model_copy(update={"proposal": proposal})
        if self._skips_cipher and exchange_so_far(saved, journal) in {None, "open"}:
            hello = hello.model_copy(update={"exchange": "open"})
        if origin is not None and saved is None:
            hello = hello.model_copy(update={"start_from": origin.run})
        context = RunContext(
            nodes=Nodes(grid, names, journal.run, hello),
            journal=journal,
            saved=saved,
            tolerance=FaultTolerance(
                self._quorum(len(names)),
                timeout or self.deadline,
                self.wait,
                approval_wait=0.0 if is_stated(self, "wait") else self.deadline,
                all_will_come=self._all_will_come,
            ),
            peers=PeerGraph(self.graph, names, self.seed),
            num_rounds=num_rounds,
            checkpoint_seconds=self._checkpoint_seconds,
            absences=self._absences(),
        )
        return handshake(context, self._compare, self._new_run)


def as_begun(strategy: C, stored: Mapping[str, Any], num_rounds: int | None = None) -> C:
    """Copy the strategy with the ``stored`` settings of its run, and refuse any that changed."""
    began = settings_today(stored, strategy, strategy.settings())
    strategy = carried_on(strategy, began)
    changes = list(differences(began, strategy.settings(num_rounds)))
    if changes:
        raise SetupError(
            f"The run in {strategy.out} can't be resumed, because its scenario has changed: "
            f"{'; '.join(changes[:5])}. Put that back, or start a new run in another folder."
        )
    return strategy


def record_scenario(strategy: Collaboration, document: dict[str, Any]) -> None:
    """Have the run keep the file that ``strategy`` came from, with its defaults filled in."""
    strategy._scenario = document


def skip_checkpoints(strategy: Collaboration) -> None:
    """Have a run in a temporary folder, which nobody will resume, take no checkpoints."""
    strategy._checkpoint_seconds = float("inf")
    strategy._keeps_folder = False


def skip_cipher(strategy: Collaboration) -> None:
    """Run a sealed strategy by open exchange, for one process that holds every party anyway.

    The numbers are the same.
    """
    strategy._skips_cipher = True


def expect_everyone(strategy: Collaboration) -> None:
    """Have a run wait for all its parties whatever its quorum, since all are being started.

    Otherwise a slow start would make a party late, and the engines' numbers differ.
    """
    strategy._all_will_come = True


def check_names(names: Sequence[str]) -> None:
    """Refuse too many parties, or two of one name."""
    if len(names) > MAX_PARTIES:
        raise SetupError(f"There are {len(names):,} parties, past the limit of {MAX_PARTIES:,}.")
    # Names become folders, and some file systems ignore case.
    counts = Counter(name.casefold() for name in names)
    twice = [name for name in names if counts[name.casefold()] > 1]
    if twice:
        raise SetupError(f"Each party needs its own name, whatever its case: {listing(twice)}.")


def _with_settings(scenario: dict[str, Any], strategy: Collaboration) -> dict[str, Any]:
    """Put a resumed run's own settings in place of the defaults in its scenario."""
    table = dict(scenario["strategy"])
    for key in table.keys() & {setting.name for setting in fields(strategy)}:
        value = getattr(strategy, key)
        if isinstance(value, str | int | float):
            table[key] = value
    return scenario | {"strategy": table}


def _as_result(summary: dict[str, Any], arrays: ArrayRecord) -> Result:
    """Convert a finished run's summary into the ``Result`` that Flower's strategies return."""

    def by_round(kind: str) -> dict[int, MetricRecord]:
        kept = summary["metrics"].get(kind, {})
        return {int(number): MetricRecord(metrics) for number, metrics in kept.items()}

    return Result(arrays, by_round("train"), by_round("evaluate"), by_round("server"))
