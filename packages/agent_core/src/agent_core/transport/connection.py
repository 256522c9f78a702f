"""One HTTP/1.1 connection as an httpx transport, straight on asyncio.

The layers under httpx's own transport cost more CPU for each request than all the rest of a model call.
"""

from __future__ import annotations

import asyncio
import select
import ssl
from collections.abc import AsyncIterator
from contextlib import nullcontext
from typing import Any, cast

import httpx

from .http1 import ResponseParser, encode_request
from .sockets import open_socket

_MAX_BUFFERED = 2**20
_NO_TIMEOUT = nullcontext()


class Connection(httpx.AsyncBaseTransport):
    """Carries one request at a time, and connects again when the server has hung up."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._channel: _Channel | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        timeouts = request.extensions.get("timeout", {})
        body = await request.aread()
        if self._channel is None or not self._channel.is_reusable():
            await self.aclose()
            self._channel = await self._connect(request.url, timeouts.get("connect"))
        return await self._channel.send(request, body, timeouts.get("read"))

    async def _connect(self, url: httpx.URL, timeout: float | None) -> _Channel:
        host, port = url.raw_host.decode(), url.port or (443 if self._tls else 80)
        try:
            async with asyncio.timeout(timeout):
                socket = await open_socket(host, port)
                name = host if self._tls else None
                loop = asyncio.get_running_loop()
                return (await loop.create_connection(_Channel, sock=socket, ssl=self._tls, server_hostname=name))[1]
        except TimeoutError as error:
            raise httpx.ConnectTimeout("no answer in time") from error
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error

    def close(self) -> None:
        if self._channel:
            self._channel.socket.abort()

    async def aclose(self) -> None:
        if self._channel:
            self.close()
            await asyncio.sleep(0)  # The socket is closed in the loop's next turn.


class _Channel(asyncio.Protocol, httpx.AsyncByteStream):
    def __init__(self) -> None:
        self.socket: asyncio.Transport
        self._response = ResponseParser()
        self._arrived = asyncio.Event()
        self._buffered = 0
        self._timeout: float | None = None
        self._failure: httpx.TransportError | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._arrived.set()
        self._buffered += len(data)
        if self._buffered > _MAX_BUFFERED:
            self.socket.pause_reading()
        try:
            self._response.feed(data)
        except httpx.RemoteProtocolError as error:
            self._failure = error
            self.socket.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self._arrived.set()
        if error:
            self._failure = httpx.ReadError(str(error))
        elif not self._failure:
            self._response.hang_up()
            self._failure = httpx.RemoteProtocolError("the server hung up")

    def is_reusable(self) -> bool:
        # A loop that was busy has not yet seen the server hang up, but the socket knows.
        is_open = self._response.keep_alive and not self.socket.is_closing()
        return is_open and not _is_readable(self.socket.get_extra_info("socket"))

    async def send(self, request: httpx.Request, body: bytes, timeout: float | None) -> httpx.Response:
        self._timeout, response = timeout, self._response
        response.expect(request.method)
        self.socket.write(encode_request(request, body))
        while not response.status:
            await self._more()
        extensions = {"http_version": response.version, "reason_phrase": response.reason}
        return httpx.Response(response.status, headers=response.headers, stream=self, extensions=extensions)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        response = self._response
        while response.body or not response.complete:
            if response.body:
                pieces, response.body = response.body, []
                yield b"".join(pieces)
            else:
                await self._more()

    async def _more(self) -> None:
        if self._failure:
            raise self._failure
        self._resume()
        self._arrived.clear()
        try:
            async with _NO_TIMEOUT if self._timeout is None else asyncio.timeout(self._timeout):
                await self._arrived.wait()
        except TimeoutError as error:
            raise httpx.ReadTimeout("no answer in time") from error

    def _resume(self) -> None:
        if self._buffered > _MAX_BUFFERED:
            self.socket.resume_reading()
        self._buffered = 0

    async def aclose(self) -> None:
        if self._response.keep_alive:
            self._resume()
        else:  # Hanging up is what tells a provider to stop generating.
            self.socket.abort()


def _is_readable(socket: Any) -> bool:
    if not hasattr(select, "poll"):  # Windows.
        return bool(select.select([socket], [], [], 0)[0])
    poll = select.poll()
    poll.register(socket, select.POLLIN)
    return bool(poll.poll(0))
