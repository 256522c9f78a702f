"""Reading and writing JSON, and putting a request body together from pieces that are already encoded.

Parsing refuses deep nesting, and keeps the digits that a float would lose. Writing is compact.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from json.scanner import make_scanner
from typing import Any, TypeAlias

from .properties import cached_property

JSONObject: TypeAlias = dict[str, Any]
"""A JSON object, as a dict."""

# Far above any real document, and low enough that walking one never exhausts Python's stack.
MAX_DEPTH = 128


class LongNumber(float):
    """A JSON number that a float cannot hold exactly. It acts as the nearest float, and keeps what was written."""

    written: str


def _parse_float(text: str) -> float:
    number = float(text)
    if (len(text) < 16 and abs(number) > 1e-300) or repr(number) == text or not math.isfinite(number):
        return number
    from decimal import Context, Decimal

    if Decimal(text, Context(traps=[])) == Decimal(repr(number)):
        return number
    long = LongNumber(number)
    long.written = text
    return long


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> JSONObject:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if value != found[key]:
                raise ValueError(f"the key {key[:100]!r} is given twice, with different values")
    return found


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number in JSON")


_WRITTEN: JSONObject = {"object_pairs_hook": _with_unique_keys, "parse_constant": _refuse_constant}
_scan = make_scanner(json.JSONDecoder(parse_float=_parse_float))  # type: ignore[arg-type]
_scan_written = make_scanner(json.JSONDecoder(parse_float=_parse_float, strict=False, **_WRITTEN))  # type: ignore[arg-type]
_scan_keys = make_scanner(json.JSONDecoder(**_WRITTEN))  # type: ignore[arg-type]
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def parse_json(text: str, max_depth: int = MAX_DEPTH, *, by_hand: bool = False) -> Any:
    """Like ``json.loads``. Raises ValueError for bad or too deep JSON.

    ``by_hand`` is for what a model or a person wrote. A raw line break in a string then means itself, and a key with
    two different values is refused, as is NaN, which would pass every bound.
    """
    return _parsed(text, _scan_written if by_hand else _scan, max_depth)


def check_structure(text: str) -> None:
    """Raises ValueError for a key with two values, NaN or too deep nesting, for half the cost of ``parse_json``."""
    _parsed(text, _scan_keys, MAX_DEPTH)


def _parsed(text: str, scan: Callable[[str, int], tuple[Any, int]], max_depth: int) -> Any:
    text = text.strip(" \t\n\r")  # json.loads does this with two patterns, which is a tenth of a streamed chunk's cost.
    try:
        value, end = scan(text, 0)
    except StopIteration as stop:
        raise json.JSONDecodeError("Expecting value", text, stop.value) from None
    except RecursionError:
        raise ValueError(f"JSON is nested more than {max_depth} levels deep") from None
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    if len(text) > 2 * max_depth and text.count("[") + text.count("{") > max_depth:
        _check_depth(value, max_depth)
    return value


def _check_depth(value: Any, max_depth: int) -> None:
    level = [value]
    for _ in range(max_depth + 1):
        containers = [v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)]
        if not containers:
            return
        level = [child for container in containers for child in container]
    raise ValueError(f"JSON is nested more than {max_depth} levels deep")


def json_text(value: Any) -> str:
    """Compact JSON. Raises ValueError for NaN and infinity."""
    return _encode(value)


def exact_json_text(value: Any) -> str:
    """JSON in which each ``LongNumber`` stands as it was written. ``json`` has no way to write given digits."""
    mark = os.urandom(16).hex()

    def marked(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: marked(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [marked(item) for item in value]
        return f"{mark}{value.written}{mark}" if isinstance(value, LongNumber) else value

    return json.dumps(marked(value), ensure_ascii=False).replace(f'"{mark}', "").replace(f'{mark}"', "")


def json_bytes(value: Any) -> bytes:
    return value.encoded if isinstance(value, _Static) else _as_bytes(value)


def _as_bytes(value: Any) -> bytes:
    # Anthropic rejects a lone surrogate even when it is escaped, so it is sent as "?".
    return _encode(value).encode("utf-8", "replace")


def well_formed(text: str) -> str:
    """Joins surrogate pairs that a stream split, and replaces lone surrogates."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _Static:
    @cached_property
    def encoded(self) -> bytes:
        """The field as JSON."""
        return _as_bytes(self)


class StaticList(_Static, list[Any]):
    """A body field that never changes, and so is encoded only once."""


class StaticObject(_Static, JSONObject):
    """Like ``StaticList``, for a field that is an object."""


def encode_body(fields: JSONObject, history_key: str, history: Iterable[bytes]) -> bytes:
    """A request body with its already encoded history last, so that a longer history only extends the bytes."""
    pairs = [_as_bytes(name) + b":" + json_bytes(value) for name, value in fields.items()]
    items = list(history) or [b""]
    # The ends are added to the pieces, not to the whole, which would be copied again.
    items[0] = b"{" + b",".join([*pairs, json_bytes(history_key) + b":["]) + items[0]
    items[-1] += b"]}"
    return b",".join(items)


def merge(base: JSONObject, extra: Mapping[str, Any]) -> JSONObject:
    """Objects merge, lists join, None removes a field, and anything else replaces it."""
    merged = dict(base)
    for key, value in extra.items():
        old = merged.get(key)
        if value is None:
            merged.pop(key, None)
        elif isinstance(old, dict) and isinstance(value, Mapping):
            merged[key] = merge(old, value)
        elif isinstance(old, list) and isinstance(value, list):
            merged[key] = old + value
        else:
            merged[key] = value
    return merged
