"""The server's entry points: the ASGI app, ``serve``, and the two protocols for a route of the user's own.

Every request to the app passes ``auth.Gate``. A route of the user's own does not, so it must name the owner.
"""

from __future__ import annotations

import asyncio
import logging
import secrets
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route

from agent_core import AgentError, ConfigurationError, Model
from agent_core.extend import ValidationError
from agent_core.extend.plumbing import explains_arguments

from ...conversations import Conversations
from ..http import PAGE, config_for, listen, static_file
from . import mcp_servers
from .auth import Authenticate, Gate
from .errors import http_status
from .protocols import ag_ui, ai_sdk, openai_chat
from .responses import refusal
from .routes import ROUTES, Handler, route
from .service import Service, Visit

logger = logging.getLogger("agent_tools")

_HOST = "127.0.0.1"
_MIN_TOKEN_CHARS = 4


@explains_arguments
def chat_app(
    conversations: Conversations[Any],
    *,
    token: str | None = None,
    authenticate: Authenticate | None = None,
    deps: Callable[[str], Any] | None = None,
    models: Sequence[Model | str] = (),
    hosts: Sequence[str] = (),
    title: str = "agent-core",
    address: str | None = None,
) -> Starlette:
    """The chat page and its routes, as an ASGI app. Give a ``token`` for one user, or ``authenticate`` for many.

    Args:
        conversations: The store, which also names the agent.
        token: The secret of a single user, whose owner id is the empty string.
        authenticate: Takes a Starlette request, and returns its owner's id, or None or "" to refuse it. It may be
            async, and cannot read the body.
        deps: Turns the owner's id into the ``deps`` of a run. It is called on each request, and may be async. By
            default ``deps`` are the id itself, or None with a token.
        models: The picker's choices beside the agent's own. Users can choose no others.
        hosts: The host names that the app answers to, beside loopback.
        title: The name in the sidebar and the browser's tab.
        address: The page's address in users' browsers, for links in replies to OpenAI's clients. By default it is
            the one that the client asked.
    """
    if not isinstance(conversations, Conversations):
        raise ConfigurationError('chat_app takes a store, such as Conversations(agent, "sqlite:///chats.db").')
    if (token is None) == (authenticate is None):
        raise ConfigurationError("chat_app needs either token= or authenticate=, because its users can run tools.")
    if token is not None and (len(token) < _MIN_TOKEN_CHARS or not all("!" <= character <= "~" for character in token)):
        raise ConfigurationError(f"The token must have at least {_MIN_TOKEN_CHARS} ASCII characters, and no spaces.")
    protocols = [route("/ag-ui", ag_ui.respond, "POST"), route("/ai-sdk", ai_sdk.respond, "GET", "POST")]
    app = Starlette(
        routes=[
            Route("/", _page_file),
            Route("/static/{name}", _page_file),
            mcp_servers.CALLBACK,
            Mount("/api", routes=[*ROUTES, *protocols]),
            route("/v1/chat/completions", openai_chat.respond, "POST"),
            route("/v1/models", openai_chat.models),
            route("/v1/models/{model:path}", openai_chat.models),
        ],
        middleware=[Middleware(Gate, token=token, authenticate=authenticate, hosts=_several(hosts))],
        exception_handlers={AgentError: _refuse, HTTPException: _refuse},
    )
    app.state.service = Service(conversations, _several(models), deps, title, address)
    app.state.service.inform_workers()
    return app


async def ag_ui_response(
    request: Request, conversations: Conversations[Any], *, owner: str, deps: Any = None
) -> Response:
    """Answers an AG-UI client's request with the events of its run, or with a refusal as JSON.

    It checks no identity or origin: your route does, and passes the user's id as ``owner``. Requests with one owner
    share their conversations.
    """
    return await _on_own_route(ag_ui.respond, request, conversations, owner, deps)


async def ai_sdk_response(
    request: Request, conversations: Conversations[Any], *, owner: str, deps: Any = None
) -> Response:
    """Answers a request of the Vercel AI SDK's ``useChat`` with a UI message stream, or with a refusal as JSON.

    A GET with ``?id=`` gets that conversation's ``messages``.

    It checks no identity or origin: your route does, and passes the user's id as ``owner``. Requests with one owner
    share their conversations.
    """
    return await _on_own_route(ai_sdk.respond, request, conversations, owner, deps)


async def _on_own_route(
    respond: Handler, request: Request, conversations: Conversations[Any], owner: str, deps: Any
) -> Response:
    if not isinstance(conversations, Conversations):
        raise ConfigurationError('Pass a store, such as Conversations(agent, "sqlite:///chats.db"), after the request.')
    try:
        return await respond(Visit(Service(conversations), owner, deps), request)
    except (AgentError, HTTPException) as error:
        return await _refuse(request, error)


def _several(items: Sequence[Any]) -> Sequence[Any]:
    return [items] if isinstance(items, str) else items


async def _page_file(request: Request) -> Response:
    return static_file(request.path_params.get("name", "index.html"), PAGE.iterdir())


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(request, error.status_code, error.detail, error.headers)
    if isinstance(error, ValidationError):
        return refusal(request, 400, f"The request is not valid: {error}")
    status = http_status(error)
    if status >= 500:
        logger.error("%s", error)
    return refusal(request, status, str(error))


def serve(
    conversations: Conversations[Any],
    *,
    port: int = 8000,
    token: str | None = None,
    models: Sequence[Model | str] = (),
    works: bool = True,
) -> None:
    """Prints the page's address and serves it until a signal comes. Then it closes ``conversations``.

    If it ``works``, it also runs the turns that fall due.
    """
    token = token or secrets.token_urlsafe(32)
    app = chat_app(conversations, token=token, models=models)
    listener = listen(_HOST, port)
    app.state.service.address = f"http://{_HOST}:{listener.getsockname()[1]}"  # "localhost" would lack the cookie.
    address = f"{app.state.service.address}/?token={quote(token, safe='')}"

    stopping = asyncio.Event()

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if works:
                self.work = asyncio.create_task(conversations.awork(until=stopping, **app.state.service.worker_options))
            print(address, flush=True)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            stopping.set()
            for task in app.state.service.tasks:  # Or uvicorn would wait for every open tab to be closed.
                task.cancel()
            await super().shutdown(sockets)
            async with conversations:  # Closing it first would cut off the worker's running calls.
                if works:
                    await self.work

    with listener, suppress(KeyboardInterrupt):
        Server(config_for(app)).run([listener])
