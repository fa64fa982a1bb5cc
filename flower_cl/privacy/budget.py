"""A site's privacy budget, and every noisy release that has been charged to it.

A charge is the scale of a release's noise, and holds no epsilon or delta. Releases compose in zCDP,
and one is refused if all together would pass the site's epsilon at the site's delta. That caps the
sum of their rhos at a fixed number, so the total holds even though the coordinator chooses each run
after it has seen the others. This is the rule of OpenDP's privacy filter, which can't be stored.

The budget is kept apart from any run's checkpoints, so neither a new nor a rewound run resets it.
A release is kept with its charge, and a run that asks the same question again gets it again, for
nothing. So neither fresh noise nor a change of rows ever shows in a second answer.

In a sum, the others' shares of the noise hide a site's rows too. If one of them drew its share
anew, while the site sent its votes again, that share could be averaged away. So a site keeps its
key for a run beside its charges: a party that comes back with the same key still has its noise. The
share of one that comes back with another key no longer counts, and the charge rises to match.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flower_cl.errors import Damaged, listing
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.privacy.noise import epsilon_left, epsilon_of, scale_among
from flower_cl.protocol.replies import Refusal
from flower_cl.storage.files import Files, from_json, pack_arrays, to_json, unpack_arrays
from flower_cl.storage.stores import Store

DEFAULT_EPSILON = 10.0
"""The total of a real site that states none."""
NEXT_TO_NOTHING = 0.01
"""A share of the total. Scales are whole numbers, so a run at the full total leaves a little."""
CHARGES = "budget"
"""The archive with every charge, and the noisy values that were released for it."""
COUNT = "budget-count"
"""A second count of the releases, so that a lost or older budget.zip doesn't pass for unspent.
This archive also has the site's key for each run, and the total that the site last had."""
RESERVED = "budget-reserved"
DAMAGED = (
    f"Its {CHARGES}.zip, which holds what it has spent, is damaged, missing or out of date. "
    "Put back the latest copy. Without one, count the budget as spent."
)


@dataclass(frozen=True)
class Charge:
    """The record of one noisy release, from which its cost is worked out.

    Attributes
    ----------
    occasion : the release's id, which is the exchange's transcript at the first request for it.
    scale : of the noise that hides its rows, with the other parties' shares.
    question : a hash of the query itself, which stays the same under new keys and masks.
    share : the scale of its own noise, if that is only a share.
    keys : if so, the public key of each party whose share counts.
    """

    run: str
    occasion: str
    scale: int
    question: str | None = None
    share: int | None = None
    keys: Mapping[str, str] = field(default_factory=dict)

    def answers(self, asked: Self) -> bool:
        """Whether this release is the one that is asked for."""
        is_same_question = self.question is not None and self.question == asked.question
        return is_same_question or self.occasion == asked.occasion

    def among(self, keys: Mapping[str, str]) -> Self:
        """The charge after the release goes into another sum, over the parties with these keys."""
        if self.share is None:
            return self
        same = {name: key for name, key in self.keys.items() if keys.get(name) == key}
        return replace(self, keys=same, scale=min(self.scale, scale_among(self.share, len(same))))


@dataclass(frozen=True)
class Balance:
    """A budget's state, as epsilons at the site's ``delta``.

    Attributes
    ----------
    is_stated : whether the ``total`` is the site's own, and not the default.
    spent : of all its releases together.
    taken : the same, with the votes that are ``reserved`` in these runs.
    left : the largest single run that it can still afford, since epsilons don't add up.
    """

    total: float
    delta: float
    is_stated: bool
    spent: float
    taken: float
    left: float
    reserved: list[str]

    def in_words(self) -> str:
        """Say how much is spent, reserved and left."""
        what = "privacy budget" if self.is_stated else "default budget for private sharing"
        sentences = [
            f"Of its {what}, epsilon {self.total:g} at delta {self.delta:g}, "
            f"{round(self.spent, 3):g} is spent."
        ]
        if self.reserved:
            sentences.append(
                f"A vote is reserved in run {listing(self.reserved)}, which will make that "
                f"{round(self.taken, 3):g}. If it will never be resumed, delete {RESERVED}.zip."
            )
        if self.left < NEXT_TO_NOTHING * self.total:
            return " ".join([*sentences, "Next to nothing is left."])
        return " ".join([*sentences, f"What is left buys one run at epsilon {self.left:g}."])


