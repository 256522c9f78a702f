"""Where a model's requests go, and what authorizes them.

Credentials that were given to the ``Model`` go to its address, whatever that is. Those that are found in the
environment go only to the vendor's address, or to the one that the environment names. No URL that is sent has a login.
"""

from __future__ import annotations

import asyncio
import base64
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeAlias, TypeVar
from urllib.parse import quote

import httpx
from attrs import frozen
from httpx import URL

from ..._internal.bridge import MaybeAwaitable, in_thread, resolve
from ..._internal.jsonio import JSONObject
from ...errors import ConfigurationError, ProviderError
from .. import wire
from ..endpoints import ENDPOINTS, Endpoint

T = TypeVar("T")
KeyFunction: TypeAlias = Callable[[], MaybeAwaitable[str]]

_WHOLE_LIST = {"anthropic": {"limit": "1000"}, "gemini": {"pageSize": "1000"}}
_VERSIONED = re.compile(r"/v\d+\w*$")
_OLLAMA_PORT = 11434
_VENDORS = {e.base_url.split("/")[2]: e for e in reversed(ENDPOINTS.values()) if e.key_required and e.base_url}


@frozen(repr=False)
class HTTPOptions:
    """What a ``Model`` says about reaching its server."""

    base_url: str | None
    api_key: str | KeyFunction | None
    headers: Mapping[str, str]
    timeout: float
    http_client: httpx.AsyncClient | None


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
        self.base, self._login = base_url(name, endpoint, options.base_url)
        self.vendor = _VENDORS.get(self.base.host)
        """The hosted endpoint at this address, so that its quirks also apply under ``openai-chat``."""
        self.hosted = self.vendor is not None or name == "azure" or endpoint.cloud is not None
        self.extra_body: JSONObject = {}
        """What this host wants changed in the format's body."""
        self._urls = {stream: self.url(*self.wire.path(model, stream)) for stream in (False, True)}
        self._fixed: dict[bool, Authorized] = {}
        self._is_trusted = False

    @property
    def is_trusted(self) -> bool:
        """Whether credentials that were found in the environment, and not given, may be sent to this address."""
        self._is_trusted = self._is_trusted or _may_have_credentials(self.name, self.endpoint, self.base)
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

    def headers(self) -> Mapping[str, str]:
        """Those that the environment holds for the vendor's SDK, and over them the model's own."""
        found = {}
        for name, variable in self.endpoint.header_variables:
            if value := os.environ.get(variable, "").strip():
                found[name] = value
        for line in os.environ.get(self.endpoint.headers_variable or "", "").splitlines():
            name, colon, value = line.partition(":")
            if colon and name.strip():
                found[name.strip().lower()] = value.strip()
        if not found or not self.is_trusted:
            return self.options.headers
        for name, value in found.items():
            if not (f"{name}{value}".isascii() and f"{name}{value}".isprintable()):
                raise ConfigurationError(f"The environment's header {name!r} is not valid in HTTP.")
        return {**found, **self.options.headers}

    async def listings(self) -> list[Authorized]:
        """Where a GET gives the models that are on offer."""
        return [self.with_key(self.url("/models", _WHOLE_LIST.get(self.endpoint.format, {})), await self.key())]

    async def without_key(self, url: URL, body: bytes) -> Authorized:
        if not self.headers() and not self.options.http_client:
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

    def key_digest(self) -> int:
        """Tells one user's credentials from another's, without holding them."""
        keys = [self.options.api_key] if self.options.api_key else map(os.environ.get, self.endpoint.key_variables)
        return hash((*keys, self._login, *self.options.headers.items()))

    def key_advice(self) -> str:
        if self.is_trusted:
            return self.login_advice()
        variable, keys = self.endpoint.base_url_variable, " or ".join(self.endpoint.key_variables)
        what = f"What the environment holds, such as {keys}," if keys else "What the environment holds"
        reason = f"{what} is not sent to {self.base.netloc.decode()}."
        if variable:
            return f"{reason} Name that address in {variable}, or pass api_key to Model."
        return f"{reason} Pass api_key to Model."

    def login_advice(self) -> str:
        return f"Set {' or '.join(self.endpoint.key_variables) or 'a key'}, or pass api_key to Model."

    def url(self, path: str, query: dict[str, str]) -> URL:
        url = self.base.copy_with(path=path_of(self.base) + quote(path, "!$%&'()*+,/:;=@"))
        return url.copy_merge_params(query) if query else url


def base_url(name: str, endpoint: Endpoint, given: str | None) -> tuple[URL, str | None]:
    """The address that paths are added to, and the "user:password" that was written in it."""
    text = (given or os.environ.get(endpoint.base_url_variable or "") or endpoint.base_url or "").strip()
    if not text:
        advice = "Pass base_url to its Model or its Endpoint"
        if endpoint.base_url_variable:
            advice = f"Set {endpoint.base_url_variable}, or pass base_url"
        raise ConfigurationError(f"{name} needs an address. {advice}.")
    is_bare_host = name == "ollama" and "://" not in text  # As OLLAMA_HOST may be.
    try:
        url = URL(f"http://{text}" if is_bare_host else text)
        if url.host and not 0 <= (url.port or 0) < 2**16:
            raise ValueError
    except (httpx.InvalidURL, ValueError):  # Unquoted, because a password with a slash in it is taken for the port.
        raise ConfigurationError(f"The base URL of {name} is not valid. Check its host and its port.") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigurationError(f"The base URL of {name} must start with http:// or https://.")
    if is_bare_host and not re.search(r":\d+(/|$)", text):
        url = url.copy_with(port=_OLLAMA_PORT)
    login, path = f"{url.username}:{url.password}" if url.userinfo else None, path_of(url)
    path = path if _VERSIONED.search(path) else path + endpoint.path_prefix
    return url.copy_with(userinfo=b"", path=path, fragment=None), login


def path_of(url: URL) -> str:
    """As it is written, with its escapes, and with no slash at its end."""
    return url.raw_path.decode().partition("?")[0].rstrip("/")


def _may_have_credentials(name: str, endpoint: Endpoint, url: URL) -> bool:
    if url.scheme == "https" and re.fullmatch(endpoint.other_hosts or "", url.host):
        return True
    for text in (endpoint.base_url, os.environ.get(endpoint.base_url_variable or "")):
        with suppress(ConfigurationError):
            if text and _origin(base_url(name, endpoint, text)[0]) == _origin(url):
                return True
    return False


def _origin(url: URL) -> tuple[str, str, int | None]:
    return url.scheme, "127.0.0.1" if url.host == "localhost" else url.host, url.port


def first_variable(*names: str) -> str | None:
    """The first of these environment variables that is not blank."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def _checked(key: str, source: str) -> str:
    key = key.strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigurationError(f"{source} holds a character that no API key has. Copy it again.")
    return key
