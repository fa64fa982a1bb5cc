"""Learning from the votes. The party teaches itself, as prediction sharing's lessons would."""

import math
import warnings
from dataclasses import dataclass

import numpy as np

from flower_cl.base.arrays import Floats
from flower_cl.base.stated import amended
from flower_cl.clientapp.predictions.bringing import BringingParticipant
from flower_cl.clientapp.predictions.choosing import participant_for
from flower_cl.clientapp.predictions.participant import PredictionParticipant
from flower_cl.clientapp.votes.voter import Voter
from flower_cl.data.holdings import Labeled, groups_of, weights_of
from flower_cl.data.weighing import names_weights
from flower_cl.errors import listing
from flower_cl.methods.predictions.shaping import balance, sharpen
from flower_cl.methods.predictions.timetable import open_rows
from flower_cl.methods.votes.landmarks import ONE_ROW, Chart
from flower_cl.methods.votes.poll import Poll
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import Lesson, PredictionTerms
from flower_cl.protocol.packing import pack
from flower_cl.protocol.votes import PrivateTerms

BATCH_SIZE = 64
EPOCHS = 10
MOST_STEPS = 600
TEMPERATURE = 0.5
OWN_SHARE = 0.5
"""About how much of a party's targets comes from its own votes and its own model."""


@dataclass(frozen=True)
class Count:
    """The sum of the others' votes at the ``landmarks``, and its noise's ``variance``, in rows."""

    landmarks: list[int]
    others: Floats
    variance: float


def taught(party: Party, terms: PrivateTerms, voter: Voter, count: Count) -> PredictionParticipant:
    """The party, once it has trained alone and learned as much as the noise lets it trust."""
    chart = voter.chart(count.landmarks)
    train = holdings_of(party).train
    own_rows = 0 if train is None else int(np.sum(voter.codes(train) >= 0))
    own_votes = voter.votes(chart) / ONE_ROW
    poll = Poll(voter.nearness(chart), own_votes, count.others, own_rows, count.variance)

    party = _with_stated_classes(party, voter)
    trust = 1.0 if train is None else poll.trust
    lesson_terms = _lesson_terms(party, terms, rows=round(trust * terms.rows))
    student = participant_for(party, lesson_terms, start={})
    # A held-out train row has voted, so it is used to calibrate only for its own class mix.
    student.calibrates = holdings_of(party).validation is not None or not student.serves_pool
    student.aggregator.own_share = OWN_SHARE
    student.begin()
    own = student.opinion(student.held.pool.take(voter.positions))
    if lesson_terms.steps == 0:
        return student

    believed = poll.targets(own, _merit(student, poll, voter, chart))
    sharp = sharpen(believed, TEMPERATURE)
    # Sharpening takes from the rarer classes. That is given back as far as the votes are trusted.
    targets = balance(sharp, trust * believed.mean(axis=0) + (1 - trust) * sharp.mean(axis=0))
    lesson_rows = open_rows(len(student.held.pool), lesson_terms.rows)
    targets = targets[np.searchsorted(voter.positions, lesson_rows)]
    steps = lesson_terms.steps
    lesson = Lesson(
        spans=[[0, steps]], targets=pack(targets, "float32"), ahead=[steps, steps], test=False
    )
    student.answer(lesson)
    return student


def _lesson_terms(party: Party, terms: PrivateTerms, rows: int) -> PredictionTerms:
    """The more noise, the fewer pool ``rows``. With none, the party keeps its own model."""
    return PredictionTerms(
        **terms.model_dump(include={"seed", "classes", "metric", "precision", "exchange"}),
        calibrate=True,
        rows=max(rows, 1),
        steps=min(math.ceil(EPOCHS * rows / BATCH_SIZE), MOST_STEPS),
        batch_size=BATCH_SIZE,
        own_batch_size=BATCH_SIZE // 2,
        score_every=None,
        review_every=0,
        anneal=2.0,
        confidence=True,
        validation_share=0.2,
        refits=None,
        refit_rows=terms.rows,
        keep_own=True,
        class_counts=False,
    )


def _merit(student: PredictionParticipant, poll: Poll, voter: Voter, chart: Chart) -> float:
    """Untried, a model that was brought is believed, and one of a handful of rows is not."""
    if student.tried is None:
        return float(isinstance(student, BringingParticipant))
    judges, said = student.tried
    nearness = voter.nearness(chart, judges.rows)
    voted = holdings_of(student.party).validation is None
    return poll.merit(nearness, voter.codes(judges), said, voted=voted)


def _with_stated_classes(party: Party, voter: Voter) -> Party:
    """Without the rows of any other class, of which the run must not hear."""
    changes: dict[str, object] = {}
    for role in ("train", "validation"):
        labeled = holdings_of(party).labeled[role]
        if labeled is None:
            continue
        is_stated = voter.codes(labeled) >= 0
        if not is_stated.all():
            _warn_of_strays(party, role, labeled.at(np.flatnonzero(~is_stated)))
            kept = labeled.at(np.flatnonzero(is_stated))
            changes[role] = (kept.rows, kept.labels) if is_stated.any() else None
            if role == "train" and party.groups is not None:
                changes["groups"] = groups_of(kept)
            if role == "train" and party.fit_params:
                changes["fit_params"] = {
                    name: weights_of(kept) if names_weights(name) else value
                    for name, value in party.fit_params.items()
                }
    if not changes:
        return party
    return amended(party, pool=holdings_of(party).pool, pool_ids=None, **changes)


def _warn_of_strays(party: Party, role: str, strays: Labeled) -> None:
    names = listing(dict.fromkeys(strays.labels.tolist()))
    warnings.warn(
        f"{party.name}: left out {len(strays.labels):,} {role} rows, since the run's classes "
        f"don't include {names}.",
        stacklevel=2,
    )
