"""Chooses what carries a model's requests: the user's client, our transport or httpx's own."""

from __future__ import annotations

from collections.abc import Awaitable
from functools import cached_property
from os import environ

import httpx

from ..errors import ConfigurationError
from .leasing import HttpxTransport, LeasingTransport

_VARIABLE = "AGENT_HTTP_TRANSPORT"


class Sender:
    def __init__(self, client: httpx.AsyncClient | None, transport: str | None) -> None:
        self._client = client
        self._chosen = transport and _checked(transport, "http_transport")
        self._leasing = LeasingTransport()

    def send(self, request: httpx.Request) -> Awaitable[httpx.Response]:
        """The response's body is still to be read."""
        if self._client:
            return self._client.send(request, stream=True)
        # The variable is read each time, because tests set it after the application has made its models.
        if (self._chosen or _checked(environ.get(_VARIABLE) or "leasing", _VARIABLE)) == "httpx":
            return self._httpx_client.send(request, stream=True)
        return self._leasing.handle_async_request(request)

    @cached_property
    def _httpx_client(self) -> httpx.AsyncClient:
        """Some libraries patch the client and not the transport."""
        return httpx.AsyncClient(transport=HttpxTransport())


def _checked(transport: str, setting: str) -> str:
    name = str(transport).strip().lower()
    if name not in ("leasing", "httpx"):
        raise ConfigurationError(f'{setting} must be "leasing" or "httpx", not {transport!r}.')
    return name
