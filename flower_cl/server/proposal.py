"""Describes a run for the owners of sites who approve each one."""

from collections.abc import Mapping
from typing import Any

from flower_cl.protocol.proposal import Proposal


def propose(settings: Mapping[str, Any]) -> Proposal:
    """The proposal for a run with these settings, as ``Collaboration.settings`` gives them."""
    return Proposal(parties=sorted(settings["parties"]))
