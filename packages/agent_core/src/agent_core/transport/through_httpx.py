"""Sends a model's request through httpx: for a user's client, a proxy, or a library that patches httpx."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import cast

import httpx

from ..errors import ConfigurationError
from .environment import proxy_for
from .leasing import HttpxTransport
from .messages import URL, HTTPRequest, HTTPResponse, TransportError


class HttpxSender:
    def __init__(self, client: httpx.AsyncClient | None) -> None:
        self._given = client
        self._transport = HttpxTransport()

    async def send(self, request: HTTPRequest, *, patchable: bool) -> HTTPResponse:
        timeout = httpx.Timeout(request.read_timeout, connect=request.connect_timeout)
        method, url, headers = request.method, str(request.url), list(request.headers)
        if self._given:
            built = self._given.build_request(method, url, headers=headers, content=request.body, timeout=timeout)
            with _raising_as_ours(), _explaining_a_closed_loop():
                return _Response(await self._given.send(built, stream=True, follow_redirects=False))
        built = httpx.Request(
            method, url, headers=headers, content=request.body, extensions={"timeout": timeout.as_dict()}
        )
        with _explaining_the_proxy(request.url), _raising_as_ours():
            if patchable:
                return _Response(await self._own_client.send(built, stream=True))
            return _Response(await self._transport.handle_async_request(built))

    @cached_property
    def _own_client(self) -> httpx.AsyncClient:
        """Some libraries patch the client and not the transport."""
        return httpx.AsyncClient(transport=self._transport)


class _Response:
    def __init__(self, response: httpx.Response) -> None:
        self._response, self.status = response, response.status_code
        headers = dict(response.headers.items())
        if response.is_stream_consumed:  # A client's own hook has read it, and so decoded it.
            headers.pop("content-encoding", None)
        self.headers: Mapping[str, str] = headers

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._response.is_stream_consumed:
            yield self._response.content
            return
        with _raising_as_ours():
            async for chunk in cast(httpx.AsyncByteStream, self._response.stream):
                yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()


@contextmanager
def _raising_as_ours() -> Iterator[None]:
    try:
        yield
    except httpx.RequestError as error:
        kind = type(error).__name__
        raise TransportError(str(error) or kind, kind) from None


@contextmanager
def _explaining_a_closed_loop() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "Event loop is closed" not in str(error):
            raise
        raise ConfigurationError(
            "The http_client holds connections of an event loop that has ended. Use it on one loop, or give it "
            "transport=LeasingTransport(), which works on any."
        ) from None


@contextmanager
def _explaining_the_proxy(url: URL) -> Iterator[None]:
    try:
        yield
    except ImportError as error:  # A SOCKS proxy needs an extra of httpx's, which the error names.
        raise ConfigurationError(f"The proxy that the environment names cannot be used. {error}") from None
    except TransportError as error:
        if proxy := proxy_for(url):
            address = httpx.URL(proxy).netloc.decode()  # Without its login.
            raise TransportError(f"through the proxy {address}: {error}", error.kind) from None
        raise
