"""Puts the ASGI app together."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route

from agent_core import AgentError, ConfigurationError, Model
from agent_core.extend import ValidationError, explains_arguments

from ...conversations import ConversationBusyError, ConversationNotFoundError, Conversations, StoreError
from ...errors import DecisionError
from . import ag_ui, ai_sdk, routes, versions
from .gate import Authenticate, Gate
from .http_responses import refusal
from .service import Service

logger = logging.getLogger("agent_tools")

_PAGE = Path(__file__).parent.parent / "page"
# Stated here because Windows takes types from its registry, which often calls JavaScript plain text.
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".html": "text/html"}
_STATUSES = {ConversationNotFoundError: 404, ConversationBusyError: 409, DecisionError: 409, StoreError: 503}
_MIN_TOKEN_CHARS = 4
_PROTOCOLS = [Route("/ag-ui", ag_ui.run, methods=["POST"]), Route("/ai-sdk", ai_sdk.run, methods=["POST"])]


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
) -> Starlette:
    """The chat page and its routes, as an ASGI app. Give a ``token`` for one user, or ``authenticate`` for many.

    ``authenticate`` takes a Starlette request and returns its owner's id, or None to refuse it. ``deps`` turns that id
    into the ``deps`` of the owner's runs, which are otherwise the id itself. Either may be async. ``models`` are the
    picker's choices beside the agent's own, and ``hosts`` the names that the app answers to beside loopback.
    """
    if not isinstance(conversations, Conversations):
        raise ConfigurationError('chat_app takes a store, such as Conversations(agent, "sqlite:///chats.db").')
    if (token is None) == (authenticate is None):
        raise ConfigurationError("chat_app needs either token= or authenticate=, because its users can run tools.")
    if token is not None and (len(token) < _MIN_TOKEN_CHARS or not all("!" <= character <= "~" for character in token)):
        raise ConfigurationError(f"The token must have at least {_MIN_TOKEN_CHARS} ASCII characters, and no spaces.")
    app = Starlette(
        routes=[
            Route("/", _page_file),
            Route("/static/{name}", _page_file),
            Mount("/api", routes=[*versions.ROUTES, *routes.ROUTES, *_PROTOCOLS]),
        ],
        middleware=[Middleware(Gate, token=token, authenticate=authenticate, hosts=_several(hosts))],
        exception_handlers={AgentError: refuse, HTTPException: refuse},
    )
    app.state.service = Service(conversations, _several(models), deps, title)
    return app


def _several(items: Sequence[Any]) -> Sequence[Any]:
    return [items] if isinstance(items, str) else items


async def _page_file(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    for file in _PAGE.iterdir():
        if file.name == name and file.suffix in _TYPES:
            return FileResponse(file, media_type=_TYPES[file.suffix])
    raise HTTPException(404)


async def refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail, error.headers)
    if isinstance(error, ValidationError):
        return refusal(400, f"The request is not valid: {error}")
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)
    if status >= 500:
        logger.error("%s", error)
    return refusal(status, str(error))
