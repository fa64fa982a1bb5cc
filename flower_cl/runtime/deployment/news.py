"""The one call that a hub adds to the Fleet API: a site asks for the members and for runs' states.

Every response of a hub has a header that changes whenever there is news for that member, so a site
asks only then, and never asks a stock SuperLink. A site takes the answer as the hub's word alone.
A member list waits for the site's owner, and a run's end makes nothing leave the site.
"""

import json
from collections.abc import Mapping
from typing import Annotated, Literal, TypeAlias

from pydantic import BaseModel, Field

from flower_cl.core.limits import MAX_PARTIES
from flower_cl.core.settings import Name
from flower_cl.storage.files import content_hash

PATH = "/v1/flower-cl/news"
HEADER = "flower-cl-news"
MOST_RUNS = 100
"""How many ended runs a hub remembers, and how many runs a site may ask about."""

MOST_BYTES = MAX_PARTIES * 1024
"""The limit on an answer. The longest member's line fits in a kilobyte."""

RunId: TypeAlias = Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
"""As in the protocol, which the hub doesn't import, since that would load pandas."""

RunState: TypeAlias = Literal["running", "finished", "failed", "stopped"]


class Query(BaseModel):
    """A site's question: the ``list_hash`` of its own members, and the runs that it has open."""

    members: Annotated[str, Field(max_length=64)]
    runs: Annotated[list[RunId], Field(max_length=MOST_RUNS)] = []


class News(BaseModel):
    """The hub's answer.

    Attributes
    ----------
    members : each member's public key, or None if the site has the same list.
    runs : the states of those runs that the hub remembers, and in which the site is a party.
    """

    members: Annotated[dict[Name, str], Field(max_length=MAX_PARTIES)] | None = None
    runs: dict[RunId, RunState] = {}


def list_hash(lines: Mapping[str, str]) -> str:
    """A hash of a member list, by which a site that has it is spared the download."""
    return content_hash(json.dumps(dict(lines), sort_keys=True).encode())
