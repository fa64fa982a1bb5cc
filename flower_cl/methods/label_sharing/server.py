"""A run of label sharing: each round buys a batch, gathers level 1, and relays it for level 2."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from flwr.app import Message

from flower_cl.core.arrays import Ints
from flower_cl.core.limits import MAX_MESSAGE_BYTES
from flower_cl.core.memory import spare_memory
from flower_cl.core.seeds import stream
from flower_cl.data.labels import Label, agree_on_classes, codes_told_apart, encode
from flower_cl.errors import SetupError, listing
from flower_cl.exchange.server import check_parcels, delivery, listeners_of, report_dropped
from flower_cl.methods.label_sharing.labeling.ledger import Ledger
from flower_cl.methods.label_sharing.labeling.oracles import Function, Person
from flower_cl.methods.label_sharing.labeling.purchasing import Purchasing
from flower_cl.methods.label_sharing.queries import Sampling, SamplingName, rank
from flower_cl.metrics.peers import PeerStatistics
from flower_cl.protocol.messages import (
    Bought,
    Combine,
    LabelRenewal,
    LabelTerms,
    Profile,
    Refit,
    Request,
    Verdict,
    Voices,
)
from flower_cl.protocol.packing import Malformed, unpack
from flower_cl.protocol.private import (
    Delivery,
    Held,
    Nominate,
    Nominations,
    Parcel,
    Sealed,
    SealedCombine,
    SealedRefit,
)
from flower_cl.protocol.records import dump_body, restore_body
from flower_cl.protocol.voices import check_scores, check_voices
from flower_cl.server.matching import CUT_DOWN, check_same_pool
from flower_cl.server.run import Opening, Run
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest


@dataclass
class Memory:
    """By party: its ``frozen`` level 1, whose has been ``relayed`` to it, and its best rows."""

    frozen: dict[str, Any] = field(default_factory=dict)
    relayed: dict[str, list[str]] = field(default_factory=dict)
    rankings: dict[str, Ints] = field(default_factory=dict)
    listening: PeerStatistics = field(default_factory=PeerStatistics)

    def dump(self) -> Files:
        """Its part of the checkpoint."""
        state = {
            "frozen": list(self.frozen),
            "relayed": self.relayed,
            "rankings": {name: rows.tolist() for name, rows in self.rankings.items()},
            "listening": asdict(self.listening),
        }
        files = {"state.json": to_json(state)}
        for place, voices in enumerate(self.frozen.values()):
            files |= nest(str(place), dump_body(voices))
        return files

    @classmethod
    def restore(cls, files: Files) -> Self:
        """Read back a dump."""
        state = from_json(files["state.json"])
        places = enumerate(state["frozen"])
        return cls(
            {name: restore_body(unnest(str(place), files)) for place, name in places},
            state["relayed"],
            {name: np.array(rows, np.intp) for name, rows in state["rankings"].items()},
            PeerStatistics(**state["listening"]),
        )


# Refusing, before any label is bought, a run of label sharing that would not fit.

BYTES_PER_CLASS = 12
"""For each row, a party has up to three voices, of 32 bits."""
COPIES_IN_PASSING = 3
"""The coordinator holds a voice as it came, as it was read, and as it goes on."""
MEGABYTE = 10**6


def check_messages(rows: int, classes: int, most_heard: int) -> None:
    """A party gets all that it hears in one message."""
    if rows * classes * BYTES_PER_CLASS * most_heard > MAX_MESSAGE_BYTES:
        raise SetupError(
            f"{most_heard} parties' predictions for {rows:,} rows pass the limit of "
            f"{MAX_MESSAGE_BYTES:,} bytes a message. Use a smaller pool, or a sparser graph."
        )


def check_memory(
    terms: LabelTerms, rows: int, classes: int, parties: int, *, parties_are_here: bool
) -> None:
    """This counts the predictions, and not the parties' own models, which only they know."""
    voices = 4 if terms.method == "stack" else 2  # with level 2
    sizes = {"float32": 4 * classes, "float16": 2 * classes, "8-bit": classes, "labels": 1}
    row_bytes = COPIES_IN_PASSING * sizes[terms.precision]
    if parties_are_here:
        row_bytes += sizes["float32"]
    needed = parties * voices * rows * row_bytes
    spare = spare_memory()
    if spare is not None and needed > spare:
        raise SetupError(
            f"{parties} parties' predictions for {rows:,} rows and {classes} classes need about "
            f"{needed / MEGABYTE:,.0f} MB of memory, and {spare / MEGABYTE:,.0f} MB is free. "
            'Use a smaller pool, fewer parties, or a lower precision, such as "8-bit".'
        )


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


# Open exchange: the coordinator reads every voice, and ranks the rows for each party.


