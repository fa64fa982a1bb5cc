"""The handlers that make a ClientApp a party."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from logging import INFO
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.logger import log

from flower_cl.client.checkpoints import Checkpoints, Turn
from flower_cl.client.dispatcher import Desk
from flower_cl.client.limits import check_disk, check_memory
from flower_cl.client.logs import audit, log_error
from flower_cl.data.ids import BadIds
from flower_cl.errors import SetupError
from flower_cl.exchange.keys import Membership
from flower_cl.party import Party
from flower_cl.privacy.budget import Budget
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.privacy.gate import Gate, Released
from flower_cl.privacy.tally import Tally
from flower_cl.protocol.messages import Declined, Outcome, Request
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.records import ACTION, Header, from_records, size, to_files, to_records
from flower_cl.protocol.refusal import Refusal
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
    """Once in each process."""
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
    caller = inspect.stack(context=0)[1].frame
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
class _Visit:
    """As much as is known of a message so far, which is what a refusal can be addressed by."""

    root: Path | None = None
    name: str = ""
    header: Header = field(default_factory=Header)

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
    live : each party's latest turn, kept in memory and written only when the coordinator asks.
    warm : whether a turn that is written at once also stays in memory, for the next message.
    membership : gives the site's own key and its copy of the members, if it has them.
    finished : is given a run's folder, once the run's last reply is recorded.
    """

    find_party: PartyFinder
    folder: Folder | Callable[[Context], Folder]
    audited: bool = False
    live: dict[tuple[str, str], Turn] | None = None
    warm: bool = False
    membership: Callable[[Context], Membership | None] = lambda _: None
    finished: Callable[[Path], object] = lambda _: None
    _written: dict[tuple[str, str], Turn] = field(default_factory=dict, init=False, repr=False)

    def __call__(self, message: Message, context: Context) -> Message:
        """The reply, which is at worst a code for what went wrong."""
        visit = _Visit()
        try:
            released = self._answer(message.content, context, visit)
        except (Exception, SystemExit) as error:
            if isinstance(error, Refusal):
                visit.name = visit.name or error.party
            released = _declined(error)
            has_room = not (isinstance(error, Refusal) and error.code == "disk-full")
            log_error(visit.home, error, at_length=has_room)
            if not has_room:
                return Message(self._content(released, visit), reply_to=message)
        content = self._recorded(released, visit)
        if isinstance(released.body, Outcome):
            self._note_finish(visit)
        return Message(content, reply_to=message)

    def write_through(self) -> None:
        """Save the live turns, and keep none from now on, so that another process can take over."""
        assert isinstance(self.folder, Path)
        for (name, run), turn in (self.live or {}).items():
            store = self._run_store(self.folder, name, run)
            Checkpoints(store, turn.link.participant.party).save(turn, settled=0)
        self.live = None

    def keep_live(self) -> None:
        """Undo ``write_through``. Each party's next message reads its state back."""
        self.live = self.live or {}

    def _answer(self, content: RecordDict, context: Context, visit: _Visit) -> Released:
        root = visit.root = Path(self.folder(context) if callable(self.folder) else self.folder)
        party = self.find_party(context)
        if party is None:
            return _release(Declined(code="no-party"))
        visit.name = party.name
        home = self._home(root / folder_name(party.name))
        try:
            visit.header, request = from_records(content)
        finally:  # a full folder has no room to log a bad request either
            check_disk(party, home)
        if not isinstance(request, Request):
            raise Malformed("a reply in place of a request")

        check_memory(party, size(content))
        desk = self._desk(party, context, visit, root, home)
        released = desk.answer(request, digest=content_hash(*to_files(content).values()))
        key = (party.name, visit.header.run)
        if desk.latest is not None and self.live is not None:
            self.live[key] = desk.latest
        elif desk.latest is not None and self.warm:
            self._written = {key: desk.latest}
        return released

    def _home(self, folder: Path) -> Store:
        """All that the party keeps, over all runs."""
        if self.audited:  # at a site, where it will hold the keys of runs
            make_folder(folder, mode=0o700)
        return FolderStore(folder)

    def _desk(self, party: Party, context: Context, visit: _Visit, root: Path, home: Store) -> Desk:
        run = visit.header.run
        store_of = partial(self._run_store, root, party.name)
        # A turn that fails halfway spoils the state in memory, so a written one is taken out.
        latest = self._written.pop((party.name, run), None)
        if self.live is not None:
            latest = self.live.get((party.name, run))
        return Desk(
            party,
            visit.header,
            store_of(run),
            store_of,
            Tally(home),
            Budget(home, party.disclosure, simulated=not self.audited),
            membership=partial(self.membership, context),
            complain=lambda text: log_error(visit.home, SetupError(text)),
            latest=latest,
            saves=self.live is None,
            simulated=not self.audited,
        )

    def _run_store(self, root: Path, name: str, run: str) -> Store:
        """A site's folder holds all that it needs, and counts against its limit."""
        return FolderStore(party_run_folder(root, name, run), shares=not self.audited)

    def _note_finish(self, visit: _Visit) -> None:
        assert visit.root is not None
        try:
            self.finished(party_run_folder(visit.root, visit.name, visit.header.run))
        except Exception as error:  # the model is saved, and the reply must still leave
            log_error(visit.home, error)

    def _header(self, visit: _Visit) -> Header:
        asked = visit.header
        return Header(party=visit.name, run=asked.run, turn=asked.turn, saved=self.live is None)

    def _content(self, released: Released, visit: _Visit) -> RecordDict:
        return to_records(self._header(visit), released.body)

    def _recorded(self, released: Released, visit: _Visit) -> RecordDict:
        """What can't be recorded doesn't leave."""
        content = self._content(released, visit)
        if not self.audited or visit.home is None:
            return content
        try:
            audit(visit.home, self._header(visit), content)
        except OSError as error:
            log_error(None, error)
            return self._content(_release(Declined(code="error")), visit)
        return content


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
    """A party that failed may have no disclosure, and a code needs none."""
    return Gate(Disclosure()).release(declined)
