"""Python-style calls: `[name(key=value), other()]`. Values must be literals, and nothing is evaluated."""

import ast
import json
import re
import warnings
from decimal import Decimal
from typing import Any

from ...tools.arguments import BadArguments, read_json
from .reader import BLANKS, Reader, Reading, TextCall, TextFormat, broken, cut_off

_KEYWORD = re.compile(r"\s*([\w.$-]+)\s*=(?!=)")


def _read_list(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    """A list within prose. It must start with an offered tool and end its line, or it is only being talked about."""
    yield from reader.space()
    calls = yield from _read_calls(reader)
    if calls is None or not (yield from reader.peek()):
        return calls and [*calls[:-1], cut_off(calls[-1].name)]
    if not (yield from reader.take("]")):
        return None
    yield from reader.span(BLANKS)
    ends_line = (yield from reader.take("<|eot_id|>", "<|eot|>")) or (yield from reader.peek()) in ("", "\n")
    return calls if ends_line else None


def _read_bare(reader: Reader, marker: str) -> Reading[list[TextCall] | None]:
    """Calls without the brackets, which count only as the whole reply."""
    calls = yield from _read_calls(reader)
    return None if (yield from reader.peek()) else calls


def read_marked_python(reader: Reader) -> Reading[list[TextCall] | None]:
    """Calls inside another format's markers. Reads nothing if there are none."""
    if (yield from reader.sees(*(f"[{gap}{name}(" for name in reader.tools for gap in ("", " ", "\n")))):
        reader.advance(1)
        yield from reader.space()
        calls = (yield from _read_calls(reader)) or []
        if (yield from reader.take("]")):
            return calls
        return [*calls[:-1], cut_off(calls[-1].name if calls else "")]
    return (yield from _read_calls(reader))


def _read_calls(reader: Reader) -> Reading[list[TextCall] | None]:
    if not (yield from reader.sees(*(f"{name}(" for name in reader.tools))):
        return None
    return (yield from read_python_calls(reader))


def read_python_calls(reader: Reader) -> Reading[list[TextCall] | None]:
    """Calls with commas between them, whether or not their tools are on offer."""
    calls: list[TextCall] = []
    while name := (yield from reader.name()):
        if not (yield from reader.take("(")):
            if (yield from reader.peek()):
                return None
            return [*calls, cut_off(name)]
        calls.append((yield from _read_call(reader, name)))
        yield from reader.skip(",")
    return calls


def _read_call(reader: Reader, name: str) -> Reading[TextCall]:
    written = [""]
    while True:
        text, closed = yield from reader.value()
        written[-1] += text
        if not closed:
            if (yield from reader.peek()):
                return broken(name, "A bracket is never closed.")
            return cut_off(name)
        end = yield from reader.take(",", ")", "]", "}")
        if end == ",":
            written.append("")
        elif end == ")":
            break
        elif end:
            return broken(name, "The brackets of the call do not match.")
    try:
        return TextCall(name, _arguments(written, list(reader.tools.get(name, {}).get("properties", ()))))
    except BadArguments as problem:
        return TextCall(name, {}, problem)


def _arguments(written: list[str], parameters: list[str]) -> dict[str, Any]:
    # Keywords are split off by hand because a parameter may be called `from` or `max-age`, which Python refuses.
    arguments: dict[str, Any] = {}
    for position, text in enumerate(written if written[-1].strip() else written[:-1]):
        key = parameters[position] if position < len(parameters) else None
        if keyword := _KEYWORD.match(text):
            key, text = keyword[1], text[keyword.end() :]
        if key is None or key in arguments:
            raise BadArguments("Give each argument once, as name=value.")
        arguments[key] = _literal(key, text.strip())
    return arguments


def _literal(key: str, text: str) -> Any:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        try:
            with warnings.catch_warnings(action="ignore"):  # An unknown escape such as "\d" warns.
                text = _as_json(text)
        except (ValueError, SyntaxError, TypeError, ArithmeticError, RecursionError, MemoryError):
            pass  # It may still mix the two languages, as in {'on': true}.
    try:
        return read_json(text)
    except BadArguments:
        raise BadArguments(f"The value of {key!r} must be a plain literal, not a name or an expression.") from None


def _as_json(literal: str) -> str:
    """A Python literal as JSON. A float keeps the digits that were written, which evaluating it would round."""
    lines = literal.encode().splitlines()  # A node's columns count bytes.

    def written(node: ast.expr) -> str:
        match node:
            case ast.List(items) | ast.Tuple(items):
                return f"[{','.join(map(written, items))}]"
            case ast.Dict(keys, values):
                names = [ast.literal_eval(key or "**") for key in keys]
                quoted = [json.dumps(name if isinstance(name, str) else json.dumps(name)) for name in names]
                return (
                    "{" + ",".join(f"{key}:{written(value)}" for key, value in zip(quoted, values, strict=True)) + "}"
                )
            case ast.UnaryOp(ast.USub(), ast.Constant(float()) as number):
                return f"-{written(number)}"
            case ast.UnaryOp(ast.UAdd(), ast.Constant(float()) as number):
                return written(number)
            case ast.Constant(float()):
                digits = f"{Decimal(lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode())}"
                return f"{digits}.0" if digits.isdigit() else digits
        return json.dumps(ast.literal_eval(node))

    return written(ast.parse(literal, mode="eval").body)


PYTHON_LIST = TextFormat(("[",), _read_list, clearly_marked=False)
BARE_PYTHON = TextFormat((), _read_bare, clearly_marked=False)
