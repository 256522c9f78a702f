"""A cursor over a reply that is still arriving.

Each reading method is a generator that pauses until enough text has come. A format is therefore written as if it
had the whole reply, and cannot tell where the chunks were cut.
"""

import re
from collections.abc import Callable, Generator, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ...tools.arguments import BadArguments

T = TypeVar("T")
Reading: TypeAlias = Generator[None, None, T]

BLANKS = re.compile(r"[ \t\r]*")
_SPACE = re.compile(r"\s*")
_NAME = re.compile(r"[\w./:-]*")
_STRUCTURE = re.compile(r"""[][{}()"'<,]""")
# Enough to tell a marker from an HTML tag. Whoever stops at a match compares the whole marker.
_COMPARED_CHARS = 8


class Thought(NamedTuple):
    """A stretch of reasoning."""

    text: str


class TextCall(NamedTuple):
    """A call found in a reply. One with a `problem` must not be run: `raw` then holds what the model wrote."""

    name: str
    arguments: dict[str, Any]
    problem: BadArguments | None = None
    raw: str = ""


def broken(name: str, problem: str) -> TextCall:
    return TextCall(name, {}, BadArguments(problem))


def cut_off(name: str = "") -> TextCall:
    return TextCall(name, {}, BadArguments(cut=True))


class TextFormat(NamedTuple):
    """One way of writing calls.

    `read` starts just after one of the `markers`. It returns the calls, an empty list for markup to hide, or None
    if the text was prose after all. A format without markers is tried once, where the reply begins.
    """

    markers: tuple[str, ...]
    read: Callable[["Reader", str], Reading[list[TextCall] | None]]
    clearly_marked: bool = True
    starts_word: bool = False
    """Its markers do not count just after a letter or a digit."""


