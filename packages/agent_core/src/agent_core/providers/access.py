"""Where a model's requests go, and what authorizes them."""

from __future__ import annotations

import asyncio
import base64
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias, TypeVar
from urllib.parse import parse_qsl, urlencode

from .._internal.bridge import in_thread
from .._internal.callbacks import MaybeAwaitable, resolve
from .._internal.jsonio import JSONObject
from ..errors import ConfigurationError, ProviderError
from ..transport.messages import URL
from . import address, wire
from .endpoints import Endpoint

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
KeyFunction: TypeAlias = Callable[[], MaybeAwaitable[str]]

_WHOLE_LIST = {"anthropic": {"limit": "1000"}, "gemini": {"pageSize": "1000"}}


class HTTPOptions(Protocol):
    """What a ``Model`` says about reaching its server."""

    @property
    def base_url(self) -> str | None: ...
    @property
    def api_key(self) -> str | KeyFunction | None: ...
    @property
    def headers(self) -> Mapping[str, str]: ...
    @property
    def timeout(self) -> float: ...
    @property
    def http_client(self) -> httpx.AsyncClient | None: ...
    @property
    def http_transport(self) -> str | None: ...


class Key(NamedTuple):
    value: str
    is_token: bool = False
    """A token goes in the Authorization header, wherever the endpoint wants its keys."""


class Authorized(NamedTuple):
    """One attempt's address and credentials, with the secrets that no error may show."""

    url: URL
    headers: dict[str, str]
    secrets: tuple[str, ...]


class Access:
    """Reaches a model with an API key. A cloud subclasses it to bring its own addresses and credentials."""

    def __init__(self, name: str, model: str, endpoint: Endpoint, options: HTTPOptions) -> None:
        self.name, self.model, self.endpoint, self.options = name, model, endpoint, options
        self.wire = wire.load(endpoint.format)
        self.base, self._login = address.base_url(name, endpoint, options.base_url)
        self.hosted = address.vendor_at(self.base) is not None or name == "azure" or endpoint.cloud is not None
        self.extra_body: JSONObject = {}
        """What this host wants changed in the format's body."""
        self._urls = {stream: self.url(*self.wire.path(model, stream)) for stream in (False, True)}
        self._fixed: dict[bool, Authorized] = {}
        self._is_trusted = False

    @property
    def is_trusted(self) -> bool:
        """Whether credentials that were found in the environment, and not given, may be sent to this address."""
        self._is_trusted = self._is_trusted or address.may_have_credentials(self.name, self.endpoint, self.base)
        return self._is_trusted

    async def authorize(self, stream: bool, body: bytes) -> Authorized:
        """Asked on each attempt, since credentials expire and the environment changes."""
        if stream in self._fixed:
            return self._fixed[stream]
        authorized = self.with_key(self._urls[stream], await self.key())
        if authorized.headers and isinstance(self.options.api_key, str) and self.options.api_key:
            self._fixed[stream] = authorized
        if authorized.headers or not self.hosted:
            return authorized
        return await self.without_key(authorized.url, body)

    async def listings(self) -> list[Authorized]:
        """Where a GET gives the models that are on offer."""
        return [self.with_key(self.url("/models", _WHOLE_LIST.get(self.endpoint.format, {})), await self.key())]

    async def without_key(self, url: URL, body: bytes) -> Authorized:
        if not self.options.headers and not self.options.http_client:
            raise ConfigurationError(f"{self.name}:{self.model} needs an API key. {self.key_advice()}")
        return Authorized(url, {}, ())

    def with_key(self, url: URL, key: Key | None) -> Authorized:
        headers = {}
        if key and (key.is_token or self.endpoint.key_header == "authorization"):
            headers["authorization"] = f"Bearer {key.value}"
        elif key:
            headers[self.endpoint.key_header] = key.value
        secrets = [key.value] if key else []
        if self._login:
            encoded = base64.b64encode(self._login.encode()).decode()
            headers["authorization"] = f"Basic {encoded}"
            secrets += [encoded, self._login.partition(":")[2]]
        return Authorized(url, headers, tuple(secrets))

    async def key(self) -> Key | None:
        function = self.options.api_key
        if not callable(function):
            return self.fixed_key()
        value = await self.ask("the api_key function", function)
        if not isinstance(value, str) or not value.strip():
            kind = "a blank string" if isinstance(value, str) else type(value).__name__
            raise ConfigurationError(f"The api_key function returned {kind}. It must return the key as a string.")
        return Key(_checked(value, "The api_key function's result"), self.endpoint.takes_tokens)

    async def ask(self, what: str, function: Callable[[], MaybeAwaitable[T]]) -> T:
        """Runs a source of credentials off the event loop, since most of them block."""
        try:
            async with asyncio.timeout(self.options.timeout):
                return await resolve(await in_thread(function))
        except ConfigurationError:
            raise
        except Exception as error:
            # Its text may hold a secret, and ours goes to logs and spans.
            text = f"{self.name}:{self.model}: {what} failed with {type(error).__name__}. Check that you are logged in."
            raise ProviderError(text, code="credentials", retryable=True) from error

    def fixed_key(self) -> Key | None:
        """The key that was given as a string, or else the environment's."""
        given = self.options.api_key
        if given:
            if isinstance(given, str) and given.strip():
                return Key(_checked(given, "api_key"))
            return None
        for variable in self.endpoint.key_variables:
            if os.environ.get(variable, "").strip() and self.is_trusted:
                return Key(_checked(os.environ[variable], variable), variable.endswith("_AUTH_TOKEN"))
        return None

    def key_advice(self) -> str:
        if self.is_trusted:
            return self.login_advice()
        variable, keys = self.endpoint.base_url_variable, " or ".join(self.endpoint.key_variables)
        reason = f"What the environment holds{f', such as {keys},' if keys else ''} is not sent to {self.base.netloc}."
        if variable:
            return f"{reason} Name that address in {variable}, or pass api_key to Model."
        return f"{reason} Pass api_key to Model."

    def login_advice(self) -> str:
        return f"Set {' or '.join(self.endpoint.key_variables) or 'a key'}, or pass api_key to Model."

    def url(self, path: str, query: dict[str, str]) -> URL:
        url = self.base._replace(path=self.base.path + address.escaped_path(path))
        if query:
            return url._replace(query=urlencode(dict(parse_qsl(url.query, keep_blank_values=True)) | query))
        return url


def first_variable(*names: str) -> str | None:
    """The first of these environment variables that is not blank."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def _checked(key: str, source: str) -> str:
    key = key.strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigurationError(f"{source} holds a character that no API key has. Copy it again.")
    return key
