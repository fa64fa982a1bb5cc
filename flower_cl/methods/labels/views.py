"""The two models that each party refits to the bought labels, in LabelSharing."""

from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from sklearn import config_context
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeClassifier

from flower_cl.base.arrays import Floats, Ints, Rows, take
from flower_cl.data.features import SAMPLE_ROWS, Features
from flower_cl.data.labels import Label
from flower_cl.storage.estimators import dump_estimator, restore_estimator
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest

View: TypeAlias = Literal["trees", "linear"]
FOLDS = 5
TREES_PER_FOLD = 10


@dataclass(frozen=True)
class Scaled:
    """A party's columns as standardised numbers, whether they came as a table or an array."""

    features: Features
    scaler: Any

    @classmethod
    def learn(cls, pool: Rows, columns: Any) -> Self:
        features = Features.learn(pool, columns=columns, encode=True)
        if features.encoder:
            return cls(features, None)
        sample = np.asarray(features(take(pool, slice(None, None, -(-len(pool) // SAMPLE_ROWS)))))
        scaler = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
        return cls(features, scaler.fit(sample.reshape(len(sample), -1)))

    def encode(self, matched: Rows) -> Floats:
        values = np.asarray(self.features.encode(matched)).reshape(len(matched), -1)
        scaled = self.scaler.transform(values) if self.scaler else values
        return np.ascontiguousarray(scaled, np.float32)

    def dump(self) -> Files:
        return self.features.dump() | (dump_estimator(self.scaler) if self.scaler else {})

    @classmethod
    def restore(cls, files: Files) -> Self:
        return cls(Features.restore(files), restore_estimator(files))


@dataclass(frozen=True)
class Views:
    """Extra-trees and a logistic model, each fitted once without each fold of the pool.

    A pool row is predicted by the models that left its fold out, so no shared prediction has
    seen its row's label. Folds are fixed before any label is known, so that even the choice of
    training rows can't depend on it.
    """

    classes: list[Label]
    models: dict[View, list[list[Any]]]

    @classmethod
    def fit(cls, rows: Floats, codes: Ints, folds: Ints, classes: list[Label], seed: int) -> Self:
        models: dict[View, list[list[Any]]] = {"trees": [], "linear": []}
        for fold in range(FOLDS):
            x, y, rng = (
                rows[folds != fold],
                codes[folds != fold],
                np.random.RandomState(seed + fold),
            )
            trees, linear = [], []
            if len(np.unique(y)) > 1:
                # Leaving a fold out tilts the class shares against it. Even shares undo that.
                weights = len(y) / np.bincount(y)[y] / len(np.unique(y))
                # Bare trees, unchecked, cost a fraction of what a forest of so few rows would.
                with config_context(skip_parameter_validation=True):
                    blank = (ExtraTreeClassifier(random_state=rng) for _ in range(TREES_PER_FOLD))
                    trees = [tree.fit(x, y, weights, check_input=False) for tree in blank]
                linear = [LogisticRegression(max_iter=1000).fit(x, y, sample_weight=weights)]
            models["trees"].append(trees)
            models["linear"].append(linear)
        return cls(classes, models)

    def out_of_fold(self, view: View, rows: Floats, folds: Ints) -> Floats:
        predictions = np.empty((len(rows), len(self.classes)), np.float32)
        for fold, models in enumerate(self.models[view]):
            predictions[folds == fold] = self._mean(models, rows[folds == fold])
        return predictions

    def predict(self, view: View, rows: Floats) -> Floats:
        """For rows outside the pool, all folds' models vote."""
        return self._mean([model for models in self.models[view] for model in models], rows)

    def dump(self) -> Files:
        return {
            "views.json": to_json({"classes": self.classes}),
            **nest("all", dump_estimator(self.models)),
        }

    @classmethod
    def restore(cls, files: Files) -> Self:
        return cls(
            from_json(files["views.json"])["classes"], restore_estimator(unnest("all", files))
        )

    def _mean(self, models: list[Any], rows: Floats) -> Floats:
        if not (models and len(rows)):
            return np.full((len(rows), len(self.classes)), 1 / len(self.classes), np.float32)
        total = np.zeros((len(rows), len(self.classes)))
        for model in models:
            unchecked = {"check_input": False} if isinstance(model, ExtraTreeClassifier) else {}
            total[:, model.classes_] += model.predict_proba(rows, **unchecked)
        return (total / len(models)).astype(np.float32)
