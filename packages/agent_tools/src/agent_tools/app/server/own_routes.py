"""The two streaming protocols, for a route of the user's own in Starlette or FastAPI."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from agent_core import AgentError, ConfigurationError

from ...conversations import Conversations
from . import ag_ui, ai_sdk
from .app import refuse
from .service import Service, Visit


async def ag_ui_response(
    request: Request, conversations: Conversations[Any], *, owner: str = "", deps: Any = None
) -> Response:
    """Answers an AG-UI client's request with the events of its run, or with a refusal as JSON.

    It checks no identity or origin: your route does, and passes the user's id as ``owner``.
    """
    return await _respond(ag_ui.respond, request, conversations, owner, deps)


async def ai_sdk_response(
    request: Request, conversations: Conversations[Any], *, owner: str = "", deps: Any = None
) -> Response:
    """Answers a request of the Vercel AI SDK's ``useChat`` with a UI message stream, or with a refusal as JSON.

    It checks no identity or origin: your route does, and passes the user's id as ``owner``.
    """
    return await _respond(ai_sdk.respond, request, conversations, owner, deps)


async def _respond(
    protocol: Callable[[Visit, Request], Awaitable[Response]],
    request: Request,
    conversations: Conversations[Any],
    owner: str,
    deps: Any,
) -> Response:
    if not isinstance(conversations, Conversations):
        raise ConfigurationError('Pass a store, such as Conversations(agent, "sqlite:///chats.db"), after the request.')
    try:
        return await protocol(Visit(Service(conversations, (), None, ""), owner, deps), request)
    except (AgentError, HTTPException) as error:
        return await refuse(request, error)
