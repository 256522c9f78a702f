"""Cuts a stream's bytes into JSON objects: from server-sent events, or from AWS's binary frames.

The result is the same wherever the chunks were cut, and an event over the limit of size raises ``ProviderError``.
"""

from __future__ import annotations

import struct
from itertools import repeat
from operator import contains
from zlib import crc32

from ..._internal.jsonio import json_text, parse_json
from ...errors import ProviderError
from .. import errors

MAX_EVENT_BYTES = 64 * 2**20
# AWS's own limit on a payload is 24 MiB, and on the headers 128 KiB.
MAX_FRAME_BYTES = 25 * 2**20

_PRELUDE = struct.Struct(">III")
_CRC_SIZE = 4
# The size of a header's value, by its type. Bytes (6) and strings (7) give their own.
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
# The status that each exception would have had, before the stream began.
_STATUSES = {"validationexception": 400, "accessdeniedexception": 403, "throttlingexception": 429}


class EventFramer:
    """Gives the data of each server-sent event. Every format names the event inside its JSON.

    httpx's ``iter_lines`` would also split at U+2028, which JSON may hold.
    """

    media_type = "event-stream"

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._data: list[str] = []
        self._size = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[str]:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._size += len(chunk)
        if self._size > MAX_EVENT_BYTES:
            raise ProviderError(f"a stream event is over the limit of {MAX_EVENT_BYTES:,} bytes", status=200)
        whole, newline, rest = chunk.rpartition(b"\n")
        if not newline:
            self._unfinished.append(rest)
            return []
        text = b"".join([*self._unfinished, whole]).decode("utf-8-sig", "replace")
        self._unfinished = [rest]
        events, data = [], self._data
        if not data and text.startswith("data: ") and text.endswith("\n"):
            lines = text[6:-1].split("\n\ndata: ")
            if not any(map(contains, lines, repeat("\n"))):  # Nearly always, each event is one line.
                self._size = len(rest)
                return lines
        for line in text.split("\n"):
            if not line:
                if data:
                    events.append("\n".join(data))
                    data.clear()
            elif line.startswith("data:"):
                data.append(line[5:].removeprefix(" "))
        if events or not data:
            self._size = len(rest) + sum(map(len, data))
        return events

    def close(self) -> list[str]:
        """A last event that lacks its blank line."""
        return self.feed(b"\n\n")


class AWSFramer:
    """Gives each frame as ``{event's name: payload}``. An exception becomes ``{"error": ...}``.

    A frame is two lengths and their CRC, headers, a JSON payload, and a CRC of it all.
    """

    media_type = "amazon.eventstream"

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[str]:
        buffer, events = self._buffer, []
        buffer += chunk
        while len(buffer) >= _PRELUDE.size:
            size, headers_size, checksum = _PRELUDE.unpack_from(buffer)
            payload_start = _PRELUDE.size + headers_size
            if crc32(buffer[:8]) != checksum or size < payload_start + _CRC_SIZE:
                raise ValueError("a frame's lengths are damaged")
            if size > MAX_FRAME_BYTES:
                raise ProviderError(f"a stream event is over the limit of {MAX_FRAME_BYTES:,} bytes", status=200)
            if len(buffer) < size:
                break
            frame = bytes(buffer[: size - _CRC_SIZE])
            if crc32(frame) != int.from_bytes(buffer[size - _CRC_SIZE : size]):
                raise ValueError("a frame does not match its checksum")
            del buffer[:size]
            headers = _text_headers(frame[_PRELUDE.size : payload_start])
            events.append(_event(headers, frame[payload_start:].decode("utf-8", "replace")))
        return events

    def close(self) -> list[str]:
        if self._buffer:
            raise errors.cut_short()
        return []


def _text_headers(data: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(data):
        name_end = at + 1 + data[at]
        name, kind = data[at + 1 : name_end].decode(), data[name_end]
        if kind in _VALUE_SIZES:
            at = name_end + 1 + _VALUE_SIZES[kind]
        else:
            start = name_end + 3
            at = start + int.from_bytes(data[name_end + 1 : start])
            headers[name] = data[start:at].decode("utf-8", "replace")
    return headers


def _event(headers: dict[str, str], payload: str) -> str:
    if headers.get(":message-type", "event") == "event":
        return f"{{{json_text(headers.get(':event-type', ''))}:{payload or '{}'}}}"
    code = headers.get(":exception-type") or headers.get(":error-code") or "error"
    try:
        message = parse_json(payload)["message"]
    except (ValueError, LookupError, TypeError):
        message = headers.get(":error-message") or payload
    return json_text({"error": {"message": message or code, "code": code, "status": _STATUSES.get(code.lower(), 500)}})
