"""What every request passes first: the checks of Host, Origin and identity. It also sets the security headers.

A program sends the token. A browser holds two secrets that are derived from it, and needs both to use a route:

- A cookie. Browsers send it to every port of the host, and with a link from another site, so by itself it opens
  only the page's own files.
- A key, which the page keeps where only its own origin can read it. The addresses of images, downloads and streams
  carry it into histories and logs, so by itself it opens nothing.
"""

from __future__ import annotations

import hashlib
import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent_core import ConfigurationError
from agent_core.extend.plumbing import cached_property, resolve

from ..http import has_bearer, is_secret
from .responses import FROM_OPENAI_CLIENT, refusal

Authenticate: TypeAlias = Callable[[Request], str | Awaitable[str | None] | None]

OWNER = "agent_tools.owner"
"""The key of the owner's id in the ASGI scope."""

SIGN_IN_CALLBACK = "/oauth/{issuer_hash}/callback"
"""The one route that needs no identity. It reads and changes nothing, and sends the browser on to the page."""

_CALLBACK = re.compile(SIGN_IN_CALLBACK.format(issuer_hash="[^/]+"))
_LOOPBACK = {"localhost", "127.0.0.1", "[::1]"}
_COOKIE_SECONDS = 30 * 86_400
_KEY_HEADER = "x-page-key"
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}
_NO_TOKEN = "The access token is missing or wrong. Open the whole address that the server printed, with its token."
_NO_OWNER = "You are not signed in. Sign in, then load this page again."
_WRONG_KEY = "This app does not accept the key or token that was sent."
_REFUSAL_PAGE = """<!doctype html><html lang="en"><meta name="color-scheme" content="light dark">
<meta name="viewport" content="width=device-width"><title>No access</title><h1>No access</h1><p>{}</p></html>"""


class _SignedOut(Exception):
    """Ends the route whose stream has been cut off."""


class Gate:
    def __init__(
        self, app: ASGIApp, *, token: str | None, authenticate: Authenticate | None, hosts: Sequence[str]
    ) -> None:
        self._app, self._token, self._authenticate = app, token, authenticate
        self._hosts = {host.lower() for host in hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # Lifespan events. No route takes a WebSocket.
            await self._app(scope, receive, send)
            return
        scope[FROM_OPENAI_CLIENT] = scope["path"].removeprefix(scope.get("root_path", "")).startswith("/v1/")
        request, added = Request(dict(scope)), Response(headers=_HEADERS)
        del added.headers["content-length"]

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).raw.extend(added.raw_headers)
            await send(message)

        app = self._app
        try:
            self._check_source(request)
            if not _CALLBACK.fullmatch(scope["path"].removeprefix(scope.get("root_path", ""))):
                scope[OWNER] = await self._owner(Request(scope), added)
                send = self._while_signed_in(request, scope[OWNER], send)
        except HTTPException as error:
            app = refusal(request, error.status_code, error.detail, error.headers)
            if error.detail in (_NO_TOKEN, _NO_OWNER) and "text/html" in request.headers.get("accept", ""):
                app = HTMLResponse(_REFUSAL_PAGE.format(error.detail), error.status_code, error.headers)
        with suppress(_SignedOut):
            await app(scope, receive, send_with_headers)

    def _while_signed_in(self, request: Request, owner: str, send: Send) -> Send:
        """An event stream can outlast its session, so the owner is asked for again before each piece of one."""
        authenticate, is_stream = self._authenticate, False
        if authenticate is None:
            return send

        async def checked(message: Message) -> None:
            nonlocal is_stream
            if message["type"] == "http.response.start":
                is_stream = MutableHeaders(scope=message).get("content-type", "").startswith("text/event-stream")
            elif is_stream and message.get("more_body") and not await _is_still(owner, authenticate, request):
                await send({"type": "http.response.body"})
                raise _SignedOut
            await send(message)

        return checked

    def _check_source(self, request: Request) -> None:
        """Host stops a site that points its own name at this address. Origin stops one that borrows the cookie."""
        host = request.headers.get("host", "").lower()
        if not {host, re.sub(r":\d+$", "", host)} & (self._hosts | _LOOPBACK):
            raise HTTPException(403, f"This app does not answer to the host {host[:100]!r}. Add it to hosts=.")
        origin = request.headers.get("origin")
        if origin is not None and origin.lower().partition("://")[2] not in (host, *self._hosts):
            raise HTTPException(403, f"This app takes no requests from the origin {origin[:100]!r}.")

    async def _owner(self, request: Request, added: Response) -> str:
        is_program = request.headers.get("authorization", "").lower().startswith("bearer ")  # It has no page to load.
        if self._authenticate:
            owner = await call(self._authenticate, request)
            if not owner:
                raise HTTPException(401, _WRONG_KEY if is_program else _NO_OWNER)
            if not isinstance(owner, str):
                raise ConfigurationError(f"authenticate must return a str or None, not {type(owner).__name__}.")
            return owner
        if self._token and (
            has_bearer(request.headers, self._token) or self._admits_browser(request, self._token, added)
        ):
            return ""
        raise HTTPException(401, _WRONG_KEY if is_program else _NO_TOKEN, {"www-authenticate": "Bearer"})

    def _admits_browser(self, request: Request, token: str, added: Response) -> bool:
        """The token gets the cookie in the page's address, and the key in the page's first request."""
        root = request.scope.get("root_path", "")
        path = request.scope["path"].removeprefix(root)
        # Each server on this machine needs a name of its own, or they would overwrite each other's cookies.
        name = "agent_core_" + hashlib.sha256(request.headers["host"].encode()).hexdigest()[:8]
        if path == "/" and is_secret(request.query_params.get("token", ""), token):
            secure = request.scope["scheme"] == "https"
            cookie, _ = self._browser_secrets
            added.set_cookie(
                name, cookie, _COOKIE_SECONDS, path=root or "/", secure=secure, httponly=True, samesite="lax"
            )
            return True
        if name not in request.cookies:
            return False
        cookie, key = self._browser_secrets
        if not is_secret(request.cookies[name], cookie):
            return False
        if path == "/" or path.startswith("/static/"):
            return True
        if is_secret(request.headers.get(_KEY_HEADER, ""), token):
            added.headers[_KEY_HEADER] = key
            return True
        return is_secret(request.headers.get(_KEY_HEADER) or request.query_params.get("key", ""), key)

    @cached_property
    def _browser_secrets(self) -> tuple[str, str]:
        """The cookie and the key. They outlast a restart, and the slow hash keeps a cookie from betraying the token."""
        assert self._token
        derived = hashlib.pbkdf2_hmac("sha512", self._token.encode(), b"agent-core chat page", 50_000).hex()
        return derived[:64], derived[64:]


async def _is_still(owner: str, authenticate: Authenticate, request: Request) -> bool:
    try:
        return bool(await call(authenticate, request) == owner)
    except HTTPException:
        return False


async def call(function: Callable[[Any], Any], argument: Any) -> Any:
    """Calls a function of the user's. A plain one may block, so it gets a thread."""
    if inspect.iscoroutinefunction(function):
        return await function(argument)
    return await resolve(await run_in_threadpool(function, argument))
