"""The JSON routes, which docs/chat-app.md describes.

Each looks a conversation up by its owner, so another owner's is a 404. A route that starts a turn answers 202 at
once, and the turn's events go to the conversation's event stream. If the conversation has had its key, it starts
nothing. A handler that is not async runs in a thread, and so may use the database directly.
"""

from __future__ import annotations

import base64
import inspect
import re
from asyncio import to_thread
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote, urlencode

from attrs import evolve
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agent_core import Context, Media
from agent_core.extend import Events

from ...conversations import Conversation, Page, conversation, jobs
from ...conversations.queue import has_key
from ...conversations.versions import answer_position, input_position
from ...records.calls import calls
from ...records.parts import media_in
from ...sources.media_types import SIGNATURES
from ..model_choice import kept_choice
from . import bodies, mcp_servers
from .errors import without_exceptions
from .protocols.page_stream import follow, with_markdown
from .rendering import views
from .responses import as_json, event_stream
from .service import Visit

KeyedBody = TypeVar("KeyedBody", bound=bodies.Keyed)
Handler: TypeAlias = Callable[[Visit, Request], Awaitable[Response]]

_EXPORTS = {"json": ("json", "application/json"), "markdown": ("md", "text/markdown")}


def route(path: str, handler: Callable[[Visit, Request], Any], *methods: str) -> Route:
    """For GET, unless ``methods`` are given."""

    async def endpoint(request: Request) -> Any:
        visit = await Visit.of(request)
        if inspect.iscoroutinefunction(handler):
            return await handler(visit, request)
        return await to_thread(handler, visit, request)

    return Route(path, endpoint, methods=methods or None)


def _chat(visit: Visit, request: Request) -> Conversation[Any]:
    return visit.store.get(request.path_params["id"], owner=visit.owner)


async def config(visit: Visit, request: Request) -> Response:
    await mcp_servers.connect(visit, afresh=request.query_params.get("afresh") == "1")
    return as_json(await to_thread(visit.config))


def stats(visit: Visit, request: Request) -> Response:
    report = visit.store.usage(owner=visit.owner, **_period(request))
    return as_json(
        [
            {"name": tool.name, "calls": tool.calls, "done": tool.ok, "failed": tool.errors, "denied": tool.denied}
            | {"interrupted": tool.interrupted, "success_rate": tool.success_rate, "mean_duration": tool.mean_duration}
            for tool in sorted(report.tools, key=lambda tool: -tool.calls)
        ]
    )


def usage(visit: Visit, request: Request) -> Response:
    return as_json(views.spending_view(visit.store.usage(owner=visit.owner, **_period(request))))


def list_facts(visit: Visit, request: Request) -> Response:
    facts = visit.service.memory.list(owner=visit.owner)
    return as_json([{"id": fact.id, "text": fact.text, "remembered": fact.remembered_at} for fact in facts])


def forget_fact(visit: Visit, request: Request) -> Response:
    if not visit.service.memory.forget(request.path_params["id"], owner=visit.owner):
        raise HTTPException(404, "There is no such fact.")
    return Response(status_code=204)


def list_conversations(visit: Visit, request: Request) -> Response:
    limit = _number(request, "limit", 100)
    words, query = request.query_params.get("q", ""), {"limit": str(limit)}
    find: Callable[..., Page] = visit.store.list
    if words.strip():
        find, query["q"] = partial(visit.store.search, words, partial=True), words
    page = find(owner=visit.owner, limit=limit, after=request.query_params.get("after"))
    more = {"link": f'<?{urlencode(query | {"after": page.next})}>; rel="next"'} if page.next else None
    return as_json([views.info_view(info) for info in page.items], headers=more)


async def create(visit: Visit, request: Request) -> Response:
    settings = await bodies.read(request, bodies.NewChat)
    await to_thread(visit.check, settings)
    chat = await to_thread(visit.store.create, owner=visit.owner, id=settings.id, title=(settings.title or "").strip())
    await to_thread(visit.configure, chat, evolve(settings, title=None))
    return as_json(await to_thread(visit.view, chat), 201)


def show(visit: Visit, request: Request) -> Response:
    return as_json(visit.view(_chat(visit, request)))


async def delete(visit: Visit, request: Request) -> Response:
    chat = await to_thread(_chat, visit, request)
    await to_thread(chat.delete)
    visit.service.announce_change(chat)
    return Response(status_code=204)