class Reader:
    def __init__(self, tools: Mapping[str, Mapping[str, Any]]) -> None:
        self.tools = tools
        self.text = ""
        self.at = 0
        self.ended = False
        self.previous = "\n"
        """The last character read."""
        self.mentioned = False
        """The last marker stands within a sentence, which may only be talking about it."""
        self.may_think = True
        """If not, reasoning is held like any other markup."""
        self.held: list[str] = []
        self.sink: Callable[[str], None] = self.held.append
        """Receives all text as it is read."""
        self.awaited: re.Pattern[str] | None = None
        """While paused with nothing left over: a chunk without this would go straight to the sink."""
        self.pieces: list[str | Thought | TextCall] = []

    def add(self, chunk: str) -> None:
        self.text = self.text[self.at :] + chunk
        self.at = 0

    def release(self) -> str:
        """All that was held since the last release."""
        text = "".join(self.held)
        self.held.clear()
        return text

    def rewind(self, keep: int = 0) -> None:
        """Put held text back, but for its first `keep` pieces. Beyond a reply's opening this would be quadratic."""
        self.text = "".join(self.held[keep:]) + self.text[self.at :]
        self.at = 0
        del self.held[keep:]

    def think(self, text: str) -> None:
        self.pieces.append(Thought(text))

    def unfinished(self, name: str = "") -> list[TextCall] | None:
        """What a reply that ends just after a marker holds: a call that was cut off, or prose."""
        return None if self.mentioned else [cut_off(name)]

    def advance(self, count: int) -> str:
        text = self.text[self.at : self.at + count]
        if text:
            self.at += len(text)
            self.previous = text[-1]
            self.sink(text)
        return text

    def advance_over(self, run: re.Pattern[str]) -> None:
        """Read as much of such a run as has already come."""
        if match := run.match(self.text, self.at):
            self.advance(match.end() - self.at)

    def peek(self) -> Reading[str]:
        """The next character, or "" at the end of the reply."""
        while self.at == len(self.text) and not self.ended:
            yield
        return self.text[self.at : self.at + 1]

    def sees(self, *options: str) -> Reading[str]:
        """The first of the options that comes next, or ""."""
        for option in options:
            while not self.text.startswith(option, self.at):
                if self.ended or not option.startswith(self.text[self.at : self.at + len(option)]):
                    break
                yield
            else:
                return option
        return ""

    def take(self, *options: str) -> Reading[str]:
        return self.advance(len((yield from self.sees(*options))))

    def skip(self, *options: str) -> Reading[str]:
        """Pass white space, then take one of the options if it is there."""
        yield from self.space()
        return (yield from self.take(*options))

    def stops_in(self, *options: str) -> Reading[bool]:
        """Whether the reply ends here or partway through one of the options. If so, the remnant is read."""
        yield from self.sees(*options)
        for option in options:
            rest = self.text[self.at : self.at + len(option)]
            if self.ended and rest != option and option.startswith(rest):
                self.advance(len(rest))
                return True
        return False

    def closing(self, *markers: str) -> Reading[None]:
        """Pass one of these closing markers if it comes next, or what the reply's end has left of it."""
        yield from self.skip(*markers)
        yield from self.stops_in(*markers)

    def span(self, run: re.Pattern[str]) -> Reading[str]:
        """A run of one class of characters."""
        parts = []
        while (yield from self.peek()) and (match := run.match(self.text, self.at)) and match[0]:
            parts.append(self.advance(len(match[0])))
        return "".join(parts)

    def space(self) -> Reading[str]:
        return self.span(_SPACE)

    def name(self) -> Reading[str]:
        yield from self.space()
        return (yield from self.span(_NAME))

    def seek(self, stop: re.Pattern[str]) -> Reading[str]:
        """The text before the next match."""
        parts = []
        while not (match := stop.search(self.text, self.at)):
            parts.append(self.advance(len(self.text)))
            if self.ended:
                return "".join(parts)
            self.awaited = stop
            yield
            self.awaited = None
        return "".join(parts) + self.advance(match.start() - self.at)

    def before(self, *markers: str) -> Reading[str]:
        """The text before the next of the markers, or all that is left."""
        starts, parts = _start_of_any(markers), []
        while True:
            parts.append((yield from self.seek(starts)))
            if not (yield from self.peek()) or (yield from self.sees(*markers)):
                return "".join(parts)
            parts.append(self.advance(1))

    def through(self, marker: str) -> Reading[str | None]:
        """The text before the marker, which is passed too. None if it never comes."""
        text = yield from self.before(marker)
        return text if (yield from self.take(marker)) else None

    def think_before(self, *markers: str) -> Reading[None]:
        """Read up to the next of the markers, as reasoning."""
        self.sink = self.think if self.may_think else self.held.append
        yield from self.before(*markers)
        self.sink = self.held.append

    def rest(self) -> Reading[None]:
        """Read all that is still to come."""
        while (yield from self.peek()):
            self.advance(len(self.text))

    def value(self) -> Reading[tuple[str, bool]]:
        """One JSON or Python value, and whether its brackets and strings all closed.

        It stops at a `<` outside a string, so that a missing brace does not swallow the closing tag.
        """
        parts: list[str] = []
        depth = 0
        while True:
            parts.append((yield from self.seek(_STRUCTURE)))
            character = yield from self.peek()
            if character in ("", "<"):
                return "".join(parts), False
            if character in "\"'":
                parts.append((yield from self.string(character)))
            elif depth == 0 and character in ",)]}":
                return "".join(parts), True
            else:
                parts.append(self.advance(1))
                depth += (character in "([{") - (character in ")]}")
                if depth == 0:
                    return "".join(parts), True

    def string(self, character: str) -> Reading[str]:
        """A JSON or Python string that opens with this quote, as it is written."""
        quote = yield from self.take(character * 3, character)
        parts = [quote]
        while True:
            parts.append((yield from self.before(quote, "\\")))
            parts.append((yield from self.take(quote, "\\")))
            if parts[-1] != "\\":
                return "".join(parts)
            parts.append(self.advance(len((yield from self.peek()))))


@lru_cache(maxsize=128)
def _start_of_any(markers: tuple[str, ...]) -> re.Pattern[str]:
    """Matches wherever one of the markers may begin."""
    return re.compile("|".join(branches(markers)))


def branches(markers: Iterable[str], after_first: str = "") -> list[str]:
    """A pattern for each first character. Markers that start alike share one, so a mismatch is found once."""
    endings: dict[str, list[str]] = {}
    for marker in markers:
        endings.setdefault(marker[0], []).append(marker[1:_COMPARED_CHARS])
    return [re.escape(first) + after_first + _rest_of(rests) for first, rests in endings.items()]


def _rest_of(endings: list[str]) -> str:
    if "" in endings:
        return ""
    return "(?:" + "|".join([*branches(endings), r"\Z"]) + ")"
