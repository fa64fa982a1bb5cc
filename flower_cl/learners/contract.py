"""``check_learner``, which tests a model against the contract that every learner must meet."""

from typing import Any

import numpy as np

from flower_cl.core.arrays import Floats
from flower_cl.core.seeds import repeatable, stream
from flower_cl.learners.base import can_step
from flower_cl.learners.model import Model
from flower_cl.tasks import Task

ENOUGH_RIGHT = 0.8


def check_learner(
    model: Any, *, n_features: int = 8, n_classes: int = 3, regression: bool = False
) -> None:
    """Try a model as a party would use it, and raise ``AssertionError`` where it falls short.

    ``model`` is anything that ``Party`` takes. Give the sizes that a net was built for.

    >>> from sklearn.svm import LinearSVC
    >>> check_learner(LinearSVC())
    """
    task = Task(() if regression else tuple(range(n_classes)), seed=0)
    trial = _Trial(model, task, n_features, n_classes)
    checks = [
        trial.learns_an_easy_task,
        trial.predicts_each_row_alone,
        trial.repeats_under_one_seed,
        trial.carries_on_after_dump_and_restore,
        trial.leaves_its_input_unchanged,
    ]
    if task.kind.has_classes:
        checks.append(trial.copes_with_missing_classes)
    for check in checks:
        promise = check.__name__.replace("_", " ")
        try:
            kept = check()
        except Exception as error:
            raise AssertionError(f"Checking that it {promise} raised {error!r}") from error
        if not kept:
            raise AssertionError(f"The model breaks the contract that it {promise}.")


class _Trial:
    """The checks, on easy rows in which each class has its own non-zero columns."""

    def __init__(self, source: Any, task: Task, n_features: int, n_classes: int) -> None:
        self.source = source
        self.task = task
        self.codes = np.arange(40 * n_classes) % n_classes
        own_column = np.arange(n_features) % n_classes == self.codes[:, None]
        noise = stream("contract").uniform(1, 1.5, own_column.shape)
        self.rows = (own_column * noise).astype(np.float32)

    def trained(self, among: Any = slice(None)) -> Model:
        with repeatable(0):
            model = Model.build(self.source, self.task, self.rows)
            return model.learn(self.rows[among], model.targets(self.codes[among]))

    def trained_further(self, model: Model) -> Floats:
        soft = 0.7 * model.targets(self.codes) + 0.3 / self.task.outputs
        weights = np.linspace(0.5, 1, len(soft), dtype=np.float32)
        with repeatable(1):
            if can_step(model.learner):
                model.learner.step(self.rows, soft, weights, pace=0.5)
            else:
                model.learn(self.rows, soft, weights)
            return model.outputs(self.rows)

    def learns_an_easy_task(self) -> bool:
        predicted = self.trained().predict(self.rows)
        return bool(np.mean(np.abs(predicted - self.codes) < 0.5) > ENOUGH_RIGHT)

    def predicts_each_row_alone(self) -> bool:
        model = self.trained()
        in_a_batch = model.outputs(self.rows)[5]
        alone = model.outputs(self.rows[5:6])
        return np.allclose(in_a_batch, alone, atol=1e-4)

    def repeats_under_one_seed(self) -> bool:
        first = self.trained_further(self.trained())
        second = self.trained_further(self.trained())
        return np.array_equal(first, second)

    def carries_on_after_dump_and_restore(self) -> bool:
        model = self.trained()
        twin = Model.restore(model.dump(), self.source)
        if not np.array_equal(model.outputs(self.rows), twin.outputs(self.rows)):
            return False
        return np.array_equal(self.trained_further(model), self.trained_further(twin))

    def leaves_its_input_unchanged(self) -> bool:
        before = self.rows.copy()
        self.trained_further(self.trained())
        return np.array_equal(before, self.rows)

    def copes_with_missing_classes(self) -> bool:
        last = self.task.outputs - 1
        for classes in ([0, last], [last]):
            held = np.isin(self.codes, classes)
            predicted = self.trained(held).predict(self.rows[held])
            if np.mean(predicted == self.codes[held]) <= ENOUGH_RIGHT:
                return False
        return True
