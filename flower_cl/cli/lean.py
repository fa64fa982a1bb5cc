"""Importing a site's libraries with less CPU time and memory."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

READ_ON_IMPORT = {
    # OpenBLAS would start a thread for each core, which spins for a while. It adds threads later
    # if the site's ``threads`` asks for more.
    "OPENBLAS_NUM_THREADS": "1",
    # pandas loads Arrow if that is installed, and Arrow's own allocator would keep a second heap.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}
NEVER = 2**30


@contextmanager
def lean_imports() -> Iterator[None]:
    """Wrap the block in which a long-lived process first imports NumPy and the rest.

    What the block makes lives as long as the process. So the garbage collector looks only at the
    newest objects during the block, and at none of them afterwards. Variables that the user has
    set are kept, and the environment is put back for the user's own code.
    """
    added = {name: value for name, value in READ_ON_IMPORT.items() if name not in os.environ}
    thresholds = gc.get_threshold()
    os.environ.update(added)
    gc.set_threshold(thresholds[0], thresholds[1], NEVER)
    try:
        yield
        gc.freeze()
    finally:
        gc.set_threshold(*thresholds)
        for name in added:
            os.environ.pop(name, None)
