"""Flower's own strategies as a baseline: which one suits the parties, and running it."""

import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import strategy as strategies
from sklearn.linear_model import LogisticRegression

from flower_cl.core.seeds import derive_seed, repeatable
from flower_cl.learners.base import Learner
from flower_cl.learners.model import Model
from flower_cl.learners.pretrained import module_of
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.runtime.comparison.global_model import GlobalModel, Member
from flower_cl.runtime.comparison.linear import GlobalLogistic
from flower_cl.runtime.comparison.pooling import NotApplicable, Pooling
from flower_cl.runtime.embedded.grid import EmbeddedGrid
from flower_cl.runtime.flower.internals import quiet_flower

NEEDS = (
    "FedAvg needs one torch architecture or LogisticRegression at every party, "
    "and FedXgbCyclic needs XGBoost"
)
ONE_A_ROW = "FedAvg and FedXgbCyclic are run only for one class or one number a row"


def federate(pooling: Pooling) -> tuple[str, Model]:
    """Train one model for all the parties. Return the name of Flower's strategy, and the model."""
    if pooling.kind.names_outputs:
        raise NotApplicable(f"{ONE_A_ROW}, and the task is {pooling.kind.name}")
    parties = pooling.parties
    models = [pooling.untrained(parties[0])]
    kind = _kind_of(models[0].learner)
    if kind is None:
        raise NotApplicable(NEEDS)
    for party in parties[1:]:
        models.append(pooling.untrained(party))
        if _kind_of(models[-1].learner) is not kind:
            raise NotApplicable(NEEDS)
    if any(_inputs_of(model) != _inputs_of(models[0]) for model in models):
        raise NotApplicable("the parties' models don't read the same columns in the same way")
    members = [
        Member(party, model, rows)
        for party, model in zip(parties, models, strict=True)
        if (rows := pooling.seen_by(parties[0], party))
    ]
    if len(members) < 2:
        raise NotApplicable("fewer than two parties have train rows")

    threads = max(party.threads for party in parties)
    with repeatable(derive_seed(pooling.seed, "flower"), threads):
        shared = kind(members, pooling)
        return shared.strategy, shared.model(_run(shared, members))


def _kind_of(learner: Learner) -> Callable[[Sequence[Member], Pooling], GlobalModel] | None:
    """How such a learner trains a global model. Its library is imported only if it is in use."""
    if module_of(learner) is not None:
        from flower_cl.runtime.comparison.nets import GlobalNet

        return GlobalNet
    estimator = learner.blank if isinstance(learner, EstimatorLearner) else None
    if type(estimator) is LogisticRegression:
        return GlobalLogistic
    if "xgboost" in sys.modules and isinstance(estimator, sys.modules["xgboost"].XGBModel):
        from flower_cl.runtime.comparison.trees import GlobalTrees

        return GlobalTrees
    return None


def _inputs_of(model: Model) -> tuple[Any, ...]:
    features = model.features
    is_raw = features.encoder is None
    return list(features.schema or ()), features.positions, features.shape, is_raw


def _run(shared: GlobalModel, members: Sequence[Member]) -> ArrayRecord:
    """Have Flower's strategy drive a ClientApp with a node for each member."""
    app = ClientApp()
    errors: list[Exception] = []

    @app.train()
    def train(message: Message, context: Context) -> Message:
        place = int(context.node_config["partition-id"])
        server_round: Any = message.content["config"]["server-round"]
        try:
            arrays = shared.train(place, message.content.array_records["arrays"], server_round)
        except Exception as error:
            errors.append(error)
            raise
        size = MetricRecord({"num-examples": len(members[place].train.labels)})
        return Message(RecordDict({"arrays": arrays, "metrics": size}), reply_to=message)

    def stop_on_error(server_round: int, arrays: ArrayRecord) -> None:
        if errors:  # Flower would go on without that party, and the baseline would be too low
            raise errors[0]

    with EmbeddedGrid(app, len(members)).running() as grid, quiet_flower(logging.ERROR):
        strategy = getattr(strategies, shared.strategy)(fraction_evaluate=0.0)
        result = strategy.start(
            grid, shared.initial(), shared.rounds, timeout=None, evaluate_fn=stop_on_error
        )
    final: ArrayRecord = result.arrays
    return final
