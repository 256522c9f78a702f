"""Who may use the server over HTTP."""

from __future__ import annotations

import secrets

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_REFUSAL = "The token is missing or wrong. Send the header Authorization: Bearer TOKEN."


class RequireToken:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] != "lifespan" and not self._admits(Headers(scope=scope)):
            body = {"error": "invalid_token", "error_description": _REFUSAL}
            app = JSONResponse(body, 401, {"www-authenticate": 'Bearer error="invalid_token"'})
        await app(scope, receive, send)

    def _admits(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and secrets.compare_digest(token.strip().encode(), self._token)
