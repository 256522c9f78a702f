"""What the page and the terminal both show: calls at any depth, how a command ended, and cost."""

from __future__ import annotations

from decimal import Decimal

from attrs import evolve

from agent_core import Event

from ..events import CallFinished, CallProgress, CallStarted, CallWaiting
from ..records.calls import Call
from ..records.nesting import inner_id, parent_of
from ..sources.agents import SubagentEvent

_ENDINGS = {"timed_out": "timed out", "stopped": "stopped", "running": "in background"}


def unwrapped(event: Event) -> Event:
    """A sub-agent's event about a call as if it were the run's own, under the id that ``calls()`` gives."""
    if not isinstance(event, SubagentEvent):
        return event
    inner = unwrapped(event.event)
    if isinstance(inner, CallProgress):
        return evolve(inner, call_id=inner_id(event.call_id, inner.call_id))
    if isinstance(inner, CallStarted | CallWaiting | CallFinished):
        id = inner_id(event.call_id, inner.call.id)
        return type(inner)(evolve(inner.call, id=id, parent=parent_of(id)))
    return event


def ending(call: Call) -> str | None:
    """How a command ended, in a word or two, unless it simply succeeded."""
    details = call.details
    if not details or call.status != "ok":
        return None
    if details.get("outcome") == "failed":
        if details.get("exit_status") is None:
            return "failed"
        return f"exit {details['exit_status']}"
    return _ENDINGS.get(str(details.get("outcome")))


def cost_as_json(cost: Decimal | None) -> float | None:
    return None if cost is None else float(cost)
