"""A strategy with its parties, ready for any engine."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
from flwr.app import Context

from flower_cl.clientapp.participant import Refusal
from flower_cl.errors import SetupError, listing
from flower_cl.learners.adapters import instantiate, needs_sizes
from flower_cl.learners.estimator import estimator_kind
from flower_cl.party import Party, identity
from flower_cl.serverapp.strategies.collaboration import Collaboration, check_names
from flower_cl.serverapp.strategies.prediction_sharing import PredictionSharing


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
        return simulated_party(self.parties, context)


def simulated_party(parties: Sequence[Party], context: Context) -> Party | None:
    """The party of a simulated node."""
    place, nodes = (int(context.node_config[k]) for k in ("partition-id", "num-partitions"))
    if nodes < (needed := len(parties)):
        raise Refusal("too-few-nodes", f"{needed} parties can't run on {nodes} nodes.", needed)
    return parties[place] if place < needed else None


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
