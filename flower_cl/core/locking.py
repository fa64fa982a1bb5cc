"""Threads take turns with what a process has only one of.

That is the global random generators, the size of the thread pools, the import path, the filters
for warnings, the logger's level and the ids that Flower puts on a message.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _Queue(threading.local):
    """The lock at which a thread waits. Outside any turn it is the same for all threads."""

    lock = threading.Lock()


_queue = _Queue()


@contextmanager
def process_lock(
    within: "threading.Lock | None" = None, *, before_waiting: Callable[[], None] | None = None
) -> Iterator["threading.Lock"]:
    """Wait until no other thread has its turn. A thread may take a turn inside its own.

    Yields the lock for turns inside this one. A thread that works for the holder gives that lock
    as ``within``, and so doesn't wait for the holder to end. ``before_waiting`` is called if the
    turn is taken, and may raise to give up.

    >>> with process_lock(), process_lock():
    ...     print("no deadlock")
    no deadlock
    """
    outside = _queue.lock
    lock = outside
    if within is not None and outside is _Queue.lock:
        lock = within
    if before_waiting is not None and lock.locked():
        before_waiting()
    with lock:
        inside = threading.Lock()
        _queue.lock = inside
        try:
            yield inside
        finally:
            _queue.lock = outside


def _forget_other_threads() -> None:
    # A forked child has only the thread that forked, so a turn held by another would never end.
    _Queue.lock = threading.Lock()
    _queue.lock = _Queue.lock


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
