"""Read a call's arguments, mending only what can mean one thing.

A general JSON repairer guesses: it completes a truncated value and picks one of two objects. A guess here would
run a tool with arguments that the model never wrote, so anything doubtful goes back to the model instead.
"""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

MAX_DEPTH = 100

_CUT = "The call was cut off before its end, so it was not run. Send it again, in smaller pieces if it is long."
_TOO_DEEP = f"The arguments are nested more than {MAX_DEPTH} levels deep."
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
    raise BadArguments(_TOO_DEEP)


def _finite(number: str) -> float:
    value = float(number)
    if not math.isfinite(value):
        raise BadArguments(f"The arguments hold {number[:20]}, which is not a finite number.")
    return value


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)


def _decode(text: str) -> Any:
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise BadArguments(_TOO_DEEP) from None
    except (json.JSONDecodeError, BadArguments):
        raise
    except ValueError:  # Python refuses to convert an integer of thousands of digits.
        raise BadArguments("The arguments hold a number with too many digits.") from None
    if text.count("{") + text.count("[") > MAX_DEPTH:
        check_json(value)
    return value


def _unfenced(text: str) -> str:
    text = text.strip()
    fence = _OPENING_FENCE.match(text)
    return text[fence.end() :].removesuffix("```") if fence else text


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
    """A copy of the arguments in which a value of the wrong type is converted, where the schema leaves no doubt."""
    coerced: dict[str, Any] = _coerce(dict(arguments), [schema], schema, 0)
    return coerced


def property_types(schema: Mapping[str, Any], name: str) -> set[str]:
    """The JSON types that an object's schema allows for one property."""
    return _types(_branches(_property_schemas(_branches([schema], schema), name), schema))


_TYPE_NAMES: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_Schema = Mapping[str, Any]


def _coerce(value: Any, schemas: list[Any], root: _Schema, depth: int) -> Any:
    branches = _branches(schemas, root)
    if depth > MAX_DEPTH or not all(branches):
        return value
    if isinstance(value, str):
        value = _decoded(value, _types(branches))
    branches = [branch for branch in branches if _TYPE_NAMES.get(type(value)) in _types([branch])]
    if isinstance(value, list) and branches:
        return [_coerce(item, _item_schemas(branches, at), root, depth + 1) for at, item in enumerate(value)]
    if isinstance(value, dict) and branches:
        branches = [branch for branch in branches if _may_describe(branch, value)] or branches
        mended = {}
        for name, item in value.items():
            allowed = _property_schemas(branches, name)
            required = any(name in _list(branch.get("required")) for branch in branches)
            if item is not None or required or "null" in _types(_branches(allowed, root)):
                mended[name] = _coerce(item, allowed, root, depth + 1)
        return mended
    return value


def _decoded(text: str, types: set[str]) -> Any:
    if "string" in types:
        return text
    try:
        value = read_json(text.lower() if text.lower() in ("true", "false") else text)
    except BadArguments:
        return text
    if isinstance(value, float) and "number" not in types and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    return value if value is None or _TYPE_NAMES[type(value)] in types else text


def _branches(schemas: list[Any], root: _Schema) -> list[_Schema]:
    """The plain schemas of which a value must match one, with references and unions opened. `{}` allows anything."""
    found: list[_Schema] = []
    waiting, opened = list(schemas), set()
    while waiting:
        schema = waiting.pop()
        if not isinstance(schema, Mapping):
            found.append({})
        elif isinstance(reference := schema.get("$ref"), str):
            if reference not in opened:
                opened.add(reference)
                waiting.append(_resolve(reference, root))
        elif "properties" in schema or "items" in schema:
            found.append(schema)
        elif choices := _list(schema.get("anyOf") or schema.get("oneOf")):
            shared = {"type": schema["type"]} if "type" in schema else {}
            waiting += [{**shared, **choice} if isinstance(choice, Mapping) else choice for choice in choices]
        elif len(parts := _list(schema.get("allOf"))) == 1:
            waiting += parts
        else:
            found.append(schema)
    return found or [{}]


def _resolve(reference: str, root: _Schema) -> Any:
    start, *steps = reference.split("/")
    target: Any = root if start == "#" else None
    for step in steps:
        target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, Mapping) else None
    return target


def _types(branches: list[_Schema]) -> set[str]:
    types: set[str] = set()
    for branch in branches:
        values = [branch["const"]] if "const" in branch else _list(branch.get("enum"))
        declared = [branch["type"]] if isinstance(branch.get("type"), str) else _list(branch.get("type"))
        types.update(declared or [_TYPE_NAMES.get(type(value), "") for value in values] or _TYPE_NAMES.values())
    return types | {"integer"} if "number" in types else types


def _may_describe(branch: _Schema, value: dict[str, Any]) -> bool:
    """Whether this member of a union of objects can be the one meant, going by required names and constant tags."""
    properties = branch.get("properties", {}).items()
    tags = {name: schema["const"] for name, schema in properties if isinstance(schema, Mapping) and "const" in schema}
    return all(name in value for name in _list(branch.get("required"))) and all(
        value.get(name, tag) == tag for name, tag in tags.items()
    )


def _property_schemas(branches: list[_Schema], name: str) -> list[Any]:
    declared = [branch["properties"][name] for branch in branches if name in branch.get("properties", ())]
    return declared or [branch.get("additionalProperties") for branch in branches]


def _item_schemas(branches: list[_Schema], at: int) -> list[Any]:
    positional = [_list(branch.get("prefixItems") or branch.get("items")) for branch in branches]
    return [row[at] if at < len(row) else branch.get("items") for row, branch in zip(positional, branches, strict=True)]


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
