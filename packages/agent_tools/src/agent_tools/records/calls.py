"""``calls``: a conversation's calls as programs and pages read them, wherever in the context each is kept.

Each ``Call`` is a copy, so changing one changes nothing. A call's id is the same before and after it ends.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal

from attrs import evolve, field, frozen

from agent_core import ContextProtocol, Media, Timing
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import explains_arguments

from .parts import ResultStatus, ToolCall, ToolResult, calls_in, results_in
from .pending import CallState, call_state, closing_result, inner_calls, inner_id, open_calls, outermost, saved_result


@frozen
class Call:
    """A tool call and its outcome, as ``calls`` lists them."""

    id: str
    """What ``approve``, ``deny`` and ``supply`` know it by."""
    name: str
    arguments: JSONObject
    """As the model wrote them. If an approval changed them, the tool got ``edited_arguments``.

    While the call waits, ``edited_arguments`` may also be a hook's, and then those are what is approved.
    """
    status: ResultStatus | Literal["pending"] = "pending"
    """"pending" until it ends, and then "ok", "error", "denied" or "interrupted"."""
    result: Any = None
    """What the tool returned, as JSON data, or the error's text."""
    media: tuple[Media, ...] = ()
    edited_arguments: JSONObject | None = None
    waiting_for: Literal["approval", "result"] | None = None
    """"approval" or "result" while it waits for a decision, and otherwise None."""
    timing: Timing | None = None
    parent: str | None = None
    """The id of the call inside which this one was made."""
    details: JSONObject | None = None
    """What the tool tells programs and pages, such as a command's exit status."""
    reason: str | None = None
    """Why it waits, if the guard or a hook is the cause, in words for the person who decides."""
    strict: bool = field(default=False, repr=False)
    """``guard=True`` holds it, so an answer that was given beforehand, such as "always", must not decide it."""
    composed: bool = field(default=False, repr=False)
    """Its result was put together by code, an agent or a tool that calls others."""
    wakes_at: float | None = field(default=None, kw_only=True)
    """While it sleeps, or waits for a signal with a timeout: until when, as a Unix time."""
    signal: str | None = field(default=None, kw_only=True)
    """While it waits for a signal, that signal's name."""
    decided_by: str | None = field(default=None, eq=False, kw_only=True)
    """The ``by`` that ``approve``, ``deny`` or ``supply`` was given."""
    decided_at: float | None = field(default=None, eq=False, kw_only=True)
    """When, as a Unix time. It is None if nobody has decided the call."""
    decided_arguments: JSONObject | None = field(default=None, eq=False, repr=False, kw_only=True)
    """The arguments that the call had then, before any edit that came with the decision."""


def arguments_used(call: Call) -> JSONObject:
    if call.edited_arguments is None:
        return call.arguments
    return call.edited_arguments


def record(
    call: ToolCall, result: ToolResult | None, state: CallState | None = None, parent: str | None = None
) -> Call:
    """Its data is copied, so that whoever changes it does not change the log."""
    arguments = copy.deepcopy(call.arguments)
    state, decided = state or CallState(), dict[str, Any]()
    if decision := result.decision if result else state.get("decision"):
        seen = copy.deepcopy(decision.get("arguments", arguments))
        decided = {"decided_by": decision.get("by"), "decided_at": decision.get("at"), "decided_arguments": seen}
    if result is None:
        return Call(
            call.id,
            call.name,
            arguments,
            edited_arguments=copy.deepcopy(state.get("rewritten", state.get("arguments"))),
            waiting_for=None if "since" in state else state.get("waiting_for"),
            wakes_at=state.get("wakes_at"),
            signal=state.get("signal"),
            parent=parent,
            reason=state.get("reason"),
            strict="reason" in state and not state.get("waivable"),
            **decided,
        )
    return Call(
        call.id,
        call.name,
        arguments,
        status=result.status,
        result=copy.deepcopy(result.value),
        media=result.media,
        edited_arguments=copy.deepcopy(result.edited_arguments),
        timing=result.timing,
        details=copy.deepcopy(result.details),
        composed=result.composed,
        parent=parent,
        **decided,
    )


@explains_arguments
def calls(context: ContextProtocol) -> list[Call]:
    """Every call so far, in order. Those that were made inside a call follow it, with ``parent`` set."""
    results = {result.call_id: result for message in context.messages for result in results_in(message)}
    records: list[Call] = []
    for message, following in pairwise(context.messages):
        results.update((result.call_id, result) for result in results_in(following))  # A joined log may repeat ids.
        for call in calls_in(message):
            records += records_of(context, call, results.get(call.id) or closing_result(context, call))
    for call in open_calls(context):
        records += records_of(context, call, saved_result(context, call))
    return records


def call_families(context: ContextProtocol) -> defaultdict[str, list[Call]]:
    """``calls``, grouped by the id of the model's call: that call first, and then those that were made inside it."""
    families: defaultdict[str, list[Call]] = defaultdict(list)
    for call in calls(context):
        families[outermost(call.id)].append(call)
    return families


def records_of(
    context: ContextProtocol, call: ToolCall, result: ToolResult | None, parent: str | None = None
) -> Iterator[Call]:
    """The call's record, and then those of its inner calls."""
    yield record(call, result, call_state(context, call), parent)
    if result is None:
        for inner, outcome in inner_calls(context, call):
            yield from records_of(context, inner, outcome, call.id)
    else:
        for inner, outcome in result.inner_calls():
            yield from records_of(context, evolve(inner, id=inner_id(call.id, inner.id)), outcome, call.id)
