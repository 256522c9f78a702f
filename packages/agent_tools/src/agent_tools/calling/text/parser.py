"""Splits a streamed reply into prose, reasoning and calls, in any format that is registered here.

The result is the same however the reply is cut into chunks, and takes time linear in its length. Nothing is evaluated.
Markup that is only quoted stays in the prose exactly as it was written.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from agent_core import ConfigurationError

from . import SIGNS
from .json_formats import BARE_JSON, FUNCTOOLS, HERMES, LISTS, LLAMA, MISTRAL
from .python_format import BARE_PYTHON, PYTHON_LIST
from .reader import BLANKS, Reader, Reading, TextCall, TextFormat, Thought, branches, broken, cut_off
from .token_formats import DEEPSEEK, GEMMA, GEMMA_THOUGHT, HARMONY, HARMONY_OPENING, KIMI
from .values import call_with
from .xml_formats import MINIMAX, QWEN

_THINK, _THINK_END, _RESULT = "<think>", "</think>", "<tool_response>"
_TAIL_CHARS = 16
_SENTENCE_ENDED = re.compile(rf"(?:[.!?…。！？]|{_THINK_END})(?: ?|\s*\n)\Z")
_INDENTED = re.compile(r"\n\r?\n(?: {4}|\t)[ \t]*\Z")
_QUOTES = '`~"“>'
_QUOTATION = r'`|~|"|“|>(?<![^\n]>)'
"""Matches wherever code or a quotation may begin."""
_SHORT_QUOTATION = r'(?<=[\W_])"[^"\\\n]*+"'
"""The commonest kind, as in an HTML attribute, when all of it has come."""
_RUNS = {"`": re.compile("`*"), "~": re.compile("~*")}

_FORMATS = [
    HERMES,
    MISTRAL,
    LLAMA,
    LISTS,
    FUNCTOOLS,
    QWEN,
    MINIMAX,
    DEEPSEEK,
    KIMI,
    GEMMA,
    GEMMA_THOUGHT,
    HARMONY,
    HARMONY_OPENING,
    PYTHON_LIST,
    BARE_PYTHON,
    BARE_JSON,
]


def register_text_format(
    start: str, end: str, parse: Callable[[str], Iterable[tuple[str, Mapping[str, Any] | str]]]
) -> None:
    """Recognise calls written between `start` and the next `end`, in every agent of this process.

    `parse` gets the text between the two and returns (name, arguments) pairs, the arguments as a mapping or as JSON
    text. If it raises, nothing is run and the model is shown the error. A later format replaces one with its `start`.
    """
    if not start or start[0].isspace() or not end:
        raise ConfigurationError(
            "A text format needs a start marker that does not begin with white space, and an end marker."
        )

    def read(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
        body = yield from reader.through(end)
        if body is None:
            return [cut_off()]
        try:
            return [
                call_with(name, dict(given) if isinstance(given, Mapping) else given) for name, given in parse(body)
            ]
        except Exception as error:  # The body is a model's output, so it can break a parser in any way.
            return [broken("", f"The call could not be read: {error}")]

    _FORMATS.append(TextFormat((start,), read))
    SIGNS.add(start)
    marker_table.cache_clear()


class _MarkerTable(NamedTuple):
    formats: dict[str, TextFormat]
    openings: list[TextFormat]
    """The formats that can only open a reply."""
    by_initial: dict[str, list[str]]
    """Every marker under its first character, the longest first."""
    words: list[str]
    """The markers that must start a word."""
    stop: re.Pattern[str]
    """Matches wherever a marker or a quotation may begin."""
    prose: re.Pattern[str]
    """A run of text that needs no closer look."""


@cache
def marker_table(marked_only: bool) -> _MarkerTable:
    chosen = [entry for entry in _FORMATS if entry.clearly_marked or not marked_only]
    formats = {marker: entry for entry in chosen for marker in entry.markers}
    markers = sorted([*formats, _THINK, _THINK_END, _RESULT], key=len, reverse=True)
    by_initial: dict[str, list[str]] = {}
    for marker in markers:
        by_initial.setdefault(marker[0], []).append(marker)
    words = [marker for marker, entry in formats.items() if entry.starts_word]
    others = [marker for marker in markers if marker not in words]
    stop = "|".join([*branches(others), *branches(words, after_first=r"(?<![^\W_].)"), _QUOTATION])
    initials = re.escape("".join(by_initial) + _QUOTES)
    # Without the last branch, which never matches, Python before 3.11.5 keeps what a failed branch has read.
    prose = f"(?:[^{initials}]++|{_SHORT_QUOTATION}|(?!{stop}).|(?!))*+"
    openings = [entry for entry in chosen if not entry.markers]
    return _MarkerTable(formats, openings, by_initial, words, re.compile(stop), re.compile(prose))


class TextCallParser:
    """Parses one reply.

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
                yield from _pass_quotation(reader)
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
        elif marker == _THINK:
            calls = yield from self._read_thought()
        elif marker == _THINK_END and not reader.mentioned:
            # Some chat templates open the reasoning themselves, so all before this tag was reasoning.
            self._calls.clear()
            self._markup.clear()
            self._settled, calls = 0, []
        elif marker == _RESULT and self._calls:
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
        if marker == _THINK_END and self._shows_think:
            return True
        is_prose = bool(_INDENTED.search(self._tail)) or (marker == _THINK and self._is_within_sentence())
        self._shows_think |= is_prose and marker == _THINK
        return is_prose

    def _is_within_sentence(self) -> bool:
        """Whether the prose so far stops in the middle of a line, and of a sentence."""
        return bool(self._tail.rpartition("\n")[2].strip()) and not _SENTENCE_ENDED.search(self._tail)

    def _read_thought(self) -> Reading[list[TextCall] | None]:
        reader = self._reader
        if reader.mentioned:  # The text waits for a closing tag to prove it reasoning.
            thought = yield from reader.through(_THINK_END)
            if thought is None:
                return None
            if thought:
                reader.think(thought)
        else:
            yield from reader.think_before(_THINK_END)
            yield from reader.take(_THINK_END)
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


def _pass_quotation(reader: Reader) -> Reading[None]:
    """Read the next character and, if it opens code or a quotation, all of that: a call there is an example.

    Only a fence outlasts its line, so a stray quote cannot hide a call further down.
    """
    previous, character = reader.previous, (yield from reader.peek())
    if character in _RUNS:
        run = yield from reader.span(_RUNS[character])
        if character == "`" or (len(run) >= 3 and previous == "\n"):
            yield from _pass_code(reader, run)
        return
    reader.advance(1)
    if character == ">" and previous == "\n":
        yield from reader.before("\n")
    elif character in '"“' and not previous.isalnum():
        closer = '"' if character == '"' else "”"
        yield from reader.before(closer, "\\", "\n")
        while (yield from reader.take("\\\\", '\\"', "\\")):
            yield from reader.before(closer, "\\", "\n")
        yield from reader.take(closer)


def _pass_code(reader: Reader, opener: str) -> Reading[None]:
    run = _RUNS[opener[0]]
    while (yield from reader.peek()) not in ("", "\n"):
        yield from reader.before(opener[0], "\n")
        if len((yield from reader.span(run))) == len(opener):
            return
    while len(opener) >= 3 and (yield from reader.peek()):
        yield from reader.before(opener)
        starts_line = reader.previous == "\n"
        yield from reader.span(run)
        yield from reader.span(BLANKS)
        following = yield from reader.peek()
        if following == "\n" or (starts_line and not following.isalnum()):
            return
