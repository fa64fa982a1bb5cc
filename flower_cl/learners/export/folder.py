"""Writes an export's files. All are made before the first is written, and none replaces a file."""

import ast
import io
import os
import platform
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import joblib

from flower_cl.data.features import Features
from flower_cl.data.media.reading import Media
from flower_cl.errors import SetupError, listing
from flower_cl.learners.export.pipelines import Part, estimator_pipeline, given_shape, mean_of
from flower_cl.learners.export.portable import Portable, portable_source
from flower_cl.learners.sources import ESTIMATOR_LEARNERS, is_module
from flower_cl.storage.files import Files, to_json, write_atomically
from flower_cl.tasks import Task

PIPELINE = "model.joblib"
PROGRAM = "model.pt2"
ABOUT = "model.json"


def write_export(
    folder: Path, parts: Sequence[Part], task: Task, alone_shares: list[float]
) -> list[Path]:
    """Write a model's files, and return their paths."""
    _check_folder_is_free(folder)
    files = _files(parts, task, alone_shares)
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


def _check_folder_is_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise SetupError(f"{folder} is a file. An export needs a folder.")
    taken = [name for name in (PIPELINE, PROGRAM, ABOUT) if os.path.lexists(folder / name)]
    if taken:
        raise SetupError(
            f"{folder} already has {listing(taken)}, and an export replaces nothing. "
            "Choose another folder, or clear this one."
        )


def _files(parts: Sequence[Part], task: Task, alone_shares: list[float]) -> Files:
    files: Files = {}
    about = _about(parts[0].features, task)
    packages = set()
    if type(parts[0].learner) in ESTIMATOR_LEARNERS.values():
        pipelines = [estimator_pipeline(part, task) for part in parts]
    else:
        first, *others = programs = [_program(part, task) for part in parts]
        content = first.blended_with(others[0], alone_shares) if others else first.content
        if content is not None:
            files[PROGRAM] = content
            dtype = str(first.dtype).removeprefix("torch.")
            about["tensor"] = {"shape": first.shape, "dtype": dtype}
        packages.add("torch")
        pipelines = [program.pipeline() for program in programs]
    pipeline = None if pipelines[0] is None else mean_of(pipelines, task, alone_shares)
    if pipeline is not None:
        files[PIPELINE], imported = _pickled(pipeline)
        packages |= imported | {joblib.__name__}
    about["python"] = platform.python_version()
    about["requires"] = {name: _version(name) for name in sorted(packages)}
    return files | {ABOUT: to_json(about)}


def _program(part: Part, task: Task) -> Any:
    """Trace a net, or refuse a learner that can't be exported. Only this imports torch."""
    learner = part.learner
    if is_module(getattr(learner, "module", None)):
        from flower_cl.learners.export.nets import Program
        from flower_cl.learners.pytorch import TorchLearner

        if type(learner).predict is TorchLearner.predict:
            return Program(part, task)
    raise SetupError(
        f"{type(learner).__name__} is a Learner with its own way of predicting, which can't be "
        "exported. Estimators and torch modules can. Use this model through flower_cl.load."
    )


def _about(features: Features, task: Task) -> dict[str, Any]:
    about: dict[str, Any] = {
        "task": task.kind.name,
        "classes": list(task.classes),
    }
    if features.media is not None:
        return about | _about_media(features.media)
    if features.schema is None:
        return about | {"shape": given_shape(features)}
    columns = {str(name): column.kind for name, column in features.schema.items()}
    return about | {"columns": columns}


def _about_media(media: Media) -> dict[str, Any]:
    if media.pixels is None:
        return {"rows": f"a list of {media.kind}"}
    rows = "images as an array of channels, height and width, resized bilinearly"
    rows += ": 8 bits divided by 255, 16 bits by 65535, and floats as they are"
    return {"rows": rows, "shape": media.shape}


def _version(package: str) -> str | None:
    """Find a package's version, or None if it states none, as a user's own module may not."""
    version = getattr(sys.modules.get(package), "__version__", None)
    if version is None:
        return None
    return str(version)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that notes the package of every class and function that it meets."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.packages: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, MethodType) and getattr(value.__self__, value.__name__, None) == value:
            return getattr, (value.__self__, value.__name__)  # cloudpickle's way needs cloudpickle
        reduced = super().reducer_override(value)
        is_by_name = reduced is NotImplemented
        if isinstance(value, Portable):
            self.packages |= _imported_by(portable_source(type(value).__module__))
        elif isinstance(value, ModuleType):
            self.packages.add(value.__name__.partition(".")[0])
        elif is_by_name and isinstance(value, type | FunctionType):
            self.packages.add(value.__module__.partition(".")[0])
        return reduced


def _imported_by(source: str) -> set[str]:
    modules = []
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules.append(node.module or "")
    return {module.partition(".")[0] for module in modules}


def _pickled(pipeline: Any) -> tuple[bytes, set[str]]:
    """Pickle a pipeline for ``joblib.load``, and list the packages that loading it imports."""
    buffer = io.BytesIO()
    pickler = _Pickler(buffer)
    try:
        pickler.dump(pipeline)
    except Exception as error:  # pickling runs the user's code
        raise SetupError(f"The model can't be pickled: {error}.") from error
    packages = pickler.packages - sys.stdlib_module_names
    if "flower_cl" in packages:
        raise SetupError(
            "The estimator itself holds a part of flower_cl, such as another Model, and so it "
            "would not load without it."
        )
    if "cloudpickle" in packages:
        warnings.warn(
            "The estimator holds a function or a class that can't be imported by name, such as a "
            "lambda. The export loads only with cloudpickle and this version of Python.",
            stacklevel=5,
        )
    return buffer.getvalue(), packages
