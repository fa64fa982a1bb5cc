"""Checks a party's pool, labeled sets and weights once, and puts them into one form."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints
from flower_cl.core.limits import MAX_CLASSES
from flower_cl.data.groups import Grouping, checked_groups
from flower_cl.data.ids import Ids
from flower_cl.data.kinds import as_pandas, as_rows, is_collection, open_labeled
from flower_cl.data.label_tables import as_table, of_columns, own_names, single_column, structured
from flower_cl.data.labels import are_labels, label_key, label_values
from flower_cl.data.pairing import in_order_of
from flower_cl.data.records import (
    are_observations,
    are_positions,
    names_of,
    observations_of,
    records_of,
)
from flower_cl.data.rows import Rows, Table
from flower_cl.data.tables.reader import find_name, finder
from flower_cl.errors import SetupError, listing
from flower_cl.storage.files import content_hash

SYNTHETIC = "synthetic"
SYNTHETIC_ROWS = 2000
UNDRAWN = content_hash(SYNTHETIC.encode())
"""The fingerprint of a synthetic pool until it is drawn, and all that a party discloses of it."""


@dataclass(frozen=True)
class DrawnPool:
    """A synthetic pool's rows, which are known by the sums that they were drawn from."""

    rows: Rows
    fingerprint: str


def is_synthetic(pool: Any) -> bool:
    """Whether a party's ``pool`` is synthetic, before or after it is drawn."""
    return isinstance(pool, DrawnPool) or (isinstance(pool, str) and pool == SYNTHETIC)


class Labeled(NamedTuple):
    """Rows, and a label for each."""

    rows: Rows
    labels: NDArray[Any]

    def at(self, positions: Ints) -> "Labeled":
        """Take the rows and labels at these positions."""
        return Labeled(self.rows.take(positions), self.labels[positions])


class Owned(Labeled):
    """Some of a party's rows, with their weights and groups. As a pair it is still a ``Labeled``.

    ``places`` are their positions in the set that the ``grouping`` is of.
    """

    weights: Floats
    grouping: Grouping
    places: Ints

    @classmethod
    def of(cls, labeled: Labeled, weights: Floats, grouping: Grouping, places: Ints) -> Self:
        """Attach weights and groups to labeled rows."""
        owned = cls(*labeled)
        owned.weights, owned.grouping, owned.places = weights, grouping, places
        return owned

    def at(self, positions: Ints) -> "Owned":
        """Take the rows at these positions, with their labels, weights and groups."""
        rows = super().at(positions)
        return Owned.of(rows, self.weights[positions], self.grouping, self.places[positions])


def weights_of(labeled: Labeled) -> Floats:
    """Get the rows' weights: those that their owner gave, or else 1 for each."""
    if isinstance(labeled, Owned):
        return labeled.weights
    return np.ones(len(labeled.labels), np.float32)


def groups_of(labeled: Labeled) -> Ints:
    """Get a group number for each row. Rows with the same number are not independent."""
    if isinstance(labeled, Owned):
        return labeled.grouping.numbers[labeled.places]
    return np.arange(len(labeled.labels))


def distinct_rows(labeled: Labeled) -> int:
    """Count the rows, with equal ones counted once."""
    if isinstance(labeled, Owned):
        return len(np.unique(labeled.grouping.alike[labeled.places]))
    return len(labeled.labels)


