"""Server-sent event framing. httpx's ``iter_lines`` would also split at U+2028, which JSON may hold."""

from __future__ import annotations

from itertools import repeat
from operator import contains

from ...errors import ProviderError

MAX_EVENT_BYTES = 64 * 2**20


class EventFramer:
    """Turns bytes, cut anywhere, into each event's data. Every format names the event inside its JSON."""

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