def export(visit: Visit, request: Request) -> Response:
    chat, format = _chat(visit, request), request.query_params.get("format", "json")
    if format not in _EXPORTS:
        raise HTTPException(400, f"format must be {' or '.join(_EXPORTS)}.")
    ending, media_type = _EXPORTS[format]
    text = conversation.export(chat, format, without_exceptions)
    name = "-".join(re.findall(r"\w+", chat.info.title))[:60] or "conversation"
    return Response(text.encode("utf-8", "replace"), media_type=media_type, headers=_download(f"{name}.{ending}"))


def attachment(visit: Visit, request: Request) -> Response:
    media = _media_of(_chat(visit, request).context, request.query_params.get("of", ""))
    index = _number(request, "index", 0)
    if index >= len(media) or (data := media[index].data) is None:
        raise HTTPException(404, "The conversation holds no such attachment.")
    item, content = media[index], base64.b64decode(data)
    if item.is_image and item.media_type in SIGNATURES:
        return Response(content, media_type=item.media_type)
    name = item.name or "attachment"
    if item.is_text and re.search(r"(?i)\.(doc|xls|pp[st]|od[tsp]|rtf|epub|eml|ipynb)\w?$", name):
        name += ".txt"  # Only a document's text is kept, which its own program would not open.
    # Anything else, such as a tool's HTML or SVG, must never open as a page of this origin.
    return Response(content, media_type="application/octet-stream", headers=_download(name))


def events(visit: Visit, request: Request) -> Response:
    batches = follow(visit, _chat(visit, request), deltas=request.query_params.get("deltas") == "1")
    if request.query_params.get("markdown") == "1":
        # A typed output that was cut off is asked for again whole, so it has no continuation.
        batches = with_markdown(batches, joining=not visit.store.agent.typed_output)
    return event_stream(batches)


def _once(kind: type[KeyedBody], act: Callable[[Visit, Conversation[Any], KeyedBody], Awaitable[Response]]) -> Handler:
    """For a request that is sent again when its answer is lost. The turn itself settles a race of two."""

    async def handler(visit: Visit, request: Request) -> Response:
        chat, given = await to_thread(_chat, visit, request), await bodies.read(request, kind)
        if given.key and has_key(await to_thread(lambda: chat.context), given.key):
            return as_json({"repeated": True}, 202)
        return await act(visit, conversation.keyed(chat, given.key), given)

    return handler


async def send(visit: Visit, chat: Conversation[Any], given: bodies.NewMessage) -> Response:
    content = await to_thread(bodies.content_of, given.text, given.attachments)
    return _accepted(visit, chat, await visit.start(chat, content))


async def enqueue(visit: Visit, chat: Conversation[Any], given: bodies.NewMessage) -> Response:
    await visit.enqueue(chat, await to_thread(bodies.content_of, given.text, given.attachments), given.key)
    return as_json({}, 202)


async def decide(visit: Visit, request: Request) -> Response:
    chat, decision = await to_thread(_chat, visit, request), await bodies.read(request, bodies.Decision)
    return _accepted(visit, chat, await visit.start(chat, decisions=[decision]))


async def resume(visit: Visit, request: Request) -> Response:
    chat = await to_thread(_chat, visit, request)
    if not await to_thread(lambda: chat.context.messages or (chat.queued and chat.error)):
        raise HTTPException(409, "The conversation has nothing to resume. Send a message.")
    return _accepted(visit, chat, await visit.start(chat))


def stop(visit: Visit, request: Request) -> Response:
    return as_json({"stopped": _chat(visit, request).cancel()})


async def edit(visit: Visit, chat: Conversation[Any], given: bodies.Edit) -> Response:
    context = await to_thread(lambda: chat.context)
    position = input_position(_position_of(given.message, context), context.messages)
    content: list[str | Media] = [*media_in(context.messages[position])]
    if given.text.strip() or not content:
        content[:0] = bodies.content_of(given.text)
    return _accepted(visit, chat, await visit.start_again(chat, position, content))


async def regenerate(visit: Visit, chat: Conversation[Any], _: bodies.Keyed) -> Response:
    await to_thread(lambda: answer_position(chat.context.messages))  # On Temporal the turn would refuse too late.
    return _accepted(visit, chat, await visit.start_again(chat, None, None))


def _changing(kind: type[bodies.Body], change: Callable[[Visit, Conversation[Any], bodies.Body], None]) -> Handler:
    """For a change that starts no turn. Open tabs are told, and the answer is the conversation as it then stands."""

    async def handler(visit: Visit, request: Request) -> Response:
        chat = await to_thread(_chat, visit, request)
        await to_thread(change, visit, chat, await bodies.read(request, kind))
        visit.service.announce_change(chat)
        return as_json(await to_thread(visit.view, chat))

    return handler


