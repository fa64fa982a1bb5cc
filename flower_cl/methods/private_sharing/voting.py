"""A party's rows as votes. Its model has no part in that, since it has seen them all."""

from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.client.task_check import task_of_model
from flower_cl.core.arrays import Floats, Ints
from flower_cl.core.seeds import open_rows
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import encode
from flower_cl.data.landmarks import ONE_ROW, Chart, Space
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError
from flower_cl.methods.private_sharing.messages import PrivateConfig
from flower_cl.methods.private_sharing.rows import label_text, read_by_row
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.replies import Refusal


def check_classifier(party: Party) -> None:
    """By its settings alone: its labels have no say."""
    if (party.task or task_of_model(party)) == "regression":
        raise Refusal("task", "It is set up for regression, and private sharing is for classes.")


def voting_pool(party: Party) -> Rows:
    """The pool without its empty columns, which tell no two rows apart."""
    pool = holdings_of(read_by_row(party)).pool
    if pool.schema is None:
        return pool
    has_values = pd.DataFrame(pool.plain).notna().any()
    if not has_values.any():
        raise SetupError("The pool has no values.")
    return pool.pick([position for position, kept in enumerate(has_values) if kept])


class Voter:
    """Whether any step here fails depends on the pool and the columns, and never on a row."""

    def __init__(self, party: Party, config: PrivateConfig) -> None:
        self._party = read_by_row(party, config.classes)
        self._config = config
        self._held = holdings_of(self._party)
        if config.rows > len(self._held.pool):
            raise Refusal(
                "row-cap", f"It was asked about {config.rows:,} pool rows, and has fewer."
            )
        self.positions = open_rows(len(self._held.pool), config.rows)

    @cached_property
    def space(self) -> Space:
        """That of the run's pool rows."""
        return Space(self._pool.take(self.positions))

    def check(self) -> None:
        """Refuse a pool or columns with which it couldn't vote."""
        self.space.place(self._pool.take(slice(1)), self._columns)

    def chart(self, landmarks: list[int]) -> Chart:
        """For the landmarks that it was sent."""
        if max(landmarks) >= self._config.rows:
            raise Malformed("landmarks outside the pool")
        return Chart(self.space, landmarks)

    def votes(self, chart: Chart) -> NDArray[np.int64]:
        """The true ones, which must never leave."""
        classes = len(self._config.classes)
        train = self._held.given_train
        if train is None:
            return chart.votes(self._pool, np.empty(0, np.intp), classes)
        return chart.votes(train.rows, self.codes(train), classes, self._columns)

    def nearness(self, chart: Chart, rows: Rows | None = None) -> Floats:
        """For some of its own rows or, by default, the run's pool rows. A row has length 1."""
        points = self.space.points if rows is None else self.space.place(rows, self._columns)
        return chart.nearness(points) / ONE_ROW

    def codes(self, labeled: Labeled) -> Ints:
        """Each label is read by itself. One that is none of the stated classes has the code -1."""
        as_typed = np.array([label_text(label) for label in labeled.labels.tolist()], object)
        return encode(as_typed, self._config.classes)

    @cached_property
    def _pool(self) -> Rows:
        return voting_pool(self._party)

    @cached_property
    def _columns(self) -> list[int] | None:
        """The positions of those that the party has chosen to see."""
        chosen = self._party.columns
        if chosen is None:
            return None
        whole = self._held.pool
        positions = whole.locate(chosen, "The pool")
        if whole.schema is None or self._pool.schema is None:
            return positions
        names = [list(whole.schema)[position] for position in positions]
        kept = list(self._pool.schema)
        return [kept.index(name) for name in names if name in kept]
