"""One lock for all the state that a process's threads share.

That is the global random generators, the size of the thread pools, the import path, the filters for
warnings, the logger's level and the ids that Flower puts on a message.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _NextLock(threading.local):
    """The lock that this thread takes next. Until it holds one, that is the outermost lock."""

    lock = threading.Lock()


_next = _NextLock()


@contextmanager
def process_lock(
    within: "threading.Lock | None" = None, *, before_waiting: Callable[[], None] | None = None
) -> Iterator["threading.Lock"]:
    """Keep other threads from the process's shared state. One thread may nest these blocks.

    Yields the lock that nested blocks take. A thread that works for the holder passes that lock as
    ``within``, and so doesn't wait for the holder to finish. ``before_waiting`` is called if
    another thread holds the lock, and may raise to give up.

    >>> with process_lock(), process_lock():
    ...     print("no deadlock")
    no deadlock
    """
    outside = _next.lock
    lock = outside
    if within is not None and outside is _NextLock.lock:
        lock = within
    if before_waiting is not None and lock.locked():
        before_waiting()
    with lock:
        inside = threading.Lock()
        _next.lock = inside
        try:
            yield inside
        finally:
            _next.lock = outside


def _forget_other_threads() -> None:
    # A forked child has only the thread that forked, so another's lock would never be released.
    _NextLock.lock = threading.Lock()
    _next.lock = _NextLock.lock


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
