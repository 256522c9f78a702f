"""The registry of text formats."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from agent_core import ConfigurationError

from . import (
    SIGNS,
    bare_json,
    deepseek,
    gemma,
    harmony,
    hermes,
    kimi,
    lists,
    llama,
    minimax,
    mistral,
    pythonic,
    quoting,
    qwen_xml,
)
from .markers import branches
from .reader import Reader, Reading, TextCall, TextFormat, broken, cut_off
from .values import call_with

THINK, THINK_END, RESULT = "<think>", "</think>", "<tool_response>"

_FORMATS = [
    hermes.FORMAT,
    mistral.FORMAT,
    llama.FORMAT,
    qwen_xml.FORMAT,
    deepseek.FORMAT,
    kimi.FORMAT,
    gemma.FORMAT,
    gemma.THOUGHT,
    minimax.FORMAT,
    lists.FORMAT,
    lists.FUNCTOOLS,
    harmony.FORMAT,
    harmony.OPENING,
    pythonic.FORMAT,
    pythonic.OPENING,
    bare_json.OPENING,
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


class MarkerTable(NamedTuple):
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
def marker_table(marked_only: bool) -> MarkerTable:
    chosen = [entry for entry in _FORMATS if entry.clearly_marked or not marked_only]
    formats = {marker: entry for entry in chosen for marker in entry.markers}
    markers = sorted([*formats, THINK, THINK_END, RESULT], key=len, reverse=True)
    by_initial: dict[str, list[str]] = {}
    for marker in markers:
        by_initial.setdefault(marker[0], []).append(marker)
    words = [marker for marker, entry in formats.items() if entry.starts_word]
    others = [marker for marker in markers if marker not in words]
    stop = "|".join([*branches(others), *branches(words, after_first=r"(?<![^\W_].)"), quoting.OPENING])
    initials = re.escape("".join(by_initial) + quoting.OPENERS)
    # Without the last branch, which never matches, Python before 3.11.5 keeps what a failed branch has read.
    prose = f"(?:[^{initials}]++|{quoting.SHORT_QUOTATION}|(?!{stop}).|(?!))*+"
    openings = [entry for entry in chosen if not entry.markers]
    return MarkerTable(formats, openings, by_initial, words, re.compile(stop), re.compile(prose))
