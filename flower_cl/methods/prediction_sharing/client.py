"""A party's side of a round of prediction sharing: receive, aggregate, train, predict and send."""

from contextlib import suppress
from functools import partial
from typing import Any

from flower_cl.client.admission import check_own_function, pool_rows_left
from flower_cl.client.base import Archives, Client
from flower_cl.client.checkpoints import START_AGAIN
from flower_cl.client.limits import check_classes
from flower_cl.client.local import assessment_archive, interval_to_share, with_help
from flower_cl.client.start_from import Inheritance
from flower_cl.client.task_check import (
    check_labels,
    check_task,
    known_classes,
    named_task,
    offered_classes,
    offered_outputs,
)
from flower_cl.errors import Damaged, SetupError
from flower_cl.exchange.client import Exchange, RequestContext
from flower_cl.methods.prediction_sharing import summed
from flower_cl.methods.prediction_sharing.heard import SenderPredictions
from flower_cl.methods.prediction_sharing.limits import check_spans, check_training
from flower_cl.methods.prediction_sharing.local import NEEDS
from flower_cl.methods.prediction_sharing.messages import (
    Incoming,
    PredictionConfig,
    PredictRequest,
    TargetsRequest,
    TrainRequest,
    read_predictions,
)
from flower_cl.methods.prediction_sharing.pretrained import local_model_for
from flower_cl.methods.prediction_sharing.receiving import Received, aggregator_of
from flower_cl.methods.prediction_sharing.summed_client import SummedRounds, SumsState
from flower_cl.methods.prediction_sharing.training import BlockTargets
from flower_cl.metrics.peers import PartyLog
from flower_cl.party import Party, check_columns, check_labels_are_no_features, holdings_of
from flower_cl.protocol.base import Body, Malformed
from flower_cl.protocol.replies import Envelope, Outcome, Predictions, Profile, Refusal, Sent
from flower_cl.protocol.requests import Hello, Request, RunConfig
from flower_cl.storage.files import Files
from flower_cl.storage.run_folder import dump_own_scores
from flower_cl.storage.stores import Store
from flower_cl.tasks import TASKS

START = "start"
"""The archive with the earlier run's model, in a run that carries on from one."""


