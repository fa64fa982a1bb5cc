"""``check_learner``, which tests a model against the contract that every learner must meet."""

from collections.abc import Callable
from typing import Any

import numpy as np

from flower_cl.core.arrays import Floats
from flower_cl.core.seeds import repeatable, stream
from flower_cl.data.labels import Label
from flower_cl.data.records import observations_of, records_of
from flower_cl.errors import SetupError, listing
from flower_cl.learners.base import can_step
from flower_cl.learners.model import Model
from flower_cl.tasks import TASKS, Task, TaskName
from flower_cl.tasks.base import Labels
from flower_cl.tasks.survival import FEWEST_TIMES, concordance

ENOUGH_RIGHT = 0.8


def check_learner(
    model: Any,
    *,
    n_features: int = 8,
    n_classes: int = 3,
    regression: bool = False,
    task: TaskName | None = None,
) -> None:
    """Try a model as a party would use it, and raise ``AssertionError`` where it falls short.

    ``model`` is anything that ``Party`` takes. Give the sizes that a net was built for. In a
    ``task`` with several labels, several numbers or survival, ``n_classes`` counts those or the
    times.

    >>> from sklearn.svm import LinearSVC
    >>> check_learner(LinearSVC())
    >>> check_learner(LinearSVC(), task="multi-label")
    """
    name = task or ("regression" if regression else "classification")
    if name not in TRIALS:
        raise SetupError(f"task must be one of {listing(TRIALS)}, not {name!r}.")
    trial = TRIALS[name](model, name, n_features, n_classes)
    checks = [
        trial.learns_an_easy_task,
        trial.predicts_each_row_alone,
        trial.repeats_under_one_seed,
        trial.carries_on_after_dump_and_restore,
        trial.leaves_its_input_unchanged,
    ]
    for check in [*checks, *trial.checks_of_its_task()]:
        promise = check.__name__.replace("_", " ")
        try:
            kept = check()
        except Exception as error:
            raise AssertionError(f"Checking that it {promise} raised {error!r}") from error
        if not kept:
            raise AssertionError(f"The model breaks the contract that it {promise}.")


class _Trial:
    """The checks, on easy rows in which each class has its own non-zero columns."""

    def __init__(self, source: Any, name: str, n_features: int, n_classes: int) -> None:
        self.source = source
        self.task = Task(self.classes(name, n_classes), seed=0, name=name)
        self.codes = np.arange(40 * n_classes) % n_classes
        own_column = np.arange(n_features) % n_classes == self.codes[:, None]
        noise = stream("contract").uniform(1, 1.5, own_column.shape)
        self.rows = (own_column * noise).astype(np.float32)

    def classes(self, name: str, count: int) -> tuple[Label, ...]:
        return tuple(range(count)) if TASKS[name].has_classes else ()

    def labels(self) -> Labels:
        return self.codes

    def soft_targets(self) -> Floats:
        return 0.7 * self.task.kind.targets(self.labels()) + 0.3 / self.task.outputs

    def checks_of_its_task(self) -> list[Callable[[], bool]]:
        return [self.copes_with_missing_classes] if self.task.kind.has_classes else []

    def trained(self, among: Any = slice(None)) -> Model:
        with repeatable(0):
            model = Model.build(self.source, self.task, self.rows)
            return model.learn(
                self.rows[among], self.task.kind.training_targets(self.labels()[among])
            )

    def trained_further(self, model: Model) -> Floats:
        soft = self.soft_targets()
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


class _ColumnsTrial(_Trial):
    """Each column is 1 in the rows of one class, and 0 in the others."""

    def classes(self, name: str, count: int) -> tuple[Label, ...]:
        return tuple(map(str, range(count)))

    def labels(self) -> Labels:
        return records_of({str(x): self.codes == x for x in range(self.task.outputs)})

    def checks_of_its_task(self) -> list[Callable[[], bool]]:
        return [self.passes_over_missing_labels, self.gives_nan_for_a_column_with_no_label]

    def learns_an_easy_task(self) -> bool:
        return self._is_right(self.trained())

    def passes_over_missing_labels(self) -> bool:
        targets = self.task.kind.targets(self.labels())
        targets[stream("contract", "gaps").random(targets.shape) < 0.6] = np.nan
        return self._is_right(self._trained_on(targets))

    def gives_nan_for_a_column_with_no_label(self) -> bool:
        targets = self.task.kind.targets(self.labels())
        targets[:, -1] = np.nan
        is_nan = np.isnan(self._trained_on(targets).outputs(self.rows))
        return np.array_equal(is_nan, np.isnan(targets))

    def _trained_on(self, targets: Floats) -> Model:
        with repeatable(0):
            return Model.build(self.source, self.task, self.rows).learn(self.rows, targets)

    def _is_right(self, model: Model) -> bool:
        is_near = np.abs(model.outputs(self.rows) - model.targets(self.labels())) < 0.5
        return bool(is_near.all(axis=1).mean() > ENOUGH_RIGHT)


class _SurvivalTrial(_Trial):
    """The rows of each class end at about one of the times, and every fifth is censored."""

    def classes(self, name: str, count: int) -> tuple[Label, ...]:
        if count < FEWEST_TIMES:
            raise SetupError(f"In survival, n_classes counts the times: at least {FEWEST_TIMES}.")
        return tuple(float(time) for time in range(1, count + 1))

    def labels(self) -> Labels:
        rng = stream("contract", "times")
        times = self.codes + rng.uniform(0.5, 1.1, len(self.codes))
        return observations_of(rng.random(len(times)) > 0.2, times)

    def soft_targets(self) -> Floats:
        hazards = np.outer(1 / (1 + self.codes), np.array(self.task.classes, float))
        return np.asarray(np.exp(-hazards), np.float32)

    def checks_of_its_task(self) -> list[Callable[[], bool]]:
        return [self.learns_from_curves]

    def learns_an_easy_task(self) -> bool:
        return self._ranks_the_classes(self.trained())

    def learns_from_curves(self) -> bool:
        with repeatable(0):
            model = Model.build(self.source, self.task, self.rows)
            return self._ranks_the_classes(model.learn(self.rows, self.soft_targets()))

    def _ranks_the_classes(self, model: Model) -> bool:
        ends = observations_of(self.codes >= 0, self.codes + 1)
        return concordance(ends, model.predict(self.rows)) > ENOUGH_RIGHT


TRIALS: dict[str, type[_Trial]] = {
    "classification": _Trial,
    "regression": _Trial,
    "multi-label": _ColumnsTrial,
    "multi-output": _ColumnsTrial,
    "survival": _SurvivalTrial,
}
