"""What a party must know before it trusts its gain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from flower_cl.client.matching import pool_warning
from flower_cl.errors import listing
from flower_cl.evaluation.changes import Change, change_of, decimals_for, places_of, written
from flower_cl.metrics.assessment import Assessment, Score, Target
from flower_cl.metrics.builtin import is_loss, title

RISK_OFF_BY = 0.15
SHARE_OFF_TIMES = 2
"""With more than two classes, of which some will always be off. It must also have got worse."""
MANY_CLASSES = 10
LEAST_MISS_AMONG_MANY = 0.02
LOG_LOSS_UP_BY = 0.05
MEAN_OFF_BY = 0.2
"""In standard deviations of the number that is predicted."""


@dataclass(frozen=True)
class Concern:
    """A sentence about one party. ``size`` orders the parties that have the same kind."""

    kind: Literal["pool", "level", "worse", "blind"]
    text: str
    size: float = 0


def concerns(own: Assessment) -> list[Concern]:
    """The gravest first."""
    return [*_pool(own), *_level(own), *_worse(own), *_blind(own)]


def is_off(own: Assessment, target: Target) -> bool:
    """Whether the mean prediction together misses the truth by much, and by more than chance."""
    if target.true is None or target.error is None or not target.spread:
        return False
    miss = _miss(target)
    if own.regression:
        return miss > max(MEAN_OFF_BY * target.spread, 2 * target.error)
    if len(own.targets) == 2:
        return miss > max(RISK_OFF_BY * min(target.true, 1 - target.true), 2 * target.error)
    if len(own.targets) > MANY_CLASSES and miss < LEAST_MISS_AMONG_MANY:
        return False
    miss_alone = abs(target.predicted.get("alone", target.true) - target.true)
    smaller, larger = sorted([target.true, target.predicted["together"]])
    return larger > SHARE_OFF_TIMES * smaller and miss > max(4 * target.error, miss_alone)


def watched(own: Assessment) -> Target | None:
    """The regression's number, or of two classes the one whose risk is of interest."""
    if own.reliability is None or not (own.regression or own.reliability.label is not None):
        return None
    return next(target for target in own.targets if target.label == own.reliability.label)


def _miss(target: Target) -> float:
    return abs(target.predicted["together"] - (target.true or 0))


def _pool(own: Assessment) -> Iterator[Concern]:
    if own.unlike_pool:
        yield Concern("pool", pool_warning(own.party, own.unlike_pool))


def _level(own: Assessment) -> Iterator[Concern]:
    subject = watched(own)
    candidates = own.targets if subject is None else [subject]
    off = [target for target in candidates if is_off(own, target)]
    if not off:
        return
    worst = max(off, key=_miss)
    places = decimals_for([worst.true, *worst.predicted.values()]) if own.regression else 3
    what = "a mean" if own.regression else f"{worst.label!r} with a mean probability"
    text = (
        f"{own.party!r} predicts {what} of {written(worst.predicted['together'], places)}, "
        f"against a true {written(worst.true, places)}."
    )
    if "alone" in worst.predicted:
        text += f" Alone it predicted {written(worst.predicted['alone'], places)}."
    train_rows = sum(target.train or 0 for target in own.targets)
    if train_rows:  # test rows from another population explain many a miss
        text += f" In its train rows the rate is {written((worst.train or 0) / train_rows, 3)}."
    yield Concern("level", text, _miss(worst))


def _worse(own: Assessment) -> Iterator[Concern]:
    if not own.scores:
        return
    lead, *others = own.scores
    rise = _rise_in_log_loss(others)
    worse = [_movement(score) for score in others if change_of(score) == Change.LOST]
    sentences = []
    if worse:
        sentences.append(f"{own.party!r} is clearly worse together in {', '.join(worse)}.")
    if rise > LOG_LOSS_UP_BY and (lead.gain or 0) > 0:
        (loss,) = (score for score in others if score.metric == "log-loss")
        if change_of(loss) != Change.LOST:
            sentences.append(f"{own.party!r} may be worse together in {_movement(loss)}.")
    if sentences:
        yield Concern("worse", " ".join(sentences), rise)


def _rise_in_log_loss(scores: Sequence[Score]) -> float:
    """As a share of that alone."""
    for score in scores:
        if score.metric == "log-loss" and score.gain and score.alone:
            return -score.gain / score.alone
    return 0


def _movement(score: Score) -> str:
    places = places_of(score)
    before = written(score.alone, places)
    return f"{title(score.metric)} ({before} to {written(score.together, places)})"


def _blind(own: Assessment) -> Iterator[Concern]:
    if not own.scores:
        return
    lead = own.scores[0]
    if lead.together is None or lead.baseline is None:
        return
    lead_over_blind = lead.together - lead.baseline
    if is_loss(lead.metric):
        lead_over_blind = -lead_over_blind
    if lead_over_blind > 0:
        return
    answer = listing([own.commonest])
    if own.regression:
        answer = "the mean"
    elif lead.metric in {"log-loss", "brier"}:
        answer = "the true rates"
    places = places_of(lead)
    yield Concern(
        "blind",
        f"{own.party!r} does no better than always answering {answer}: {title(lead.metric)} "
        f"{written(lead.together, places)}, against {written(lead.baseline, places)}.",
    )
