"""The adapter for CatBoost."""

from collections.abc import Hashable, Sequence
from typing import Any

from flower_cl.errors import SetupError
from flower_cl.learners.boosters.base import (
    VERBOSITY,
    Booster,
    Validation,
    signs_as_text,
    with_metrics_replaced,
)
from flower_cl.learners.introspection import FitClasses, matching_order, takes

FILE_SETTINGS = ("allow_writing_files", "train_dir", "save_snapshot")
FOR_MANY_CLASSES = {
    "Logloss": "MultiClass",
    "CrossEntropy": "MultiClass",
    "F1": "TotalF1",
    **dict.fromkeys(["Precision", "Recall", "PRAUC", "BalancedAccuracy"], "MultiClass"),
}


class CatBoost(Booster):
    """``CatBoostClassifier`` and ``CatBoostRegressor``.

    Settings are given to them as tuples, since they can't be cloned if one is a list.
    """

    module = "catboost"
    thread_settings = ("thread_count",)
    two_class_constraint = "monotone_constraints"
    is_fixed_once_fitted = True
    category_setting = "cat_features"
    column_settings = (
        "monotone_constraints",
        "feature_weights",
        "ignored_features",
        "text_features",
        "embedding_features",
    )
    row_keywords = ("baseline",)
    stopping_settings = ("early_stopping_rounds", "od_wait", "od_pval", "od_type", "use_best_model")
    length_settings = ("n_estimators", "iterations", "num_boost_round", "num_trees")
    takes_categories_as_text = True

    def predict_arguments(self, method: str, threads: int) -> dict[str, Any]:
        """Limit each prediction, since it would take every core however it was fitted."""
        return {"thread_count": threads} if takes(self.estimator, method, "thread_count") else {}

    def quiet_changes(self, stated: set[str]) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        if stated.isdisjoint(VERBOSITY):
            changes["logging_level"] = "Silent"
        if stated.isdisjoint(FILE_SETTINGS):
            changes["allow_writing_files"] = False
        return changes

    # Classes

    def class_changes(self, classes: FitClasses) -> dict[str, Any]:
        settings = self.settings
        count = len(classes.fit)
        changes: dict[str, Any] = {}
        if count > 2:
            names = ["loss_function", "objective", "eval_metric"]
            changes = with_metrics_replaced(settings, names, FOR_MANY_CLASSES)
        if settings.get("classes_count"):
            changes["classes_count"] = count
        order = settings.get("class_names")
        if order is not None:
            changes["class_names"] = tuple(range(count))
        stated = settings.get("class_weights")
        if stated is not None and not isinstance(stated, dict):
            if order is None:
                order = matching_order("class_weights", stated, classes.own, classes.run)
            weights = classes.by_label(dict(zip(order, stated, strict=True)))
            changes["class_weights"] = tuple(weights.get(place, 1.0) for place in range(count))
        return changes

    def check_many_classes(self, count: int) -> None:
        if self.settings.get("scale_pos_weight") is not None:
            raise SetupError(
                f"scale_pos_weight is for two classes, and the run has {count}. Give "
                "class_weights instead, by class."
            )
        super().check_many_classes(count)

    # Columns

    def columns_fitted_on(self, available: Sequence[Hashable] = ()) -> list[Hashable] | None:
        """Allow for the names that it makes up, which are the positions as text."""
        names = getattr(self.estimator, "feature_names_", None)
        if names is None or list(names) == [str(position) for position in range(len(names))]:
            return None
        return list(names)

    def monotone_constraints(self, signs: list[int]) -> str:
        return signs_as_text(signs)

    def fitted_categories(self) -> list[int]:
        return list(self.estimator.get_cat_feature_indices())

    def fitted_texts(self) -> list[int]:
        return [*self.fitted_categories(), *self.estimator.get_text_feature_indices()]

    # Early stopping

    def validation_arguments(self, validation: Validation) -> dict[str, Any]:
        return {"eval_set": (validation.rows, validation.answers)}

    def rounds_taken(self) -> int:
        return int(self.estimator.tree_count_)

    def _stops_early(self, settings: dict[str, Any]) -> bool:
        return any(map(settings.get, self.stopping_settings)) and not settings.get("eval_fraction")

    def _stopping_off(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Only this one fails without validation rows, and CatBoost takes no None for the rest."""
        return {"use_best_model": False}
