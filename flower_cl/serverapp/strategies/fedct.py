"""Federated co-training's rule: a majority of hard labels."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from flower_cl.base.arrays import Floats, one_hot
from flower_cl.base.seeds import stream
from flower_cl.methods.predictions.heard import Heard
from flower_cl.protocol.packing import Precision
from flower_cl.serverapp.strategies.plain_sharing import PlainSharing


@dataclass(kw_only=True, eq=False)
class FedCT(PlainSharing):
    """Only labels leave a party. A tie is drawn at random, so that no class is favoured."""

    precision: Precision = "labels"
    targets: Literal["soft", "hard"] = "hard"

    def combine(self, heard: Heard, weights: Floats) -> Floats:
        n_classes = heard.predictions.shape[2]
        ballots = np.stack([one_hot(said.argmax(axis=1), n_classes) for said in heard.predictions])
        votes = (ballots * weights[:, None, :]).sum(axis=0)
        tied = np.isclose(votes, votes.max(axis=1, keepdims=True))
        lots = 1 + stream(self.seed, heard.listener, "ties", heard.round).rand(*votes.shape)
        return one_hot((tied * lots).argmax(axis=1), n_classes)
