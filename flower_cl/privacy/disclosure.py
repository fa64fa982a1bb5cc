"""How much a party lets out. The party enforces this itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from flower_cl.base.arrays import Floats, one_hot
from flower_cl.base.settings import Count, Delta, Epsilon, Natural, check_fields
from flower_cl.errors import SetupError
from flower_cl.protocol.messages import Exchange

VIEWS_IN_A_RUN = 1
"""Where ``max_views`` isn't given. docs/results.md has the measurements behind it."""


@dataclass(frozen=True, kw_only=True)
class Disclosure:
    """What a party lets out, whatever it is asked.

    Parameters
    ----------
    predictions : full probabilities, ones rounded to ``decimals``, or only the likeliest label.
    scores : whether validation and test scores go out.
    class_counts : whether the number of training rows in each class goes out.
    ids : whether its pool's ids go out, as in label sharing, or a digest of each, as for
        ``match="common-ids"``.
    max_rows : the most rows that the party speaks about, in all runs together.
    family : the only family that it takes part in. By default either, but it speaks about its
        test rows only if this is "label-sharing".
    exchanges : those that it takes part in. By default all three.
    max_views : in label sharing, how often it releases refitted views, in all runs together.
        By default it does so once in each run, in the last round.
    max_nominations : in sealed label sharing, how many rows it nominates, in all runs together.
    epsilon, delta : its privacy budget, for all runs together. A party that has one takes part
        only in ``PrivateSharing``, and lets nothing else out that depends on its rows.
    """

    predictions: Literal["full", "rounded", "labels"] = "full"
    decimals: Annotated[int, Field(ge=0, le=6)] = 1
    scores: bool = True
    class_counts: bool = True
    ids: bool = True
    max_rows: Count | None = None
    family: Literal["prediction-sharing", "label-sharing"] | None = None
    exchanges: Sequence[Exchange] = ("open", "sealed", "summed")
    max_views: Natural | None = None
    max_nominations: Natural | None = None
    epsilon: Epsilon | None = None
    delta: Delta = 1e-5

    def __post_init__(self) -> None:
        check_fields(self, "disclosure")
        if not self.exchanges:
            raise SetupError("disclosure: exchanges is empty, so it could take part in no run.")
        object.__setattr__(self, "exchanges", tuple(self.exchanges))

    def views_within(self, agreed: int | None) -> int | None:
        """The stricter of ``max_views`` and what a run began with. None is no cap."""
        caps = [cap for cap in (agreed, self.max_views) if cap is not None]
        return min(caps, default=None)

    def blur(self, outputs: Floats, *, regression: bool = False) -> Floats:
        """Rounding gives the spare units to the largest remainders, so that rows still sum to 1.

        >>> Disclosure(predictions="rounded").blur(np.array([[0.34, 0.33, 0.33]])).tolist()
        [[0.4, 0.3, 0.3]]
        """
        if self.predictions == "full":
            return outputs
        if regression:
            return outputs.round(self.decimals if self.predictions == "rounded" else 0)
        if self.predictions == "labels":
            return one_hot(outputs.argmax(axis=1), outputs.shape[1])
        scale = 10**self.decimals
        units, remainders = np.divmod(outputs.astype(np.float64) * scale, 1)
        spare_units = scale - units.sum(axis=1, keepdims=True)
        ranks = np.argsort(-remainders, axis=1, kind="stable").argsort(axis=1)
        rounded: Floats = (units + (ranks < spare_units)) / scale
        return rounded
