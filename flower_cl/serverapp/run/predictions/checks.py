"""What the coordinator checks of prediction-sharing parties before they train."""

import warnings
from collections import Counter
from collections.abc import Mapping

from flower_cl.errors import SetupError, listing
from flower_cl.protocol.messages import Profile


def common_rows(profiles: Mapping[str, Profile]) -> int:
    """How many pool rows everyone answers for, once it is sure that they have the same pool."""
    pools = {name: (profile.fingerprint, profile.rows) for name, profile in profiles.items()}
    usual = Counter(pools.values()).most_common(1)[0][0]
    same = [name for name in profiles if pools[name] == usual]
    odd = [name for name in profiles if pools[name] != usual]
    rows = profiles[same[0]].rows
    if odd:
        raise SetupError(
            f"The pool of {listing(odd)} ({profiles[odd[0]].rows:,} rows) differs from that of "
            f"{listing(same)} ({rows:,} rows). All need the same rows, in the same order."
        )

    caps = {name: profile.max_rows or rows for name, profile in profiles.items()}
    strictest = min(caps, key=caps.__getitem__)
    if caps[strictest] >= rows:
        return rows
    text = f"Using {caps[strictest]:,} of {rows:,} pool rows: {strictest!r} caps them."
    warnings.warn(text, stacklevel=2)
    return caps[strictest]
