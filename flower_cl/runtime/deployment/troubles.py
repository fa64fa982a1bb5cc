"""Why a site can't reach its hub, in plain words."""

import ssl
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Literal

import httpx

from flower_cl.runtime.deployment.fleet import MOST_AHEAD, MOST_BEHIND
from flower_cl.runtime.deployment.proxies import proxy_for
from flower_cl.scenario.consortium import Consortium

# OpenSSL's X509_V_ERR codes.
OUT_OF_DATE = {9, 10}
OTHER_HOST = {62, 64}


@dataclass(frozen=True)
class Trouble:
    """What is wrong, and what to do about it."""

    kind: Literal["certificate", "clock", "key", "key-in-use", "network", "protocol"]
    text: str

    @property
    def needs_a_person(self) -> bool:
        """Whether trying again is unlikely to help."""
        return self.kind in {"certificate", "clock", "key"}


def diagnose(error: Exception, consortium: Consortium) -> Trouble:
    """Explain a failure to join."""
    if isinstance(error, httpx.HTTPStatusError):
        return _refusal(error.response, consortium)
    place = str(consortium.address)
    proxy = proxy_for(consortium.address)
    if proxy is not None:
        place += f" through the proxy in {proxy.variable}"
    distrust = _certificate_error(error)
    if distrust is not None:
        return Trouble("certificate", _distrust(distrust, consortium, place))
    if isinstance(error, httpx.HTTPError):
        return Trouble("network", f"Can't reach the hub at {place}: {str(error) or 'no answer'}.")
    return Trouble("protocol", f"What answers at {place} does not speak as a hub does.")


def _refusal(response: httpx.Response, consortium: Consortium) -> Trouble:
    status = response.status_code
    if status == HTTPStatus.FORBIDDEN:
        return Trouble(
            "key",
            "The hub does not know this site's key. The coordinator must have this site's line "
            f"from flower-cl keygen in its {consortium.path.name}, and restart flower-cl serve.",
        )
    if status == HTTPStatus.UNAUTHORIZED:
        return Trouble("clock", _wrong_clock(response))
    if status == HTTPStatus.PRECONDITION_FAILED:
        return Trouble(
            "key-in-use",
            "The hub counts this site's key as connected already. After a crash that passes in a "
            "few seconds. Otherwise, stop the other process that uses the key.",
        )
    return Trouble(
        "protocol", f"The hub at {consortium.address} answers with HTTP status {status}."
    )


def _wrong_clock(response: httpx.Response) -> str:
    """A member's true signature is refused only for the time in it."""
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


def _distrust(error: ssl.SSLCertVerificationError, consortium: Consortium, place: str) -> str:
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
