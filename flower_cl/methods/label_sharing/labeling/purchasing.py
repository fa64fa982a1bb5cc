"""Spends the label budget: chooses each round's rows, and gets their labels."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Ints
from flower_cl.data.labels import Label
from flower_cl.errors import Damaged, Paused, SetupError, listing
from flower_cl.methods.label_sharing.labeling.answer_files import read_answers
from flower_cl.methods.label_sharing.labeling.answers import Intake
from flower_cl.methods.label_sharing.labeling.ledger import RECEIPT, Ledger, Query
from flower_cl.methods.label_sharing.labeling.oracles import (
    Function,
    KnownLabels,
    Person,
    as_oracle,
    consult,
)
from flower_cl.methods.label_sharing.labeling.sheets import (
    ANSWER,
    Answer,
    sheets_in,
    shown_columns,
    skip_word,
    write_sheet,
)
from flower_cl.methods.label_sharing.queries import draw, round_robin
from flower_cl.methods.label_sharing.settings import LabelingSettings, random_share
from flower_cl.storage.files import keep_aside
from flower_cl.storage.queries import CSV_COPY, JSON_COPY


class Purchasing:
    """Buys a batch of labels in each round. The budget counts labels, so a skip costs nothing.

    ``positions`` has each row's place in the pool, by the text of its id.
    """

    def __init__(self, ledger: Ledger, settings: LabelingSettings, ids: Sequence[Any]) -> None:
        self.oracle = _oracle_of(settings, ledger)
        ledger.match_ids(ids)
        self.ledger = ledger
        self.settings = settings
        self.positions = {str(key): position for position, key in enumerate(ids)}
        self._ids = ids
        self._askable = _askable(self.oracle, ids)
        self._sheet_folder = ledger.folder / "labeling"

    def check_nothing_is_lost(self, rounds_done: int, labels_used: int = 0) -> None:
        """On resuming, refuse to pay again for labels that the ledger has lost.

        The two numbers are what the run has recorded elsewhere. Every round settles at
        least one query.
        """
        ledger = self.ledger
        settled = ledger.having("labeled", "skipped")
        reached = max((query.round for query in settled), default=0)
        if reached < rounds_done:
            self._refuse(f"finished round {rounds_done}")
        held = len(ledger.having("labeled"))
        if held < labels_used:
            self._refuse(f"learned from {labels_used} labels")
        paid = ledger.labels_paid_for()
        if held < paid:
            self._refuse(
                f"bought {paid} labels",
                f" To pay for the lost ones again, delete {ledger.folder / RECEIPT}.",
            )
        ledger.mend()

    def in_pool(self, *statuses: str, until: float) -> list[Query]:
        """The ledger's queries, but for an earlier run's whose rows have left the pool."""
        queries = self.ledger.having(*statuses, until=until)
        return [query for query in queries if str(query.id) in self.positions]

    def free(self, server_round: int) -> Ints:
        """The positions that had not been asked about by the end of a round."""
        free = self._askable.copy()
        asked = self.in_pool("open", "labeled", "skipped", until=server_round)
        free[[self.positions[str(query.id)] for query in asked]] = False
        return np.flatnonzero(free)

    def goes_on(self, server_round: int) -> bool:
        """Whether this round leaves some of the budget, and a row to spend it on."""
        if self.ledger.spent(until=server_round) >= self.settings.budget:
            return False
        if self.ledger.having("open"):
            return True
        return len(self.free(server_round)) > 0 and not self.forgone(server_round)

    def forgone(self, server_round: int) -> int:
        """How many labels stay unbought, because a few skips aren't worth one more sheet."""
        ledger = self.ledger
        if ledger.round != server_round or ledger.having("open"):
            return 0
        unspent = self.settings.budget - ledger.spent()
        if unspent <= self._skips(since=server_round) and self._is_too_few_for_a_sheet(unspent):
            return unspent
        return 0

    def choose(
        self, server_round: int, rankings: Mapping[str, Ints], rng: np.random.RandomState
    ) -> None:
        """Fill the round's batch. A resumed run keeps the batches that it already has."""
        ledger = self.ledger
        if ledger.round >= server_round:
            return
        carried = ledger.having("open")
        count = max(self._next_batch_size() - len(carried), 0)

        # The random share is kept over the whole run, so that small batches get theirs too.
        explore = random_share(self.settings)
        asked = len(ledger.queries)
        drawn_before = int(asked * explore)
        by_chance = int((asked + count) * explore) - drawn_before
        ranked = round_robin(rankings, count - by_chance, first=asked - drawn_before)

        to_draw = count - len(ranked)
        rest = np.setdiff1d(self.free(server_round), list(ranked), assume_unique=True)
        drawn_rows = rest[draw(len(rest), to_draw, rng)]
        drawn = round_robin(dict.fromkeys(rankings, drawn_rows), to_draw, first=asked)

        batch = list(carried)
        for row, party in ranked.items():
            batch.append(Query(self._ids[row], server_round, party, "sampling"))
        for row, party in drawn.items():
            batch.append(Query(self._ids[row], server_round, party, "chance"))
        ledger.ask(server_round, batch)

    def buy(self, server_round: int, classes: Sequence[Label], save: Callable[[], None]) -> None:
        """Get the round's labels. One answer from a person is enough to go on.

        With none, write the sheet, call ``save`` and raise ``Paused``.
        """
        ledger = self.ledger
        if ledger.round > server_round:
            return
        ledger.match_labels(classes)
        if not isinstance(self.oracle, Person):
            consult(self.oracle, ledger, classes)
            return
        if any(query.round == server_round for query in ledger.having("labeled", "skipped")):
            return
        queries = ledger.having("open")
        sheet = write_sheet(self._sheet_folder, queries, classes, self.oracle.show)
        save()
        raise Paused(
            f"{len(queries)} rows wait for their labels "
            f"({ledger.spent()} of {self.settings.budget} so far).\n"
            f"Fill in the column {ANSWER!r} of {sheet}\n"
            f"with {listing(classes, most=20)}, or {skip_word(classes)!r}. "
            "Blank rows are asked again.\n"
            f"Or import {sheet.with_suffix('.json').name}, beside it, into Label Studio."
        )

    def take_answers(self, files: Iterable[Path], classes: Sequence[Label]) -> None:
        """Read the sheets, in case they were filled in where they lie, and any other files.

        Every sound answer is saved before a ``SetupError`` lists the others.
        """
        ledger = self.ledger
        sheets = sheets_in(self._sheet_folder)
        batches = {path: number for path, number in sheets.items() if number is not None}
        paths = dict.fromkeys([*sheets, *(path.resolve() for path in files)])
        if not paths:
            return
        ledger.match_labels(classes)
        last_batch = max(batches.values(), default=0)
        if ledger.round < last_batch:
            self._refuse(f"written the sheet of round {last_batch}")
        intake = Intake(ledger, classes, self.positions, self.settings.budget)
        for path in paths:
            earlier = batches.get(path, ledger.round) < ledger.round
            try:
                answers = self._read(path, skip_word(classes))
            except SetupError as error:
                problem = str(error)
                if path in batches and not earlier:
                    problem += " For a blank sheet in its place, move this one away and resume."
                intake.refuse(problem, earlier=earlier)
                continue
            intake.add(answers, earlier=earlier)
            if batches.get(path) == ledger.round:
                self._clear_if_cut(path, answers)
        intake.settle()

    def _next_batch_size(self) -> int:
        """The next batch's size. A person's last sheet grows to make up for a few skips."""
        unspent = self.settings.budget - self.ledger.spent()
        left_over = unspent - self.settings.batch_size
        if self._skips(since=1) and self._is_too_few_for_a_sheet(left_over):
            return unspent
        return min(self.settings.batch_size, unspent)

    def _skips(self, since: int) -> int:
        """How many rows this run has skipped, from that round on."""
        return sum(query.round >= max(since, 1) for query in self.ledger.having("skipped"))

    def _is_too_few_for_a_sheet(self, rows: int) -> bool:
        """Whether a person would get only one row, or under half a batch. Functions don't mind."""
        if not isinstance(self.oracle, Person) or self.settings.batch_size == 1:
            return False
        return rows < max(math.ceil(self.settings.batch_size / 2), 2)

    def _read(self, path: Path, skip: str) -> list[Answer]:
        if not isinstance(self.oracle, Person):
            return read_answers(path, skip=skip)
        return read_answers(path, shown_columns(self.oracle.show), self.oracle.encoding, skip)

    def _clear_if_cut(self, sheet: Path, answers: Sequence[Answer]) -> None:
        """Move a sheet aside if it has lost rows and holds no answer, so that it is rewritten."""
        waiting = self.ledger.having("open")
        if len(answers) < len(waiting) and not any(answer.text for answer in answers):
            aside = keep_aside(sheet)
            sheet.unlink()
            warnings.warn(f"{sheet} had lost rows. It is kept as {aside.name}.", stacklevel=2)

    def _refuse(self, progress: str, last_resort: str = "") -> NoReturn:
        ledger = self.ledger
        raise Damaged(
            f"The run in {ledger.folder} had {progress}, but {JSON_COPY} and {CSV_COPY} are "
            f"missing or incomplete: they hold {len(ledger.having('labeled'))} labels. Put back "
            f"either from a backup, or start a new run in another folder.{last_resort}"
        )


def _oracle_of(settings: LabelingSettings, ledger: Ledger) -> Function | Person:
    """The user's oracle. A run that begins with its whole budget spent needs none."""
    has_all_its_labels = bool(ledger.queries) and ledger.spent(until=0) == settings.budget
    if settings.oracle is None and has_all_its_labels:
        return list  # never called
    return as_oracle(settings.oracle)


def _askable(oracle: Function | Person, ids: Sequence[Any]) -> NDArray[np.bool_]:
    """For each row of the pool, whether the oracle may have its label."""
    if not isinstance(oracle, KnownLabels):
        return np.ones(len(ids), bool)
    askable = np.array([str(key) in oracle.labels for key in ids], bool)
    known = int(askable.sum())
    if known == 0:
        raise SetupError(
            f"{oracle.source} has the ids {listing(oracle.labels, 3)}, "
            f"and none of the pool's: {listing(ids[:3])}."
        )
    if known < len(ids):
        warnings.warn(
            f"{oracle.source} labels {known:,} of the {len(ids):,} rows in the pool. "
            "Only those can be bought.",
            stacklevel=2,
        )
    return askable
