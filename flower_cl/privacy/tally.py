"""What a site has let out over all its runs, to hold against its caps.

It is kept apart from any run's checkpoints, so that neither a new run nor a rewound one resets it.
"""

from typing import Any

from flower_cl.errors import Damaged
from flower_cl.privacy.disclosure import VIEWS_IN_A_RUN, VIEWS_OF_A_POOL
from flower_cl.protocol.replies import Refusal
from flower_cl.storage.files import from_json, to_json
from flower_cl.storage.stores import Store


class Tally:
    """Rows are counted by the fingerprint of their set, and views by a hash of what they say."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def rows_besides(self, fingerprint: str) -> int:
        """How many rows it has spoken about, other than those of this set."""
        spoken: dict[str, int] = self._read()["rows"]
        return sum(rows for key, rows in spoken.items() if key != fingerprint)

    def check_rows(self, sets: dict[str, int], cap: int) -> dict[str, Any]:
        """Refuse these sets of rows if they would pass the cap. Returns the tally with them."""
        tally = self._read()
        spoken = tally["rows"]
        for fingerprint, rows in sets.items():
            spoken[fingerprint] = max(spoken.get(fingerprint, 0), rows)
        total = sum(spoken.values())
        if total > cap:
            asked = sum(sets.values())
            raise Refusal(
                "row-cap",
                f"It was asked about {asked:,} rows, which would make {total:,} in all its runs, "
                f"but max_rows is {cap:,}.",
            )
        return tally

    def charge_rows(self, sets: dict[str, int], cap: int) -> None:
        """Count these sets of rows, or refuse them."""
        with self._store.locked():
            self._write(self.check_rows(sets, cap))

    def views_left(self, run: str, pool: str, max_views: int | None) -> int:
        """How often it may release views in this run, after its releases in others."""
        return _views_left(self._read(), run, pool, max_views)

    def charge_views(
        self, run: str, pool: str, digest: str, in_run: int, max_views: int | None
    ) -> None:
        """Count one release, or refuse it. Saying the same again is free."""
        with self._store.locked():
            tally = self._read()
            released = tally["views"].setdefault(run, [])
            if digest in released:
                return
            if released and run not in tally["pools"] and max_views is None:
                # Format 2 released those, in a form that can't be made again. They stay counted.
                tally["views"][f"{run}, earlier"] = released
                released = tally["views"][run] = []
            released.append(digest)
            tally["pools"][run] = pool
            if len(released) > min(in_run, _views_left(tally, run, pool, max_views)):
                raise Refusal("view-cap", "It has released all the views that max_views allows.")
            self._write(tally)

    def take_nominations(self, pool: str, rows: list[str], cap: int, *, in_all: bool) -> list[bool]:
        """For each of these ids, best first, whether it may be nominated. Those that may, count.

        The ``cap`` is on different rows: those of this pool or, if ``in_all``, of all pools.
        """
        with self._store.locked():
            tally = self._read()
            earlier = set(tally["nominated"].get(pool, ()))
            left = cap - (_nominations(tally) if in_all else len(earlier))
            new = [row for row in rows if row not in earlier][: max(left, 0)]
            allowed = earlier.union(new)
            if new:
                tally["nominated"][pool] = sorted(allowed)
                self._write(tally)
        return [row in allowed for row in rows]

    def totals(self) -> dict[str, int]:
        """How many "rows", "views" and "nominations" it has counted."""
        tally = self._read()
        return {
            "rows": sum(tally["rows"].values()),
            "views": sum(map(len, tally["views"].values())),
            "nominations": _nominations(tally),
        }

    def _read(self) -> dict[str, Any]:
        """Format 2 has no "pools" or "nominated", and only a count of its "nominations"."""
        empty = {"rows": {}, "views": {}, "pools": {}, "nominated": {}, "nominations": 0}
        if "tally" not in self._store.names():
            return empty
        try:
            return empty | from_json(self._store.read("tally").get("tally.json", b""))
        except Damaged as damage:
            raise Damaged(
                "Its tally.zip, which counts what it has let out, is damaged. Put back a copy, or "
                "delete it to start counting from zero."
            ) from damage

    def _write(self, tally: dict[str, Any]) -> None:
        self._store.write("tally", {"tally.json": to_json(tally)})


def _views_left(tally: dict[str, Any], run: str, pool: str, max_views: int | None) -> int:
    by_run = {other: len(digests) for other, digests in tally["views"].items() if other != run}
    if max_views is not None:
        return max(max_views - sum(by_run.values()), 0)
    of_pool = sum(count for other, count in by_run.items() if tally["pools"].get(other) == pool)
    return max(min(VIEWS_IN_A_RUN, VIEWS_OF_A_POOL - of_pool), 0)


def _nominations(tally: dict[str, Any]) -> int:
    return int(tally["nominations"]) + sum(map(len, tally["nominated"].values()))
