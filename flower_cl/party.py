"""``Party``: one member of a run, with its model, its rows and its own choices."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property
from typing import Any, Literal

from flower_cl.core.arrays import Floats
from flower_cl.core.limits import Limits
from flower_cl.core.settings import Count, Name, Natural, Stated, amended, check_fields
from flower_cl.data.codes import check_no_ambiguous_codes
from flower_cl.data.holdings import SYNTHETIC, Holdings, groups_of, stated_weights
from flower_cl.data.identity import describe, describe_settings
from flower_cl.data.records import are_positions
from flower_cl.data.tables.reader import finder
from flower_cl.errors import SetupError, listing
from flower_cl.metrics.builtin import MetricName, UserMetric
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.tasks import TaskName

OWN_FUNCTIONS = ("consensus", "sampling")
"""The settings of a strategy that a party holds itself in sealed exchange, where they are code."""


@dataclass(frozen=True, eq=False)
class Party(Stated):
    """One member of a run, with its model, its rows and its own choices.

    Nothing given here leaves the party, and nothing given here is changed.

    Parameters
    ----------
    name : how the coordinator and the peer graph know it.
    model : a torch module, a ``TorchLearner``, a scikit-learn or XGBoost
        estimator, a ``Learner``, a run's ``Model``, or a function that makes one of these. One that
        is trained keeps its training. In label sharing it is the base model, and may be None.
    train, validation, test : ``(rows, labels)``, a folder of images by class, or a labeled data
        set. Labels are a class or a number a row, a table of several with NaN for a gap, or
        scikit-survival's events and times: see docs/tasks.md. Test rows are only for reporting.
        With no ``train``, a trained model only sends predictions, and an untrained one only learns.
    pool : its copy of the shared unlabeled rows. Rows are an array, a table, a list of texts, a
        folder of images, ``image_files``, or a torch or Hugging Face data set. With "synthetic"
        the pool is drawn from sums over all the parties' train rows: see docs/no-pool.md.
    pool_ids : the name of the pool's column of ids, or an id for each row. By default a
        DataFrame's index, and for other rows their positions.
    unlabeled : rows of its own without labels. In prediction sharing its final model learns from
        them too, if a trial shows that to help. Nothing that it sends depends on them.
    batch : new rows, for ``JointScoring``.
    columns : the columns that it sees: names in a table, positions in an array.
    ensemble : in label sharing, the learner for its C2AL ensemble and its standalone model.
    ensemble_from : the round in which C2AL first fits that ensemble.
    metric : by which it scores its own model. See docs/methods.md for what the others are told.
    score_every, review_every : its own periods, in steps. Zero means never.
    prepare : whether tables are filled in, scaled and encoded. By default they are, unless
        the model is a Pipeline, or its settings name columns.
    threads : for its training. Results repeat exactly for the same number.
    disclosure : how much it lets out.
    task : "classification", "regression", "multi-label", "multi-output" or "survival". By default
        it is told from its model and labels.
    limits : what a request may cost it. A simulated party has none, unless they are given.
    consensus, sampling : in sealed exchange, its own function in place of the strategy's.
    trained : whether its model is trained already. By default that is told from the model.
    fit_params : further arguments to its estimator's ``fit``. ``sample_weight`` is for ``train``.
    serves : whom its model is for. With "own" that is rows like its validation rows or, if it has
        none, its train rows. With "pool" it is rows like the pool's. The default is "own", unless
        it has no labels, or all the parties of a simulation share one test set.
    groups : for each train row, the person or device that it is of, or the name of that column.
        When the party scores itself, a group's rows stay together, as copies of a row always do.
    embed : a function from a batch of raw rows to a vector for each, such as a pretrained encoder.
        Its auxiliary teacher uses those, in place of features learned from the pool.
    """

    name: Name
    model: Any = None
    train: Any = field(default=None, repr=False)
    _: KW_ONLY
    validation: Any = field(default=None, repr=False)
    test: Any = field(default=None, repr=False)
    pool: Any = field(default=None, repr=False)
    pool_ids: Any = field(default=None, repr=False)
    unlabeled: Any = field(default=None, repr=False)
    batch: Any = field(default=None, repr=False)
    columns: Sequence[Hashable] | None = None
    ensemble: Any = None
    ensemble_from: Count = 1
    metric: MetricName | UserMetric | None = None
    score_every: Natural | None = None
    review_every: Natural | None = None
    prepare: bool | None = None
    threads: Count = 1
    disclosure: Disclosure = field(default_factory=Disclosure)
    task: TaskName | None = None
    limits: Limits | None = field(default_factory=Limits)
    consensus: Callable[[Any], Floats] | None = None
    sampling: Callable[[Floats], Floats] | None = None
    trained: bool | None = None
    fit_params: dict[str, Any] | None = field(default=None, repr=False)
    serves: Literal["own", "pool"] | None = None
    groups: Any = field(default=None, repr=False)
    embed: Callable[[Any], Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if hasattr(self.columns, "tolist"):
            object.__setattr__(self, "columns", self.columns.tolist())  # type: ignore[union-attr]
        check_fields(self, f"Party {self.name!r}")
        if self.columns is not None and not 0 < len(set(self.columns)) == len(self.columns):
            raise SetupError(f"Party {self.name!r}: columns is empty, or names a column twice.")

    @cached_property
    def _holdings(self) -> Holdings:
        weights = stated_weights(self.fit_params)
        rows = (self.pool, self.train, self.validation, self.test)
        return Holdings(*rows, self.pool_ids, weights, self.groups, self.task)

    @cached_property
    def _identity(self) -> dict[str, Any]:
        held = self._holdings
        free = {"name", "batch", "disclosure", "task", "limits", "pool", "pool_ids", *held.labeled}
        free |= {"unlabeled", "serves", "groups"}
        fixed = [setting.name for setting in fields(self) if setting.name not in free]
        pool = SYNTHETIC if held.is_synthetic else held.fingerprint[:12]
        rows = describe(held.labeled) | {"pool": pool}
        if self.pool_ids is not None:
            rows["ids"] = describe(held.index.astype(str).to_series())
        if self.groups is not None and held.train is not None:
            rows["groups"] = describe(groups_of(held.train))
        return describe_settings(self, fixed) | dict(rows)


def holdings_of(party: Party) -> Holdings:
    """Return the party's rows, checked once and put into one form."""
    return party._holdings


