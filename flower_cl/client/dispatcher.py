"""Routes one request to its method's client, and saves the reply so that a repeat gets the same.

The coordinator numbers its requests, and after a crash goes back to its own checkpoint. So a party
may get a sequence number that it has answered before. It then does one of three things:

- If the request is the same, it sends the saved reply, and nothing is trained or released twice.
- If the request differs, as when another party was away this time, it answers from its state before
  that number, and forgets its later states. Summed exchange refuses this.
- If it no longer has that state, it says so.
"""

import traceback
import warnings
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from flower_cl.client import admission
from flower_cl.client.base import Archives, Client, Stage, client_class, new_client
from flower_cl.client.checkpoints import CHECKPOINT, Checkpoint, Checkpoints
from flower_cl.client.former_reading import as_read_then
from flower_cl.client.id_matching import IdMatcher, MatchRequest
from flower_cl.errors import Damaged
from flower_cl.exchange.client import Exchange, ExchangeState, RequestContext, exchange_for
from flower_cl.learners.blueprint import Blueprint
from flower_cl.methods import METHODS
from flower_cl.party import Party, identity
from flower_cl.privacy.gate import Gate, Released
from flower_cl.protocol.base import Body
from flower_cl.protocol.records import Header
from flower_cl.protocol.replies import Outcome, Profile, Ready
from flower_cl.protocol.requests import Cancel, Finish, Hello, Renewal, Request, RunConfig, Save
from flower_cl.storage import frozen
from flower_cl.storage.provenance import Provenance
from flower_cl.storage.stores import FolderStore, Store

FINISHED_EARLY = "finished-early"


