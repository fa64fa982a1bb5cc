"""What the classic methods have in common: none of our recipe's additions."""

from dataclasses import dataclass

from flower_cl.base.settings import Count, Positive, Share
from flower_cl.methods.predictions.heard import Rule
from flower_cl.methods.predictions.rules import RuleName
from flower_cl.serverapp.strategies.prediction_sharing import PredictionSharing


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