class Holdings:
    """The pool and the labeled sets, with no target among the columns and no row unlabeled.

    The labeled sets are read and checked when they are first used. A private run first uses them
    after its last message, so that no error in them shows to others.
    ``ids`` is the name of a column that holds them, or an id for each row of the pool.
    ``weights`` and ``groups`` have one for each train row. The latter may name a column instead.
    ``task_name`` is the party's own, which says how to read a table of one or two label columns.
    Until a synthetic pool is drawn, ``pool`` is the ``placeholder_pool``, which must stay private.
    """

    def __init__(
        self,
        pool: Any,
        train: Any,
        validation: Any,
        test: Any,
        ids: Any = None,
        weights: Any = None,
        groups: Any = None,
        task_name: str | None = None,
    ) -> None:
        self.is_synthetic = is_synthetic(pool)
        self._drawn = pool if isinstance(pool, DrawnPool) else None
        given = {"train": train, "validation": validation, "test": test}
        pairs = {role: as_pair(pair, role) for role, pair in given.items() if pair is not None}
        self._pairs = pairs
        self._ids = ids
        self._weights = weights
        self._groups = groups
        self._task_name = task_name
        if self._drawn is not None:
            pool = self._drawn.rows
        elif self.is_synthetic:
            pool = _first_rows(pairs, ids)
        self.whole_pool = _pool(pool)
        self._targets = {name for _, labels in pairs.values() for name in own_names(labels)}
        if isinstance(ids, str):
            if self.whole_pool.ids.name != ids:
                self.whole_pool.locate([ids], "pool_ids: the pool")
            self.whole_pool = indexed_by(ids, self.whole_pool)
        self.index = _index(in_order_of(pool, ids, "The pool_ids"), self.whole_pool)
        self.pool = self._features(self.whole_pool)
        self._views: dict[str, Self] = {}

    @cached_property
    def labeled(self) -> dict[str, Labeled | None]:
        """``train``, ``validation`` and ``test`` by name, each None if it was not given."""
        labeled: dict[str, Labeled | None] = dict.fromkeys(("train", "validation", "test"))
        for role in self._pairs:
            weights = self._weights if role == "train" else None
            weights = in_order_of(self._pairs[role][0], weights, "The weights", self._ids)
            labeled[role] = _labeled(*self._given(role), role, weights, self._groups_in(role))
        sets = {role: one for role, one in labeled.items() if one is not None}
        if any(names_of(one.labels) for one in sets.values()):
            return labeled | _with_common_columns(sets)
        _check_one_coding(sets)
        return labeled

    @property
    def train(self) -> Labeled | None:
        """The rows that the party's model learns from."""
        return self.labeled["train"]

    @property
    def validation(self) -> Labeled | None:
        """The rows on which the party scores its model."""
        return self.labeled["validation"]

    @property
    def test(self) -> Labeled | None:
        """The rows that are only for reporting."""
        return self.labeled["test"]

    @cached_property
    def given_train(self) -> Labeled | None:
        """All train rows, since which of them count as unlabeled can depend on the others."""
        if "train" not in self._pairs:
            return None
        rows, labels = self._given("train")
        return Labeled(rows, labels.ravel())

    def _given(self, role: str) -> tuple[Rows, NDArray[Any]]:
        given, labels = self._pairs[role]
        labels = in_order_of(given, labels, f"The labels of {role}", self._ids)
        rows = indexed_by(self._ids, as_rows(given, role))
        source = f"The labels of {role}"
        return self._features(rows), as_labels(labels, self._task_name, source, self._has_columns)

    @cached_property
    def _has_columns(self) -> bool:
        """Whether any set has a table of labels, so that another's single column is one too."""
        return any(
            as_table(labels, f"The labels of {role}") is not None
            for role, (_, labels) in self._pairs.items()
        )

    def _features(self, rows: Rows) -> Rows:
        """Drop the targets and the column of groups."""
        rows = _without(self._targets, rows)
        group = find_name(rows.names, self._groups) if isinstance(self._groups, str) else None
        if group is None:
            return rows
        return rows.pick([position for position, name in enumerate(rows.names) if name != group])

    def _groups_in(self, role: str) -> Any:
        given = self._pairs[role][0]
        if not isinstance(self._groups, str):
            groups = self._groups if role == "train" else None
            return in_order_of(given, groups, "The groups", self._ids)
        rows = as_rows(given, role)
        if rows.ids.name == self._groups:
            return rows.ids
        if role != "train" and find_name(rows.names, self._groups) is None:
            return None
        return rows.pick(rows.locate([self._groups], "groups: train")).plain

    def view(self, positions: Ints, test_positions: Ints | None = None) -> Self:
        """Keep only these pool rows, in this order, and perhaps to these test rows."""
        if test_positions is None and np.array_equal(positions, np.arange(len(self.pool))):
            return self
        chosen = [positions] if test_positions is None else [positions, test_positions]
        key = content_hash(*(part.tobytes() for part in chosen))
        if key not in self._views:
            self._views = {key: self._viewed(positions, test_positions)}
        return self._views[key]

    def _viewed(self, positions: Ints, test_positions: Ints | None) -> Self:
        view = copy.copy(self)
        state = vars(view)
        state["labeled"] = self.labeled
        state.pop("pool_ids", None)
        state.pop("test_ids", None)
        # A cap on rows counts by this, and another choice or order of rows discloses others.
        state["fingerprint"] = content_hash(self.fingerprint.encode(), positions.tobytes())
        state["has_ids"] = self.has_ids
        state.update(pool=self.pool.take(positions), index=self.index[positions], _views={})
        if self.test is not None and test_positions is not None:
            test = self.test.at(test_positions)
            state["labeled"] = self.labeled | {"test": test}
        return view

    @property
    def placeholder_pool(self) -> Rows:
        """Rows of the party's own, which show what columns a synthetic pool must have."""
        labeled = self.train or self.validation or self.test
        assert labeled is not None
        return labeled.rows

    @cached_property
    def has_ids(self) -> bool:
        """Whether the pool's rows are known by anything but their positions."""
        return self.index.tolist() != list(range(len(self.pool)))

    @property
    def pool_values(self) -> int:
        """How many cells the pool has."""
        return self.pool.stored_values

    @cached_property
    def fingerprint(self) -> str:
        """The hash of the pool as given, since not every party may know the target's name."""
        if self._drawn is not None:
            return self._drawn.fingerprint
        return UNDRAWN if self.is_synthetic else self.whole_pool.fingerprint()

    @cached_property
    def pool_ids(self) -> Ids:
        """The pool's ids, checked and sorted."""
        return Ids.of_index(self.index, "The pool")

    @cached_property
    def test_ids(self) -> Ids | None:
        """The test set's ids, if there is one."""
        if self.test is None:
            return None
        return Ids.of(self.test.rows, "The test set")


