"""Learning from the votes. The party teaches itself, as prediction sharing's lessons would."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from flower_cl.core.arrays import Floats, Ints, normalise, one_hot
from flower_cl.core.seeds import open_rows
from flower_cl.core.settings import amended
from flower_cl.data.holdings import Labeled, groups_of, names_weights, weights_of
from flower_cl.data.landmarks import ONE_ROW, Chart
from flower_cl.errors import listing
from flower_cl.methods.prediction_sharing.aggregation import balance, sharpen
from flower_cl.methods.prediction_sharing.local import PredictionModel
from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.methods.prediction_sharing.pretrained import PretrainedModel, local_model_for
from flower_cl.methods.prediction_sharing.training import BlockTargets
from flower_cl.methods.private_sharing.messages import PrivateConfig
from flower_cl.methods.private_sharing.voting import Voter
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.packing import pack

# From everyone's noisy votes, and a party's own model, to targets for the pool.
#
# Votes are read in the pool's *patterns*: the eigenvectors of its rows' nearness to the landmarks.
# A broad pattern gathers the votes of many rows, and stands out from the noise. A fine one doesn't,
# and there the party's own model decides. Nothing here affects privacy, since nothing here leaves.

# These were chosen on tables, with seeds from 1000 on.
RIDGE = 2.0
NOISE_PENALTY = 8.0
TRUSTED_SIGNAL = (0.2, 0.6)
"""The shares of the signal, as left by the noise, between which trust rises from 0 to 1."""
TRUSTED_TURNOUT = (1.5, 3.0)
"""The same for the count of the others' rows, in its standard errors: noise can look like rows."""
LEAST_OWN_SHARE = 0.15
MIX_RIDGE = 2.0
MOST_REWEIGHTING = 20.0


class Poll:
    """What one party makes of the votes. All quantities are in rows.

    Parameters
    ----------
    pool : each pool row's nearness to the landmarks.
    own, others : the party's own votes, without noise, and the sum of the others' with theirs.
    own_rows : how many of its rows voted.
    variance : of the noise on each of the others' votes.
    """

    def __init__(
        self, pool: Floats, own: Floats, others: Floats, own_rows: int, variance: float
    ) -> None:
        strengths, self._patterns = np.linalg.eigh(pool.T @ pool / len(pool))
        self._pool = pool @ self._patterns
        self._votes = self._patterns.T @ (own + others)
        self._variance = variance
        self._usual_row = self._pool.mean(axis=0)
        other_rows = self._counts(self._patterns.T @ others).sum()
        count_error = np.sqrt(variance * own.shape[1]) / np.linalg.norm(self._usual_row)
        self._turnout = other_rows / max(count_error, 1)
        self._rows = max(own_rows + max(other_rows, 0), 1)
        self._support = self._rows * strengths.clip(1e-9)
        self._gains = 1 / (self._support + RIDGE + NOISE_PENALTY * variance / self._support)

    @property
    def trust(self) -> float:
        """From 0, where the noise drowns the votes, to 1."""
        signal = self._support**2
        left = (signal @ self._gains) / (signal / (self._support + RIDGE)).sum()
        by_signal = np.interp(left, TRUSTED_SIGNAL, [0, 1])
        by_turnout = np.interp(self._turnout, TRUSTED_TURNOUT, [0, 1])
        return float(min(by_signal, by_turnout))

    def targets(self, own: Floats | None, merit: float) -> Floats:
        """The party's ``own`` predictions on the pool, corrected where the votes disagree.

        ``merit`` is the chance that its model is better than the votes.
        """
        if own is None:
            return self._balanced(self._pool @ self._weighed(self._votes))
        share = 1 - self.trust * (1 - LEAST_OWN_SHARE) * (1 - merit)
        expected = self._rows * self._pool.T @ own / len(own)
        correction = self._pool @ self._weighed(self._votes - share * expected)
        corrected = self._balanced(share * own + correction)
        return self.trust * corrected + (1 - self.trust) * own

    def merit(self, nearness: Floats, codes: Ints, said: Floats, *, voted: bool) -> float:
        """The chance that a model which ``said`` this of rows that it never saw beats the votes."""
        rows = nearness @ self._patterns
        truth = one_hot(codes, said.shape[1])
        heard = rows @ self._weighed(self._votes)
        if voted:
            heard -= (rows**2 @ self._gains)[:, None] * truth
        # The model knows how common each class is among these rows, so the votes are told too.
        heard = heard.clip(0) * truth.mean(axis=0) / self._class_shares().clip(0.01)

        leads = (said.argmax(axis=1) == codes).astype(float) - (heard.argmax(axis=1) == codes)
        return float(ndtr(leads.sum() / np.sqrt(np.square(leads).sum() + 1)))

    def _weighed(self, votes: Floats) -> Floats:
        weighed: Floats = self._gains[:, None] * votes
        return weighed

    def _counts(self, votes: Floats) -> Floats:
        """About how many rows of each class cast them."""
        counts: Floats = self._usual_row @ votes / (self._usual_row @ self._usual_row)
        return counts

    def _class_shares(self) -> Floats:
        return normalise(self._counts(self._votes).clip(0))

    def _balanced(self, scores: Floats) -> Floats:
        return normalise(scores.clip(1e-6) * self._class_weights())

    def _class_weights(self) -> Floats:
        """The weights under which the classes' votes add up to the pool, whose mix may differ.

        It is a ridge regression towards weights of 1. Noise in the votes would bias that against
        the rarer classes, so its expected part is taken out of their products.
        """
        votes = self._votes
        classes = votes.shape[1]
        scatter = self._support + self._variance * classes
        signal = self._support**2 / classes
        precision = signal / (signal + scatter) / scatter

        weighted = precision[:, None] * votes
        noise = self._variance + np.outer(self._support, self._class_shares())
        products = _without_negative_part(weighted.T @ votes - np.diag(precision @ noise))
        shortfall = weighted.T @ (self._rows * self._usual_row) - products.sum(axis=1)
        changes = np.linalg.solve(products + MIX_RIDGE * classes * np.eye(classes), shortfall)
        weights: Floats = (1 + changes).clip(1 / MOST_REWEIGHTING, MOST_REWEIGHTING)
        return weights


