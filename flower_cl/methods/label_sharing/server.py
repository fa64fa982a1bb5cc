"""The coordinator's side of a round of label sharing: buy labels, relay level 1, and rank rows."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from flwr.app import Message, MetricRecord

from flower_cl.core.arrays import Floats, Ints
from flower_cl.core.limits import MAX_MESSAGE_BYTES
from flower_cl.core.memory import Need, shortage
from flower_cl.core.seeds import stream
from flower_cl.data.labels import Label, agree_on_classes, codes_told_apart, encode
from flower_cl.errors import SetupError, listing
from flower_cl.exchange.server import deliveries_to, log_dropped, receivers_of
from flower_cl.methods.label_sharing.labeling.oracles import Person
from flower_cl.methods.label_sharing.labeling.purchasing import Purchasing
from flower_cl.methods.label_sharing.messages import (
    BYTES_PER_CLASS,
    Bought,
    CombineRequest,
    LabelConfig,
    NominateRequest,
    RefitRequest,
    check_level_one,
)
from flower_cl.methods.label_sharing.queries import rank
from flower_cl.methods.label_sharing.settings import answer_paths
from flower_cl.metrics.peers import PeerStatistics
from flower_cl.migrations.checkpoints import upgraded_labels
from flower_cl.protocol.base import Body, Malformed
from flower_cl.protocol.packing import check_scores, unpack
from flower_cl.protocol.replies import Envelope, Predictions, Profile, Sent
from flower_cl.protocol.requests import Delivery
from flower_cl.server.run import Run, RunContext, mean_metrics
from flower_cl.storage.files import Files, unnest
from flower_cl.storage.state import Saved
from flower_cl.tasks.classification import Classification

COPIES_IN_PASSING = 3
"""The coordinator holds predictions as they came, as it read them, and as it sends them on."""


@dataclass
class LabelState(Saved):
    """What the coordinator carries from one round to the next, beside its ledger of labels.

    Attributes
    ----------
    bases : each party's base model's predictions, which are sent once.
    relayed : for each party, the senders whose base predictions it has been given.
    rankings : each party's best rows for the next batch.
    """

    file = "labels.json"

    bases: dict[str, Delivery] = field(default_factory=dict)
    relayed: dict[str, list[str]] = field(default_factory=dict)
    rankings: dict[str, Ints] = field(default_factory=dict)
    peers: PeerStatistics = field(default_factory=PeerStatistics)


class LabelRun(Run[LabelConfig]):
    """A run of label sharing.

    Attributes
    ----------
    stated_classes : those that the user named, which may be more than the config's on a resume.
    bought : the labels up to this round.
    views : each party's refitted level 1 of this round.
    """

    def __init__(
        self,
        context: RunContext,
        config: LabelConfig,
        purchasing: Purchasing,
        stated_classes: Sequence[Label],
        test_rows: int,
    ) -> None:
        super().__init__(context, config, config.rounds)
        self.purchasing = purchasing
        self.settings = purchasing.settings
        self.stated_classes = stated_classes
        self.pool_rows = len(purchasing.positions)
        self.rows = self.pool_rows + test_rows
        self._check_size(context)
        self.peers.check(config.rounds + 1)

        journal = context.journal
        self.state = LabelState()
        if context.saved:
            self.state = LabelState.restore(upgraded_labels(unnest("method", context.saved)))
        self.bought = Bought(classes=config.classes, positions=[], codes=[])
        self.views: dict[str, Delivery] = {}
        self._last_round = context.num_rounds
        self._announced: set[Label] = set()

        self._first_labels = len(self.purchasing.in_pool("labeled", until=0))
        self._rounds_before = min(self._first_labels, 1)
        if context.origin is not None:
            self._rounds_before = max(context.origin.rounds, self._rounds_before)

        if context.has_begun_before:
            rounds_done = max(self.history.round, journal.last_round_recorded())
            self.purchasing.check_nothing_is_lost(rounds_done, self._labels_at_checkpoint())
        answers = answer_paths(self.settings)
        if journal.folder and (answers or isinstance(purchasing.oracle, Person)):
            self.purchasing.take_answers(answers, self._classes_after(math.inf))

    def configure_train(self, server_round: int) -> list[Message]:
        """Buy the round's labels, and ask for the level-1 predictions that are new."""
        self._buy(server_round)
        bases = self.state.bases
        refits = self.config.level_two == "stack" and len(set(self.bought.codes)) > 1
        parties = self.parties
        receivers = receivers_of(self.peers.at(server_round), parties)
        requests = {}
        for name in self.names:
            now = receivers.get(name, [])
            # A base is sent once, so it is for all who may receive it on a changing graph. Only a
            # late party makes it go again.
            ever = parties if self.peers.changes else now
            has_base = name in bases and all(map(bases[name].to, ever))
            if refits or not has_base:
                requests[name] = RefitRequest(
                    round=self._planned_round(server_round),
                    bought=self.bought,
                    receivers=now,
                    base_receivers=None if has_base else ever,
                )
        return self.messenger.address(requests)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        """Keep the base models' predictions for good, and the views for this round."""
        self.views = {}
        for name, reply in self.messenger.read(replies).items():
            self.views[name], *base = (self._delivery(name, x) for x in reply.envelopes)
            if base:
                self.state.bases[name] = base[0]
        return MetricRecord({"labels": len(self.bought.codes)})

    def configure_evaluate(self, server_round: int) -> list[Message]:
        """Pass level 1 along the graph's edges, and ask for level 2."""
        graph = self.peers.at(server_round)
        bases = self.state.bases
        receivers = {name: [name] for name in graph}
        if self.config.sampling == "committee":
            receivers = receivers_of(graph, self.parties)
        requests = {}
        for name, edges in graph.items():
            others = [other for other in edges if other != name]
            relayed = self.state.relayed.get(name, ())
            requests[name] = CombineRequest(
                round=self.overall(server_round),
                bought=self.bought,
                edges=edges,
                bases=deliveries_to(
                    name, (bases[x] for x in others if x in bases and x not in relayed)
                ),
                views=deliveries_to(name, (self.views[x] for x in others if x in self.views)),
                receivers=receivers.get(name, []),
            )
        # A party that has just failed is not waited for a second time in one round.
        failed = self.messenger.failures
        return self.messenger.address(requests, failed, last=not self.goes_on_after(server_round))

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        """Note the scores, and rank the rows for the next round."""
        answers = self.messenger.read(replies)
        log_dropped(answers)
        graph = self.peers.at(server_round)
        state = self.state
        for name, reply in answers.items():
            has_received = [x for x in graph[name] if x in state.bases and state.bases[x].to(name)]
            state.relayed[name] = sorted({*state.relayed.get(name, ()), *has_received})
            state.peers.add(name, graph[name])
            labels = len(self.bought.codes)
            self.notes[name] = {"labels": labels, "test": reply.test, "alone": reply.alone}

        free = self.purchasing.free(server_round)
        unlabeled = np.delete(np.arange(self.pool_rows), self.bought.positions)
        ranking = self._rank_here if self.config.coordinator_reads else self._ask_to_nominate
        ranked = ranking(server_round, answers, np.searchsorted(unlabeled, free))
        state.rankings = {name: free[ranked.get(name, free[:0])] for name in answers}
        return mean_metrics(self.notes.values(), "labels", "test")

    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        largest = self.rows * len(self.bought.classes) * BYTES_PER_CLASS
        if isinstance(request, RefitRequest):
            receivers = [x for x in (request.receivers, request.base_receivers) if x is not None]
            for payload in self.router.check_envelopes(reply, receivers, largest):
                check_level_one(name, payload, self.rows, request.bought.classes)
        elif isinstance(request, CombineRequest):
            check_scores(self.config.metric, reply.test, reply.alone)
            for payload in self.router.check_envelopes(reply, [request.receivers], largest):
                self._level_two(payload)
        elif isinstance(request, NominateRequest):
            free = self.unlabeled - len(request.skipped)
            if len(reply.places) > self.config.batch_size or max(reply.places, default=-1) >= free:
                raise Malformed("nominations of too many rows, or of rows that aren't free")

    def fits(self, late: Profile, usual: Profile) -> bool:
        has_test_rows = not self.config.test_rows or late.test_fingerprint == usual.test_fingerprint
        return super().fits(late, usual) and has_test_rows

    def resend_sealed(self) -> None:
        """Forget the base models' predictions, so that the next round asks for them again."""
        self.state.bases.clear()
        self.state.relayed = {name: [] for name in self.state.relayed}

    def agree(self) -> None:
        """Agree the config with the parties, and then save the labels that the run began with."""
        super().agree()
        if self.journal.folder:
            self.purchasing.ledger.save()
            self.journal.note(first_labels=self._first_labels)

    def overall(self, server_round: int) -> int:
        """A round's number, counting earlier runs, so that it draws as one long run would."""
        return self._rounds_before + server_round

    def goes_on_after(self, server_round: int) -> bool:
        """Whether budget and rows are left after this round. Skipped rows make a run longer."""
        return server_round != self._last_round and self.purchasing.goes_on(server_round)

    def _buy(self, server_round: int) -> None:
        """Choose the round's batch by the last round's rankings, and get its labels."""
        if server_round > 0:
            rng = stream(self.config.seed, "chance", self.overall(server_round))
            self.purchasing.choose(server_round, self.state.rankings, rng)
            self.purchasing.buy(server_round, self._classes_after(server_round), self.checkpoint)
        self.bought = self._labels_after(server_round)

    def _planned_round(self, server_round: int) -> int:
        """How many of the planned rounds the labels amount to.

        This paces a party's cap on views, which skipped rows must not use up.
        """
        if not self.goes_on_after(server_round):
            return max(self.config.rounds, 1)
        return (len(self.bought.codes) - self._first_labels) // self.config.batch_size

    @property
    def unlabeled(self) -> int:
        """How many pool rows level 2 covers."""
        return self.pool_rows - len(self.bought.positions)

    def finish(self, strategy: str) -> dict[str, Any]:
        """Finish the run, with a warning if skipped rows have left some of the budget unspent."""
        forgone = self.purchasing.forgone(self.history.round)
        if forgone:
            warnings.warn(
                f"Skipped rows leave {forgone} of the budget of {self.settings.budget} unspent: "
                "too little for another sheet. A run that starts from this one can spend it.",
                stacklevel=2,
            )
        return super().finish(strategy)

    def dump(self) -> Files:
        """Save the state. The labels are not in it, since the ledger saves each as it comes."""
        return self.state.dump()

    def findings(self) -> dict[str, Any]:
        """The classes, the number of labels, and each party's senders at the end."""
        bought = self._labels_after(self.history.round)
        graph = self.peers.at(self.history.round)
        parties = (
            set(self.parties) & self.state.relayed.keys()
        )  # one that never combined has no model
        return {
            "classes": bought.classes,
            "labels": len(bought.codes),
            "first_labels": self._first_labels,
            "hears": {name: sorted(parties & graph[name].keys()) for name in sorted(parties)},
            **self.state.peers.findings(),
        }

    def _rank_here(
        self, server_round: int, answers: dict[str, Sent], free: Ints
    ) -> dict[str, Ints]:
        """Rank the rows for each party, by a level 2 that the coordinator can read.

        A ranking has places in ``free``, which has places among the unlabeled rows.
        """
        read = {name: self._level_two(*self.router.read(x)) for name, x in answers.items()}
        level_two = {name: x[free] for name, x in read.items() if x is not None}
        self.state.peers.compare(level_two)
        graph = self.peers.at(server_round)
        ties = stream(self.config.seed, self.overall(server_round))
        return rank(level_two, self.settings.sampling, graph, self.settings.batch_size, ties)

    def _ask_to_nominate(
        self, server_round: int, answers: dict[str, Sent], free: Ints
    ) -> dict[str, Ints]:
        """Have each party rank the rows itself, by a level 2 that only the parties can read."""
        if not self.goes_on_after(server_round):
            return {}
        level_two = [self._delivery(name, reply.envelopes[0]) for name, reply in answers.items()]
        skipped = np.delete(np.arange(self.unlabeled), free).tolist()
        requests = {
            name: NominateRequest(
                deliveries=deliveries_to(name, level_two), skipped=skipped, parties=self.names
            )
            for name in self.names
        }
        messenger = self.messenger
        messages = messenger.address(requests, without=messenger.failures)
        nominations = messenger.read(messenger.deliver(messages))
        log_dropped(nominations)
        return {name: np.array(reply.places, np.intp) for name, reply in nominations.items()}

    def _level_two(self, payload: Body) -> Floats | None:
        if not isinstance(payload, Predictions):
            raise Malformed("the wrong kind of envelope")
        if payload.predictions is None:
            return None
        return unpack(payload.predictions, self.unlabeled, Classification(self.bought.classes))

    def _delivery(self, sender: str, envelope: Envelope) -> Delivery:
        return Delivery(sender=sender, sequence=self.messenger.progress.sequence, envelope=envelope)

    def _check_size(self, context: RunContext) -> None:
        classes = max(len(self.config.classes), 2)
        _check_messages(self.rows, classes, senders=max(map(len, self.peers.at(0).values())))
        here = getattr(context.nodes.grid, "answers_here", False)
        _check_memory(self.config, self.rows, classes, len(self.names), parties_are_here=here)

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
        known = [*self.config.classes, *self.stated_classes]
        bought = [query.label for query in queries if query.label is not None]
        codes = encode(bought, known)
        new = {label for label, code in zip(bought, codes, strict=True) if code < 0}
        unannounced = sorted(map(str, new - self._announced))
        if known and unannounced:
            warnings.warn(f"A bought label adds a class: {listing(unannounced)}.", stacklevel=2)
        self._announced |= new
        # A resume may add classes, but can't split or respell those that the run began with.
        stated = self.stated_classes
        places = encode(stated, self.config.classes)
        added = [label for label, place in zip(stated, places, strict=True) if place < 0]
        return agree_on_classes(
            [*known, *bought], self.config.classes, added, codes_told_apart(bought)
        )


