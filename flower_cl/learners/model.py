"""``Model``: a learner with its preprocessing and classes, which a party trains and keeps."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metadata_routing import UNUSED

from flower_cl.core.arrays import Floats, Ints
from flower_cl.core.importing import extend_path
from flower_cl.core.seeds import repeatable
from flower_cl.data.features import (
    Choice,
    Features,
    columns_as_fitted,
    for_a_pretrained_model,
    sample_of,
)
from flower_cl.data.holdings import as_labels
from flower_cl.data.identity import Tagged, describe
from flower_cl.data.kinds import as_rows
from flower_cl.data.labels import Label, as_array, as_label, encode
from flower_cl.data.media.lazy import Inputs, Lazy
from flower_cl.data.records import names_of, records_of
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError, listing
from flower_cl.learners.base import Learner
from flower_cl.learners.blending import ColumnCalibrations, blended
from flower_cl.learners.blueprint import Blueprint
from flower_cl.learners.boosters import adapter_of, booster_of
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.inputs import (
    for_media,
    for_vectorizer,
    has_inputs,
    inputs_for,
    reads_tables,
    wants_no_scaling,
)
from flower_cl.learners.sklearn.arguments import FitContext
from flower_cl.learners.sklearn.dtypes import casts_as_fitted
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.learners.sources import ESTIMATOR_LEARNERS, as_learner, instantiate, needs_sizes
from flower_cl.migrations.models import model_record
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest
from flower_cl.tasks import Task
from flower_cl.tasks.columns import ByColumn

CHUNK_ROWS = 20_000


class Model(Tagged, BaseEstimator):  # type: ignore[misc]
    """A party's trained model. It takes rows as the user has them, and predicts their labels.

    To scikit-learn it is a fitted classifier or regressor, which can't be fitted again.

    Attributes
    ----------
    learner : the adapter around the user's own model.
    features : how it reads and prepares rows.
    task : its classes and its seed.
    """

    tag = "trained-model"
    _alone: "Model | None" = None
    _alone_shares: list[float] | None = None
    _by_column: ColumnCalibrations | None = None

    # scikit-learn would take an argument that isn't called X for metadata.
    __metadata_request__predict: ClassVar = {"rows": UNUSED}
    __metadata_request__predict_proba: ClassVar = {"rows": UNUSED}

    def __init__(self, learner: Learner, features: Features, task: Task, source: Any) -> None:
        self.learner = learner
        self.features = features
        self.task = task
        self._blueprint = source if isinstance(source, Blueprint) else None
        self._calibration: Calibration | None = None

    @classmethod
    def build(
        cls,
        source: Any,
        task: Task,
        pool: Any,
        own: Any = None,
        columns: Choice = None,
        prepare: bool | None = None,
        context: FitContext | None = None,
    ) -> Self:
        """Make an untrained model, and try it on a few rows.

        ``own`` are the party's train rows, and ``prepare`` says whether to encode tables.
        """
        rows = as_rows(pool, "The pool")
        context = context or FitContext(pool=rows)
        learner, features = assembled(source, task, rows, own, columns, prepare, context)
        model = with_context(cls(learner, features, task, source), context)
        with repeatable(task.seed):
            learner.setup(task)
            if hasattr(learner, "check"):
                learner.check(inputs_for(learner, features(rows.take(slice(2)))))
        return model

    @classmethod
    def adopt(cls, fitted: Any, pool: Any, columns: Choice, source: Any) -> Self:
        """Wrap an estimator that its owner fitted, to read the columns that it was fitted on."""
        rows = as_rows(pool, "The pool")
        fitted_on = adapter_of(fitted).columns_fitted_on(rows.names)
        chosen = columns_as_fitted(columns, rows, fitted_on)
        features = Features.of(for_a_pretrained_model(rows.take(slice(1))), chosen)
        features = for_vectorizer(fitted, features)
        classes = getattr(fitted, "classes_", ())
        task = Task(tuple(as_label(label) for label in classes), seed=0)
        learner = EstimatorLearner.adopt(fitted, task)
        booster = booster_of(fitted)
        if booster and features.schema is not None:
            learner.casts = casts_as_fitted(booster, features(sample_of(rows)))
        return cls(learner, features, task, source)

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in the order of ``predict_proba``'s columns.

        With several labels or numbers a row they are the columns' names, and in survival the times.
        """
        return as_array(self.task.classes)

    @property
    def calibration(self) -> Calibration | None:
        """The correction that is applied to its probabilities, if there is one."""
        return self._calibration

    @property
    def averaged_with(self) -> "Model | None":
        """The model that the party trained alone, if its predictions are averaged in."""
        return self._alone

    @property
    def alone_shares(self) -> list[float]:
        """For each column of its outputs, the share that ``averaged_with`` has in it."""
        return self._alone_shares or [0.0 if self._alone is None else 0.5] * self.task.outputs

    def predict(self, rows: Any) -> NDArray[Any]:
        """Each row's most likely label or labels, its number or numbers or, in survival, a risk."""
        return self.task.kind.answers(self.outputs(rows))

    def predict_proba(self, rows: Any) -> Floats:
        """Each row's probabilities, in the order of ``classes_``. NaN for a label never learned."""
        if self.task.kind.estimator_type != "classifier":
            raise SetupError(f"A {self.task.kind.name} model has no probabilities. Call predict.")
        return self.outputs(rows)

    def predict_survival(self, rows: Any) -> Floats:
        """Each row's chance of no event until each of the times in ``classes_``."""
        if self.task.name != "survival":
            raise SetupError(f"A {self.task.name} model has no survival curves. Call predict.")
        return self.outputs(rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, R squared or C-index on labeled rows. With several columns, their mean."""
        labels = _in_columns_of(self.task, y) if self.task.kind.names_outputs else y
        return self.task.kind.score(labels, self.outputs(X), sample_weight)

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        """Refuse, since fitting would throw away what it learned from the other parties."""
        raise SetupError(
            "This model was trained in a run, and fitting it again would throw that away. Where "
            "scikit-learn would fit it, pass sklearn.frozen.FrozenEstimator(model)."
        )

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """No parameters, since a trained model has none left to tune."""
        return {}

    def export(self, folder: str | PathLike[str]) -> list[Path]:
        """Write files that predict as this model does without flower_cl, and return their paths.

        They are model.joblib for an estimator, model.pt2 for a net, both for a net that takes
        tables, and model.json with the classes in order. No file is ever replaced.
        """
        # A site that only trains needs neither these, nor the ensembles that they import.
        from flower_cl.learners.export.folder import write_export
        from flower_cl.learners.export.pipelines import Part

        models = [self] if self._alone is None else [self, self._alone]
        parts = [Part(x.learner, x.features, x.calibration, x._by_column) for x in models]
        return write_export(Path(folder), parts, self.task, self.alone_shares)

    def outputs(self, rows: Any) -> Floats:
        """The checked predictions, with a column for each of the task's outputs.

        The rows are encoded in chunks, to bound the memory that this takes.
        """
        matched = self.features.match(rows)
        outputs = np.empty((len(matched), self.task.outputs), np.float32)
        start = 0
        for chunk in matched.batches(_chunk_rows(matched)):
            outputs[start : start + len(chunk)] = self._answers(chunk)
            start += len(chunk)
        self.task.kind.check_outputs(outputs)
        if self.calibration is not None:
            outputs = self.calibration(outputs).astype(np.float32)
        if self._by_column is not None:
            outputs = self._by_column(outputs)
        if self._alone is None:
            return outputs
        return blended(outputs, self._alone.outputs(rows), self.alone_shares)

    def learn(self, rows: Any, targets: Floats, weights: Floats | None = None) -> Self:
        """Train until done, on targets in the form that the task's ``training_targets`` has."""
        if weights is None:
            weights = np.ones(len(targets), np.float32)
        self.learner.learn(inputs_for(self.learner, self.features(rows)), targets, weights)
        return self

    def targets(self, labels: Sequence[Label] | NDArray[Any]) -> Floats:
        """The user's labels in the form of its outputs."""
        return self.task.kind.targets(labels)

    def dump(self) -> Files:
        """All that ``restore`` needs, as bytes by file name."""
        blueprint = None
        if self._blueprint is not None:
            blueprint = asdict(self._blueprint)
        about = {
            **asdict(self.task),
            "estimator": isinstance(self.learner, EstimatorLearner),
            "adopted": getattr(self.learner, "adopted", False),
            "blueprint": blueprint,
        }
        places = getattr(self.learner, "places", None)
        if places is not None:
            about["outputs"] = len(places)
        if self._by_column is not None:
            about["calibrations"] = self._by_column._asdict()
        if self._alone_shares is not None:
            about["alone_shares"] = self._alone_shares
        if self.calibration is not None:
            about["calibration"] = asdict(self.calibration)
        learned = nest("learner", self.learner.dump())
        if self._alone is not None:
            learned |= nest("alone", self._alone.dump())
        return {"model.json": to_json(about), **self.features.dump(), **learned}

    @classmethod
    def restore(cls, files: Files, source: Any = None) -> Self:
        """Open a dump. A net or a ``Learner`` needs its ``source``, unless a scenario named it."""
        about = model_record(from_json(files["model.json"]))
        classes = tuple(about["classes"])
        task = Task(classes, about["seed"], keeps_rare=about["keeps_rare"], name=about["name"])
        blueprint = None
        if about["blueprint"]:
            # What it learned is in the dump, so the file that it started from is not needed.
            blueprint = Blueprint(**about["blueprint"] | {"file": None})
        features = Features.restore(files, from_scenario=blueprint is not None)
        learner = _blank_learner(about, source, blueprint, features, task)
        learner.setup(task)
        learner.restore(unnest("learner", files))
        model = cls(learner, features, task, blueprint)
        if "calibration" in about:
            model._calibration = Calibration(**about["calibration"])
        if "calibrations" in about:
            model._by_column = ColumnCalibrations(**about["calibrations"])
        if alone := unnest("alone", files):
            model._alone = Model.restore(alone, None if about["estimator"] else source)
            model._alone_shares = about.get("alone_shares")
        return model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        kind = self.task.kind
        has_columns = isinstance(kind, ByColumn)
        tags.target_tags.multi_output, tags.target_tags.single_output = has_columns, not has_columns
        if kind.estimator_type == "regressor":
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        elif kind.estimator_type == "classifier":
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_label=has_columns)
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self  # it has no unfitted form

    def __repr__(self) -> str:
        return f"Model({self.task})"

    def identity(self) -> dict[str, Any]:
        """Its classes, seed and columns. A checkpoint also compares some of its predictions."""
        columns = self.features.schema or self.features.positions or ()
        facts = {"classes": self.task.classes, "seed": self.task.seed, "columns": list(columns)}
        return dict(describe(facts))

    def _answers(self, matched: Rows) -> NDArray[Any]:
        inputs = inputs_for(self.learner, self.features.encode(matched))
        answers = np.asarray(self.learner.predict(inputs))
        wanted = (len(matched), self.task.outputs)
        if answers.shape != wanted:
            raise SetupError(f"The model's predictions have shape {answers.shape}, not {wanted}.")
        return answers


