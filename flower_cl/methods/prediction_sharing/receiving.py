"""Turns the predictions that a party receives into pseudo-labels, in open and sealed exchange."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from flower_cl.core.arrays import Floats, Ints
from flower_cl.core.seeds import stream
from flower_cl.data.holdings import Labeled, groups_of
from flower_cl.data.sparse import Sparse
from flower_cl.learners.model import Model
from flower_cl.methods.prediction_sharing.aggregation import Aggregator, Probes
from flower_cl.methods.prediction_sharing.heard import Probe, SenderPredictions, build_heard
from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.methods.prediction_sharing.peers import Rating
from flower_cl.methods.prediction_sharing.quantiles import stated_quantiles
from flower_cl.methods.prediction_sharing.standardising import (
    SPARSE_DIMENSIONS,
    SparseStandardiser,
    Standardiser,
)
from flower_cl.methods.prediction_sharing.training import BlockTargets, TrainingPlan
from flower_cl.metrics.peers import Fault, PartyLog
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.base import Malformed
from flower_cl.storage.state import Saved
from flower_cl.tasks.columns import ByColumn

MOST_OWN_ROWS = 1000
MOST_POOL_ROWS = 2000
FEWEST_ROWS = (5, 50)
"""With fewer rows of its own or of the pool, a party can't rate peers by the nearest rows."""
MOST_VALUES = 2_000_000
"""The most values of pool rows in memory at once. Of wide rows, fewer are used."""
USUAL_SHARE = 1 / 3


class Received(NamedTuple):
    """The predictions for a span of steps, and the weights of the edges that they came along."""

    span: list[int]
    edges: Mapping[str, float]
    by_sender: Mapping[str, SenderPredictions]


def aggregator_of(party: Party, config: PredictionConfig) -> Aggregator:
    """Return the run's aggregator, set to use the party's own rule if it has one."""
    if config.aggregator is None:
        raise Malformed("a config with no aggregator")
    if party.consensus is not None:
        return config.aggregator.model_copy(update={"consensus": "own"})
    return config.aggregator


@dataclass
class PeerRatings(Saved):
    """A party's ratings of its peers so far. They never leave the party.

    Attributes
    ----------
    own_share : its own weight in its latest pseudo-labels. A rule of the user's shows none.
    own_shares : the same for each column, with several labels or numbers.
    """

    file = "ratings.json"

    ratings: dict[str, Rating] = field(default_factory=dict)
    own_share: float = USUAL_SHARE
    own_shares: list[float] | None = None


class Receiver:
    """Aggregates the predictions that a party receives, weighing its peers by its own labels."""

    def __init__(self, party: Party, plan: TrainingPlan, *, for_pool: bool) -> None:
        self.state = PeerRatings()
        self._for_pool = for_pool
        self._party = party
        self._plan = plan
        self._own: OwnLabels | None = None

    @property
    def left_out(self) -> dict[str, Fault]:
        """The peers that have no weight, and why."""
        return {name: rating.fault for name, rating in self.state.ratings.items() if rating.fault}

    @property
    def trusts_nobody(self) -> bool:
        """Whether it has peers, and has left them all out."""
        return 0 < len(self.left_out) == len(self.state.ratings.keys() - {self._party.name})

    def left_out_of(self, place: int) -> tuple[dict[str, Fault], bool]:
        """The peers that have no weight in one column, and whether they are all that send it."""
        peers = {name: x for name, x in self.state.ratings.items() if name != self._party.name}
        rated = {name: x.columns[place] for name, x in peers.items() if place in x.columns}
        left_out = {name: rating.fault for name, rating in rated.items() if rating.fault}
        return left_out, 0 < len(left_out) == len(rated)

    def aggregate(
        self, received: Sequence[Received], made_in: int, model: Model, log: PartyLog
    ) -> BlockTargets:
        """Make pseudo-labels for the spans for which predictions came, and update the ratings.

        ``made_in`` is the round in which the senders made those predictions.
        """
        party = self._party
        config = self._plan.config
        about = (config.metric, config.kind, stated_quantiles(model))
        heard_by_span = [
            build_heard(party.name, made_in, x.edges, x.by_sender, *about) for x in received
        ]
        spans = [x.span for x, heard in zip(received, heard_by_span, strict=True) if heard]
        if not spans:
            return BlockTargets([], None)
        aggregator = aggregator_of(party, config)
        probes = []
        if aggregator.rates_peers:
            self._own = self._own or OwnLabels(party, self._plan, model, for_pool=self._for_pool)
            probes = [self._own.probes(config.schedule.rows(*span)) for span in spans]
        with np.errstate(all="ignore"):
            heard = list(filter(None, heard_by_span))
            targets, parts = aggregator.aggregate(
                heard, party.consensus, probes, self.state.ratings
            )
        for part in parts:
            log.received(part.weights)
            self.state.ratings |= part.ratings
            if aggregator.consensus != "own":
                total = sum(part.weights.values()) or 1
                self.state.own_share = part.weights.get(party.name, 0.0) / total
                self.state.own_shares = part.own_shares
        return BlockTargets(spans, config.pack_targets(targets, aggregator))


