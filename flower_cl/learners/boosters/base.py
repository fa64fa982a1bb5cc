"""The interface behind which each library's ways are kept.

``Adapter`` has the questions that are asked about every estimator, with scikit-learn's answers.
``Booster`` adds categorical columns and early stopping. A method whose name ends in ``_changes``
returns settings to apply, and leaves the estimator as it is.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, PlainRows
from flower_cl.data.tables.reader import Cells
from flower_cl.errors import SetupError
from flower_cl.learners.introspection import (
    FitClasses,
    change,
    estimator_kind,
    parameters_of,
    passes_on,
    positions_of,
    refers_to_columns,
)
from flower_cl.storage.estimators import dump_estimator
from flower_cl.storage.files import Files

VERBOSITY = frozenset({"verbose", "verbosity", "verbose_eval", "silent", "logging_level"})


class Validation(NamedTuple):
    """The rows by which a fit stops early. ``weights`` is None if they are all equal."""

    rows: PlainRows
    answers: NDArray[Any]
    weights: Floats | None


class Adapter:
    """Wraps one estimator, and answers for it as scikit-learn's conventions do.

    Attributes
    ----------
    thread_settings : for a library that takes every core by default, the settings that limit its
        threads. The first is the usual one.
    two_class_constraint : the monotone constraint, if the library takes it only with two classes.
    is_fixed_once_fitted : whether the settings of a fitted model can no longer be changed.
    needs_numbered_classes : whether its labels must be 0, 1 and so on.
    """

    thread_settings: ClassVar[tuple[str, ...]] = ()
    two_class_constraint: ClassVar[str | None] = "monotonic_cst"
    is_fixed_once_fitted: ClassVar[bool] = False
    needs_numbered_classes: ClassVar[bool] = False

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @property
    def settings(self) -> dict[str, Any]:
        """The estimator's own parameters, without those of its parts."""
        return parameters_of(self.estimator, deep=False)

    def aliases(self, names: Iterable[str]) -> list[str]:
        """These names of settings, and then any others that the library has for the same."""
        return list(names)

    # Threads and logging

    def thread_changes(self, threads: int) -> dict[str, Any]:
        """Settings that hold it to so many threads. A smaller number of its own is kept."""
        stated = self._stated_threads()
        if self.thread_settings and not stated:
            return {self.thread_settings[0]: threads}
        return {name: threads for name, count in stated.items() if not 0 < count <= threads}

    def predict_arguments(self, method: str, threads: int) -> dict[str, Any]:
        """Arguments that hold a method such as ``predict`` to so many threads."""
        return {}

    def quiet_changes(self, stated: set[str]) -> dict[str, Any]:
        """Settings that stop it printing or writing files, unless a ``stated`` one asks for it."""
        return {}

    def _stated_threads(self) -> dict[str, int]:
        settings = self.settings
        names = self.aliases(self.thread_settings or ["n_jobs"])
        return {name: settings[name] for name in names if isinstance(settings.get(name), int)}

    # Classes

    def class_changes(self, classes: FitClasses) -> dict[str, Any]:
        """Settings, such as the loss, that suit a classifier to the classes of one fit."""
        return {}

    def check_many_classes(self, count: int) -> None:
        """Refuse settings that work only with two classes, in a run with ``count``."""
        monotone = self.settings.get(self.two_class_constraint or "")
        is_classifier = estimator_kind(self.estimator) == "classifier"
        if monotone is not None and len(monotone) and is_classifier:
            raise SetupError(
                f"{type(self.estimator).__name__} takes monotone constraints only with two "
                f"classes, and the run has {count}. Leave them out, or use XGBoost or LightGBM."
            )

    def survival_answers(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Events and times in the form that its ``fit`` takes. By default, scikit-survival's."""
        return labels

    # Columns

    def columns_fitted_on(self, available: Sequence[Hashable] = ()) -> list[Hashable] | None:
        """The names of the columns of its fit, or None if it was given no names.

        If the library alters names, they are spelled as they are in ``available``.
        """
        names = getattr(self.estimator, "feature_names_in_", None)
        return None if names is None else list(names)

    def was_fitted_on_arrays(self) -> bool:
        """Whether its fit counted the columns, and found no names for them."""
        fitted = self.estimator
        return hasattr(fitted, "n_features_in_") and not hasattr(fitted, "feature_names_in_")

    def reads_category_dtype(self) -> bool:
        """Whether it goes by the codes of a pandas categorical, which must then stay fixed."""
        return bool(getattr(self.estimator, "enable_categorical", False))

    def monotone_constraints(self, signs: list[int]) -> Any:
        """A sign for each column, in the form that the library takes."""
        return signs

    def interaction_constraints(self, groups: list[list[int]]) -> Any:
        """Groups of columns' positions, in the form that the library takes."""
        return groups

    # Copying and saving

    def reset_clone(self) -> None:
        """Make a clone forget whatever of the last fit ``sklearn.base.clone`` carried over."""

    def prepare_refit(self, fresh: Any) -> None:
        """Adjust ``fresh``, an unfitted copy of this pretrained estimator, to repeat its fit."""

    def dump(self) -> Files:
        """The fitted estimator as files, by default a pickle."""
        return dump_estimator(self.estimator)

    @classmethod
    def restore(cls, record: dict[str, Any], files: Files) -> Any:
        """Open a dump in the library's own format. None if ``record`` describes another."""
        return None


class Booster(Adapter, ABC):
    """The adapter of a gradient boosting library.

    Attributes
    ----------
    module : the module in or under which the library defines its estimators.
    category_setting : the setting that says which columns are categorical.
    column_settings : its other settings that refer to a table's own columns.
    validation_keywords : the arguments of ``fit`` that hold validation rows.
    row_keywords : the arguments of ``fit``, other than weights, with a value for each row.
    stopping_settings : the settings that turn early stopping on.
    length_settings : the settings for the number of rounds. The first is the usual one.
    most_categories : the most values that a categorical column may have, if there is a limit.
    takes_categories_as_text : whether a categorical column must be text, and no pandas categorical.
    encodes_categories : whether it encodes a categorical column itself, and remembers how.
    holds_out_rows : whether it sets rows aside to stop early by, if it is given none.
    """

    module: ClassVar[str]
    category_setting: ClassVar[str]
    column_settings: ClassVar[tuple[str, ...]] = ()
    validation_keywords: ClassVar[tuple[str, ...]] = ("eval_set",)
    row_keywords: ClassVar[tuple[str, ...]] = ()
    stopping_settings: ClassVar[tuple[str, ...]] = ("early_stopping_rounds",)
    length_settings: ClassVar[tuple[str, ...]] = ("n_estimators",)
    most_categories: ClassVar[int | None] = None
    takes_categories_as_text: ClassVar[bool] = False
    encodes_categories: ClassVar[bool] = False
    holds_out_rows: ClassVar[bool] = False

    def was_fitted_on_arrays(self) -> bool:
        return self.columns_fitted_on() is None

    def fit(self, rows: PlainRows, answers: NDArray[Any], arguments: dict[str, Any]) -> None:
        """Fit the estimator, with these further arguments of its ``fit``."""
        self.estimator.fit(rows, answers, **arguments)

    # Categorical columns

    def stated_categories(
        self, arguments: Mapping[str, Any], names: Sequence[Hashable]
    ) -> list[int]:
        """The positions of the columns that its settings or ``arguments`` call categorical."""
        settings = self.settings | dict(arguments)
        for key in self.aliases([self.category_setting]):
            if refers_to_columns(settings.get(key)):
                return self._category_positions(key, settings[key], names)
        return []

    def declare_categories(self, positions: list[int], arguments: dict[str, Any]) -> None:
        """Tell it which columns are categorical, in its settings or in its fit's ``arguments``."""
        key = self.category_setting
        if key in arguments and key not in self.settings:
            arguments[key] = positions
        else:
            arguments.pop(key, None)
            change(self.estimator, {key: tuple(positions)})  # a list may keep it from being cloned

    def fitted_categories(self) -> list[int]:
        """The positions of the categorical columns, as far as its fit recorded them."""
        return []

    def fitted_levels(self, columns: list[Cells], flags: Collection[int]) -> dict[int, list[Any]]:
        """The values of each categorical column of its fit, in the order of their codes.

        ``columns`` are those of a table like its fit's. Those at ``flags`` hold true and false as
        text.
        """
        return {}

    def fitted_texts(self) -> list[int]:
        """The positions of the columns that its fit took as text."""
        return []

    def keep_categories(self, fresh: Any) -> None:
        """Give an unfitted copy the categorical columns that may have been told only to ``fit``."""
        if positions := self.fitted_categories():
            change(fresh, {self.category_setting: tuple(positions)})

    def _category_positions(self, key: str, stated: Any, names: Sequence[Hashable]) -> list[int]:
        return positions_of(key, stated, names)

    # Early stopping

    def wants_validation(self, arguments: Mapping[str, Any]) -> bool:
        """Whether it is set to stop early, by rows that its ``fit`` can be given.

        A user's subclass whose ``fit`` takes no such rows finds them by itself.
        """
        given = {name.rpartition("__")[2]: value for name, value in arguments.items()}
        takes_rows = passes_on(self.estimator, self.validation_keywords[0])
        return takes_rows and self._stops_early(self.settings | given)

    @abstractmethod
    def validation_arguments(self, validation: Validation) -> dict[str, Any]:
        """The arguments of ``fit`` that give it these rows to stop by."""

    @abstractmethod
    def rounds_taken(self) -> int | None:
        """The number of rounds that its fit found best. None if it had no rows to stop by."""

    def stop_after(self, rounds: int | None, arguments: dict[str, Any]) -> None:
        """Turn early stopping off, in its settings and in its fit's ``arguments``.

        It then runs for so many ``rounds`` or, if that is None, for all of its own.
        """
        settings = self.settings
        changes = self._stopping_off(settings)
        if rounds is not None:
            lengths = self.aliases(self.length_settings)
            stated = [name for name in lengths if settings.get(name) is not None]
            changes |= dict.fromkeys(stated or lengths[:1], rounds)
        change(self.estimator, changes)
        for name in list(arguments):
            key = name.rpartition("__")[2]
            if key == "callbacks":
                arguments[name] = [one for one in arguments[name] if not _stops(one)]
            elif key in self.stopping_settings:
                del arguments[name]

    def _stops_early(self, settings: dict[str, Any]) -> bool:
        waits = any((settings.get(name) or 0) > 0 for name in self.aliases(self.stopping_settings))
        return waits or any(map(_stops, settings.get("callbacks") or ()))

    def _stopping_off(self, settings: dict[str, Any]) -> dict[str, Any]:
        stated = filter(settings.get, self.aliases(self.stopping_settings))
        changes: dict[str, Any] = dict.fromkeys(stated)
        if settings.get("callbacks"):
            changes["callbacks"] = [one for one in settings["callbacks"] if not _stops(one)]
        return changes


def with_metrics_replaced(
    settings: dict[str, Any], names: Iterable[str], replacements: dict[str, str]
) -> dict[str, Any]:
    """Those of these settings that name losses or metrics, with some of them replaced.

    >>> with_metrics_replaced({"metric": ["auc", "l2"]}, ["metric", "loss"], {"auc": "auc_mu"})
    {'metric': ['auc_mu', 'l2']}
    """
    changes: dict[str, Any] = {}
    for name in names:
        stated = settings.get(name)
        if isinstance(stated, str):
            changes[name] = replacements.get(stated, stated)
        elif isinstance(stated, list | tuple):
            changes[name] = [replacements.get(one, one) for one in stated]
    return changes


def signs_as_text(signs: list[int]) -> str:
    """Monotone constraints in the text form that several libraries share.

    >>> signs_as_text([1, 0, -1])
    '(1,0,-1)'
    """
    return f"({','.join(str(int(sign)) for sign in signs)})"


def _stops(callback: Any) -> bool:
    return any("EarlyStopping" in kind.__name__ for kind in type(callback).__mro__)