def _first_rows(pairs: dict[str, tuple[Any, Any]], ids: Any) -> Rows:
    if ids is not None:
        raise SetupError("A synthetic pool has no ids. Leave pool_ids out.")
    if not pairs:
        raise SetupError(
            "Its pool is synthetic, so it needs train, validation or test rows to show its columns."
        )
    role, (rows, _) = next(iter(pairs.items()))
    return as_rows(rows, role)


def _pool(given: Any) -> Rows:
    if given is None:
        raise SetupError("It has no pool. Give it the shared unlabeled rows.")
    if isinstance(given, str):
        raise SetupError(f'The pool must be rows or "{SYNTHETIC}", not {given!r:.60}.')
    pool = as_rows(given, "The pool")
    shape = (len(pool), *pool.shape)
    if 0 in shape:
        raise SetupError(f"The pool is empty: its shape is {shape}.")
    return pool


def indexed_by(ids: Any, rows: Rows) -> Rows:
    """Make a table's ids its index, if a party's ``pool_ids`` names one of its columns."""
    found = find_name(rows.names, ids) if isinstance(ids, str) else None
    if found is None or not isinstance(rows, Table):
        return rows
    return Table.of(rows.plain.set_index(found))


def _index(ids: Any, pool: Rows) -> "pd.Index[Any]":
    if ids is None or isinstance(ids, str):
        return pool.ids
    given = np.asarray(as_pandas(ids), dtype=object)
    if given.shape != (len(pool),):
        raise SetupError(
            f"pool_ids must be a column's name, or one id for each of the pool's {len(pool):,} "
            f"rows. It has the shape {given.shape}."
        )
    index: pd.Index[Any] = pd.Index(given.tolist())
    return index


def as_pair(pair: Any, role: str) -> tuple[Any, Any]:
    """Split a labeled set into its rows and labels, as they were given."""
    if is_collection(pair):
        return open_labeled(pair, role)
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise SetupError(
            f"{role} must be a pair, (rows, labels), or a folder or a data set that holds both."
        )
    rows, labels = pair
    labels = as_pandas(labels)
    if isinstance(labels, Mapping) and any(isinstance(x, pd.Series) for x in labels.values()):
        labels = of_columns(labels, f"The labels of {role}")  # to be paired by their index
    if isinstance(labels, pd.DataFrame) and labels.shape[1] == 1:
        labels = labels.iloc[:, 0]
    return rows, labels


def as_labels(
    given: Any, task_name: str | None = None, source: str = "The labels", one_too: bool = False
) -> NDArray[Any]:
    """Put labels in an array with one item a row, which is a record if a row has several values.

    One named column is a plain label, unless the task has named columns or ``one_too`` is set.

    >>> as_labels(np.array([[1, 0], [0, np.nan]])).dtype.names
    ('0', '1')
    >>> as_labels(pd.DataFrame({"days": [30, 8], "died": [0, 1]}), "survival").tolist()
    [(False, 30.0), (True, 8.0)]
    """
    given = as_pandas(given)
    labels = structured(given, task_name, source, one_too=one_too)
    if labels is None:
        return label_values(single_column(given, source))
    if are_observations(labels):
        return observations_of(*(labels[name] for name in names_of(labels)))
    return labels


def _without(targets: set[str], rows: Rows) -> Rows:
    names = rows.names
    matches = map(finder(names), sorted(targets))
    found = dict.fromkeys(name for name in matches if name is not None)
    if not found:
        return rows
    being = "is the target, so it is not a feature"
    if len(found) > 1:
        being = "are targets, so they are not features"
    warnings.warn(f"{listing(found)} {being}.", stacklevel=2)
    return rows.pick([position for position, name in enumerate(names) if name not in found])


