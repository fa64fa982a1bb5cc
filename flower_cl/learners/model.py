"""A learner with its preprocessing and classes: what a party trains, and takes home."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.base.arrays import Floats, Rows, are_probabilities, one_hot, take
from flower_cl.base.importing import extend_path
from flower_cl.base.seeds import repeatable
from flower_cl.data.features import Features
from flower_cl.data.labels import Label, as_array, as_label, encode
from flower_cl.data.tables.columns import select
from flower_cl.errors import SetupError
from flower_cl.learners.adapters import as_learner, instantiate, needs_sizes, prepares_its_rows
from flower_cl.learners.base import Learner, Task
from flower_cl.learners.blueprint import Blueprint
from flower_cl.learners.estimator import EstimatorLearner
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest

CHUNK_ROWS = 20_000


class Model:
    """A party's trained model. It takes rows as the user has them, and answers in their labels."""

    def __init__(self, learner: Learner, features: Features, task: Task, source: Any) -> None:
        self.learner, self.features, self.task = learner, features, task
        self._blueprint = source if isinstance(source, Blueprint) else None

    @classmethod
    def build(
        cls,
        source: Any,
        task: Task,
        pool: Rows,
        own: Rows | None = None,
        columns: Sequence[Hashable] | None = None,
        prepare: bool | None = None,
    ) -> Self:
        """An untrained model, tried on a few rows. ``prepare`` says whether to encode tables."""
        made = None if needs_sizes(source) else instantiate(source, task.seed)
        prepare = not prepares_its_rows(made) if prepare is None else prepare
        features = Features.learn(pool, own, columns, encode=prepare)
        if made is None:
            made = instantiate(source, task.seed, **_sizes(features, task))
        learner = as_learner(made)
        with repeatable(task.seed):
            learner.setup(task)
            if hasattr(learner, "check"):
                learner.check(features(take(pool, slice(2))))
        return cls(learner, features, task, source)

    @classmethod
    def adopt(
        cls, fitted: Any, pool: Rows, columns: Sequence[Hashable] | None, source: Any
    ) -> Self:
        """An estimator that its owner fitted, given the columns that it was fitted on."""
        features = Features.learn(pool, columns=columns)
        names = getattr(fitted, "feature_names_in_", None)
        if names is not None and features.schema:
            select(pd.DataFrame(columns=list(features.schema)), names, "The party's data")
            features = Features.learn(pool, columns=names.tolist())
        task = Task(tuple(as_label(label) for label in fitted.classes_), seed=0)
        return cls(EstimatorLearner.adopt(fitted, task), features, task, source)

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in the order of ``predict_proba``'s columns."""
        return as_array(self.task.classes)

    def predict(self, rows: Any) -> NDArray[Any]:
        """The most likely label of each row or, in regression, its number."""
        outputs = self.outputs(rows)
        return outputs[:, 0] if self.task.regression else self.classes_[outputs.argmax(axis=1)]

    def predict_proba(self, rows: Any) -> Floats:
        if self.task.regression:
            raise SetupError("A regression model has no probabilities. Call predict.")
        return self.outputs(rows)

    def outputs(self, rows: Any) -> Floats:
        """The learner's answers, checked. Chunks bound the memory that encoding takes."""
        rows = self.features.match(rows)
        outputs = np.empty((len(rows), self.task.outputs), np.float32)
        for start in range(0, len(rows), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            answers = np.asarray(self.learner.predict(self.features.encode(take(rows, chunk))))
            if answers.shape != (wanted := outputs[chunk].shape):
                raise SetupError(
                    f"The model's predictions have shape {answers.shape}, not {wanted}."
                )
            outputs[chunk] = answers
        if not np.isfinite(outputs).all():
            raise SetupError("The model predicted NaN or infinity. Has its training diverged?")
        if not (self.task.regression or are_probabilities(outputs)):
            raise SetupError("The model's predictions are not probabilities that sum to 1.")
        return outputs

    def learn(self, rows: Rows, targets: Floats, weights: Floats | None = None) -> Self:
        weights = np.ones(len(targets), np.float32) if weights is None else weights
        self.learner.learn(self.features(rows), targets, weights)
        return self

    def targets(self, labels: Sequence[Label] | NDArray[Any]) -> Floats:
        """The user's labels as a learner takes them."""
        if self.task.regression:
            return np.asarray(labels, np.float32).reshape(-1, 1)
        return one_hot(encode(labels, self.task.classes), self.task.outputs)

    def dump(self) -> Files:
        about = {
            **asdict(self.task),
            "estimator": isinstance(self.learner, EstimatorLearner),
            "adopted": getattr(self.learner, "adopted", False),
            "blueprint": self._blueprint and asdict(self._blueprint),
        }
        learned = nest("learner", self.learner.dump())
        return {"model.json": to_json(about), **self.features.dump(), **learned}

    @classmethod
    def restore(cls, files: Files, source: Any = None) -> Self:
        """Open a dump. A net or a ``Learner`` needs its ``source``, unless a scenario named it."""
        about, features = from_json(files["model.json"]), Features.restore(files)
        task = Task(tuple(about["classes"]), about["seed"])
        blueprint = about["blueprint"] and Blueprint(**about["blueprint"] | {"file": None})
        if isinstance(source, Model):
            source = None if about["estimator"] else source.learner
        if about["estimator"] and (source is None or about["adopted"]):
            extend_path(blueprint.python_path if blueprint else [])
            learner: Learner = EstimatorLearner(None)
        elif source is None and not (blueprint and blueprint.target):
            raise SetupError(
                "This model is saved as weights. Pass its module or learner: "
                "load(run_dir, models={name: module})."
            )
        else:
            source = blueprint if source is None else source
            learner = as_learner(instantiate(source, task.seed, **_sizes(features, task)))
        learner.setup(task)
        learner.restore(unnest("learner", files))
        return cls(learner, features, task, blueprint)


def _sizes(features: Features, task: Task) -> dict[str, int]:
    encoder = features.encoder
    width = len(encoder.get_feature_names_out()) if encoder else math.prod(features.shape)
    return {"n_features": width, "n_classes": task.outputs}
