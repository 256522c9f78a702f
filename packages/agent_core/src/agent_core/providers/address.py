"""Works out an endpoint's URL from the model's options and the environment."""

from __future__ import annotations

import os
import posixpath
import re
from contextlib import suppress
from urllib.parse import quote, unquote, urlsplit

from ..errors import ConfigurationError
from ..transport.messages import DEFAULT_PORTS, URL
from .endpoints import ENDPOINTS, Endpoint

_VERSIONED = re.compile(r"/v\d+\w*$")
_OLLAMA_PORT = 11434
# What browsers leave unescaped.
_PATH_CHARACTERS = "!$%&'()*+,/:;=@[\\]^|"
_QUERY_CHARACTERS = _PATH_CHARACTERS + "?`{}"


def base_url(name: str, endpoint: Endpoint, given: str | None) -> tuple[URL, str | None]:
    """The address, and the "user:password" that was written in it."""
    text = (given or os.environ.get(endpoint.base_url_variable or "") or endpoint.base_url or "").strip()
    if not text:
        advice = "Pass base_url to its Model or its Endpoint"
        if endpoint.base_url_variable:
            advice = f"Set {endpoint.base_url_variable}, or pass base_url"
        raise ConfigurationError(f"{name} needs an address. {advice}.")
    is_bare_host = name == "ollama" and "://" not in text  # As OLLAMA_HOST may be.
    try:
        url, login = _parse(f"http://{text}" if is_bare_host else text)
    except ValueError:  # Unquoted, because a password with a slash in it is taken for the port.
        raise ConfigurationError(f"The base URL of {name} is not valid. Check its host and its port.") from None
    if url.scheme not in DEFAULT_PORTS or not url.host:
        raise ConfigurationError(f"The base URL of {name} must start with http:// or https://.")
    if is_bare_host:
        url = url._replace(port=url.port or _OLLAMA_PORT)
    if url.port == DEFAULT_PORTS[url.scheme]:
        url = url._replace(port=None)
    path = url.path.rstrip("/")
    return url._replace(path=path if _VERSIONED.search(path) else path + endpoint.path_prefix), login


def _parse(text: str) -> tuple[URL, str | None]:
    if not text.isprintable():
        raise ValueError
    parts = urlsplit(text)
    host = parts.hostname or ""
    if not host.isascii():
        import idna  # The standard library has only the rules of 2003, which send some names to another host.

        host = idna.encode(host).decode()
    login = None
    if parts.username or parts.password:
        login = unquote(f"{parts.username}:{parts.password or ''}")
    path = escaped_path(posixpath.normpath(parts.path) if "/." in parts.path else parts.path)
    return URL(parts.scheme, host, parts.port, path, quote(parts.query, _QUERY_CHARACTERS)), login


def escaped_path(path: str) -> str:
    return quote(path, _PATH_CHARACTERS)


def may_have_credentials(name: str, endpoint: Endpoint, url: URL) -> bool:
    """Whether the environment's credentials may go to this address: the vendor's, or the one that it names."""
    if url.scheme == "https" and re.fullmatch(endpoint.other_hosts or "", url.host):
        return True
    for text in (endpoint.base_url, os.environ.get(endpoint.base_url_variable or "")):
        with suppress(ConfigurationError):
            if text and _origin(base_url(name, endpoint, text)[0]) == _origin(url):
                return True
    return False


def _origin(url: URL) -> tuple[str, str, int | None]:
    return url.scheme, "127.0.0.1" if url.host == "localhost" else url.host, url.port


def vendor_at(url: URL) -> Endpoint | None:
    """The hosted endpoint at this address, so that its quirks also apply under ``openai-chat``."""
    hosted = (e for e in ENDPOINTS.values() if e.key_required and e.base_url)
    return next((e for e in hosted if e.base_url and e.base_url.split("/")[2] == url.host), None)