@dataclass
class _Accounts:
    """All that a budget stores.

    Attributes
    ----------
    releases : the noisy votes of each charge, under its ``occasion``.
    run_keys : the site's private key for each run that sums.
    reserved : the scale of each run that is about to vote.
    """

    charges: list[Charge] = field(default_factory=list)
    releases: Files = field(default_factory=dict)
    run_keys: dict[str, str] = field(default_factory=dict)
    reserved: dict[str, int] = field(default_factory=dict)

    def has_charged(self, run: str) -> bool:
        return any(charge.run == run for charge in self.charges)


class Budget:
    """Charges a party's noisy releases against its total epsilon, and refuses any past that.

    ``store`` holds all that the party keeps, over all runs.

    A party that states no epsilon has a total of ``DEFAULT_EPSILON`` or, if ``simulated``, none.
    """

    def __init__(self, store: Store, disclosure: Disclosure, *, simulated: bool = False) -> None:
        self._store = store
        self._delta = disclosure.delta
        self._is_stated = disclosure.epsilon is not None
        self._limit = disclosure.epsilon or (None if simulated else DEFAULT_EPSILON)

    @classmethod
    def as_last_stated(cls, store: Store) -> Self | None:
        """The budget with the total that a site had in its latest private run, if any."""
        with suppress(Damaged):
            stated = from_json(store.read(COUNT)["count.json"], needs=["disclosure"])
            if stated["disclosure"] is not None:
                return cls(store, Disclosure(**stated["disclosure"]))
        return None

    def spent(self) -> float:
        """The epsilon of all its releases together, at the party's own delta."""
        return epsilon_of([charge.scale for charge in self._read().charges], self._delta)

    def spent_by_run(self) -> dict[str, float]:
        """The epsilon of each run's releases by themselves, at the party's own delta."""
        scales: dict[str, list[int]] = {}
        for charge in self._read().charges:
            scales.setdefault(charge.run, []).append(charge.scale)
        return {run: epsilon_of(own, self._delta) for run, own in scales.items()}

    def balance(self) -> Balance | None:
        """How much is spent, reserved and left, or None if the party has no total."""
        if self._limit is None:
            return None
        accounts = self._read()
        charged = [charge.scale for charge in accounts.charges]
        taken = [*charged, *accounts.reserved.values()]
        return Balance(
            self._limit,
            self._delta,
            self._is_stated,
            spent=epsilon_of(charged, self._delta),
            taken=epsilon_of(taken, self._delta),
            left=epsilon_left(taken, self._limit, self._delta),
            reserved=list(accounts.reserved),
        )

    def in_words(self) -> str | None:
        """Describe the ``balance``, or return None if the party has no total."""
        now = self.balance()
        return None if now is None else now.in_words()

    def check(self, run: str, scale: int) -> None:
        """Refuse a run that the party can't afford, unless it has paid for that run already."""
        accounts = self._read()
        if not accounts.has_charged(run):
            self._check_new(accounts, run, scale)

    def check_charged(self, run: str) -> None:
        """Refuse to go on if the party has voted in this run, but the charge has been lost."""
        if not self._read().has_charged(run):
            raise Refusal("budget", DAMAGED)

    def key_for(self, run: str, fresh: str) -> str:
        """The party's private key for a summed run: the one that it has kept, or else ``fresh``."""
        with self._store.locked():
            accounts = self._read()
            if run not in accounts.run_keys:
                accounts.run_keys[run] = fresh
                self._write_count(accounts)
        return accounts.run_keys[run]

    def reserve(self, run: str, scale: int, keys: Mapping[str, str]) -> None:
        """Reserve a run's cost so that no other run can spend it, or refuse the run.

        Without this, two runs could each be paid for at some sites and refused at the rest.
        ``keys`` are the public keys of the run's parties.
        """
        if self._limit is None:
            return
        with self._store.locked():
            accounts = self._read()
            for charge in accounts.charges:
                if charge.run == run and charge.keys:
                    self._check_again(accounts, charge, charge.among(keys))
            if not accounts.has_charged(run):
                self._check_new(accounts, run, scale)
                self._write_reserved(accounts.reserved | {run: scale})
                self._write_count(accounts)

    def free(self, run: str) -> None:
        """Cancel this run's reservation, so that other runs can spend it."""
        with self._store.locked():
            reserved = self._read_reserved()
            if reserved.pop(run, None) is not None:
                self._write_reserved(reserved)

    def release(self, asked: Charge, draw: Callable[[], NDArray[np.int64]]) -> NDArray[np.int64]:
        """Charge for a release and ``draw`` its values, or return those drawn for it before.

        The charge and the values are on disk before this returns.
        """
        with self._store.locked():
            accounts = self._read()
            charge = next((x for x in accounts.charges if x.answers(asked)), None)
            if charge is None:
                charge = self._charge(accounts, asked, draw)
            elif charge.occasion != asked.occasion:
                self._charge_again(accounts, charge, asked)
            self._write_count(accounts)
        released: NDArray[Any] = unpack_arrays(accounts.releases)[charge.occasion]
        return released

    def _charge(
        self, accounts: _Accounts, charge: Charge, draw: Callable[[], NDArray[np.int64]]
    ) -> Charge:
        self._check_new(accounts, charge.run, charge.scale)
        if charge.run not in accounts.run_keys:
            # Keys weren't kept for this run, so a party's key doesn't show that it has its noise.
            charge = replace(charge, keys={})
        accounts.charges.append(charge)
        accounts.releases |= pack_arrays({charge.occasion: draw()})
        self._write_charges(accounts)
        return charge

    def _charge_again(self, accounts: _Accounts, before: Charge, asked: Charge) -> None:
        """Raise an earlier charge if fewer parties' shares of the noise now count."""
        if before.share is not None and asked.share is None:
            raise Refusal(
                "stranger",
                "Its votes in this run have only a share of the noise, and with no consortium file "
                "it can't tell who adds the rest. Put that file back.",
            )
        after = before.among(asked.keys)
        if after != before:
            self._check_again(accounts, before, after)
            accounts.charges[accounts.charges.index(before)] = after
            self._write_charges(accounts)

    def _check_new(self, accounts: _Accounts, run: str, scale: int) -> None:
        if not self._can_afford(accounts, run, [*(x.scale for x in accounts.charges), scale]):
            asked = f"At the site's delta, the run has epsilon {self._shown([scale])}."
            raise Refusal("budget", f"{asked} {self.in_words()}")

    def _check_again(self, accounts: _Accounts, before: Charge, after: Charge) -> None:
        scales = [after.scale if x is before else x.scale for x in accounts.charges]
        if after.scale < before.scale and not self._can_afford(accounts, before.run, scales):
            raise Refusal(
                "budget",
                "A party may have lost its share of this run's noise, with its whole folder, so to "
                f"vote again would make epsilon {self._shown(scales)} in all. {self.in_words()}",
            )

    def _can_afford(self, accounts: _Accounts, run: str, scales: list[int]) -> bool:
        others = [scale for other, scale in accounts.reserved.items() if other != run]
        return self._limit is None or epsilon_of(scales + others, self._delta) <= self._limit

    def _shown(self, scales: list[int]) -> str:
        """The epsilon of these releases together, for a message."""
        return f"{round(epsilon_of(scales, self._delta), 3):g}"

    def _read(self) -> _Accounts:
        names = self._store.names()
        accounts = _Accounts()
        counted = 0
        if COUNT in names:  # first, since it is written last
            try:
                record = from_json(self._store.read(COUNT)["count.json"], needs=["count"])
                counted, accounts.run_keys = record["count"], record.get("run_keys", {})
            except Damaged as damage:
                if CHARGES not in names:
                    never = f"If it has never voted, delete the damaged {COUNT}.zip."
                    raise Refusal("budget", f"{DAMAGED} {never}") from damage
        if CHARGES in names:
            try:
                accounts.releases = dict(self._store.read(CHARGES))
                listed = from_json(accounts.releases.pop("charges.json"))["charges"]
                accounts.charges = [Charge(**entry) for entry in listed]
            except (Damaged, KeyError, TypeError) as damage:
                raise Refusal("budget", DAMAGED) from damage
        if len(accounts.charges) < counted:
            raise Refusal("budget", DAMAGED)
        reserved = self._read_reserved().items()
        accounts.reserved = {run: x for run, x in reserved if not accounts.has_charged(run)}
        return accounts

    def _read_reserved(self) -> dict[str, int]:
        """Read the reservations. No privacy depends on them, so a damaged file counts as empty."""
        with suppress(Damaged):
            return dict(from_json(self._store.read(RESERVED)["runs.json"], needs=["runs"])["runs"])
        return {}

    def _write_charges(self, accounts: _Accounts) -> None:
        listed = {"charges": [asdict(charge) for charge in accounts.charges]}
        self._store.write(CHARGES, accounts.releases | {"charges.json": to_json(listed)})

    def _write_count(self, accounts: _Accounts) -> None:
        stated = {"epsilon": self._limit if self._is_stated else None, "delta": self._delta}
        record = {
            "count": len(accounts.charges),
            "run_keys": accounts.run_keys,
            "disclosure": None if self._limit is None else stated,
        }
        self._store.write(COUNT, {"count.json": to_json(record)})

    def _write_reserved(self, reserved: dict[str, int]) -> None:
        self._store.write(RESERVED, {"runs.json": to_json({"runs": reserved})})