class PredictionClient(Client[PredictionConfig]):
    """Passes predictions between the exchange and the party's ``local`` model.

    Attributes
    ----------
    log : its weights for its peers and a sample of what it sent, for the report.
    """

    def __init__(self, party: Party, config: PredictionConfig, store: Store) -> None:
        super().__init__(party, config, store)
        self.local = local_model_for(party, config, _start_of(store, config))
        self.log = PartyLog()
        self._sums = SummedRounds(self.local) if config.is_summed else None

    # A round

    def answer(self, request: Request, exchange: Exchange) -> Body:
        """Train on the last block's pseudo-labels, then send predictions for the next block.

        The party makes the pseudo-labels from the predictions in a ``TrainRequest``. Only with a
        user's own rule in open exchange do they come ready made, in a ``TargetsRequest``.
        """
        if self._sums is not None:
            return self._sums.answer(request, exchange)
        if not isinstance(request, TrainRequest | TargetsRequest):
            raise Malformed("a request from another method")
        self._check_outgoing(request)

        if isinstance(request, TrainRequest):
            received = self._receive(request.incoming, exchange)
            targets = self.local.aggregate(received, request.made_in, self.log)
            self._note_even_shares(received)
        else:
            targets = BlockTargets(request.spans, request.targets)

        with self.seeded(exchange.context.header):  # alike, whoever made the targets
            skipped = self.local.train(targets)
            predictions, test = self.local.predict(request.ahead, test=request.test)

        return Sent(
            envelopes=self._send(predictions, request, exchange),
            dropped=exchange.dropped,
            score=predictions.score,
            test=test,
            passed=skipped,
        )

    def _receive(self, incoming: list[Incoming], exchange: Exchange) -> list[Received]:
        """Open and check each sender's predictions, span by span. Unusable ones are dropped."""
        most_senders = max((len(part.deliveries) for part in incoming), default=0)
        check_spans(self.party, self.config, [part.span for part in incoming], most_senders)
        received = []
        for part in incoming:
            rows = len(self.config.schedule.rows(*part.span))
            if not rows:
                raise Malformed("a span of no steps")
            read = partial(self._read, rows)
            opened = exchange.receive(part.deliveries, Predictions, _topic(part.span), read)
            by_sender = {name: x for name, x in opened.items() if x is not None}
            received.append(Received(part.span, part.edges, by_sender))
        return received

    def _note_even_shares(self, received: list[Received]) -> None:
        """Count what its peers' help is measured against. Only the default rule judges them."""
        if not (received and aggregator_of(self.party, self.config).rates_peers):
            return
        for part in received:
            edges = {name: edge for name, edge in part.edges.items() if name in part.by_sender}
            self.log.offered(edges, len(self.config.schedule.rows(*part.span)))

    def _read(self, rows: int, sender: str, sent: Predictions) -> SenderPredictions | None:
        return None if sent.is_untrained else read_predictions(sent, rows, self.config)

    def _send(
        self, own: Predictions, request: PredictRequest, exchange: Exchange
    ) -> list[Envelope]:
        """Put the predictions into one envelope for each span of the block.

        Where the graph changes within a block, a receiver gets only the rows of its spans.
        """
        if own.predictions is not None and self.config.kind.has_probabilities:
            self.log.sent(exchange.context.header.sequence, own.predictions)
        envelopes = []
        for outgoing in request.outgoing:
            part = own
            if own.predictions is not None and outgoing.span != request.ahead:
                places = self.config.schedule.places(outgoing.span, within=request.ahead)
                part = own.model_copy(update={"predictions": own.predictions[places]})
            envelopes.append(exchange.send(part, outgoing.receivers, _topic(outgoing.span)))
        return envelopes

    def _check_outgoing(self, request: PredictRequest) -> None:
        spans = [outgoing.span for outgoing in request.outgoing]
        check_spans(self.party, self.config, spans)
        start, stop = request.ahead
        if not all(start <= first < last <= stop for first, last in spans):
            raise Malformed("receivers for steps that are not ahead")

    # Before and after the rounds

    @classmethod
    def with_pool(cls, party: Party, store: Store, config: PredictionConfig | None) -> Party:
        if not holdings_of(party).is_synthetic:
            return party
        from flower_cl.methods.synthetic_pool.client import with_synthetic_pool

        return with_synthetic_pool(party, store, config)

    @classmethod
    def describe(
        cls, party: Party, hello: Hello, context: RequestContext, began: RunConfig | None
    ) -> Profile:
        """The party's classes, the size and fingerprint of its pool, and whether it carries on."""
        if began is None:
            check_columns(party)
        named = named_task(party)
        task = named or hello.task
        if began is None or task != began.kind.name:
            check_task(party, task)
        # Which rows count against its cap is known only once the common ones are.
        max_rows = None if hello.asks_for_digests else pool_rows_left(party, context.tally)
        if party.model is None:
            raise SetupError(NEEDS)
        held = holdings_of(party)
        told: dict[str, Any] = {}
        kind = TASKS[task]()
        check_labels(party, kind)
        if kind.has_classes:
            told["classes"], told["numbered"] = offered_classes(party)
        elif named is not None:
            told["task"], told["classes"] = named, offered_outputs(party, kind)
        if hello.start_from is not None:
            earlier = Inheritance.find(context, hello.start_from, hello.family)
            told["start"] = earlier.start(hello.exchange)
        return Profile(rows=len(held.pool), fingerprint=held.fingerprint, max_rows=max_rows, **told)

    @classmethod
    def admit(
        cls, party: Party, config: PredictionConfig, context: RequestContext
    ) -> PredictionConfig:
        check_task(party, config.task)
        check_own_function(party.consensus, "consensus", config)
        check_training(party, config)
        if config.kind.has_classes:
            check_classes(party, config.classes, known_classes(party))
        elif config.kind.names_outputs:
            check_labels(party, config.kind)
            check_labels_are_no_features(party, config.classes)
            check_classes(party, config.classes, offered_outputs(party, config.kind))
        if config.start_from is not None:
            earlier = Inheritance.find(context, config.start_from, config.family)
            context.store.write(START, earlier.taken_over(config.exchange))
        return config

    @classmethod
    def rows_sent(cls, party: Party, config: PredictionConfig) -> dict[str, int]:
        held = holdings_of(party)
        return {held.fingerprint: min(config.rows, len(held.pool))}

    def check_config(self) -> None:
        if self.config.coordinator_reads:
            return
        aggregator = aggregator_of(self.party, self.config)
        if self.config.is_summed and summed.obstacle(aggregator):
            raise Malformed("a config with an aggregator that can't be summed")
        if aggregator.consensus == "own" and self.party.consensus is None:
            raise SetupError(
                "The run uses a consensus rule of the user's own. A message never names code, so "
                "give the party that function as its consensus."
            )

    def begin(self) -> None:
        self.local.build()
        self.local.check()
        self.local.warn_if_unlike_pool()

    def finish(self) -> tuple[Outcome, Archives]:
        """Choose the final model, and self-train it. What self-training adds is never sent."""
        sent, archives = self.local.finish()
        sent = with_help(self.local, sent, self.log.help_by_sender())
        interval = interval_to_share(self.local, sent)
        own, archives = self.local.self_train(sent, archives)
        archives |= assessment_archive(self.local, own)
        if self.log:
            archives["listening"] = self.log.dump()
        if own != sent or self._sums is not None:  # scores that no message carries
            rounds = [] if self._sums is None else self._sums.state.scores
            disclosed = self.party.disclosure.scores
            archives["scores"] = dump_own_scores(own.model_dump(), rounds, disclosed)
        return sent.model_copy(update=interval), archives

    def provenance(self, model: Files, outcome: Outcome) -> dict[str, Any]:
        held_back = None if outcome.kept_own else self.local.alone.held_back
        return {"held_back": held_back, "signature": self.local.signature_on_own_rows()}

    def dump(self) -> Files:
        files = self.local.dump() | self.local.evidence.dump() | self.log.dump()
        return files if self._sums is None else files | self._sums.state.dump()

    def restore(self, files: Files) -> None:
        self.local.restore(files)
        self.local.evidence.restore(files)
        self.log = PartyLog.restore(files)
        if self._sums is not None:
            self._sums.state = SumsState.restore(files)


def _topic(span: list[int]) -> str:
    """The text to which a sealed envelope is bound, so that it can't pass for other steps'."""
    first, last = span
    return f"steps {first} to {last}"


def _start_of(store: Store, config: PredictionConfig) -> Files:
    if config.start_from is None:
        return {}
    if START in store.names():
        with suppress(Damaged):
            return store.read(START)
    raise Refusal("state-lost", f"Its file {START}.zip is missing or damaged. {START_AGAIN}")
