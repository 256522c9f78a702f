"""Sends a model's request through httpx: for a user's client, a proxy, or a library that patches httpx."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import cast

import httpx

from .leasing import HttpxTransport
from .messages import HTTPRequest, HTTPResponse, TransportError


class HttpxSender:
    def __init__(self, client: httpx.AsyncClient | None) -> None:
        self._given = client
        self._transport = HttpxTransport()

    async def send(self, request: HTTPRequest, *, patchable: bool) -> HTTPResponse:
        timeout = httpx.Timeout(request.read_timeout, connect=request.connect_timeout)
        method, url, headers = request.method, str(request.url), list(request.headers)
        with _raising_as_ours():
            if self._given:
                built = self._given.build_request(method, url, headers=headers, content=request.body, timeout=timeout)
                return _Response(await self._given.send(built, stream=True))
            extensions = {"timeout": timeout.as_dict()}
            built = httpx.Request(method, url, headers=headers, content=request.body, extensions=extensions)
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
