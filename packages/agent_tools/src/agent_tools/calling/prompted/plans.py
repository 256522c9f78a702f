"""Judges a small model's plan: which of its calls are worth running, and which tools it may have overlooked."""

from collections.abc import Iterator
from typing import Any

from attrs import evolve

from agent_core.extend import JSONObject

from ...records.parts import READ_RESULT, ToolCall
from ...tools.tool import Tool
from ...tools.toolset import ToolSet
from ...tools.words import words
from .closing import Exchange

_TYPE_NAMES = ("object", "string", "integer", "number", "boolean", "array")
_READING = "get find look lookup list check search read count track show view describe fetch retrieve"
_LOOKUP_NAMES = set(words(_READING))
# A description may also name what comes back, as in "The next high tide".
_LOOKUP_DESCRIPTIONS = set(words(f"{_READING} return the current latest how what when where which who"))
_FILLER = set(words("get find look up list check show give tell how many much what which who when where is are has"))
_FILLER |= set(words("have a an the of in on at to for from by with and or it its this that me my you your i we do s"))


def worth_running(plan: list[ToolCall], toolset: ToolSet, exchange: Exchange, known: str) -> list[ToolCall]:
    if not plan:
        return []
    answered = {call.name for call, result in exchange.calls if result.status == "ok"}
    planned = [_without_stray_type(call, toolset) for call in plan]
    invented = [call for call in planned if call.arguments and not any(found(call, known))]
    # Values from nowhere are placeholders for what another call of the plan will return, so the call waits for the
    # next round. For a tool that has already answered, they are only a variation on a repeat.
    leading = next((call.name for call in planned if call not in invented), plan[0].name)
    idle = [call for call in invented if call.name in answered or call.name != leading]
    return [call for call in planned if call not in idle and not _was_made(call, exchange)]


def overlooked(toolset: ToolSet, exchange: Exchange) -> list[Tool]:
    """The tools to offer on their own. With all on offer, the model keeps choosing those that it chose first.

    It will call almost anything from a short list, so the list holds only tools that look something up.
    """
    worked = {call.name for call, result in exchange.calls if result.status == "ok"}
    failed = {call.name for call, _ in exchange.calls} - worked
    unused = [tool for tool in toolset.tools.values() if tool.name not in worked and only_looks_up(tool)]
    if not worked:
        return [tool for tool in unused if tool.name not in failed]
    covered = [f"{name} {toolset.tools[name].description}" for name in worked if name in toolset.tools]
    wanted = set(words(exchange.question)) - set(words(" ".join([*covered, exchange.findings()]))) - _FILLER
    return [t for t in unused if t.name in failed or not wanted.isdisjoint(words(f"{t.name} {t.description}"))]


def only_looks_up(tool: Tool) -> bool:
    says_so = _LOOKUP_NAMES & set(words(tool.name)[:1]) or _LOOKUP_DESCRIPTIONS & set(words(tool.description)[:1])
    return bool(says_so) and not tool.needs_approval and tool.name != READ_RESULT


def _without_stray_type(call: ToolCall, toolset: ToolSet) -> ToolCall:
    """They mistake the schema's first key, "type", for a parameter: in place of a real one, or beside them."""
    if "type" not in call.arguments or call.name not in toolset.tools:
        return call
    schema = toolset.tools[call.name].parameters
    if "properties" not in schema or "type" in schema["properties"]:
        return call
    arguments = dict(call.arguments)
    value = arguments.pop("type")
    if value in _TYPE_NAMES:
        return evolve(call, arguments=_unwrapped(arguments, schema["properties"]))
    missing = [name for name in schema.get("required", ()) if name not in arguments]
    if len(missing) != 1:
        return call
    return evolve(call, arguments={missing[0]: value, **arguments})


def _unwrapped(arguments: JSONObject, parameters: JSONObject) -> JSONObject:
    """Having copied "type", they may go on to put the arguments under the schema's next key."""
    for key in ("properties", "arguments"):
        inner = arguments.get(key)
        if len(arguments) == 1 and isinstance(inner, dict) and key not in parameters:
            return inner
    return arguments


def _was_made(call: ToolCall, exchange: Exchange) -> bool:
    """The same call, give or take case, types and, once it has worked, arguments added or left out."""
    new = _plain(call)
    for made, result in exchange.calls:
        if made.name != call.name:
            continue
        old = _plain(made)
        if new == old:
            return True
        if result.status == "ok" and new and old and (new < old or new > old):
            return True
    return False


def _plain(call: ToolCall) -> set[tuple[str, str]]:
    return {(name, str(value).casefold()) for name, value in call.arguments.items()}


def found(call: ToolCall, known: str) -> list[bool]:
    """For each value in the call, whether the conversation holds it."""
    return [value in known for value in _values(call.arguments)]


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _values(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _values(item)
    else:
        yield str(value).casefold().removesuffix(".0")
