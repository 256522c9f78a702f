"""Split a streamed reply into prose, reasoning and calls."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from .formats import RESULT, THINK, THINK_END, marker_table
from .quoting import pass_quotation
from .reader import Reader, Reading, TextCall, Thought

_TAIL_CHARS = 16
_SENTENCE_ENDED = re.compile(rf"(?:[.!?…。！？]|{THINK_END})(?: ?|\s*\n)\Z")
_INDENTED = re.compile(r"\n\r?\n(?: {4}|\t)[ \t]*\Z")


class TextCallParser:
    """Parses one reply, in time linear in its length and with the same result however it is cut into chunks.

    Args:
        tools: The JSON Schema of each offered tool, by name.
        marked_only: The model has a tool API, so a call in its text is more likely quoted than meant. It counts only
            if it is clearly marked, follows a whole sentence or nothing, and ends the reply.
        was_shown: Whether the model was shown this very text, by the user or in a result.
    """

    def __init__(
        self,
        tools: Mapping[str, Mapping[str, Any]],
        *,
        marked_only: bool = False,
        was_shown: Callable[[str], bool] = lambda text: False,
    ) -> None:
        self._has_api, self._was_shown = marked_only, was_shown
        self._markers = marker_table(marked_only)
        self._reader = Reader(tools)
        self._calls: list[TextCall] = []
        self._tail = ""
        """The end of the prose so far."""
        self._shows_think = False
        """The prose holds an opening tag, so a closing one is prose too."""
        self._gap = ""
        self._markup: list[str] = []
        """All since the last prose. It is prose too if its calls turn out to be quoted."""
        self._settled = 0
        """How many of the calls came before that."""
        self._interrupts: re.Pattern[str] | None = None
        """Set while prose is flowing: a chunk without this needs no parsing."""
        self._steps = self._read_reply()

    def feed(self, chunk: str) -> list[str | Thought | TextCall]:
        """The prose (as plain strings) and reasoning that this chunk settles."""
        reader = self._reader
        if self._interrupts and chunk and not self._interrupts.search(chunk):
            reader.previous = chunk[-1]
            self._tail = (self._tail + chunk)[-_TAIL_CHARS:]
            return [chunk]
        reader.add(chunk)
        next(self._steps, None)
        self._interrupts = reader.awaited if reader.sink == self._say and not (self._gap or self._markup) else None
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
            if not self._tail or self._calls or self._markup:
                reader.sink = reader.held.append
                self._gap += yield from reader.space()
                reader.release()
            if opening and not self._tail and not self._calls and not (yield from reader.sees("<")):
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
        reader.mentioned = reader.previous == " " and bool(self._tail) and not self._gap
        reader.may_think = not (self._tail and self._has_api)
        reader.sink = reader.held.append
        reader.advance(len(marker))
        calls: list[TextCall] | None = None
        if self._is_placed_as_prose(marker):
            pass
        elif marker in self._markers.formats:
            calls = yield from self._markers.formats[marker].read(reader, marker)
        elif marker == THINK:
            calls = yield from self._read_thought()
        elif marker == THINK_END and not reader.mentioned:
            # Some chat templates open the reasoning themselves, so all before this tag was reasoning.
            self._calls.clear()
            self._markup.clear()
            self._settled, calls = 0, []
        elif marker == RESULT and self._calls:
            # The model is inventing the result instead of waiting for it. Nothing from here on can be trusted.
            yield from reader.rest()
            calls = []
        if calls is None:
            self._say(reader.release())
        else:
            self._keep(calls)

    def _is_placed_as_prose(self, marker: str) -> bool:
        """Whether what comes before a marker already shows that it is part of the answer."""
        if not self._tail:
            return False
        if self._has_api:
            return marker not in self._markers.formats or not _SENTENCE_ENDED.search(self._tail)
        if marker == THINK_END and self._shows_think:
            return True
        is_prose = bool(_INDENTED.search(self._tail)) or (marker == THINK and self._is_within_sentence())
        self._shows_think |= is_prose and marker == THINK
        return is_prose

    def _is_within_sentence(self) -> bool:
        """Whether the prose so far stops in the middle of a line, and of a sentence."""
        return bool(self._tail.rpartition("\n")[2].strip()) and not _SENTENCE_ENDED.search(self._tail)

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
        if not self._tail:
            yield from reader.space()
        reader.release()
        return []

    def _keep(self, calls: list[TextCall]) -> None:
        raw = self._reader.release()
        self._markup += [self._gap, raw]
        self._gap = ""
        self._calls += [call._replace(raw=raw.strip()) if call.problem else call for call in calls]
        may_be_copy = (self._tail or self._has_api) and calls and not any(call.problem for call in calls)
        if may_be_copy and self._was_shown(raw.strip()):
            self._withdraw()
        else:
            self._reader.previous = "\n"

    def _say(self, text: str) -> None:
        if self._markup:
            self._settle(has_prose_after=bool(text))
        text, self._gap = self._gap + text, ""
        if text:
            self._tail = (self._tail + text)[-_TAIL_CHARS:]
            self._reader.pieces.append(text)

    def _settle(self, *, has_prose_after: bool) -> None:
        """Decides what the markup since the last prose was."""
        has_calls = len(self._calls) > self._settled
        if self._has_api:
            is_quoted = has_calls or bool(self._tail)
        else:
            written = "".join(self._markup) + self._gap
            ends_line = "\n" in written[len(written.rstrip()) :]
            is_quoted = has_calls and has_prose_after and not ends_line and self._is_within_sentence()
        if is_quoted:
            self._withdraw()
        self._markup.clear()
        self._settled = len(self._calls)

    def _withdraw(self) -> None:
        """Makes prose of the markup since the last prose."""
        self._gap = "".join(self._markup) + self._gap
        del self._calls[self._settled :]
        self._markup.clear()
        self._say("")
