"""Reads a call's arguments, mending only what can mean one thing.

A general JSON repairer guesses: it completes a truncated value and picks one of two objects. A guess here would
run a tool with arguments that the model never wrote, so anything doubtful goes back to the model instead.
"""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from agent_core.extend.plumbing import Subschema, parse_json

MAX_DEPTH = 100
_QUOTED_CHARS = 1000

_CUT = "The call was cut off before its end, so it was not run. Send it again, in smaller pieces if it is long."
_OPENING_FENCE = re.compile(r"```[\w-]*")
_TOKEN = re.compile(
    r"""
      (?P<skip> \s+ | //[^\n]* )
    | (?P<string> "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' | “[^”]*” )
    | (?P<unclosed> ["'“].* )
    | (?P<word> [\w.+$-]+ )
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r'\\u[0-9a-fA-F]{4}|\\.|"', re.DOTALL)
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


class BadArguments(ValueError):
    """Arguments that cannot be read. The text is written for the model; `cut` says that they stop before their end."""

    def __init__(self, message: str = _CUT, *, cut: bool = False) -> None:
        super().__init__(message)
        self.cut = cut


def excerpt(written: str) -> str:
    """Enough of a bad call for the model to know it again."""
    if len(written) <= _QUOTED_CHARS:
        return written
    return f"{written[:_QUOTED_CHARS]}..."


def parse_arguments(raw: object) -> dict[str, Any]:
    """The arguments that a model sent as JSON text, as an object, or not at all."""
    value = raw
    for _ in range(2):  # The second round is for an object that was encoded twice.
        if isinstance(value, str):
            value = read_json(value) if value.strip() else None
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise BadArguments(f'The arguments must be one JSON object, like {{"name": "value"}}, not {_kind(value)}.')
    if value is raw:
        check_json(value)
    return value


def read_json(text: str) -> Any:
    """One JSON value, forgiving fences, comments, trailing commas, other quotes, bare keys and Python's constants."""
    try:
        return _decode(text)
    except json.JSONDecodeError:
        tokens = _mended_tokens(_unfenced(text))
    mended = " ".join(tokens)
    try:
        return _decode(mended)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            raise BadArguments("The arguments must be exactly one JSON object, but more text follows it.") from None
        unclosed = tokens.count("{") + tokens.count("[") > tokens.count("}") + tokens.count("]")
        if unclosed and error.pos >= len(mended) - len(tokens[-1]):
            raise BadArguments(cut=True) from None
        near = mended[max(error.pos - 20, 0) : error.pos + 20]
        raise BadArguments(
            f"The arguments are not valid JSON: {error.msg.removesuffix(' at')} near `{near}`."
        ) from None


def check_json(value: object) -> None:
    """Refuse a value that could not be stored or sent as JSON."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        for item in level:
            if isinstance(item, float) and not math.isfinite(item):
                raise BadArguments("The arguments hold NaN or an infinite number, which JSON does not allow.")
        if not containers:
            return
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    raise BadArguments(f"The arguments are nested more than {MAX_DEPTH} levels deep.")


def _decode(text: str) -> Any:
    try:
        value = parse_json(text, MAX_DEPTH, by_hand=True)
    except json.JSONDecodeError:
        raise
    except ValueError as error:
        raise BadArguments(f"The arguments cannot be read: {error}.") from None
    check_json(value)
    return value


def _unfenced(text: str) -> str:
    text = text.strip()
    fence = _OPENING_FENCE.match(text)
    if fence:
        return text[fence.end() :].removesuffix("```")
    return text


def _mended_tokens(text: str) -> list[str]:
    tokens: list[str] = []
    for match in _TOKEN.finditer(text):
        token, last = match[0], tokens[-1] if tokens else ""
        if match.lastgroup == "skip":
            continue
        if match.lastgroup == "string":
            token = _json_string(token[1:-1])
        elif match.lastgroup == "word":
            token = _PYTHON_WORDS.get(token, token)
        elif token == ":" and last.replace("-", "_").isidentifier():
            tokens[-1] = f'"{last}"'
        elif token in ("}", "]") and last == "," and len(tokens) > 1 and tokens[-2] not in ("{", "[", ","):
            tokens.pop()
        tokens.append(token)
    return tokens


def _json_string(body: str) -> str:
    # In "\d+" the backslash can only be literal. In "C:\new\dir" one of the two reads as an escape, so neither is safe.
    escapes = {found for found in _ESCAPE.findall(body) if found not in ('"', '\\"', "\\'")}
    literal = all(len(escape) == 2 and escape[1] not in "\\/bfnrtu" for escape in escapes)
    changes = {'"': '\\"', "\\'": "'"} | ({escape: "\\" + escape for escape in escapes} if literal else {})
    return '"' + _ESCAPE.sub(lambda match: changes.get(match[0], match[0]), body) + '"'


def _kind(value: object) -> str:
    kinds = {str: "a string", list: "a list", bool: "a boolean", int: "a number", float: "a number"}
    return kinds.get(type(value), type(value).__name__)


def coerce(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """Converts an argument of the wrong type, such as "7" for a number, where its schema leaves no doubt.

    There are two changes. A string is read as JSON where no string is allowed, and a null is taken to mean "left out"
    for an optional property that cannot be null. Whatever else is wrong is left for validation to report.
    """
    coerced: dict[str, Any] = _coerce(dict(arguments), Subschema(schema), 0)
    return coerced


def _coerce(value: Any, place: Subschema, depth: int) -> Any:
    if isinstance(value, str) and place.may_read(value):
        value = _from_text(value, place)
    if depth > MAX_DEPTH or not isinstance(value, list | dict):
        return value
    place = place.fitting(value)
    if isinstance(value, list):
        return [_coerce(item, place.at(index), depth + 1) for index, item in enumerate(value)]
    return {
        name: _coerce(item, place.at(name), depth + 1)
        for name, item in value.items()
        if item is not None or not place.is_optional(name) or "null" in place.at(name).types
    }


def _from_text(text: str, place: Subschema) -> Any:
    try:
        value = read_json(text.lower() if text.lower() in ("true", "false") else text)
    except BadArguments:
        return text
    if type(value) is float and value.is_integer() and abs(value) < 2**53 and not place.allows(value):
        value = int(value)
    if value is None or place.allows(value):
        return value
    return text
