"""``flower-cl join``: a long-lived process that answers a hub with the code installed here."""

import re
import ssl
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from pathlib import Path
from typing import Literal, NoReturn

import httpx
from flwr.app import ConfigRecord, Message

from flower_cl.errors import SetupError
from flower_cl.protocol.base import RUN_ID
from flower_cl.protocol.records import TEXT
from flower_cl.runtime.deployment import timeouts
from flower_cl.runtime.deployment.fleet import MOST_AHEAD, MOST_BEHIND, Dropped, Fleet, Undelivered
from flower_cl.runtime.deployment.follower import Follower
from flower_cl.runtime.deployment.proxies import proxy_for
from flower_cl.runtime.deployment.site_status import Recorder, joining
from flower_cl.runtime.responder import Responder
from flower_cl.scenario.consortium import Consortium
from flower_cl.scenario.site import Site

QUICKEST_RETRY = 0.25
ROUND = re.compile(r"[0-9]{1,9}")


def join(path: Path, log: Callable[[str], None]) -> NoReturn:
    """Answer the hub until a signal stops the process, and join it again whenever it is lost.

    A wrong key, clock or certificate is an error at the start. Once the site has joined, it is
    only reported, since nobody may be there to start the site again.
    """
    site = Site.read(path.absolute())
    consortium = site.consortium()
    if consortium is None:
        raise SetupError(f'{path} names no consortium. Add: consortium = "consortium.toml"')
    site.key_in(consortium)  # so that a missing key, or another's, shows at the start
    responder = Responder(site, log)
    log(f"The consortium's fingerprint is {consortium.fingerprint()}")
    with joining(responder.home, log):
        _Link(consortium, responder, log).keep_up()


class _Link:
    """A site's link to the address and certificate that it started with."""

    def __init__(
        self, consortium: Consortium, responder: Responder, log: Callable[[str], None]
    ) -> None:
        self._consortium = consortium
        self._authority = consortium.certificate()
        self._responder = responder
        self._log = log
        self._recorder = Recorder(responder.home, log)
        self._follower = Follower(consortium, responder, self._recorder, log)
        self._keys = responder.site.all_keys()

    def keep_up(self) -> NoReturn:
        has_joined_before = False
        last_logged = None
        pause = QUICKEST_RETRY
        while True:
            has_joined = False
            try:
                with ExitStack() as stack:
                    fleet = self._join(stack)
                    has_joined = True
                    self._answer_all(fleet)
            except (httpx.HTTPError, Dropped) as error:
                problem = diagnose(error, self._consortium)
                if has_joined:
                    self._report(f"Lost the hub: {_brief(error)}.")
                    has_joined_before = True
                    last_logged = None
                    pause = QUICKEST_RETRY
                elif problem.needs_a_person and not has_joined_before:
                    if problem.kind == "key":
                        self._responder.site.membership()  # its own file may say more
                    raise SetupError(problem.text) from None
                elif problem.kind != last_logged:
                    self._report(f"{problem.text} Trying again.")
                    last_logged = problem.kind
            time.sleep(pause)
            pause = min(1.5 * pause, timeouts.SLOWEST_RETRY)

    def _join(self, stack: ExitStack) -> Fleet:
        """Join with the newest of the site's keys that the hub knows, until ``stack`` closes."""
        with suppress(SetupError, OSError):  # its owner may be replacing the key
            self._keys = self._responder.site.all_keys()
        for key in self._keys:
            fleet = Fleet(self._consortium.address, self._authority, key)
            try:
                stack.enter_context(fleet.joined())
            except httpx.HTTPStatusError as error:
                if error.response.status_code != HTTPStatus.FORBIDDEN or key is self._keys[-1]:
                    raise
            else:
                break
        self._recorder.note_link(None)
        self._log(f"Joined {self._consortium.address} as {self._responder.site.file.name!r}.")
        return fleet

    def _report(self, problem: str) -> None:
        self._recorder.note_link(problem)
        self._log(problem)

    def _answer_all(self, fleet: Fleet) -> NoReturn:
        while True:
            self._follower.catch_up(fleet)
            message = fleet.receive()
            if message is not None:
                fleet.send(self._answer(message))

    def _answer(self, message: Message) -> Message:
        run = _run_of(message)
        if run is not None:
            group = message.metadata.group_id
            server_round = int(group) if ROUND.fullmatch(group) else None
            self._recorder.note_request(run, message.metadata.run_id, server_round)
        reply = self._responder.answer(message)
        self._recorder.note_reply(run, self._responder.why_declined(reply))
        if run is not None and run == self._responder.last_finished:
            self._recorder.note_state(run, "finished")
        return reply


