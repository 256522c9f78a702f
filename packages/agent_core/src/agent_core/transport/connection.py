"""One HTTP/1.1 connection as an httpx transport: h11, as in httpx itself, straight on asyncio.

The layers that httpx puts between the two cost more CPU for each request than all the rest of a model call.
"""

from __future__ import annotations

import asyncio
import select
import ssl
from collections.abc import AsyncIterator
from contextlib import nullcontext
from typing import Any, cast

import h11
import httpx

_MAX_BUFFERED = 2**20
_MAX_HEAD = 100 * 2**10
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
        channel = self._channel
        channel.send(request, body, timeouts.get("read"))
        while not isinstance(head := await channel.next_event(), h11.Response):
            pass  # Such as "103 Early Hints".
        return httpx.Response(head.status_code, headers=head.headers.raw_items(), stream=channel)

    async def _connect(self, url: httpx.URL, timeout: float | None) -> _Channel:
        host, port = url.raw_host.decode(), url.port or (443 if self._tls else 80)
        race = None if host.replace(".", "").isdigit() else 0.25  # A name may have an IPv6 address that is dead.
        try:
            async with asyncio.timeout(timeout):
                loop = asyncio.get_running_loop()
                return (await loop.create_connection(_Channel, host, port, ssl=self._tls, happy_eyeballs_delay=race))[1]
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
        self._http = h11.Connection(h11.CLIENT, _MAX_HEAD)
        self._arrived = asyncio.Event()
        self._buffered = 0
        self._timeout: float | None = None
        self._failure: Exception | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._http.receive_data(data)
        self._buffered += len(data)
        if self._buffered > _MAX_BUFFERED:
            self.socket.pause_reading()
        self._arrived.set()

    def connection_lost(self, error: Exception | None) -> None:
        self._failure = error
        if error is None:
            self._http.receive_data(b"")
        self._arrived.set()

    def is_reusable(self) -> bool:
        http = self._http
        if self.socket.is_closing() or not http.our_state is http.their_state is h11.DONE or http.trailing_data[0]:
            return False
        http.start_next_cycle()
        # A loop that was busy has not yet seen the server hang up, but the socket knows.
        return not _is_readable(self.socket.get_extra_info("socket"))

    def send(self, request: httpx.Request, body: bytes, timeout: float | None) -> None:
        self._timeout = timeout
        try:
            head = h11.Request(method=request.method, target=request.url.raw_path, headers=request.headers.raw)
            events = (head, h11.Data(body), h11.EndOfMessage())
            self.socket.write(b"".join([self._http.send(event) or b"" for event in events]))
        except h11.LocalProtocolError:
            raise httpx.LocalProtocolError("the request is not valid HTTP") from None  # h11 would quote the headers.

    async def next_event(self) -> Any:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                if self._failure:
                    raise httpx.ReadError(str(self._failure))
                if self._buffered > _MAX_BUFFERED:
                    self.socket.resume_reading()
                self._buffered = 0
                self._arrived.clear()
                async with _NO_TIMEOUT if self._timeout is None else asyncio.timeout(self._timeout):
                    await self._arrived.wait()
        except TimeoutError as error:
            raise httpx.ReadTimeout("no answer in time") from error
        except h11.RemoteProtocolError as error:
            hung_up = self.socket.is_closing()
            raise httpx.RemoteProtocolError("the server hung up" if hung_up else str(error)) from error
        return event

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self.next_event(), h11.Data):
            yield bytes(event.data)

    async def aclose(self) -> None:
        if self._http.their_state is not h11.DONE:  # Hanging up is what tells a provider to stop generating.
            self.socket.abort()
        else:
            self.socket.resume_reading()


def _is_readable(socket: Any) -> bool:
    if not hasattr(select, "poll"):  # Windows.
        return bool(select.select([socket], [], [], 0)[0])
    poll = select.poll()
    poll.register(socket, select.POLLIN)
    return bool(poll.poll(0))
