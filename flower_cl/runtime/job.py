"""A strategy with its parties, ready for any engine."""

import copy
import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np
import pandas as pd
from flwr.app import Context

from flower_cl.clientapp.handlers import Handler
from flower_cl.clientapp.progress import identity
from flower_cl.clientapp.role import Refusal
from flower_cl.errors import PartiesFailed, SetupError, listing
from flower_cl.learners.adapters import instantiate, needs_sizes
from flower_cl.learners.estimator import estimator_kind
from flower_cl.party import Party
from flower_cl.runtime.embedded import EmbeddedGrid
from flower_cl.runtime.parallel import ParallelGrid
from flower_cl.serverapp.collaboration import Collaboration, check_names
from flower_cl.serverapp.directory import sentences
from flower_cl.serverapp.prediction_sharing import PredictionSharing
from flower_cl.storage import folder_name

LARGE_POOL = 20_000_000
"""From this many values, a run is taken to need all cores."""


@dataclass(frozen=True)
class Job:
    strategy: Collaboration
    parties: list[Party]

    @classmethod
    def assemble(
        cls,
        strategy: Collaboration,
        parties: Sequence[Party],
        seed: int | None = None,
        **shared: Any,
    ) -> Self:
        """Give each party the ``shared`` rows that it lacks, and the strategy its parties."""
        if not isinstance(strategy, Collaboration):
            raise SetupError(f"{strategy!r:.60} is not a strategy that can be simulated.")
        parties = list(parties)
        if not parties or not all(isinstance(party, Party) for party in parties):
            raise SetupError("parties must be a list of at least one Party.")
        check_names(names := [party.name for party in parties])
        if strategy.parties is not None and sorted(strategy.parties) != sorted(names):
            raise SetupError(
                f"The strategy names {listing(strategy.parties)}, not {listing(names)}."
            )
        strategy = copy.copy(strategy)
        strategy.parties = strategy.parties or names
        strategy.seed = strategy.seed if seed is None else seed
        if all(party.test is None for party in parties):
            shared["test"] = _by_position(shared.get("test"))
        shared["metric"] = strategy.metric if callable(strategy.metric) else None
        parties = [
            replace(party, **{k: x for k, x in shared.items() if getattr(party, k) is None})
            for party in parties
        ]
        descriptions = _descriptions(parties)
        if isinstance(strategy, PredictionSharing) and strategy.task is None:
            strategy.task = "regression" if any(map(_regresses, parties)) else "classification"
        strategy.about = {**(strategy.about or {}), "parties": descriptions}
        strategy.settings()
        return cls(strategy, parties)

    @property
    def folder(self) -> Path:
        return Path(self.strategy.out or ".").absolute()

    def party(self, context: Context) -> Party | None:
        return _simulated(self.parties, context)

    def check(self) -> None:
        """Find what is wrong with the settings, the rows or the models, without training."""
        with tempfile.TemporaryDirectory() as scratch, self._embedded(Path(scratch)) as grid:
            copy.copy(self.strategy).check(grid)  # a strategy keeps the grid that it has met

    def run_embedded(self, workers: int | None = None) -> None:
        cores = max(joblib.cpu_count() // max(party.threads for party in self.parties), 1)
        with self._embedded(self.folder / "parties", workers or cores) as grid:
            self.strategy.start(grid)

    @contextmanager
    def _embedded(self, folder: Path, workers: int = 1) -> Iterator[EmbeddedGrid]:
        # Workers get the parties alone: the strategy may hold an oracle that can't be copied.
        handler = Handler(partial(_simulated, self.parties), folder, live={})
        heavy = any(np.size(party._holdings.pool) > LARGE_POOL for party in self.parties)
        logger = logging.getLogger("flwr")
        level = logger.level
        logger.setLevel(logging.WARNING)
        try:
            with (
                explained(folder),
                ParallelGrid(handler, len(self.parties), workers, heavy=heavy).running() as grid,
            ):
                yield grid
        finally:
            logger.setLevel(level)


def _simulated(parties: Sequence[Party], context: Context) -> Party | None:
    """The party of a simulated node."""
    place, nodes = (int(context.node_config[k]) for k in ("partition-id", "num-partitions"))
    if nodes < (needed := len(parties)):
        raise Refusal("too-few-nodes", f"{needed} parties can't run on {nodes} nodes.", needed)
    return parties[place] if place < needed else None


@contextmanager
def explained(parties: Path) -> Iterator[None]:
    """Put the parties' own words into a failure. Only a simulation can read their folders."""
    try:
        yield
    except PartiesFailed as failure:
        by_text, rest = dict[str, list[str]](), {}
        for name, reason in failure.failures.items():
            note = parties / folder_name(name) / "last_error.txt"
            if note.exists() and not reason.startswith(("sent", "missed", "is not connected")):
                by_text.setdefault(note.read_text(encoding="utf-8"), []).append(name)
                log = note.with_name("errors.log").read_text(encoding="utf-8")
            else:
                rest[name] = reason
        if not by_text:
            raise
        lines = [f"Party {listing(names)}: {text}" for text, names in by_text.items()]
        told = type(failure)("\n".join([*lines, sentences(rest)]).strip(), failure.failures)
        raise told from PartyTraceback(log[log.rfind("\n\n\n") + 1 :])


class PartyTraceback(Exception):
    """Shows where a party's error was raised, above the error that the caller gets."""


def _descriptions(parties: Sequence[Party]) -> dict[str, Any]:
    described, by_text = {}, dict[str, list[str]]()
    for party in parties:
        try:
            described[party.name] = identity(party)
        except SetupError as error:
            by_text.setdefault(str(error), []).append(party.name)
    if by_text:
        raise SetupError("\n".join(f"Party {listing(x)}: {text}" for text, x in by_text.items()))
    return described


def _by_position(test: Any) -> Any:
    """One test set for all needs no ids, so its index may be anything."""
    if isinstance(test, tuple | list) and len(test) == 2 and isinstance(test[0], pd.DataFrame):
        return test[0].reset_index(drop=True), test[1]
    return test


def _regresses(party: Party) -> bool:
    try:
        return (
            not needs_sizes(party.model)
            and estimator_kind(instantiate(party.model, 0)) == "regressor"
        )
    except Exception:
        return False  # the party will say what is wrong with its model
