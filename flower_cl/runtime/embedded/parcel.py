"""Handing Python objects to other processes of this machine, through a folder."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from flower_cl.runtime import pickling

SHARED_BYTES = 2**20
PROTOCOL = 5
"""The first that lets an array's bytes travel apart from the pickle."""


def pack(value: Any, folder: Path) -> None:
    """Write ``value``. Large arrays get files of their own, which every reader maps."""
    shared = 0

    def stays_inline(buffer: pickle.PickleBuffer) -> bool:
        nonlocal shared
        if buffer.raw().nbytes < SHARED_BYTES:
            return True
        (folder / f"{shared:06}.array").write_bytes(buffer.raw())
        shared += 1
        return False

    pickled = pickling.dumps(value, PROTOCOL, buffer_callback=stays_inline)
    (folder / "value.pkl").write_bytes(pickled)


def unpack(folder: Path) -> Any:
    """What ``pack`` wrote. A change to one of its arrays stays in this process."""
    arrays = [np.memmap(path, mode="c") for path in sorted(folder.glob("*.array"))]
    return pickle.loads((folder / "value.pkl").read_bytes(), buffers=arrays)


def obstacle(value: Any) -> str | None:
    """Why ``value`` can't be pickled, or None if it can. No array is copied to find out."""
    try:
        pickling.dumps(value, PROTOCOL, buffer_callback=lambda _: False)
    except Exception as error:  # pickling runs the user's code
        return f"{type(error).__name__}: {error}"
    return None