def assembled(
    source: Any,
    task: Task,
    pool: Rows,
    own: Any,
    columns: Choice,
    prepare: bool | None,
    context: FitContext,
) -> tuple[Learner, Features]:
    """Make an untrained learner, not yet set up, and the features that prepare its rows."""
    made = None
    if not needs_sizes(source):
        made = instantiate(source, task.seed)
    if isinstance(made, Model):
        raise SetupError("A trained Model can't be trained again. Give an estimator or a net.")
    raw = Features.of(pool, columns)
    if raw.holds_media(pool):
        like = _sized(source, raw, task) if made is None else made
        features = for_media(like, raw, pool, own, prepare)
    else:
        prepared = not reads_tables(made, context.arguments) if prepare is None else prepare
        scale = not wants_no_scaling(made)
        features = Features.learn(pool, own, columns, encode=prepared, scale=scale)
    if made is None:
        made = _sized(source, features, task)
        if prepare is None and features.encoder is not None and has_inputs(made):
            return assembled(source, task, pool, own, columns, False, context)
    return as_learner(made, task.name), for_vectorizer(made, features)


def with_context(model: Model, context: FitContext) -> Model:
    """Give the model's estimator the party's context for its later fits, and return the model."""
    if isinstance(model.learner, EstimatorLearner):
        read = partial(_inputs, model.learner, model.features)
        model.learner.context = replace(context, read=read)
    elif context.arguments:
        raise SetupError(
            "It has fit_params, but its model is no estimator with a fit to take them."
        )
    return model