class OpenLabelRun(LabelRun):
    """Level 1 is held as ``Voices``."""

    def refits(self, server_round: int, names: list[str]) -> dict[str, Refit]:
        frozen = self.memory.frozen
        planned = self.planned_round(server_round)
        return {
            name: Refit(bought=self.bought, base=name not in frozen, round=planned)
            for name in names
        }

    def split(self, reply: Voices) -> tuple[Voices, Voices]:
        base = [voice for voice in reply.voices if voice.view == "base"]
        views = [voice for voice in reply.voices if voice.view != "base"]
        return Voices(voices=base), Voices(voices=views)

    def combines(self, server_round: int, passing: Mapping[str, Passing]) -> dict[str, Combine]:
        requests = {}
        for name, (hears, bases, views) in passing.items():
            voices = [voice for said in [*bases.values(), *views.values()] for voice in said.voices]
            requests[name] = Combine(
                round=self.overall(server_round), bought=self.bought, hears=hears, voices=voices
            )
        return requests

    def rank(self, server_round: int, verdicts: dict[str, Verdict], free: Ints) -> dict[str, Ints]:
        level_two = {
            name: unpack(verdict.predictions, self.unlabeled, len(self.bought.classes))[free]
            for name, verdict in verdicts.items()
            if verdict.predictions is not None
        }
        self.memory.listening.compare(level_two)
        graph = self.peers.at(server_round)
        ties = stream(self.terms.seed, self.overall(server_round))
        return rank(level_two, self.buying.sampling, graph, self.buying.batch_size, ties)

    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(reply, Voices):
            check_voices(name, reply, self.rows, request.bought.classes)
        elif isinstance(reply, Verdict):
            check_scores(self.terms.metric, reply.test, reply.alone)
            if reply.predictions is not None:
                unpack(reply.predictions, self.unlabeled, len(self.bought.classes))


# Sealed exchange: the coordinator carries both levels unread, and learns only the nominations.


class SealedLabelRun(LabelRun):
    """Level 1 is ``Held``. A round has a third exchange, for the nominations."""

    def refits(self, server_round: int, names: list[str]) -> dict[str, SealedRefit]:
        listeners = listeners_of(self.peers.at(server_round), self.parties)
        requests = {}
        for name in names:
            now = listeners.get(name, [])
            # A base is sealed once, so it must be for all whom a changing graph may bring.
            ever = self.parties if self.peers.changes else now
            requests[name] = SealedRefit(
                round=self.planned_round(server_round),
                bought=self.bought,
                listeners=now,
                base_listeners=None if name in self.memory.frozen else ever,
            )
        return requests

    def seal_what_is_held(self) -> None:
        """The next round asks for the base models' predictions again."""
        self.memory.frozen.clear()
        self.memory.relayed.clear()

    def split(self, reply: Sealed) -> tuple[Held | None, Held]:
        views, *base = (self._held(parcel) for parcel in reply.parcels)
        return next(iter(base), None), views

    def combines(
        self, server_round: int, passing: Mapping[str, Passing]
    ) -> dict[str, SealedCombine]:
        listeners = {name: [name] for name in self.parties}
        if self.terms.sampling == "committee":
            listeners = listeners_of(self.peers.at(server_round), self.parties)
        return {
            name: SealedCombine(
                round=self.overall(server_round),
                bought=self.bought,
                hears=hears,
                bases=_deliveries(bases, name),
                views=_deliveries(views, name),
                listeners=listeners.get(name, []),
            )
            for name, (hears, bases, views) in passing.items()
        }

    def rank(self, server_round: int, verdicts: dict[str, Sealed], free: Ints) -> dict[str, Ints]:
        report_dropped(verdicts)
        if not self.goes_on_after(server_round):
            return {}
        level_two = {name: self._held(verdict.parcels[0]) for name, verdict in verdicts.items()}
        skipped = np.delete(np.arange(self.unlabeled), free).tolist()
        requests = {
            name: Nominate(
                deliveries=_deliveries(level_two, name), skipped=skipped, parties=self.names
            )
            for name in self.names
        }
        exchanges = self.exchanges
        messages = exchanges.address(requests, without=exchanges.failures)
        nominations = exchanges.read(exchanges.deliver(messages))
        report_dropped(nominations)
        return {name: np.array(reply.places, np.intp) for name, reply in nominations.items()}

    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        largest = self.rows * len(self.bought.classes) * BYTES_PER_CLASS
        if isinstance(request, SealedRefit):
            audiences = [request.listeners, request.base_listeners]
            check_parcels(reply, [x for x in audiences if x is not None], largest)
        elif isinstance(request, SealedCombine):
            check_scores(self.terms.metric, reply.test, reply.alone)
            check_parcels(reply, [request.listeners], largest)
        elif isinstance(reply, Nominations):
            free = self.unlabeled - len(request.skipped)
            if len(reply.places) > self.terms.batch_size or max(reply.places, default=-1) >= free:
                raise Malformed("nominations of too many rows, or of rows that aren't free")

    def _held(self, parcel: Parcel) -> Held:
        return Held(parcel=parcel, turn=self.exchanges.turns.turn)


def _deliveries(voices: Mapping[str, Held], listener: str) -> list[Delivery]:
    return [
        delivery(held.parcel, speaker, listener, held.turn)
        for speaker, held in voices.items()
        if listener in held.parcel.keys
    ]


# What the coordinator checks of label-sharing parties before they train.


def common_ids(profiles: Mapping[str, Profile]) -> tuple[list[Any], int]:
    """The pool's ids, if they have been asked for, and the number of test rows.

    It refuses parties that don't all have the same.
    """
    check_same_pool(profiles, "id")
    lead, reference = next(iter(profiles.items()))
    ids = list(reference.ids or ())
    if all(profile.test_rows for profile in profiles.values()):
        problems = [
            f"The {profile.test_rows} test rows of {name!r} don't have the ids of the "
            f"{reference.test_rows} of {lead!r}. All need the same test rows, or none."
            for name, profile in profiles.items()
            if profile.test_fingerprint != reference.test_fingerprint
        ]
        if problems:
            raise SetupError("\n".join(problems) + f" {CUT_DOWN}")
        return ids, reference.test_rows

    lacking = [name for name, profile in profiles.items() if not profile.test_rows]
    if len(lacking) < len(profiles):
        warnings.warn(
            f"No test rows are used, since {listing(lacking)} offered none. A site speaks about "
            'its test rows only if its disclosure has family = "label-sharing".',
            stacklevel=2,
        )
    return ids, 0
