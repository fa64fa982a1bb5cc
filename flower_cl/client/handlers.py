"""The handlers that make a ClientApp a party."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from logging import INFO
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.logger import log

from flower_cl.client.approval import Approvals
from flower_cl.client.checkpoints import Checkpoint, Checkpoints
from flower_cl.client.consent import Consent, Withheld, approval_for
from flower_cl.client.dispatcher import Dispatcher
from flower_cl.client.limits import check_disk, check_memory
from flower_cl.client.logs import audit, log_error
from flower_cl.data.ids import BadIds
from flower_cl.errors import SetupError
from flower_cl.exchange.client import RequestContext
from flower_cl.exchange.members import Membership
from flower_cl.party import Party
from flower_cl.privacy.budget import Budget
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.privacy.gate import Gate, Released
from flower_cl.privacy.in_force import InForce
from flower_cl.privacy.tally import Tally
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.records import ACTION, Header, from_records, size, to_files, to_records
from flower_cl.protocol.replies import Declined, Outcome, Refusal, RunKey
from flower_cl.protocol.requests import Request, WithKeys
from flower_cl.storage.files import (
    content_hash,
    folder_name,
    make_folder,
    party_run_folder,
    state_folder,
)
from flower_cl.storage.stores import FolderStore, Store

INSTALLED = re.compile(r"/apps/([^./]+\.[^./]+)\.[^/]+\.[0-9a-f]{8}/")
"""Where Flower puts an app: apps/PUBLISHER.NAME.VERSION.HASH/"""


def default_folder(source: Path) -> Path:
    """A folder of its own for the app whose ClientApp is made in the file ``source``.

    It holds the site's budget, so nothing that a run sends has a say in it. Flower installs each
    edit of an app in a new place, so an installed app goes by its publisher and name.
    """
    installed = INSTALLED.search(source.as_posix())
    app = installed[1] if installed else f"{source.stem[:40]}-{content_hash(bytes(source))[:12]}"
    folder = state_folder() / "apps" / folder_name(app)
    _announce(folder)
    return folder


@cache
def _announce(folder: Path) -> None:
    """Log the default folder, once in each process."""
    log(INFO, "flower-cl keeps this node's trained model, budget and logs in %s", folder)


PartyFinder: TypeAlias = Callable[[Context], Party | None]
Folder: TypeAlias = str | PathLike[str]


def add_handlers(
    app: ClientApp,
    party: PartyFinder,
    *,
    folder: Folder | Callable[[Context], Folder | None] | None = None,
) -> ClientApp:
    """Let a ClientApp take part in our strategies, beside whatever else it does.

    Parameters
    ----------
    party : gives this node's party, or None if it has none. It is called for every message.
    folder : where the party keeps its state, trained model, budget and logs, under its name. By
        default the calling app has one of its own in ``~/.local/state/flower-cl/apps``.
    """
    here = inspect.currentframe()  # inspect.stack would look up the source of every frame
    assert here is not None
    caller = here.f_back or here
    source = Path(caller.f_globals.get("__file__", ".")).resolve()  # a notebook has no file

    def folder_of(context: Context) -> Folder:
        given = folder(context) if callable(folder) else folder
        return default_folder(source) if given is None else given

    return register(app, Handler(party, folder_of, audited=True))


def register(app: ClientApp, handler: Callable[[Message, Context], Message]) -> ClientApp:
    """Route each of our kinds of message to the handler."""
    for category in (app.query, app.train, app.evaluate):
        category(ACTION)(handler)
    return app


@dataclass
class _Incoming:
    """What is known of a message so far, by which even a refusal can be addressed.

    ``is_approved`` says that the request has passed the checks of a site that needs approval.
    """

    root: Path | None = None
    name: str = ""
    header: Header = field(default_factory=Header)
    late_keys: dict[str, RunKey] = field(default_factory=dict)
    in_force: InForce = field(default_factory=InForce)
    is_approved: bool = False

    @property
    def home(self) -> Path | None:
        if self.root is None or not self.name:
            return None
        return self.root / folder_name(self.name)


@dataclass
class Handler:
    """Turns a message into a reply. No exception leaves it: Flower would send the text along.

    Attributes
    ----------
    audited : whether it is a real site's, which records each reply before it leaves.
    live : each party's latest checkpoint, kept in memory and written when the coordinator asks.
    warm : whether a checkpoint that is written at once also stays in memory for the next message.
    membership : gives the site's own key and its copy of the members, if it has them.
    finished : is given a run's folder, once the run's last reply is recorded.
    needs_approval : whether the site's owner approves each run.
    tell_owner : shows the site's owner a text.
    """

    find_party: PartyFinder
    folder: Folder | Callable[[Context], Folder]
    audited: bool = False
    live: dict[tuple[str, str], Checkpoint] | None = None
    warm: bool = False
    membership: Callable[[Context], Membership | None] = lambda _: None
    finished: Callable[[Path], object] = lambda _: None
    needs_approval: bool = False
    tell_owner: Callable[[str], object] = lambda _: None
    _written: dict[tuple[str, str], Checkpoint] = field(
        default_factory=dict, init=False, repr=False
    )

    def __call__(self, message: Message, context: Context) -> Message:
        """Return the reply, which is at worst a code for what went wrong."""
        incoming = _Incoming()
        try:
            released = self._answer(message.content, context, incoming)
        except (Exception, SystemExit) as raised:
            error: BaseException = raised
            if isinstance(error, Refusal):
                incoming.name = incoming.name or error.party
            if self.needs_approval and not incoming.is_approved:
                error = _before_approval(error, message.content, incoming)
            released = _declined(error)
            is_waiting = isinstance(error, Withheld) and error.code == "approval"
            log_error(incoming.home, error, at_length=_is_kept(error) and not is_waiting)
            if not _is_kept(error):
                return Message(self._content(released, incoming), reply_to=message)
        content = self._recorded(released, incoming)
        if isinstance(released.body, Outcome):
            self._note_finish(incoming)
        return Message(content, reply_to=message)

    def write_through(self) -> None:
        """Save the checkpoints that are in memory, so that another process can take over.

        From then on none is kept in memory.
        """
        assert isinstance(self.folder, Path)
        for (name, run), checkpoint in (self.live or {}).items():
            store = self._run_store(self.folder, name, run)
            Checkpoints(store).save(checkpoint, settled=0)
        self.live = None

    def keep_live(self) -> None:
        """Undo ``write_through``. Each party's next message reads its state back."""
        self.live = self.live or {}

    def _answer(self, content: RecordDict, context: Context, incoming: _Incoming) -> Released:
        root = incoming.root = Path(self.folder(context) if callable(self.folder) else self.folder)
        party = self.find_party(context)
        if party is None:
            return _release(Declined(code="no-party"))
        incoming.name = party.name
        home = self._home(root / folder_name(party.name))
        try:
            request = _request_in(content, incoming)
            if self.audited:
                incoming.in_force = InForce.of(request, party.disclosure)
            digest = content_hash(*to_files(content).values())
            consent = self._consent(party, incoming, request, digest)
        finally:  # a full folder has no space to log a bad request either
            if incoming.is_approved or not self.needs_approval:
                check_disk(party, home)

        check_memory(party, size(content))
        dispatcher = self._dispatcher(party, context, incoming, home, digest)
        released = dispatcher.answer(request)
        if consent is not None:
            consent.note_answered(request)
        key = (party.name, incoming.header.run)
        if dispatcher.latest is not None and self.live is not None:
            self.live[key] = dispatcher.latest
        elif dispatcher.latest is not None and self.warm:
            self._written = {key: dispatcher.latest}
        return released

    def _consent(
        self, party: Party, incoming: _Incoming, request: Request, digest: str
    ) -> Consent | None:
        """Hold the request to the owner's approval, if the site needs one."""
        if not self.needs_approval:
            return None
        assert incoming.root is not None
        header = incoming.header
        store = self._run_store(incoming.root, party.name, header.run)
        latest = (self._written if self.live is None else self.live).get((party.name, header.run))
        home = incoming.root / folder_name(party.name)
        consent = Consent(party, header, home, store, self.tell_owner)
        consent.check(request, digest, latest.client.config if latest else None)
        incoming.is_approved = True
        return consent

    def _home(self, folder: Path) -> Store:
        """Open the folder with all that the party keeps, over all runs."""
        if self.audited:  # at a site, where it will hold the keys of runs
            make_folder(folder, mode=0o700)
        return FolderStore(folder)

    def _dispatcher(
        self, party: Party, context: Context, incoming: _Incoming, home: Store, digest: str
    ) -> Dispatcher:
        assert incoming.root is not None
        key = (party.name, incoming.header.run)
        # A request that fails halfway spoils the state in memory, so a written one is taken out.
        latest = self._written.pop(key, None)
        if self.live is not None:
            latest = self.live.get(key)
        request_context = RequestContext(
            party,
            incoming.header,
            digest,
            partial(self._run_store, incoming.root, party.name),
            Tally(home),
            Budget(home, party.disclosure, simulated=not self.audited),
            membership=partial(self.membership, context),
            log_error=lambda text: log_error(incoming.home, SetupError(text)),
            simulated=not self.audited,
            late_keys=incoming.late_keys,
        )
        return Dispatcher(request_context, latest, saves=self.live is None)

    def _run_store(self, root: Path, name: str, run: str) -> Store:
        """Open a run's folder. At a site no file is shared, since all count against its limit."""
        return FolderStore(party_run_folder(root, name, run), shares=not self.audited)

    def _note_finish(self, incoming: _Incoming) -> None:
        assert incoming.root is not None
        try:
            self.finished(party_run_folder(incoming.root, incoming.name, incoming.header.run))
        except Exception as error:  # the model is saved, and the reply must still leave
            log_error(incoming.home, error)

    def _header(self, incoming: _Incoming) -> Header:
        asked = incoming.header
        return Header(
            party=incoming.name, run=asked.run, sequence=asked.sequence, saved=self.live is None
        )

    def _content(self, released: Released, incoming: _Incoming) -> RecordDict:
        return to_records(self._header(incoming), released.body)

    def _recorded(self, released: Released, incoming: _Incoming) -> RecordDict:
        """Write a site's reply to its audit log. What can't be recorded doesn't leave."""
        content = self._content(released, incoming)
        if not self.audited or incoming.home is None:
            return content
        try:
            audit(incoming.home, self._header(incoming), content, incoming.in_force)
        except OSError as error:
            log_error(None, error)
            return self._content(_release(Declined(code="error")), incoming)
        return content


