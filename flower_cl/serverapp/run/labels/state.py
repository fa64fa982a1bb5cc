"""A run of label sharing: each round buys a batch, gathers level 1, and relays it for level 2."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flwr.app import Message

from flower_cl.base.arrays import Ints
from flower_cl.base.seeds import stream
from flower_cl.data.labels import Label, agree_on_classes, codes_told_apart, encode
from flower_cl.errors import listing
from flower_cl.methods.labels.queries import Sampling, SamplingName
from flower_cl.protocol.messages import Bought, LabelRenewal, LabelTerms, Request
from flower_cl.serverapp.labeling.ledger import Ledger
from flower_cl.serverapp.labeling.oracles import Function, Person
from flower_cl.serverapp.labeling.purchasing import Purchasing
from flower_cl.serverapp.run.labels.memory import Memory
from flower_cl.serverapp.run.labels.size import check_memory, check_messages
from flower_cl.serverapp.run.state import Opening, Run
from flower_cl.storage.files import Files, unnest


@dataclass(frozen=True)
class Buying:
    """How labels are bought, with the meanings of ``LabelSharing``'s settings."""

    ledger: Ledger
    oracle: Function | Person
    budget: int
    batch_size: int
    sampling: SamplingName | Sampling
    explore: float
    classes: Sequence[Label]
    answers: Sequence[Path]


class Passing(NamedTuple):
    """Whom a party ``hears``, and by speaker the voices that it is to be given."""

    hears: dict[str, float]
    bases: dict[str, Any]
    views: dict[str, Any]


