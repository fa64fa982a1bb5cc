"""The one input of every consensus rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from flower_cl.base.arrays import Floats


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
    scores : (voices,) self-reported validation scores, NaN where there is none.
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
