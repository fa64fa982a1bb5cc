"""Warning a party, on its own side, that the pool doesn't resemble its rows."""

import warnings
from collections.abc import Sequence

from flower_cl.data.resemblance import unlike_pool
from flower_cl.learners.adapters import reads_tables
from flower_cl.party import Party, holdings_of

MOST_NAMED = 3


def differences_from_pool(party: Party) -> list[str]:
    """A phrase for each of its columns that differs."""
    held = holdings_of(party)
    own = {role: labeled.rows for role, labeled in held.labeled.items() if labeled is not None}
    prepared = party.prepare
    if prepared is None:
        prepared = not reads_tables(party.model, party.fit_params or {})
    return unlike_pool(held.pool, own, party.columns, exact_text=not prepared)


def pool_warning(name: str, differences: Sequence[str]) -> str:
    """The sentence for a party whose rows differ."""
    named = list(differences[:MOST_NAMED])
    if len(differences) > MOST_NAMED:
        named.append(f"and {len(differences) - MOST_NAMED:,} more")
    return (
        f"The pool doesn't resemble the rows of {name!r}: {'; '.join(named)}. "
        "Check the units and the spelling."
    )


def warn_if_unlike_pool(name: str, differences: Sequence[str]) -> None:
    """The run goes on, since only the owner can tell a mistake from a real difference."""
    if differences:
        warnings.warn(pool_warning(name, differences), stacklevel=2)
