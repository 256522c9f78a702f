"""Facts about a conversation that the page, the terminal and the MCP server all report."""

from __future__ import annotations

from datetime import datetime
from decimal import Decimal

from agent_core import Context, ContextProtocol

from ..records.calls import Call, calls

_ENDINGS = {"timed_out": "timed out", "stopped": "stopped", "running": "in background"}


def waiting_calls(context: ContextProtocol) -> list[Call]:
    """Only the last message's can wait, so the rest of the log is not read."""
    return [call for call in calls(Context(context.messages[-1:], context.state)) if call.waiting_for]


def awaited(call: Call) -> str | None:
    """What a timer or a wait for a signal waits for, as a sentence."""
    if call.signal is None and call.wakes_at is None:
        return None
    what = f" for the signal {call.signal!r}" if call.signal else ""
    when = f" until {datetime.fromtimestamp(call.wakes_at):%Y-%m-%d %H:%M:%S}" if call.wakes_at else ""
    return f"The turn waits{what}{when}."


def ending(call: Call) -> str | None:
    """How a command ended, in a word or two, unless it simply succeeded."""
    details = call.details
    if not details or call.status not in ("ok", "error"):
        return None
    if details.get("outcome") == "failed":
        if details.get("exit_status") is None:
            return "failed"
        return f"exit {details['exit_status']}"
    return _ENDINGS.get(str(details.get("outcome")))


def money(dollars: Decimal | None) -> str:
    return "" if dollars is None else f"${dollars:,.4f}"


def cost_as_json(cost: Decimal | None) -> float | None:
    return None if cost is None else float(cost)
