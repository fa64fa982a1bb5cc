"""Splitting one labeled data set between the parties, the pool and the test set."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.datasets import load_digits

from flower_cl.core.arrays import Ints
from flower_cl.core.importing import import_callable
from flower_cl.core.seeds import stream
from flower_cl.data import fashion_mnist
from flower_cl.data.holdings import Labeled, as_labels
from flower_cl.data.kinds import as_pandas, as_rows, is_collection, open_labeled
from flower_cl.data.label_tables import OF_EVENTS, structured
from flower_cl.data.pairing import in_order_of
from flower_cl.data.records import are_observations, have_values, names_of, records_of
from flower_cl.data.rows import Array
from flower_cl.data.splits import split_among_parties
from flower_cl.data.tables.reader import name_key, select
from flower_cl.data.tables.targets import EventAndTime, columns_in
from flower_cl.errors import SetupError, suggestion
from flower_cl.migrations.labels import FORMER_LABELS_NOTE, former_of
from flower_cl.scenario.partitioners import partition
from flower_cl.scenario.reader import Reader
from flower_cl.scenario.sections import DataSection, File, MemberSection
from flower_cl.tasks import TASKS, common_task, task_for

BUILT_IN = ("digits", "fashion-mnist")


class Pair(NamedTuple):
    """Rows and labels in the form in which a user would give them to a ``Party``."""

    rows: Any
    labels: NDArray[Any]


@dataclass
class Split:
    """A data set after splitting. ``own`` has each party's own rows, as arguments of ``Party``.

    The pool's labels go only to the oracle.
    """

    pool: Labeled
    test: Labeled | None
    own: dict[str, dict[str, Any]] = field(default_factory=dict)

    def arguments(self, party: str) -> dict[str, Any]:
        """The rows that ``Party`` takes for one party."""
        shared = {"pool": self.pool.rows.as_given, "test": _pair(self.test)}
        return shared | self.own.get(party, {})

    def labels_by_id(self) -> "pd.Series[Any]":
        """The pool's labels, as an oracle."""
        labels = pd.Series(np.asarray(self.pool.labels), self.pool.rows.ids)
        if (former := former_of(self.pool.labels)) is not None:
            labels.attrs[FORMER_LABELS_NOTE] = former.tolist()
        return labels


class _Shuffled:
    """A data set in random order, from the start of which rows are set aside."""

    def __init__(self, whole: Labeled, rng: np.random.RandomState) -> None:
        self.whole = whole
        self.order: Ints = rng.permutation(len(whole.labels))

    def set_aside(self, count: int, key: str) -> Labeled:
        if count >= len(self.order):
            raise SetupError(f"data: {key} = {count:,} leaves nothing of {len(self.order):,} rows.")
        taken = self.at(np.arange(count))
        self.order = self.order[count:]
        return taken

    def at(self, places: Ints) -> Labeled:
        return self.whole.at(self.order[places])


