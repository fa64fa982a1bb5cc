"""The one input of every consensus rule."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats
from flower_cl.metrics.builtin import merits
from flower_cl.protocol.replies import Source

UNSCORED_GAP = 0.1
MOST_VALUES = 100_000
FEWEST_ROWS = 150
PRESUMED_ROWS = 500
"""What a brought model that can't tell is taken to have been trained on, at the least."""


@dataclass(frozen=True, kw_only=True)
class Heard:
    """What one party hears about some pool rows: one voice per in-neighbour, and its own.

    Attributes
    ----------
    listener : the party that hears.
    round : when the predictions were made. In round 0 each voice has trained only alone. A run
        that starts from another counts on from that one's.
    names : the voices, sorted. Every array's first axis follows them.
    predictions : (voices, rows, classes) probabilities. Regression has one column, of numbers.
    edge_weights : (voices,) from the graph, 1 where it gives none.
    scores : (voices,) self-reported validation scores, NaN where there is none. Higher is better:
        a loss has been turned round, and brought to accuracy's scale.
    class_counts : (voices, classes) self-reported training rows, NaN where withheld.

    A brought model may have no honest score, and no count of its rows. It is then given the best
    score that another voice has, and as many rows as the largest.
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


class SenderPredictions(NamedTuple):
    """One party's voice: its predictions for some rows, and what it reports of itself."""

    predictions: Floats
    score: float | None
    class_counts: Sequence[int] | None
    source: Source | None = None
    ceiling: float | None = None


def hear(
    listener: str,
    made_in: int,
    edges: Mapping[str, float],
    voices: Mapping[str, SenderPredictions],
    metric: str = "custom",
) -> Heard | None:
    """The ``voices`` that reach a listener along its ``edges``, or None if all of them are away."""
    names = _worth_hearing(listener, sorted(edges.keys() & voices.keys()), voices)
    if not names:
        return None
    present = [voices[name] for name in names]
    predictions = np.stack([said.predictions for said in present])
    return Heard(
        listener=listener,
        round=made_in,
        names=tuple(names),
        predictions=predictions,
        edge_weights=np.array([edges[name] for name in names]),
        scores=_scores(present, metric),
        class_counts=_class_counts(present),
    )


def _worth_hearing(
    listener: str, names: list[str], voices: Mapping[str, SenderPredictions]
) -> list[str]:
    """A taught voice is only an echo, so it counts only for a listener that hears no other."""
    first_hand = [name for name in names if voices[name].source != "peers"]
    return first_hand or [name for name in names if name != listener]


def _scores(present: Sequence[SenderPredictions], metric: str) -> Floats:
    unproven = np.array([said.source == "pretrained" and said.score is None for said in present])
    told = [said.ceiling if x else said.score for said, x in zip(present, unproven, strict=True)]
    scores = merits(metric, np.array(told, float))
    known = ~np.isnan(scores)
    if not (unproven.any() and known.any()):
        return scores
    proven = known & ~unproven
    best = scores[proven if proven.any() else known].max()
    return np.where(unproven, np.fmin(scores, best), scores)


def _class_counts(present: Sequence[SenderPredictions]) -> Floats:
    width = present[0].predictions.shape[1]
    withheld = [np.nan] * width
    counts = np.array([said.class_counts or withheld for said in present], float)
    size = np.nanmax([PRESUMED_ROWS, *counts.sum(axis=1)])
    for place, said in enumerate(present):
        if said.source == "pretrained" and said.class_counts is None:
            counts[place] = size * (said.predictions.mean(axis=0) if width > 1 else 1)
    return counts


def among(heard: Heard, kept: NDArray[np.bool_]) -> Heard:
    """Only the ``kept`` voices."""
    if kept.all():
        return heard
    return replace(
        heard,
        names=tuple(name for name, stays in zip(heard.names, kept, strict=True) if stays),
        predictions=heard.predictions[kept],
        edge_weights=heard.edge_weights[kept],
        scores=heard.scores[kept],
        class_counts=heard.class_counts[kept],
    )


def thinned(heard: Heard) -> Heard:
    """With fewer rows the more voices there are, for what is estimated from all of them."""
    _, rows, _ = heard.predictions.shape
    stride = min(math.ceil(heard.predictions.size / MOST_VALUES), max(rows // FEWEST_ROWS, 1))
    return replace(heard, predictions=np.ascontiguousarray(heard.predictions[:, ::stride]))


def with_gaps_filled(scores: Floats) -> Floats:
    """A voice with no score counts as a little worse than the worst that has one.

    >>> with_gaps_filled(np.array([0.9, np.nan, 0.6])).tolist()
    [0.9, 0.5, 0.6]
    """
    known = ~np.isnan(scores)
    if not known.any():
        return np.zeros_like(scores)
    return np.where(known, scores, scores[known].min() - UNSCORED_GAP)
