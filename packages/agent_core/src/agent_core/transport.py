"""The httpx transport behind every model: httpx's own connections, each leased whole to one request at a time.

httpx's pool looks at every connection for every request, so its cost is quadratic under load, and it works on only one
event loop. Here each of httpx's transports holds one connection, and the idle ones wait in a free list for each loop.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
import socket
import ssl
import sys
import time
import urllib.request
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, AsyncIterator, Hashable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, cast

import httpx
from httpx._utils import URLPattern, get_environment_proxies  # httpx applies these only to transports that it makes.

from .errors import ConfigurationError, OptionTypeError

__all__ = ["LeasingTransport", "default_tls"]

_IDLE_SECONDS = 30.0
_OPENED_AT_ONCE = 4
_LIMITS = httpx.Limits(max_keepalive_connections=1, keepalive_expiry=_IDLE_SECONDS)
# A reply may take minutes, and routers drop a connection that is silent for so long. macOS has its own name for IDLE.
_PROBES = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}
_KEEP_ALIVE = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *((socket.IPPROTO_TCP, getattr(socket, name), value) for name, value in _PROBES.items() if hasattr(socket, name)),
]


class LeasingTransport(httpx.AsyncBaseTransport):
    """The connections of every model. Give it to an ``httpx.AsyncClient`` of your own that carries many runs at once.

    It works on any event loop, and closes its connections with the loop. By default it trusts the system's
    certificates, and follows ``HTTPS_PROXY``, ``HTTP_PROXY``, ``ALL_PROXY`` and ``NO_PROXY``.
    """

    def __init__(self, *, verify: ssl.SSLContext | None = None, proxy: str | None = None) -> None:
        if not isinstance(verify, ssl.SSLContext | None) or not isinstance(proxy, str | None):
            raise OptionTypeError("LeasingTransport takes an ssl.SSLContext as verify, and a URL in a str as proxy.")
        self._verify, self._proxy = verify, proxy
        self._proxies: dict[Hashable, str | None] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Sends the request on a connection that is its own until the response is closed."""
        url = request.url
        origin = (url.scheme, url.raw_host, url.port)
        if origin not in self._proxies:
            self._proxies[origin] = self._proxy or _proxy_for(url)
        proxy = self._proxies[origin]
        route, idle = (origin, proxy, self._verify), await _FreeList.of_running_loop()
        transport = await idle.take(route) or self._new_transport(url, proxy)
        if proxy:
            request.extensions.setdefault("trace", _keep_proxy_alive)
        try:
            response = await transport.handle_async_request(request)
        except BaseException as error:
            await transport.aclose()
            if proxy and isinstance(error, httpx.TransportError):
                error.args = (f"through the proxy {httpx.URL(proxy).netloc.decode()}: {error}",)  # Without its login.
            raise
        response.stream = _LeasedBody(cast(httpx.AsyncByteStream, response.stream), idle, route, transport)
        return response

    async def aclose(self) -> None:
        """Does nothing, since idle connections are shared, and close with their event loop."""

    def _new_transport(self, url: httpx.URL, proxy: str | None) -> httpx.AsyncHTTPTransport:
        tls = (self._verify or default_tls()) if url.scheme == "https" else _trusting_nobody()
        try:
            through = proxy and httpx.Proxy(proxy, ssl_context=default_tls() if proxy.startswith("https:") else None)
            return httpx.AsyncHTTPTransport(tls, limits=_LIMITS, proxy=through or None, socket_options=_KEEP_ALIVE)
        except ImportError as error:  # SOCKS needs an extra of httpx's, which the error names.
            raise ConfigurationError(f"The proxy cannot be used. {error}") from None
        except (ValueError, httpx.InvalidURL):  # Unquoted, because it may hold a login.
            raise ConfigurationError("The proxy's address is not a valid http, https or socks5 URL.") from None


def _proxy_for(url: httpx.URL) -> str | None:
    """By httpx's rules. The standard library's add the exceptions in the system's settings."""
    rules = {}
    for pattern, proxy in get_environment_proxies().items():
        with suppress(httpx.InvalidURL):  # Such as a range of IPv6 addresses in NO_PROXY.
            rules[URLPattern(pattern)] = proxy
    proxy = next((rules[pattern] for pattern in sorted(rules) if pattern.matches(url)), None)
    return proxy if proxy and not urllib.request.proxy_bypass(url.netloc.decode()) else None


