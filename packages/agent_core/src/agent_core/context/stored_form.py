"""The stored form of a context: JSON with a version, the messages and the state.

What one release writes, every later release opens. A part is stored under its ``kind``, never its module, and one of an
unknown kind is kept as it is. A damaged context raises ``ContextError``.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from .._internal.extras import installed_runtimes
from .._internal.jsonio import MAX_DEPTH, JSONObject, parse_json
from ..errors import AgentError, ContextError
from .messages import Charge, Message
from .parts import PART_TYPES, Part, UnknownPart

if TYPE_CHECKING:
    import cattrs

VERSION = 1

T = TypeVar("T")


def dump_context(messages: Iterable[Message], state: Mapping[str, Any]) -> str:
    stored = [dump_message(message) for message in messages]
    try:
        return json.dumps({"version": VERSION, "messages": stored, "state": dict(state)})
    except TypeError as error:
        raise ContextError(f"The context cannot be saved, because its state is not JSON: {error}.") from error


def load_context(text: str | bytes) -> tuple[tuple[Message, ...], JSONObject]:
    try:
        decoded = text.decode() if isinstance(text, bytes) else text
        data = parse_json(decoded.removeprefix("\ufeff"), 2 * MAX_DEPTH)
    except ValueError as error:
        raise ContextError(f"A saved context is UTF-8 JSON, and this is not: {error}.") from error
    match data:
        case {"version": int(version)} if version > VERSION:
            raise ContextError(
                f"The context has format version {version}, and this release reads up to {VERSION}. Upgrade agent-core."
            )
        case {"version": int(), "messages": list(messages), "state": dict(state)}:
            return tuple(load_message(message) for message in messages), state
    raise ContextError("This is not a saved context: it needs a version, a list of messages and a state object.")


def dump_message(message: Message) -> JSONObject:
    """One message as it stands in a saved context."""
    stored: JSONObject = _converter().unstructure(message)
    return stored


def load_message(data: Any) -> Message:
    """The message that ``dump_message`` gave. Raises ContextError if it is damaged."""
    return _load(data, Message, "message")


def dump_charges(charges: Iterable[Charge]) -> list[JSONObject]:
    return [_converter().unstructure(charge) for charge in charges]


def load_charges(data: Any) -> tuple[Charge, ...]:
    return _load(data, tuple[Charge, ...], "list of charges")


def _load(data: Any, cls: type[T], what: str) -> T:
    import cattrs

    try:
        return _converter().structure(data, cls)
    except (cattrs.BaseValidationError, TypeError, AgentError) as error:
        raise ContextError(f"A saved {what} is damaged: {'; '.join(cattrs.transform_error(error))}.") from error


def dump_part(part: Part) -> JSONObject:
    """One part as it stands in a saved context."""
    if isinstance(part, UnknownPart):
        return part.stored
    return {"kind": part.kind, **_converter().unstructure(part)}


def load_part(data: JSONObject) -> Part:
    """The part that ``dump_part`` gave. One of an unknown kind is kept as it is."""
    if data["kind"] not in PART_TYPES:
        installed_runtimes()  # Importing a runtime defines its parts.
    if data["kind"] not in PART_TYPES:
        return UnknownPart(data)
    part: Part = _converter().structure(data, PART_TYPES[data["kind"]])
    return part


def _load_str(value: Any, _: type) -> str:
    # cattrs would turn anything into a string, and so hide damage.
    if not isinstance(value, str):
        raise TypeError
    return value


def _load_label(value: Any, cls: type) -> str | None:
    """An id or a name is stored as the server gave it, and some give numbers."""
    if value is None:
        return None
    return str(value) if type(value) in (int, float) else _load_str(value, cls)


@cache
def _converter() -> cattrs.Converter:
    import cattrs

    converter = cattrs.Converter(omit_if_default=True, unstruct_collection_overrides={tuple: list})
    converter.register_structure_hook(str, _load_str)
    converter.register_structure_hook_func(lambda cls: cls == str | None, _load_label)
    converter.register_unstructure_hook(Decimal, str)
    converter.register_structure_hook(Decimal, lambda text, _: Decimal(str(text)))
    converter.register_unstructure_hook_func(lambda cls: cls is Part, dump_part)
    converter.register_structure_hook_func(lambda cls: cls is Part, lambda data, _: load_part(data))
    return converter
