"""The registry of text formats."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from . import bare_json, deepseek, harmony, hermes, llama, mistral, pythonic, qwen_xml
from .reader import Reader, Reading, TextCall, TextFormat, broken, cut_off
from .values import call_with

_FORMATS = [
    hermes.FORMAT,
    mistral.FORMAT,
    llama.FORMAT,
    qwen_xml.FORMAT,
    deepseek.FORMAT,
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
        raise ValueError("A text format needs a start marker that does not begin with white space, and an end marker.")

    def read(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
        body = yield from reader.before(end)
        if not (yield from reader.take(end)):
            return [cut_off()]
        try:
            return [
                call_with(name, dict(given) if isinstance(given, Mapping) else given) for name, given in parse(body)
            ]
        except Exception as error:  # The body is a model's output, so it can break a parser in any way.
            return [broken("", f"The call could not be read: {error}")]

    _FORMATS.append(TextFormat((start,), read))
    marker_table.cache_clear()


@cache
def marker_table(marked_only: bool) -> tuple[dict[str, TextFormat], list[TextFormat]]:
    """The formats by marker, longest marker first, and those that can only open a reply."""
    formats = [entry for entry in _FORMATS if entry.clearly_marked or not marked_only]
    by_marker = {marker: entry for entry in formats for marker in entry.markers}
    longest_first = dict(sorted(by_marker.items(), key=lambda item: -len(item[0])))
    return longest_first, [entry for entry in formats if not entry.markers]
