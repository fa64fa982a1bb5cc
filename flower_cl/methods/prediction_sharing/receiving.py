"""From the predictions that a party receives to its targets, in open and in sealed exchange."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.decomposition import TruncatedSVD
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from flower_cl.core.arrays import Floats, Ints
from flower_cl.core.seeds import stream
from flower_cl.data.holdings import Labeled, groups_of
from flower_cl.data.rows import Rows
from flower_cl.data.scaled import Scaled
from flower_cl.data.sparse import Sparse
from flower_cl.learners.model import Model
from flower_cl.methods.prediction_sharing.aggregation import Aggregator
from flower_cl.methods.prediction_sharing.heard import SenderPredictions, hear
from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.methods.prediction_sharing.peers import Probe, Rating
from flower_cl.methods.prediction_sharing.training import TrainingConfig
from flower_cl.metrics.peers import Fault, PartyLog
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.base import Malformed
from flower_cl.storage.state import Saved

MOST_OWN_ROWS = 1000
MOST_POOL_ROWS = 2000
FEWEST_ROWS = (5, 50)
"""Of the party's own and of the pool's, under which the nearest rows say nothing."""
MOST_VALUES = 2_000_000
"""Of pool rows in memory at once. Wide rows are judged by fewer."""
SPARSE_DIMENSIONS = 50
USUAL_SHARE = 1 / 3


class Received(NamedTuple):
    """The predictions about a span of steps, and the weights of the edges that they came along."""

    span: list[int]
    edges: Mapping[str, float]
    voices: Mapping[str, SenderPredictions]


def aggregator_of(party: Party, config: PredictionConfig) -> Aggregator:
    """That of the terms, with the party's own rule if it has one."""
    if config.aggregator is None:
        raise Malformed("a config with no aggregator")
    if party.consensus is not None:
        return config.aggregator.model_copy(update={"consensus": "own"})
    return config.aggregator


@dataclass
class PeerRatings(Saved):
    """What a party has made of its peers so far. It never leaves the party.

    Attributes
    ----------
    own_share : its own weight in its latest pseudo-labels. A rule of the user's shows none.
    """

    file = "ratings.json"

    ratings: dict[str, Rating] = field(default_factory=dict)
    own_share: float = USUAL_SHARE


class Receiver:
    """Aggregates the predictions that a party receives, weighing its peers by its own labels."""

    def __init__(self, party: Party, training: TrainingConfig, *, for_pool: bool) -> None:
        self.state = PeerRatings()
        self._for_pool = for_pool
        self._party = party
        self._training = training
        self._own: OwnLabels | None = None

    @property
    def left_out(self) -> dict[str, Fault]:
        """The peers that have no weight, and why."""
        return {name: rating.fault for name, rating in self.state.ratings.items() if rating.fault}

    @property
    def trusts_nobody(self) -> bool:
        """Whether it has peers, and has left them all out."""
        return 0 < len(self.left_out) == len(self.state.ratings.keys() - {self._party.name})

    def targets(
        self, received: Sequence[Received], made_in: int, model: Model, log: PartyLog
    ) -> tuple[list[list[int]], Floats | None]:
        """The spans about which anything came, and their targets in turn."""
        party = self._party
        config = self._training.config
        each = [hear(party.name, made_in, x.edges, x.voices, config.metric) for x in received]
        spans = [x.span for x, heard in zip(received, each, strict=True) if heard]
        if not spans:
            return [], None
        aggregator = aggregator_of(party, config)
        probes = []
        if aggregator.rates_peers:
            self._own = self._own or OwnLabels(party, self._training, model)
            probes = [self._own.probe(config.schedule.rows(*span)) for span in spans]
            probes = [probe and probe._replace(for_own=not self._for_pool) for probe in probes]
        with np.errstate(all="ignore"):
            heard = list(filter(None, each))
            targets, parts = aggregator.aggregate(
                heard, party.consensus, probes, self.state.ratings
            )
        for part in parts:
            log.received(part.say)
            self.state.ratings |= part.ratings
            if aggregator.consensus != "own":
                self.state.own_share = part.say.get(party.name, 0.0) / (sum(part.say.values()) or 1)
        return spans, targets


class OwnLabels:
    """A sample of a party's labeled rows, in the columns that its ``model`` sees."""

    def __init__(self, party: Party, training: TrainingConfig, model: Model) -> None:
        held = holdings_of(party)
        self._labeled = [rows for rows in (held.train, held.validation) if rows is not None]
        self._training = training
        self._model = model
        self._latest: tuple[Ints, Probe | None] | None = None

    def probe(self, positions: Ints) -> Probe | None:
        """For predictions about these pool rows. None where there are no distances to go by."""
        if self._latest is None or not np.array_equal(self._latest[0], positions):
            try:
                self._latest = positions, self._probe(positions)
            except (ValueError, TypeError):  # rows that only the party's own code can read
                self._latest = positions, None
        return self._latest[1]

    def _probe(self, positions: Ints) -> Probe | None:
        samples = self._samples
        count = min(len(positions), self._most_rows)
        sizes = (sum(len(sample.labels) for sample in samples), count)
        if any(size < fewest for size, fewest in zip(sizes, FEWEST_ROWS, strict=True)):
            return None
        places = np.linspace(0, len(positions) - 1, count).astype(np.intp)
        own = np.concatenate([self._numbers(sample.rows) for sample in samples])
        targets = np.concatenate([self._model.targets(sample.labels) for sample in samples])
        probe = Probe.of(own, targets, self._numbers(self._training.rows(positions[places])))
        return probe._replace(nearest=places[probe.nearest])

    @cached_property
    def _most_rows(self) -> int:
        pool = self._training.pool
        width = SPARSE_DIMENSIONS if isinstance(pool, Sparse) else math.prod(pool.shape)
        if self._model.features.holds_media(pool):
            width = 2 * MOST_VALUES // MOST_POOL_ROWS
        return min(MOST_POOL_ROWS, MOST_VALUES // width)

    @cached_property
    def _samples(self) -> list[Labeled]:
        """One row of a group. Of too many rows, those of the rarer classes stay."""
        samples = []
        for labeled in self._labeled:
            order = stream("own labels").permutation(len(labeled.labels))
            order = order[np.sort(np.unique(groups_of(labeled)[order], return_index=True)[1])]
            if not self._model.task.regression:
                labels = pd.Series(labeled.labels[order])
                order = order[np.argsort(labels.groupby(labels).cumcount().to_numpy(), stable=True)]
            samples.append(labeled.at(np.sort(order[: min(MOST_OWN_ROWS, self._most_rows)])))
        return samples

    def _numbers(self, rows: Rows) -> Floats:
        return self._standardised(self._model.features.match(rows))

    @cached_property
    def _standardised(self) -> Callable[[Rows], Floats]:
        """By rules from the pool. Sparse rows are placed in its main directions."""
        sample = self._model.features.match(self._training.sample(self._most_rows))
        if not isinstance(sample, Sparse):
            scaled = Scaled.learn(sample, columns=None)
            return lambda rows: scaled.encode(scaled.features.match(rows))
        directions = TruncatedSVD(min(SPARSE_DIMENSIONS, *sample.shape), random_state=0)
        steps = make_pipeline(Normalizer(), directions, StandardScaler()).fit(sample.plain)
        return lambda rows: steps.transform(rows.plain)
