"""Reads a response's body, whole or as a stream, within limits of size and time."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator

from .._internal.jsonio import JSONObject, parse_json
from ..errors import ProviderError
from ..events import Event
from ..transport.decoding import decoded
from ..transport.messages import HTTPResponse, TransportError
from . import failures
from .wire import Framer, StreamDecoder

MAX_RESPONSE_BYTES = 256 * 2**20
# How long to wait for the body's end after the reply's. Reading to the end lets the connection be used again.
_LINGER_SECONDS = 0.25


class MalformedReply(ValueError):
    """What the server sent does not have the shape of its format."""


class BlamingTheReply:
    """Put it only around code that takes a reply apart. Anywhere else, these errors are bugs."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, (ValueError, LookupError, TypeError, AttributeError)):
            raise MalformedReply(f"{type(error).__name__}: {error}") from None


def is_event_stream(response: HTTPResponse, asked: bool, media_type: str) -> bool:
    """The content type comes first, because some servers ignore what was asked for."""
    kind = response.headers.get("content-type", "")
    return response.status // 100 == 2 and (media_type in kind or (asked and "json" not in kind))


async def limited_chunks(response: HTTPResponse) -> AsyncGenerator[bytes, None]:
    size = 0
    async for chunk in decoded(response):
        size += len(chunk)
        if size > MAX_RESPONSE_BYTES:
            raise ProviderError(f"the response is over the limit of {MAX_RESPONSE_BYTES:,} bytes", status=200)
        yield chunk


async def read_json(response: HTTPResponse, chunks: AsyncIterator[bytes]) -> JSONObject:
    text = b"".join([chunk async for chunk in chunks]).decode("utf-8-sig", "replace")
    with BlamingTheReply():
        if response.status // 100 != 2:
            raise failures.from_response(response.status, response.headers, text)
        body = parse_json(text)
        if not isinstance(body, dict):
            raise failures.from_body(body)
        if error := failures.error_within(body):
            raise error
    return body


class StreamReader:
    """``timeout`` is the longest wait for progress, which keep-alives are not."""

    def __init__(
        self,
        chunks: AsyncIterator[bytes],
        framer: Framer,
        decoder: StreamDecoder,
        timeout: float,
        read_item: Callable[[JSONObject], Iterable[Event]] | None = None,
    ) -> None:
        self._read_item = read_item
        self._chunks, self._decoder, self._timeout = chunks, decoder, timeout
        self._framer, self._patience = framer, timeout
        self._reply_ended = self._body_ended = False

    async def read(self) -> Iterator[Event] | None:
        """The events of one network read, or None at the end. Each is decoded only when it is taken."""
        if self._body_ended:
            return None
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._patience):
                chunk = await anext(self._chunks, None)
        except (TimeoutError, TransportError):
            if self._reply_ended:
                return None
            raise
        self._patience -= time.monotonic() - began
        self._body_ended = chunk is None
        return self._events_in(chunk)

    def _events_in(self, chunk: bytes | None) -> Iterator[Event]:
        with BlamingTheReply():
            for data in self._framer.close() if chunk is None else self._framer.feed(chunk):
                item = self._item_in(data)
                if item and item.get("type") not in ("ping", "keepalive"):
                    events: list[Event] = []
                    self._reply_ended = self._decoder.feed(item, events)
                    self._patience = _LINGER_SECONDS if self._reply_ended else self._timeout
                    if self._read_item:
                        events += self._read_item(item)
                    yield from events

    def _item_in(self, data: str) -> JSONObject | None:
        if self._reply_ended:
            return None
        if data == "[DONE]":
            self._decoder.saw_terminator()
            self._reply_ended, self._patience = True, _LINGER_SECONDS
            return None
        try:
            item = parse_json(data)
        except ValueError:
            if not data.lstrip().startswith("{"):  # Gateways keep a stream alive with a word, or with null.
                return None
            if self._body_ended:
                raise failures.cut_short() from None
            raise
        if not isinstance(item, dict):
            return None
        if error := failures.error_within(item):
            raise error
        return item