def _without_negative_part(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    nearest: Floats = (vectors * values.clip(0)) @ vectors.T
    return nearest


BATCH_SIZE = 64
EPOCHS = 10
MOST_STEPS = 600
TEMPERATURE = 0.5
OWN_SHARE = 0.5
"""About how much of a party's targets comes from its own votes and its own model."""


@dataclass(frozen=True)
class PeerVotes:
    """The sum of the others' votes at the ``landmarks``, and its noise's ``variance``, in rows."""

    landmarks: list[int]
    others: Floats
    variance: float


def taught(party: Party, config: PrivateConfig, voter: Voter, count: PeerVotes) -> PredictionModel:
    """The party, once it has trained alone and learned as much as the noise lets it trust."""
    chart = voter.chart(count.landmarks)
    train = holdings_of(party).train
    own_rows = 0 if train is None else int(np.sum(voter.codes(train) >= 0))
    own_votes = voter.votes(chart) / ONE_ROW
    poll = Poll(voter.nearness(chart), own_votes, count.others, own_rows, count.variance)

    party = _with_stated_classes(party, voter)
    trust = 1.0 if train is None else poll.trust
    training = _training_config(party, config, rows=round(trust * config.rows))
    student = local_model_for(party, training, start={})
    # A held-out train row has voted, so it is used to calibrate only for its own class mix.
    student.calibrates = holdings_of(party).validation is not None or not student.serves_pool
    student.receiver.state.own_share = OWN_SHARE
    student.build()
    own = student.outputs(student.held.pool.take(voter.positions))
    if training.steps == 0:
        return student

    believed = poll.targets(own, _merit(student, poll, voter, chart))
    sharp = sharpen(believed, TEMPERATURE)
    # Sharpening takes from the rarer classes. That is given back as far as the votes are trusted.
    targets = balance(sharp, trust * believed.mean(axis=0) + (1 - trust) * sharp.mean(axis=0))
    lesson_rows = open_rows(len(student.held.pool), training.rows)
    targets = targets[np.searchsorted(voter.positions, lesson_rows)]
    steps = training.steps
    student.train(BlockTargets([[0, steps]], pack(targets, "float32")))
    return student


def _training_config(party: Party, config: PrivateConfig, rows: int) -> PredictionConfig:
    """The more noise, the fewer pool ``rows``. With none, the party keeps its own model."""
    return PredictionConfig(
        **config.model_dump(include={"seed", "classes", "metric", "precision", "exchange"}),
        calibrate=True,
        rows=max(rows, 1),
        steps=min(math.ceil(EPOCHS * rows / BATCH_SIZE), MOST_STEPS),
        batch_size=BATCH_SIZE,
        refit_rows=config.rows,
        merge_steps=False,
        smooth=False,
        class_counts=False,
    )


def _merit(student: PredictionModel, poll: Poll, voter: Voter, chart: Chart) -> float:
    """Untried, a model that was brought is believed, and one of a handful of rows is not."""
    if student.held_out is None:
        return float(isinstance(student, PretrainedModel))
    judges, said = student.held_out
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
