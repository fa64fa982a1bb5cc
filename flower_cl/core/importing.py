"""Importing the ``module:callable`` that a scenario names."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from operator import attrgetter
from types import ModuleType
from typing import Any

from flower_cl.core.locking import process_lock
from flower_cl.errors import SetupError, require

_origins: dict[str, str | None] = {}
"""Where each of the users' own packages was last imported from."""


def extend_path(python_path: Sequence[str]) -> None:
    """Put these folders first on the import path, each only once."""
    others = [entry for entry in sys.path if entry not in python_path]
    sys.path[:] = [*python_path, *others]


def import_callable(target: str, python_path: Sequence[str] = ()) -> Any:
    """Import ``target``, looking in ``python_path`` first.

    >>> import_callable("math:sqrt")(9)
    3.0
    """
    module, _, name = target.partition(":")
    if not (module and name):
        raise SetupError(f"{target!r} must be module:callable, as in 'sklearn.svm:SVC'.")
    try:
        imported = _import_from(python_path, module)
        found = attrgetter(name)(imported)
    except Exception as error:  # importing runs the user's code
        if isinstance(error, ModuleNotFoundError) and error.name in {"torch", "xgboost"}:
            require(error.name, repr(target), error.name)
        raise SetupError(f"Can't import {target!r}: {type(error).__name__}: {error}.") from error
    if not callable(found):
        raise SetupError(f"{target!r} is not a class or a function.")
    return found


def _import_from(python_path: Sequence[str], module: str) -> ModuleType:
    with process_lock():  # a run in another thread may be using a module of the same name
        extend_path(python_path)
        package = module.partition(".")[0]
        if module not in sys.modules or package in _origins:
            importlib.invalidate_caches()  # the user's file may be newer than Python's listing
        _forget_namesake(package, python_path)
        return importlib.import_module(module)


def _forget_namesake(package: str, python_path: Sequence[str]) -> None:
    """Unload a package of the same name that was imported from another folder.

    Two scenarios in one process may each have their own ``models.py``.
    """
    spec = PathFinder.find_spec(package, list(python_path))
    if spec is None:
        return
    moved = package in _origins and _origins[package] != spec.origin
    if moved:
        stale = [name for name in sys.modules if name.partition(".")[0] == package]
        for name in stale:
            del sys.modules[name]
    _origins[package] = spec.origin


def name_or_callable(value: Any, python_path: list[str]) -> Any:
    """Import the value if it has the form ``module:callable``, and else return it as it is."""
    if isinstance(value, str) and ":" in value:
        return import_callable(value, python_path)
    return value
