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
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from os import environ

import httpx

_IDLE_SECONDS = 30.0
_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=_IDLE_SECONDS)

Route = tuple[str, bytes, str | None]


def route_for(url: httpx.URL) -> Route:
    """The origin and its proxy. httpx reads the proxy variables only when it makes the transports itself."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc.decode()):
        return url.scheme, url.netloc, None
    return url.scheme, url.netloc, proxy if "://" in proxy else f"http://{proxy}"


@asynccontextmanager
async def send(request: httpx.Request, route: Route, client: httpx.AsyncClient | None) -> AsyncIterator[httpx.Response]:
    """The response with its body still unread."""
    if client is not None:
        response = await client.send(request, stream=True)
        try:
            yield response
        finally:
            await response.aclose()
        return
    pool = await _Pool.of_running_loop()
    transport = await pool.take(route)
    try:
        response = await transport.handle_async_request(request)
        response.request = request
        try:
            yield response
        finally:
            await response.aclose()
    except BaseException:
        await transport.aclose()
        raise
    pool.give_back(route, transport)


class _Pool:
    """The idle connections of one event loop. They cannot be used from another."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._idle: defaultdict[Route, deque[tuple[float, httpx.AsyncHTTPTransport]]] = defaultdict(deque)
        self._next_sweep = 0.0
        self._lifetime = self._close_with(loop)

    @staticmethod
    async def of_running_loop() -> _Pool:
        loop = asyncio.get_running_loop()
        if loop not in _pools:
            for closed in [other for other in list(_pools) if other.is_closed()]:
                _pools.pop(closed, None)
            _pools[loop] = _Pool(loop)
            await anext(_pools[loop]._lifetime)
        return _pools[loop]

    async def take(self, route: Route) -> httpx.AsyncHTTPTransport:
        if (now := time.monotonic()) > self._next_sweep:
            self._next_sweep = now + 1
            await self._close_idle_since(now - _IDLE_SECONDS)
        if idle := self._idle.get(route):
            return idle.pop()[1]
        scheme, _, proxy = route
        context = _tls(scheme, environ.get("SSL_CERT_FILE"), environ.get("SSL_CERT_DIR"))
        return httpx.AsyncHTTPTransport(verify=context, limits=_ONE_CONNECTION, proxy=proxy)

    def give_back(self, route: Route, transport: httpx.AsyncHTTPTransport) -> None:
        self._idle[route].append((time.monotonic(), transport))

    async def _close_idle_since(self, moment: float) -> None:
        for route, idle in list(self._idle.items()):
            while idle and idle[0][0] <= moment:
                await idle.popleft()[1].aclose()
            if not self._idle.get(route):
                self._idle.pop(route, None)

    async def _close_with(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
        # A loop that shuts down closes its suspended generators. It has no other shutdown hook.
        try:
            yield
        finally:
            _pools.pop(loop, None)
            await self._close_idle_since(float("inf"))


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


@cache
def _tls(scheme: str, *_trust_settings: str | None) -> ssl.SSLContext:
    """Loading the certificates takes 50 ms, so it is done once, and for plain HTTP not at all."""
    return httpx.create_ssl_context() if scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
