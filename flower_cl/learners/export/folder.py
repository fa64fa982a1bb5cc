"""The files of an export. All are made before the first is written, and none replaces a file."""

import os
import platform
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import joblib
from sklearn.pipeline import Pipeline

from flower_cl.data.features import Features
from flower_cl.data.media.pixels import Pixels
from flower_cl.errors import SetupError, listing
from flower_cl.learners.base import Learner, Task
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.export.estimators import estimator_pipeline, mean_of
from flower_cl.learners.export.inputs import given_shape
from flower_cl.learners.export.media import about_rows, as_arrays, with_reading
from flower_cl.learners.export.pickling import pickled
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.learners.sources import is_module
from flower_cl.storage.files import Files, to_json, write_atomically

PIPELINE = "model.joblib"
PROGRAM = "model.pt2"
ABOUT = "model.json"


class Part(NamedTuple):
    """A model, or one of two estimators whose answers are averaged."""

    learner: Learner
    features: Features
    calibration: Calibration | None


def write_export(folder: Path, parts: Sequence[Part], task: Task) -> list[Path]:
    """Write a model's files, and return their paths."""
    _check_room(folder)
    files = _files(parts, task)
    written: list[Path] = []
    try:
        for name, content in files.items():
            write_atomically(folder / name, content)
            written.append(folder / name)
    except BaseException:
        for path in written:
            path.unlink()
        raise
    return written


def _check_room(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise SetupError(f"{folder} is a file. An export needs a folder.")
    taken = [name for name in (PIPELINE, PROGRAM, ABOUT) if os.path.lexists(folder / name)]
    if taken:
        raise SetupError(
            f"{folder} already has {listing(taken)}, and an export replaces nothing. "
            "Choose another folder, or clear this one."
        )


def _files(parts: Sequence[Part], task: Task) -> Files:
    learner, features, calibration = parts[0]
    files: Files = {}
    about = _about(features, task)
    packages = set()
    pipeline = None
    media = features.media
    if type(learner) is EstimatorLearner:
        pipeline = mean_of([_of_estimator(part, task) for part in parts], task)
    else:
        features = features if media is None else as_arrays(media)
        pixels = None if media is None else media.pixels
        program = _program(learner, features, task, calibration, pixels)
        files[PROGRAM] = program.content
        dtype = str(program.dtype).removeprefix("torch.")
        about["tensor"] = {"shape": program.shape, "dtype": dtype}
        packages.add("torch")
        if features.schema is not None or (media is not None and media.words is not None):
            pipeline = program.pipeline()
        if pipeline is not None and media is not None:
            pipeline = with_reading(media, pipeline)
    if pipeline is not None:
        files[PIPELINE], imported = pickled(pipeline)
        packages |= imported | {joblib.__name__}
    about["python"] = platform.python_version()
    about["requires"] = {name: _version(name) for name in sorted(packages)}
    return files | {ABOUT: to_json(about)}


def _of_estimator(part: Part, task: Task) -> Pipeline:
    learner, features, calibration = part
    assert isinstance(learner, EstimatorLearner)
    if features.media is None:
        return estimator_pipeline(learner, features, task, calibration)
    pipeline = estimator_pipeline(learner, as_arrays(features.media), task, calibration)
    return with_reading(features.media, pipeline)


def _program(
    learner: Any,
    features: Features,
    task: Task,
    calibration: Calibration | None,
    pixels: Pixels | None,
) -> Any:
    """Only a net's export imports torch."""
    if is_module(getattr(learner, "module", None)):
        from flower_cl.learners.export.nets import Program
        from flower_cl.learners.pytorch import TorchLearner

        if type(learner).predict is TorchLearner.predict:
            return Program(learner, features, task, calibration, pixels)
    raise SetupError(
        f"{type(learner).__name__} is a Learner with its own way of predicting, which can't be "
        "exported. Estimators and torch modules can. Use this model through flower_cl.load."
    )


def _about(features: Features, task: Task) -> dict[str, Any]:
    about: dict[str, Any] = {
        "task": "regression" if task.regression else "classification",
        "classes": list(task.classes),
    }
    if features.media is not None:
        return about | about_rows(features.media)
    if features.schema is None:
        return about | {"shape": given_shape(features)}
    columns = {str(name): column.kind for name, column in features.schema.items()}
    return about | {"columns": columns}


def _version(package: str) -> str | None:
    """None for a module that states no version, as the user's own may not."""
    version = getattr(sys.modules.get(package), "__version__", None)
    if version is None:
        return None
    return str(version)
