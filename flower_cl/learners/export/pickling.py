"""Pickling a pipeline, and finding out what it will need in order to load."""

import io
import sys
import warnings
from types import FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle

from flower_cl.errors import SetupError


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the package of every class and function that it meets."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.packages: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, MethodType) and getattr(value.__self__, value.__name__, None) == value:
            return getattr, (value.__self__, value.__name__)  # cloudpickle's way needs cloudpickle
        reduced = super().reducer_override(value)
        is_by_name = reduced is NotImplemented
        if isinstance(value, ModuleType):
            self.packages.add(value.__name__.partition(".")[0])
        elif is_by_name and isinstance(value, type | FunctionType):
            self.packages.add(value.__module__.partition(".")[0])
        return reduced


def pickled(pipeline: Any) -> tuple[bytes, set[str]]:
    """What ``joblib.load`` reads, and the packages that it then imports."""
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
