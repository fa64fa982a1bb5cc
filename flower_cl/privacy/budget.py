"""A site's privacy budget, and every noisy release that has been charged to it.

It is kept apart from any run's checkpoints, so that neither a new run nor a rewound one resets it.
A party with no budget keeps its releases too, since it must never answer twice with fresh noise.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flower_cl.errors import Damaged
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.privacy.noise import epsilon_of
from flower_cl.protocol.refusal import Refusal
from flower_cl.storage.files import Files, from_json, pack_arrays, to_json, unpack_arrays
from flower_cl.storage.stores import FolderStore, Store

BOOK = "budget"
WITNESS = "budget-count"
"""Counts the releases once more, so that a lost or older book doesn't pass for an unspent one."""
DAMAGED = (
    f"Its {BOOK}.zip, which holds what it has spent, is damaged, missing or out of date. "
    "Put back the latest copy. Without one, count the budget as spent."
)


@dataclass(frozen=True)
class Charge:
    """One release.

    Attributes
    ----------
    occasion : a hash of all that the party was told, up to the request for it.
    scale : of the noise that hides its rows, with the other parties' shares.
    """

    run: str
    occasion: str
    scale: int


class Budget:
    """``store`` holds all that the party keeps, over all runs."""

    def __init__(self, store: Store, disclosure: Disclosure) -> None:
        self._store = store
        self._disclosure = disclosure

    def spent(self) -> float:
        """The epsilon of all its releases, at its own delta."""
        charges, _ = self._read()
        return self._cost([charge.scale for charge in charges])

    def in_words(self) -> str | None:
        """What is left. None for a party that has no budget."""
        limit = self._disclosure.epsilon
        if limit is None:
            return None
        spent = self.spent()
        return (
            f"Of its privacy budget, epsilon {limit:g} at delta {self._disclosure.delta:g}, "
            f"{round(spent, 3):g} is spent and {round(max(limit - spent, 0), 3):g} is left."
        )

    def check(self, run: str, scale: int) -> None:
        """Refuse a run that it couldn't pay for, unless that is paid for already."""
        if self._disclosure.epsilon is not None and not isinstance(self._store, FolderStore):
            raise Refusal("budget", "A budget is kept on disk, so give add_handlers a folder.")
        charges, _ = self._read()
        if not any((charge.run, charge.scale) == (run, scale) for charge in charges):
            self._check_room(charges, scale)

    def release(self, charge: Charge, draw: Callable[[], NDArray[np.int64]]) -> NDArray[np.int64]:
        """What ``draw`` gave the first time for this occasion. It is on disk when this returns."""
        with self._store.locked():
            charges, files = self._read()
            if charge not in charges:
                self._check_room(charges, charge.scale)
                charges.append(charge)
                files = files | pack_arrays({charge.occasion: draw()})
                listed = {"charges": [asdict(charge) for charge in charges]}
                self._store.write(BOOK, files | {"charges.json": to_json(listed)})
            self._store.write(WITNESS, {"count.json": to_json({"count": len(charges)})})
        released: NDArray[Any] = unpack_arrays(files)[charge.occasion]
        return released

    def _check_room(self, charges: list[Charge], scale: int) -> None:
        limit = self._disclosure.epsilon
        if limit is None:
            return
        if self._cost([*(charge.scale for charge in charges), scale]) > limit:
            cost = round(self._cost([scale]), 3)
            raise Refusal("budget", f"The run would cost epsilon {cost:g}. {self.in_words()}")

    def _cost(self, scales: list[int]) -> float:
        """Epsilons add up, as people expect. The bound for all at once is nearly always lower."""
        if not scales:
            return 0.0
        delta = self._disclosure.delta
        added_up = sum(epsilon_of([scale], delta) for scale in scales)
        return max(added_up, epsilon_of(scales, delta))

    def _read(self) -> tuple[list[Charge], Files]:
        names = self._store.names()
        charges: list[Charge] = []
        files: Files = {}
        witnessed = 0
        try:
            if WITNESS in names:  # first, since it is written last
                witnessed = from_json(self._store.read(WITNESS)["count.json"])["count"]
            if BOOK in names:
                files = self._store.read(BOOK)
                charges = [Charge(**entry) for entry in from_json(files["charges.json"])["charges"]]
        except (Damaged, KeyError, TypeError) as damage:
            raise Refusal("budget", DAMAGED) from damage
        if len(charges) < witnessed:
            raise Refusal("budget", DAMAGED)
        return charges, dict(files)
