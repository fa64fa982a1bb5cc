"""The parties' side of ``FedAvg``, for scikit-learn's ``LogisticRegression``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from flwr.app import ArrayRecord
from sklearn.base import clone
from sklearn.utils.class_weight import compute_sample_weight

from flower_cl.core.arrays import take
from flower_cl.data.holdings import weights_of
from flower_cl.learners.model import Model
from flower_cl.runtime.comparison.estimators import Template
from flower_cl.runtime.comparison.global_model import Member
from flower_cl.runtime.comparison.pooling import NotApplicable, Pooling

ROUNDS = 300
ITERATIONS = 1
"""Of a party's own solver, in a round. With more, parties with skewed classes drift apart."""


class GlobalLogistic:
    """Coefficients that each party improves a little in each round, with its own settings."""

    strategy = "FedAvg"

    def __init__(self, members: Sequence[Member], pooling: Pooling) -> None:
        self.rounds = ROUNDS
        self._template = Template(members, pooling)
        everyones = np.concatenate([self._template.answers(member) for member in members])
        self._estimators = []
        self._examples = []
        for member in members:
            estimator = clone(self._template.settings_of(member))
            if estimator.solver == "liblinear":
                raise NotApplicable("the solver liblinear can't start from FedAvg's coefficients")
            self._examples.append(self._examples_of(member, estimator.class_weight, everyones))
            # A party has only its share of the rows, so it takes that share of the penalty.
            strength = estimator.C * len(everyones) / len(member.train.labels)
            estimator.set_params(C=strength, class_weight=None)
            self._estimators.append(estimator.set_params(warm_start=True, max_iter=ITERATIONS))

    def initial(self) -> ArrayRecord:
        """Coefficients of zero."""
        fitted = self._template.estimator
        return ArrayRecord([np.zeros_like(fitted.coef_), np.zeros_like(fitted.intercept_)])

    def train(self, place: int, arrays: ArrayRecord, server_round: int) -> ArrayRecord:
        """Run the party's solver from the global coefficients."""
        estimator = self._estimators[place]
        estimator.coef_, estimator.intercept_ = arrays.to_numpy_ndarrays()
        estimator.fit(*self._examples[place])
        return ArrayRecord([estimator.coef_, estimator.intercept_])

    def model(self, arrays: ArrayRecord) -> Model:
        """A model with these coefficients."""
        model, estimator = self._template.copy()
        estimator.coef_, estimator.intercept_ = arrays.to_numpy_ndarrays()
        return model

    def _examples_of(self, member: Member, class_weight: Any, everyones: Any) -> tuple[Any, ...]:
        """A party's rows, answers and weights. A class that it lacks gets a row of no weight."""
        answers = self._template.answers(member)
        by_class = np.ones(everyones.max() + 1)
        by_class[everyones] = compute_sample_weight(class_weight, everyones)
        lacked = np.setdiff1d(everyones, answers)
        positions = np.concatenate([np.arange(len(answers)), np.zeros_like(lacked)])
        weights = weights_of(member.train) * by_class[answers]
        return (
            take(self._template.inputs(member), positions),
            np.concatenate([answers, lacked]),
            np.concatenate([weights, np.zeros(len(lacked))]),
        )
