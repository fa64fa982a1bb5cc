"""The adapter for XGBoost."""

import itertools
import json
import math
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import PlainRows
from flower_cl.data.tables.reader import Cells
from flower_cl.errors import require
from flower_cl.learners.boosters.base import (
    Booster,
    Validation,
    signs_as_text,
    with_metrics_replaced,
)
from flower_cl.learners.introspection import FitClasses, change, is_fitted
from flower_cl.storage.estimators import RECORD, explaining_failure, record_of
from flower_cl.storage.files import Files, to_json

MODEL_FILE = "estimator.ubj"
FOR_MANY_CLASSES = {"logloss": "mlogloss", "error": "merror"}
FOR_TWO_CLASSES = {"mlogloss": "logloss", "merror": "error"}


class XGBoost(Booster):
    """``XGBClassifier``, ``XGBRegressor`` and their forests."""

    module = "xgboost"
    thread_settings = ("n_jobs", "nthread")
    needs_numbered_classes = True
    category_setting = "feature_types"
    column_settings = (
        "monotone_constraints",
        "interaction_constraints",
        "feature_weights",
        "enable_categorical",
    )
    validation_keywords = ("eval_set", "sample_weight_eval_set")
    row_keywords = ("base_margin", "group", "qid")

    def class_changes(self, classes: FitClasses) -> dict[str, Any]:
        settings = self.settings
        count = len(classes.fit)
        is_multi = str(settings.get("objective")).startswith("multi:")
        metrics = FOR_MANY_CLASSES if is_multi or count > 2 else FOR_TWO_CLASSES
        changes = with_metrics_replaced(settings, ["eval_metric"], metrics)
        if is_multi:
            changes["num_class"] = count  # it counts them itself only when there are more than two
        elif "num_class" in settings:
            changes["num_class"] = None
        if count > 2 and settings.get("scale_pos_weight") is not None:
            changes["scale_pos_weight"] = None  # it would be ignored, with a warning at each fit
        outputs = count if is_multi or count > 2 else 1
        intercepts = settings.get("base_score")
        if isinstance(intercepts, list) and len(intercepts) != outputs:
            changes["base_score"] = None  # a model from a file has those of its own classes
        return changes

    def monotone_constraints(self, signs: list[int]) -> str:
        return signs_as_text(signs)

    def interaction_constraints(self, groups: list[list[int]]) -> str:
        return json.dumps(groups)

    # Survival

    def survival_answers(self, labels: NDArray[Any]) -> NDArray[Any]:
        """The times, which are negative where they are censored. So none may be 0."""
        times = np.maximum(labels["time"], labels["time"].max() * 1e-9)
        return np.asarray(np.where(labels["event"], times, -times))

    def fit(self, rows: PlainRows, answers: NDArray[Any], arguments: dict[str, Any]) -> None:
        """Fit it. An AFT model needs bounds for each time, which only ``xgboost.train`` takes."""
        estimator = self.estimator
        if estimator.objective != "survival:aft":
            super().fit(rows, answers, arguments)
            return
        import xgboost

        def matrix(inputs: PlainRows, times: NDArray[Any], weights: Any) -> Any:
            reading = ("missing", "enable_categorical", "feature_types", "feature_weights")
            return xgboost.DMatrix(
                inputs,
                weight=weights,
                label_lower_bound=np.abs(times),
                label_upper_bound=np.where(times > 0, times, np.inf),
                nthread=estimator.n_jobs,
                **{name: getattr(estimator, name, None) for name in reading},
            )

        weights = arguments.get("sample_weight_eval_set", [None])[0]
        held_out = [matrix(x, times, weights) for x, times in arguments.get("eval_set", ())]
        trained = xgboost.train(
            estimator.get_xgb_params(),
            matrix(rows, answers, arguments.get("sample_weight")),
            estimator.get_num_boosting_rounds(),
            evals=[(one, "validation") for one in held_out],
            early_stopping_rounds=estimator.early_stopping_rounds,
            verbose_eval=arguments.get("verbose", False),
            callbacks=estimator.callbacks,
        )
        estimator.load_model(trained.save_raw("ubj"))

    # Categorical columns

    def declare_categories(self, positions: list[int], arguments: dict[str, Any]) -> None:
        """Have it go by the columns' types."""
        change(self.estimator, {"enable_categorical": True, self.category_setting: None})

    def fitted_categories(self) -> list[int]:
        return _categorical(self.estimator.get_booster().feature_types or ())

    def fitted_levels(self, columns: list[Cells], flags: Collection[int]) -> dict[int, list[Any]]:
        """Read them from the saved booster. Before version 3.1 it kept none."""
        positions = self.fitted_categories()
        if not positions:
            return {}
        document = json.loads(self.estimator.get_booster().save_raw("json"))
        booster = document["learner"]["gradient_booster"]
        saved = booster.get("gbtree", booster)["model"].get("cats", {}).get("enc")
        if not saved:
            return {}
        levels = {position: _decoded(saved[position], columns[position]) for position in positions}
        return {position: values for position, values in levels.items() if values is not None}

    def keep_categories(self, fresh: Any) -> None:
        if self.fitted_categories():
            change(fresh, {self.category_setting: self.estimator.get_booster().feature_types})

    def _category_positions(self, key: str, stated: Any, names: Sequence[Hashable]) -> list[int]:
        return _categorical(stated)

    # Early stopping

    def validation_arguments(self, validation: Validation) -> dict[str, Any]:
        arguments = {"eval_set": [(validation.rows, validation.answers)], "verbose": False}
        if validation.weights is not None:
            arguments["sample_weight_eval_set"] = [validation.weights]
        return arguments

    def rounds_taken(self) -> int | None:
        best = getattr(self.estimator, "best_iteration", None)
        return None if best is None else int(best) + 1

    # Copying and saving

    def reset_clone(self) -> None:
        """Reset each ``EarlyStopping``, whose remembered best score no later fit might beat."""
        for callback in self.settings.get("callbacks") or ():
            if hasattr(callback, "stopping_history"):
                callback.stopping_history = {}
                callback.best_scores = {}
                callback.current_rounds = 0

    def prepare_refit(self, fresh: Any) -> None:
        """Have the copy run for as long as the owner's fit, whose validation rows aren't here."""
        if self.estimator.early_stopping_rounds and is_fitted(self.estimator):
            XGBoost(fresh).stop_after(self.rounds_taken(), {})

    def dump(self) -> Files:
        """Save the booster in XGBoost's own format, which its later versions read.

        That format can't hold a user's subclass or objective function, so those are pickled.
        """
        fitted = self.estimator
        if type(fitted).__module__.partition(".")[0] != self.module or callable(fitted.objective):
            return super().dump()
        settings = {name: value for name, value in fitted.get_params().items() if _is_json(value)}
        return {
            RECORD: to_json(record_of(fitted) | {"settings": settings}),
            MODEL_FILE: bytes(fitted.get_booster().save_raw("ubj")),
        }

    @classmethod
    def restore(cls, record: dict[str, Any], files: Files) -> Any:
        if "settings" not in record:
            return None
        require("xgboost", "This model", "xgboost")
        content = files[MODEL_FILE]
        with explaining_failure(record):
            import xgboost

            settings = record["settings"]
            if isinstance(settings.get("monotone_constraints"), list):
                settings["monotone_constraints"] = tuple(settings["monotone_constraints"])
            estimator = getattr(xgboost, record["class"])(**settings)
            estimator.load_model(bytearray(content))
        return estimator


def _categorical(feature_types: Sequence[str]) -> list[int]:
    return [position for position, kind in enumerate(feature_types) if kind == "c"]


def _decoded(saved: dict[str, Any], cells: Cells) -> list[Any] | None:
    """One column's categories from a saved booster, or None if they can't be recovered."""
    if "offsets" not in saved:
        return list(saved["values"])
    text = bytes(value % 256 for value in saved["values"])
    if text.isascii():
        return [text[start:stop].decode() for start, stop in itertools.pairwise(saved["offsets"])]
    # XGBoost counts characters as bytes, and so cuts other text short. The pool's values may fit.
    guess = [str(value) for value in cells.astype("category").cat.categories]
    offsets = [0, *itertools.accumulate(map(len, guess))]
    fits = offsets == saved["offsets"] and "".join(guess).encode().startswith(text)
    return guess if fits else None


def _is_json(value: object) -> bool:
    """Whether strict JSON can hold a setting."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, list | tuple):
        return all(map(_is_json, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_json(item) for key, item in value.items())
    return isinstance(value, str | int)
