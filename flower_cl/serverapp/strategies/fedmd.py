"""FedMD's rule: the mean of the logits."""

import numpy as np
from scipy.special import softmax

from flower_cl.base.arrays import Floats
from flower_cl.methods.predictions.heard import Heard
from flower_cl.serverapp.strategies.plain_sharing import PlainSharing

SMALLEST_PROBABILITY = 1e-4


class FedMD(PlainSharing):
    """A log probability is a logit, up to a constant. The floor keeps a tree's 0 from a veto."""

    def combine(self, heard: Heard, weights: Floats) -> Floats:
        if self.task == "regression":
            return super().combine(heard, weights)
        logits = np.log(np.maximum(heard.predictions, SMALLEST_PROBABILITY))
        return np.asarray(softmax((logits * weights[:, None, :]).sum(axis=0), axis=1))
