"""All that the hub's outward port lets in. It decides before any of a request's body is read."""

from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

SMALL = 64 * 1024
LARGE = 16 * 1024**2
"""Flower sends an array in pieces of 5 MiB, and any other record whole."""

BODY_LIMITS = {
    "/v1/fleet/activate-node": SMALL,
    "/v1/fleet/deactivate-node": SMALL,
    "/v1/fleet/send-node-heartbeat": SMALL,
    "/v1/fleet/get-run": SMALL,
    "/v1/fleet/get-fab": SMALL,
    "/v1/fleet/pull-messages": SMALL,
    "/v1/fleet/pull-object": SMALL,
    "/v1/fleet/confirm-message-received": SMALL,
    "/v1/fleet/push-messages": LARGE,
    "/v1/fleet/push-object": LARGE,
}


class Refused(Exception):
    """A request goes no further, and gets this status."""

    def __init__(self, status: HTTPStatus) -> None:
        super().__init__(status.phrase)
        self.status = status


@dataclass(frozen=True)
class Door:
    """An ASGI app that passes members' requests to ``app``, with the member as the scope's user.

    ``identify`` names the member who signed the headers, or raises ``Refused``. A refusal closes
    the connection, so a stranger pays a TLS handshake for each signature that the hub checks.
    """

    app: ASGIApp
    identify: Callable[[Headers], str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            member = self.admit(scope)
        except Refused as refusal:
            status = refusal.status
            response = JSONResponse({"detail": status.phrase}, status, {"connection": "close"})
            await response(scope, receive, send)
        else:
            await self.app({**scope, "user": member}, receive, send)

    def admit(self, scope: Scope) -> str:
        """The member whose request this is, or ``Refused``."""
        limit = BODY_LIMITS.get(scope["path"])
        if limit is None or scope["method"] != "POST":
            raise Refused(HTTPStatus.NOT_FOUND)
        headers = Headers(scope=scope)
        # The server reads no more than a stated length, so that is all that needs checking.
        if "content-length" not in headers or "transfer-encoding" in headers:
            raise Refused(HTTPStatus.LENGTH_REQUIRED)
        if int(headers["content-length"]) > limit:
            raise Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        return self.identify(headers)
