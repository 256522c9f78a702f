"""The SDK's client, as we set it up."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from agent_core.extend import JSONObject

from .mending import mended, note_for_unreadable
from .questions import question_of
from .targets import Clues

if TYPE_CHECKING:
    from mcp import Client, types

_MAX_ITEMS = 50_000
_MAX_PAGES = 10_000
_PROBE_SECONDS = 3.0


def new_client(
    server: str,
    transport: Any,
    answer_to: Callable[[JSONObject], Awaitable[JSONObject]],
    can_answer: bool,
    clues: Clues,
) -> Client:
    from mcp import Client, types
    from mcp.shared.exceptions import MCPError

    async def on_question(context: Any, params: types.ElicitRequestParams) -> types.ElicitResult:
        return types.ElicitResult.model_validate(await answer_to(question_of(server, params)))

    async def mend(message: Any, send: Callable[[Any], Awaitable[JSONObject]]) -> JSONObject:
        if message.method == "server/discover":
            return await _probed(send(message), clues)
        if message.method == "initialize" and not can_answer:
            # This is the older protocol, whose questions only a callback can answer.
            capabilities = {key: value for key, value in message.params["capabilities"].items() if key != "elicitation"}
            message = replace(message, params={**message.params, "capabilities": capabilities})
        try:
            answer = await send(message)
        except MCPError as error:
            note = note_for_unreadable(message.method, error)
            if note is None:
                raise
            answer = note
        return mended(server, message.method, message.context.protocol_version, answer)

    return Client(
        transport,
        client_info=types.Implementation(name="agent-core", version=version("agent-core-tools")),
        cache=None,
        elicitation_callback=on_question,
        middleware=[mend],
        validate_tool_results=False,  # The tool has run, whatever the shape of its result.
    )


async def _probed(request: Awaitable[JSONObject], clues: Clues) -> JSONObject:
    """Some older programs ignore a method that they do not know, and the SDK would wait longer than a turn does."""
    from mcp import types
    from mcp.shared.exceptions import MCPError

    began, answer = time.monotonic(), asyncio.ensure_future(request)
    try:
        while not answer.done():
            if clues.leader and time.monotonic() > max(began, clues.busy_at) + _PROBE_SECONDS:
                raise MCPError(types.REQUEST_TIMEOUT, "No answer")  # The SDK goes on with the older handshake.
            await asyncio.wait([answer], timeout=_PROBE_SECONDS / 10)
        return answer.result()
    finally:
        answer.cancel()


async def all_pages(fetch: Callable[..., Awaitable[Any]], kind: str) -> list[Any]:
    """The pages of a list. A cursor that comes round again ends it."""
    pages: list[Any] = []
    size, cursor, cursors = 0, None, set[str | None]()
    while cursor not in cursors:
        if size > _MAX_ITEMS or len(pages) > _MAX_PAGES:
            raise ValueError(f"it lists more than {_MAX_ITEMS:,} {kind} or {_MAX_PAGES:,} pages")
        cursors.add(cursor)
        pages.append(await fetch(cursor=cursor))
        size += len(getattr(pages[-1], kind))
        cursor = pages[-1].next_cursor or None
    return pages
