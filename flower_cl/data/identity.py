"""Settings and models as plain JSON, to record them and to notice when they change."""

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import PurePath
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from flower_cl.data.features import fingerprint


def describe(value: Any) -> Any:
    """Rows become a fingerprint, and a function its name.

    >>> describe({"pair": (1, math.sqrt)})
    {'pair': [1, 'math:sqrt']}
    """
    value = value.item() if isinstance(value, np.generic) else value
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else str(value)
        case np.ndarray() | pd.DataFrame() | pd.Series():
            rows = value.to_frame() if isinstance(value, pd.Series) else value
            return f"{len(rows)} rows, fingerprint {fingerprint(rows)[:12]}"
        case nx.Graph():
            return sorted(describe([a, b, w]) for a, b, w in value.edges(data="weight", default=1))
        case Mapping():
            return {str(key): describe(item) for key, item in value.items()}
        case list() | tuple() | range():
            return [describe(item) for item in value]
        case PurePath():
            return str(value)
        case partial():
            return describe([value.func, value.args, value.keywords])
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    if dataclasses.is_dataclass(value):
        telling = (field.name for field in dataclasses.fields(value) if field.compare)
        return {name: describe(getattr(value, name)) for name in telling}
    if hasattr(value, "get_params"):
        return {type(value).__name__: describe(value.get_params(deep=False))}
    if repr(value) == object.__repr__(value):
        public = {k: v for k, v in getattr(value, "__dict__", {}).items() if k[0] != "_"}
        return {type(value).__name__: {k: _text(v) for k, v in public.items()}}
    return _text(value)


def differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    """Where two descriptions differ, in words.

    >>> list(differences({"a": {"b": 1, "c": 2}}, {"a": {"b": 5, "c": 2}}))
    ['a.b was 1 and is now 5']
    """
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key} was {old!r:.80} and is now {new!r:.80}"


def _text(value: Any) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
