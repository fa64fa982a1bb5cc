"""A party's side of matching its pool with the others': by its rows, or by their ids alone."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from flower_cl.core.arrays import Ints
from flower_cl.data.holdings import SYNTHETIC_ROWS, UNDRAWN, Holdings
from flower_cl.data.ids import Ids
from flower_cl.data.resemblance import columns_fingerprint, unordered_fingerprint
from flower_cl.data.rows import Rows, Table
from flower_cl.errors import SetupError
from flower_cl.party import Party, holdings_of, with_holdings
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.replies import Outline, Profile, Refusal
from flower_cl.protocol.requests import Digests, Hello, RunConfig

TRIED_ROWS = 1000


def as_matched(party: Party, request: Hello | RunConfig) -> Party:
    """Copy the party with only the rows that the run is about, in the order that all share.

    A request that has just come goes through ``IdMatcher.as_kept`` first.
    """
    if request.match == "rows":
        return party
    held = holdings_of(party)
    if held.is_synthetic:
        raise Refusal("pool", "A synthetic pool has no ids to match by. Leave match out.")
    common = request.common
    if common is None:
        return with_holdings(party, held.view(held.pool_ids.counting_order))

    assert isinstance(common, Digests)
    kept = _among(held.pool_ids, common.pool)
    if len(kept) < len(held.pool) and party.pool_ids is None and _has_only_positions(held.pool):
        raise SetupError("Its pool has no ids by which to find the common rows. Give it pool_ids.")
    order = held.pool_ids.counting_order
    test = _common_test_rows(party, common)
    return with_holdings(party, held.view(order[np.isin(order, kept)], test))


def cut_for_matching(profile: Profile, party: Party, hello: Hello) -> Profile:
    """Cut a profile down to what matching needs to know of the pool, and nothing of its ids."""
    held = holdings_of(party)
    if held.is_synthetic:  # a hash of its rows or the sums would let the coordinator test guesses
        return profile.model_copy(update={"rows": SYNTHETIC_ROWS, "fingerprint": UNDRAWN})
    if hello.is_by_id:
        return profile.model_copy(update={"rows": len(held.pool_ids.values), "fingerprint": None})
    if not hello.outline:
        return profile
    pool = held.whole_pool
    outline = Outline(columns=columns_fingerprint(pool), rows=unordered_fingerprint(pool))
    return profile.model_copy(update={"outline": outline})


def warn_if_ids_are_a_column(name: str, held: Holdings) -> None:
    """Warn if a pool that is matched by position has a column that may hold its ids."""
    if held.has_ids or not isinstance(held.pool, Table):
        return
    for column, cells in held.pool.plain.items():
        if not is_float_dtype(cells.dtype) and cells.head(TRIED_ROWS).astype(str).is_unique:
            warnings.warn(
                f"The pool of {name!r} has no ids, so its rows are matched by position. If "
                f"{column!r} holds them, name it as pool_ids or, for a file, as id.",
                stacklevel=2,
            )
            return


def _common_test_rows(party: Party, common: Digests) -> Ints | None:
    """Find the common test rows, or None for all. Secret test rows are not even looked at."""
    held = holdings_of(party)
    if common.test is None or party.disclosure.family != "label-sharing":
        return None
    if held.test is None or held.test_ids is None:
        return None
    kept = _among(held.test_ids, common.test)
    if len(kept) == len(held.test.labels):
        return None
    if _has_only_positions(held.test.rows):
        raise SetupError("Its test set has no ids by which to find the common rows.")
    return np.sort(kept)


def _has_only_positions(rows: Rows) -> bool:
    """Whether rows lack ids. A table's index may count from 0 and still hold them."""
    return rows.schema is None and isinstance(rows.ids, pd.RangeIndex)


def _among(ids: Ids, digests: Sequence[int]) -> Ints:
    """The positions of the rows with these digests."""
    is_common = np.isin(np.array(ids.digests, np.int64), np.array(digests, np.int64))
    if is_common.sum() != len(digests):
        raise Malformed("common ids that its rows don't have")
    return ids.order[is_common]
