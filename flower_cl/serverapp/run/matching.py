"""The coordinator's side of matching pools: finding the common ids, and saying how pools differ."""

import warnings
from collections import Counter
from collections.abc import Mapping
from functools import partial, reduce
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from flower_cl.errors import SetupError, listing
from flower_cl.protocol.messages import KeyedDigests, Match, Profile

BY_ID = 'For parties with their own views of the same rows, PredictionSharing has match = "id".'
CUT_DOWN = 'To use only the ids that all have, set match = "common-ids".'
MOST_DESCRIBED = 10

_in_both = partial(np.intersect1d, assume_unique=True)


class PoolsDiffer(SetupError):
    """Among others perhaps, the ``odd`` party's pool is not the ``usual`` one's."""

    def __init__(self, text: str, odd: str, usual: str, by_id: bool) -> None:
        super().__init__(text)
        self.odd = odd
        self.usual = usual
        self.by_id = by_id

    def __reduce__(self) -> tuple[type, tuple[str, str, str, bool]]:
        return type(self), (str(self), self.odd, self.usual, self.by_id)


def check_same_pool(profiles: Mapping[str, Profile], match: Match) -> int:
    """The number of rows in the pool that all have."""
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
    """Those of the ids that every pool has, and that every test set has."""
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
    """For the pool and any common test set, each party's rows that the run does without."""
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
