"""The adapter for LightGBM."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

import pandas as pd

from flower_cl.data.tables.reader import Cells, kind_of
from flower_cl.learners.boosters.base import VERBOSITY, Booster, Validation, with_metrics_replaced
from flower_cl.learners.introspection import FitClasses, positions_of, takes

FOR_MANY_CLASSES = {
    "binary_logloss": "multi_logloss",
    "binary_error": "multi_error",
    "auc": "auc_mu",
    "binary": "multiclass",
    "average_precision": "auc_mu",
}
FOR_TWO_CLASSES = {
    "multi_logloss": "binary_logloss",
    "multi_error": "binary_error",
    "auc_mu": "auc",
    **dict.fromkeys(
        ["multiclass", "softmax", "multiclassova", "multiclass_ova", "ova", "ovr"], "binary"
    ),
}


class LightGBM(Booster):
    """``LGBMClassifier`` and ``LGBMRegressor``, which have up to eleven names for a setting."""

    module = "lightgbm"
    thread_settings = ("n_jobs",)
    two_class_constraint = None
    category_setting = "categorical_feature"
    column_settings = ("monotone_constraints", "interaction_constraints", "feature_contri")
    validation_keywords = ("eval_set", "eval_X", "eval_y", "eval_sample_weight")
    row_keywords = ("init_score", "group")

    def aliases(self, names: Iterable[str]) -> list[str]:
        from lightgbm.basic import _ConfigAliases  # it has no public list

        given = list(names)
        return [*given, *sorted(_ConfigAliases.get_by_alias(*given).difference(given))]

    def thread_changes(self, threads: int) -> dict[str, Any]:
        changes = super().thread_changes(threads)
        stated = self._stated_threads()
        if stated and "n_jobs" not in stated:  # n_jobs=None overrides most of its aliases
            changes["n_jobs"] = min((stated | changes).values())
        return changes

    def quiet_changes(self, stated: set[str]) -> dict[str, Any]:
        return {"verbose": -1} if stated.isdisjoint(self.aliases(VERBOSITY)) else {}

    def class_changes(self, classes: FitClasses) -> dict[str, Any]:
        settings = self.settings
        names = self.aliases(["objective", "metric"])
        if len(classes.fit) > 2:
            return with_metrics_replaced(settings, names, FOR_MANY_CLASSES)
        counts = [name for name in self.aliases(["num_class"]) if name in settings]
        return with_metrics_replaced(settings, names, FOR_TWO_CLASSES) | dict.fromkeys(counts, 1)

    # Columns

    def columns_fitted_on(self, available: Sequence[Hashable] = ()) -> list[Hashable] | None:
        """Allow for the names that it makes up, and for its underscores in place of spaces."""
        names = super().columns_fitted_on()
        if names is None or names == [f"Column_{position}" for position in range(len(names))]:
            return None
        spellings: dict[Hashable, Hashable] = {
            str(name).replace(" ", "_"): name for name in available
        }
        return [spellings.get(name, name) for name in names]

    def reads_category_dtype(self) -> bool:
        return True

    def declare_categories(self, positions: list[int], arguments: dict[str, Any]) -> None:
        """Remove the setting, since it goes by the columns' types and warns if it has both."""
        arguments.pop(self.category_setting, None)
        for name in self.aliases([self.category_setting]):
            self.estimator._other_params.pop(name, None)

    def fitted_categories(self) -> list[int]:
        # A fit records the positions that it settled on under the first of these names.
        stated = map(self.estimator.booster_.params.get, self.aliases(["categorical_column"]))
        return positions_of(self.category_setting, next(filter(None, stated), ()), [])

    def fitted_levels(self, columns: list[Cells], flags: Collection[int]) -> dict[int, list[Any]]:
        """Match its lists of categories to the columns, whose positions it doesn't keep."""
        saved = self.estimator.booster_.pandas_categorical or []
        texts = {at for at, cells in enumerate(columns) if kind_of(cells.dtype) == "text"}
        words = texts.difference(flags)
        typed = {at for at in texts if isinstance(columns[at].dtype, pd.CategoricalDtype)}
        for positions in (words | set(self.fitted_categories()), words | typed, words):
            if len(positions) == len(saved):
                pairs = zip(sorted(positions), saved, strict=True)
                return {at: pd.Index(values).tolist() for at, values in pairs}
        return {}

    # Early stopping

    def validation_arguments(self, validation: Validation) -> dict[str, Any]:
        arguments: dict[str, Any] = {"eval_set": [(validation.rows, validation.answers)]}
        if takes(self.estimator, "fit", "eval_X"):
            arguments = {"eval_X": validation.rows, "eval_y": validation.answers}
        if validation.weights is not None:
            arguments["eval_sample_weight"] = [validation.weights]
        return arguments

    def rounds_taken(self) -> int | None:
        return int(self.estimator.best_iteration_) or None
