"""What a request would cost a party, worked out before any of it is done."""

import math
from collections.abc import Sequence

from flower_cl.data.labels import Label, encode
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import PredictionTerms
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.refusal import Refusal
from flower_cl.storage.stores import Store

MEGABYTE = 10**6
STEPS_PER_SHUFFLE = 20
"""Shuffling the pool anew counts as this many steps."""
INDEX_BYTES = 24
"""A row's place in a batch is held as three integers, while the batches are sorted out."""
WORKING_COPIES = 4
"""Of a block's float32 predictions, beside one for each voice."""
MADE_FROM_ROWS = ("model", "assessment", "scores", "report", "failure")
"""At a site that votes these files don't count, lest the point of refusal tell their size."""


def check_disk(party: Party, home: Store) -> None:
    """Refuse to write more, once the party keeps as much as it may."""
    if party.limits is None:
        return
    votes = party.disclosure.epsilon is not None or "budget" in home.names()
    uncounted = MADE_FROM_ROWS if votes else ()
    if home.size(without=uncounted) > party.limits.disk_mb * MEGABYTE:
        raise Refusal(
            "disk-full",
            f"It keeps more than its limit, disk_mb = {party.limits.disk_mb:,}. "
            "Move old runs or audit files out of its folder, or raise the limit.",
        )


def check_classes(party: Party, classes: Sequence[Label], own: Sequence[Label]) -> None:
    """Each class is a column in all that the party says and keeps."""
    known = set(encode(classes, own).tolist()) - {-1}
    _check(party, "classes", len(classes) - len(known))


def check_batch(party: Party, rows: int) -> None:
    """For a step, or for a round's nominations."""
    _check(party, "batch", rows)


def check_memory(party: Party, size: int) -> None:
    """``size`` is in bytes."""
    _check(party, "memory_mb", math.ceil(size / MEGABYTE))


def check_training(party: Party, terms: PredictionTerms) -> None:
    """The whole run's steps, and the size of each."""
    check_batch(party, max(terms.batch_size, terms.own_batch_size))
    check_memory(party, (terms.batch_size + terms.own_batch_size) * _row_bytes(party))
    shuffles = terms.steps * terms.batch_size // terms.rows
    steps = terms.steps + shuffles * STEPS_PER_SHUFFLE
    train = holdings_of(party).train
    if terms.review_every and party.review_every is None and train is not None:
        # To the nearest power of ten, lest the point at which it refuses tell its rows' number.
        own_rows = 10 ** round(math.log10(len(train.labels)))
        review = max(own_rows // terms.batch_size, 1)
        steps += terms.steps // terms.review_every * review
    _check(party, "steps", steps)


def check_spans(
    party: Party, terms: PredictionTerms, spans: Sequence[Sequence[int]], voices: int = 0
) -> None:
    """Spans of steps must follow each other within the run, and their arrays fit in memory."""
    bounds = [step for span in spans for step in span]
    if bounds != sorted(bounds) or max(bounds, default=0) > terms.steps:
        raise Malformed("steps outside the run, or out of order")
    places = [(last - first) * terms.batch_size for first, last in spans]
    rows = sum(min(count, terms.rows) for count in places)
    predictions = rows * terms.width * 4 * (voices + WORKING_COPIES)
    repeated_rows = max(rows - terms.rows, 0) * _row_bytes(party)
    check_memory(party, sum(places) * INDEX_BYTES + predictions + repeated_rows)


def check_stack(party: Party, rows: int, classes: int, widths: Sequence[int]) -> None:
    """Level 2 holds each voice twice: in its own width, and widened to all the classes."""
    columns = sum(width + classes for width in widths) + classes * WORKING_COPIES
    check_memory(party, rows * columns * 4)


def _row_bytes(party: Party) -> int:
    held = holdings_of(party)
    return 4 * held.pool_values // len(held.pool)


def _check(party: Party, limit: str, asked: int) -> None:
    if party.limits is None:
        return
    allowed = getattr(party.limits, limit)
    if asked > allowed:
        raise Refusal(
            "too-costly",
            f"It was asked for {limit} = {asked:,}, past its limit of {allowed:,}. "
            "To allow that, raise it in its limits.",
        )