class LabelRun(Run[LabelTerms]):
    """What open and sealed exchange share. Each has its own requests.

    Attributes
    ----------
    bought : the labels up to this round.
    views : each party's refitted level 1 of this round.
    """

    renewal = LabelRenewal

    def __init__(
        self, opening: Opening, terms: LabelTerms, buying: Buying, ids: list[Any], test_rows: int
    ) -> None:
        super().__init__(opening, terms, terms.rounds)
        self.buying = buying
        self.pool_rows = len(ids)
        self.rows = len(ids) + test_rows
        self._check_size(opening)
        self.peers.check(terms.rounds + 1)

        journal = opening.journal
        oracle = buying.oracle
        self.purchasing = Purchasing(buying.ledger, oracle, ids, buying.budget, buying.batch_size)
        self.memory = Memory()
        if opening.saved:
            self.memory = Memory.restore(unnest("method", opening.saved))
        self.bought = Bought(classes=terms.classes, positions=[], codes=[])
        self.views: dict[str, Any] = {}
        self._last_round = opening.num_rounds
        self._announced: set[Label] = set()

        self._first_labels = len(self.purchasing.in_pool("labeled", until=0))
        self._rounds_before = min(self._first_labels, 1)
        if opening.origin is not None:
            self._rounds_before = max(opening.origin.rounds, self._rounds_before)

        if opening.has_begun_before:
            rounds_done = max(self.history.round, journal.last_round_recorded())
            self.purchasing.check_nothing_is_lost(rounds_done, self._labels_at_checkpoint())
        if journal.folder and (buying.answers or isinstance(oracle, Person)):
            self.purchasing.take_answers(buying.answers, self._classes_after(math.inf))

    def agree(self) -> None:
        """Once the parties have agreed, the first labels are written down like any others."""
        super().agree()
        if self.journal.folder:
            self.purchasing.ledger.save()
            self.journal.note(first_labels=self._first_labels)

    def overall(self, server_round: int) -> int:
        """A round's number with those before this run, so that it draws as one long run would."""
        return self._rounds_before + server_round

    def goes_on_after(self, server_round: int) -> bool:
        """Until the budget is spent, or no row is left. Skipped rows make a run longer."""
        return server_round != self._last_round and self.purchasing.goes_on(server_round)

    def buy(self, server_round: int) -> None:
        """Choose the round's batch by the last round's rankings, and get its labels."""
        if server_round > 0:
            self.purchasing.choose(
                server_round,
                self.memory.rankings,
                self.buying.explore,
                stream(self.terms.seed, "chance", self.overall(server_round)),
            )
            self.purchasing.buy(server_round, self._classes_after(server_round), self.checkpoint)
        self.bought = self._labels_after(server_round)

    def address_refits(self, server_round: int) -> list[Message]:
        """Ask for the level-1 predictions that are new."""
        refits = self.terms.method == "stack" and len(set(self.bought.codes)) > 1
        asked = [name for name in self.names if refits or name not in self.memory.frozen]
        return self.exchanges.address(self.refits(server_round, asked))

    def planned_round(self, server_round: int) -> int:
        """How far the plan has come. It paces a cap on views, which skipped rows mustn't use up."""
        if not self.goes_on_after(server_round):
            return max(self.terms.rounds, 1)
        return (len(self.bought.codes) - self._first_labels) // self.terms.batch_size

    def take_level_one(self, replies: Iterable[Message]) -> None:
        """A base model's voice is kept for good, and the views for this round."""
        self.views = {}
        for name, reply in self.exchanges.read(replies).items():
            base, self.views[name] = self.split(reply)
            self.memory.frozen.setdefault(name, base)

    def address_combines(self, server_round: int) -> list[Message]:
        """Pass level 1 along the graph's edges, and ask for level 2."""
        frozen = self.memory.frozen
        passing = {}
        for name, hears in self.peers.at(server_round).items():
            others = [other for other in hears if other != name]
            relayed = self.memory.relayed.get(name, ())
            bases = {x: frozen[x] for x in others if x in frozen and x not in relayed}
            views = {x: self.views[x] for x in others if x in self.views}
            passing[name] = Passing(hears, bases, views)
        # A party that has just failed is not waited for a second time in one round.
        failed = self.exchanges.failures
        requests = self.combines(server_round, passing)
        return self.exchanges.address(requests, failed, last=not self.goes_on_after(server_round))

    def take_level_two(self, server_round: int, replies: Iterable[Message]) -> None:
        """Note the scores, and rank the rows for the next round."""
        verdicts = self.exchanges.read(replies)
        graph = self.peers.at(server_round)
        memory = self.memory
        for name, verdict in verdicts.items():
            has_heard = graph[name].keys() & memory.frozen
            memory.relayed[name] = sorted({*memory.relayed.get(name, ()), *has_heard})
            memory.listening.add(name, graph[name])
            labels = len(self.bought.codes)
            self.notes[name] = {"labels": labels, "test": verdict.test, "alone": verdict.alone}

        free = self.purchasing.free(server_round)
        unlabeled = np.delete(np.arange(self.pool_rows), self.bought.positions)
        ranked = self.rank(server_round, verdicts, np.searchsorted(unlabeled, free))
        memory.rankings = {name: free[ranked.get(name, free[:0])] for name in verdicts}

    @property
    def unlabeled(self) -> int:
        """How many pool rows level 2 covers."""
        return self.pool_rows - len(self.bought.positions)

    @abstractmethod
    def refits(self, server_round: int, names: list[str]) -> Mapping[str, Request]:
        """The requests for level 1."""

    @abstractmethod
    def split(self, reply: Any) -> tuple[Any, Any]:
        """A party's level 1, as its base and its views."""

    @abstractmethod
    def combines(self, server_round: int, passing: Mapping[str, Passing]) -> Mapping[str, Request]:
        """The requests for level 2."""

    @abstractmethod
    def rank(self, server_round: int, verdicts: dict[str, Any], free: Ints) -> dict[str, Ints]:
        """Each party's best rows, as places in ``free``, which has places among the unlabeled."""

    def finish(self, strategy: str) -> dict[str, Any]:
        """Say so, if skips have left a little of the budget."""
        forgone = self.purchasing.forgone(self.history.round)
        if forgone:
            warnings.warn(
                f"Skipped rows leave {forgone} of the budget of {self.buying.budget} unspent: "
                "too little for another sheet. A run that starts from this one can spend it.",
                stacklevel=2,
            )
        return super().finish(strategy)

    def dump(self) -> Files:
        """The labels are not in it: the ledger saves each as it comes."""
        return self.memory.dump()

    def findings(self) -> dict[str, Any]:
        """The classes, the labels' count, and who hears whom at the end."""
        bought = self._labels_after(self.history.round)
        graph = self.peers.at(self.history.round)
        parties = set(self.parties)
        return {
            "family": "label-sharing",
            "classes": bought.classes,
            "labels": len(bought.codes),
            "first_labels": self._first_labels,
            "hears": {name: sorted(parties & graph[name].keys()) for name in self.parties},
            **self.memory.listening.findings(),
        }

    def _check_size(self, opening: Opening) -> None:
        classes = max(len(self.terms.classes), 2)
        check_messages(self.rows, classes, most_heard=max(map(len, self.peers.at(0).values())))
        here = getattr(opening.nodes.grid, "answers_here", False)
        check_memory(self.terms, self.rows, classes, len(self.names), parties_are_here=here)

    def _labels_at_checkpoint(self) -> int:
        by_round = self.history.metrics.get("train", {})
        at_first = self.journal.about.get("first_labels", 0)
        return int(by_round.get(str(self.history.round), {}).get("labels", at_first))

    def _labels_after(self, server_round: int) -> Bought:
        queries = self.purchasing.in_pool("labeled", until=server_round)
        classes = self._classes_after(server_round)
        labels = np.array([query.label for query in queries], object)
        return Bought(
            classes=classes,
            positions=[self.purchasing.positions[str(query.id)] for query in queries],
            codes=encode(labels, classes).tolist(),
        )

    def _classes_after(self, server_round: float) -> list[Label]:
        queries = self.purchasing.ledger.having("labeled", until=server_round)
        known = [*self.terms.classes, *self.buying.classes]
        bought = [query.label for query in queries if query.label is not None]
        codes = encode(bought, known)
        new = {label for label, code in zip(bought, codes, strict=True) if code < 0}
        unannounced = sorted(map(str, new - self._announced))
        if known and unannounced:
            warnings.warn(f"A bought label adds a class: {listing(unannounced)}.", stacklevel=2)
        self._announced |= new
        # A resume may add classes, but can't split or respell those that the run began with.
        stated = self.buying.classes
        places = encode(stated, self.terms.classes)
        added = [label for label, place in zip(stated, places, strict=True) if place < 0]
        return agree_on_classes(
            [*known, *bought], self.terms.classes, added, codes_told_apart(bought)
        )
