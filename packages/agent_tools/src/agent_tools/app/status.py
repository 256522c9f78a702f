"""Facts about a conversation that the page, the terminal and the MCP server all report."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal

from agent_core import Context, ContextProtocol
from agent_core.extend import Charge, JSONObject, estimated_cost, total_cost

from ..records.calls import Call, calls

_ENDINGS = {"timed_out": "timed out", "stopped": "stopped", "running": "in background", "lost": "ended"}


def latest_calls(context: ContextProtocol) -> list[Call]:
    """The calls of the last message, with their inner calls. No others can wait, so the rest of the log is not read."""
    return calls(Context(context.messages[-1:], context.state))


def waiting_calls(context: ContextProtocol) -> list[Call]:
    """Those that wait for a person's approval or answer."""
    return [call for call in latest_calls(context) if call.waiting_for]


def awaited(call: Call) -> str | None:
    """What a timer or a wait for a signal waits for, as a sentence."""
    if call.signal is None and call.wakes_at is None:
        return None
    what = f" for the signal {call.signal!r}" if call.signal else ""
    when = f" until {datetime.fromtimestamp(call.wakes_at):%Y-%m-%d %H:%M:%S}" if call.wakes_at else ""
    return f"The turn waits{what}{when}."


def ending(call: Call) -> str | None:
    """How a command ended, in a word or two, unless it simply succeeded."""
    return ending_in(call.details) if call.details and call.status in ("ok", "error") else None


def ending_in(details: JSONObject) -> str | None:
    """The same, from a call's details or a background job's."""
    if details.get("outcome") == "failed":
        if details.get("exit_status") is None:
            return "failed"
        return f"exit {details['exit_status']}"
    return _ENDINGS.get(str(details.get("outcome")))


def money(cost: Decimal | None, estimate: Decimal | None = None) -> str:
    if cost is not None:
        return f"${cost:,.4f}"
    return "" if estimate is None else f"about {money(estimate)}"


def cost_fields(cost: Decimal | None, estimate: Decimal | None) -> dict[str, float | None]:
    """For JSON. At most one of the two is a number."""
    named = {"cost": cost, "estimated_cost": estimate}
    return {name: None if dollars is None else float(dollars) for name, dollars in named.items()}


def cost_of(charges: Iterable[Charge]) -> tuple[Decimal | None, Decimal | None]:
    """What they cost, and any estimate in its place."""
    listed = list(charges)
    return total_cost(listed), estimated_cost(listed)
