"""A JSON Lines file of requests and replies, which processes may share and which only grows."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from ..._internal.jsonio import MAX_DEPTH, JSONObject, parse_json
from ...errors import ConfigurationError

_OPENING = b'{"key"'
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class ReplyFile:
    """Only each record's place is held in memory. A line that a kill has cut short is passed over."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offsets: dict[str, int] = {}
        self._read_to = 0
        self._lock = threading.Lock()

    def find(self, key: str) -> JSONObject | None:
        with self._lock:
            if key in self._offsets:
                record = self._record_at(self._offsets[key])
                if record and record["key"] == key:
                    return record
                self._offsets, self._read_to = {}, 0  # The file has been edited or replaced.
            self._read_on()
            if key not in self._offsets:
                return None
            return self._record_at(self._offsets[key])

    def add(self, key: str, request: JSONObject, reply: JSONObject) -> None:
        line = json.dumps({"key": key, "request": request, "reply": reply}, ensure_ascii=False) + "\n"
        data = line.encode("utf-8", "backslashreplace")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with open(self.path, "a+b", buffering=0, opener=_private) as file:
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":
                    data = b"\n" + data
            file.write(data)  # One write in append mode, so that two processes' lines cannot mix.

    def records(self) -> Iterator[JSONObject]:
        return (record for _, line in self._lines(0) if (record := _parsed(line)))

    def _read_on(self) -> None:
        """From where it left off, so that it also sees what other processes add."""
        if self.path.exists() and self.path.stat().st_size < self._read_to:
            self._offsets, self._read_to = {}, 0
        for offset, line in self._lines(self._read_to):
            if record := _parsed(line):
                self._offsets[record["key"]] = offset
            elif offset == 0 and not _may_be_cut_record(line):
                raise ConfigurationError(f"{self.path} is not a reply cache. Give ReplyCache a file of its own.")
            if line.endswith(b"\n"):
                self._read_to = offset + len(line)

    def _record_at(self, offset: int) -> JSONObject | None:
        return next((_parsed(line) for _, line in self._lines(offset)), None)

    def _lines(self, offset: int) -> Iterator[tuple[int, bytes]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(offset)
            for line in file:
                yield offset, line
                offset += len(line)


def _parsed(line: bytes) -> JSONObject | None:
    try:
        record = parse_json(line.decode("utf-8-sig"), 2 * MAX_DEPTH)
    except ValueError:
        return None
    is_record = (
        isinstance(record, dict) and isinstance(record.get("key"), str) and record.keys() >= {"request", "reply"}
    )
    return record if is_record else None


def _may_be_cut_record(line: bytes) -> bool:
    return _OPENING.startswith(line.removeprefix(_BYTE_ORDER_MARK).strip()[: len(_OPENING)])


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
