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


@dataclass(frozen=True)
class Door:
    """An ASGI app in front of ``app``, which then checks that the member's signature is true."""

    app: ASGIApp
    claims_membership: Callable[[Headers], bool]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope)
        if refusal is None:
            await self.app(scope, receive, send)
        else:
            await JSONResponse({"detail": refusal.phrase}, refusal)(scope, receive, send)

    def _refusal(self, scope: Scope) -> HTTPStatus | None:
        limit = BODY_LIMITS.get(scope["path"])
        if limit is None or scope["method"] != "POST":
            return HTTPStatus.NOT_FOUND
        headers = Headers(scope=scope)
        # The server reads no more than a stated length, so that is all that needs checking.
        if "content-length" not in headers or "transfer-encoding" in headers:
            return HTTPStatus.LENGTH_REQUIRED
        if int(headers["content-length"]) > limit:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        if not self.claims_membership(headers):
            return HTTPStatus.FORBIDDEN
        return None
