"""What the coordinator tells a party of a run before the party says anything about its rows."""

from typing import Annotated, Any

from pydantic import Field

from flower_cl.core.limits import MAX_PARTIES
from flower_cl.core.settings import Name
from flower_cl.protocol.base import Body


class Proposal(Body):
    """A run's parties and settings, for a site's owner to approve."""

    parties: Annotated[list[Name], Field(max_length=MAX_PARTIES)]
    settings: dict[str, Any]
