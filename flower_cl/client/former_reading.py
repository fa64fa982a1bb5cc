"""Resumes a run that release 0.2.0 began with a party's labels as that release read them.

``migrations.labels`` has that reading. Choosing it needs a ``Party``, which lies in a higher layer.
"""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from flower_cl.core.settings import amended
from flower_cl.data.holdings import as_pair, names_weights
from flower_cl.data.pairing import in_order_of
from flower_cl.errors import SetupError
from flower_cl.migrations.labels import (
    differ_only_in_names,
    labels_of_0_2_0,
    paired_by_position,
)
from flower_cl.party import Party, holdings_of, identity

LABELED = ("train", "validation", "test")

_former_parties = WeakKeyDictionary[Party, Party]()


def as_read_then(party: Party, began: Mapping[str, Any]) -> Party:
    """Return the party with its labels read as they were when the run ``began``.

    If neither today's reading nor that of release 0.2.0 fits, the party is returned as it is.
    """
    if not began or _has_rows(party, began):
        return party
    if party not in _former_parties:
        with suppress(SetupError):
            _former_parties[party] = _as_formerly_read(party)
    former = _former_parties.get(party)
    if former is None or not _has_rows(former, began):
        return party
    if _may_be_misread(party, former):
        warnings.warn(
            f"{party.name!r} goes on with its labels as release 0.2.0 read them when the run "
            "began, which may be wrong. That release joined codes such as 345.1 and 345.10, and "
            "paired labels with rows by position, whatever their index. Start a new run to have "
            "them read as they are now.",
            stacklevel=2,
        )
    return former


def _has_rows(party: Party, began: Mapping[str, Any]) -> bool:
    try:
        now = identity(party)
    except SetupError:
        return False
    return all(now.get(key) == began.get(key) for key in (*LABELED, "ids"))


def _as_formerly_read(party: Party) -> Party:
    changes: dict[str, Any] = {"pool_ids": paired_by_position(party.pool_ids, party.pool)}
    for role in LABELED:
        if getattr(party, role) is not None:
            rows, labels = as_pair(getattr(party, role), role)
            changes[role] = (rows, labels_of_0_2_0(labels))
    if party.fit_params and party.train is not None:
        changes["fit_params"] = {
            name: paired_by_position(value, changes["train"][0]) if names_weights(name) else value
            for name, value in party.fit_params.items()
        }
    return amended(party, **changes)


def _may_be_misread(party: Party, former: Party) -> bool:
    """Whether the readings differ in more than the classes' names, or today's is refused."""
    try:
        with warnings.catch_warnings(action="ignore"):
            now, then = holdings_of(party).labeled, holdings_of(former).labeled
    except SetupError:
        return any(_has_ambiguous_index(party, role) for role in LABELED)
    pairs = ((now[role], then[role]) for role in LABELED)
    return any(
        one and other and not differ_only_in_names(one.labels, other.labels) for one, other in pairs
    )


def _has_ambiguous_index(party: Party, role: str) -> bool:
    try:
        if getattr(party, role) is not None:
            in_order_of(*as_pair(getattr(party, role), role), role, party.pool_ids)
    except SetupError:
        return True
    return False
