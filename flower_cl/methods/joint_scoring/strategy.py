"""The parties of a finished label-sharing run score a new batch of rows together."""

from collections.abc import Iterable
from dataclasses import dataclass
from logging import INFO
from os import PathLike
from pathlib import Path
from typing import Any, Literal, cast

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common.logger import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from flower_cl.core.settings import NonNegative, Positive, Stated, check_fields, is_stated
from flower_cl.errors import SetupError
from flower_cl.methods.joint_scoring.server import ScoringRun
from flower_cl.storage.run_folder import RunFolder


@dataclass(kw_only=True, eq=False)
class JointScoring(Strategy, Stated):
    """Each party scores its ``batch`` with its peers' level 1, and writes the scores to its folder.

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

    _run = cast(ScoringRun | None, None)  # while it is started

    def __post_init__(self) -> None:
        check_fields(self, type(self).__name__)

    def start(self, grid: Grid, *args: Any, **kwargs: Any) -> Result:
        """Score the batch, in one round. Flower's other arguments have no use here."""
        trained = RunFolder.open(Path(self.trained))
        if trained.summary["family"] != "label-sharing":
            raise SetupError(f"{self.trained} is not a label-sharing run.")
        approval_wait = 0.0 if is_stated(self, "wait") else self.deadline
        run = ScoringRun(grid, trained, self.exchange, self.deadline, self.wait, approval_wait)
        self._run = run
        try:
            self.summary()
            asked = self.configure_train(1, ArrayRecord(), ConfigRecord(), grid)
            self.aggregate_train(1, run.messenger.deliver(asked))
            asked = self.configure_evaluate(1, ArrayRecord(), ConfigRecord(), grid)
            metrics = self.aggregate_evaluate(1, run.messenger.deliver(asked))
        finally:
            self._run = None
        return Result(evaluate_metrics_clientapp={1: metrics})

    def summary(self) -> None:
        """Log which run's models score the batch."""
        log(INFO, "Scoring a batch with the models of %s", self.trained)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Ask each party for its level-1 predictions."""
        return self._running().ask_for_level_one()

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[None, None]:
        """Keep the level-1 predictions, to pass them on."""
        self._running().take_level_one(replies)
        return None, None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Pass level 1 along the graph's edges, for each party to write its scores."""
        return self._running().ask_to_score()

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        """Count the rows that were scored, and the parties that scored them."""
        return MetricRecord({"rows": self._running().rows, "parties": len(list(replies))})

    def _running(self) -> ScoringRun:
        if self._run is None:
            raise SetupError("A strategy's hooks work only during its start().")
        return self._run
