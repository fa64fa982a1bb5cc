"""Counts what a site has let out over all its runs, and holds that to its caps.

The tally is kept apart from any run's checkpoints, so that neither a new run nor a rewound one
resets it.
"""

from dataclasses import dataclass, field

from flower_cl.errors import Damaged
from flower_cl.migrations.budgets import set_aside_earlier_views
from flower_cl.privacy.disclosure import VIEWS_IN_A_RUN, VIEWS_OF_A_POOL
from flower_cl.protocol.replies import Refusal
from flower_cl.storage.state import Saved
from flower_cl.storage.stores import Store

TALLY = "tally"


@dataclass
class _Counts(Saved):
    """The contents of tally.zip.

    Attributes
    ----------
    rows : how many rows it has sent predictions for, by the fingerprint of their set.
    views : for each run, a hash of each release of views.
    pools : for each of those runs, its pool's fingerprint.
    nominated : for each pool, the ids that it has nominated.
    nominations : how many more it has nominated, whose ids were not recorded.
    """

    file = "tally.json"

    rows: dict[str, int] = field(default_factory=dict)
    views: dict[str, list[str]] = field(default_factory=dict)
    pools: dict[str, str] = field(default_factory=dict)
    nominated: dict[str, list[str]] = field(default_factory=dict)
    nominations: int = 0

    @property
    def all_nominations(self) -> int:
        return self.nominations + sum(map(len, self.nominated.values()))

    def add_rows(self, sets: dict[str, int], cap: int) -> None:
        for fingerprint, rows in sets.items():
            self.rows[fingerprint] = max(self.rows.get(fingerprint, 0), rows)
        total = sum(self.rows.values())
        if total > cap:
            asked = sum(sets.values())
            raise Refusal(
                "row-cap",
                f"It was asked about {asked:,} rows, which would make {total:,} in all its runs, "
                f"but max_rows is {cap:,}.",
            )

    def views_left(self, run: str, pool: str, max_views: int | None) -> int:
        by_run = {other: len(digests) for other, digests in self.views.items() if other != run}
        if max_views is not None:
            return max(max_views - sum(by_run.values()), 0)
        of_pool = sum(count for other, count in by_run.items() if self.pools.get(other) == pool)
        return max(min(VIEWS_IN_A_RUN, VIEWS_OF_A_POOL - of_pool), 0)


class Tally:
    """Counts a party's rows, views and nominations. Sending the same again adds nothing.

    ``store`` holds all that the party keeps, over all runs.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    def rows_besides(self, fingerprint: str) -> int:
        """How many rows it has sent predictions for, other than those of this set."""
        return sum(rows for key, rows in self._read().rows.items() if key != fingerprint)

    def check_rows(self, sets: dict[str, int], cap: int) -> None:
        """Refuse these sets of rows if they would pass the cap, without counting them."""
        self._read().add_rows(sets, cap)

    def charge_rows(self, sets: dict[str, int], cap: int) -> None:
        """Count these sets of rows, or refuse them."""
        with self._store.locked():
            counts = self._read()
            counts.add_rows(sets, cap)
            self._store.write(TALLY, counts.dump())

    def views_left(self, run: str, pool: str, max_views: int | None) -> int:
        """How often it may release views in this run, after its releases in others."""
        return self._read().views_left(run, pool, max_views)

    def charge_views(
        self, run: str, pool: str, digest: str, in_run: int, max_views: int | None
    ) -> None:
        """Count one release of views, or refuse it. ``in_run`` is the cap within this run."""
        with self._store.locked():
            counts = self._read()
            if digest in counts.views.get(run, ()):
                return
            if max_views is None:
                set_aside_earlier_views(counts.views, counts.pools, run)
            released = counts.views.setdefault(run, [])
            released.append(digest)
            counts.pools[run] = pool
            if len(released) > min(in_run, counts.views_left(run, pool, max_views)):
                raise Refusal("view-cap", "It has released all the views that max_views allows.")
            self._store.write(TALLY, counts.dump())

    def take_nominations(self, pool: str, rows: list[str], cap: int, *, in_all: bool) -> list[bool]:
        """Count as many of these ids as the cap allows, best first, and say which those are.

        The ``cap`` is on different rows: those of this pool or, if ``in_all``, of all pools.
        """
        with self._store.locked():
            counts = self._read()
            earlier = set(counts.nominated.get(pool, ()))
            left = cap - (counts.all_nominations if in_all else len(earlier))
            new = [row for row in rows if row not in earlier][: max(left, 0)]
            allowed = earlier.union(new)
            if new:
                counts.nominated[pool] = sorted(allowed)
                self._store.write(TALLY, counts.dump())
        return [row in allowed for row in rows]

    def totals(self) -> dict[str, int]:
        """How many "rows", "views" and "nominations" it has counted."""
        counts = self._read()
        return {
            "rows": sum(counts.rows.values()),
            "views": sum(map(len, counts.views.values())),
            "nominations": counts.all_nominations,
        }

    def _read(self) -> _Counts:
        if TALLY not in self._store.names():
            return _Counts()
        try:
            return _Counts.restore(self._store.read(TALLY))
        except Damaged as damage:
            raise Damaged(
                "Its tally.zip, which counts what it has let out, is damaged. Put back a copy, or "
                "delete it to start counting from zero."
            ) from damage
