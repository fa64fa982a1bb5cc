"""The built-in ways to weigh voices, by name."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from flower_cl.base.arrays import Floats, normalise
from flower_cl.methods.predictions.agreement import by_agreement
from flower_cl.methods.predictions.class_wise import by_class
from flower_cl.methods.predictions.heard import Heard, with_gaps_filled
from flower_cl.methods.predictions.paper import score_weights

RuleName: TypeAlias = Literal["class-wise", "score", "even", "agreement", "robust"]


def by_score(heard: Heard, gamma: float) -> Floats:
    """The paper's weights."""
    return score_weights(with_gaps_filled(heard.scores), heard.edge_weights, gamma)[:, None]


def evenly(heard: Heard, gamma: float) -> Floats:
    """The graph's weights alone."""
    return normalise(heard.edge_weights)[:, None]


WEIGHTS: dict[str, Callable[[Heard, float], Floats]] = {
    "score": by_score,
    "even": evenly,
    "agreement": by_agreement,
    "robust": by_class,  # of the credible voices
}
"""Each gives a row per voice, with one column or one per class. peers.py has the default."""
