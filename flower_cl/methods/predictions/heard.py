"""The one input of every consensus rule."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flower_cl.base.arrays import Floats, Ints
from flower_cl.methods.metrics import merits

UNSCORED_GAP = 0.1


@dataclass(frozen=True, kw_only=True)
class Heard:
    """What one party hears about some pool rows: one voice per in-neighbour, and its own.

    Attributes
    ----------
    listener : the party that hears.
    round : when the predictions were made. In round 0 each voice has trained only alone.
    names : the voices, sorted. Every array's first axis follows them.
    predictions : (voices, rows, classes) probabilities. Regression has one column, of numbers.
    edge_weights : (voices,) from the graph, 1 where it gives none.
    scores : (voices,) self-reported validation scores, NaN where there is none. Higher is better:
        a loss has been turned round, and brought to accuracy's scale.
    class_counts : (voices, classes) self-reported training rows, NaN where withheld.
    """

    listener: str
    round: int
    names: tuple[str, ...]
    predictions: Floats
    edge_weights: Floats
    scores: Floats
    class_counts: Floats


Rule: TypeAlias = Callable[[Heard], Floats]
"""A consensus rule returns the listener's targets: (rows, classes) probabilities."""


class Said(NamedTuple):
    """One party's voice: its predictions for some rows, and what it reports of itself."""

    predictions: Floats
    score: float | None
    class_counts: Sequence[int] | None

    def at(self, positions: Ints) -> "Said":
        """The same voice, for some of its rows."""
        return Said(self.predictions[positions], self.score, self.class_counts)


def hear(
    listener: str,
    made_in: int,
    edges: Mapping[str, float],
    voices: Mapping[str, Said],
    metric: str = "custom",
) -> Heard | None:
    """The ``voices`` that reach a listener along its ``edges``, or None if all of them are away."""
    names = sorted(edges.keys() & voices.keys())
    if not names:
        return None
    present = [voices[name] for name in names]
    predictions = np.stack([said.predictions for said in present])
    withheld = [None] * predictions.shape[2]
    return Heard(
        listener=listener,
        round=made_in,
        names=tuple(names),
        predictions=predictions,
        edge_weights=np.array([edges[name] for name in names]),
        scores=merits(metric, np.array([said.score for said in present], float)),
        class_counts=np.array([said.class_counts or withheld for said in present], float),
    )


def among(heard: Heard, kept: NDArray[np.bool_]) -> Heard:
    """Only the ``kept`` voices."""
    return replace(
        heard,
        names=tuple(name for name, stays in zip(heard.names, kept, strict=True) if stays),
        predictions=heard.predictions[kept],
        edge_weights=heard.edge_weights[kept],
        scores=heard.scores[kept],
        class_counts=heard.class_counts[kept],
    )


def with_gaps_filled(scores: Floats) -> Floats:
    """A voice with no score counts as a little worse than the worst that has one.

    >>> with_gaps_filled(np.array([0.9, np.nan, 0.6])).tolist()
    [0.9, 0.5, 0.6]
    """
    known = ~np.isnan(scores)
    if not known.any():
        return np.zeros_like(scores)
    return np.where(known, scores, scores[known].min() - UNSCORED_GAP)