def _labeled(rows: Rows, labels: NDArray[Any], role: str, weights: Any, groups: Any) -> Labeled:
    if labels.shape not in {(len(rows),), (len(rows), 1)}:
        shape = (*labels.shape, len(names_of(labels))) if names_of(labels) else labels.shape
        raise SetupError(f"{role} has {len(rows)} rows, but labels of shape {shape}.")
    size = len(rows)
    weights = np.ones(size, np.float32) if weights is None else checked_weights(weights, size)
    groups = None if groups is None else checked_groups(groups, size)
    grouping = Grouping(rows, labels.ravel(), groups)
    labeled = Owned.of(Labeled(rows, labels.ravel()), weights, grouping, np.arange(size))
    known = np.flatnonzero(are_labels(labeled.labels))
    if len(known) == 0:
        raise SetupError(f"{role} has no labeled rows.")
    if len(known) == len(rows):
        return labeled
    warnings.warn(f"{role}: left out {len(rows) - len(known)} rows with no label.", stacklevel=2)
    return labeled.at(known)


def _with_common_columns(sets: dict[str, Labeled]) -> dict[str, Labeled]:
    """Give train and validation the same label columns, so that their labels can be joined.

    The test set keeps its own, since nothing that a party sends may depend on it.
    """
    forms = {role: _form_of(one.labels) for role, one in sets.items()}
    if len(set(forms.values())) > 1:
        found = ", and ".join(f"{role} has {form}" for role, form in forms.items())
        raise SetupError(f"Its labels differ in form: {found}. Give them all in one form.")
    both = [sets[role] for role in ("train", "validation") if role in sets]
    if len({one.labels.dtype for one in both}) < 2:
        return sets
    names = {label_key(name): name for one in both for name in names_of(one.labels)}
    widened = {}
    for role in ("train", "validation"):
        one = sets[role]
        assert isinstance(one, Owned)
        own = {label_key(name): one.labels[name] for name in names_of(one.labels)}
        gaps = np.full(len(one.labels), np.nan)
        labels = records_of({name: own.get(key, gaps) for key, name in names.items()})
        widened[role] = Owned.of(Labeled(one.rows, labels), one.weights, one.grouping, one.places)
    return sets | widened


def _form_of(labels: NDArray[Any]) -> str:
    names = names_of(labels)
    if are_observations(labels):
        return "events and times"
    if are_positions(names):
        return f"{len(names)} unnamed columns"
    return "named columns" if names else "one unnamed label a row"


def _check_one_coding(labeled: dict[str, Labeled]) -> None:
    """Refuse names in one set and numbers in another, as a data set's and an array's would be."""
    sets = {role: pd.unique(one.labels) for role, one in labeled.items()}
    classes = {role: found for role, found in sets.items() if 1 < len(found) <= MAX_CLASSES}
    are_names = {
        role: {isinstance(label_key(label), str) for label in found}
        for role, found in classes.items()
    }
    named = [role for role, kinds in are_names.items() if kinds == {True}]
    numbered = [role for role, kinds in are_names.items() if kinds == {False}]
    if named and numbered:
        raise SetupError(
            f"{named[0]} has the labels {listing(sets[named[0]], most=3)}, and {numbered[0]} has "
            f"{listing(sets[numbered[0]], most=3)}. Use the names in both, or the numbers. A data "
            "set's labels go by its own class names, unless it is given as (dataset, labels)."
        )


def names_weights(argument: str) -> bool:
    """Whether this argument of ``fit`` is the rows' weights, for a model or a Pipeline's step."""
    return argument.rpartition("__")[2] == "sample_weight"


def stated_weights(arguments: Mapping[str, Any] | None) -> Any:
    """Find the train rows' weights among a party's ``fit_params``, or None if there are none."""
    stated = [value for name, value in (arguments or {}).items() if names_weights(name)]
    if len(stated) > 1:
        raise SetupError("fit_params has more than one sample_weight. Give only the model's.")
    return next(iter(stated), None)


def checked_weights(given: Any, rows: int) -> Floats:
    """Check that there is one finite weight for each row, and that none is negative."""
    try:
        weights = np.asarray(given, np.float32)
    except (TypeError, ValueError) as error:
        raise SetupError(f"sample_weight must be numbers: {error}") from error
    if weights.shape != (rows,):
        raise SetupError(f"train has {rows} rows, but sample_weight has shape {weights.shape}.")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise SetupError("sample_weight has a missing or negative value, or is all zero.")
    return weights
