"""A party's side of a round of label sharing: send level 1, combine it, and nominate rows."""

import warnings
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from flower_cl.client.admission import check_own_function
from flower_cl.client.base import Archives, Client
from flower_cl.client.limits import check_batch, check_classes
from flower_cl.client.local import assessment_archive, interval_to_share, with_help
from flower_cl.client.start_from import Inheritance, pool_landmarks
from flower_cl.client.task_check import check_task
from flower_cl.core.arrays import Floats
from flower_cl.core.seeds import stream
from flower_cl.data.identity import describe
from flower_cl.errors import SetupError
from flower_cl.exchange.client import Exchange, RequestContext
from flower_cl.methods.label_sharing.base_model import base_classes
from flower_cl.methods.label_sharing.level_two import LabelRound
from flower_cl.methods.label_sharing.local import LabelModels
from flower_cl.methods.label_sharing.messages import (
    CombineRequest,
    LabelConfig,
    NominateRequest,
    RefitRequest,
    check_level_one,
    on_topic,
)
from flower_cl.methods.label_sharing.queries import Sampling, SamplingName, rank
from flower_cl.metrics.peers import PartyLog, help_by_influence
from flower_cl.party import Party, check_columns, holdings_of
from flower_cl.privacy.disclosure import VIEWS_OF_A_POOL
from flower_cl.privacy.gate import Gate
from flower_cl.protocol.base import Body, Malformed
from flower_cl.protocol.packing import unpack
from flower_cl.protocol.replies import (
    LevelOnePredictions,
    Nominations,
    Outcome,
    Predictions,
    Profile,
    Sent,
)
from flower_cl.protocol.requests import Hello, Request, RunConfig
from flower_cl.storage.files import Files, from_json
from flower_cl.storage.stores import Store
from flower_cl.tasks.classification import Classification

LEVEL_TWO = "level 2"


