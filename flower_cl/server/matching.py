"""The coordinator's side of matching pools: finding the common ids, and saying how pools differ."""

import warnings
from collections import Counter
from collections.abc import Mapping
from functools import partial, reduce
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flower_cl.errors import SetupError, listing
from flower_cl.protocol.replies import KeyedDigests, Profile
from flower_cl.protocol.requests import Match

BY_ID = 'For parties with their own views of the same rows, PredictionSharing has match = "id".'
CUT_DOWN = 'To use only the ids that all have, set match = "common-ids".'
MOST_DESCRIBED = 10

_in_both = partial(np.intersect1d, assume_unique=True)


class PoolsDiffer(SetupError):
    """Raised when the pools differ. It names one ``odd`` party, and one with the ``usual`` pool."""

    def __init__(self, text: str, odd: str, usual: str, by_id: bool) -> None:
        super().__init__(text)
        self.odd = odd
        self.usual = usual
        self.by_id = by_id

    def __reduce__(self) -> tuple[type, tuple[str, str, str, bool]]:
        return type(self), (str(self), self.odd, self.usual, self.by_id)


def check_same_pool(profiles: Mapping[str, Profile], match: Match) -> int:
    """Refuse parties whose pools differ, and return the number of rows in the pool."""
    pools = {name: (profile.fingerprint, profile.rows) for name, profile in profiles.items()}
    commonest = Counter(pools.values()).most_common(1)[0][0]
    usual = [name for name in profiles if pools[name] == commonest]
    odd = [name for name in profiles if pools[name] != commonest]
    reference = profiles[usual[0]]
    if not odd:
        return reference.rows

    lines = [
        f"The pool of {name!r} ({profiles[name].rows:,} rows) differs from that of "
        f"{listing(usual)} ({reference.rows:,} rows){_how(profiles[name], reference, match)}."
        for name in odd[:MOST_DESCRIBED]
    ]
    if odd[MOST_DESCRIBED:]:
        lines.append(f"So do the pools of {listing(odd[MOST_DESCRIBED:])}.")
    remedy = BY_ID if match == "rows" else CUT_DOWN
    raise PoolsDiffer(" ".join([*lines, remedy]), odd[0], usual[0], by_id=match != "rows")


def check_id_columns(profiles: Mapping[str, Profile]) -> None:
    """Refuse rows that are matched by position, where a column of ids in them doesn't line up.

    Two parties' columns are taken for the same if they have the same values, or the same name.
    """
    orders: dict[str, dict[str, set[str]]] = {}
    for name, profile in profiles.items():
        for column in profile.id_columns or ():
            for sign in filter(None, (column.values, column.name)):
                orders.setdefault(sign, {}).setdefault(name, set()).add(column.order)
    for by_party in orders.values():
        (first, usual), *others = by_party.items()
        if odd := [name for name, own in others if not own & usual]:
            raise SetupError(
                f"The rows of {first!r} and {listing(odd)} have no ids, so they would be matched "
                "by position. But they have a column that looks like ids, and those are in another "
                "order or differ. Name that column as pool_ids or, for a file, as id. If the "
                "positions are right, leave the column out, or give pool_ids=range(len(pool))."
            )


def _how(odd: Profile, usual: Profile, match: Match) -> str:
    if match != "rows":
        return ": it has rows with other ids"
    other_count = odd.rows != usual.rows
    if odd.outline is None or usual.outline is None:
        return ": it has other rows" if other_count else ""
    if odd.outline.columns != usual.outline.columns:
        return ": it has other rows and other columns" if other_count else ": it has other columns"
    if odd.outline.rows == usual.outline.rows:
        return ": it has them in another order"
    if other_count:
        return ": it has other rows"
    return ": it has other rows, or other values in them"


def common_digests(profiles: Mapping[str, Profile]) -> KeyedDigests:
    """Find the digests of the ids that every pool has, and that every test set has."""
    pools = {}
    tests = []
    for name, profile in profiles.items():
        assert profile.digests is not None
        pools[name] = profile.digests.pool
        if profile.digests.test is not None:
            tests.append(profile.digests.test)
    common = reduce(_in_both, pools.values())
    if len(common) == 0:
        raise SetupError(
            f"The pools of {listing(_with_none_in_common(pools))} have no id in common. Ids are "
            "compared as text, so 7 is not 007. Check that each names the same column as its ids."
        )
    test = reduce(_in_both, tests) if len(tests) == len(pools) else common[:0]
    return KeyedDigests(pool=common, test=test if len(test) else None)


def _with_none_in_common(pools: Mapping[str, NDArray[np.uint64]]) -> list[str]:
    for one, other in combinations(pools, 2):
        if len(_in_both(pools[one], pools[other])) == 0:
            return [one, other]
    return list(pools)


def count_left_out(
    profiles: Mapping[str, Profile], common: KeyedDigests
) -> dict[str, dict[str, int]]:
    """Count each party's rows that the run does without, in the pool and any common test set."""
    left_out = {"pool": {name: x.rows - len(common.pool) for name, x in profiles.items()}}
    _warn_of_cut("pool", len(common.pool), left_out["pool"])
    if common.test is not None:
        left_out["test"] = {name: x.test_rows - len(common.test) for name, x in profiles.items()}
        _warn_of_cut("test", len(common.test), left_out["test"])
    return left_out


def _warn_of_cut(role: str, kept: int, left_out: Mapping[str, int]) -> None:
    counts = [f"{count:,} of {name!r}" for name, count in left_out.items() if count]
    if len(counts) > MOST_DESCRIBED:
        counts[MOST_DESCRIBED:] = [f"and some of {len(counts) - MOST_DESCRIBED:,} more parties"]
    if counts:
        text = f"Using the {kept:,} {role} rows whose ids all have. Left out: {', '.join(counts)}."
        warnings.warn(text, stacklevel=2)


def common_rows(profiles: Mapping[str, Profile], match: Match) -> int:
    """Check that all have the same pool, and return how many of its rows everyone will predict."""
    rows = check_same_pool(profiles, match)
    caps = {name: profile.max_rows or rows for name, profile in profiles.items()}
    strictest = min(caps, key=caps.__getitem__)
    if caps[strictest] >= rows:
        return rows
    text = f"Using {caps[strictest]:,} of {rows:,} pool rows: {strictest!r} caps them."
    warnings.warn(text, stacklevel=2)
    return caps[strictest]


def common_ids(profiles: Mapping[str, Profile]) -> tuple[list[Any], int]:
    """Return the pool's ids, if they have been asked for, and the number of test rows.

    It refuses parties that don't all have the same.
    """
    check_same_pool(profiles, "id")
    lead, reference = next(iter(profiles.items()))
    ids = list(reference.ids or ())
    if all(profile.test_rows for profile in profiles.values()):
        problems = [
            f"The {profile.test_rows} test rows of {name!r} don't have the ids of the "
            f"{reference.test_rows} of {lead!r}. All need the same test rows, or none."
            for name, profile in profiles.items()
            if profile.test_fingerprint != reference.test_fingerprint
        ]
        if problems:
            raise SetupError("\n".join(problems) + f" {CUT_DOWN}")
        return ids, reference.test_rows

    lacking = [name for name, profile in profiles.items() if not profile.test_rows]
    if len(lacking) < len(profiles):
        warnings.warn(
            f"No test rows are used, since {listing(lacking)} offered none. A site predicts "
            'its test rows only if its disclosure has family = "label-sharing".',
            stacklevel=2,
        )
    return ids, 0
