"""A party's views: the two small models that it refits to the bought labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.tree import ExtraTreeClassifier

from flower_cl.core.arrays import Floats, Ints, count_of
from flower_cl.data.labels import Label
from flower_cl.storage.estimators import dump_estimator, restore_estimator
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest

View: TypeAlias = Literal["trees", "linear"]
FOLDS = 5
TREES_PER_FOLD = 10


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
    def fit(
        cls, rows: Sequence[Floats], codes: Ints, folds: Ints, classes: list[Label], seed: int
    ) -> Self:
        """Fit to the labeled rows, each with its class's position and its fold.

        ``rows`` has them once for each fold's models, since those may see different columns.
        """
        models: dict[View, list[list[Any]]] = {"trees": [], "linear": []}
        for fold in range(FOLDS):
            kept = folds != fold
            trees, linear = _fit_both(rows[fold][kept], codes[kept], seed + fold)
            models["trees"].append(trees)
            models["linear"].append(linear)
        return cls(classes, models)

    def out_of_fold(self, view: View, rows: Floats, folds: Ints) -> Floats:
        """Predict each pool row with the models that never saw its fold."""
        predictions = np.empty((count_of(rows), len(self.classes)), np.float32)
        for fold, models in enumerate(self.models[view]):
            left_out = folds == fold
            predictions[left_out] = self._mean(models, rows[left_out])
        return predictions

    def predict(self, view: View, rows: Floats) -> Floats:
        """Predict rows outside the pool, as the mean of all folds' models."""
        voters = [model for models in self.models[view] for model in models]
        return self._mean(voters, rows)

    def dump(self) -> Files:
        """Save the classes and every model."""
        return {
            "views.json": to_json({"classes": self.classes}),
            **nest("all", dump_estimator(self.models)),
        }

    @classmethod
    def restore(cls, files: Files) -> Self:
        """Open a dump."""
        classes = from_json(files["views.json"])["classes"]
        return cls(classes, restore_estimator(unnest("all", files)))

    def _mean(self, models: list[Any], rows: Floats) -> Floats:
        shape = (count_of(rows), len(self.classes))
        if not models or shape[0] == 0:
            return np.full(shape, 1 / len(self.classes), np.float32)
        total = np.zeros(shape)
        for model in models:
            if isinstance(model, ExtraTreeClassifier):
                probabilities = model.predict_proba(rows, check_input=False)
            else:
                probabilities = model.predict_proba(rows)
            total[:, model.classes_] += probabilities
        return (total / len(models)).astype(np.float32)


def _fit_both(rows: Floats, codes: Ints, seed: int) -> tuple[list[Any], list[Any]]:
    """Fit the trees and the logistic model of one fold. With one class there are none."""
    n_classes = len(np.unique(codes))
    if n_classes < 2:
        return [], []
    # Leaving a fold out tilts the class shares against it. Even shares undo that.
    weights = len(codes) / np.bincount(codes)[codes] / n_classes
    rng = np.random.RandomState(seed)
    # Bare trees, unchecked, cost a fraction of what a forest of so few rows would.
    is_sparse = sparse.issparse(rows)  # a tree must first turn those into columns
    with config_context(skip_parameter_validation=True):
        trees = [
            ExtraTreeClassifier(random_state=rng).fit(rows, codes, weights, check_input=is_sparse)
            for _ in range(TREES_PER_FOLD)
        ]
    linear = LogisticRegression(max_iter=1000).fit(rows, codes, sample_weight=weights)
    return trees, [linear]
