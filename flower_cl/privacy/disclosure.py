"""A party's own rules for what it lets out. The party enforces them itself, in its gate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from flower_cl.core.arrays import Floats
from flower_cl.core.settings import Count, Delta, Epsilon, Natural, Stated, check_fields
from flower_cl.errors import SetupError
from flower_cl.methods import ExchangeName
from flower_cl.tasks.base import TaskKind

VIEWS_IN_A_RUN = 1
VIEWS_OF_A_POOL = 3
"""The caps on releases where ``max_views`` isn't given. docs/results.md has the measurements."""


def most_nominations(pool_rows: int) -> int:
    """How many rows of a pool a party nominates where ``max_nominations`` isn't given: a fifth."""
    return math.ceil(pool_rows / 5)


@dataclass(frozen=True, kw_only=True)
class Disclosure(Stated):
    """What a party lets out, whatever it is asked.

    Parameters
    ----------
    predictions : how exact they are. "coarse" ones are rounded, and can't be solved for the
        party's rows or unrelated columns: see docs/privacy.md. "rounded" cuts those further, to
        ``decimals``, and "labels" to the likeliest label. "full" ones are exact.
    scores : whether validation and test scores go out.
    intervals : whether the 95% interval of its gain goes to the coordinator, with its scores.
    peer_help : whether it tells the coordinator, with its scores, how much each peer helped it.
    class_counts : whether the number of training rows in each class goes out.
    ids : whether its pool's ids go out, as in label sharing, or a digest of each, as for
        ``match="common-ids"``.
    max_rows : the most rows that the party sends predictions for, in all runs together.
    family : the only family that it takes part in. By default either, but it sends predictions for
        its test rows only if this is "label-sharing".
    exchanges : those that it takes part in. A site must list "open" to take part in that. A
        simulated party that lists none takes part in all three.
    max_views : in label sharing, how often it releases refitted views, in all runs together.
        By default it does so once in a run, in the last round, and three times about one pool.
    max_nominations : in sealed label sharing, how many different rows it nominates, in all runs
        together. By default a fifth of each pool.
    epsilon, delta : its privacy budget, for all runs together. A party that has one takes part
        only in ``PrivateSharing``, and lets nothing else out that depends on its rows.
    """

    predictions: Literal["coarse", "full", "rounded", "labels"] = "coarse"
    decimals: Annotated[int, Field(ge=0, le=6)] = 1
    scores: bool = True
    intervals: bool = False
    peer_help: bool = False
    class_counts: bool = True
    ids: bool = True
    max_rows: Count | None = None
    family: Literal["prediction-sharing", "label-sharing"] | None = None
    exchanges: Sequence[ExchangeName] = ("sealed", "summed")
    max_views: Natural | None = None
    max_nominations: Natural | None = None
    epsilon: Epsilon | None = None
    delta: Delta = 1e-5

    def __post_init__(self) -> None:
        check_fields(self, "disclosure")
        if not self.exchanges:
            raise SetupError("disclosure: exchanges is empty, so it could take part in no run.")
        object.__setattr__(self, "exchanges", tuple(self.exchanges))

    @property
    def is_exact(self) -> bool:
        """Whether predictions leave as the model makes them."""
        return self.predictions == "full"

    def views_within(self, agreed: int | None) -> int:
        """How often it may release views in a run: the lower of ``max_views`` and the run's cap.

        ``agreed`` is the cap that the run began with, or None if it has none.
        """
        caps = [cap for cap in (agreed, self.max_views) if cap is not None]
        return min(caps, default=VIEWS_IN_A_RUN)

    def blur(self, outputs: Floats, kind: TaskKind) -> Floats:
        """Cut a task's outputs down to what ``predictions`` lets out."""
        if self.predictions == "full":
            return outputs
        return kind.blur(outputs, self.predictions, self.decimals)
