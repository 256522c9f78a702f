"""A turn's request, events and outcome as JSON, on their way between a client and a worker.

Models and tools cross by name, so no key or code does. A class is named without its module, and is looked for only
among the events and errors that this process has loaded, so a row cannot make it import anything.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeGuard, TypeVar

from attrs import asdict

from agent_core import (
    AgentError,
    Budget,
    ConfigurationError,
    Context,
    Event,
    Model,
    ModelFinished,
    ModelRestarted,
    OutputDelta,
    ProviderError,
    Result,
    RunFinished,
    Usage,
)
from agent_core.extend import Charge, JSONObject, Shape, to_json_value
from agent_core.extend.plumbing import marks_of, rebuilt
from agent_core.extend.storage import dump_message, load_message

from ...records.exceptions import advised_text
from ...runtime.agents import SubagentEvent
from ...tools.groups import ToolGroup
from ...tools.tool import Tool
from ...tools.toolbox import Toolbox
from ..errors import WorkerError
from ..info import Snapshot
from ..queue import dump_input, load_input
from ..turns import TurnOptions, TurnRequest
from ..versions import Replacement

T = TypeVar("T")

_PROVIDER_FIELDS = ("status", "code", "retryable", "retry_after", "request_id", "partial_text", "param")

_shape: Callable[[Any], Shape] = cache(Shape)


def dump_request(request: TurnRequest) -> JSONObject:
    options = request.options
    data = {
        "input": dump_input(request.input),
        "streaming": request.streaming,
        "is_due": request.is_due,
        "in_background": request.in_background,
        "key": request.key,
        "by_app": request.by_app,
        "replacing": request.replacing and asdict(request.replacing),
    }
    data |= {"variables": to_json_value(options.get("variables")), "settings": to_json_value(options.get("settings"))}
    budget = options.get("budget")
    if budget is not None and not isinstance(budget, Budget):
        raise ConfigurationError(f"budget must be a Budget, such as Budget(50_000), not {type(budget).__name__}.")
    tools = by_name(options.get("tools"))
    data |= {"budget": to_json_value(budget), "tools": list(tools)}
    data["declared"] = {name: _declaration(tool) for name, tool in tools.items() if _is_only_declared(tool)}
    try:
        json.dumps(deps := options.get("deps"))
    except (TypeError, ValueError) as error:
        raise ConfigurationError(
            f"On Temporal deps must be JSON data: {error}. Pass an id, and give the worker a deps function."
        ) from None
    model = options.get("model")
    if model is not None and not isinstance(model, str):  # By name alone, because it holds a key.
        return data | {"deps": deps, "known_model": (model if isinstance(model, Model) else Model(model)).name}
    return data | {"deps": deps, "model": model}


def by_name(tools: Any) -> dict[str, Tool | ToolGroup]:
    """Code cannot cross, so a client names its tools and the worker has its own of those names."""
    toolbox = Toolbox([] if tools is None else [tools])
    groups = {f"group {group.name}": group for group in toolbox.groups}
    return {f"tool {tool.name}": tool for tool in toolbox.tools} | groups


def _is_only_declared(tool: Tool | ToolGroup) -> TypeGuard[Tool]:
    """Such a tool has no code, since its caller supplies the result. So it can cross whole."""
    return isinstance(tool, Tool) and tool.invoke is None and not tool.needs_approval and not tool.process


def _declaration(tool: Tool) -> JSONObject:
    fields = "name", "description", "untrusted", "read_only", "alone", "needs_approval"
    about = {name: getattr(tool, name) for name in fields}
    return about | {"json_schema": tool.arguments.schema}


def load_request(
    data: JSONObject,
    models: Mapping[str, Model],
    tools: Mapping[str, Tool | ToolGroup],
    make_deps: Callable[[Any], Any] | None,
) -> TurnRequest:
    declared = {name: Tool.from_schema(**about) for name, about in data.get("declared", {}).items()}
    tools = {**declared, **tools}
    if missing := [name for name in data.get("tools", ()) if name not in tools]:
        raise ConfigurationError(
            f"The worker has no {missing[0]}. On Temporal a turn's tools go by name, so add it to the worker's tools."
        )
    name = data.get("known_model") or data["model"]
    if "known_model" in data and name not in models:
        raise ConfigurationError(f"The worker has no model {name}. Add it to the worker's models.")
    deps = make_deps(data["deps"]) if make_deps else data["deps"]
    options = TurnOptions(
        model=models.get(name, name), deps=deps, variables=data["variables"], settings=data["settings"]
    )
    if data.get("budget"):
        options["budget"] = Budget(**data["budget"])
    options["tools"] = [tools[name] for name in data.get("tools", ())]
    replacing = Replacement(**data["replacing"]) if data.get("replacing") else None
    about = {"key": data.get("key"), "is_due": data.get("is_due", False), "has_deps": data["deps"] is not None}
    about["by_app"] = data.get("by_app", False)
    return TurnRequest(load_input(data["input"]), options, data["streaming"], replacing, **about)


def dump_events(events: Sequence[Event]) -> list[JSONObject]:
    """Each OutputDelta holds all the data so far, so one that a later one overtakes is left out."""
    kept = []
    overtaken: set[tuple[str, ...]] = set()
    for event in reversed(events):
        source: tuple[str, ...] = ()
        inner = event
        while isinstance(inner, SubagentEvent):
            source, inner = (*source, inner.call_id), inner.event
        if isinstance(inner, OutputDelta):
            if source in overtaken:
                continue
            overtaken.add(source)
        elif not inner.is_delta:
            overtaken.discard(source)
        kept.append(_dump_event(event))
    return kept[::-1]


def _dump_event(event: Event) -> JSONObject:
    match event:
        case Snapshot(context):
            return {"snapshot": _mark(context)}
        case ModelFinished(message):
            return {"reply": dump_message(message)}
        case ModelRestarted(error):
            return {"restart": dump_error(error)}
        case RunFinished(result):  # A sub-agent's, whose messages are stored nowhere else.
            return {"result": dump_result(result), "context": result.context.to_json()}
        case SubagentEvent(call_id, inner):
            return {"call_id": call_id, "inner": _dump_event(inner)}
    return {"classes": _lineage(type(event)), "fields": to_json_value(event)}


def load_event(data: JSONObject, stored: Callable[[], Context]) -> Event | None:
    """None for an event of a class that this process lacks, or cannot fill from JSON."""
    match data:
        case {"snapshot": mark}:
            return Snapshot(_context_at(mark, stored()))
        case {"reply": message}:
            return ModelFinished(load_message(message))
        case {"restart": details} if isinstance(error := load_error(details), ProviderError):
            return ModelRestarted(error)
        case {"result": result, "context": context}:
            return RunFinished(load_result(result, None, Context.from_json(context)))
        case {"call_id": call_id, "inner": details} if inner := load_event(details, stored):
            return SubagentEvent(call_id, inner)
        case {"classes": lineage, "fields": fields} if cls := _loaded_class(Event, lineage):
            try:
                event: Event = _shape(cls).load(fields)
            except AgentError:
                return None
            return event
    return None


def dump_result(result: Result[Any]) -> JSONObject:
    data = {"output": to_json_value(result.output), "text": result.text, "status": result.status}
    data["charges"] = to_json_value(result.charges)
    message = result.message and dump_message(result.message)
    data |= {"agent": result.agent, "marks": marks_of(result.output)}
    return data | {"usage": asdict(result.usage), "context": _mark(result.context), "message": message}


def load_result(data: JSONObject, shape: Shape | None, stored: Context) -> Result[Any]:
    output, status = data["output"], data["status"]
    if shape and status == "done":
        output = rebuilt(shape, output, data["marks"])
    message = data["message"] and load_message(data["message"])
    context, charges = _context_at(data["context"], stored), _shape(tuple[Charge, ...]).load(data.get("charges", []))
    return Result(output, data["text"], status, Usage(**data["usage"]), context, message, charges=charges)


def dump_error(error: Exception) -> JSONObject:
    details = {name: getattr(error, name) for name in _PROVIDER_FIELDS} if isinstance(error, ProviderError) else {}
    if not isinstance(error, AgentError):
        error, details = (
            WorkerError(f"The turn failed on the worker: {advised_text(error)}"),
            {"kind": type(error).__name__},
        )
    return {"classes": [_lineage(cls) for cls in type(error).__mro__], "text": str(error), "details": details}


def load_error(data: JSONObject) -> AgentError:
    cls = next(filter(None, (_loaded_class(AgentError, lineage) for lineage in data["classes"])), AgentError)
    error = cls.__new__(cls, data["text"])  # A subclass's constructor may take other arguments.
    vars(error).update(data["details"])
    return error


def _mark(context: Context) -> JSONObject:
    """The messages are stored already, so their number is enough."""
    return {"length": len(context.messages), "state": dict(context.state)}


def _context_at(mark: JSONObject, stored: Context) -> Context:
    return Context(stored.messages[: mark["length"]], mark["state"])


def _lineage(cls: type) -> list[str]:
    return [ancestor.__qualname__ for ancestor in cls.__mro__]


def _loaded_class(base: type[T], lineage: list[str]) -> type[T] | None:
    """The latest, since a class with slots leaves behind the one from which it was made."""
    found = [cls for cls in _descendants(base) if cls.__qualname__ == lineage[0] and _lineage(cls) == lineage]
    return found[-1] if found else None


def _descendants(cls: type[T]) -> Iterator[type[T]]:
    yield cls
    for child in cls.__subclasses__():
        yield from _descendants(child)
