"""HTTP/1.1 messages, with no I/O. httptools does the parsing: h11, which httpx uses, was a fifth of a model call."""

from __future__ import annotations

import re

import httptools
import httpx

_MAX_HEAD = 100 * 2**10
_TOKEN = re.compile(rb"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_BREAK = re.compile(rb"[\0\r\n]")
_FRAMING = (b"content-length", b"transfer-encoding")


def encode_request(request: httpx.Request, body: bytes) -> bytes:
    method, headers = request.method.encode(), request.headers.raw
    if not _TOKEN.fullmatch(method) or any(not _TOKEN.fullmatch(n) or _BREAK.search(v) for n, v in headers):
        raise httpx.LocalProtocolError("the request is not valid HTTP")  # Unquoted, because a header holds the key.
    lines = [b"%b: %b" % header for header in headers if header[0].lower() not in _FRAMING]
    if body or method not in (b"GET", b"HEAD"):
        lines.append(b"content-length: %d" % len(body))
    return b"\r\n".join([b"%b %b HTTP/1.1" % (method, request.url.raw_path), *lines, b"", body])


class ResponseParser:
    """The responses of one connection, one at a time. httptools calls the ``on_`` methods."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        # Slips of small servers, which httpx forgives too.
        self._parser.set_dangerous_leniencies(
            lenient_chunked_length=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self.expect("GET")

    def expect(self, method: str) -> None:
        self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []
        self.body: list[bytes] = []
        self.complete = self.keep_alive = False
        self._bodiless = method == "HEAD"
        self._head_bytes = 0

    def feed(self, data: bytes) -> None:
        self._head_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.keep_alive = False
            raise httpx.RemoteProtocolError(f"the answer is not valid HTTP: {error}") from None
        if self._head_bytes > _MAX_HEAD:
            raise httpx.RemoteProtocolError(f"the answer's headers are over the limit of {_MAX_HEAD:,} bytes")

    def hang_up(self) -> None:
        """It ends a body that has no stated length."""
        if self.status and not any(name.lower() in _FRAMING for name, _ in self.headers):
            self.complete = True

    def on_message_begin(self) -> None:
        if self.complete:
            raise ValueError("Nothing was asked.")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Otherwise it is a trailer.
            self.headers.append((name, value.rstrip()))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:  # Such as "103 Early Hints".
            self.headers.clear()
        else:
            self.status, self._head_bytes, self.complete = status, 0, self._bodiless

    def on_body(self, data: bytes) -> None:
        self.body.append(data)
        self._head_bytes = 0

    def on_message_complete(self) -> None:
        if self.status:
            self.complete, self.keep_alive = True, self._parser.should_keep_alive()
