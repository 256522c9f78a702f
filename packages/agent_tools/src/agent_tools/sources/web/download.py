"""One GET request to a public or allowed address.

The name is looked up once, all its addresses are checked, and the connection goes to one of those. Redirects are left
to the caller, so each is checked in turn. No more than ``max_bytes`` is kept, counted after decompression.
"""

from __future__ import annotations

import re
import socket
import zlib
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import httpx
from attrs import frozen

from agent_core import ConfigurationError
from agent_core.extend.plumbing import in_thread
from agent_core.transport import default_tls

from ...errors import ToolError
from ..documents.reader import KIND_BYTES, kind_of

_NAT64 = IPv6Network("64:ff9b::/96")

_CONNECT_SECONDS = 3.0
_INFLATED_BYTES = 2**16
_HEADERS = {
    "user-agent": "Mozilla/5.0 (compatible; agent-core)",
    "accept": "text/markdown, text/html, application/json, text/plain, */*;q=0.5",
    "accept-encoding": "gzip",
}
_TEXT_ENDINGS = ("json", "xml", "yaml", "toml", "javascript")
_NOT_IN_TEXT = re.compile(rb"[\0-\x08]")
_NEVER_DOCUMENTS = ("image/", "audio/", "video/", "font/")


class AddressPolicy:
    def __init__(self, allowed: Iterable[str]) -> None:
        self._hosts: set[tuple[str, int | None]] = set()
        self._networks: list[IPv4Network | IPv6Network] = []
        for entry in allowed:
            try:
                self._allow(entry.strip())
            except (ValueError, httpx.InvalidURL):
                raise ConfigurationError(
                    f"{entry!r} cannot be in allow_hosts. Write it like localhost, localhost:8000 or 10.0.0.0/8."
                ) from None

    def _allow(self, entry: str) -> None:
        if "/" in entry:
            self._networks.append(ip_network(entry, strict=False))
            return
        bare_ipv6 = entry.count(":") > 1 and not entry.startswith("[")
        url = httpx.URL(f"any://[{entry}]" if bare_ipv6 else f"any://{entry}")
        if not url.host or "*" in entry:
            raise ValueError(entry)
        self._hosts.add((url.host, url.port))

    async def addresses(self, url: httpx.URL) -> list[str]:
        """Where to connect. Looking the name up again could give another answer than the one that was checked."""
        port = url.port or (443 if url.scheme == "https" else 80)
        try:
            found = await in_thread(socket.getaddrinfo, url.raw_host.decode(), port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise ToolError(f"The host {url.host} was not found.") from None
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        if self._hosts.isdisjoint([(url.host, None), (url.host, port)]):
            for address in map(ip_address, addresses):
                if not is_public(address) and not any(address in network for network in self._networks):
                    raise ToolError(f"Refused: {url.host} is a private or local address, and is not an allowed host.")
        return addresses


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(inner)
        if address.is_site_local:
            return False
    return address.is_global and not address.is_multicast and not address.is_reserved


@frozen
class WebPage:
    url: str
    media_type: str
    charset: str | None
    content: bytes
    cut: bool
    refresh: str
    """The header that means the same as a meta refresh."""

    @property
    def is_html(self) -> bool:
        return self.media_type in ("text/html", "application/xhtml+xml")


@frozen
class Redirect:
    """The server or the page only sends its reader on."""

    url: str


async def download(address: str, policy: AddressPolicy, max_bytes: int) -> WebPage | Redirect:
    try:
        url = httpx.URL(address.strip())
        if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 2**16:
            raise ToolError(f"Refused: {str(url)[:200]!r} is not a valid http:// or https:// address.")
        async with _get(url, await policy.addresses(url)) as response:
            if response.has_redirect_location:
                return Redirect(str(url.join(response.headers["location"])))
            return await _read(response, url, max_bytes)
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, zlib.error) as error:
        raise ToolError(f"Could not fetch the page: {str(error) or type(error).__name__}") from error


@asynccontextmanager
async def _get(url: httpx.URL, addresses: list[str]) -> AsyncIterator[httpx.Response]:
    """The request goes to a checked address, with the name in Host and TLS. A proxy would look the name up itself."""
    tls = default_tls() if url.scheme == "https" else False
    async with httpx.AsyncHTTPTransport(verify=tls) as transport:
        for address in addresses:
            is_last = address == addresses[-1]
            request = httpx.Request(
                "GET",
                url.copy_with(host=address),
                headers={**_HEADERS, "host": url.netloc.decode()},
                extensions={
                    "sni_hostname": url.raw_host.decode(),
                    "timeout": {"connect": None if is_last else _CONNECT_SECONDS},
                },
            )
            try:
                response = await transport.handle_async_request(request)
                break
            except (httpx.ConnectError, httpx.ConnectTimeout):
                if is_last:
                    raise
        async with aclosing(response):
            yield response


async def _read(response: httpx.Response, url: httpx.URL, max_bytes: int) -> WebPage:
    if not response.is_success:
        status = response.status_code
        raise ToolError(f"The server answered {status} {httpx.codes.get_reason_phrase(status)}.")
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower() or "text/plain"
    is_text = media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS)
    not_text = ToolError(f"This is a file of the type {media_type[:100]}, which cannot be shown as text.")
    if not is_text and media_type.startswith(_NEVER_DOCUMENTS):
        raise not_text
    encoding = response.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
        raise ToolError(f"The page is compressed with {encoding[:100]}, which was not asked for.")

    def is_readable(content: bytearray) -> bool:
        head = bytes(content[:KIND_BYTES])
        return bool(kind_of(head)) or (media_type.endswith("/octet-stream") and not _NOT_IN_TEXT.search(head))

    body = response.aiter_raw() if encoding == "identity" else _inflated(response.aiter_raw())
    content, is_cut = bytearray(), False
    try:
        async for piece in body:
            content += piece
            is_cut = len(content) > max_bytes
            if is_cut or (not is_text and len(content) > KIND_BYTES and not is_readable(content)):
                break
    except EOFError:
        is_cut = True
    if not is_text and not is_readable(content):
        raise not_text
    refresh = response.headers.get("refresh", "")
    return WebPage(str(url), media_type, response.charset_encoding, bytes(content[:max_bytes]), is_cut, refresh)


async def _inflated(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """httpx would inflate each piece whole, to a thousand times its size, before it could be counted.

    Raises EOFError after all that could be read of a stream that ends too early.
    """
    inflater = None
    async for piece in body:
        while piece:
            if inflater and inflater.eof and not piece.startswith(b"\x1f"):  # Padding, and not another gzip member.
                return
            if not inflater or inflater.eof:
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            yield inflater.decompress(piece, _INFLATED_BYTES)
            piece = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if inflater:
        yield inflater.flush()
        if not inflater.eof:
            raise EOFError
