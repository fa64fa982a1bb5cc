"""Pickling users' parties for another process of this machine."""

import io
import sys
from typing import Any

import cloudpickle

from flower_cl.learners.sources import is_module


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Torch won't pickle a parametrized layer, whose class it makes up. cloudpickle can."""
        if _is_parametrized(value):
            return object.__new__, (type(value),), vars(value)
        return super().reducer_override(value)


def dumps(value: Any, protocol: int | None = None, buffer_callback: Any = None) -> bytes:
    """As ``cloudpickle.dumps``."""
    pickled = io.BytesIO()
    _Pickler(pickled, protocol, buffer_callback).dump(value)
    return pickled.getvalue()


def _is_parametrized(value: Any) -> bool:
    return is_module(value) and sys.modules["torch"].nn.utils.parametrize.is_parametrized(value)
