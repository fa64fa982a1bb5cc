"""FedMD's rule: the mean of the logits."""

from dataclasses import dataclass

from flower_cl.serverapp.strategies.plain_sharing import PlainSharing


@dataclass(kw_only=True, eq=False)
class FedMD(PlainSharing):
    """The voices' log probabilities are averaged, and go through a softmax."""

    _blending = "logits"
