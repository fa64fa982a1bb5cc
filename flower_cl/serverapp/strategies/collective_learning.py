"""Francesco Farina, "Collective Learning", arXiv:1912.02580 (2019)."""

from dataclasses import dataclass
from typing import Literal

from flower_cl.base.settings import Count, Natural, NonNegative, Positive
from flower_cl.methods.predictions.heard import Rule
from flower_cl.methods.predictions.rules import RuleName
from flower_cl.serverapp.strategies.prediction_sharing import PredictionSharing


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
