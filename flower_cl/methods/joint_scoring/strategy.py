"""The parties of a finished label-sharing run score a new batch of rows together."""

from collections.abc import Iterable
from dataclasses import dataclass
from logging import INFO
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common.logger import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from flower_cl.core.settings import NonNegative, Positive, check_fields
from flower_cl.errors import SetupError, listing
from flower_cl.exchange.server import (
    check_key,
    check_parcels,
    delivery,
    listeners_of,
    opener_fields,
)
from flower_cl.methods.label_sharing.server import BYTES_PER_CLASS
from flower_cl.protocol.messages import Decide, Exchange, Hello, Request, Speak, Voices
from flower_cl.protocol.private import ScoringTerms, SealedDecide, SealedSpeak
from flower_cl.protocol.voices import check_voices
from flower_cl.server.handshake import refuse_absences
from flower_cl.server.matching import IdMatching, check_id_columns
from flower_cl.server.messenger import Exchanges, Patience, Turns
from flower_cl.server.nodes import Nodes
from flower_cl.server.strategy import current, running
from flower_cl.storage.run_folder import RunFolder


class ScoringRun:
    """It has no folder and no checkpoint: one that breaks is simply run again."""

    def __init__(
        self, grid: Grid, trained: RunFolder, exchange: Exchange, deadline: float, wait: float
    ) -> None:
        self._hears: dict[str, list[str]] = trained.summary["hears"]
        names = list(self._hears)
        nodes = Nodes(grid, names, trained.id, Hello(family="joint-scoring", exchange=exchange))
        nodes.meet(wait, deadline)
        refuse_absences(nodes, wait, allowed=0)

        patience = Patience(len(names), deadline, wait)
        matching = IdMatching(nodes, patience)
        matching.agree_key()
        nodes.take_profiles(matching.hello, matching.ask_profiles())

        first = nodes.profiles[names[0]]
        odd = [name for name in names if nodes.profiles[name].fingerprint != first.fingerprint]
        if odd:
            raise SetupError(
                f"The batch of {listing(odd)} has other ids than that of {names[0]!r}."
            )
        check_id_columns(nodes.profiles)
        self.rows = first.rows
        self.exchanges = Exchanges(nodes, patience, self._check, Turns())
        self._exchange = exchange
        self._classes = len(trained.summary["classes"])
        self._said: dict[str, Any] = {}

    def address_speakers(self) -> list[Message]:
        """Ask each party for its level-1 predictions."""
        names = list(self._hears)
        if self._exchange == "open":
            return self.exchanges.address(dict.fromkeys(names, Speak()))
        terms = ScoringTerms(**opener_fields(self._exchange, names))
        keys = self.exchanges.exchange(dict.fromkeys(names, terms))
        graph = {name: dict.fromkeys(heard, 1.0) for name, heard in self._hears.items()}
        audiences = listeners_of(graph, names).items()
        return self.exchanges.address(
            {name: SealedSpeak(keys=keys, listeners=listeners) for name, listeners in audiences}
        )

    def take_voices(self, replies: Iterable[Message]) -> None:
        """Keep them, to pass them on."""
        self._said = self.exchanges.read(replies)

    def address_listeners(self) -> list[Message]:
        """Give each party the voices that it heard at the end of the trained run."""
        return self.exchanges.address({name: self._decide(name) for name in self._hears})

    def _decide(self, name: str) -> Request:
        heard = {other: self._said[other] for other in self._hears[name] if other != name}
        if self._exchange == "open":
            return Decide(voices=[voice for said in heard.values() for voice in said.voices])
        turn = self.exchanges.turns.turn
        deliveries = [delivery(said.parcels[0], other, name, turn) for other, said in heard.items()]
        return SealedDecide(deliveries=deliveries)

    def _check(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(reply, Voices):
            check_voices(name, reply, self.rows, classes=None)
        elif isinstance(request, ScoringTerms):
            check_key(reply)
        elif isinstance(request, SealedSpeak):
            check_parcels(reply, [request.listeners], self.rows * self._classes * BYTES_PER_CLASS)


@dataclass(kw_only=True, eq=False)
class JointScoring(Strategy):
    """Each party predicts its ``batch``, hears its neighbours, and writes its scores to its folder.

    Parameters
    ----------
    trained : the coordinator's folder of the finished run.
    exchange : "sealed" or "open", whatever that of the finished run was.
    deadline, wait : as for the other strategies.
    """

    trained: str | PathLike[str]
    exchange: Literal["open", "sealed"] = "sealed"
    deadline: Positive = 3600.0
    wait: NonNegative = 120.0

    def __post_init__(self) -> None:
        check_fields(self, type(self).__name__)

    def start(self, grid: Grid, *args: Any, **kwargs: Any) -> Result:
        """Score the batch, in one round. Flower's other arguments have no use here."""
        trained = RunFolder.open(Path(self.trained))
        if trained.summary["family"] != "label-sharing":
            raise SetupError(f"{self.trained} is not a label-sharing run.")
        run = ScoringRun(grid, trained, self.exchange, self.deadline, self.wait)
        with running(run):
            self.summary()
            speak = self.configure_train(1, ArrayRecord(), ConfigRecord(), grid)
            self.aggregate_train(1, run.exchanges.deliver(speak))
            decide = self.configure_evaluate(1, ArrayRecord(), ConfigRecord(), grid)
            metrics = self.aggregate_evaluate(1, run.exchanges.deliver(decide))
        return Result(evaluate_metrics_clientapp={1: metrics})

    def summary(self) -> None:
        """Log which run's models score the batch."""
        log(INFO, "Scoring a batch with the models of %s", self.trained)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Ask each party for its level-1 predictions."""
        return current(ScoringRun).address_speakers()

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[None, None]:
        """Keep them, to pass them on."""
        current(ScoringRun).take_voices(replies)
        return None, None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Pass them along the graph's edges, for each party to write its scores."""
        return current(ScoringRun).address_listeners()

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        """How many rows were scored, and by how many parties."""
        return MetricRecord({"rows": current(ScoringRun).rows, "parties": len(list(replies))})
