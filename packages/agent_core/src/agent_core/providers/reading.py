"""Reads a response's body, whole or as a stream, within limits of size and time."""

from __future__ import annotations

import time
from collections.abc import Iterator

from .._internal.deadlines import Deadline
from .._internal.jsonio import JSONObject, parse_json
from ..errors import ProviderError
from ..events import Event
from ..transport.decoding import decoded
from ..transport.messages import HTTPResponse, TransportError
from . import failures
from .protocol import ItemReader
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


class _Body:
    """A response's decoded bytes, up to the limit."""

    def __init__(self, response: HTTPResponse) -> None:
        self._chunks, self._size = aiter(decoded(response)), 0

    async def read(self) -> bytes | None:
        chunk = await anext(self._chunks, None)
        self._size += len(chunk or b"")
        if self._size > MAX_RESPONSE_BYTES:
            raise ProviderError(f"the response is over the limit of {MAX_RESPONSE_BYTES:,} bytes", status=200)
        return chunk


async def read_json(response: HTTPResponse) -> JSONObject:
    source, chunks = _Body(response), []
    while (chunk := await source.read()) is not None:
        chunks.append(chunk)
    text = b"".join(chunks).decode("utf-8-sig", "replace")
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
        response: HTTPResponse,
        framer: Framer,
        decoder: StreamDecoder,
        timeout: float,
        item_reader: ItemReader | None,
    ) -> None:
        self._item_reader = item_reader
        self._body, self._decoder, self._timeout = _Body(response), decoder, timeout
        self._framer, self._patience = framer, timeout
        self._reply_ended = self._body_ended = False

    async def read(self) -> Iterator[Event] | None:
        """The events of one network read, or None at the end. Each is decoded only when it is taken."""
        if self._body_ended:
            return None
        began = time.monotonic()
        try:
            with Deadline(self._patience):
                chunk = await self._body.read()
        except (TimeoutError, TransportError):
            if self._reply_ended:
                return None
            raise
        self._patience -= time.monotonic() - began
        self._body_ended = chunk is None
        return self._events_in(chunk)

    def _events_in(self, chunk: bytes | None) -> Iterator[Event]:
        extra = self._item_reader
        with BlamingTheReply():
            for data in self._framer.close() if chunk is None else self._framer.feed(chunk):
                if self._reply_ended:
                    return
                try:
                    item = parse_json(data)
                except ValueError as error:
                    self._read_other_than_json(data, error)
                    continue
                # Gateways keep a stream alive with null, or with an event of their own.
                if not item or type(item) is not dict or (kind := item.get("type")) in ("ping", "keepalive"):
                    continue
                may_be_error = kind == "error" or not failures.ERROR_KEYS.isdisjoint(item)
                if may_be_error and (failure := failures.error_within(item)):
                    raise failure
                events: list[Event] = []
                self._reply_ended = self._decoder.feed(item, events)
                self._patience = _LINGER_SECONDS if self._reply_ended else self._timeout
                if extra and extra.marker in data:
                    events += extra.read(item)
                yield from events

    def _read_other_than_json(self, data: str, error: ValueError) -> None:
        if data == "[DONE]":
            if hasattr(self._decoder, "saw_terminator"):
                self._decoder.saw_terminator()
            self._reply_ended, self._patience = True, _LINGER_SECONDS
        elif data.lstrip().startswith("{"):  # Any other word only keeps the stream alive.
            raise failures.cut_short() if self._body_ended else error from None
