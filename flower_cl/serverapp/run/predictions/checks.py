"""What the coordinator checks of prediction-sharing parties before they train."""

import warnings
from collections.abc import Mapping

from flower_cl.protocol.messages import Match, Profile
from flower_cl.serverapp.run.matching import check_same_pool


def common_rows(profiles: Mapping[str, Profile], match: Match) -> int:
    """How many pool rows everyone answers for, once it is sure that they have the same pool."""
    rows = check_same_pool(profiles, match)
    caps = {name: profile.max_rows or rows for name, profile in profiles.items()}
    strictest = min(caps, key=caps.__getitem__)
    if caps[strictest] >= rows:
        return rows
    text = f"Using {caps[strictest]:,} of {rows:,} pool rows: {strictest!r} caps them."
    warnings.warn(text, stacklevel=2)
    return caps[strictest]