def _run_of(message: Message) -> str | None:
    """Our own id of the run, which outlasts Flower's. A message of another app has none."""
    if not message.has_content():
        return None
    run = message.content.config_records.get(TEXT, ConfigRecord()).get("run")
    return run if isinstance(run, str) and re.fullmatch(RUN_ID, run) else None


def _brief(error: Exception) -> str:
    if isinstance(error, httpx.HTTPStatusError):
        return f"it answered {error.response.status_code} {error.response.reason_phrase!r:.40}"
    if isinstance(error, Undelivered):
        return "it gave up on a reply that took too long to send"
    if isinstance(error, Dropped):
        return "it sent something unreadable or too large"
    return "the connection broke"


# OpenSSL's X509_V_ERR codes.
OUT_OF_DATE = {9, 10}
OTHER_HOST = {62, 64}


@dataclass(frozen=True)
class ConnectionProblem:
    """Why a site can't join its hub, and what to do about it."""

    kind: Literal["certificate", "clock", "key", "key-in-use", "network", "protocol"]
    text: str

    @property
    def needs_a_person(self) -> bool:
        """Whether trying again is unlikely to help."""
        return self.kind in {"certificate", "clock", "key"}


def diagnose(error: Exception, consortium: Consortium) -> ConnectionProblem:
    """Explain a failure to join."""
    if isinstance(error, httpx.HTTPStatusError):
        return _refusal(error.response, consortium)
    place = str(consortium.address)
    proxy = proxy_for(consortium.address)
    if proxy is not None:
        place += f" through the proxy in {proxy.variable}"
    certificate_error = _certificate_error(error)
    if certificate_error is not None:
        return ConnectionProblem(
            "certificate", _describe_certificate_error(certificate_error, consortium, place)
        )
    if isinstance(error, httpx.HTTPError):
        return ConnectionProblem(
            "network", f"Can't reach the hub at {place}: {str(error) or 'no answer'}."
        )
    return ConnectionProblem("protocol", f"What answers at {place} is not a flower-cl hub.")


def _refusal(response: httpx.Response, consortium: Consortium) -> ConnectionProblem:
    status = response.status_code
    if status == HTTPStatus.FORBIDDEN:
        return ConnectionProblem(
            "key",
            "The hub does not know this site's key. Send the coordinator the line from flower-cl "
            f"keygen, for: flower-cl members {consortium.path.name} --add LINE (or --replace).",
        )
    if status == HTTPStatus.UNAUTHORIZED:
        return ConnectionProblem("clock", _wrong_clock(response))
    if status == HTTPStatus.PRECONDITION_FAILED:
        return ConnectionProblem(
            "key-in-use",
            "The hub counts this site's key as connected already. After a crash that passes in a "
            "few seconds. Otherwise, stop the other process that uses the key.",
        )
    return ConnectionProblem(
        "protocol", f"The hub at {consortium.address} answers with HTTP status {status}."
    )


def _wrong_clock(response: httpx.Response) -> str:
    """Explain a 401. The hub refuses a member's genuine signature only for the time in it."""
    remedy = (
        f"It may be at most {MOST_AHEAD} s ahead, or {MOST_BEHIND} s behind. "
        "Set both clocks right, as by NTP."
    )
    try:
        lead = time.time() - parsedate_to_datetime(response.headers.get("date", "")).timestamp()
    except ValueError:
        return f"The hub refuses the time on this machine's clock. {remedy}"
    if lead > 0:
        return f"This machine's clock is about {lead:,.0f} s ahead of the hub's. {remedy}"
    return f"This machine's clock is about {-lead:,.0f} s behind the hub's. {remedy}"


def _certificate_error(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error


def _describe_certificate_error(
    error: ssl.SSLCertVerificationError, consortium: Consortium, place: str
) -> str:
    address = consortium.address
    if error.verify_code in OUT_OF_DATE:
        today = time.strftime("%Y-%m-%d")
        return (
            f"The hub's certificate is not valid on the date of this machine's clock, {today}. "
            "Set the clock right, here or at the hub."
        )
    if error.verify_code in OTHER_HOST:
        return (
            f"The hub's certificate is not for {address.host}. "
            f"The address in {consortium.path} must be the one in the hub's own copy."
        )
    return (
        f"What answers at {place} does not have the certificate that {consortium.path} gives. "
        "Get the hub's own files, and compare the fingerprint with the coordinator."
    )
