"""What a site has let out over all its runs, to hold against its caps.

It is kept apart from any run's checkpoints, so that neither a new run nor a rewound one resets it.
"""

from typing import Any

from flower_cl.errors import Damaged
from flower_cl.protocol.refusal import Refusal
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

    def views_besides(self, run: str) -> int:
        """How often it has released views in other runs."""
        released: dict[str, list[str]] = self._read()["views"]
        return sum(len(digests) for key, digests in released.items() if key != run)

    def charge_views(self, run: str, digest: str, in_run: int, in_all: int | None) -> None:
        """Count one release, or refuse it. Saying the same again is free."""
        with self._store.locked():
            tally = self._read()
            released = tally["views"].setdefault(run, [])
            if digest in released:
                return
            released.append(digest)
            total = sum(map(len, tally["views"].values()))
            if len(released) > in_run or (in_all is not None and total > in_all):
                raise Refusal("view-cap", "It has released all the views that max_views allows.")
            self._write(tally)

    def take_nominations(self, wanted: int, cap: int) -> int:
        """Count as many as are left of the ``wanted``, and say how many that is."""
        with self._store.locked():
            tally = self._read()
            granted = min(wanted, max(cap - int(tally["nominations"]), 0))
            self._write(tally | {"nominations": tally["nominations"] + granted})
        return granted

    def totals(self) -> dict[str, int]:
        """How many "rows", "views" and "nominations" it has counted."""
        tally = self._read()
        return {
            "rows": sum(tally["rows"].values()),
            "views": sum(map(len, tally["views"].values())),
            "nominations": tally["nominations"],
        }

    def _read(self) -> dict[str, Any]:
        if "tally" not in self._store.names():
            return {"rows": {}, "views": {}, "nominations": 0}
        try:
            return from_json(self._store.read("tally").get("tally.json", b""))
        except Damaged as damage:
            raise Damaged(
                "Its tally.zip, which counts what it has let out, is damaged. Put back a copy, or "
                "delete it to start counting from zero."
            ) from damage

    def _write(self, tally: dict[str, Any]) -> None:
        self._store.write("tally", {"tally.json": to_json(tally)})
