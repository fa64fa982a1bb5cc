"""``PredictionSharing``, the strategy in which parties learn from each other's predictions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, cast

from pydantic import Field, SkipValidation

from flower_cl.core.graph import PeerGraph, with_bounded_peers
from flower_cl.core.settings import Count, Natural, NonNegative, Share
from flower_cl.data.labels import Label
from flower_cl.errors import SetupError
from flower_cl.methods.prediction_sharing.aggregation import Aggregator, SharpeningName, stated_mix
from flower_cl.methods.prediction_sharing.by_task.base import BlendName
from flower_cl.methods.prediction_sharing.heard import Rule
from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.methods.prediction_sharing.server import (
    FEWEST_TO_TRAIN,
    PredictionRun,
    RelayedRun,
    RoundPlan,
    SummedRun,
)
from flower_cl.methods.prediction_sharing.settings import (
    AggregationSettings,
    TrainingSettings,
    values_of,
)
from flower_cl.methods.prediction_sharing.weights import RuleName
from flower_cl.methods.synthetic_pool.server import wants_synthetic
from flower_cl.protocol.replies import Profile
from flower_cl.protocol.requests import Hello, Match
from flower_cl.server.absences import Absences
from flower_cl.server.classes import agreed_outputs, agreed_task, classes_of
from flower_cl.server.matching import check_same_pool, common_rows
from flower_cl.server.proposal import Plan
from flower_cl.server.run import RunContext
from flower_cl.server.strategy import Collaboration
from flower_cl.tasks import DEFAULT_TASK, TASKS, TaskName
from flower_cl.tasks.base import TaskKind

MOST_PEERS = 30
"""How many peers a party receives from, where no graph is stated."""


@dataclass(kw_only=True, eq=False)
class PredictionSharing(TrainingSettings, AggregationSettings, Collaboration):
    """Parties learn from each other's predictions on the pool, one block of steps in each round.

    Parameters
    ----------
    rounds, epochs : the run's length, in blocks or in passes over the pool. By default 12 rounds,
        or fewer if all are connected and their models have stopped learning.
    block : training steps between two exchanges.
    batch_size, own_batch_size : pool rows, and a party's own rows, in each step.
    consensus : the name of a way to weigh senders, or a function from ``Heard`` to targets.
        A function's targets are not balanced or sharpened.
    gamma : how strongly a better score raises a sender's weight.
    targets : "soft" probabilities or "hard" labels.
    temperature : below 1, sharpens the targets.
    balance : whether to rescale the targets until their classes follow the class mix.
    class_mix : the pool's share of each class, or "even". By default each party's is estimated.
    confidence : whether a pool row counts by its target's largest probability.
    anneal : the learning rate starts at this multiple of a party's own, and falls to zero.
    score_every : steps between validation scores. By default, each round.
    review_every : steps between passes over a party's own rows. Zero means never.
    validation_share : of its rows, what a party with no validation set scores itself on.
    refits, refit_rows : how often at most a model that can't step is refitted, and on how many
        pool rows. None is every round.
    keep_own : whether a party goes back to the model that it trained alone, unless its own rows
        support the one trained with its peers.
    calibrate : whether each party's final probabilities are corrected, on rows that its model has
        not learned from. With two classes, only the first round's targets are then sharpened.
    test_every : rounds between test scores. By default there are about 20.
    task : "classification", "regression", "multi-label", "multi-output" or "survival". The last
        three are told from the parties' labels, and in ``simulate`` the others from their models.
        See docs/tasks.md.
    match : what the pools must share. With "rows" they are equal. With "id" they have the same
        ids, and each party its own columns and order. "common-ids" leaves out the ids that
        some lack.
    merge_steps : whether scikit-learn's naive Bayes, SGD and MLP models take a block's steps in
        one ``partial_fit``, and not in one each.
    smooth : whether a party with few rows draws its first predictions towards those for the
        nearest pool rows, unless its own rows show that to do harm.
    teacher : whether a party mixes its model's predictions with those of an auxiliary teacher, as
        far as its own rows support that. The teacher is a kernel model of its labels, on features
        learned from the pool.
    fraction_train : the share of the connected parties that train in each round, and at least two.
    away, late : for a simulation, the chance that a party is away in a round, and the share of the
        parties that first connect during the run. With any of these three, the quorum is two
        unless it is stated.

    For the others, see ``Collaboration``.
    """

    rounds: Natural | None = None
    epochs: NonNegative | None = None
    block: Count = 150
    consensus: RuleName | Rule = "class-wise"
    class_mix: Annotated[Mapping[Label, float] | Literal["even"] | None, SkipValidation] = None
    calibrate: bool = True
    test_every: Count | None = None
    task: TaskName | None = None
    match: Match = "rows"
    fraction_train: Annotated[Share, Field(gt=0)] = 1.0
    away: Share = 0.0
    late: Share = 0.0

    method = "prediction-sharing"
    _usual_length: ClassVar[tuple[int | None, float | None]] = (12, None)  # rounds, or epochs
    _may_stop_early: ClassVar[bool] = True
    _bounds_peers: ClassVar[bool] = True
    _blending: ClassVar[BlendName] = "probabilities"
    _sharpening: ClassVar[SharpeningName] = "power"
    _expects_synthetic_pool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rounds is not None and self.epochs is not None:
            raise SetupError("Give the run's length as rounds or as epochs, not both.")
        if self.validation_share > 0.5:
            raise SetupError(f"validation_share = {self.validation_share} is more than half.")
        if self.exchange == "summed" and self._expects_absences:
            raise SetupError(
                'exchange = "summed" needs every party in every round. Leave out fraction_train, '
                'away and late, or use "sealed".'
            )

    @property
    def _expects_absences(self) -> bool:
        return self.fraction_train < 1 or self.away > 0 or self.late > 0

    def _quorum(self, parties: int) -> int:
        if self.quorum is None and self._expects_absences:
            return min(FEWEST_TO_TRAIN, parties)
        return super()._quorum(parties)

    def _absences(self) -> Absences:
        return Absences(self.away, self.late, self.seed)

    @property
    def _uses_class_counts(self) -> bool:
        return self.balance or self.consensus not in ("score", "even", "agreement")

    def _plan(self, num_rounds: int | None) -> Plan:
        derived = {
            "class_counts": self._uses_class_counts,
            "blending": self._blending,
            "sharpening": self._sharpening,
        }
        rounds, epochs = self._length(num_rounds)
        if rounds is None:
            return Plan(derived, {"epochs": float(epochs or 0), "block": self.block})
        return Plan(derived, {"rounds": rounds, "steps": rounds * self.block})

    def _hello(self) -> Hello:
        return Hello(
            method=self.method,
            task=self.task or DEFAULT_TASK,
            exchange=self.exchange,
            match=self.match,
        )

    def _compare(self, profiles: dict[str, Profile]) -> None:
        common_rows(profiles, self.match)
        kind = TASKS[agreed_task(profiles, self.task)]()
        if kind.names_outputs:
            agreed_outputs(profiles, kind, self.classes)
        else:
            classes_of(profiles, self.classes)

    def _new_run(self, context: RunContext) -> PredictionRun:
        wants_synthetic(context.profiles, stated=self._expects_synthetic_pool)
        task = cast(TaskName, context.history.task or agreed_task(context.profiles, self.task))
        classes = self._classes(context, TASKS[task]())
        kind = TASKS[task](classes)
        if (kind.has_classes or kind.names_outputs) and not classes:
            raise SetupError(
                "No party has labels or a trained model, so there is nothing to learn."
            )
        if kind.has_classes and len(classes) == 1:
            raise SetupError(f"The parties have only one class between them, {classes[0]!r}.")
        if self.precision not in kind.precisions:
            raise SetupError(f"precision = {self.precision!r} is for classes, not {kind.name}.")
        if self.class_mix is not None and not kind.has_classes:
            raise SetupError(f"class_mix is for classes, not {kind.name}.")
        if self.match != "rows":  # a resumed party checks its own rows, but not their ids
            check_same_pool(context.profiles, self.match)
        rows = context.history.rows or common_rows(context.profiles, self.match)
        aggregator = self._aggregator(task, classes)
        context = self._with_bounded_peers(context)
        rule = self.consensus if callable(self.consensus) else None
        applied_here = (aggregator, rule) if rule and context.exchange == "open" else None
        config = PredictionConfig(
            **self._common_config(context, classes),
            **values_of(self, TrainingSettings),
            **_carrying_on(context),
            task=task,
            metric=context.metric(self.metric, kind),
            calibrate=self.calibrate,
            rows=rows,
            steps=self._steps(context, rows),
            stops_early=self._stops_early(context),
            class_counts=self._uses_class_counts,
            aggregator=None if applied_here else aggregator,
        )
        plan = RoundPlan(self.block, self.test_every, self.fraction_train)
        if config.is_summed:
            return SummedRun(context, config, plan)
        return RelayedRun(context, config, plan, applied_here)

    def _with_bounded_peers(self, context: RunContext) -> RunContext:
        """Limit each party's senders. It rates them all, so work grows as the parties' square."""
        names = context.nodes.names
        is_stated = self.graph is not None or context.exchange == "summed"
        if is_stated or not self._bounds_peers or len(names) <= MOST_PEERS + 1:
            return context
        graph = with_bounded_peers(names, MOST_PEERS, self.seed)
        return replace(context, peers=PeerGraph(graph, names, self.seed))

    def _classes(self, context: RunContext, kind: TaskKind) -> list[Label]:
        """The run's classes, label columns or times. Those of an earlier run are kept."""
        if kind.names_outputs:
            stated = self.classes or (context.origin.classes if context.origin else None)
            return context.history.classes or agreed_outputs(context.profiles, kind, stated)
        if not kind.has_classes:
            return []
        classes = context.classes(self.classes)
        if context.origin is None:
            return classes
        kept = context.origin.kept_classes(classes)
        return context.classes([*(self.classes or ()), *kept])

    def _aggregator(self, task: TaskName, classes: list[Label]) -> Aggregator:
        class_mix = None
        is_binary = TASKS[task].has_classes and len(classes) == 2
        if self.class_mix is not None:
            class_mix = stated_mix(self.class_mix, classes).tolist()
        return Aggregator(
            consensus="own" if callable(self.consensus) else self.consensus,
            **values_of(self, AggregationSettings),
            blending=self._blending,
            sharpening=self._sharpening,
            class_mix=class_mix,
            task=task,
            seed=self.seed,
            # Hard targets of a rare class would vanish without sharpening.
            sharpen_once=self.calibrate and is_binary and self.targets == "soft",
        )

    def _stops_early(self, context: RunContext) -> bool:
        """Whether the run may end once nobody learns: only with no stated length or sparse graph.

        On a sparse graph, small changes are how knowledge travels.
        """
        has_stated_length = any(
            x is not None for x in (context.num_rounds, self.rounds, self.epochs)
        )
        if has_stated_length or not self._may_stop_early:
            return False
        return self.graph is None or context.peers.is_complete

    def _length(self, num_rounds: int | None) -> tuple[int | None, float | None]:
        """The run's rounds or epochs, as first given: by ``start``, the settings, or default."""
        lengths = [(num_rounds, None), (self.rounds, self.epochs)]
        return next((x for x in lengths if x != (None, None)), self._usual_length)

    def _steps(self, context: RunContext, rows: int) -> int:
        rounds, epochs = self._length(context.num_rounds)
        if rounds is None:
            return math.ceil(float(epochs or 0) * rows / self.batch_size)
        return int(rounds * self.block)


def _carrying_on(context: RunContext) -> dict[str, Any]:
    """Return the config's fields for an earlier run, and note in run.json who starts afresh."""
    origin = context.origin
    if origin is None:
        return {}
    if context.saved is None:
        context.journal.note(afresh=origin.afresh(context.profiles))
    return {"start_from": origin.run, "rounds_before": origin.rounds, "drawn_before": origin.drawn}


def expect_synthetic_pool(strategy: PredictionSharing) -> None:
    """Make the run stop unless the parties want a synthetic pool, as its scenario states.

    It can't make a site take part.
    """
    strategy._expects_synthetic_pool = True