def _check_messages(rows: int, classes: int, senders: int) -> None:
    """Refuse a run in which one party's incoming level 1 wouldn't fit in its one message."""
    if rows * classes * BYTES_PER_CLASS * senders > MAX_MESSAGE_BYTES:
        raise SetupError(
            f"{senders} parties' predictions for {rows:,} rows pass the limit of "
            f"{MAX_MESSAGE_BYTES:,} bytes a message. Use a smaller pool, or a sparser graph."
        )


def _check_memory(
    config: LabelConfig, rows: int, classes: int, parties: int, *, parties_are_here: bool
) -> None:
    """Refuse, before any label is bought, a run whose predictions wouldn't fit in memory.

    The parties' own models are not counted, since only they know their size.
    """
    models = 4 if config.level_two == "stack" else 2  # with level 2
    sizes = {"float32": 4 * classes, "float16": 2 * classes, "8-bit": classes, "labels": 1}
    row_bytes = COPIES_IN_PASSING * sizes[config.precision]
    if parties_are_here:
        row_bytes += sizes["float32"]
    lacking = shortage(Need(parties * models * rows * row_bytes, passing=0))
    if lacking:
        raise SetupError(
            f"{parties} parties' predictions for {rows:,} rows and {classes} classes need "
            f'{lacking}. Use a smaller pool, fewer parties, or a lower precision, such as "8-bit".'
        )
