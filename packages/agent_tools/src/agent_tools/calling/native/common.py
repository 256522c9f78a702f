"""What the adapters share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

from agent_core.extend import JSONObject, well_formed

from ...records.parts import ToolCall
from ...tools.arguments import BadArguments, excerpt, parse_arguments
from ...tools.tool import Tool
from ...tools.toolset import wire_name


class Fragment(NamedTuple):
    """A streamed piece of the call that has this ``key`` in its reply. One with a ``name`` opens the call."""

    key: Hashable
    text: str = ""
    id: str = ""
    name: str = ""


FragmentReader: TypeAlias = Callable[[JSONObject], Iterable[Fragment]]
"""Takes the items of one stream in turn."""


def read_call(call_id: Any, name: Any, arguments: Any, replay: JSONObject) -> ToolCall:
    """A call from whatever the wire held. Unreadable arguments are replaced, or every later request would fail."""
    call_id, name = str(call_id or ""), well_formed(str(name or ""))
    try:
        return ToolCall(call_id, name, parse_arguments(arguments), replay=replay)
    except BadArguments as error:
        return ToolCall(call_id, name, {}, f"{error} You sent: {excerpt(well_formed(str(arguments)))}", replay=replay)


def definition(tool: Tool, schema_key: str) -> JSONObject:
    return {"name": wire_name(tool.name), "description": tool.description, schema_key: tool.parameters}


def without(data: JSONObject, *keys: str) -> JSONObject:
    return {key: value for key, value in data.items() if key not in keys}
