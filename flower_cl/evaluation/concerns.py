"""Warnings that a party should read before it trusts its gain."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from flower_cl.client.pool_check import pool_warning
from flower_cl.errors import listing
from flower_cl.evaluation.changes import Change, change_of, decimals_for, places_of, written
from flower_cl.evaluation.columns import clearly_lost, column_word, strictness
from flower_cl.metrics.assessment import Assessment, Score, Target
from flower_cl.metrics.builtin import is_loss, title

LOG_LOSS_UP_BY = 0.05


@dataclass(frozen=True)
class Concern:
    """One warning about one party. ``size`` ranks the parties with the same kind of warning."""

    kind: Literal["pool", "columns", "level", "worse", "constant"]
    text: str
    size: float = 0


def concerns(own: Assessment) -> list[Concern]:
    """All the warnings that a party's assessment calls for, the most serious first."""
    return [
        *_pool(own),
        *_lost_columns(own),
        *_level(own),
        *_worse(own),
        *_no_better_than_constant(own),
    ]


def is_off(own: Assessment, target: Target) -> bool:
    """Whether the mean prediction together misses the truth by much, and by more than chance."""
    if target.true is None or target.error is None or not target.spread:
        return False
    if "together" not in target.predicted:
        return False
    error = target.error
    if own.columns:  # among many, some column's train rows are always a little unlike the test's
        of_train = target.spread / math.sqrt(target.train or own.rows.get("train") or math.inf)
        error = math.hypot(error, of_train) * strictness(len(own.columns))
    return own.kind.is_off(target.true, target.predicted, target.spread, error)


def watched(own: Assessment) -> Target | None:
    """The target whose mean prediction matters: the number, or the positive class of two."""
    if own.reliability is None:
        return None
    return next((x for x in own.targets if x.label == own.reliability.label), None)


def _miss(target: Target) -> float:
    return abs(target.predicted["together"] - (target.true or 0))


def _pool(own: Assessment) -> Iterator[Concern]:
    if own.unlike_pool:
        yield Concern("pool", pool_warning(own.party, own.unlike_pool))


def _lost_columns(own: Assessment) -> Iterator[Concern]:
    """A loss on its own columns, or on single ones, which the mean over all of them could hide."""
    word = column_word(own.task)
    sentences = []
    size = 0.0
    if own.own_score and own.new_score and change_of(own.own_score) == Change.LOST:
        size = -(own.own_score.gain or 0)
        sentences.append(f"{own.party!r} lost on its own {word}s, in {_movement(own.own_score)}.")
    if lost := [column.label for column in clearly_lost(own)]:
        named = f"the {word}{'s' * (len(lost) > 1)} {listing(lost, most=5)}"
        sentences.append(f"{own.party!r} is clearly worse together on {named}.")
    if sentences:
        yield Concern("columns", " ".join(sentences), size)


def _level(own: Assessment) -> Iterator[Concern]:
    subject = watched(own)
    candidates = [*own.targets, *own.columns] if subject is None else [subject]
    off = [target for target in candidates if is_off(own, target)]
    if not off:
        return
    worst = max(off, key=lambda x: _miss(x) / (x.spread or 1) if own.columns else _miss(x))
    places = (
        3 if own.kind.has_probabilities else decimals_for([worst.true, *worst.predicted.values()])
    )
    what = own.kind.words.mean.format(label=worst.label)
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
    main, *others = own.scores
    rise = _rise_in_log_loss(others)
    worse = [_movement(score) for score in others if change_of(score) == Change.LOST]
    sentences = []
    if worse:
        sentences.append(f"{own.party!r} is clearly worse together in {', '.join(worse)}.")
    if rise > LOG_LOSS_UP_BY and (main.gain or 0) > 0:
        (loss,) = (score for score in others if score.metric == "log-loss")
        if change_of(loss) != Change.LOST:
            sentences.append(f"{own.party!r} may be worse together in {_movement(loss)}.")
    if sentences:
        yield Concern("worse", " ".join(sentences), rise)


def _rise_in_log_loss(scores: Sequence[Score]) -> float:
    """How much the log loss rose, as a share of the log loss alone."""
    for score in scores:
        if score.metric == "log-loss" and score.gain and score.alone:
            return -score.gain / score.alone
    return 0


def _movement(score: Score) -> str:
    places = places_of(score)
    before = written(score.alone, places)
    return f"{title(score.metric)} ({before} to {written(score.together, places)})"


def _no_better_than_constant(own: Assessment) -> Iterator[Concern]:
    if not own.scores:
        return
    main = own.scores[0]
    if main.together is None or main.baseline is None:
        return
    over_constant = main.together - main.baseline
    if is_loss(main.metric):
        over_constant = -over_constant
    if over_constant > 0:
        return
    answer = own.kind.words.baseline if own.commonest is None else listing([own.commonest])
    if main.metric in {"log-loss", "brier"} and own.kind.has_classes:
        answer = "the true rates"
    places = places_of(main)
    yield Concern(
        "constant",
        f"{own.party!r} does no better than always answering {answer}: {title(main.metric)} "
        f"{written(main.together, places)}, against {written(main.baseline, places)}.",
    )