class LabelClient(Client[LabelConfig]):
    """Passes predictions between the exchange and the party's ``local`` models.

    Attributes
    ----------
    log : a sample of its level 2, for a simulation's report, where the coordinator can't read that.
    """

    def __init__(self, party: Party, config: LabelConfig, store: Store) -> None:
        super().__init__(party, config, store)
        check_batch(party, config.batch_size)
        self.local = LabelModels(party, config)
        self.log = PartyLog()

    # A round

    def answer(self, request: Request, exchange: Exchange) -> Body:
        """Take one of the round's three steps."""
        match request:
            case RefitRequest():
                return self._send_level_one(request, exchange)
            case CombineRequest():
                return self._combine(request, exchange)
            case NominateRequest():
                return self._nominate(request, exchange)
        raise Malformed("a request from another method")

    def _send_level_one(self, request: RefitRequest, exchange: Exchange) -> Sent:
        topics = {"views": request.receivers}
        if request.base_receivers is not None:
            topics["base"] = request.base_receivers
        views = self.local.refit(request)
        envelopes = [
            exchange.send(LevelOnePredictions(views=on_topic(views, topic)), receivers, topic)
            for topic, receivers in topics.items()
        ]
        return Sent(envelopes=envelopes)

    def _combine(self, request: CombineRequest, exchange: Exchange) -> Sent:
        if self.config.sampling != "committee" and request.receivers != [self.party.name]:
            raise Malformed("receivers for a level 2 that only a committee needs")
        read = partial(check_level_one, rows=len(self.local.rows), classes=request.bought.classes)
        views = []
        for topic, deliveries in (("base", request.bases), ("views", request.views)):
            is_frozen = topic == "base"  # and so it may have been sent in any earlier round
            opened = exchange.receive(
                deliveries, LevelOnePredictions, topic, read, of_any_age=is_frozen
            )
            views += on_topic(chain(*opened.values()), topic)

        this_round = LabelRound(request.round, request.bought, request.edges)
        predictions, test, alone = self.local.combine(this_round, views)
        if predictions is not None and not self.config.coordinator_reads:
            self.log.sent(exchange.context.header.sequence, predictions)
        envelope = exchange.send(Predictions(predictions=predictions), request.receivers, LEVEL_TWO)
        return Sent(envelopes=[envelope], dropped=exchange.dropped, test=test, alone=alone)

    def _nominate(self, request: NominateRequest, exchange: Exchange) -> Nominations:
        name = self.party.name
        latest = self.local.latest
        held = self.local.held
        unlabeled = np.delete(np.arange(len(held.pool)), latest.bought.positions)
        free = np.flatnonzero(~np.isin(np.arange(len(unlabeled)), request.skipped))

        def read(sender: str, sent: Predictions) -> Floats | None:
            if sent.predictions is None:
                return None
            return unpack(sent.predictions, len(unlabeled), Classification(latest.bought.classes))[
                free
            ]

        opened = exchange.receive(request.deliveries, Predictions, LEVEL_TWO, read)
        level_two = {sender: x for sender, x in opened.items() if x is not None}
        senders = {party: list(latest.edges) for party in [*request.parties, name]}
        ties = stream(self.config.seed, latest.number)
        rankings = rank(
            level_two, self._sampling(), senders, self.config.batch_size, ties, only=name
        )
        places = rankings.get(name, free[:0])
        ids = [held.pool_ids.values[row] for row in unlabeled[free[places]]]
        allowed = exchange.gate.nominations(ids, len(held.whole_pool))
        return Nominations(places=places[allowed].tolist(), dropped=exchange.dropped)

    def _sampling(self) -> SamplingName | Sampling:
        """The party's own sampling function if it has one, or else the config's rule."""
        if self.party.sampling is not None:
            return self.party.sampling
        if self.config.sampling == "own":
            raise SetupError(
                "The run uses a sampling function of the user's own. A message never names code, "
                "so give the party that function as its sampling."
            )
        return self.config.sampling

    # Before and after the rounds

    @classmethod
    def describe(
        cls, party: Party, hello: Hello, context: RequestContext, began: RunConfig | None
    ) -> Profile:
        """Report the base model's classes, and the sizes of the pool and the test set."""
        if hello.task != Classification.name:
            raise Malformed(f"a request for {hello.task} in label sharing")
        if began is None:
            check_columns(party)
        if began is None or began.kind.name != hello.task:
            check_task(party, hello.task)
        test_rows = began.test_rows if isinstance(began, LabelConfig) else _shares_test_rows(party)
        cap = party.disclosure.max_rows
        if cap is not None and not hello.asks_for_digests:
            context.tally.check_rows(_rows_sent(party, test_rows=test_rows), cap)
        held = holdings_of(party)
        rows = len(held.pool_ids.values)
        test_size = len(held.test_ids.values) if test_rows and held.test_ids is not None else 0
        classes, numbered = base_classes(party)
        if hello.start_from is not None:
            Inheritance.find(context, hello.start_from, hello.family).check_pool()
        return Profile(classes=classes, numbered=numbered, rows=rows, test_rows=test_size)

    @classmethod
    def admit(cls, party: Party, config: LabelConfig, context: RequestContext) -> LabelConfig:
        """Check the config, and narrow it to the party's cap on views and to its test rows."""
        check_task(party, config.kind.name)
        check_own_function(party.sampling, "sampling", config)
        check_batch(party, config.batch_size)
        known, numbered = base_classes(party)
        check_classes(party, config.classes, known or range(numbered or 0))
        max_views = party.disclosure.max_views
        pool = holdings_of(context.party).fingerprint
        views = context.tally.views_left(context.header.run, pool, max_views)
        if not views and max_views is None and config.level_two == "stack":
            warnings.warn(
                f"{party.name!r} has released views of this pool in {VIEWS_OF_A_POOL} runs, so it "
                "now shares only its base model's predictions. To release more, state max_views.",
                stacklevel=2,
            )
        test_rows = config.test_rows and _shares_test_rows(party)
        return config.model_copy(update={"views": views, "test_rows": test_rows})

    @classmethod
    def rows_sent(cls, party: Party, config: LabelConfig) -> dict[str, int]:
        return _rows_sent(party, test_rows=config.test_rows)

    def check_config(self) -> None:
        if not self.config.coordinator_reads:
            self._sampling()  # so that a missing function is found before any label is bought

    def gate(self, usual: Gate, context: RequestContext) -> Gate:
        """Add the caps on views and nominations, which count by the party's whole pool."""
        return replace(usual, pool=holdings_of(context.party).fingerprint, views=self.config.views)

    def begin(self) -> None:
        self.local.build()
        self.local.check()
        self.local.warn_if_unlike_pool()

    def finish(self) -> tuple[Outcome, Archives]:
        outcome, archives = self.local.finish()
        shares = from_json(archives["collective"]["importances.json"])
        outcome = with_help(self.local, outcome, help_by_influence(self.party.name, shares))
        archives |= assessment_archive(self.local, outcome)
        if self.log:
            archives["listening"] = self.log.dump()
        return outcome.model_copy(update=interval_to_share(self.local, outcome)), archives

    def provenance(self, model: Files, outcome: Outcome) -> dict[str, Any]:
        held = self.local.held
        return {} if held.has_ids else {"landmarks": pool_landmarks(held, model)}

    def dump(self) -> Files:
        return self.local.dump() | self.local.evidence.dump() | self.log.dump()

    def restore(self, files: Files) -> None:
        self.local.restore(files)
        self.local.evidence.restore(files)
        self.log = PartyLog.restore(files)


def _shares_test_rows(party: Party) -> bool:
    """Whether all parties have its test rows. A party of prediction sharing keeps its own."""
    return party.disclosure.family == "label-sharing"


def _rows_sent(party: Party, *, test_rows: bool) -> dict[str, int]:
    held = holdings_of(party)
    sets = {held.fingerprint: len(held.pool)}
    if test_rows and held.test is not None:
        sets[describe(held.test.rows)] = len(held.test.labels)
    return sets
