"""Refuses requests of prediction sharing that would cost a party more than its limits allow."""

import math
from collections.abc import Sequence

from flower_cl.client.limits import WORKING_COPIES, check_batch, check_limit, check_memory
from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.base import Malformed

STEPS_PER_SHUFFLE = 20
"""Shuffling the pool anew counts as this many steps."""
INDEX_BYTES = 24
"""A row's place in a batch is held as three integers, while the batches are sorted out."""


def check_training(party: Party, config: PredictionConfig) -> None:
    """The whole run's steps, and the size of each."""
    check_batch(party, max(config.batch_size, config.own_batch_size))
    check_memory(party, (config.batch_size + config.own_batch_size) * _row_bytes(party))
    shuffles = config.steps * config.batch_size // config.rows
    steps = config.steps + shuffles * STEPS_PER_SHUFFLE
    train = holdings_of(party).train
    if config.review_every and party.review_every is None and train is not None:
        # To the nearest power of ten, lest the point at which it refuses tell its rows' number.
        own_rows = 10 ** round(math.log10(len(train.labels)))
        review = max(own_rows // config.batch_size, 1)
        steps += config.steps // config.review_every * review
    check_limit(party, "steps", steps)


def check_spans(
    party: Party, config: PredictionConfig, spans: Sequence[Sequence[int]], voices: int = 0
) -> None:
    """Spans of steps must follow each other within the run, and their arrays fit in memory."""
    bounds = [step for span in spans for step in span]
    if bounds != sorted(bounds) or max(bounds, default=0) > config.steps:
        raise Malformed("steps outside the run, or out of order")
    places = [(last - first) * config.batch_size for first, last in spans]
    rows = sum(min(count, config.rows) for count in places)
    predictions = rows * config.width * 4 * (voices + WORKING_COPIES)
    repeated_rows = max(rows - config.rows, 0) * _row_bytes(party)
    check_memory(party, sum(places) * INDEX_BYTES + predictions + repeated_rows)


def _row_bytes(party: Party) -> int:
    held = holdings_of(party)
    return 4 * held.pool_values // len(held.pool)