class Dispatcher:
    """Answers one request at one party.

    Attributes
    ----------
    latest : the party's last checkpoint, if that is still in memory. Afterwards, the new one.
    saves : whether each checkpoint is written at once, and not only when the coordinator asks.
    """

    def __init__(
        self, context: RequestContext, latest: Checkpoint | None = None, *, saves: bool = True
    ) -> None:
        if latest is None:
            import_frameworks(context.party)
        if latest is None or saves:
            began = Checkpoints(context.store).newest()
            context = replace(
                context, party=as_read_then(context.party, began.party if began else {})
            )
        self.latest = latest
        self.saves = saves
        self._context = context
        self._header = context.header
        self._checkpoints = Checkpoints(context.store)

    def answer(self, request: Request) -> Released:
        """Answer the request, and return the reply as the gate has released it."""
        context = self._context
        if isinstance(request, MatchRequest):
            return IdMatcher(context).answer(request)
        stage = request.method if isinstance(request, Hello) else self._header.stage
        if stage is not None and not METHODS[stage].has_checkpoints:
            responder: Stage = client_class(stage)(context)
            return responder.answer(request)

        gate = Gate(context.party.disclosure)
        match request:
            case Hello():
                private = METHODS[request.method].private
                return replace(gate, private=private).release(self._profile(request))
            case Save():
                if self.latest is not None and not self._writes_at_once:
                    self._checkpoints.save(self.latest, self._header.settled)
                return gate.release(Ready())
            case Cancel():
                context.budget.free(self._header.run)
                return gate.release(Ready())
            case RunConfig() if request.is_private:
                context.budget.check(self._header.run, request.noise_scale)
        self.latest = self._repeated(request) or self._answered(request)
        self._reserve_or_free(request, self.latest)
        return self.latest.reply

    def _profile(self, hello: Hello) -> Profile:
        context = self._context
        party = client_class(hello.method).with_pool(context.party, context.store, None)
        began = self._checkpoints.newest()
        return IdMatcher(context).profile(party, hello, began.config if began else None)

    def _repeated(self, request: Request) -> Checkpoint | None:
        """The checkpoint whose reply is given again, if the party has answered this request."""
        if self._request_answered() != self._context.digest:
            return None
        if request.spends_budget:  # the budget has the noisy values, and all must mask them alike
            self._context.budget.check_charged(self._header.run)
            return None
        if isinstance(request, Finish) and not has_model(self._context.store):
            return None
        if self.latest is not None and self.latest.sequence == self._header.sequence:
            return self.latest
        return self._readmitted(self._checkpoints.read(self._header.sequence, self._context.party))

    def _answered(self, request: Request) -> Checkpoint:
        header = self._header
        client, state = self._state_before(request)
        if self.saves:
            _forget_early_finish(self._context.store)
        exchange = exchange_for(state, self._context, self._gate(client))
        reply = exchange.gate.release(self._reply(request, client, exchange))
        checkpoint = Checkpoint(
            header.sequence, self._context.digest, reply, client, state, header.last, header.control
        )
        if self.saves or client.config.is_private:
            self._checkpoints.save(checkpoint, header.settled)
        elif isinstance(request, Finish):
            self._checkpoints.forget_settled(checkpoint, header.settled)
        return checkpoint

    def _reply(self, request: Request, client: Client[Any], exchange: Exchange) -> Body:
        header = self._header
        if isinstance(request, RunConfig | Renewal):
            client.check_config()
            if isinstance(request, RunConfig):
                with client.seeded(header):
                    client.begin()
            return exchange.accept()
        if isinstance(request, Finish):
            ending = _finish_silently if client.config.is_private else _finish
            return ending(client, header, self._context.store)

        def seeded(request: Request, exchange: Exchange) -> Body:
            with client.seeded(header):
                return client.answer(request, exchange)

        return exchange.answer(request, seeded, rewound=self._has_answered())

    def _state_before(self, request: Request) -> tuple[Client[Any], ExchangeState]:
        context = self._context
        if isinstance(request, RunConfig):
            state = ExchangeState.begin(request, context)
            config = admission.admit(IdMatcher(context).as_kept(request), context)
            if config.is_private and state.keyring is not None:
                kept = context.budget.key_for(state.keyring.run, state.keyring.private)
                state.keyring = replace(state.keyring, private=kept)
            return new_client(context.party, config, context.store), state
        if isinstance(request, Renewal):
            state = ExchangeState.begin(request, context)
            return self._readmitted(
                self._checkpoints.before(self._header, context.party, request)
            ).client, state
        before = self.latest
        if before is None or not self._header.after <= before.sequence < self._header.sequence:
            before = self._readmitted(self._checkpoints.before(self._header, context.party))
        return before.client, before.exchange

    def _gate(self, client: Client[Any]) -> Gate:
        context = self._context
        config = client.config
        usual = Gate(
            context.party.disclosure,
            config.exchange,
            private=config.is_private,
            precision=config.precision,
            kind=config.kind,
            run=self._header.run,
            tally=context.tally,
            budget=context.budget,
        )
        return client.gate(usual, context)

    def _reserve_or_free(self, request: Request, checkpoint: Checkpoint) -> None:
        """Reserve a private run's cost just before it is spent, and free what is left at the end.

        A repeated request does so again.
        """
        config = checkpoint.client.config
        budget = self._context.budget
        if config.is_private and request.reserves_budget:
            budget.reserve(self._header.run, config.noise_scale, checkpoint.exchange.peer_keys)
        elif config.is_private and isinstance(request, Finish):
            budget.free(self._header.run)  # with a quorum, a run may end without this party's votes

    def _readmitted(self, checkpoint: Checkpoint) -> Checkpoint:
        admission.readmit(checkpoint.client, self._context.tally)
        return checkpoint

    @property
    def _writes_at_once(self) -> bool:
        return self.saves or (self.latest is not None and self.latest.client.config.is_private)

    def _request_answered(self) -> str | None:
        """The hash of what the party has answered with this sequence number, if anything."""
        latest = self.latest
        if latest is not None and latest.sequence == self._header.sequence:
            return latest.request
        if (
            latest is not None
            and latest.sequence < self._header.sequence
            and not self._writes_at_once
        ):
            return None  # any saved checkpoint beyond the latest is from before a crash
        record = self._checkpoints.record(self._header.sequence)
        return None if record is None else record.request

    def _has_answered(self) -> bool:
        """Whether it has answered this sequence number, even if that checkpoint is now damaged."""
        if self.latest is not None and not self._writes_at_once:
            return self.latest.sequence >= self._header.sequence
        return self._header.sequence in self._checkpoints.sequences()


