"""Warns a party, on its own side, that the pool doesn't resemble its rows."""

import warnings
from collections.abc import Sequence

import pandas as pd

from flower_cl.data.features import narrowed
from flower_cl.data.resemblance import unlike_pool
from flower_cl.learners.inputs import reads_tables
from flower_cl.party import Party, holdings_of

MOST_NAMED = 3


def differences_from_pool(party: Party) -> list[str]:
    """Describe each column in which the party's rows differ from the pool."""
    held = holdings_of(party)
    if held.is_synthetic:
        return _differences_from_synthetic(party)
    own = {role: labeled.rows for role, labeled in held.labeled.items() if labeled is not None}
    return unlike_pool(held.pool, own, party.columns, exact_text=not is_prepared(party))


def _differences_from_synthetic(party: Party) -> list[str]:
    """Compare only the train rows' numbers, since a synthetic pool lacks all that is rare."""
    held = holdings_of(party)
    if held.train is None:
        return []
    columns = party.columns
    if held.pool.schema is not None:
        frame = pd.DataFrame(held.pool.plain)
        chosen = narrowed(held.pool.schema, columns, "The pool")
        numbers = [name for name, column in chosen.items() if column.kind == "number"]
        columns = [name for name in numbers if frame[name].nunique() > 1]
        if not columns:
            return []
    return unlike_pool(held.pool, {"train": held.train.rows}, columns)


def is_prepared(party: Party) -> bool:
    """Whether we encode its tables, and not its own model."""
    if party.prepare is None:
        return not reads_tables(party.model, party.fit_params or {})
    return party.prepare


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
    """Warn and go on, since only the owner can tell a mistake from a real difference."""
    if differences:
        warnings.warn(pool_warning(name, differences), stacklevel=2)
