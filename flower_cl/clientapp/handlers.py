"""The handlers that make a ClientApp a party."""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from flower_cl.base.seeds import derive_seed, repeatable
from flower_cl.clientapp import joint_scoring
from flower_cl.clientapp.checkpoints import Checkpoints, Turn
from flower_cl.clientapp.labels import participant as labels
from flower_cl.clientapp.logs import audit, log_error
from flower_cl.clientapp.participant import Participant, Refusal
from flower_cl.clientapp.predictions import participant as predictions
from flower_cl.clientapp.stores import ContextStore, FolderStore, Store
from flower_cl.data.ids import BadIds
from flower_cl.errors import SetupError
from flower_cl.learners.blueprint import Blueprint
from flower_cl.party import Party
from flower_cl.privacy.gate import disclose
from flower_cl.protocol import messages
from flower_cl.protocol.messages import Body, Code, Declined, Ready, Request, Terms
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.records import ACTION, Header, from_records, to_files, to_records
from flower_cl.storage.files import content_hash, folder_name, party_run_folder

PartyFinder: TypeAlias = Callable[[Context], Party | None]
Folder: TypeAlias = str | PathLike[str] | None

PROFILES = {
    "prediction-sharing": predictions.profile,
    "label-sharing": labels.profile,
    "joint-scoring": joint_scoring.profile,
}


def add_handlers(
    app: ClientApp, party: PartyFinder, *, folder: Folder | Callable[[Context], Folder] = None
) -> ClientApp:
    """Let a ClientApp take part in our strategies, beside whatever else it does.

    Parameters
    ----------
    party : gives this node's party, or None if it has none. It is called for every message.
    folder : where the party keeps its state, trained model and logs, under its name. Without
        one, state lives in ``context.state``, and is lost when Flower's run or the node ends.
    """
    return register(app, Handler(party, folder, audited=True))


def register(app: ClientApp, handler: Callable[[Message, Context], Message]) -> ClientApp:
    for category in (app.query, app.train, app.evaluate):
        category(ACTION)(handler)
    return app


@dataclass
class Handler:
    """``live`` keeps each party's latest turn in memory, to be written only when asked."""

    find_party: PartyFinder
    folder: Folder | Callable[[Context], Folder] = None
    audited: bool = False
    live: dict[tuple[str, str], Turn] | None = None

    def __call__(self, message: Message, context: Context) -> Message:
        name, asked, root = "", Header(), None
        try:
            given = self.folder(context) if callable(self.folder) else self.folder
            root = None if given is None else Path(given)
            if (party := self.find_party(context)) is None:
                return Message(to_records(asked, Declined(code="no-party")), reply_to=message)
            name = party.name
            asked, request = from_records(message.content)
            if not isinstance(request, Request):
                raise Malformed("a reply in place of a request")
            store: Store = ContextStore(context, asked.run)
            if root is not None:
                store = FolderStore(party_run_folder(root, name, asked.run))
            digest = content_hash(*to_files(message.content).values())
            reply = self._answer(party, store, asked, request, digest)
        except (Exception, SystemExit) as error:  # Flower would send the text to the coordinator
            name = name or (error.party if isinstance(error, Refusal) else "")
            log_error(root / folder_name(name) if root and name else None, error)
            reply = _declined(error)
        header = Header(party=name, run=asked.run, turn=asked.turn, saved=self.live is None)
        content = to_records(header, reply)
        if self.audited and root and name:
            try:
                audit(root / folder_name(name), header, content)
            except OSError as error:  # what can't be recorded doesn't leave
                log_error(None, error)
                content = to_records(header, Declined(code="error"))
        return Message(content, reply_to=message)

    def write_through(self) -> None:
        """Save the live turns, and keep none from now on, so that another process can take over."""
        assert isinstance(self.folder, Path)
        for (name, run), turn in (self.live or {}).items():
            store = FolderStore(party_run_folder(self.folder, name, run))
            Checkpoints(store, turn.role.party, _role).save(turn, settled=0)
        self.live = None

    def keep_live(self) -> None:
        """Undo ``write_through``. Each party's next message reads its state back."""
        self.live = self.live or {}

    def _answer(
        self, party: Party, store: Store, header: Header, request: Request, digest: str
    ) -> Body:
        key = (party.name, header.run)
        if (latest := (self.live or {}).get(key)) is None:
            _import_frameworks(party)
        if isinstance(request, messages.Hello):
            return PROFILES[request.family](party, request)
        if isinstance(request, messages.Speak | messages.Decide):
            return disclose(
                joint_scoring.answer(party, store, request), party.disclosure, "float32"
            )
        checkpoints = Checkpoints(store, party, _role)
        if isinstance(request, messages.Save):
            if latest:
                checkpoints.save(latest, header.settled)
            return Ready()
        if latest and latest.number >= header.turn:
            turn = latest if latest.request == digest else checkpoints.repeated(header, digest)
            latest = None
        else:
            turn = None if latest else checkpoints.repeated(header, digest)
        if turn is None:
            fresh = _role(party, request) if isinstance(request, Terms) else None
            role = fresh or (latest or checkpoints.before(header)).role
            with repeatable(derive_seed(role.terms.seed, party.name, header.turn), party.threads):
                turn = Turn(header.turn, digest, _perform(role, store, request), role)
            if self.live is None:
                checkpoints.save(turn, header.settled)
        if self.live is not None:
            self.live[key] = turn
        terms = turn.role.terms
        regression = isinstance(terms, messages.PredictionTerms) and not terms.classes
        return disclose(turn.reply, party.disclosure, terms.precision, regression=regression)


def _import_frameworks(party: Party) -> None:
    """A framework must be imported before it can be seeded."""
    for model in (party.model, party.ensemble):
        if isinstance(model, Blueprint):
            model.factory()


def _role(party: Party, terms: Terms) -> Participant[Any]:
    if isinstance(terms, messages.PredictionTerms):
        return predictions.PredictionParticipant(party, terms)
    if isinstance(terms, messages.LabelTerms):
        return labels.LabelParticipant(party, terms)
    raise Malformed("terms for no known method")


def _perform(role: Participant[Any], store: Store, request: Request) -> Body:
    if isinstance(request, Terms):
        role.begin()
        return Ready()
    if not isinstance(request, messages.Finish):
        return role.answer(request)
    outcome, archives = role.finish()
    for name, files in archives.items():
        store.write(name, files)
    return outcome


def _declined(error: BaseException) -> Declined:
    if isinstance(error, Refusal):
        return Declined(code=error.code, count=error.count)
    if isinstance(error, BadIds):
        return Declined(code="repeated-ids" if error.repeated else "missing-ids", count=error.count)
    code: Code = "setup" if isinstance(error, SetupError) else "error"
    return Declined(code="bad-request" if isinstance(error, Malformed) else code)
