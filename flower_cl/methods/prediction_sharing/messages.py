"""The requests of prediction sharing. A span is its first step, and the first after it."""

from typing import Annotated, Any, Self, TypeAlias

from numpy.typing import NDArray
from pydantic import Field, model_validator

from flower_cl.core.arrays import Floats
from flower_cl.core.settings import Count, Name, Natural, Positive
from flower_cl.methods.prediction_sharing.aggregation import Aggregator
from flower_cl.methods.prediction_sharing.heard import SenderPredictions
from flower_cl.methods.prediction_sharing.schedule import BatchSchedule
from flower_cl.methods.prediction_sharing.settings import TrainingSettings
from flower_cl.protocol.base import Array, Body, Malformed, RunId
from flower_cl.protocol.packing import check_scores, unpack
from flower_cl.protocol.replies import MaskedShare, Predictions, Sent
from flower_cl.protocol.requests import Delivery, Request, RunConfig, check_classes_fit
from flower_cl.tasks import DEFAULT_TASK, TASKS, TaskName
from flower_cl.tasks.base import TaskKind

Span: TypeAlias = Annotated[list[Natural], Field(min_length=2, max_length=2)]


class PredictionConfig(RunConfig, TrainingSettings):
    """``PredictionSharing``'s settings, with the pool rows and the steps that the run has.

    Attributes
    ----------
    class_counts : whether the parties tell each other how many train rows they have of each class.
    stops_early : whether a party skips training on pseudo-labels with nothing new, and says so.
    aggregator : None where the coordinator applies a rule of the user's own.
    start_from : the id of the earlier run, from whose models the parties carry on.
    rounds_before, drawn_before : that run's rounds, and the pool rows that its steps drew.
    """

    tag = "PredictionTerms"
    method = "prediction-sharing"
    renewable = frozenset(
        {"calibrate", "merge_steps", "smooth", "teacher", "stops_early", "aggregator"}
    )

    task: TaskName = DEFAULT_TASK
    rows: Count
    steps: Natural
    class_counts: bool
    stops_early: bool = False
    aggregator: Aggregator | None = None
    start_from: RunId | None = None
    rounds_before: Annotated[int, Field(ge=0, le=2**40)] = 0
    drawn_before: Annotated[int, Field(ge=0, le=2**50)] = 0

    @model_validator(mode="after")
    def _task_fits(self) -> Self:
        check_classes_fit(self.task, self.classes)
        if self.precision not in self.kind.precisions:
            raise ValueError("the precision is for another task")
        if self.aggregator is not None and self.aggregator.task != self.task:
            raise ValueError("the aggregator is for another task")
        return self

    @property
    def kind(self) -> TaskKind:
        return TASKS[self.task](self.classes)

    @property
    def width(self) -> int:
        """The columns of a prediction."""
        return self.kind.outputs

    @property
    def schedule(self) -> BatchSchedule:
        """Which pool rows belong to which step."""
        return BatchSchedule(self.seed, self.rows, self.batch_size, self.drawn_before)

    def pack_targets(self, targets: Floats, aggregator: Aggregator) -> NDArray[Any]:
        """Pack pseudo-labels as they would travel, so they are equal wherever they are made."""
        return self.kind.pack(targets, "labels" if aggregator.hard else self.precision)


class Incoming(Body):
    """The predictions for a span of steps that reach a party, along edges of these weights."""

    span: Span
    edges: dict[Name, Positive]
    deliveries: list[Delivery]


class Outgoing(Body):
    """Who is to receive a party's predictions for a span of steps."""

    span: Span
    receivers: list[Name]


class PredictRequest(Request):
    """Asks for predictions for the steps ``ahead`` and, with ``test``, for a test score.

    There is one envelope for each of ``outgoing``: more than one if the graph changes in the block.
    """

    reply = Sent
    category = "train"

    ahead: Span
    outgoing: list[Outgoing]
    test: bool


class TrainRequest(PredictRequest):
    """Carries the peers' predictions of round ``made_in``, for the party to train on first."""

    tag = "TrainRequest"
    exchanges = ("sealed", "open")

    incoming: list[Incoming]
    made_in: Natural


class ResendRequest(TrainRequest):
    """Asks again for the predictions that a party last sent, after a ``Renewal`` seals a run."""

    tag = "ResendRequest"
    control = True


class TargetsRequest(PredictRequest):
    """Carries pseudo-labels that the coordinator made by the user's own rule, to train on first.

    ``targets`` has the distinct pool rows of each of the ``spans`` in turn.
    """

    tag = "TargetsRequest"
    exchanges = ("open",)

    spans: list[Span]
    targets: Array | None


class SumWeights(Request):
    """Carries the last block's summed votes to train on, and asks for a share of the weights."""

    tag = "SummedLesson"
    reply = MaskedShare
    category = "train"
    exchanges = ("summed",)

    total: Array | None
    ahead: Span
    test: bool


class SumVotes(Request):
    """Carries the summed weights, and asks for a share of the weighted predictions."""

    tag = "Vote"
    reply = MaskedShare
    exchanges = ("summed",)
    control = True

    total: Array


def read_predictions(sent: Predictions, rows: int, config: PredictionConfig) -> SenderPredictions:
    """Check and unpack one party's predictions for so many ``rows``, or raise ``Malformed``."""
    if sent.class_counts is not None and len(sent.class_counts) != config.width:
        raise Malformed("the wrong number of class counts")
    if sent.quantiles is not None and len(sent.quantiles) != config.width:
        raise Malformed("the wrong number of quantiles")
    if max(sent.second_hand or [0]) >= config.width:
        raise Malformed("a column that the run lacks")
    check_scores(config.metric, sent.score, sent.ceiling, validation=True)
    predictions = unpack(sent.predictions, rows, config.kind)
    about = (sent.source, sent.ceiling, sent.second_hand, sent.quantiles)
    return SenderPredictions(predictions, sent.score, sent.class_counts, *about)
