"""What the classic methods have in common: none of our recipe's additions."""

from dataclasses import dataclass

from flower_cl.consensus.heard import Rule
from flower_cl.consensus.rules import RuleName
from flower_cl.serverapp.prediction_sharing import PredictionSharing
from flower_cl.settings import Count, Positive, Share


@dataclass(kw_only=True, eq=False)
class PlainSharing(PredictionSharing):
    consensus: RuleName | Rule = "even"
    temperature: Positive = 1.0
    balance: bool = False
    confidence: bool = False
    validation_share: Share = 0.0
    refits: Count | None = None
    keep_own: bool = False
