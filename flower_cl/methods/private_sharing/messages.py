"""The requests of private sharing. None says how much noise to add: a site works that out."""

from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from flower_cl.core.settings import Delta, Epsilon, Name
from flower_cl.privacy.noise import scale_for
from flower_cl.protocol.base import Array
from flower_cl.protocol.replies import Landmarks, Positions, Ready, Votes
from flower_cl.protocol.requests import Request, RunConfig

MAX_POOL_ROWS = 10_000
"""The most pool rows that a run uses. Of a larger pool, it takes a fixed part."""

NOISE_WORDS = 2
"""After its votes, a party sends 1 and 0 if it added all the noise, or else 0 and 1."""


class PrivateConfig(RunConfig):
    """``PrivateSharing``'s settings, with the pool ``rows`` that the run has.

    Attributes
    ----------
    patches : whether images vote by their patches. It is False only in a run that format 4 or an
        earlier one began, whose stored votes are by pixels.
    """

    tag = "PrivateTerms"
    method = "private-sharing"
    fewest_to_sum = 2  # since each party's votes have noise

    epsilon: Epsilon
    delta: Delta
    rows: Annotated[int, Field(ge=1, le=MAX_POOL_ROWS)]
    exchange: Literal["open", "summed"] = "summed"
    match: Literal["rows"] = "rows"
    patches: bool = False

    @model_serializer(mode="wrap")
    def _as_first_sent(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave ``patches`` out of an earlier format's config, so that its hash stays the same."""
        return {name: x for name, x in dump(self).items() if name != "patches" or self.patches}

    @property
    def noise_scale(self) -> int:
        return scale_for(self.epsilon, self.delta)


class ReserveRequest(Request):
    """Asks each party to reserve the run's cost. The one named ``scout`` chooses the landmarks."""

    tag = "Scouting"
    reply = Landmarks
    control = True
    reserves_budget = True

    scout: Name


class VoteRequest(Request):
    """Asks for the votes at these landmarks. This is the one request that costs privacy."""

    tag = "Ballot"
    reply = Votes
    category = "train"
    control = True
    spends_budget = True

    landmarks: Annotated[Positions, Field(min_length=1)]


class VoteTotal(Request):
    """Carries the total of the party's own share and its peers'."""

    tag = "VoteTotal"
    reply = Ready
    category = "train"

    total: Array
