"""Chooses what carries a model's requests: the user's client, our connections or httpx's."""

from __future__ import annotations

from collections.abc import Awaitable
from functools import cached_property
from os import environ
from typing import TYPE_CHECKING

from ..errors import ConfigurationError
from . import connection
from .environment import proxy_for
from .messages import HTTPRequest, HTTPResponse

if TYPE_CHECKING:
    import httpx

    from .through_httpx import HttpxSender

_VARIABLE = "AGENT_HTTP_TRANSPORT"


class Sender:
    def __init__(self, client: httpx.AsyncClient | None, transport: str | None) -> None:
        self._client = client and _checked_client(client)
        self._chosen = transport and _checked(transport, "http_transport")
        self._is_proxied: dict[str, bool] = {}

    def send(self, request: HTTPRequest) -> Awaitable[HTTPResponse]:
        """The response's body is still to be read."""
        if self._client:
            return self._httpx.send(request, patchable=True)
        # The variable is read each time, because tests set it after the application has made its models.
        patchable = (self._chosen or _checked(environ.get(_VARIABLE) or "leasing", _VARIABLE)) == "httpx"
        url = request.url
        if url.host not in self._is_proxied:
            self._is_proxied[url.host] = proxy_for(url) is not None
        if patchable or self._is_proxied[url.host]:
            return self._httpx.send(request, patchable=patchable)
        return connection.send(request)

    @cached_property
    def _httpx(self) -> HttpxSender:
        from .through_httpx import HttpxSender

        return HttpxSender(self._client)


def _checked_client(client: httpx.AsyncClient) -> httpx.AsyncClient:
    import httpx

    kind = type(client)
    if isinstance(client, httpx.Client) or kind.__module__.startswith("httpx2"):
        raise ConfigurationError(f"http_client must be an httpx.AsyncClient, not {kind.__module__}.{kind.__name__}.")
    return client


def _checked(transport: str, setting: str) -> str:
    name = str(transport).strip().lower()
    if name not in ("leasing", "httpx"):
        raise ConfigurationError(f'{setting} must be "leasing" or "httpx", not {transport!r}.')
    return name
