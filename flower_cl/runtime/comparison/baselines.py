"""Measures one seed of a comparison: the run itself, and each baseline beside it."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import networkx as nx
import pandas as pd

from flower_cl.core.settings import amended
from flower_cl.errors import SetupError, listing
from flower_cl.evaluation.columns import column_word, mixes_units, units_caveat
from flower_cl.evaluation.comparison import Comparison
from flower_cl.evaluation.result import RunResult
from flower_cl.methods import ExchangeName
from flower_cl.methods.label_sharing.labeling.oracles import Person
from flower_cl.methods.label_sharing.strategy import LabelSharing
from flower_cl.methods.private_sharing.strategy import PrivateSharing
from flower_cl.party import Party, holdings_of
from flower_cl.runtime.comparison.federation import federate
from flower_cl.runtime.comparison.pooling import NotApplicable, Pooling
from flower_cl.runtime.job import Job
from flower_cl.runtime.simulation import simulate
from flower_cl.scenario.loading import Scenario
from flower_cl.server.strategy import Collaboration

Scores = Mapping[str, float | None]

NONE_IN_LABEL_SHARING = (
    "Label sharing has no other baseline. Alone is already a party with the same labels and no "
    "peers, and the parties hold columns of the same rows, so there are no rows to pool."
)
SYNTHETIC = (
    "The synthetic pool is drawn from sums over every party's rows, so even with no edges a party "
    "learns something from the others."
)


class Measurement:
    """Runs a scenario once, in a temporary folder, and then the baselines that are asked for."""

    def __init__(self, scenario: Scenario, seed: int, workers: int | None) -> None:
        self._strategy = amended(_for_comparing(scenario), seed=seed)
        job = Job.assemble(self._strategy, scenario.parties)
        job.check_can_begin()
        self._given = scenario.parties
        self._parties = job.parties
        self._workers = workers
        self._notes: list[str] = []
        self._flower: str | None = None
        if not (isinstance(job.strategy, LabelSharing) or any(map(_can_be_scored, job.parties))):
            raise SetupError("A comparison needs test or validation rows, and no party has any.")

    def run(self, baselines: Sequence[str], begins: Callable[[str], None]) -> Comparison:
        """Measure every party. ``begins`` is told the name of each column as its work begins."""
        begins("together")
        result = simulate(self._strategy, self._given, workers=self._workers)
        scores = result.scores[["alone", "together"]].reindex([x.name for x in self._parties])
        pooling = Pooling(self._parties, result.summary)
        self._note_columns(result)
        # A party that withholds its scores, or scores itself on train rows, gets no baseline's.
        scored = [
            party
            for party in self._parties
            if _can_be_scored(party) and result.summary["parties"][party.name]["scored_on"]
        ]
        measures = {"no_edges": self._no_edges, "pooled": self._pooled, "flower": self._federated}
        for column in baselines:
            begins(column)
            found: Scores = {}
            if isinstance(self._strategy, LabelSharing):
                self._notes.append(NONE_IN_LABEL_SHARING)
            elif scored:
                with warnings.catch_warnings(action="ignore"):  # the run has given those of use
                    found = measures[column](pooling, scored)
            scores[column] = pd.Series(found, dtype=float)
        table = pd.concat({self._strategy.seed: scores}, names=["seed", "party"])
        return Comparison(table, result.summary["metric"], self._flower, self._notes)

    def _note_columns(self, result: RunResult) -> None:
        """Say how to read a mean over several labels or numbers."""
        task, metric = result.summary["task"], result.summary["metric"]
        if mixes_units(task, metric):
            self._notes.append(units_caveat([metric]))
        if "new_together" in result.gains:
            word = column_word(task)
            self._notes.append(
                f"Alone and with no edges, a party scores as a constant answer does on the {word}s "
                f"that it never had. Pooled has every party's {word}s. A run's report shows the "
                f"gain on a party's own {word}s apart."
            )

    def _no_edges(self, pooling: Pooling, scored: Sequence[Party]) -> Scores:
        """Run the same strategy again, with each party receiving only from itself."""
        strategy = amended(self._strategy, graph=nx.empty_graph([x.name for x in self._given]))
        parties = self._given
        if strategy.exchange == "summed":
            exchange: ExchangeName = "open" if isinstance(strategy, PrivateSharing) else "sealed"
            self._notes.append(
                f"A sum follows no graph, so no edges is run in {exchange} exchange."
            )
            strategy = amended(strategy, exchange=exchange)
            parties = [_allowing(exchange, party) for party in parties]
        if holdings_of(self._parties[0]).is_synthetic:
            self._notes.append(SYNTHETIC)
        with self._noting("There is no run with no edges"):
            together = simulate(strategy, parties, workers=self._workers).scores["together"]
            return {party.name: together[party.name] for party in scored}
        return {}

    def _pooled(self, pooling: Pooling, scored: Sequence[Party]) -> Scores:
        scores = {}
        failed: dict[str, list[str]] = {}
        for party in scored:
            try:
                scores[party.name] = pooling.score(party, pooling.fitted(party))
            except Exception as error:  # it runs the user's model
                failed.setdefault(_reason(error), []).append(party.name)
        self._notes += [f"No pooled score for {listing(x)}: {why}." for why, x in failed.items()]
        return scores

    def _federated(self, pooling: Pooling, scored: Sequence[Party]) -> Scores:
        with self._noting("No baseline from Flower"):
            self._flower, model = federate(pooling)
            return {party.name: pooling.score(party, model) for party in scored}
        return {}

    @contextmanager
    def _noting(self, opening: str) -> Iterator[None]:
        """Turn a baseline's failure into a note, so that the other columns are not lost."""
        try:
            yield
        except Exception as error:  # it runs the user's model
            self._notes.append(f"{opening}: {_reason(error)}.")


def _for_comparing(scenario: Scenario) -> Collaboration:
    """Copy the strategy without its folder and trackers. Refuse one that can't be run at will."""
    strategy = scenario.strategy
    if not scenario.parties:
        raise SetupError("A comparison needs every party's rows, and this scenario has no data.")
    if not isinstance(strategy, Collaboration):
        raise SetupError(f"{type(strategy).__name__} trains nothing, so it can't be compared.")
    if strategy.start_from is not None:
        raise SetupError(
            "A comparison trains from the beginning, since an earlier run's models have learned "
            "from peers. Leave start_from out."
        )
    if isinstance(strategy, LabelSharing) and _may_ask_a_person(strategy.oracle):
        raise SetupError(
            "A comparison never asks a person for labels, nor a function that might. "
            "Give the oracle as a file of labels, or as labels by id."
        )
    return amended(strategy, out=None, resume=False, trackers=None)


def _may_ask_a_person(oracle: Any) -> bool:
    is_named = isinstance(oracle, str) and oracle == "person"
    return is_named or isinstance(oracle, Person) or callable(oracle)


def _can_be_scored(party: Party) -> bool:
    return party.test is not None or party.validation is not None


def _allowing(exchange: ExchangeName, party: Party) -> Party:
    """Let a simulated party take part in this exchange. With no edges, no peer hears it."""
    return amended(party, disclosure=amended(party.disclosure, exchanges=(exchange,)))


def _reason(error: Exception) -> str:
    said = " ".join(str(error).split()).removesuffix(".")
    if isinstance(error, NotApplicable):
        return said
    return f"it failed with {type(error).__name__}: {said:.300}"
