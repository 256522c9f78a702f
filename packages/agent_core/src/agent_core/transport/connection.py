"""HTTP/1.1 straight on asyncio. The layers of httpx cost more CPU than all the rest of a model call."""

from __future__ import annotations

import asyncio
import select
import ssl
import threading
from collections.abc import Hashable, Mapping
from typing import Any, Self, cast

from .._internal.deadlines import Deadline
from .environment import default_tls
from .http1 import ResponseParser, encode_head
from .messages import DEFAULT_PORTS, HTTPRequest, TransportError
from .pool import Pool
from .sockets import open_socket

_MAX_BUFFERED = 2**20
# Past this, a second write costs less than copying the body to join it to its head.
_LARGE_BODY = 2**16


async def send(request: HTTPRequest, tls: ssl.SSLContext | None = None) -> Exchange:
    """Sends the request on a connection that is its own until the response is closed."""
    head, route = encode_head(request), (request.url[:3], tls)
    pool = await Pool.of_running_loop()
    connection: Connection | None = pool.take(route)
    if connection and not connection.is_reusable():
        await connection.aclose()
        connection = None
    connection = connection or await _connect(request, tls)
    try:
        await connection.ask(request, head)
    except BaseException:
        await connection.aclose()
        raise
    return Exchange(connection, pool, route)


async def _connect(request: HTTPRequest, tls: ssl.SSLContext | None) -> Connection:
    url, secure = request.url, dict[str, Any]()
    if url.scheme == "https":
        secure = {"ssl": tls or default_tls(), "server_hostname": url.host}
    try:
        with Deadline(request.connect_timeout):
            socket = await open_socket(url.host, url.port or DEFAULT_PORTS.get(url.scheme, 80))
            _, connection = await asyncio.get_running_loop().create_connection(Connection, sock=socket, **secure)
    except TimeoutError as error:
        raise TransportError("no answer in time", "ConnectTimeout") from error
    except OSError as error:
        raise TransportError(str(error), "ConnectError") from error
    return connection


class Exchange:
    """A response whose body is still arriving. Closing it frees the connection."""

    def __init__(self, connection: Connection, pool: Pool, route: Hashable) -> None:
        self.connection, self._pool, self._route = connection, pool, route
        self.status = connection.response.status
        self.headers: Mapping[str, str] = connection.response.fields
        self._closed = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        response = self.connection.response
        while not response.body:
            if response.complete:
                raise StopAsyncIteration
            await self.connection.more()
        pieces, response.body = response.body, []
        return b"".join(pieces)

    async def aclose(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self.connection.response.keep_alive:
            self.connection.resume()
            self._pool.give_back(self._route, self.connection)
        else:  # Hanging up is what tells a provider to stop generating.
            await self.connection.aclose()


class _Scratch(threading.local):
    """What a thread's sockets are read into. asyncio would allocate this much afresh for each read."""

    def __init__(self) -> None:
        self.buffer = memoryview(bytearray(2**18))


_scratch = _Scratch()


class Connection(asyncio.BufferedProtocol):
    """Carries one request at a time."""

    def __init__(self) -> None:
        self.socket: asyncio.Transport
        self.response = ResponseParser()
        self._arrival: asyncio.Future[None] | None = None
        self._buffered = 0
        self._timeout: float | None = None
        self._failure: TransportError | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _scratch.buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._wake()
        self._buffered += nbytes
        if self._buffered > _MAX_BUFFERED:
            self.socket.pause_reading()
        try:
            self.response.feed(bytes(_scratch.buffer[:nbytes]))
        except TransportError as error:
            self._failure = error
            self.socket.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self._wake()
        if error:
            self._failure = TransportError(str(error), "ReadError")
        elif not self._failure:
            self.response.hang_up()
            self._failure = TransportError("the server hung up")

    def _wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    def is_reusable(self) -> bool:
        # A loop that was busy has not yet seen the server hang up, but the socket knows.
        is_open = self.response.keep_alive and not self.socket.is_closing()
        return is_open and not _is_readable(self.socket.get_extra_info("socket"))

    async def ask(self, request: HTTPRequest, head: bytes) -> None:
        """Sends the request, and waits for the response's headers."""
        self._timeout = request.read_timeout
        self.response.expect(request.method)
        if len(request.body) > _LARGE_BODY:
            self.socket.write(head)
            self.socket.write(request.body)
        else:
            self.socket.write(head + request.body)
        while not self.response.status:
            await self.more()

    async def more(self) -> None:
        """Waits until something has arrived."""
        if self._failure:
            raise self._failure
        self.resume()
        self._arrival = asyncio.get_running_loop().create_future()
        if self._timeout is None:
            return await self._arrival
        try:
            async with asyncio.timeout(self._timeout):
                await self._arrival
        except TimeoutError as error:
            raise TransportError("no answer in time", "ReadTimeout") from error

    def resume(self) -> None:
        if self._buffered > _MAX_BUFFERED:
            self.socket.resume_reading()
        self._buffered = 0

    async def aclose(self) -> None:
        self.socket.abort()
        await asyncio.sleep(0)  # The socket is closed in the loop's next turn.


def _is_readable(socket: Any) -> bool:
    if not hasattr(select, "poll"):  # Windows.
        return bool(select.select([socket], [], [], 0)[0])
    poll = select.poll()
    poll.register(socket, select.POLLIN)
    return bool(poll.poll(0))
