"""Sends an API's requests, and reads each response as a tool's value.

- A redirect is followed only within its origin, so no header reaches another host.
- Whatever is returned or raised has the credentials taken out.
- Requests go straight to the transport: an httpx client would log addresses, and keep one user's cookies for the next.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Mapping
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import quote, quote_plus, urlencode

import httpx

from agent_core import ConfigurationError, Media
from agent_core.extend.plumbing import parse_json
from agent_core.transport import LeasingTransport

from ...errors import ToolError
from ..documents import reader
from ..documents.decoding import decode_labelled
from ..gateways import GATEWAY_FAILURES
from ..media_types import MAX_IMAGE_BYTES, PDF, media_type_of
from ..secrets import HIDDEN, hidden_in, without_secrets
from .requests import HEADER_VALUE, READING_METHODS, Credentials, is_json

_MAX_REDIRECTS = 5
_ERROR_CHARS = 2_000
_MAX_HEADERS = 10
_CONNECT_SECONDS = 15
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~\[\]-]+", re.ASCII)
_PUBLIC_HEADER = re.compile(r"accept.*|content-.*|user-agent|.*version", re.IGNORECASE)
_PAGING_HEADER = re.compile(r"link|content-range|.*(next|cursor|continuation|total|pages?\b|pagination|has-more).*")
_NOT_PAGING = re.compile(r"nextjs|time|rate-?limit")
_DESCRIBING_HEADER = re.compile(r"content-.*|last-modified|etag")
_DOUBT = "It may or may not have taken effect."


def origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def checked_headers(headers: object) -> dict[str, str]:
    """No value is quoted, because any may be a key."""
    if not isinstance(headers, Mapping):
        raise ConfigurationError("The headers of openapi() must be a dict, or a function of deps that returns one.")
    texts = {str(name): str(value).strip() for name, value in headers.items() if value is not None}
    for name, value in texts.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ConfigurationError("A header's name cannot have spaces or colons.")
        if not HEADER_VALUE.fullmatch(value):
            raise ConfigurationError(f"The header {name} must be one line of ASCII text.")
    return texts


def credentials_of(headers: Mapping[str, str], key_places: Mapping[str, str]) -> Credentials:
    """A key that the description wants in the query or in a cookie goes there."""
    credentials = Credentials({}, {}, {})
    for name, value in headers.items():
        if name.lower() == "cookie":
            credentials.cookies.update(_cookies_in(value))
        else:
            places = {"query": credentials.query, "cookie": credentials.cookies}
            places.get(key_places.get(name, ""), credentials.headers)[name] = value
    return credentials


def _cookies_in(header: str) -> list[tuple[str, str]]:
    return re.findall(r"([^\s;=]+)=([^;]*)", header)


class Secrets:
    """The values of headers, in the forms in which a server may echo them."""

    def __init__(self, headers: Mapping[str, str], key_places: Mapping[str, str]) -> None:
        found = set()
        keys = {name.lower() for name in key_places}
        for name, value in headers.items():
            is_key = name.lower() in keys or not without_secrets({name: value})
            pieces = {value, value.partition(" ")[2] if is_key else ""}
            pieces |= {item.strip('"') for _, item in _cookies_in(value) if len(item) >= 8}
            if value.lower().startswith("basic "):
                with suppress(ValueError):
                    login = base64.b64decode(value[6:]).decode()
                    pieces |= {login, login.partition(":")[2] or login.partition(":")[0]}
            if is_key:
                found |= {piece for piece in pieces if len(piece) >= 4}
            elif not _PUBLIC_HEADER.fullmatch(name):
                found |= set(filter(_could_be_a_key, pieces))
        forms = {form for each in found for form in (each, quote(each, ""), quote(each), quote_plus(each))}
        forms |= {json.dumps(each)[1:-1].replace("/", slash) for each in found for slash in ("/", "\\/")}
        self._forms = sorted(forms, key=len, reverse=True)

    def hide(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, HIDDEN)
        return text


def _could_be_a_key(value: str) -> bool:
    """Hiding a word or a number, such as a tenant's name or an account, would only garble results."""
    return len(value) >= (16 if value.isalpha() or value.isdigit() else 8)


