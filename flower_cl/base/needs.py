"""Adding up the memory that the parties in this process expect to need."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from flower_cl.base.memory import spare_memory

MEGABYTE = 10**6


class Need(NamedTuple):
    """Bytes that are ``kept`` through a run, and more that are taken in ``passing``."""

    kept: int
    passing: int


_declared: ContextVar[list[Need] | None] = ContextVar("needs", default=None)


@contextmanager
def gathering() -> Iterator[list[Need]]:
    """All that are declared meanwhile. A party in another process is not among them."""
    needs: list[Need] = []
    token = _declared.set(needs)
    try:
        yield needs
    finally:
        _declared.reset(token)


def declare(need: Need) -> None:
    """Tell whoever is gathering."""
    needs = _declared.get()
    if needs is not None:
        needs.append(need)


def shortage(*needs: Need) -> str | None:
    """The figures, if there is too little for these, which take turns."""
    needed = sum(need.kept for need in needs) + max(need.passing for need in needs)
    spare = spare_memory()
    if spare is None or needed <= spare:
        return None
    return f"about {needed / MEGABYTE:,.0f} MB of memory, and {spare / MEGABYTE:,.0f} MB is free"
