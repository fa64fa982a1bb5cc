"""Which of the pool's columns a party's model sees. None always means all of them."""

import warnings
from collections.abc import Hashable, Sequence
from typing import TypeAlias

from flower_cl.data.rows import Rows
from flower_cl.data.tables.columns import finder, locate
from flower_cl.data.tables.schema import Schema
from flower_cl.errors import SetupError, listing

Choice: TypeAlias = Sequence[Hashable] | None
"""Names in a table, and positions in an array."""


def columns_to_learn(party: str, chosen: Choice, pool: Rows, own: Rows) -> Choice:
    """In prediction sharing: the party's choice, or else the columns that its own rows have."""
    if chosen is not None or not (pool.names and own.names):
        return chosen
    used = set(pool.locate(own.names, "The pool"))
    unused = [name for position, name in enumerate(pool.names) if position not in used]
    if unused:
        warnings.warn(f"{party}'s rows lack {listing(unused)}: unused.", stacklevel=2)
    return own.names


def columns_then_and_now(chosen: Choice, pool: Rows, old: Rows) -> Choice:
    """For a base model, whose old rows may have only some of the party's columns."""
    if not (pool.names and old.names):
        return chosen
    now = pool.names
    if chosen is not None:
        now = [now[position] for position in pool.locate(chosen, "The pool")]
    find_then = finder(old.names)
    shared = [name for name in now if find_then(name) is not None]
    if not shared:
        raise SetupError("Its train rows have none of the columns that it has in the pool.")
    return shared


def columns_as_fitted(chosen: Choice, pool: Rows, fitted_on: Choice) -> Choice:
    """For a model that its owner fitted: the columns that it names, if they are the party's."""
    if fitted_on is None or pool.schema is None:
        return chosen
    allowed = narrowed(pool.schema, chosen, "The pool")
    locate(allowed, fitted_on, "The party's data")
    return list(fitted_on)


def narrowed(schema: Schema, chosen: Choice, source: object) -> Schema:
    """The part of a schema that a party chose, in the order of its choice."""
    if chosen is None:
        return schema
    names = list(schema)
    kept = [names[position] for position in locate(names, chosen, source)]
    return {name: schema[name] for name in kept}