def learn_own(
    model: Model, inputs: Inputs, targets: Floats, weights: Floats, groups: Ints | None = None
) -> None:
    """Train until done on encoded rows. The first are the party's, one for each of ``groups``."""
    if isinstance(model.learner, EstimatorLearner):
        model.learner.learn(inputs_for(model.learner, inputs), targets, weights, groups)
    else:
        model.learner.learn(inputs_for(model.learner, inputs), targets, weights)


def another(model: Model) -> Model:
    """A new, untrained model with the same estimator, inputs and task as one that was built."""
    assert isinstance(model.learner, EstimatorLearner)
    learner = type(model.learner)(model.learner.blank)
    learner.setup(model.task)
    return with_context(with_learner(model, learner), model.learner.context)


def with_learner(model: Model, learner: Learner) -> Model:
    """A model with this one's inputs and task, and another learner."""
    return Model(learner, model.features, model.task, model._blueprint)


def with_calibration(model: Model, calibration: Calibration | None) -> Model:
    """A model that shares this one's learner, and ends with this calibration."""
    changed = copy.copy(model)
    changed._calibration = calibration
    return changed


def can_be_averaged(model: Model) -> bool:
    """Whether the model is an estimator. The mean of a net and another model has no export."""
    return type(model.learner) in ESTIMATOR_LEARNERS.values()


