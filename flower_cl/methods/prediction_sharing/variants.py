"""Published methods that are ``PredictionSharing`` with other defaults."""

from dataclasses import dataclass
from typing import Literal

from flower_cl.core.settings import Count, Natural, NonNegative, Positive, Share
from flower_cl.methods.prediction_sharing.heard import Rule
from flower_cl.methods.prediction_sharing.strategy import PredictionSharing
from flower_cl.methods.prediction_sharing.weights import RuleName
from flower_cl.tasks.base import Precision


@dataclass(kw_only=True, eq=False)
class CollectiveLearning(PredictionSharing):
    """F. Farina's "Collective Learning" (arXiv:1912.02580), with the settings of section 5.2.

    It makes three epochs over the pool. ``block=1`` is the paper as written. The default keeps the
    peers' predictions fixed for one review period, and needs 300 times fewer exchanges.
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
    teacher: bool = False

    _usual_length = (None, 3.0)
    _may_stop_early = False
    _bounds_peers = False


@dataclass(kw_only=True, eq=False)
class PlainSharing(PredictionSharing):
    """What the classic methods share: even weights, and no sharpening, balancing or selection."""

    consensus: RuleName | Rule = "even"
    temperature: Positive = 1.0
    balance: bool = False
    confidence: bool = False
    validation_share: Share = 0.0
    refits: Count | None = None
    keep_own: bool = False
    calibrate: bool = False
    smooth: bool = False
    teacher: bool = False

    _may_stop_early = False
    _bounds_peers = False


@dataclass(kw_only=True, eq=False)
class DSFL(PlainSharing):
    """DS-FL: the mean of the probabilities goes through a softmax at ``temperature``."""

    temperature: Positive = 0.1

    _sharpening = "softmax"


@dataclass(kw_only=True, eq=False)
class FedCT(PlainSharing):
    """Federated co-training: parties send only labels, and train on the majority's.

    A tie is drawn at random, so that no class is favoured.
    """

    precision: Precision = "labels"
    targets: Literal["soft", "hard"] = "hard"

    _blending = "votes"


@dataclass(kw_only=True, eq=False)
class FedMD(PlainSharing):
    """FedMD: the senders' log probabilities are averaged, and go through a softmax."""

    _blending = "logits"
