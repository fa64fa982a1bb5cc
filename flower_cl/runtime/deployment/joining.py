"""A site that answers its hub from one lasting process, with the code installed here."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import httpx
from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from flower_cl.client.handlers import Handler, register
from flower_cl.errors import SetupError
from flower_cl.party import Party
from flower_cl.protocol.records import is_declined
from flower_cl.protocol.refusal import Refusal
from flower_cl.runtime.deployment import pace
from flower_cl.runtime.deployment.fleet import Dropped, Fleet, Undelivered
from flower_cl.runtime.deployment.troubles import diagnose
from flower_cl.runtime.site_report import write_site_report_if_possible
from flower_cl.scenario.site import Site

QUICKEST_RETRY = 0.25


class Responder:
    """Answers messages as a site.

    Its files are read once for each run, and again if the site file changes. So a new batch, or
    a stricter disclosure, needs no restart.
    """

    def __init__(self, site: Site, say: Callable[[str], None] = lambda _: None) -> None:
        self._site = site
        self._say = say
        site.membership()  # so that a wrong key shows at the start
        self._run: int | None = None
        self._settings = self._read_settings()
        self._party: Party | None = site.party()  # so that a wrong file shows at the start
        self._app = self._new_app()

    def answer(self, message: Message) -> Message:
        """The reply. A message that is not flower-cl's gets an error, which says nothing more."""
        run = message.metadata.run_id
        settings = self._read_settings()
        if run != self._run or settings != self._settings:
            self._run = run
            self._settings = settings
            self._party = None
            self._app = self._new_app()
        context = Context(run, message.metadata.dst_node_id, {}, RecordDict(), {})
        try:
            return self._app(message, context)
        except ValueError:
            refusal = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, "This site runs only flower-cl.")
            return Message(refusal, reply_to=message)

    def why_declined(self, reply: Message) -> str | None:
        """The site's own words, for a reply that gives the coordinator only a code."""
        if reply.has_error() or not is_declined(reply.content):
            return None
        note = self._site.home() / "last_error.txt"
        try:
            return note.read_text(encoding="utf-8")
        except OSError:
            return None

    def _new_app(self) -> ClientApp:
        handler = Handler(
            self._find_party,
            self._site.state,
            audited=True,
            warm=True,
            membership=lambda _: Site.read(self._site.path).membership(),
            finished=self._write_report,
        )
        return register(ClientApp(), handler)

    def _write_report(self, run_folder: Path) -> None:
        report = write_site_report_if_possible(run_folder)
        if report is None:
            self._say("A run has finished. For a report, install the report extra.")
        else:
            self._say(f"A run has finished. This site's report: {report}")

    def _find_party(self, context: Context) -> Party:
        if self._party is None:
            try:
                self._party = Site.read(self._site.path).party()
            except Exception as error:  # it runs the user's code
                raise Refusal("setup", str(error), party=self._site.file.name) from error
        return self._party

    def _read_settings(self) -> bytes | None:
        try:
            return self._site.path.read_bytes()
        except OSError:
            return None


def join(path: Path, say: Callable[[str], None]) -> NoReturn:
    """Answer the hub until a signal stops the process, and join it again whenever it is lost.

    A wrong key, clock or certificate is an error at the start. Once the site has been in, it is
    only reported, since nobody may be there to start the site again.
    """
    site = Site.read(path.absolute())
    consortium = site.consortium()
    if consortium is None:
        raise SetupError(f'{path} names no consortium. Add: consortium = "consortium.toml"')
    responder = Responder(site, say)
    key = site.private_key()
    authority = consortium.certificate()
    say(f"The consortium's fingerprint is {consortium.fingerprint()}")
    has_been_in = False
    last_said = None
    pause = QUICKEST_RETRY
    while True:
        fleet = Fleet(consortium.address, authority, key)
        is_in = False
        try:
            with fleet.joined():
                say(f"Joined {consortium.address} as {site.file.name!r}.")
                is_in = True
                _answer_all(fleet, responder, say)
        except (httpx.HTTPError, Dropped) as error:
            trouble = diagnose(error, consortium)
            if is_in:
                say(f"Lost the hub: {_brief(error)}.")
                has_been_in = True
                last_said = None
                pause = QUICKEST_RETRY
            elif trouble.needs_a_person and not has_been_in:
                raise SetupError(trouble.text) from None
            elif trouble.kind != last_said:
                say(f"{trouble.text} Trying again.")
                last_said = trouble.kind
        time.sleep(pause)
        pause = min(1.5 * pause, pace.SLOWEST_RETRY)


def _answer_all(fleet: Fleet, responder: Responder, say: Callable[[str], None]) -> NoReturn:
    while True:
        message = fleet.receive()
        if message is None:
            continue
        reply = responder.answer(message)
        why = responder.why_declined(reply)
        if why:
            say(f"Declined a request. {why}")
        fleet.send(reply)


def _brief(error: Exception) -> str:
    if isinstance(error, httpx.HTTPStatusError):
        return f"it answered {error.response.status_code} {error.response.reason_phrase!r:.40}"
    if isinstance(error, Undelivered):
        return "it gave up on a reply that took too long to send"
    if isinstance(error, Dropped):
        return "it sent something unreadable or too large"
    return "the connection broke"
