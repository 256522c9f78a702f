"""Reads a typed output while it streams: the JSON data so far, in time that is linear in the text."""

from __future__ import annotations

import json
import re
from typing import Any

from .._internal.jsonio import MAX_DEPTH
from .output import WRAPPER, Output

# Each snapshot costs its reader time in proportion to its size. So that the sum stays linear, the next one waits
# until the text has grown by this share.
_GROWTH = 1 / 256

_OPENER = re.compile(r"[\[{]")
_SEPARATORS = re.compile(r"[\s,:]*")
_WORD = re.compile(r"[\w.+-]+")
_LONGEST_WORD = 1000
# Whole escapes only, and a high surrogate only once it is clear what follows it.
# Without the last branch, which never matches, Python before 3.11.5 keeps what a failed branch has read.
_STRING_PIECE = re.compile(
    r'(?:[^"\\]++|\\[^u]|\\u(?![dD][89abAB])\w{4}|\\u\w{4}(?:\\u[dD][c-fC-F]\w\w|(?=[^\\]|\\[^u]|\\u\w{4}))|(?!))*+'
)
_LONGEST_ESCAPE = len(r"\ud83d\ude00")

_decode = json.JSONDecoder(strict=False).decode


class PartialOutput:
    """Feed it the reply's text piece by piece. ``data`` has the strings so far, and only the numbers that are whole."""

    def __init__(self, output: Output) -> None:
        self.data: Any = None
        self._wrapped = output.is_wrapped
        self._reader = _PartialJSONReader()
        self._length = self._next_snapshot = 0

    def feed(self, text: str) -> bool:
        """Whether ``data`` is new."""
        reader = self._reader
        if reader.finished:
            return False
        reader.feed(text)
        self._length += len(text)
        if reader.is_open and self._length < self._next_snapshot:
            return False
        self._next_snapshot = self._length + int(self._length * _GROWTH)
        data = reader.snapshot()
        if self._wrapped and isinstance(data, dict) and data.keys() <= {WRAPPER}:
            data = data.get(WRAPPER)
        elif not self._wrapped and not isinstance(data, dict):
            return False
        if data is None or data == self.data:
            return False
        self.data = data
        return True


class _PartialJSONReader:
    """Builds the first JSON object in a text as it arrives. Prose and fences around it are passed over."""

    def __init__(self) -> None:
        self.finished = False
        self._unread = ""
        self._open: list[Any] = []
        self._keys: list[str | None] = []
        self._string: list[str] | None = None
        self._whole: Any = None

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def feed(self, piece: str) -> None:
        text, at = self._unread + piece, 0
        while at < len(text) and not self.finished:
            try:
                reached = self._read(text, at)
            except ValueError:  # The bracket was one of the prose.
                self._open, self._keys, self._string = [], [], None
                continue
            if reached == at:
                break
            at = reached
        self._unread = text[at:]

    def snapshot(self) -> Any:
        """The data so far. What is still open is copied, so that later text does not change it."""
        if not self._open:
            return self._whole
        inner: list[Any] = [] if self._string is None else ["".join(self._string)]
        for container, key in zip(reversed(self._open), reversed(self._keys), strict=True):
            if isinstance(container, list):
                inner = [container + inner]
            elif inner and key is not None:
                inner = [container | {key: inner[0]}]
            else:
                inner = [dict(container)]
        return inner[0]

    def _read(self, text: str, at: int) -> int:
        """Takes one token, or as much of a string as there is, and gives the position after it."""
        if self._string is not None:
            return self._read_string(self._string, text, at)
        if not self._open:
            opener = _OPENER.search(text, at)
            if opener is None:
                return len(text)
            at = opener.start()
        elif (end := _end_of(_SEPARATORS, text, at)) > at:
            return end
        if text[at] in "[{":
            if len(self._open) == MAX_DEPTH:
                raise ValueError("nested too deeply")
            self._open.append([] if text[at] == "[" else {})
            self._keys.append(None)
        elif text[at] in "]}":
            self._keys.pop()
            self._add(self._open.pop())
        elif text[at] == '"':
            self._string = []
        else:
            end = _end_of(_WORD, text, at)
            if end == len(text) and end - at < _LONGEST_WORD:
                return at  # A number may go on in the next piece.
            self._add(_decode(text[at:end]))
            return end
        return at + 1

    def _read_string(self, pieces: list[str], text: str, at: int) -> int:
        if text[at] == '"':
            self._string = None
            self._add("".join(pieces))
            return at + 1
        end = _end_of(_STRING_PIECE, text, at)
        if end == at and len(text) - at > _LONGEST_ESCAPE:
            raise ValueError("a broken escape")
        pieces.append(_decode(f'"{text[at:end]}"'))
        return end

    def _add(self, value: Any) -> None:
        if not self._open:
            self._whole, self.finished = value, isinstance(value, dict) and bool(value)
        elif isinstance(self._open[-1], list):
            self._open[-1].append(value)
        elif self._keys[-1] is not None:
            self._open[-1][self._keys[-1]], self._keys[-1] = value, None
        elif isinstance(value, str):
            self._keys[-1] = value
        else:
            raise ValueError("a key that is no string")


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at
