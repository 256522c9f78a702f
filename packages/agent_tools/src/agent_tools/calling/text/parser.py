"""Split a streamed reply into prose, reasoning and calls."""

import re
from collections.abc import Mapping
from typing import Any

from .formats import RESULT, THINK, THINK_END, marker_table
from .quoting import pass_quotation
from .reader import Reader, Reading, TextCall, Thought


class TextCallParser:
    """Parses one reply, in time linear in its length and with the same result however it is cut into chunks.

    Args:
        tools: The JSON Schema of each offered tool, by name.
        marked_only: Ignore bare JSON and Python-style calls, as is right for a model that has a native tool API.
    """

    def __init__(self, tools: Mapping[str, Mapping[str, Any]], *, marked_only: bool = False) -> None:
        self._markers = marker_table(marked_only)
        self._reader = Reader(tools)
        self._calls: list[TextCall] = []
        self._spoken = False
        self._gap = ""
        self._interrupts: re.Pattern[str] | None = None
        """Set while prose is flowing: a chunk without this needs no parsing."""
        self._steps = self._read_reply()

    def feed(self, chunk: str) -> list[str | Thought | TextCall]:
        """The prose (as plain strings) and reasoning that this chunk settles."""
        reader = self._reader
        if self._interrupts and chunk and not self._interrupts.search(chunk):
            reader.previous = chunk[-1]
            return [chunk]
        reader.add(chunk)
        next(self._steps, None)
        self._interrupts = reader.awaited if reader.sink == self._say and not self._gap else None
        pieces, reader.pieces = reader.pieces, []
        return pieces

    def close(self) -> list[str | Thought | TextCall]:
        """What was held back, then the calls. They come last because a late `</think>` can still withdraw them."""
        self._reader.ended = True
        return [*self.feed(""), *self._calls]

    def _read_reply(self) -> Reading[None]:
        reader = self._reader
        opening = True
        while True:
            # White space around markup is only shown if prose follows it.
            if not self._spoken or self._calls:
                reader.sink = reader.held.append
                self._gap += yield from reader.space()
                reader.release()
            if opening and not self._spoken and not self._calls and not (yield from reader.sees("<")):
                opening = False
                yield from self._read_opening()
            marker = yield from self._read_prose()
            if not marker:
                break
            yield from self._read_markup(marker)
        if not self._calls:
            self._say("")

    def _read_prose(self) -> Reading[str]:
        """Reads up to the next marker that is not quoted, and gives it. At the end of the reply it gives ""."""
        reader, markers = self._reader, self._markers
        reader.sink = self._say
        while character := (yield from reader.peek()):
            marker = yield from reader.sees(*markers.by_initial.get(character, ()))
            if not marker or (marker in markers.words and reader.previous.isalnum()):
                yield from pass_quotation(reader)
            elif reader.previous == "'":
                yield from reader.before("\n")
            else:
                return marker
            reader.advance_over(markers.prose)
            yield from reader.seek(markers.stop)
        return ""

    def _read_opening(self) -> Reading[None]:
        reader = self._reader
        previous = reader.previous
        reader.mentioned = previous == " "
        for text_format in self._markers.openings:
            calls = yield from text_format.read(reader, "")
            if calls is not None:
                self._keep(calls)
                return
            reader.rewind()
            reader.previous = previous

    def _read_markup(self, marker: str) -> Reading[None]:
        reader = self._reader
        reader.mentioned = reader.previous == " " and self._spoken and not self._gap
        reader.sink = reader.held.append
        reader.advance(len(marker))
        if marker in self._markers.formats:
            calls = yield from self._markers.formats[marker].read(reader, marker)
        elif marker == THINK:
            calls = yield from self._read_thought()
        elif marker == THINK_END and not reader.mentioned:
            # Some chat templates open the reasoning themselves, so all before this tag was reasoning.
            self._calls.clear()
            calls = []
        elif marker == RESULT and self._calls:
            # The model is inventing the result instead of waiting for it. Nothing from here on can be trusted.
            yield from reader.rest()
            calls = []
        else:
            calls = None
        if calls is None:
            self._say(reader.release())
        else:
            self._keep(calls)

    def _read_thought(self) -> Reading[list[TextCall] | None]:
        reader = self._reader
        if reader.mentioned:  # The text waits for a closing tag to prove it reasoning.
            thought = yield from reader.through(THINK_END)
            if thought is None:
                return None
            if thought:
                reader.think(thought)
        else:
            yield from reader.think_before(THINK_END)
            yield from reader.take(THINK_END)
        if not self._spoken:
            yield from reader.space()
        return []

    def _keep(self, calls: list[TextCall]) -> None:
        raw = self._reader.release()
        self._calls += [call._replace(raw=raw.strip()) if call.problem else call for call in calls]
        self._gap = ""
        self._reader.previous = "\n"

    def _say(self, text: str) -> None:
        text, self._gap = self._gap + text, ""
        if text:
            self._spoken = True
            self._reader.pieces.append(text)
