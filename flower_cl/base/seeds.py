"""Random streams that depend on the run's seed, and on nothing else in the process."""

import hashlib
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

import numpy as np
from threadpoolctl import ThreadpoolController


def derive_seed(*keys: int | str) -> int:
    """A 31-bit seed, which every framework accepts, for one purpose.

    >>> derive_seed(0, "north", 300) == derive_seed(0, "north", 300) != derive_seed(0, "south", 300)
    True
    """
    digest = hashlib.sha256("\0".join(map(str, keys)).encode()).digest()
    return int.from_bytes(digest[:4]) >> 1


def stream(*keys: int | str) -> np.random.RandomState:
    """A generator for one purpose. NumPy keeps this kind identical across its releases."""
    return np.random.RandomState(derive_seed(*keys))


@contextmanager
def repeatable(seed: int, threads: int = 1) -> Iterator[None]:
    """Seed the global generators and fix the thread count, then put all back as it was.

    Users' models draw from the global generators, and sums depend on how they are threaded.
    """
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if "torch" in sys.modules:
            undo.enter_context(_repeatable_torch(seed, threads))
        undo.enter_context(_thread_pools(len(sys.modules)).limit(limits=threads))
        yield


@lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> ThreadpoolController:
    # Finding the pools takes milliseconds, and only an import can add one.
    return ThreadpoolController()


@contextmanager
def _repeatable_torch(seed: int, threads: int) -> Iterator[None]:
    import torch

    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]
    with torch.random.fork_rng(devices=gpus), ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(torch.set_flush_denormal, sys.float_info.min / 2 == 0)
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        torch.set_num_threads(threads)
        # Adam's averages decay into denormals, on which a CPU is many times slower.
        torch.set_flush_denormal(True)
        yield