def with_holdings(party: Party, held: Holdings) -> Party:
    """Copy the party with a view of its rows, and the same identity."""
    if held is holdings_of(party):
        return party
    twin = copy.copy(party)
    vars(twin).update(_holdings=held, _identity=identity(party))
    return twin


def with_reader_by_row(party: Party, read: Callable[[], dict[str, Any]] | None) -> Party:
    """Copy the party so that in a private run it takes its rows from ``read``."""
    twin = copy.copy(party)
    vars(twin).update(_read_by_row=read)
    return twin


def with_files_read_by_row(party: Party) -> Party:
    """Copy the party with its files read one row at a time, as a private run needs them."""
    read = vars(party).get("_read_by_row")
    if read is None:
        return party
    return amended(with_reader_by_row(party, None), **read())


def check_columns(party: Party) -> None:
    """Refuse to begin a run on a file's column of numbers that may hold codes."""
    pairs = (party.train, party.validation, party.test)
    labeled = [pair[0] for pair in pairs if isinstance(pair, tuple) and pair]
    check_no_ambiguous_codes(party.pool, party.unlabeled, *labeled)


def check_labels_are_no_features(party: Party, names: Sequence[object]) -> None:
    """Refuse a run in which another party's label column is one of this party's features.

    Its model would learn to copy that column. A party that lists it in ``columns`` means to.
    """
    find = finder(holdings_of(party).pool.names)
    found = [find(name) for name in names if isinstance(name, str)]
    features = [name for name in found if name is not None]
    if features and party.columns is None and not are_positions(names):
        raise SetupError(
            f"Its rows have {listing(features)} as features, and the run has them as labels. Add "
            "them to its labels, or drop them. To keep them as features, give it its columns."
        )


def identity(party: Party) -> dict[str, Any]:
    """Describe what must stay the same while a run is resumed. Its disclosure may change."""
    return party._identity