def averaged(model: Model, alone: Model | None) -> Model:
    """A model that shares this one's learner, and averages its predictions with ``alone``'s."""
    changed = copy.copy(model)
    changed._alone, changed._alone_shares = alone, None
    return changed


def by_column(
    together: Model,
    alone: Model | None,
    alone_shares: Sequence[float] | Floats,
    calibrations: Sequence[Calibration | None] | None = None,
    alone_calibrations: Sequence[Calibration | None] | None = None,
) -> Model:
    """A model whose every column is a weighted mean of two models' calibrated columns.

    A column that only one of the two has learned is that one's.
    """
    changed = with_learner(together, together.learner)
    changed._by_column = ColumnCalibrations.of(calibrations or ())
    if alone is not None and any(alone_shares):
        changed._alone = by_column(alone, None, (), alone_calibrations)
        changed._alone_shares = [float(share) for share in alone_shares]
    return changed


def moved_to(model: Model, task: Task, places: Ints) -> Model:
    """A copy for a task that has the model's outputs at ``places``. Its learner is yet to move."""
    moved = copy.copy(model)
    moved.task, moved.learner = task, copy.copy(model.learner)
    if model._calibration is not None:
        moved._calibration = model._calibration.widened(places, task.outputs)
    if model._by_column is not None:
        moved._by_column = model._by_column._replace(
            places=places[model._by_column.places].tolist()
        )
    if model._alone_shares is not None:
        shares = np.zeros(task.outputs)
        shares[places] = model._alone_shares
        moved._alone_shares = shares.tolist()
    return moved


def with_alone(model: Model, alone: Model) -> Model:
    """The model with another in place of the one that it is averaged with, at the same shares."""
    changed = copy.copy(model)
    changed._alone = alone
    return changed


def _in_columns_of(task: Task, given: Any) -> NDArray[Any]:
    """Read labels with several values a row. Columns with no names are the task's, in order."""
    labels = as_labels(given, task.name)
    task.kind.check_labels(labels, "y")
    names = names_of(labels)
    if not isinstance(task.kind, ByColumn) or (encode(list(names), task.classes) >= 0).any():
        return labels
    if names != tuple(map(str, range(task.outputs))):
        raise SetupError(
            f"y has the columns {listing(names)}, and the model's are {listing(task.classes)}. "
            "Give a table with some of those names, or an array with all of them in order."
        )
    return records_of({str(x): labels[name] for x, name in zip(task.classes, names, strict=True)})


def _chunk_rows(rows: Rows) -> int:
    if isinstance(rows, Lazy) and len(rows):
        return rows.source.batch_rows
    return CHUNK_ROWS


def _inputs(learner: Learner, features: Features, rows: Rows) -> Any:
    return inputs_for(learner, features(rows))


def _sized(source: Any, features: Features, task: Task, outputs: int | None = None) -> Any:
    sizes = {"n_features": features.size, "n_classes": outputs or task.outputs}
    return instantiate(source, task.seed, **sizes)


def _blank_learner(
    about: dict[str, Any], source: Any, blueprint: Blueprint | None, features: Features, task: Task
) -> Learner:
    """A learner into which a dump fits. A saved estimator is whole, but weights need their net."""
    if isinstance(source, Model):
        source = None if about["estimator"] else source.learner
    if about["estimator"] and (source is None or about["adopted"]):
        if blueprint is not None:
            extend_path(blueprint.python_path)
        return ESTIMATOR_LEARNERS[task.name](None)
    if source is None and blueprint is not None and blueprint.target:
        source = blueprint
    if source is None:
        raise SetupError(
            "This model is saved as weights. Pass its module or learner: "
            "load(run_dir, models={name: module})."
        )
    made = _sized(source, features, task, about.get("outputs"))
    return made.learner if isinstance(made, Model) else as_learner(made, task.name)
