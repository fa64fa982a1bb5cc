"""Random streams that depend on the run's seed, and on nothing else in the process."""

import hashlib
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache

import numpy as np
from threadpoolctl import ThreadpoolController

from flower_cl.core.arrays import Ints
from flower_cl.core.locking import process_lock

_threads: ContextVar[int | None] = ContextVar("threads", default=None)


def derive_seed(*keys: int | str) -> int:
    """Derive a seed for the purpose that the keys name. Every framework accepts its 31 bits.

    >>> derive_seed(0, "north", 300) == derive_seed(0, "north", 300) != derive_seed(0, "south", 300)
    True
    """
    purpose = "\0".join(str(key) for key in keys)
    digest = hashlib.sha256(purpose.encode()).digest()
    return int.from_bytes(digest[:4]) >> 1


def stream(*keys: int | str) -> np.random.RandomState:
    """A generator for the purpose that the keys name. Its numbers are the same in every NumPy."""
    return np.random.RandomState(derive_seed(*keys))


@contextmanager
def repeatable(seed: int, threads: int = 1) -> Iterator[None]:
    """Seed the global generators and fix the thread count, then put all back as it was.

    Users' models draw from the global generators, and sums depend on how they are threaded.
    All threads share both, so one waits here until another's block, or its whole run, has ended.
    """
    with process_lock(), ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(_threads.reset, _threads.set(threads))
        random.seed(seed)
        np.random.seed(seed)
        if "torch" in sys.modules:
            undo.enter_context(_repeatable_torch(seed, threads))
        pools = _thread_pools(len(sys.modules))
        undo.enter_context(pools.limit(limits=threads))
        yield


def allowed_threads() -> int | None:
    """The thread count of the enclosing ``repeatable`` block, or None outside one.

    It is for libraries that threadpoolctl can't limit, and that must be told.
    """
    return _threads.get()


@lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> ThreadpoolController:
    # Finding the pools takes milliseconds, and only an import can add one.
    return ThreadpoolController()


@contextmanager
def _repeatable_torch(seed: int, threads: int) -> Iterator[None]:
    import torch

    gpus = []
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        gpus = list(range(torch.cuda.device_count()))
    # Torch can't be asked whether it flushes denormals, but arithmetic shows it.
    was_flushing = sys.float_info.min / 2 == 0
    with torch.random.fork_rng(devices=gpus), ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(torch.set_flush_denormal, was_flushing)
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        torch.set_num_threads(threads)
        # Adam's averages decay into denormals, on which a CPU is many times slower.
        torch.set_flush_denormal(True)
        yield


@lru_cache(maxsize=4)
def open_rows(pool_size: int, count: int) -> Ints:
    """The ``count`` pool positions that a site with that cap answers for.

    No seed enters, and a smaller set lies within a larger: new runs reveal no further rows.
    """
    return np.sort(stream("open rows").permutation(pool_size)[:count])
