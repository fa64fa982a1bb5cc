"""Describes settings and models as plain JSON, to record them and to notice when they change."""

import dataclasses
import math
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from flower_cl.data.records import names_of
from flower_cl.data.rows import Array, Rows, Table
from flower_cl.migrations.settings import added_to


class Tagged:
    """An object of ours that stored runs know by a fixed tag and by facts that it lists itself.

    Its class, its attributes and its printed form are then free to change.
    """

    tag: ClassVar[str]

    def stored_tag(self) -> str | None:
        """The tag on record. With None, the object is described as a user's own would be."""
        return self.tag

    def identity(self) -> dict[str, Any]:
        """The facts that must stay the same while a run is resumed, as plain JSON."""
        raise NotImplementedError


def describe(value: Any) -> Any:
    """Describe any value as plain JSON. Rows become a fingerprint, and a function its name.

    >>> describe({"pair": (1, math.sqrt)})
    {'pair': [1, 'math:sqrt']}
    """
    if isinstance(value, np.generic):
        value = value.item()
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else str(value)
        case Rows():
            return f"{len(value)} rows, fingerprint {value.fingerprint()[:12]}"
        case np.ndarray() if names_of(value):  # a table's fingerprint leaves its names out
            return [sorted(names_of(value)), describe(Array(value))]
        case np.ndarray():
            return describe(Array(value))
        case pd.DataFrame() | pd.Series():
            return describe(Table.of(pd.DataFrame(value)))
        case _ if _is_graph(value):
            return sorted(describe([a, b, w]) for a, b, w in value.edges(data="weight", default=1))
        case Mapping():
            return {str(key): describe(item) for key, item in value.items()}
        case list() | tuple() | range():
            return [describe(item) for item in value]
        case PurePath():
            return str(value)
        case Tagged() if tag := value.stored_tag():
            return {tag: value.identity()}
        case partial():
            return describe([value.func, value.args, value.keywords])
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    if dataclasses.is_dataclass(value):
        telling = [field.name for field in dataclasses.fields(value) if field.compare]
        return describe_settings(value, telling)
    if hasattr(value, "get_params"):
        with suppress(AttributeError, TypeError):  # a model of the user's own may not list them
            return {type(value).__name__: describe(value.get_params(deep=False))}
    if repr(value) == object.__repr__(value):
        return {type(value).__name__: describe_attributes(value)}
    return printed(value)


def describe_attributes(instance: object) -> dict[str, str]:
    """Describe an object by its public attributes as they print, for lack of anything better."""
    public = {k: v for k, v in getattr(instance, "__dict__", {}).items() if k[0] != "_"}
    for name, old_value in added_to(instance).items():
        if name in public and public[name] is old_value:
            del public[name]
    return {name: printed(value) for name, value in public.items()}


def describe_settings(instance: object, names: Iterable[str]) -> dict[str, Any]:
    """Describe the named settings, without newer ones that still behave as format 1 did."""
    described = {name: describe(getattr(instance, name)) for name in names}
    for name, old_value in added_to(instance).items():
        if name in described and described[name] == old_value:
            del described[name]
    return described


def printed(value: Any) -> str:
    """A value as it prints, without the memory addresses that differ from run to run."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _is_graph(value: Any) -> bool:
    """Whether this is a networkx graph. It doesn't import networkx, which a site has no use for."""
    return "networkx" in sys.modules and isinstance(value, sys.modules["networkx"].Graph)
