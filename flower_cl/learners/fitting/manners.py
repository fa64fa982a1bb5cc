"""Keeping an estimator to its party's threads, quiet, and out of the working folder."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from flower_cl.core.seeds import allowed_threads
from flower_cl.learners.fitting.aliases import aliases
from flower_cl.learners.fitting.parts import (
    change,
    last_step,
    library_of,
    parameters_of,
    parts_of,
    takes,
)

THREAD_SETTINGS = {
    "xgboost": ("n_jobs", "nthread"),
    "lightgbm": ("n_jobs",),
    "catboost": ("thread_count",),
}
"""Left alone, these libraries take every core. The first name is the usual one."""
VOLUME_SETTINGS = {"verbose", "verbosity", "verbose_eval", "silent", "logging_level"}


def manners(part: Any, settings: dict[str, Any], arguments: Collection[str]) -> dict[str, Any]:
    """The changes to one part's settings. Output that its owner asked for stays on."""
    changes = _threading(part, settings)
    library = library_of(part)
    stated = {name for name, value in settings.items() if value is not None}
    stated |= {name.rpartition("__")[2] for name in arguments}
    has_volume = not stated.isdisjoint(aliases(part, VOLUME_SETTINGS))
    if library == "lightgbm" and not has_volume:
        changes["verbose"] = -1
    if library == "catboost" and not has_volume:
        changes["logging_level"] = "Silent"
    if library == "catboost" and not stated & {"allow_writing_files", "train_dir", "save_snapshot"}:
        changes["allow_writing_files"] = False
    return changes


@contextmanager
def within_threads(brought: Any) -> Iterator[None]:
    """Hold a model that its owner fitted to the party's threads, and then give it back its own."""
    with ExitStack() as undo:
        for part in parts_of(brought).values():
            if library_of(part) == "catboost":
                continue  # it is told at each prediction
            settings = parameters_of(part, deep=False)
            changes = _threading(part, settings)
            undo.callback(change, part, {name: settings.get(name) for name in changes})
            change(part, changes)
        yield


def answering_arguments(fitted: Any, method: str) -> dict[str, Any]:
    """CatBoost predicts on every core, however it was fitted."""
    threads = allowed_threads()
    last = last_step(fitted)[1]
    if threads is None or library_of(last) != "catboost" or not takes(last, method, "thread_count"):
        return {}
    return {"thread_count": threads}


def _threading(part: Any, settings: dict[str, Any]) -> dict[str, Any]:
    threads = allowed_threads()
    if threads is None:
        return {}
    names = aliases(part, THREAD_SETTINGS.get(library_of(part) or "", ()))
    stated = {name: settings[name] for name in names or ["n_jobs"] if name in settings}
    stated = {name: count for name, count in stated.items() if isinstance(count, int)}
    if names and not stated:
        return {names[0]: threads}
    changes = {name: threads for name, count in stated.items() if not 0 < count <= threads}
    if library_of(part) == "lightgbm" and "n_jobs" not in stated:  # its None beats most aliases
        changes["n_jobs"] = min((stated | changes).values())
    return changes
