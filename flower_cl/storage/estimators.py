"""Saving a fitted estimator as a pickle, beside a record of the versions that wrote it."""

import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle

from flower_cl.errors import SetupError
from flower_cl.storage.files import Files, from_json, source_of, to_json

RECORD = "estimator.json"
PICKLE = "estimator.pkl"


def dump_estimator(estimator: Any) -> Files:
    """The estimator's pickle and its record."""
    return {RECORD: to_json(record_of(estimator)), PICKLE: cloudpickle.dumps(estimator)}


def restore_estimator(files: Files) -> Any:
    """The estimator that was pickled among these files, or None if there is none."""
    record = read_record(files)
    if record is None:
        return None
    content = files[PICKLE]
    with explaining_failure(record):
        return pickle.loads(content)


def record_of(estimator: Any) -> dict[str, Any]:
    """The name of the estimator's class, and the versions of scikit-learn and of its package."""
    kind = type(estimator)
    versions = {}
    for package in ("sklearn", kind.__module__.partition(".")[0]):
        version = getattr(sys.modules.get(package), "__version__", None)
        if version:
            versions[package] = str(version)
    return {"class": kind.__name__, "versions": versions}


def read_record(files: Files) -> dict[str, Any] | None:
    """The record of the estimator among these files, or None if they hold no estimator."""
    if not any(name.startswith("estimator.") for name in files):
        return None
    return from_json(files[RECORD], source_of(files), needs=["class", "versions"])


@contextmanager
def explaining_failure(record: dict[str, Any]) -> Iterator[None]:
    """Turn any error in opening an estimator into one that names the versions that wrote it."""
    try:
        yield
    except Exception as error:  # unpickling can raise anything
        writers = " and ".join(f"{name} {number}" for name, number in record["versions"].items())
        raise SetupError(
            f"The saved {record['class']} can't be read here: {error}. It was written by {writers}."
        ) from error
