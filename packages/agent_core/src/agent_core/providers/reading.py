"""Reads a response's body, whole or as a stream, within limits of size and time."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator

import httpx

from ..errors import ProviderError
from ..events import Event
from ..jsonio import JSONObject, parse_json
from . import failures
from .sse import EventFramer
from .wire import StreamDecoder

MAX_RESPONSE_BYTES = 256 * 2**20
# How long to wait for the body's end after the reply's. Reading to the end lets the connection be used again.
_LINGER_SECONDS = 0.25


def is_event_stream(response: httpx.Response, asked: bool) -> bool:
    """The content type comes first, because some servers ignore what was asked for."""
    kind = response.headers.get("content-type", "")
    return response.is_success and ("event-stream" in kind or (asked and "json" not in kind))


async def limited_chunks(response: httpx.Response) -> AsyncGenerator[bytes, None]:
    size = 0
    async for chunk in response.aiter_bytes():
        size += len(chunk)
        if size > MAX_RESPONSE_BYTES:
            raise ProviderError(f"the response is over the limit of {MAX_RESPONSE_BYTES:,} bytes", status=200)
        yield chunk


async def read_json(response: httpx.Response, chunks: AsyncIterator[bytes]) -> JSONObject:
    text = b"".join([chunk async for chunk in chunks]).decode("utf-8-sig", "replace")
    if not response.is_success:
        raise failures.from_response(response.status_code, response.headers, text)
    body = parse_json(text)
    if not isinstance(body, dict) or body.get("error"):
        raise failures.from_body(body)
    return body


async def read_stream(
    chunks: AsyncIterator[bytes], decoder: StreamDecoder, timeout: float
) -> AsyncGenerator[list[Event], None]:
    """The events of each network read. ``timeout`` is the longest wait for progress, which keep-alives are not."""
    framer, patience, ended = EventFramer(), timeout, False
    while True:
        began = time.monotonic()
        try:
            async with asyncio.timeout(patience):
                chunk = await anext(chunks, None)
        except (TimeoutError, httpx.TransportError):
            if ended:
                return
            raise
        patience -= time.monotonic() - began
        events: list[Event] = []
        try:
            for data in framer.close() if chunk is None else framer.feed(chunk):
                if not data or ended:
                    continue
                if data == "[DONE]":
                    decoder.saw_terminator()
                    ended, patience = True, _LINGER_SECONDS
                    continue
                item = _parse_event(data, last=chunk is None)
                if item.get("type") not in ("ping", "keepalive"):
                    ended = decoder.feed(item, events)
                    patience = _LINGER_SECONDS if ended else timeout
        except ProviderError:
            yield events  # What came before the error must not depend on where the network cut.
            raise
        yield events
        if chunk is None:
            return


def _parse_event(data: str, *, last: bool) -> JSONObject:
    try:
        item: JSONObject = parse_json(data)
    except ValueError:
        if last:
            raise failures.cut_short() from None
        raise
    if item.get("error") or item.get("type") == "error":
        raise failures.from_body(item)
    return item
