"""DS-FL's rule: the mean of the probabilities, with its entropy reduced."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from flower_cl.base.arrays import Floats
from flower_cl.base.settings import Positive
from flower_cl.serverapp.strategies.plain_sharing import PlainSharing


@dataclass(kw_only=True, eq=False)
class DSFL(PlainSharing):
    """The mean goes through a softmax at ``temperature``."""

    temperature: Positive = 0.1

    def sharpen(self, targets: Floats) -> Floats:
        return np.asarray(softmax(targets / self.temperature, axis=1))
