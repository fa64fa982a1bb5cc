"""Builds the scikit-learn Pipeline of an export, which goes from the user's rows to labels."""

from dataclasses import asdict
from typing import Any, NamedTuple, TypeAlias

from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, LabelEncoder

from flower_cl.data.features import Features
from flower_cl.data.labels import as_array
from flower_cl.learners.base import Learner
from flower_cl.learners.blending import ColumnCalibrations
from flower_cl.learners.boosters import adapter_of
from flower_cl.learners.calibration import TINY, Calibration
from flower_cl.learners.export.portable import (
    Classifier,
    Layout,
    Net,
    ReadArray,
    Regressor,
    ScalePixels,
)
from flower_cl.learners.export.portable_outputs import (
    Blend,
    Columns,
    Curves,
    MultiLabelClassifier,
    MultiOutputRegressor,
    SurvivalModel,
)
from flower_cl.learners.export.portable_tables import CastColumns, ReadTable
from flower_cl.learners.sklearn.columns import ColumnsLearner
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.learners.sklearn.predictions import best_method, without_neighbours
from flower_cl.learners.survival.learner import SurvivalLearner
from flower_cl.tasks import Task

Steps: TypeAlias = list[tuple[str, Any]]
BLENDS: dict[str, type[Blend]] = {
    "multi-label": MultiLabelClassifier,
    "multi-output": MultiOutputRegressor,
    "survival": SurvivalModel,
}


class Part(NamedTuple):
    """A model to export, or one of two whose answers are averaged."""

    learner: Learner
    features: Features
    calibration: Calibration | None
    by_column: ColumnCalibrations | None = None


def estimator_pipeline(part: Part, task: Task) -> Pipeline:
    """Build the Pipeline that predicts as a fitted estimator's model does.

    In a task that names its outputs it predicts those, for ``mean_of`` to finish.
    """
    learner, features, calibration, by_column = part
    assert isinstance(learner, EstimatorLearner)
    steps = reading_steps(features)
    if features.encoder is not None:
        steps.append(("encode", features.encoder.transformer))
    if isinstance(learner, ColumnsLearner):
        return Pipeline([*steps, ("model", _columns(learner, features, by_column))])
    if isinstance(learner, SurvivalLearner):
        return Pipeline([*steps, ("model", _curves(learner, features))])
    return Pipeline([*steps, *_estimator_steps(learner, features, task, calibration)])


def _columns(
    learner: ColumnsLearner, features: Features, by_column: ColumnCalibrations | None
) -> Columns:
    members = []
    for places, one in learner.members:
        step = Pipeline(_estimator_steps(one, features, one.task))
        members.append((places.tolist(), step, "predict_proba" if one.task.classes else "predict"))
    scales = [values.tolist() for values in learner.scales]
    calibrations = None if by_column is None else by_column._asdict()
    return Columns(members, scales, learner.kind.single.has_classes, calibrations)


def _curves(learner: SurvivalLearner, features: Features) -> Curves:
    assert learner.link is not None
    scores = None
    if learner.fitted is not None:
        scores = Pipeline(_estimator_steps(learner, features, learner.task))
    return Curves(scores, asdict(learner.link), learner.kind.times.tolist())


def _estimator_steps(
    learner: EstimatorLearner,
    features: Features,
    task: Task,
    calibration: Calibration | None = None,
) -> Steps:
    """Build the steps from encoded rows to one fitted estimator's probabilities or numbers."""
    fitted = learner.fitted
    steps: Steps = []
    layout = _layout(fitted, features)
    if learner.casts:
        steps.append(("cast", CastColumns([asdict(one) for one in learner.casts])))
        layout = "as given"
    fill_value = without_neighbours(fitted)
    if not task.kind.has_classes:
        return [*steps, ("model", Regressor(fitted, layout, fill_value))]
    known = learner.known.tolist()
    method = best_method(fitted, len(known))
    if _is_softmax_regression(fitted):
        method = "decision_function"  # the export's softmax is several times faster than its own
    if method == "predict_proba" and hasattr(fitted, "decision_function"):
        fill_value = 0.0  # one-against-the-rest divides 0 by 0 for a row far from every class
    fields = None if calibration is None else asdict(calibration) | {"tiny": TINY}
    model = Classifier(fitted, layout, method, as_array(task.classes), known, fill_value, fields)
    return [*steps, ("model", model)]


def net_pipeline(steps: Steps, net: Net, task: Task) -> Pipeline:
    """Build the Pipeline that feeds a net through these steps. The net calibrates by itself."""
    if task.kind.names_outputs:
        return Pipeline([*steps, ("model", net)])
    if task.regression:
        return Pipeline([*steps, ("model", Regressor(net, "as given"))])
    known = list(range(task.outputs))
    model = Classifier(net, "as given", "predict", as_array(task.classes), known)
    return Pipeline([*steps, ("model", model)])


def mean_of(pipelines: list[Pipeline], task: Task, alone_shares: list[float]) -> Any:
    """Average the model that learned from its peers and the one trained alone, if both are kept."""
    if task.name in BLENDS:
        blend = BLENDS[task.name](pipelines, alone_shares, as_array(task.classes))
        # A Pipeline would hide predict_survival.
        return blend if isinstance(blend, SurvivalModel) else Pipeline([("model", blend)])
    if len(pipelines) == 1:
        return pipelines[0]
    members = list(zip(("together", "alone"), pipelines, strict=True))
    if task.regression:
        mean = VotingRegressor(members)
    else:
        mean = VotingClassifier(members, voting="soft")
        mean.le_ = LabelEncoder()
        mean.classes_ = mean.le_.classes_ = pipelines[0].classes_
    mean.estimators_ = pipelines
    return Pipeline([("mean", mean)])


def reading_steps(features: Features) -> Steps:
    """Build the steps that turn the user's rows into what the encoder or the model takes.

    Images that we prepare are taken as arrays that have the model's size already.
    """
    media = features.media
    if media is None and features.schema is not None:
        columns = {name: asdict(column) for name, column in features.schema.items()}
        return [
            ("read", ReadTable(columns, features.codes_by_column, features.encoder is not None))
        ]
    if media is None:
        return [("read", ReadArray(features.sparse, features.width, features.positions))]
    if media.words is not None:
        return [("words", media.words)]
    if media.pixels is None:
        return [("read", FunctionTransformer(list).set_output(transform="default"))]
    steps: Steps = [("read", ReadArray(False, None, None))]
    if media.pixels.white is not None:
        steps.append(("scale", ScalePixels(media.pixels.black, media.pixels.white)))
    return steps


def given_shape(features: Features) -> tuple[int, ...]:
    """The shape of one row of the array that an export takes, with the columns that it ignores."""
    if features.media is not None:
        return features.media.shape or (1,)
    if features.width is None:
        return features.shape
    return (features.width, *features.shape[1:])


def _is_softmax_regression(fitted: Any) -> bool:
    """Whether this is a LogisticRegression whose probabilities are the softmax of its margins."""
    if type(fitted) is not LogisticRegression or len(fitted.classes_) < 3:
        return False
    return bool(fitted.solver != "liblinear" and getattr(fitted, "multi_class", None) != "ovr")


def _layout(fitted: Any, features: Features) -> Layout:
    if features.encoder is not None:
        return "float32"
    if features.schema is not None and features.media is None:
        return "array" if adapter_of(fitted).was_fitted_on_arrays() else "as given"
    return "as given" if len(given_shape(features)) == 1 or isinstance(fitted, Pipeline) else "flat"
