"""Trains a party's model on pseudo-labels from the votes, with prediction sharing's trainer."""

import math
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flower_cl.core.arrays import Floats
from flower_cl.core.seeds import open_rows
from flower_cl.core.settings import amended
from flower_cl.data.holdings import Labeled, groups_of, names_weights, weights_of
from flower_cl.errors import listing
from flower_cl.methods.prediction_sharing.aggregation import balance, sharpen
from flower_cl.methods.prediction_sharing.local import PredictionModel
from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.methods.prediction_sharing.pretrained import PretrainedModel, local_model_for
from flower_cl.methods.prediction_sharing.smoothing import NEIGHBOURS, Neighbourhoods
from flower_cl.methods.prediction_sharing.training import BlockTargets
from flower_cl.methods.private_sharing.aggregation import VoteRegression
from flower_cl.methods.private_sharing.kernel import LandmarkKernel
from flower_cl.methods.private_sharing.messages import PrivateConfig
from flower_cl.methods.private_sharing.voting import Voter
from flower_cl.party import Party, holdings_of
from flower_cl.privacy.noise import ONE_ROW

BATCH_SIZE = 64
ANNEAL = 2.0
OWN_SHARE = 0.5
"""About how much of a party's targets comes from its own votes and its own model."""


class StudentSettings(NamedTuple):
    """How a party's model learns from the votes.

    Attributes
    ----------
    epochs, most_steps : how long a model that takes steps trains.
    own_batch_size : how many of the party's own rows each step has.
    temperature : the lower, the sharper the pseudo-labels.
    neighbours_share : the most of a pseudo-label that comes from those of the nearest pool rows.
    """

    epochs: int = 10
    most_steps: int = 600
    own_batch_size: int = 32
    temperature: float = 0.5
    neighbours_share: float = 0.0


FOR_IMAGES = StudentSettings(
    epochs=15, most_steps=2400, own_batch_size=8, temperature=0.3, neighbours_share=0.5
)
"""Chosen on Fashion-MNIST, where votes by patches know more than a small net learns quickly."""


@dataclass(frozen=True)
class PeerVotes:
    """The sum of the others' votes at the ``landmarks``, and its noise's ``variance``, in rows."""

    landmarks: list[int]
    others: Floats
    variance: float


def train_on_votes(
    party: Party, config: PrivateConfig, voter: Voter, peer_votes: PeerVotes
) -> PredictionModel:
    """Train the party's model alone, and then on the votes, as far as it can trust them."""
    kernel = voter.kernel(peer_votes.landmarks)
    train = holdings_of(party).train
    own_rows = 0 if train is None else int(np.sum(voter.codes(train) >= 0))
    own_votes = voter.votes(kernel) / ONE_ROW
    regression = VoteRegression(
        voter.nearness(kernel), own_votes, peer_votes.others, own_rows, peer_votes.variance
    )

    party = _with_stated_classes(party, voter)
    trust = 1.0 if train is None else regression.trust
    student = FOR_IMAGES if voter.has_images else StudentSettings()
    training = _training_config(config, round(trust * config.rows), student)
    local = local_model_for(party, training, start={})
    # A held-out train row has voted, so it is used to calibrate only for its own class mix.
    local.calibrates = holdings_of(party).validation is not None or not local.serves_pool
    local.receiver.state.own_share = OWN_SHARE
    local.build()
    own = local.outputs(local.held.pool.take(voter.positions))
    if training.steps == 0:
        return local

    merit = _chance_model_wins(local, regression, voter, kernel)
    share = student.neighbours_share * trust * (1 - merit)
    estimated = regression.targets(own, merit)
    if share and len(estimated) > NEIGHBOURS:  # which averages out noise
        around = Neighbourhoods(voter.space.points).mean(estimated)
        estimated = (1 - share) * estimated + share * around
    sharp = sharpen(estimated, student.temperature)
    # Sharpening takes from the rarer classes. That is given back as far as the votes are trusted.
    targets = balance(sharp, trust * estimated.mean(axis=0) + (1 - trust) * sharp.mean(axis=0))
    train_rows = open_rows(len(local.held.pool), training.rows)
    targets = targets[np.searchsorted(voter.positions, train_rows)]
    steps = training.steps
    local.train(BlockTargets([[0, steps]], config.kind.pack(targets, "float32")))
    return local


def _training_config(
    config: PrivateConfig, rows: int, student: StudentSettings
) -> PredictionConfig:
    """The config for training on so many pool ``rows``, which are fewer under more noise.

    With no rows there are no steps, and the party keeps its own model.
    """
    return PredictionConfig(
        **config.model_dump(include={"seed", "classes", "metric", "precision", "exchange"}),
        calibrate=True,
        rows=max(rows, 1),
        steps=min(math.ceil(student.epochs * rows / BATCH_SIZE), student.most_steps),
        batch_size=BATCH_SIZE,
        own_batch_size=student.own_batch_size,
        refit_rows=config.rows,
        merge_steps=False,
        anneal=ANNEAL,
        smooth=False,
        teacher=False,
        class_counts=False,
    )


def _chance_model_wins(
    local: PredictionModel, regression: VoteRegression, voter: Voter, kernel: LandmarkKernel
) -> float:
    """The chance that the party's own model is better than the votes, on held-out rows.

    With no such rows, a pretrained model is trusted, and one fitted to a handful of rows is not.
    """
    if local.held_out is None:
        return float(isinstance(local, PretrainedModel))
    held_out, predictions = local.held_out
    nearness = voter.nearness(kernel, held_out.rows)
    voted = holdings_of(local.party).validation is None
    return regression.chance_model_wins(nearness, voter.codes(held_out), predictions, voted=voted)


def _with_stated_classes(party: Party, voter: Voter) -> Party:
    """The party without its rows of classes that the run doesn't list."""
    changes: dict[str, object] = {}
    for role in ("train", "validation"):
        labeled = holdings_of(party).labeled[role]
        if labeled is None:
            continue
        is_stated = voter.codes(labeled) >= 0
        if not is_stated.all():
            _warn_of_other_classes(party, role, labeled.at(np.flatnonzero(~is_stated)))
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


def _warn_of_other_classes(party: Party, role: str, others: Labeled) -> None:
    names = listing(dict.fromkeys(others.labels.tolist()))
    warnings.warn(
        f"{party.name}: left out {len(others.labels):,} {role} rows, since the run's classes "
        f"don't include {names}.",
        stacklevel=2,
    )