async def _keep_proxy_alive(event: str, details: dict[str, Any]) -> None:
    """httpcore does not apply ``socket_options`` to its connection to a proxy."""
    if event.endswith("connect_tcp.complete"):
        for option in _KEEP_ALIVE:
            details["return_value"].get_extra_info("socket").setsockopt(*option)


def default_tls() -> ssl.SSLContext:
    """Trusts the system's certificates, or those that ``SSL_CERT_FILE`` or ``SSL_CERT_DIR`` names."""
    file = os.environ.get("SSL_CERT_FILE")
    try:
        return _trusting(file, os.environ.get("SSL_CERT_DIR"))
    except OSError as error:
        raise httpx.ConnectError(f"SSL_CERT_FILE, {file}, cannot be read: {error}") from None


@cache  # Loading the certificates takes 50 ms.
def _trusting(file: str | None, folder: str | None) -> ssl.SSLContext:
    if file or folder:
        return httpx.create_ssl_context()
    if sys.platform == "darwin" or sys.platform == "win32":
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context = ssl.create_default_context()
    if not context.cert_store_stats()["x509_ca"]:  # A slim container has no certificates of its own.
        import certifi

        context.load_verify_locations(certifi.where())
    return context


@cache
def _trusting_nobody() -> ssl.SSLContext:
    """httpx wants a context even for plain HTTP. This one costs nothing to load."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class _LeasedBody(httpx.AsyncByteStream):
    """Closing it ends the lease."""

    def __init__(
        self, body: httpx.AsyncByteStream, idle: _FreeList, route: Hashable, transport: httpx.AsyncHTTPTransport
    ) -> None:
        self._body, self._idle, self._route, self._transport = body, idle, route, transport

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._body.__aiter__()

    async def aclose(self) -> None:
        try:
            await self._body.aclose()
        finally:
            self._idle.give_back(self._route, self._transport)


class _FreeList:
    """The idle transports of one event loop, by where they lead. Each is closed when it has been idle too long."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._idle: defaultdict[Hashable, deque[tuple[float, httpx.AsyncHTTPTransport]]] = defaultdict(deque)
        self._loop = loop
        self._openings = asyncio.Semaphore(_OPENED_AT_ONCE)
        self._timer: asyncio.TimerHandle | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._lifetime = self._close_with_the_loop()

    @staticmethod
    async def of_running_loop() -> _FreeList:
        loop = asyncio.get_running_loop()
        if loop not in _free_lists:
            for closed in [other for other in list(_free_lists) if other.is_closed()]:
                _free_lists.pop(closed, None)
            _free_lists[loop] = _FreeList(loop)
            await anext(_free_lists[loop]._lifetime)
        return _free_lists[loop]

    async def take(self, route: Hashable) -> httpx.AsyncHTTPTransport | None:
        """None if the request is to open a connection now.

        A burst opens a few in each turn of the loop. In lockstep, no request would leave until all had connected.
        """
        if not self._idle.get(route):
            await self._openings.acquire()
            self._loop.call_soon(self._openings.release)
        idle = self._idle.get(route)
        return idle.pop()[1] if idle else None

    def give_back(self, route: Hashable, transport: httpx.AsyncHTTPTransport) -> None:
        self._idle[route].append((time.monotonic(), transport))
        if not self._timer:  # In an empty context, or it would keep the variables of a run that has ended.
            self._timer = self._loop.call_later(_IDLE_SECONDS, self._sweep, context=contextvars.Context())

    def _sweep(self) -> None:
        for transport in self._remove_idle_since(time.monotonic() - _IDLE_SECONDS):
            task = self._loop.create_task(transport.aclose())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)
        self._timer = self._loop.call_later(_IDLE_SECONDS / 4, self._sweep) if self._idle else None

    def _remove_idle_since(self, moment: float) -> Iterator[httpx.AsyncHTTPTransport]:
        for route, idle in list(self._idle.items()):
            while idle and idle[0][0] <= moment:
                yield idle.popleft()[1]
            if not idle:
                del self._idle[route]

    async def _close_with_the_loop(self) -> AsyncGenerator[None, None]:
        # A loop that shuts down closes its suspended generators. It has no other shutdown hook.
        try:
            yield
        finally:
            _free_lists.pop(self._loop, None)
            for transport in list(self._remove_idle_since(float("inf"))):
                await transport.aclose()


_free_lists: dict[asyncio.AbstractEventLoop, _FreeList] = {}
