"""Finding the ``module:callable`` that a scenario names."""

import importlib
import sys
from collections.abc import Sequence
from functools import reduce
from importlib.machinery import PathFinder
from typing import Any

from flower_cl.errors import SetupError, require

_origins: dict[str, str | None] = {}
"""Where each of the users' own packages was last imported from."""


def extend_path(python_path: Sequence[str]) -> None:
    sys.path[:] = [*python_path, *(entry for entry in sys.path if entry not in python_path)]


def import_callable(target: str, python_path: Sequence[str] = ()) -> Any:
    """Import ``target``, looking in ``python_path`` first.

    >>> import_callable("math:sqrt")(9)
    3.0
    """
    module, _, name = target.partition(":")
    if not (module and name):
        raise SetupError(f"{target!r} must be module:callable, as in 'sklearn.svm:SVC'.")
    package = module.partition(".")[0]
    extend_path(python_path)
    _forget_namesake(package, python_path)
    try:
        found = reduce(getattr, name.split("."), importlib.import_module(module))
    except Exception as error:  # importing runs the user's code
        if isinstance(error, ModuleNotFoundError) and error.name in {"torch", "xgboost"}:
            require(error.name, repr(target), error.name)
        raise SetupError(f"Can't import {target!r}: {type(error).__name__}: {error}.") from error
    if not callable(found):
        raise SetupError(f"{target!r} is not a class or a function.")
    return found


def _forget_namesake(package: str, python_path: Sequence[str]) -> None:
    """Two scenarios in one process may each have their own ``models.py``."""
    importlib.invalidate_caches()
    if spec := PathFinder.find_spec(package, list(python_path)):
        if _origins.get(package, spec.origin) != spec.origin:
            for name in [name for name in sys.modules if name.partition(".")[0] == package]:
                del sys.modules[name]
        _origins[package] = spec.origin