async def dequeue(visit: Visit, request: Request) -> Response:
    chat, given = await to_thread(_chat, visit, request), await bodies.read(request, bodies.Withdrawal)
    if await to_thread(conversation.dequeue, chat, given.message) is None:
        raise HTTPException(404, "That message is no longer queued.")
    visit.service.announce_change(chat)
    view = await to_thread(visit.view, chat)
    if view["queued"]:  # It may have held up the others.
        await visit.answer_queue(chat)
    return as_json(view)


def stop_job(_: Visit, chat: Conversation[Any], given: bodies.JobChoice) -> None:
    jobs.stop_job(chat, given.job)


def withdraw(_: Visit, chat: Conversation[Any], given: bodies.Withdrawal) -> None:
    conversation.withdraw(chat, _position_of(given.message, chat.context), kept_choice(chat))


def switch_version(_: Visit, chat: Conversation[Any], given: bodies.VersionChoice) -> None:
    conversation.switch_version(chat, given.index, given.version, kept_choice(chat))


async def find(visit: Visit, request: Request) -> Response:
    chat, given = await to_thread(_chat, visit, request), await bodies.read(request, bodies.Search)
    hit = await to_thread(lambda: conversation.go_to_hit(chat, given.q, kept_choice(chat)))
    visit.service.announce_change(chat)
    ids = await to_thread(lambda: views.ids_by_position(chat.context))
    return as_json({"message": hit and ids.get(hit.position), "words": hit.words if hit else []})


def _accepted(visit: Visit, chat: Conversation[Any], turn: Events) -> Response:
    visit.follow(chat, turn)
    return as_json({}, 202)


def _position_of(id: str, context: Context) -> int:
    positions = views.positions(context)
    if id not in positions:
        raise HTTPException(404, f"The conversation has no message {id[:100]!r}. It may have changed in another tab.")
    return positions[id]


def _media_of(context: Context, holder: str) -> list[Media]:
    """The attachments of the message or the call that has this id."""
    position = views.positions(context).get(holder)
    of_message = [] if position is None else media_in(context.messages[position])
    return of_message or [media for call in calls(context) if call.id == holder for media in call.media]


def _period(request: Request) -> dict[str, Any]:
    return {name: _number(request, name, 0) for name in ("since", "until") if name in request.query_params}


def _number(request: Request, name: str, default: int) -> int:
    text = request.query_params.get(name, str(default))
    if not re.fullmatch("[0-9]{1,10}", text):
        raise HTTPException(400, f"{name} must be a whole number, not {text[:20]!r}.")
    return int(text)


def _download(name: str) -> dict[str, str]:
    return {"content-disposition": f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}"}


# An id may hold a slash, so the routes that end in one come last.
_ONE = "/conversations/{id:path}"
ROUTES = [
    route("/config", config),
    route("/sign-in", mcp_servers.sign_in, "POST"),
    route("/stats", stats),
    route("/usage", usage),
    route("/memory", list_facts),
    route("/memory/{id}", forget_fact, "DELETE"),
    route("/conversations", list_conversations),
    route("/conversations", create, "POST"),
    route(f"{_ONE}/export", export),
    route(f"{_ONE}/attachment", attachment),
    route(f"{_ONE}/events", events),
    route(f"{_ONE}/messages", _once(bodies.NewMessage, send), "POST"),
    route(f"{_ONE}/queue", _once(bodies.NewMessage, enqueue), "POST"),
    route(f"{_ONE}/dequeue", dequeue, "POST"),
    route(f"{_ONE}/decisions", decide, "POST"),
    route(f"{_ONE}/resume", resume, "POST"),
    route(f"{_ONE}/stop", stop, "POST"),
    route(f"{_ONE}/stop-job", _changing(bodies.JobChoice, stop_job), "POST"),
    route(f"{_ONE}/edit", _once(bodies.Edit, edit), "POST"),
    route(f"{_ONE}/regenerate", _once(bodies.Keyed, regenerate), "POST"),
    route(f"{_ONE}/withdraw", _changing(bodies.Withdrawal, withdraw), "POST"),
    route(f"{_ONE}/version", _changing(bodies.VersionChoice, switch_version), "POST"),
    route(f"{_ONE}/find", find, "POST"),
    route(_ONE, show),
    route(_ONE, _changing(bodies.ChatSettings, Visit.configure), "PATCH"),
    route(_ONE, delete, "DELETE"),
]
