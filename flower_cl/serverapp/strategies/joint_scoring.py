"""The parties of a finished label-sharing run score a new batch of rows together."""

from collections.abc import Iterable
from dataclasses import dataclass
from logging import INFO
from os import PathLike
from pathlib import Path
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common.logger import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from flower_cl.base.settings import NonNegative, Positive, check_fields
from flower_cl.errors import PartiesFailed, SetupError, listing
from flower_cl.protocol.messages import Decide, Hello, Speak, Voices
from flower_cl.serverapp.run.exchanges import Exchanges, Patience
from flower_cl.serverapp.run.label_checks import check_voices
from flower_cl.serverapp.run.nodes import Nodes, sentences
from flower_cl.serverapp.run.replies import GONE
from flower_cl.storage.run_folder import RunFolder


@dataclass(kw_only=True, eq=False)
class JointScoring(Strategy):
    """Each party predicts its ``batch``, hears its neighbours, and writes its scores to its folder.

    Parameters
    ----------
    trained : the coordinator's folder of the finished run.
    deadline, wait : as for the other strategies.
    """

    trained: str | PathLike[str]
    deadline: Positive = 3600.0
    wait: NonNegative = 120.0

    def __post_init__(self) -> None:
        check_fields(self, type(self).__name__)

    def start(self, grid: Grid, *args: Any, **kwargs: Any) -> Result:
        run = RunFolder.open(Path(self.trained))
        if run.summary["family"] != "label-sharing":
            raise SetupError(f"{self.trained} is not a label-sharing run.")
        self._hears: dict[str, list[str]] = run.summary["hears"]
        names = list(self._hears)
        directory = Nodes(grid, names, run.id, Hello(family="joint-scoring"))
        if missing := dict.fromkeys(directory.meet(self.wait, self.deadline), GONE):
            raise PartiesFailed(f"Gave up after {self.wait:g} s.\n{sentences(missing)}", missing)
        first, profiles = directory.profiles[names[0]], directory.profiles
        if odd := [name for name in names if profiles[name].fingerprint != first.fingerprint]:
            raise SetupError(
                f"The batch of {listing(odd)} has other ids than that of {names[0]!r}."
            )
        self._rows = first.rows
        patience = Patience(len(names), self.deadline, self.wait)
        self._roster = roster = Exchanges(directory, run.id, patience, self._check)
        self.summary()
        blank = 1, ArrayRecord(), ConfigRecord(), grid
        self.aggregate_train(1, roster.deliver(self.configure_train(*blank)))
        metrics = self.aggregate_evaluate(1, roster.deliver(self.configure_evaluate(*blank)))
        return Result(evaluate_metrics_clientapp={1: metrics})

    def summary(self) -> None:
        log(INFO, "Scoring %d rows among %s", self._rows, listing(self._hears))

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self._roster.address(dict.fromkeys(self._hears, Speak()))

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[None, None]:
        self._said: dict[str, Voices] = self._roster.read(replies)
        return None, None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        requests = {
            name: Decide(voices=[x for a in heard if a != name for x in self._said[a].voices])
            for name, heard in self._hears.items()
        }
        return self._roster.address(requests)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        return MetricRecord({"rows": self._rows, "parties": len(list(replies))})

    def _check(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(reply, Voices):
            check_voices(name, reply, self._rows, classes=None)
