"""A party's side of scoring a new batch together, with the models of a finished run."""

from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from flower_cl.client.admission import check_exchange
from flower_cl.client.base import Stage
from flower_cl.client.id_matching import IdMatcher
from flower_cl.client.limits import check_stack
from flower_cl.core.arrays import Floats
from flower_cl.data.holdings import indexed_by
from flower_cl.data.identity import describe
from flower_cl.data.ids import Ids
from flower_cl.data.kinds import as_rows
from flower_cl.data.labels import Label
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError, listing
from flower_cl.exchange.client import Exchange, ExchangeState, exchange_for
from flower_cl.exchange.id_key import id_columns
from flower_cl.methods import ExchangeName
from flower_cl.methods.joint_scoring.messages import (
    METHOD,
    LevelOneRequest,
    ScoreRequest,
    ScoringConfig,
)
from flower_cl.methods.label_sharing.collective import CollectivePart, precision_in
from flower_cl.methods.label_sharing.inputs import from_views, to_payload
from flower_cl.methods.label_sharing.messages import check_level_one
from flower_cl.party import Party
from flower_cl.privacy.gate import Gate, Released
from flower_cl.protocol.base import Body, Malformed
from flower_cl.protocol.replies import LevelOnePredictions, Profile, Ready, Refusal, Sent
from flower_cl.protocol.requests import Hello, Request
from flower_cl.storage.files import Files, to_csv, write_atomically

SCORING = "scoring"
"""The archive with the state of the latest scoring's exchange."""
TOPIC = "batch"


class ScoringClient(Stage):
    """Answers one request about the party's batch, with its files of the trained run."""

    def answer(self, request: Request) -> Released:
        """Send level 1 for the batch, or combine everyone's and keep the scores in its folder."""
        context = self.context
        if isinstance(request, Hello):
            check_exchange(self.party, METHOD, request.exchange)
            return Gate(self.party.disclosure).release(self._profile(request))

        if isinstance(request, ScoringConfig):
            _, gate = self._open_collective(request.exchange)
            exchange = exchange_for(ExchangeState.begin(request, context), context, gate)
            reply = exchange.accept()
        else:
            state = self._saved_state()
            collective, gate = self._open_collective(state.name)
            exchange = exchange_for(state, context, gate)
            reply = exchange.answer(request, partial(self._answer, collective))
        self.store.write(SCORING, exchange.state.dump())
        return gate.release(reply)

    def _open_collective(self, exchange: ExchangeName) -> tuple[Files, Gate]:
        """Read the party's trained models, and make a gate with their run's precision."""
        check_exchange(self.party, METHOD, exchange)
        if "collective" not in self.store.names():
            raise Refusal("state-lost", "Its folder has no finished label-sharing run of that id.")
        files = self.store.read("collective")
        return files, Gate(self.party.disclosure, exchange, precision=precision_in(files))

    def _answer(self, collective: Files, request: Request, exchange: Exchange) -> Body:
        rows, ids = _batch(self.party)
        part = CollectivePart.restore(collective, self.party.model, self.party.ensemble)
        if isinstance(request, LevelOneRequest):
            cap = self.party.disclosure.max_rows
            if cap is not None:
                self.context.tally.charge_rows({describe(rows): len(rows)}, cap)
            level_one = to_payload(part.level_one(rows))
            return Sent(envelopes=[exchange.send(level_one, request.receivers, TOPIC)])
        if not isinstance(request, ScoreRequest):
            raise Malformed("a request that has no place in joint scoring")

        read = partial(check_level_one, rows=len(rows), classes=None)
        opened = exchange.receive(request.deliveries, LevelOnePredictions, TOPIC, read)
        if exchange.dropped:
            senders = listing(exchange.dropped)
            raise Refusal("bad-predictions", f"It couldn't use the predictions of {senders}.")
        views = list(chain(*opened.values()))
        assert part.combiner is not None
        classes = part.combiner.classes
        check_stack(self.party, len(rows), len(classes), [len(view.classes) for view in views])
        outputs = part.level_two(rows, from_views(views, len(rows)) | part.level_one(rows))
        _write_scores(self.store.folder, ids, classes, outputs)
        return Ready()

    def _profile(self, hello: Hello) -> Profile:
        """Report the size of the batch and, once the parties have a key, a hash of its ids."""
        rows, ids = _batch(self.party)
        cap = self.party.disclosure.max_rows
        if cap is not None:
            self.context.tally.check_rows({describe(rows): len(rows)}, cap)
        key = IdMatcher(self.context).key(hello)
        if key is None:
            return Profile(rows=len(rows))
        as_given = rows.take(np.argsort(ids.order))
        columns = id_columns(as_given, key, "batch") if self.party.pool_ids is None else []
        fingerprint = key.fingerprint(ids, "batch")
        return Profile(rows=len(rows), fingerprint=fingerprint, id_columns=columns or None)

    def _saved_state(self) -> ExchangeState:
        files = self.store.read(SCORING) if SCORING in self.store.names() else {}
        state = ExchangeState.find(files)
        if state is None:
            raise Malformed("a request before the config")
        return state


def _batch(party: Party) -> tuple[Rows, Ids]:
    """The batch's rows in the order of their ids, and those ids."""
    if party.batch is None:
        raise SetupError("It has no batch of new rows to score.")
    rows = indexed_by(party.pool_ids, as_rows(party.batch, "The batch"))
    ids = Ids.of(rows, "The batch")
    return rows.take(ids.order), ids


def _write_scores(folder: Path, ids: Ids, classes: list[Label], outputs: Floats) -> None:
    """Write a CSV file with one line for each row, in the order of the party's own batch."""
    header = ["id", "prediction", *(f"p({label})" for label in classes)]
    lines = []
    for place in np.argsort(ids.order):
        probabilities = outputs[place]
        likeliest = classes[probabilities.argmax()]
        lines.append([ids.values[place], likeliest, *probabilities.round(6)])
    name = f"scores-{datetime.now(UTC):%Y%m%d-%H%M%S}-{ids.fingerprint[:6]}.csv"
    write_atomically(folder / name, to_csv([header, *lines]).encode())
