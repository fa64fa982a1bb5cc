"""What a party tells and checks before it votes. None of it looks at a labeled row."""

import pandas as pd

from flower_cl.clientapp.tasks import task_of_model
from flower_cl.clientapp.votes.own_rows import read_by_row
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import Profile
from flower_cl.protocol.refusal import Refusal


def profile(party: Party, max_rows: int | None) -> Profile:
    """The size and fingerprint of the pool, and no classes."""
    check_classifier(party)
    pool = voting_pool(party)
    return Profile(classes=[], rows=len(pool), fingerprint=pool.fingerprint(), max_rows=max_rows)


def check_classifier(party: Party) -> None:
    """By its settings alone: its labels have no say."""
    if (party.task or task_of_model(party)) == "regression":
        raise Refusal("task", "It is set up for regression, and private sharing is for classes.")


def voting_pool(party: Party) -> Rows:
    """The pool without its empty columns, which tell no two rows apart."""
    pool = holdings_of(read_by_row(party)).pool
    if pool.schema is None:
        return pool
    has_values = pd.DataFrame(pool.plain).notna().any()
    if not has_values.any():
        raise SetupError("The pool has no values.")
    return pool.pick([position for position, kept in enumerate(has_values) if kept])
