"""Many steps as one ``partial_fit``, for the estimators that learn as much from that.

scikit-learn's walk through their rows by themselves, and most of a small call goes on checking its
input. Another model may make one update a call, however many rows it is given.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flower_cl.learners.fitting.parts import parts_of

WALKERS = {"BaseSGD", "BaseMultilayerPerceptron"}
COUNTERS = {"GaussianNB", "_BaseDiscreteNB"}
WRAPPERS = {"OneVsRestClassifier", "OneVsOneClassifier"}
LARGEST_AUTOMATIC_BATCH = 200


def takes_many_steps(fitted: Any) -> bool:
    """Whether one long call stands for many short ones."""
    kinds = WALKERS | COUNTERS | WRAPPERS
    return all(_ancestors(part) & kinds for part in parts_of(fitted).values())


def only_counts(fitted: Any) -> bool:
    """Whether the order of its rows is nothing to it, so that a weight can stand for repeats."""
    return bool(_ancestors(fitted) & COUNTERS)


@contextmanager
def updating_each_step(fitted: Any, examples: int, steps: int) -> Iterator[None]:
    """An MLP would make fewer updates than the steps, and part the copies of a soft target."""
    if steps == 1 or "BaseMultilayerPerceptron" not in _ancestors(fitted):
        yield
        return
    stated = {"batch_size": fitted.batch_size, "shuffle": fitted.shuffle}
    fitted.shuffle = False  # the steps' rows were drawn at random already
    if fitted.batch_size == "auto":
        fitted.batch_size = min(math.ceil(examples / steps), LARGEST_AUTOMATIC_BATCH)
    try:
        yield
    finally:
        vars(fitted).update(stated)


def _ancestors(estimator: Any) -> set[str]:
    kinds = type(estimator).__mro__
    return {kind.__name__ for kind in kinds if kind.__module__.startswith("sklearn.")}
