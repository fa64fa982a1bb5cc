"""Federated co-training's rule: a majority of hard labels."""

from dataclasses import dataclass
from typing import Literal

from flower_cl.protocol.packing import Precision
from flower_cl.serverapp.strategies.plain_sharing import PlainSharing


@dataclass(kw_only=True, eq=False)
class FedCT(PlainSharing):
    """Only labels leave a party. A tie is drawn at random, so that no class is favoured."""

    precision: Precision = "labels"
    targets: Literal["soft", "hard"] = "hard"

    _blending = "votes"