async def exchange(
    request: httpx.Request, max_bytes: int, query: Mapping[str, str] | None = None
) -> tuple[httpx.Response, bytes]:
    """The last response and its content, which is cut a little after ``max_bytes``. ``query`` follows redirects."""
    request.extensions.setdefault("timeout", {"connect": _CONNECT_SECONDS})
    request.read()
    history: list[httpx.Response] = []
    is_sent = False
    try:
        for _ in range(_MAX_REDIRECTS + 1):
            async with aclosing(await LeasingTransport().handle_async_request(request)) as response:
                is_sent, response.request, response.history = True, request, history.copy()
                if following := _redirected(request, response, query or {}):
                    request = following
                    history.append(response)
                    continue
                content = bytearray()
                async for piece in response.aiter_bytes():
                    content += piece
                    if len(content) > max_bytes:
                        break
                return response, bytes(content)
    except (httpx.HTTPError, httpx.InvalidURL) as error:  # Its text may quote what was sent.
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and not is_sent:
            raise ToolError(f"{request.url.netloc.decode()} cannot be reached: {str(error) or 'no answer'}") from None
        doubt = "" if request.method == "GET" and not is_sent else f" {_DOUBT}"
        raise ToolError(f"The request failed with {type(error).__name__}.{doubt}") from None
    raise ToolError(f"The server redirects more than {_MAX_REDIRECTS} times.")


def _redirected(request: httpx.Request, response: httpx.Response, query: Mapping[str, str]) -> httpx.Request | None:
    if not response.has_redirect_location:
        return None
    url = request.url.join(response.headers["location"])
    if origin(url) != origin(request.url):
        return None
    if response.status_code in (307, 308) or request.method in ("GET", "HEAD"):
        method, headers, content = request.method, dict(request.headers), request.content
    elif response.status_code == 303:
        method, content = "GET", b""
        headers = {name: value for name, value in request.headers.items() if not name.startswith("content-")}
    else:  # A GET in its place could report success for a change that was never made.
        return None
    if missing := {name: value for name, value in query.items() if name not in url.params}:
        url = url.copy_with(query=b"&".join(filter(None, [url.query, urlencode(missing).encode()])))
    return httpx.Request(method, url, headers=headers, content=content, extensions=request.extensions)


def value_of(response: httpx.Response, content: bytes, max_bytes: int, secrets: Secrets) -> Any:
    """JSON as data, a text or a document as text, and an image as ``Media``. Raises ToolError for a failure."""
    status = f"The server answered {response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}".strip()
    if location := response.headers.get("location"):
        status += f", with the location {secrets.hide(location)[:_ERROR_CHARS]}"
    doubt = f" {_DOUBT}" if _may_have_taken_effect(response) else ""
    if response.has_redirect_location:
        raise ToolError(f"{status}. It was not followed.{doubt}")
    if len(content) > max_bytes:
        raise ToolError(f"{status}, but with more than the limit of {max_bytes:,} bytes. Ask for less.")
    value = _readable(response, content, secrets) if content else ""
    if response.is_success:
        return value if content else f"{status}."
    text = (
        value if isinstance(value, str) else "" if isinstance(value, Media) else json.dumps(value, ensure_ascii=False)
    )
    if wait := response.headers.get("retry-after"):
        status += f" (Retry-After: {secrets.hide(wait)[:40]})"
    raise ToolError(f"{status}.{doubt} {text[:_ERROR_CHARS]}{'...' * (len(text) > _ERROR_CHARS)}".strip())


def _may_have_taken_effect(response: httpx.Response) -> bool:
    """Of a failure. A server sends a client on after making a change, and a gateway fails without knowing of one."""
    return any(
        each.request.method not in READING_METHODS and each.status_code in (302, 303, *GATEWAY_FAILURES)
        for each in (*response.history, response)
    )


def telling_headers(response: httpx.Response, secrets: Secrets) -> str | None:
    """Those that say how to get the rest of a list, and for HEAD those that describe the content."""
    is_head = response.request.method == "HEAD"
    lines = [
        f"{name}: {secrets.hide(value)}"[:_ERROR_CHARS]
        for name, value in response.headers.items()
        if (_PAGING_HEADER.fullmatch(name) and not _NOT_PAGING.search(name))
        or (is_head and _DESCRIBING_HEADER.fullmatch(name))
    ]
    return "\n".join(["The response's headers:", *lines[:_MAX_HEADERS]]) if lines else None


def _readable(response: httpx.Response, content: bytes, secrets: Secrets) -> Any:
    label = response.headers.get("content-type", "")
    if (image := media_type_of(content)) and image != PDF and len(content) <= MAX_IMAGE_BYTES:
        return Media.from_bytes(content, image)
    charset = response.charset_encoding or ("utf-8" if is_json(label) and b"\0" not in content else None)
    try:
        is_labelled_text = charset and not reader.kind_of(content)
        text = decode_labelled(content, charset) if is_labelled_text else reader.read(content).text_with_notice
    except (ValueError, ToolError) as error:
        return secrets.hide(f"[{len(content):,} bytes of the type {label[:100] or 'unknown'}, not shown: {error}.]")
    if is_json(label):
        with suppress(ValueError):
            data = parse_json(text)
            # Written again, because the server's escapes could disguise a key.
            plain = json.dumps(data, ensure_ascii=False)
            return data if secrets.hide(plain) == plain else hidden_in(data, secrets.hide)
    return secrets.hide(text)