def split_dataset(
    reader: Reader,
    members: Sequence[MemberSection],
    seed: int,
    stated_task: object,
) -> Split:
    """Load the scenario's data set and split it. Only the ``members`` get train rows.

    One that has its own ``target`` gets only those label columns. The test rows keep them all.
    """
    data = reader.data
    labeled_parties = [member.name for member in members]
    tasks = [stated_task, *(member.task for member in members)]
    loaded = _load(reader, seed, _task_for_labels(reader, tasks))
    if isinstance(loaded, Split):
        if data.partitioner is not None:
            raise SetupError("data: the dataset's function splits it, so leave partitioner out.")
        if any(member.target for member in members):
            raise SetupError("data: the dataset's function splits it, so a party has no target.")
        return loaded
    whole, official_test = loaded
    if official_test is None and isinstance(data.target, tuple):  # a function may give more
        whole = _only(whole, columns_in(reader.whole_target), "data")
    rng = stream(seed, "split")
    shuffled = _Shuffled(whole, rng)
    test = _test_set(data, shuffled, official_test, rng)
    common = None
    own_validation_rows = data.validation_rows
    if data.common_validation and data.validation_rows:
        common = shuffled.set_aside(data.validation_rows, "validation_rows")
        own_validation_rows = 0
    fifth = len(whole.labels) // 5
    train_rows = data.train_rows or max(fifth // max(len(labeled_parties), 1), 1)
    strata = _strata(whole.labels, stated_task)
    alpha = data.alpha if data.split == "dirichlet" else None
    shares, rest = split_among_parties(
        strata[shuffled.order], len(labeled_parties), train_rows + own_validation_rows, rng, alpha
    )
    if len(rest) == 0:
        raise SetupError(
            "data: the parties take every row, so the pool is empty. Lower train_rows."
        )
    if data.partitioner is not None and labeled_parties:
        dealt = np.concatenate(shares)
        parts = partition(reader, whole, strata, shuffled.order[dealt], labeled_parties, seed)
        shares = [rng.permutation(dealt[part]) for part in parts]
    divided = [_divide(share, train_rows, own_validation_rows) for share in shares]
    pooled = None
    if data.pooled and labeled_parties:
        pooled = _pooled(shuffled, members, [train for train, _ in divided])
    own = {}
    for member, (train, validation) in zip(members, divided, strict=True):
        held_out = shuffled.at(validation) if len(validation) else common
        own[member.name] = {
            "train": _pair(pooled or _as_held_by(member, shuffled.at(train))),
            "validation": _pair(held_out and _as_held_by(member, held_out)),
        }
    return Split(shuffled.at(rest[: data.pool_rows]), test, own)


def _task_for_labels(reader: Reader, stated: Sequence[object]) -> str | None:
    """The task that says how to read the label columns of a function's data set, if one does."""
    if isinstance(reader.data.target, EventAndTime):
        return OF_EVENTS
    task = common_task(stated)
    return task if TASKS[task].names_outputs else None


def _as_held_by(member: MemberSection, labeled: Labeled) -> Labeled:
    """Keep only the label columns that a party's own ``target`` names."""
    if member.target is None:
        return labeled
    return _only(labeled, columns_in(member.target), f"Party {member.name!r}")


def _only(labeled: Labeled, names: Sequence[str], owner: str) -> Labeled:
    labels = labeled.labels
    if not names_of(labels) or are_observations(labels):
        raise SetupError(
            f"{owner}: target picks among the columns of a table of labels, and the dataset has "
            "no such table."
        )
    kept = select(pd.DataFrame(labels), names, f"{owner}: the dataset's table of labels")
    return Labeled(labeled.rows, records_of({str(name): x for name, x in kept.items()}))


def _pooled(shuffled: _Shuffled, members: Sequence[MemberSection], shares: list[Ints]) -> Labeled:
    """All the parties' train rows, with a gap for each label that a row's party doesn't have."""
    pooled = shuffled.at(np.concatenate(shares))
    if not any(member.target for member in members):
        return pooled
    owners = np.repeat(np.arange(len(shares)), list(map(len, shares)))
    for place, member in enumerate(members):
        own = set(map(name_key, names_of(_as_held_by(member, pooled).labels)))
        for name in names_of(pooled.labels):
            if name_key(name) not in own:
                pooled.labels[name][owners == place] = np.nan
    return pooled


def _divide(share: Ints, train_rows: int, validation_rows: int) -> tuple[Ints, Ints]:
    """Divide a party's share in this proportion, since a partitioner's shares differ in size."""
    count = max(len(share) * train_rows // (train_rows + validation_rows), 1)
    return share[:count], share[count:]


def _test_set(
    data: DataSection, shuffled: _Shuffled, official: Labeled | None, rng: np.random.RandomState
) -> Labeled | None:
    if data.test_rows == 0:
        return None
    if official is None or not data.official_test:
        return shuffled.set_aside(data.test_rows or len(shuffled.order) // 5, "test_rows")
    if data.test_rows is None:
        return official
    return official.at(rng.permutation(len(official.labels))[: data.test_rows])


def _pair(labeled: Labeled | None) -> Pair | None:
    if labeled is None:
        return None
    return Pair(labeled.rows.as_given, labeled.labels)


def _strata(labels: NDArray[Any], stated_task: object) -> Ints:
    """A code for each row, such as its class, by which the rows are dealt out."""
    if names_of(labels):
        labels = as_labels(labels)
        return TASKS[common_task([task_for([labels], None)])]().split_strata(labels)
    kind = TASKS[common_task([stated_task])]()
    if kind.names_outputs:
        raise SetupError(
            f"data: the task is {kind.name}, but the dataset has one label a row. Set target = "
            '["...", "..."] or, for survival, target = { event = "...", time = "..." }.'
        )
    former = former_of(labels)  # so that a stopped run is dealt the rows that it had
    return kind.split_strata(labels if former is None else former)


def _load(reader: Reader, seed: int, task: str | None) -> tuple[Labeled, Labeled | None] | Split:
    """Load the whole set and its official test set, or the split that a user's function made."""
    data = reader.data
    dataset = data.dataset
    assert dataset is not None
    if dataset == "digits":
        pixels, labels = load_digits(return_X_y=True)
        return Labeled(Array((pixels / 16).astype(np.float32)), labels), None
    if dataset == "fashion-mnist":
        folder = reader.path(data.folder) if data.folder else None
        train, test = fashion_mnist.load(folder)
        return _labeled(train), _labeled(test)
    if isinstance(dataset, str) and not reader.path(dataset).exists():
        if ":" in dataset:
            return _call(import_callable(dataset, reader.python_path), data.params, seed, task)
        if not reader.path(dataset).suffix:
            raise SetupError(
                f"data: there is no dataset {dataset!r}. {suggestion(dataset, BUILT_IN)}"
            )
    return _read(reader, dataset)


def _read(reader: Reader, dataset: File) -> tuple[Labeled, Labeled | None]:
    named = filter(None, (dataset, reader.data.test))
    files = [reader.read(file, labeled=True, target=reader.whole_target) for file in named]
    schema = reader.schema(files[0], files[1:])
    whole, *test = (_labeled((reader.rows(file, schema), file.labels)) for file in files)
    return whole, next(iter(test), None)


def _call(
    function: Any, params: dict[str, Any], seed: int, task: str | None
) -> tuple[Labeled, None] | Split:
    """Call the user's function, which returns rows and labels or, if it splits them, a dict."""
    if "seed" in inspect.signature(function).parameters:
        made = function(**params, seed=seed)
    else:
        made = function(**params)
    if not (isinstance(made, Mapping) and "pool" in made):
        return _labeled(made, task), None
    test = _labeled(made["test"], task) if "test" in made else None
    return Split(_labeled(made["pool"]), test, dict(made.get("parties", {})))


def _labeled(pair: Any, task: str | None = None) -> Labeled:
    if is_collection(pair):
        pair = open_labeled(pair, "The dataset")
    if not (isinstance(pair, tuple) and len(pair) == 2):
        raise SetupError("data: the dataset's function must return (rows, labels), or a data set.")
    rows, labels = pair
    source = "The dataset's labels"
    labels = in_order_of(rows, as_pandas(labels), source)
    several = structured(labels, task, source)
    if several is None:
        kept = as_labels(labels) if former_of(labels) is None else labels
        return Labeled(as_rows(rows, "The dataset"), kept)
    whole = Labeled(as_rows(rows, "The dataset"), several)
    if len(whole.rows) != len(several):
        raise SetupError(
            f"data: the dataset has {len(whole.rows):,} rows, and {len(several):,} labels."
        )
    has_label = have_values(several)
    if has_label.all():
        return whole
    warnings.warn(f"The dataset: left out {(~has_label).sum()} rows with no label.", stacklevel=2)
    return whole.at(np.flatnonzero(has_label))
