"""Consortia as they really come: partners that code labels otherwise, other base rates, bad pools.

Each party has people of its own, and its test rows are more of the same. The run never sees them.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits, make_friedman1
from sklearn.ensemble import (
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from flower_cl import LabelSharing, Party, PredictionSharing, PrivateSharing
from simulations.benchmarks import uci

Array = NDArray[Any]
Pair = tuple[Array, Array]
TEST_ROWS = 2000
QUANTILE = 0.9


@dataclass
class Member:
    """A party, more rows of its own people, and what its owner cares about."""

    party: Party
    test: Pair | None
    metrics: tuple[str, ...] = ()


@dataclass
class Setup:
    """All that a run is given, and the rows on which each party is scored afterwards."""

    members: list[Member]
    pool: Any
    strategy: Any = field(default_factory=PredictionSharing)


@cache
def _table(folder: Path, name: str) -> Pair:
    if name == "digits":
        images, digits = load_digits(return_X_y=True)
        return images / 16, digits
    if name == "friedman":
        return tuple(make_friedman1(8000, noise=2, random_state=0))
    table, labels = getattr(uci, name)(folder)
    is_first = ~table.duplicated()
    return uci.as_numbers(table[is_first]).to_numpy(), labels[is_first].to_numpy()


class Source:
    """Deals out one table's rows, none of them twice. A third is kept for scoring."""

    def __init__(self, folder: Path, table: str, seed: int, *, regression: bool = False) -> None:
        self.rng = np.random.RandomState(seed)
        self.rows, self.labels = _table(folder, table)
        self._unseen, self._left = np.split(
            self.rng.permutation(len(self.rows)), [len(self.rows) // 3]
        )
        kinds: list[Any] = [
            LogisticRegression(max_iter=1000),
            RandomForestClassifier(40, random_state=seed),
            XGBClassifier(n_estimators=20, max_depth=4, n_jobs=1),
            KNeighborsClassifier(),
        ]
        if regression:
            kinds = [Ridge(), RandomForestRegressor(30, random_state=seed), KNeighborsRegressor()]
        self._models = islice(cycle(kinds), seed, None)
        self._dealt = 0

    def take(self, count: int, mix: Iterable[float] | None = None) -> Pair:
        """So many rows, with this share of each class."""
        chosen = self._choose(self._left, count, mix)
        self._left = self._left[~np.isin(self._left, chosen)]
        return self.rows[chosen], self.labels[chosen]

    def member(
        self,
        count: int,
        mix: Iterable[float] | None = None,
        model: Any = None,
        change: Callable[[Array, Array], Pair] = lambda rows, labels: (rows, labels),
    ) -> Member:
        """A party whose people have that ``mix``, and whose records all undergo that ``change``."""
        self._dealt += 1
        train = change(*self.take(count, mix))
        tested = self._choose(self._unseen, TEST_ROWS, mix)
        model = next(self._models) if model is None else model
        test = change(self.rows[tested], self.labels[tested])
        return Member(Party(f"p{self._dealt}", model, train), test)

    def members(self, *counts: int) -> list[Member]:
        """Parties with nothing unusual."""
        return [self.member(count) for count in counts]

    def pool(self, count: int = 1000, mix: Iterable[float] | None = None) -> Array:
        """Unlabeled rows."""
        return self.take(count, mix)[0]

    def skewed(self, parties: int, count: int) -> list[Member]:
        """Each with a class mix of its own, from a Dirichlet distribution."""
        _, counts = np.unique(self.labels, return_counts=True)
        is_common = counts > 100
        mixes = self.rng.dirichlet(np.full(len(counts), 0.5), parties) + 0.01
        return [self.member(count, mix * is_common) for mix in mixes]

    def _choose(self, among: Array, count: int, mix: Iterable[float] | None) -> Array:
        """Fewer rows, if a class has too few for its share, but at least 60 where it can."""
        if mix is None:
            return among[:count]
        shares = np.array(list(mix)) / sum(mix)
        by_class = [among[self.labels[among] == label] for label in np.unique(self.labels)]
        possible = [
            len(rows) / share for rows, share in zip(by_class, shares, strict=True) if share
        ]
        counts = self.rng.multinomial(int(min(count, max(min(possible), 60))), shares)
        chosen = [rows[:n] for rows, n in zip(by_class, counts, strict=True)]
        return self.rng.permutation(np.concatenate(chosen))


def reversed_partner(source: Source) -> Setup:
    """The largest party codes its two labels the other way round."""
    larger = source.member(2000, change=lambda rows, labels: (rows, 1 - labels))
    return Setup([*source.members(250, 250), larger], source.pool())


def shifted_classes(source: Source) -> Setup:
    """The largest party numbers its classes from another start."""
    larger = source.member(300, change=lambda rows, labels: (rows, (labels + 1) % 10))
    return Setup([*source.members(80, 80), larger], source.pool(600))


def noisy_partner(source: Source) -> Setup:
    """Two in five of the largest party's labels are wrong."""

    def noisy(rows: Array, labels: Array) -> Pair:
        return rows, np.where(source.rng.rand(len(labels)) < 0.4, 1 - labels, labels)

    return Setup([*source.members(300, 300), source.member(1500, change=noisy)], source.pool())


def mixed_up_columns(source: Source) -> Setup:
    """The largest party's columns are in another order than the pool's."""
    order = source.rng.permutation(source.rows.shape[1])
    larger = source.member(300, change=lambda rows, labels: (rows[:, order], labels))
    return Setup([*source.members(80, 80), larger], source.pool(600))


def other_definition(source: Source) -> Setup:
    """A good wine has a grade of 6 at two parties, and of 7 at the largest."""
    members = [
        source.member(count, change=lambda rows, grades, least=least: (rows, 1 * (grades >= least)))  # type: ignore[misc]
        for count, least in ((200, 6), (200, 6), (800, 7))
    ]
    return Setup(members, source.pool())


def base_rates(source: Source) -> Setup:
    """The outcome's rate is 60%, 25% and 5%."""
    members = [source.member(400, [1 - rate, rate]) for rate in (0.6, 0.25, 0.05)]
    return Setup(members, source.pool())


def own_classes(source: Source) -> Setup:
    """Each party only ever sees four of ten classes."""
    mixes = [np.isin(range(10), range(first, first + 4)) * 1.0 for first in (0, 3, 6)]
    return Setup([source.member(100, mix) for mix in mixes], source.pool(600))


def label_skew(source: Source) -> Setup:
    """Four parties, each with a class mix of its own."""
    is_small = len(source.rows) < 2000
    pool = source.pool(600 if is_small else 1000)
    return Setup(source.skewed(4, 60 if is_small else 150), pool)


def weak_pretrained(source: Source) -> Setup:
    """One party has a shallow pretrained tree, and no rows."""
    tree = DecisionTreeClassifier(max_depth=3, random_state=0).fit(*source.take(300))
    return Setup([*source.members(60, 60), Member(Party("old", tree), None)], source.pool(600))


def pool_with_another_mix(source: Source) -> Setup:
    """The pool has 2% of the outcome, and every party's people have far more."""
    return Setup(source.members(300, 300, 300), source.pool(1000, [0.98, 0.02]))


def pool_of_other_people(source: Source) -> Setup:
    """The pool has only the youngest fifth."""
    members = source.members(300, 300, 300)
    rows = source.pool(5000)
    return Setup(members, rows[np.argsort(rows[:, 0], kind="stable")[:1000]])


def synthetic_pool(source: Source) -> Setup:
    """The pool is drawn from the parties' sums, and two of them have mostly positives."""
    members = [source.member(300, [1 - rate, rate]) for rate in (0.24, 0.9, 0.9)]
    return Setup(members, "synthetic")


def one_large_party(source: Source) -> Setup:
    """One party has thirty times the rows of the others."""
    return Setup(source.members(600, 20, 20), source.pool(500))


def tiny_parties(source: Source) -> Setup:
    """Each has 30 rows."""
    return Setup(source.members(30, 30, 30, 30), source.pool())


def nets(source: Source) -> Setup:
    """Models that learn step by step, with other base rates."""
    net = MLPClassifier((16,), learning_rate_init=0.01, max_iter=30, random_state=0)
    members = [source.member(300, [1 - rate, rate], net) for rate in (0.5, 0.2, 0.05)]
    return Setup(members, source.pool())


def class_weights(source: Source) -> Setup:
    """Two parties weigh the rare class up, in order to find it."""
    models = [
        LogisticRegression(class_weight="balanced", max_iter=1000),
        XGBClassifier(n_estimators=20, max_depth=2, scale_pos_weight=6, n_jobs=1),
    ]
    weighing = [replace(source.member(600, model=x), metrics=("balanced", "AUC")) for x in models]
    return Setup([*weighing, source.member(600)], source.pool())


def copies(source: Source) -> Setup:
    """Each train row occurs three times, as after a join."""
    members = source.members(120, 120, 120)
    for member in members[:2]:
        train = tuple(np.repeat(part, 3, axis=0) for part in member.party.train)
        member.party = replace(member.party, train=train)
    return Setup(members, source.pool())


def visits(source: Source) -> Setup:
    """Each person has four rows, which differ a little. The test rows are of new people."""
    members = source.members(100, 100, 100)
    for member in members:
        rows, labels = (np.repeat(part, 4, axis=0) for part in member.party.train)
        train = (rows + source.rng.normal(0, 0.05, rows.shape), labels)
        member.party = replace(member.party, train=train, groups=np.arange(len(rows)) // 4)
    return Setup(members, source.pool())


def other_units(source: Source) -> Setup:
    """The largest party measures the target in units that are a hundred times smaller."""
    larger = source.member(600, change=lambda rows, numbers: (rows, 100 * numbers))
    return Setup([*source.members(150, 150), larger], source.pool())


def offsets(source: Source) -> Setup:
    """Each site's instrument is off by its own amount."""
    members = [
        source.member(150, change=lambda rows, numbers, by=by: (rows, numbers + by))  # type: ignore[misc]
        for by in np.array([0, 0.4, -0.8]) * source.labels.std()
    ]
    return Setup(members, source.pool())


def quantile(source: Source) -> Setup:
    """One party predicts an upper quantile, and the others the mean."""
    model = GradientBoostingRegressor(loss="quantile", alpha=QUANTILE, n_estimators=40)
    upper = replace(
        source.member(300, model=model.set_params(random_state=0)), metrics=("pinball",)
    )
    return Setup([upper, *source.members(150, 150)], source.pool())


def label_sharing(source: Source) -> Setup:
    """Parties with other base rates and many rows of their own buy 30 labels of the pool."""
    members = [source.member(600, [1 - rate, rate]) for rate in (0.5, 0.2)]
    pool, truth = source.take(600)
    return Setup(members, pool, LabelSharing(oracle=truth.__getitem__, budget=30))


def _under(make: Callable[[Source], Setup], strategy: Any) -> Callable[[Source], Setup]:
    return lambda source: replace(make(source), strategy=strategy)


SUMMED = PredictionSharing(exchange="summed")
PRIVATE = PrivateSharing(classes=[0, 1])
SETUPS: dict[str, tuple[str, Callable[[Source], Setup]]] = {
    "reversed": ("adult", reversed_partner),
    "reversed-summed": ("adult", _under(reversed_partner, SUMMED)),
    "reversed-private": ("adult", _under(reversed_partner, PRIVATE)),
    "shifted-classes": ("digits", shifted_classes),
    "noisy-partner": ("credit", noisy_partner),
    "mixed-up-columns": ("digits", mixed_up_columns),
    "other-definition": ("wine", other_definition),
    "base-rates": ("adult", base_rates),
    "base-rates-summed": ("credit", _under(base_rates, SUMMED)),
    "base-rates-private": ("bank", _under(base_rates, PRIVATE)),
    "own-classes": ("digits", own_classes),
    "skew-digits": ("digits", label_skew),
    "skew-wine": ("wine", label_skew),
    "skew-adult": ("adult", label_skew),
    "weak-pretrained": ("digits", weak_pretrained),
    "pool-with-another-mix": ("adult", pool_with_another_mix),
    "pool-of-other-people": ("adult", pool_of_other_people),
    "synthetic-pool": ("credit", synthetic_pool),
    "one-large-party": ("digits", one_large_party),
    "tiny-parties": ("credit", tiny_parties),
    "nets": ("adult", nets),
    "class-weights": ("bank", class_weights),
    "copies": ("credit", copies),
    "visits": ("adult", visits),
    "other-units": ("wine", other_units),
    "offsets": ("friedman", offsets),
    "quantile": ("friedman", quantile),
    "label-sharing": ("adult", label_sharing),
}
"""By name, a table and what is made of it."""


def setup_of(folder: Path, case: str, seed: int) -> Setup:
    """Which kind of model each party has changes with the seed."""
    table, make = SETUPS[case]
    regression = make in (other_units, offsets, quantile)
    return make(Source(folder, table, seed, regression=regression))
