"""Pickles users' parties for another process of this machine. No pickle goes over the network."""

import io
import pickle
import sys
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from flower_cl.learners.sources import is_module

SHARED_BYTES = 2**20
"""From this size, a saved array gets a file of its own."""
PROTOCOL = 5
"""The first protocol that can keep an array's bytes outside the pickle."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Pickle a parametrized layer by value. Torch refuses to, since it makes up the class."""
        if _is_parametrized(value):
            return object.__new__, (type(value),), vars(value)
        return super().reducer_override(value)


def _is_parametrized(value: Any) -> bool:
    return is_module(value) and sys.modules["torch"].nn.utils.parametrize.is_parametrized(value)


def dumps(value: Any, protocol: int | None = None, buffer_callback: Any = None) -> bytes:
    """Pickle a value as ``cloudpickle.dumps`` does, torch's parametrized layers included."""
    pickled = io.BytesIO()
    _Pickler(pickled, protocol, buffer_callback).dump(value)
    return pickled.getvalue()


def save(value: Any, folder: Path) -> None:
    """Write a value to a folder. Large arrays get files of their own, which readers share."""
    shared = 0

    def stays_inline(buffer: pickle.PickleBuffer) -> bool:
        nonlocal shared
        if buffer.raw().nbytes < SHARED_BYTES:
            return True
        (folder / f"{shared:06}.array").write_bytes(buffer.raw())
        shared += 1
        return False

    pickled = dumps(value, PROTOCOL, buffer_callback=stays_inline)
    (folder / "value.pkl").write_bytes(pickled)


def load(folder: Path) -> Any:
    """Read what ``save`` wrote. Arrays are mapped copy-on-write, so changes stay private."""
    arrays = [np.memmap(path, mode="c") for path in sorted(folder.glob("*.array"))]
    return pickle.loads((folder / "value.pkl").read_bytes(), buffers=arrays)


def why_unpicklable(value: Any) -> str | None:
    """Return the error that pickling a value raises, or None. No array is copied to find out."""
    try:
        dumps(value, PROTOCOL, buffer_callback=lambda _: False)
    except Exception as error:  # pickling runs the user's code
        return f"{type(error).__name__}: {error}"
    return None
