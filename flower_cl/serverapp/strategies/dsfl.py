"""DS-FL's rule: the mean of the probabilities, with its entropy reduced."""

from dataclasses import dataclass

from flower_cl.base.settings import Positive
from flower_cl.serverapp.strategies.plain_sharing import PlainSharing


@dataclass(kw_only=True, eq=False)
class DSFL(PlainSharing):
    """The mean goes through a softmax at ``temperature``."""

    temperature: Positive = 0.1

    _sharpening = "softmax"
