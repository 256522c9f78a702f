"""HTTP/1.1 messages, with no I/O.

It accepts every response that httpx accepts. h11, which httpx uses, was a fifth of a model call, and llhttp refuses
headers that real proxies send.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from .messages import HTTPRequest, TransportError

_MAX_HEAD = 100 * 2**10
_NAME = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"
_TOKEN = re.compile(_NAME)
_BREAK = re.compile(r"[\0\r\n]")

_BLANK_LINE = re.compile(rb"\n\r?\n")
_STATUS_LINE = re.compile(rb"[\r\n]*(HTTP/\d\.\d) ([1-9]\d\d)(?: ([^\r\n]*))?\r?\n")
_FOLD = re.compile(r"\r?\n[ \t]+")
_HEADER = re.compile(rf"^({_NAME}):([^\0\r\n]*)\r?\n", re.MULTILINE)
_LENGTH = re.compile(r"[0-9]{1,20}")
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]+)[ \t]*(?:;[^\n]*)?\r?\n")


def encode_head(request: HTTPRequest) -> bytes:
    """All of the request but its body. Its length is always stated, whatever its headers say."""
    method, host = request.method, request.url.netloc
    lines = []
    for name, value in request.headers:
        if not _TOKEN.fullmatch(name) or _BREAK.search(value):
            raise _unsendable()
        if name.lower() == "host":
            host = value
        elif name.lower() not in ("content-length", "transfer-encoding"):
            lines.append(f"{name}: {value}\r\n")
    if not _TOKEN.fullmatch(method):
        raise _unsendable()
    if request.body or method not in ("GET", "HEAD"):
        lines.append(f"content-length: {len(request.body)}\r\n")
    return f"{method} {request.url.target} HTTP/1.1\r\nhost: {host}\r\n{''.join(lines)}\r\n".encode("latin-1")


def _unsendable() -> TransportError:
    return TransportError("the request is not valid HTTP", "LocalProtocolError")  # Unquoted: a header holds the key.


class ResponseParser:
    """The responses of one connection, one at a time.

    Each ``_read_`` method takes the bytes and a position, and returns how far it got. If nowhere, it needs more.
    """

    def __init__(self) -> None:
        self.expect("GET")

    def expect(self, method: str) -> None:
        self.status = 0
        self.version = self.reason = b""
        self.headers: list[tuple[str, str]] = []
        self.fields: dict[str, str] = {}
        """The headers by their names in lower case."""
        self.body: list[bytes] = []
        self.complete = self.keep_alive = False
        self._method = method
        self._read: Callable[[ResponseParser, bytes, int], int] = ResponseParser._read_head
        self._unread = b""
        self._remaining = 0
        self._reusable = False

    def feed(self, data: bytes) -> None:
        data, position = self._unread + data, 0
        while position < len(data):
            reached = self._read(self, data, position)
            if reached == position:
                break
            position = reached
        self._unread = data[position:]
        if len(self._unread) > _MAX_HEAD:
            raise TransportError(f"the answer's headers are over the limit of {_MAX_HEAD:,} bytes")

    def hang_up(self) -> None:
        """It ends a body that has no stated length."""
        if self._read is ResponseParser._read_until_hang_up:
            self.complete = True

    def _read_head(self, data: bytes, start: int) -> int:
        if data[start] not in b"H\r\n":  # Another protocol may never send a blank line.
            raise _invalid("it has no status line")
        blank = _BLANK_LINE.search(data, start)
        if not blank:
            return start
        if not data[start : blank.start()].strip(b"\r\n"):
            return blank.end()
        line = _STATUS_LINE.match(data, start)
        if not line or line[2] == b"101":
            raise _invalid("its status line is wrong")
        if int(line[2]) >= 200:  # Otherwise the answer is still to come, as after "103 Early Hints".
            self.headers = _parse_headers(data[line.end() : blank.start() + 1].decode("latin-1"))
            self.fields = _by_name(self.headers)
            self.version, self.reason = line[1], line[3] or b""
            self._choose_framing(int(line[2]))
            self.status = int(line[2])
        return blank.end()

    def _choose_framing(self, status: int) -> None:
        fields = self.fields
        connection = _listed(fields["connection"]) if "connection" in fields else ()
        self._reusable = "close" not in connection and (self.version >= b"HTTP/1.1" or "keep-alive" in connection)
        if self._method == "HEAD" or status in (204, 304):
            self._reusable = False  # Some servers send a body all the same.
            self._finish()
        elif "transfer-encoding" in fields:
            if _listed(fields["transfer-encoding"])[-1] != "chunked":
                raise _invalid("its Transfer-Encoding is not chunked")
            self._read = ResponseParser._read_chunks
        elif "content-length" in fields:
            lengths = _listed(fields["content-length"])
            if len(set(lengths)) > 1 or not _LENGTH.fullmatch(lengths[0]):
                raise _invalid("its Content-Length is not one number")
            self._read, self._remaining = ResponseParser._read_sized, int(lengths[0])
            if not self._remaining:
                self._finish()
        else:
            self._read = ResponseParser._read_until_hang_up

    def _read_sized(self, data: bytes, start: int) -> int:
        end = self._take(data, start)
        if not self._remaining:
            self._finish()
        return end

    def _read_until_hang_up(self, data: bytes, start: int) -> int:
        self.body.append(data[start:])
        return len(data)

    def _read_chunks(self, data: bytes, position: int) -> int:
        while line := _CHUNK_SIZE.match(data, position):
            start, size = line.end(), int(line[1], 16)
            if not size:
                self._read = ResponseParser._read_trailers
                return start - 1  # With its line feed, no trailers at all are a blank line too.
            end = start + size
            if data[end : end + 2] != b"\r\n":
                self._read, self._remaining = ResponseParser._read_rest_of_chunk, size
                return start
            self.body.append(data[start:end])
            position = end + 2
        if data.find(b"\n", position) >= 0:
            raise _invalid("a chunk has no size")
        return position

    def _read_rest_of_chunk(self, data: bytes, start: int) -> int:
        if self._remaining:
            return self._take(data, start)
        if data[start : start + 2] == b"\r":
            return start
        if not data.startswith((b"\r\n", b"\n"), start):
            raise _invalid("a chunk is longer than its size")
        self._read = ResponseParser._read_chunks
        return data.index(b"\n", start) + 1

    def _read_trailers(self, data: bytes, start: int) -> int:
        blank = _BLANK_LINE.search(data, start)
        if not blank:
            return start
        self._finish()
        return blank.end()

    def _read_nothing(self, data: bytes, start: int) -> int:
        self.keep_alive = False
        raise _invalid("more follows its end")

    def _take(self, data: bytes, start: int) -> int:
        piece = data[start : start + self._remaining]
        self.body.append(piece)
        self._remaining -= len(piece)
        return start + len(piece)

    def _finish(self) -> None:
        self.complete, self.keep_alive, self._read = True, self._reusable, ResponseParser._read_nothing


def _parse_headers(lines: str) -> list[tuple[str, str]]:
    found = _HEADER.findall(lines)
    if len(found) != lines.count("\n"):
        lines = _FOLD.sub(" ", lines)
        found = _HEADER.findall(lines)
        if len(found) != lines.count("\n"):
            raise _invalid("a header is malformed")  # Unquoted, because it may hold a cookie.
    return [(name, value.strip(" \t")) for name, value in found]


def _listed(value: str) -> list[str]:
    return [item.strip(" \t\v\f") for item in value.lower().split(",")]


def _by_name(headers: list[tuple[str, str]]) -> dict[str, str]:
    fields: dict[str, str] = {}
    for name, value in headers:
        name = name.lower()
        fields[name] = f"{fields[name]}, {value}" if name in fields else value
    return fields


def _invalid(reason: str) -> TransportError:
    return TransportError(f"the answer is not valid HTTP: {reason}")
