"""The coordinator's side of matching pools: finding the common ids, and saying how pools differ."""

import warnings
from collections import Counter
from collections.abc import Mapping
from functools import partial, reduce
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flower_cl.errors import PartiesUnfit, SetupError, listing
from flower_cl.exchange.server import opening_fields, secret_deliveries
from flower_cl.methods import METHODS
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.replies import KeyedDigests, Profile
from flower_cl.protocol.requests import Hello, Match, MatchConfig, MatchKeys, MatchSecret, Request
from flower_cl.server.failures import Failure, blaming, sentences
from flower_cl.server.messenger import FaultTolerance, Messenger
from flower_cl.server.nodes import Nodes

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


# The exchanges in which parties compare their ids, under a key that the coordinator lacks.

ASKED_FOR_IDS = 3
"""All have the same ids by then, and three lists are enough to tell which one is false."""
OTHER_IDS = Failure("sent other ids than its partners did")


class IdMatching:
    """One matching among the parties that are here, all of whom must answer.

    It has turns of its own, so the run's turns and seeds are as they would be without it.

    Attributes
    ----------
    hello : what greets a party once the key is agreed, with any common ids.
    """

    def __init__(self, nodes: Nodes, tolerance: FaultTolerance) -> None:
        self.hello = nodes.hello.model_copy(update={"keyed": True})
        self._nodes = nodes
        self._parties = sorted(nodes.profiles)
        opening = opening_fields("sealed", self._parties)
        self._config = MatchConfig(**opening, method=self.hello.method)
        self._messenger = Messenger(nodes, tolerance, self._config, self._check)

    def agree_key(self) -> None:
        """Have the first party seal a secret for all. Only it needs the others' public keys."""
        parties = self._parties
        first = parties[0]
        keys = self._ask(dict.fromkeys(parties, self._config))
        try:
            offers = self._ask({first: MatchKeys(keys=keys)})
        except PartiesUnfit as refusal:
            failure = refusal.failures.get(first)
            if not (isinstance(failure, Failure) and failure.cause == "bad-key"):
                raise
            # One party's word can't tell whose key or file is wrong, so all check the keys.
            offers = self._ask(dict.fromkeys(parties, MatchKeys(keys=keys)))
        sealed = secret_deliveries(offers, parties)
        self._ask({name: MatchSecret(key=keys[first], delivery=x) for name, x in sealed.items()})

    def ask_profiles(self, common: KeyedDigests | None = None) -> dict[str, Profile]:
        """With hashes under the key, of all their ids or from now on of the ``common`` ones."""
        self.hello = self.hello.model_copy(update={"common": common})
        return self._ask(dict.fromkeys(self._parties, self.hello))

    def with_ids(self, profiles: Mapping[str, Profile]) -> dict[str, Profile]:
        """The profiles of parties that have the same pool, with its ids.

        Two vouchers go out, so that each party gets one that is not its own.
        """
        names = list(profiles)
        vouchers = {name: profiles[name].voucher for name in names[:2]}
        hello = self.hello.model_copy(update={"vouchers": vouchers})
        told = self._ask(dict.fromkeys(names[:ASKED_FOR_IDS], hello))

        lists = {name: hash(tuple(map(str, x.ids))) for name, x in told.items()}
        ((usual, count),) = Counter(lists.values()).most_common(1)
        has_majority = 2 * count > len(lists)
        odd = {name: OTHER_IDS for name in lists if lists[name] != usual or not has_majority}
        if odd:
            raise PartiesUnfit(sentences(odd), odd)
        ids = told[names[0]].ids
        return {name: x.model_copy(update={"ids": ids}) for name, x in profiles.items()}

    def _ask(self, requests: Mapping[str, Request]) -> dict[str, Any]:
        try:
            with blaming(self._parties):
                return self._messenger.ask(requests, everyone=True)
        finally:
            self._nodes.profile_bytes.update(self._messenger.bytes_sent)
            self._messenger.bytes_sent.clear()

    def _check(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(request, Hello):
            _check_profile(request, reply)


def _check_profile(hello: Hello, profile: Profile) -> None:
    if profile.fingerprint is None:
        raise Malformed("no hash of its ids")
    if hello.asks_for_digests:
        if profile.digests is None:
            raise Malformed("no digests of its pool's ids")
    elif METHODS[hello.method].sends_ids and profile.voucher is None:
        raise Malformed("no voucher for its pool's ids")
    if hello.vouchers is not None and len(profile.ids or ()) != profile.rows:
        raise Malformed("ids that don't match its pool")


# What the coordinator checks of prediction-sharing parties before they train.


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


def common_ids(profiles: Mapping[str, Profile]) -> tuple[list[Any], int]:
    """The pool's ids, if they have been asked for, and the number of test rows.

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
            f"No test rows are used, since {listing(lacking)} offered none. A site speaks about "
            'its test rows only if its disclosure has family = "label-sharing".',
            stacklevel=2,
        )
    return ids, 0