def finish_from_checkpoint(
    party: Party, run_folder: str | PathLike[str], *, only_if_last: bool = False
) -> bool:
    """Choose and save the model of a party that missed the end of a run, from what it has learned.

    Returns False, and saves nothing, if the party took no round. If the run goes on after all, the
    party carries on in it, and this model is replaced.

    Parameters
    ----------
    run_folder : the party's own folder of that run, ``NAME/run-ID``.
    only_if_last : whether to finish only if the party took the run's last round.
    """
    store = FolderStore(Path(run_folder))
    checkpoints = Checkpoints(store)
    seen = checkpoints.sequences()
    for sequence in reversed(seen):
        record = checkpoints.record(sequence)
        if record is not None and isinstance(record.reply.body, Outcome):
            continue  # it holds no more than the one before
        import_frameworks(party)
        checkpoint = checkpoints.read(sequence, party)
        took_a_round = sequence - checkpoint.control > 1
        if not (checkpoint.last or (took_a_round and not only_if_last)):
            break
        header = Header(sequence=sequence + 1, control=checkpoint.control)
        _, archives = _final(checkpoint.client, header)
        if checkpoints.sequences()[-1:] != seen[-1:]:  # the run has gone on in another process
            return has_model(store)
        if not checkpoint.last:
            store.write(FINISHED_EARLY, {"sequence.txt": str(sequence).encode()})
        _keep(archives, store)
        return True
    return False


def _forget_early_finish(store: Store) -> None:
    """Remove a model that was saved before the run's end, since the party has now gone on."""
    names = store.names()
    if FINISHED_EARLY in names:
        for name in ("model", FINISHED_EARLY):
            if name in names:
                store.remove(name)


def has_model(store: Store) -> bool:
    """Whether the run's model is there, and all that was kept with it is sound."""
    kept = [name for name in store.names() if not name.startswith((CHECKPOINT, frozen.PREFIX))]
    try:
        for name in kept:
            store.read(name)
    except Damaged:
        return False
    return "model" in kept


def import_frameworks(party: Party) -> None:
    """Import what the party's models are built with, since only then can it be seeded."""
    for model in (party.model, party.ensemble):
        if isinstance(model, Blueprint):
            model.factory()


def _finish(client: Client[Any], header: Header, store: Store) -> Outcome:
    outcome, archives = _final(client, header)
    _keep(archives, store)
    return outcome


def _final(client: Client[Any], header: Header) -> tuple[Outcome, Archives]:
    """The party's final scores, and what it keeps."""
    with client.seeded(header):
        outcome, archives = client.finish()
    if "model" in archives:
        config = client.config
        facts: dict[str, Any] = {"landmarks": {}, "kept_own": bool(outcome.kept_own)}
        facts |= client.provenance(archives["model"], outcome)
        provenance = Provenance(config.family, config.exchange, identity(client.party), **facts)
        archives["model"] |= provenance.dump()
    return outcome, archives


def _keep(archives: Archives, store: Store) -> None:
    """Write what the party keeps. The model comes last, as the sign that all is there."""
    if "scores" in store.names() and "scores" not in archives:
        store.remove("scores")  # from an earlier finish, with other unlabeled rows
    for name in sorted(archives, key=lambda name: name == "model"):
        store.write(name, archives[name])


def _finish_silently(client: Client[Any], header: Header, store: Store) -> Outcome:
    """Finish a private run. Training may fail on one row, so only the owner may learn of that."""
    try:
        _finish(client, header, store)
    except (Exception, SystemExit) as error:
        with suppress(Exception):
            store.write("failure", {"error.txt": traceback.format_exc().encode(errors="replace")})
            name = client.party.name
            warnings.warn(f"{name!r} has voted, but has no model: {error}", stacklevel=2)
    return Outcome()