class OwnLabels:
    """Makes probes from a sample of a party's labeled rows, in the columns of its ``model``."""

    def __init__(self, party: Party, plan: TrainingPlan, model: Model, *, for_pool: bool) -> None:
        held = holdings_of(party)
        self._labeled = [rows for rows in (held.train, held.validation) if rows is not None]
        self._plan = plan
        self._model = model
        self._for_pool = for_pool
        self._latest: tuple[Ints, Probes] | None = None

    def probes(self, positions: Ints) -> Probes:
        """Make probes for these pool rows: none where the rows are too few or have no distances."""
        if self._latest is None or not np.array_equal(self._latest[0], positions):
            try:
                self._latest = positions, self._probes(positions)
            except (ValueError, TypeError):  # rows that only the party's own code can read
                self._latest = positions, {}
        return self._latest[1]

    def _probes(self, positions: Ints) -> Probes:
        samples = self._samples
        count = min(len(positions), self._most_rows)
        sizes = (sum(len(sample.labels) for sample in samples), count)
        if any(size < fewest for size, fewest in zip(sizes, FEWEST_ROWS, strict=True)):
            return {}
        places = np.linspace(0, len(positions) - 1, count).astype(np.intp)
        own = np.concatenate([self._standardiser(sample.rows) for sample in samples])
        targets = np.concatenate([self._model.targets(sample.labels) for sample in samples])
        pool = self._standardiser(self._plan.rows(positions[places]))
        quantiles = stated_quantiles(self._model)
        probes = {}
        for place, rows, truth in self._parts(targets):
            probe = Probe.of(own[rows], truth, pool)
            probes[place] = probe._replace(
                nearest=places[probe.nearest],
                for_own=not self._for_pool,
                off_centre=quantiles is not None and quantiles[place] is not None,
            )
        return probes

    def _parts(self, targets: Floats) -> Iterator[tuple[int, Ints | slice, Floats]]:
        """For each column with enough labels: its place, the rows with one, and their targets."""
        kind = self._model.task.kind
        if not isinstance(kind, ByColumn):
            yield 0, slice(None), targets
            return
        for place, column in enumerate(targets.T):
            rows = np.flatnonzero(~np.isnan(column))
            if len(rows) >= FEWEST_ROWS[0]:
                yield place, rows, kind.as_single(column[rows])

    @cached_property
    def _most_rows(self) -> int:
        pool = self._plan.pool
        width = SPARSE_DIMENSIONS if isinstance(pool, Sparse) else math.prod(pool.shape)
        if self._model.features.holds_media(pool):
            width = 2 * MOST_VALUES // MOST_POOL_ROWS
        return min(MOST_POOL_ROWS, MOST_VALUES // width)

    @cached_property
    def _samples(self) -> list[Labeled]:
        """The labeled rows to use: one of each group and, if too many, the rarer classes first."""
        samples = []
        for labeled in self._labeled:
            order = stream("own labels").permutation(len(labeled.labels))
            order = order[np.sort(np.unique(groups_of(labeled)[order], return_index=True)[1])]
            strata = self._model.task.kind.fold_strata(labeled.labels[order])
            if strata is not None:
                places = pd.Series(strata).groupby(strata).cumcount()
                order = order[np.argsort(places.to_numpy(), stable=True)]
            samples.append(labeled.at(np.sort(order[: min(MOST_OWN_ROWS, self._most_rows)])))
        return samples

    @cached_property
    def _standardiser(self) -> Standardiser | SparseStandardiser:
        select = self._model.features.match
        sample = self._plan.sample(self._most_rows)
        is_sparse = isinstance(select(sample.take(slice(1))), Sparse)
        return (SparseStandardiser if is_sparse else Standardiser)(select, sample)
