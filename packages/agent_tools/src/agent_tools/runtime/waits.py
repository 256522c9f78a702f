"""Timers and signals: how a call waits for a time, or for word from outside.

A wait is a recorded call with no handler, and ``wake`` supplies its result as a person would. A signal stands in the
state until a wait takes it, and both happen in one change, so none is lost and none is taken twice. A wait ends as
of the time at which its signal was sent or its timer ran out, whenever a worker gets to it.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from agent_core import ConfigurationError, ContextProtocol, Run
from agent_core.extend import JSONObject, to_json_value
from agent_core.extend.plumbing import OptionTypeError, explains_arguments, json_text, require_read
from agent_core.extend.storage import keys_under, state_changes

from ..records.parts import ToolCall, ToolResult
from ..records.pending import (
    SEPARATOR,
    CallState,
    approval_time,
    call_state,
    call_states,
    open_calls,
    path_to,
    state_key,
)
from ..tools.tool import Tool
from .decisions import supplied
from .guard import ContextT
from .suspension import is_only_cleaning_up

INBOX = "tools.inbox."
"""The prefix of the state keys of what was sent to a conversation from outside. Those belong to no version of it."""

_SIGNALS = "signal"
_COUNT = f"{INBOX}count"
_SEEN = f"{INBOX}seen."

# A wait for ever, such as until ``datetime.max``, is cut to a time that a calendar and a timer can hold.
_LONGEST_YEARS = 100
_LONGEST_SECONDS = _LONGEST_YEARS * 365 * 86_400.0

SLEEP = Tool.from_schema("sleep", "Waits for a time.", {"type": "object"}, read_only=True)
WAIT_FOR = Tool.from_schema("wait_for", "Waits for a signal.", {"type": "object"}, read_only=True)
WAIT_NAMES = SLEEP.name, WAIT_FOR.name


@explains_arguments
def signal(context: ContextT, name: str, value: Any = None, *, key: str | None = None) -> ContextT:
    """Leaves a value for one ``wait_for`` of that name, now or later. Of several with one ``key``, one counts."""
    item = {"name": checked_name(name), "value": to_json_value(value, _require_data), "at": time.time()}
    return posted(context, _SIGNALS, item, None if key is None else json_text([name, str(key)]))


def _require_data(value: Any) -> Any:
    if hasattr(type(value), "get_secret_value"):
        raise OptionTypeError("A signal is stored, and so would hold only a secret's mask. A secret belongs in deps.")
    return require_read(value)


def posted(context: ContextT, kind: str, item: JSONObject, key: str | None) -> ContextT:
    """The context with one more item in its inbox, unless one of that kind has had the key."""
    if key is not None and was_posted(context, kind, key):
        return context
    seen = {f"{_SEEN}{kind}.{key}": True} if key is not None else {}
    count = context.state.get(_COUNT, 0) + 1
    return context.with_state({_COUNT: count, f"{INBOX}{kind}.{count:012}": item} | seen)


def was_posted(context: ContextProtocol, kind: str, key: str) -> bool:
    return f"{_SEEN}{kind}.{key}" in context.state


def put_back(wait: ToolCall, result: ToolResult) -> JSONObject:
    """The state change that leaves the signal of a wait which was cancelled for the next, ahead of all others."""
    if wait.name != WAIT_FOR.name or result.status != "ok" or "signal" not in wait.arguments:
        return {}
    item = {"name": wait.arguments["signal"], "value": result.value, "at": (result.decision or {}).get("at", 0)}
    return {f"{INBOX}{_SIGNALS}.{0:012}.{wait.id}": item}


def inbox(context: ContextProtocol, kind: str) -> dict[str, JSONObject]:
    """The items of one kind by their state keys, oldest first."""
    return {name: context.state[name] for name in sorted(keys_under(context.state, f"{INBOX}{kind}."))}


def stored_signals(context: ContextProtocol) -> dict[str, JSONObject]:
    """Those that no wait has taken."""
    return inbox(context, _SIGNALS)


def checked_name(name: str) -> str:
    if not isinstance(name, str) or not name:
        raise OptionTypeError(f"A signal's name must be some text, not {name!r}.")
    return name


def time_limit(when: timedelta | datetime | float) -> JSONObject:
    """As the arguments of a wait."""
    if isinstance(when, datetime) and abs(when.year - datetime.now().year) > _LONGEST_YEARS:
        when = math.copysign(math.inf, when.year - datetime.now().year)
    if isinstance(when, datetime):
        return {"until": when.astimezone().isoformat() if when.tzinfo is None else when.isoformat()}
    seconds = when.total_seconds() if isinstance(when, timedelta) else when
    if not isinstance(seconds, int | float) or math.isnan(seconds):
        raise OptionTypeError(f"A wait takes a timedelta, a datetime or seconds, not {when!r}.")
    return {"seconds": float(min(max(seconds, 0), _LONGEST_SECONDS))}


def waiting_state(run: Run, call: ToolCall, tool: Tool) -> CallState:
    """What a call with no handler waits for, from now."""
    state = CallState(waiting_for="result")
    if (tool is not SLEEP and tool is not WAIT_FOR) or "since" in call_state(run.context, call):
        return state
    state |= CallState(since=time.time(), had_deps=run.deps is not None)
    if "signal" in call.arguments:
        state["signal"] = call.arguments["signal"]
    if "until" in call.arguments:
        state["wakes_at"] = datetime.fromisoformat(call.arguments["until"]).timestamp()
    elif "seconds" in call.arguments:
        state["wakes_at"] = state["since"] + call.arguments["seconds"]
    return state


def has_waits(context: ContextProtocol) -> bool:
    """Whether a timer or a signal may wake it."""
    return bool(_waits(context))


def wakes_at(context: ContextProtocol) -> float | None:
    """When ``wake`` will next have something to do, or None if that takes a signal which has not come."""
    waits = [state for _, state in _waits(context)]
    if {state.get("signal") for state in waits} & {item["name"] for item in stored_signals(context).values()}:
        return time.time()
    return min((state["wakes_at"] for state in waits if "wakes_at" in state), default=None)


def wake(run: Run, *, before_calls: bool = False) -> bool:
    """Ends each wait whose signal or time has come. False if there is none.

    Before the open calls are run, their approvals count as events too.
    """
    if run.inbox or not open_calls(run.context) or not (waits := _waits(run.context)):
        return False
    approvals = map(approval_time, call_states(run.context).values()) if before_calls else ()
    return _wake(run, waits, run, min(filter(None, approvals), default=math.inf))


def wake_steps(run: Run, step_ids: Iterable[str], outermost: Run, *, is_idle: bool) -> bool:
    """``wake`` for these calls and those inside them. The signals are with the outermost run.

    A timer that was left for later stays so while other calls run.
    """
    prefixes = tuple(id + SEPARATOR for id in step_ids)
    waits = [(id, state) for id, state in _waits(run.context) if (id + SEPARATOR).startswith(prefixes)]
    return _wake(run, [wait for wait in waits if is_idle or wait[1].get("held_until", 0) <= time.time()], outermost)


def _wake(run: Run, waits: list[tuple[str, CallState]], outermost: Run, first: float = math.inf) -> bool:
    """A timer that ran out after the ``first`` other event is left for later, as a prompt worker would leave it."""
    if is_only_cleaning_up.get():
        return False
    signals, used, now = stored_signals(outermost.context), [], time.time()
    endings: dict[str, tuple[Any, float]] = {}
    for call_id, state in waits:
        name, limit = state.get("signal"), _limit(state)
        in_time = (key for key, item in signals.items() if item["name"] == name and item.get("at", 0) <= limit)
        if taken := next(in_time, None):
            used.append(taken)
            item = signals.pop(taken)
            endings[call_id] = item["value"], item.get("at", 0)
    # A signal that came too late for a wait is an event too, since the code may wait for it again.
    missed = {state.get("signal") for call_id, state in waits if call_id not in endings}
    late = (item.get("at", 0) for item in signals.values() if item["name"] in missed)
    first = min([first, *late, *(at for _, at in endings.values())])
    for call_id, state in waits:
        if call_id in endings or (limit := _limit(state)) > now:
            continue
        if limit > first:
            run.set_state({state_key(call_id): state | CallState(held_until=now + limit - max(first, state["since"]))})
        else:
            name = state.get("signal")
            endings[call_id] = name and TimeoutError(f"The signal {name!r} did not come in time."), limit
    if run.deps is None and any(state.get("had_deps") for call_id, state in waits if call_id in endings):
        raise ConfigurationError(
            "The wait is over, but the run had deps, which are never stored. Resume with deps=, and give workers "
            "turn_options= to make them."
        )
    if endings:
        context = before = run.context
        for call_id, (value, at) in endings.items():
            context = supplied(context, call_id, value, at=at)
        run.set_state(state_changes(before.state, context.state))  # A sync tool may be changing the state too.
        outermost.set_state(dict.fromkeys(used))
    return bool(endings)


def _limit(wait: CallState) -> float:
    return max(wait.get("wakes_at", math.inf), wait["since"])


def _waits(context: ContextProtocol) -> list[tuple[str, CallState]]:
    """The ids and states of the timers and the waits for signals, oldest first."""
    waits = [(id, state) for id, state in call_states(context).items() if "since" in state and path_to(context, id)]
    return sorted(waits, key=lambda wait: wait[1]["since"])
