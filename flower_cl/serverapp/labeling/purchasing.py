"""Spending the label budget: which rows are asked about in a round, and getting their labels."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from flower_cl.base.arrays import Ints
from flower_cl.data.labels import Label
from flower_cl.errors import Paused, SetupError, listing
from flower_cl.methods.labels.queries import draw, take_turns
from flower_cl.serverapp.labeling.answers import read_answers, take_answers
from flower_cl.serverapp.labeling.ledger import Ledger, Query
from flower_cl.serverapp.labeling.oracles import Function, KnownLabels, Person, consult
from flower_cl.serverapp.labeling.sheets import ANSWER, SKIP, write_sheet


class Purchasing:
    """The budget counts labels, so a skipped row costs nothing."""

    def __init__(
        self, ledger: Ledger, oracle: Function | Person, ids: Sequence[Any], budget: int
    ) -> None:
        self.ledger, self._oracle, self._ids, self._budget = ledger, oracle, ids, budget
        self.positions = {str(key): position for position, key in enumerate(ids)}
        self._askable = np.ones(len(ids), bool)
        if isinstance(oracle, KnownLabels):
            self._askable = np.array([key in oracle.labels for key in self.positions])
            if not (known := int(self._askable.sum())):
                raise SetupError(
                    f"{oracle.source} has the ids {listing(oracle.labels, 3)}, "
                    f"and none of the pool's: {listing(ids[:3])}."
                )
            if known < len(ids):
                text = f"{oracle.source} labels {known:,} of the {len(ids):,} rows in the pool."
                warnings.warn(f"{text} Only those can be bought.", stacklevel=2)

    def free(self, server_round: int) -> Ints:
        """The positions that had not been asked about by the end of a round."""
        free = self._askable.copy()
        asked = self.ledger.having("open", "labeled", "skipped", until=server_round)
        free[[self.positions[str(query.id)] for query in asked]] = False
        return np.flatnonzero(free)

    def goes_on(self, server_round: int) -> bool:
        if len(self.ledger.having("labeled", until=server_round)) >= self._budget:
            return False
        return bool(self.ledger.having("open")) or len(self.free(server_round)) > 0

    def choose(
        self,
        server_round: int,
        rankings: Mapping[str, Ints],
        batch_size: int,
        explore: float,
        rng: np.random.RandomState,
    ) -> None:
        """Fill the round's batch. A resumed run keeps the batches that it already has."""
        ledger = self.ledger
        if ledger.round >= server_round:
            return
        carried, asked = ledger.having("open"), len(ledger.queries)
        count = min(batch_size, self._budget - len(ledger.having("labeled"))) - len(carried)
        by_chance = int((asked + count) * explore) - int(asked * explore)
        chosen = take_turns(rankings, count - by_chance, first=asked - int(asked * explore))
        rest = np.setdiff1d(self.free(server_round), list(chosen), assume_unique=True)
        drawn = dict.fromkeys(rankings, rest[draw(len(rest), count - len(chosen), rng)])
        lucky = take_turns(drawn, count - len(chosen), first=asked)
        fresh = [
            Query(self._ids[row], server_round, party, "sampling" if row in chosen else "chance")
            for row, party in (chosen | lucky).items()
        ]
        ledger.ask(server_round, carried + fresh)

    def buy(self, server_round: int, classes: Sequence[Label], save: Callable[[], None]) -> None:
        """Get the round's labels or, from a person, some. ``save`` comes before a pause."""
        ledger, oracle = self.ledger, self._oracle
        if ledger.round > server_round:
            return
        if not isinstance(oracle, Person):
            consult(oracle, ledger)
        elif not any(q.round == server_round for q in ledger.having("labeled", "skipped")):
            queries = ledger.having("open")
            sheet = write_sheet(ledger.folder / "labeling", queries, classes, oracle.show)
            save()
            raise Paused(
                f"{len(queries)} rows wait for their labels "
                f"({len(ledger.having('labeled'))} of {self._budget} so far).\n"
                f"Fill in the column {ANSWER!r} of {sheet}\n"
                f"with {listing(classes, most=20)}, or {SKIP!r}. Blank rows are asked again.\n"
                f"Or import {sheet.with_suffix('.json').name}, beside it, into Label Studio."
            )

    def take_answers(self, files: Iterable[Path], classes: Sequence[Label]) -> None:
        """Read the sheets, in case they were filled in where they lie, and any other files."""
        show = self._oracle.show if isinstance(self._oracle, Person) else None
        shown = [] if show is None else [str(name) for name in show.columns]
        sheets = sorted((self.ledger.folder / "labeling").glob("batch-*.csv"))
        paths = dict.fromkeys(path.resolve() for path in (*sheets, *files))
        answers = list(chain.from_iterable(read_answers(path, shown) for path in paths))
        take_answers(answers, self.ledger, classes, self.positions, self._budget)