def _request_in(content: RecordDict, incoming: _Incoming) -> Request:
    incoming.header, request = from_records(content)
    if isinstance(request, WithKeys):
        incoming.late_keys, request = request.keys, request.request
    if not isinstance(request, Request):
        raise Malformed("a reply in place of a request")
    return request


def _before_approval(
    error: BaseException, content: RecordDict, incoming: _Incoming
) -> BaseException:
    """The error to answer with, for a request that isn't approved. Its code tells nothing of rows.

    That a site can't read its own files is told only in a run that its owner has approved.
    """
    if isinstance(error, Withheld):
        return error
    if isinstance(error, Malformed):
        return Withheld("bad-request", f"It was sent {error}.")
    with suppress(Malformed, SetupError, OSError):
        incoming.header, _ = from_records(content)
        if incoming.home and approval_for(Approvals(incoming.home).read(), incoming.header.run):
            return error
    return Withheld("approval", f"It can't show its owner a proposal until this is mended: {error}")


def _is_kept(error: BaseException) -> bool:
    """Whether an error and its reply go into the site's logs, which a coordinator must not fill."""
    if isinstance(error, Withheld):
        return error.is_news
    return not (isinstance(error, Refusal) and error.code == "disk-full")


def _declined(error: BaseException) -> Released:
    match error:
        case Refusal():
            return _release(Declined(code=error.code, count=error.count))
        case BadIds(repeated=True):
            return _release(Declined(code="repeated-ids", count=error.count))
        case BadIds():
            return _release(Declined(code="missing-ids", count=error.count))
        case Malformed():
            return _release(Declined(code="bad-request"))
        case SetupError():
            return _release(Declined(code="setup"))
    return _release(Declined(code="error"))


def _release(declined: Declined) -> Released:
    """Release a refusal. A party that failed may have no disclosure, and a code needs none."""
    return Gate(Disclosure()).release(declined)
