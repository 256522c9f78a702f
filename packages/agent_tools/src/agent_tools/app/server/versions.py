"""The routes that edit or withdraw a message, ask for another answer, and move between versions."""

from __future__ import annotations

from asyncio import to_thread
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from attrs import frozen
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agent_core import Context, Media
from agent_core.extend import Events

from ...conversations import Conversation
from ...conversations.rewinding import answer_position, input_position
from ..branching import branch_at
from . import bodies, views
from .http_responses import as_json
from .routes import ONE, open_chat
from .service import Visit


@frozen
class _Withdrawal:
    message: str


@frozen
class _Edit:
    message: str
    text: str


@frozen
class _Choice:
    index: int
    version: int


async def edit(request: Request) -> Response:
    visit, chat = await open_chat(request)
    given, context = await bodies.read(request, _Edit), await to_thread(lambda: chat.context)
    position = input_position(_index_of(given.message, context), context.messages)
    content: list[str | Media] = [*views.media_in(context.messages[position])]
    if given.text.strip() or not content:
        content[:0] = bodies.content_of(bodies.NewMessage(given.text))
    visit.leave(chat, await start_again(visit, chat, position, content))
    return as_json({}, 202)


async def regenerate(request: Request) -> Response:
    visit, chat = await open_chat(request)
    position = await to_thread(lambda: answer_position(chat.context.messages))
    visit.leave(chat, await start_again(visit, chat, position, None))
    return as_json({}, 202)


async def withdraw(request: Request) -> Response:
    visit, chat = await open_chat(request)
    given = await bodies.read(request, _Withdrawal)
    await to_thread(lambda: branch_at(chat, _index_of(given.message, chat.context)))
    return await _changed(visit, chat)


async def switch(request: Request) -> Response:
    visit, chat = await open_chat(request)
    given = await bodies.read(request, _Choice)
    await to_thread(chat.switch_version, given.index, given.version)
    return await _changed(visit, chat)


async def _changed(visit: Visit, chat: Conversation[Any]) -> Response:
    visit.service.announce_change(chat)
    return as_json(await to_thread(visit.view, chat))


async def start_again(
    visit: Visit, chat: Conversation[Any], position: int, content: list[str | Media] | None
) -> Events:
    """Starts a turn in a new version. If it stores nothing, the old one is current again once the events end."""
    go_back = await to_thread(branch_at, chat, position)
    try:
        events = await visit.start(chat, content)
    except Exception:
        await to_thread(go_back)
        raise
    return _followed_by(events, go_back)


async def _followed_by(events: Events, action: Callable[[], None]) -> Events:
    try:
        async with aclosing(events):
            async for event in events:
                yield event
    finally:
        await to_thread(action)


def _index_of(id: str, context: Context) -> int:
    if (index := views.indexes(context).get(id)) is None:
        raise HTTPException(404, f"The conversation has no message {id[:100]!r}. It may have changed in another tab.")
    return index


ROUTES = [
    Route(f"{ONE}/edit", edit, methods=["POST"]),
    Route(f"{ONE}/regenerate", regenerate, methods=["POST"]),
    Route(f"{ONE}/withdraw", withdraw, methods=["POST"]),
    Route(f"{ONE}/version", switch, methods=["POST"]),
]
