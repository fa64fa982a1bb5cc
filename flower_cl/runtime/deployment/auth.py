"""Decides which requests the hub's public port accepts, before any of a request's body is read."""

from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from flower_cl.runtime.deployment import news

SMALL_BODY = 64 * 1024
LARGE_BODY = 16 * 1024**2
"""Flower sends an array in pieces of 5 MiB, and any other record whole."""

BODY_LIMITS = {
    "/v1/fleet/activate-node": SMALL_BODY,
    "/v1/fleet/deactivate-node": SMALL_BODY,
    "/v1/fleet/send-node-heartbeat": SMALL_BODY,
    "/v1/fleet/get-run": SMALL_BODY,
    "/v1/fleet/get-fab": SMALL_BODY,
    "/v1/fleet/pull-messages": SMALL_BODY,
    "/v1/fleet/pull-object": SMALL_BODY,
    "/v1/fleet/confirm-message-received": SMALL_BODY,
    "/v1/fleet/push-messages": LARGE_BODY,
    "/v1/fleet/push-object": LARGE_BODY,
}
"""The calls of the Fleet API that a member may make."""

ALL_BODY_LIMITS = BODY_LIMITS | {news.PATH: SMALL_BODY}


class Refused(Exception):
    """Raised to refuse a request with this HTTP status."""

    def __init__(self, status: HTTPStatus) -> None:
        super().__init__(status.phrase)
        self.status = status


@dataclass(frozen=True)
class AuthMiddleware:
    """An ASGI app that passes members' requests to ``app``, with the member as the scope's user.

    ``identify`` names the member who signed the headers, or raises ``Refused``. A refusal closes
    the connection, so a non-member pays a TLS handshake for each signature that the hub checks.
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
        """Return the member who sent a request, or raise ``Refused``."""
        limit = ALL_BODY_LIMITS.get(scope["path"])
        if limit is None or scope["method"] != "POST":
            raise Refused(HTTPStatus.NOT_FOUND)
        headers = Headers(scope=scope)
        # The server reads no more than a stated length, so that is all that needs checking.
        if "content-length" not in headers or "transfer-encoding" in headers:
            raise Refused(HTTPStatus.LENGTH_REQUIRED)
        if int(headers["content-length"]) > limit:
            raise Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        return self.identify(headers)
