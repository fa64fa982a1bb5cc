"""The adapter for scikit-learn's histogram gradient boosting."""

from typing import Any

from flower_cl.learners.boosters.base import Booster, Validation


class HistogramBoosting(Booster):
    """``HistGradientBoostingClassifier`` and ``HistGradientBoostingRegressor``."""

    module = "sklearn.ensemble._hist_gradient_boosting"
    category_setting = "categorical_features"
    column_settings = ("monotonic_cst", "interaction_cst")
    validation_keywords = ("X_val", "y_val", "sample_weight_val")
    length_settings = ("max_iter",)
    most_categories = 255
    encodes_categories = True
    holds_out_rows = True

    def validation_arguments(self, validation: Validation) -> dict[str, Any]:
        return dict(zip(self.validation_keywords, validation, strict=True))

    def rounds_taken(self) -> int:
        return int(self.estimator.n_iter_)

    def _stops_early(self, settings: dict[str, Any]) -> bool:
        return settings["early_stopping"] is True and settings["validation_fraction"] is not None

    def _stopping_off(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {"early_stopping": False}
