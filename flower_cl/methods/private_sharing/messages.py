"""The messages of private sharing. None of them carries a scale: a site works out its own noise."""

from typing import Annotated, Literal

from pydantic import Field

from flower_cl.core.settings import Delta, Epsilon, Name, Natural
from flower_cl.data.landmarks import MAX_LANDMARKS
from flower_cl.protocol.messages import Array, Body, Ready, Request, Terms

Positions = Annotated[list[Natural], Field(max_length=MAX_LANDMARKS)]

MAX_POOL_ROWS = 10_000
"""Of a larger pool, a fixed part is used."""
NOISE_WORDS = 2
"""After its votes, a party sends 1 and 0 if it added all the noise, or else 0 and 1."""


class PrivateTerms(Terms):
    """``PrivateSharing``'s settings, with the pool ``rows`` that the run has."""

    epsilon: Epsilon
    delta: Delta
    rows: Annotated[int, Field(ge=1, le=MAX_POOL_ROWS)]
    exchange: Literal["open", "summed"] = "summed"
    match: Literal["rows"] = "rows"


class Landmarks(Body):
    """Positions among the run's pool rows. They depend on the pool alone."""

    positions: Positions


class Scouting(Request):
    """Asks each party to reserve the run's cost, and the one that is named for the landmarks."""

    aside = True
    reply = Landmarks
    scout: Name


class Cancel(Request):
    """Tells a party that nobody was asked to vote, so that it frees what it has reserved."""

    aside = True
    reply = Ready


class Votes(Body):
    """A party's votes by landmark and class, with noise and, if they are to be summed, masks."""

    share: Array


class Ballot(Request):
    """Asks for the votes at these landmarks. This is the one request that costs privacy."""

    aside = True
    category = "train"
    reply = Votes
    landmarks: Annotated[Positions, Field(min_length=1)]


class Outturn(Request):
    """Brings the sum of the votes: everyone's under the pad or, in the open, the others'."""

    category = "train"
    reply = Ready
    total: Array
