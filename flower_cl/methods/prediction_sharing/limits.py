"""Refuses requests of prediction sharing that would cost a party more than its limits allow."""

import math
from collections.abc import Sequence

from flower_cl.client.limits import WORKING_COPIES, check_batch, check_limit, check_memory
from flower_cl.core.memory import Need, declare_need, shortage
from flower_cl.learners.inputs import inputs_for
from flower_cl.learners.model import Model
from flower_cl.learners.sklearn.learner import SAMPLE_ROWS, EstimatorLearner, need_of
from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.methods.prediction_sharing.training import TrainingPlan
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.replies import Refusal

STEPS_PER_SHUFFLE = 20
"""Shuffling the pool anew counts as this many steps."""
INDEX_BYTES = 24
"""A row's place in a batch is held as three integers, while the batches are sorted out."""


def check_training(party: Party, config: PredictionConfig) -> None:
    """Refuse a run with too many steps, or with batches that are too large."""
    check_batch(party, max(config.batch_size, config.own_batch_size))
    check_memory(party, (config.batch_size + config.own_batch_size) * _row_bytes(party))
    shuffles = config.steps * config.batch_size // config.rows
    steps = config.steps + shuffles * STEPS_PER_SHUFFLE
    train = holdings_of(party).train
    if config.review_every and party.review_every is None and train is not None:
        # Rounded to a power of ten, so that a refusal doesn't reveal its number of rows.
        own_rows = 10 ** round(math.log10(len(train.labels)))
        review = max(own_rows // config.batch_size, 1)
        steps += config.steps // config.review_every * review
    check_limit(party, "steps", steps)


def check_spans(
    party: Party, config: PredictionConfig, spans: Sequence[Sequence[int]], senders: int = 0
) -> None:
    """Refuse spans of steps that are out of order, outside the run, or too large for memory."""
    bounds = [step for span in spans for step in span]
    if bounds != sorted(bounds) or max(bounds, default=0) > config.steps:
        raise Malformed("steps outside the run, or out of order")
    places = [(last - first) * config.batch_size for first, last in spans]
    rows = sum(min(count, config.rows) for count in places)
    predictions = rows * config.width * 4 * (senders + WORKING_COPIES)
    repeated_rows = max(rows - config.rows, 0) * _row_bytes(party)
    check_memory(party, sum(places) * INDEX_BYTES + predictions + repeated_rows)


def check_training_memory(model: Model, plan: TrainingPlan) -> None:
    """Refuse, before any training, a run whose refits would not fit in this machine's memory.

    Only pool rows are counted, so that a refusal doesn't reveal how many rows the party owns.
    """
    config = plan.config
    rows = min(config.rows, config.refit_rows, config.steps * config.batch_size)
    targets = rows * config.width * 4
    need = Need(kept=targets, passing=2 * targets)
    learner = model.learner
    if isinstance(learner, EstimatorLearner) and not learner.adopted:
        sample = inputs_for(learner, model.features(plan.sample(SAMPLE_ROWS)))
        fitting = need_of(learner.blank, sample, rows, config.width)
        need = Need(need.kept + fitting.kept, need.passing + fitting.passing)
    lacking = shortage(need)
    if lacking:
        raise Refusal(
            "too-costly",
            f"Training its model on {rows:,} pool rows needs {lacking}. Lower the strategy's "
            "refit_rows, or give it fewer columns or a smaller model.",
        )
    declare_need(need)


def _row_bytes(party: Party) -> int:
    held = holdings_of(party)
    return 4 * held.pool_values // len(held.pool)
