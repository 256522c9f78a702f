"""HTTP connections, leased one to a request.

httpx's pool looks at every connection for every request, so its cost is quadratic under load. Here each transport
holds one connection, and a request takes a whole transport from a free list.
"""

from __future__ import annotations

import asyncio
import ssl
import time
import urllib.request
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, AsyncIterator, Hashable, Iterator
from functools import cache
from os import environ
from typing import cast

import httpx

from .connection import Connection

_IDLE_SECONDS = 30.0
_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=_IDLE_SECONDS)


class LeasingTransport(httpx.AsyncBaseTransport):
    """The transport of every model. Give it to an ``httpx.AsyncClient`` of your own to keep its speed.

    It works on any event loop, and closes its connections with the loop. By default it trusts what httpx trusts, and
    follows ``HTTPS_PROXY``, ``HTTP_PROXY``, ``ALL_PROXY`` and ``NO_PROXY``.
    """

    _uses_httpx = False

    def __init__(self, *, verify: ssl.SSLContext | None = None, proxy: str | None = None) -> None:
        self._verify, self._proxy = verify, proxy
        self._proxies: dict[tuple[str, bytes], str | None] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Sends the request on a connection that is its own until the response is closed."""
        origin = (request.url.scheme, request.url.netloc)
        if origin not in self._proxies:
            self._proxies[origin] = self._proxy or _proxy_for(request.url)
        route = (origin, self._proxies[origin], self._verify, self._uses_httpx)
        pool = await _TransportPool.of_running_loop()
        transport = pool.take(route) or self._open(request.url.scheme, self._proxies[origin])
        try:
            response = await transport.handle_async_request(request)
        except BaseException:
            await transport.aclose()
            raise
        response.stream = _Lease(cast(httpx.AsyncByteStream, response.stream), pool, route, transport)
        return response

    def _open(self, scheme: str, proxy: str | None) -> httpx.AsyncBaseTransport:
        tls = None
        if scheme == "https":
            tls = self._verify or _default_tls(environ.get("SSL_CERT_FILE"), environ.get("SSL_CERT_DIR"))
        if proxy is None and not self._uses_httpx:
            return Connection(tls)
        return httpx.AsyncHTTPTransport(verify=tls or False, limits=_ONE_CONNECTION, proxy=proxy)


class HttpxTransport(LeasingTransport):
    """Leases httpx's own transports, for libraries that patch those. Unlike one of them, it works on any loop."""

    _uses_httpx = True


def _proxy_for(url: httpx.URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@cache
def _default_tls(*_trust_settings: str | None) -> ssl.SSLContext:
    """Loading the certificates takes 50 ms, so it is done once."""
    return httpx.create_ssl_context()


class _Lease(httpx.AsyncByteStream):
    """A response's body. Closing it frees the connection."""

    def __init__(
        self, body: httpx.AsyncByteStream, pool: _TransportPool, route: Hashable, transport: httpx.AsyncBaseTransport
    ) -> None:
        self._body, self._pool, self._route, self._transport = body, pool, route, transport

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._body.__aiter__()

    async def aclose(self) -> None:
        try:
            await self._body.aclose()
        finally:
            self._pool.give_back(self._route, self._transport)


class _TransportPool:
    """The idle connections of one event loop. They cannot be used from another."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._idle: defaultdict[Hashable, deque[tuple[float, httpx.AsyncBaseTransport]]] = defaultdict(deque)
        self._loop = loop
        self._timer: asyncio.TimerHandle | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._lifetime = self._close_with(loop)

    @staticmethod
    async def of_running_loop() -> _TransportPool:
        loop = asyncio.get_running_loop()
        if loop not in _pools:
            for closed in [other for other in list(_pools) if other.is_closed()]:
                _pools.pop(closed, None)
            _pools[loop] = _TransportPool(loop)
            await anext(_pools[loop]._lifetime)
        return _pools[loop]

    def take(self, route: Hashable) -> httpx.AsyncBaseTransport | None:
        idle = self._idle.get(route)
        return idle.pop()[1] if idle else None

    def give_back(self, route: Hashable, transport: httpx.AsyncBaseTransport) -> None:
        self._idle[route].append((time.monotonic(), transport))
        self._timer = self._timer or self._loop.call_later(_IDLE_SECONDS, self._sweep)

    def _sweep(self) -> None:
        for transport in self._remove_idle_since(time.monotonic() - _IDLE_SECONDS):
            if isinstance(transport, Connection):
                transport.close()
            else:
                self._closing.add(task := self._loop.create_task(transport.aclose()))
                task.add_done_callback(self._closing.discard)
        self._timer = self._loop.call_later(_IDLE_SECONDS / 4, self._sweep) if self._idle else None

    def _remove_idle_since(self, moment: float) -> Iterator[httpx.AsyncBaseTransport]:
        for route, idle in list(self._idle.items()):
            while idle and idle[0][0] <= moment:
                yield idle.popleft()[1]
            if not idle:
                del self._idle[route]

    async def _close_with(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
        # A loop that shuts down closes its suspended generators. It has no other shutdown hook.
        try:
            yield
        finally:
            _pools.pop(loop, None)
            for transport in list(self._remove_idle_since(float("inf"))):
                await transport.aclose()


_pools: dict[asyncio.AbstractEventLoop, _TransportPool] = {}
