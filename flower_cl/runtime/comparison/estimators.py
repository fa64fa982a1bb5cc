"""What the parties must agree on before they train one estimator together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flower_cl.data.labels import encode
from flower_cl.data.tables.plain import cast
from flower_cl.learners.model import Model
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.runtime.comparison.global_model import Member
from flower_cl.runtime.comparison.pooling import NotApplicable, Pooling


class Template:
    """The form of a global estimator: its columns' types, its classes and its settings.

    They are taken from a fit to the pooled rows, so they hold for a party that lacks a class or a
    category. The coefficients or trees of that fit are not used.
    """

    def __init__(self, members: Sequence[Member], pooling: Pooling) -> None:
        self._pooling = pooling
        self._model = pooling.fitted(members[0].party)
        self._learner = _learner_of(self._model)
        self.estimator = self._learner.fitted
        if self.estimator is None:
            raise NotApplicable("the train rows have only one class")

    def settings_of(self, member: Member) -> Any:
        """The member's own estimator, with its settings adapted to everyone's classes."""
        return _learner_of(self._pooling.fitted(member.party)).fitted

    def inputs(self, member: Member) -> Any:
        """The member's train rows, as the estimator takes them."""
        rows = member.inputs(self._model)
        if isinstance(rows, np.ndarray):
            rows = rows.reshape(len(rows), -1)
        return cast(rows, self._learner.casts)

    def answers(self, member: Member) -> NDArray[Any]:
        """The member's labels as the estimator numbers them or, in regression, its numbers."""
        task = self._model.task
        if not task.kind.has_classes:
            return self._model.targets(member.train.labels)[:, 0]
        return np.searchsorted(self._learner.known, encode(member.train.labels, task.classes))

    def copy(self) -> tuple[Model, Any]:
        """A new model of this form, and the estimator in it, to put the global model into."""
        model = Model.restore(self._model.dump())
        return model, _learner_of(model).fitted


def _learner_of(model: Model) -> EstimatorLearner:
    assert isinstance(model.learner, EstimatorLearner)
    return model.learner
