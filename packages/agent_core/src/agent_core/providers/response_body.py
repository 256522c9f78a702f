"""Reads a response's body, whole or as a stream.

No server can make us hold more than the limit, however the body is compressed. A stream must make progress within the
timeout. What does not have the shape of its format raises ``MalformedReply``, and any other bug is left as it is.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing

import httpx

from .._internal.jsonio import JSONObject, parse_json
from ..errors import ProviderError
from ..events import Event
from . import errors
from .protocol import ItemReader
from .wire import Framer, StreamDecoder, Terminated

MAX_RESPONSE_BYTES = 256 * 2**20
# How long to wait for the body's end after the reply's. Reading to the end lets the connection be used again.
_LINGER_SECONDS = 0.25
# At each encoding's best ratio, this much inflates to 4 MB, or with Brotli to one block of 16 MB.
_SLICE_BYTES = {"gzip": 4096, "deflate": 4096, "zstd": 128, "br": 8}
_MAX_ENCODINGS = 4
# Input that gives no output would otherwise escape every limit. Real data never shrinks to a quarter when inflated.
_SPARE_BYTES = 2**20
_WORST_RATIO = 4


class MalformedReply(ValueError):
    """What the server sent does not have the shape of its format."""


class BlamingTheReply:
    """Turns a failure to parse into ``MalformedReply``. Use it only there: elsewhere these errors are bugs."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, (ValueError, LookupError, TypeError, AttributeError)):
            raise MalformedReply(f"{type(error).__name__}: {error}") from None


def is_event_stream(response: httpx.Response, asked: bool, media_type: str) -> bool:
    """The content type comes first, because some servers ignore what was asked for."""
    kind = response.headers.get("content-type", "")
    return response.status_code // 100 == 2 and (media_type in kind or (asked and "json" not in kind))


class _Body:
    """A response's decoded bytes, up to the limit."""

    def __init__(self, response: httpx.Response) -> None:
        self._chunks, self._size = _decoded(response), 0

    async def read(self) -> bytes | None:
        chunk = await anext(self._chunks, None)
        self._size += len(chunk or b"")
        if self._size > MAX_RESPONSE_BYTES:
            raise ProviderError(f"the response is over the limit of {MAX_RESPONSE_BYTES:,} bytes", status=200)
        return chunk


def _decoded(response: httpx.Response) -> AsyncIterator[bytes]:
    if response.is_stream_consumed:  # A hook or a mock has read it.
        return response.aiter_bytes()
    named = response.headers.get_list("content-encoding", split_commas=True)
    encodings = [name for name in map(str.lower, named) if name in _SLICE_BYTES]
    if len(encodings) > _MAX_ENCODINGS:
        raise httpx.DecodingError(f"the body is compressed more than {_MAX_ENCODINGS} times over")
    body = response.aiter_raw()
    for encoding in reversed(encodings):
        body = _inflated(body, encoding)
    return body


async def _inflated(body: AsyncIterator[bytes], encoding: str) -> AsyncGenerator[bytes, None]:
    """httpx's decoders inflate whatever they are given whole, so they are given a little at a time."""
    step, allowance = _SLICE_BYTES[encoding], _SPARE_BYTES

    async def slices() -> AsyncGenerator[bytes, None]:
        nonlocal allowance
        async for chunk in body:
            for start in range(0, len(chunk), step):
                piece = chunk[start : start + step]
                allowance -= len(piece)
                if allowance < 0:
                    raise httpx.DecodingError(f"the {encoding} body goes on without holding anything")
                yield piece

    async with aclosing(slices()) as content:
        async for piece in httpx.Response(200, headers={"content-encoding": encoding}, content=content).aiter_bytes():
            allowance += len(piece) * _WORST_RATIO
            yield piece


async def read_json(response: httpx.Response) -> JSONObject:
    source, chunks = _Body(response), []
    while (chunk := await source.read()) is not None:
        chunks.append(chunk)
    text = b"".join(chunks).decode("utf-8-sig", "replace")
    with BlamingTheReply():
        if response.status_code // 100 != 2:
            raise errors.from_response(response.status_code, response.headers, text)
        body = parse_json(text)
        if not isinstance(body, dict):
            raise errors.from_body(body)
        if error := errors.error_within(body):
            raise error
    return body


class StreamReader:
    """``timeout`` is the longest wait for progress, which keep-alives are not."""

    def __init__(
        self,
        response: httpx.Response,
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
            async with asyncio.timeout(self._patience):
                chunk = await self._body.read()
        except (OSError, httpx.RequestError):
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
                may_be_error = kind == "error" or not errors.ERROR_KEYS.isdisjoint(item)
                if may_be_error and (failure := errors.error_within(item)):
                    raise failure
                events: list[Event] = []
                self._reply_ended = self._decoder.feed(item, events)
                self._patience = _LINGER_SECONDS if self._reply_ended else self._timeout
                if extra and extra.marker in data:
                    events += extra.read(item)
                yield from events

    def _read_other_than_json(self, data: str, error: ValueError) -> None:
        if data == "[DONE]":
            if isinstance(self._decoder, Terminated):
                self._decoder.saw_terminator()
            self._reply_ended, self._patience = True, _LINGER_SECONDS
        elif data.lstrip().startswith("{"):  # Any other word only keeps the stream alive.
            raise errors.cut_short() if self._body_ended else error from None
