"""Our connections as a transport for httpx's clients."""

from __future__ import annotations

import ssl
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import contextmanager
from typing import cast

import httpx

from . import connection
from .environment import default_tls, proxy_for
from .messages import URL, HTTPRequest, TransportError
from .pool import IDLE_SECONDS, Pool

_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=IDLE_SECONDS)


class LeasingTransport(httpx.AsyncBaseTransport):
    """The connections of every model. Give it to an ``httpx.AsyncClient`` of your own to keep their speed.

    It works on any event loop, and closes its connections with the loop. By default it trusts what httpx trusts, and
    follows ``HTTPS_PROXY``, ``HTTP_PROXY``, ``ALL_PROXY`` and ``NO_PROXY``.
    """

    _uses_httpx = False

    def __init__(self, *, verify: ssl.SSLContext | None = None, proxy: str | None = None) -> None:
        self._verify, self._proxy = verify, proxy
        self._proxies: dict[Hashable, str | None] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Sends the request on a connection that is its own until the response is closed."""
        given = request.url
        url = URL(given.scheme, given.raw_host.decode(), given.port, given.raw_path.decode())
        origin = url[:3]
        if origin not in self._proxies:
            self._proxies[origin] = self._proxy or proxy_for(url)
        if self._proxies[origin] or self._uses_httpx:
            return await self._on_httpx_connection(request, origin)
        return await self._on_own_connection(request, url)

    async def aclose(self) -> None:
        """Does nothing, since idle connections are shared, and close with their event loop."""

    async def _on_own_connection(self, request: httpx.Request, url: URL) -> httpx.Response:
        timeouts = request.extensions.get("timeout", {})
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in request.headers.raw]
        body = await request.aread()
        with _raising_as_httpx():
            exchange = await connection.send(
                HTTPRequest(request.method, url, headers, body, timeouts.get("connect"), timeouts.get("read")),
                self._verify,
            )
        head = exchange.connection.response
        return httpx.Response(
            head.status,
            headers=[(name.encode("latin-1"), value.encode("latin-1")) for name, value in head.headers],
            stream=_OwnBody(exchange),
            extensions={"http_version": head.version, "reason_phrase": head.reason},
        )

    async def _on_httpx_connection(self, request: httpx.Request, origin: Hashable) -> httpx.Response:
        """Each of httpx's transports holds one connection, and is leased whole."""
        proxy = self._proxies[origin]
        route, pool = (origin, proxy, self._verify), await Pool.of_running_loop()
        transport: httpx.AsyncHTTPTransport | None = pool.take(route)
        if transport is None:
            tls = request.url.scheme == "https" and (self._verify or default_tls())
            transport = httpx.AsyncHTTPTransport(verify=tls, limits=_ONE_CONNECTION, proxy=proxy)
        try:
            response = await transport.handle_async_request(request)
        except BaseException:
            await transport.aclose()
            raise
        response.stream = _LeasedBody(cast(httpx.AsyncByteStream, response.stream), pool, route, transport)
        return response


class HttpxTransport(LeasingTransport):
    """Leases httpx's own transports, for libraries that patch those. Unlike one of them, it works on any loop."""

    _uses_httpx = True


@contextmanager
def _raising_as_httpx() -> Iterator[None]:
    try:
        yield
    except TransportError as error:
        raise getattr(httpx, error.kind)(str(error)) from error.__cause__


class _OwnBody(httpx.AsyncByteStream):
    def __init__(self, exchange: connection.Exchange) -> None:
        self.exchange = exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _raising_as_httpx():
            async for chunk in self.exchange:
                yield chunk

    async def aclose(self) -> None:
        await self.exchange.aclose()


class _LeasedBody(httpx.AsyncByteStream):
    """Closing it frees the transport."""

    def __init__(
        self, body: httpx.AsyncByteStream, pool: Pool, route: Hashable, transport: httpx.AsyncBaseTransport
    ) -> None:
        self._body, self._pool, self._route, self._transport = body, pool, route, transport

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._body.__aiter__()

    async def aclose(self) -> None:
        try:
            await self._body.aclose()
        finally:
            self._pool.give_back(self._route, self._transport)
