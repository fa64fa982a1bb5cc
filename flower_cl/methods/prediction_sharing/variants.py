"""Francesco Farina, "Collective Learning", arXiv:1912.02580 (2019)."""

from dataclasses import dataclass
from typing import Literal

from flower_cl.core.settings import Count, Natural, NonNegative, Positive, Share
from flower_cl.methods.prediction_sharing.heard import Rule
from flower_cl.methods.prediction_sharing.strategy import PredictionSharing
from flower_cl.methods.prediction_sharing.weights import RuleName
from flower_cl.protocol.packing import Precision


@dataclass(kw_only=True, eq=False)
class CollectiveLearning(PredictionSharing):
    """The paper's method, with the settings of its section 5.2: three epochs over the pool.

    ``block=1`` is the paper as written. The default holds the teachers still for one review
    period, and needs 300 times fewer exchanges.
    """

    block: Count = 300
    batch_size: Count = 10
    own_batch_size: Natural = 0
    consensus: RuleName | Rule = "score"
    gamma: NonNegative = 100.0
    targets: Literal["soft", "hard"] = "hard"
    temperature: Positive = 1.0
    balance: bool = False
    confidence: bool = False
    anneal: Positive | None = None
    score_every: Natural | None = 100
    review_every: Natural = 300
    refits: Count | None = None
    keep_own: bool = False
    calibrate: bool = False
    merge_steps: bool = False
    smooth: bool = False

    _usual_length = (None, 3.0)
    _may_stop_early = False
    _bounds_peers = False


# What the classic methods have in common: none of our recipe's additions.


@dataclass(kw_only=True, eq=False)
class PlainSharing(PredictionSharing):
    """Even weights, and targets that are neither sharpened nor balanced."""

    consensus: RuleName | Rule = "even"
    temperature: Positive = 1.0
    balance: bool = False
    confidence: bool = False
    validation_share: Share = 0.0
    refits: Count | None = None
    keep_own: bool = False
    calibrate: bool = False
    smooth: bool = False

    _may_stop_early = False
    _bounds_peers = False


# DS-FL's rule: the mean of the probabilities, with its entropy reduced.


@dataclass(kw_only=True, eq=False)
class DSFL(PlainSharing):
    """The mean goes through a softmax at ``temperature``."""

    temperature: Positive = 0.1

    _sharpening = "softmax"


# Federated co-training's rule: a majority of hard labels.


@dataclass(kw_only=True, eq=False)
class FedCT(PlainSharing):
    """Only labels leave a party. A tie is drawn at random, so that no class is favoured."""

    precision: Precision = "labels"
    targets: Literal["soft", "hard"] = "hard"

    _blending = "votes"


# FedMD's rule: the mean of the logits.


@dataclass(kw_only=True, eq=False)
class FedMD(PlainSharing):
    """The voices' log probabilities are averaged, and go through a softmax."""

    _blending = "logits"
