"""Ways to make one voice of several. Each is a weighted sum, with a step before and one after."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.special import softmax

from flower_cl.base.arrays import Floats, normalise, one_hot
from flower_cl.base.seeds import stream
from flower_cl.methods.predictions.heard import Heard
from flower_cl.methods.predictions.paper import label, weighted_sum

BlendName: TypeAlias = Literal["probabilities", "logits", "votes"]
SMALLEST_PROBABILITY = 1e-4


class Blend(NamedTuple):
    """``ballots`` is what the voices add up, and ``decide`` turns their sum into targets."""

    ballots: Callable[[Floats], Floats]
    decide: Callable[[Floats, Heard, int], Floats]

    def __call__(self, heard: Heard, weights: Floats, seed: int) -> Floats:
        """One listener's voices as one."""
        return self.decide(weighted_sum(self.ballots(heard.predictions), weights), heard, seed)


def _as_they_are(predictions: Floats) -> Floats:
    return predictions


def _logits(predictions: Floats) -> Floats:
    """A log probability is a logit, up to a constant. The floor keeps a tree's 0 from a veto."""
    return np.asarray(np.log(np.maximum(predictions, SMALLEST_PROBABILITY)))


def _votes(predictions: Floats) -> Floats:
    return np.stack([one_hot(label(said), said.shape[1]) for said in predictions])


def _mean(total: Floats, heard: Heard, seed: int) -> Floats:
    return total


def _shares(total: Floats, heard: Heard, seed: int) -> Floats:
    return normalise(total)


def _softmax(total: Floats, heard: Heard, seed: int) -> Floats:
    return np.asarray(softmax(total, axis=1))


def _majority(total: Floats, heard: Heard, seed: int) -> Floats:
    """A tie is drawn at random, so that no class is favoured."""
    tied = np.isclose(total, total.max(axis=1, keepdims=True))
    lots = 1 + stream(seed, heard.listener, "ties", heard.round).rand(*total.shape)
    return one_hot(label(tied * lots), total.shape[1])


_OF_CLASSES = {
    "probabilities": Blend(_as_they_are, _shares),
    "logits": Blend(_logits, _softmax),
    "votes": Blend(_votes, _majority),
}


def blend_for(name: BlendName, *, regression: bool) -> Blend:
    """The blend of that name. Numbers have only a mean."""
    return Blend(_as_they_are, _mean) if regression else _OF_CLASSES[name]
