"""JSON and server-sent events as HTTP responses.

Events are sent in batches, so a slow client gets fewer and larger frames. A stream that is quiet sends a comment.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, suppress
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from agent_core.extend import JSONObject
from agent_core.extend.plumbing import json_text, well_formed

T = TypeVar("T")

FROM_OPENAI_CLIENT = "agent_tools.openai"
"""The key in the ASGI scope that asks for errors in OpenAI's shape."""

FRAME_SECONDS = 0.05
_KEEP_ALIVE_SECONDS = 15
_BACKLOG = 1000

Batches = AsyncGenerator[list[JSONObject], None]


def as_json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(well_formed(json_text(value)), status, headers, "application/json")


def refusal(request: Request, status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    body = openai_error(status, message) if request.scope.get(FROM_OPENAI_CLIENT) else {"error": message}
    return as_json(body, status, headers)


def openai_error(status: int, message: str, code: str | None = None) -> JSONObject:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def event_stream(batches: Batches, last: str = "") -> Response:
    async def frames() -> AsyncIterator[str]:
        async with aclosing(batches):
            async for batch in batches:
                # A comment keeps proxies from closing a quiet connection.
                yield "".join(f"data: {well_formed(json_text(event))}\n\n" for event in batch) or ":\n\n"
        if last:
            yield f"data: {last}\n\n"

    return StreamingResponse(frames(), media_type="text/event-stream", headers={"x-accel-buffering": "no"})


async def batched(
    events: AsyncGenerator[T, None], readers: set[asyncio.Task[None]], *beside: AsyncGenerator[T, None]
) -> AsyncGenerator[list[T], None]:
    """All the events that have come since the last batch, or none after a long silence.

    The task that reads them is in ``readers`` meanwhile. Cancelling it ends the batches. What comes from the
    generators ``beside`` is mixed in for as long as the events last.
    """
    queue: asyncio.Queue[T] = asyncio.Queue(_BACKLOG)
    stirred = asyncio.Event()

    async def read(source: AsyncGenerator[T, None]) -> None:
        async with aclosing(source):
            async for event in source:
                await queue.put(event)
                stirred.set()

    reader, *others = (asyncio.create_task(read(source)) for source in (events, *beside))
    readers.add(reader)
    reader.add_done_callback(readers.discard)
    reader.add_done_callback(lambda _: stirred.set())
    try:
        while not (reader.done() and queue.empty()):
            with suppress(TimeoutError):
                async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                    await stirred.wait()
            if not reader.done():
                stirred.clear()
            yield [queue.get_nowait() for _ in range(queue.qsize())]
        if not reader.cancelled():
            reader.result()
    finally:
        for task in (reader, *others):
            task.cancel()
