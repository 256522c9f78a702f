"""A user's decisions, recorded together or not at all."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve
from starlette.exceptions import HTTPException

from agent_core import Context

from ...errors import DecisionError, ToolError
from ...records.decisions import approve, deny, supply
from ...records.parts import ToolCall
from ...records.pending import CallState, call_state
from ...runtime.admission import check
from ...tools.tool import Tool
from .bodies import Decision


def decided(decisions: Sequence[Decision], context: Context) -> Context:
    """Unlike a program, a tab may not take back a decision: it may be another tab's, and about to be acted on."""
    for decision in decisions:
        call = ToolCall(decision.call_id, "the call", {})
        state = call_state(context, call)
        if decision.action == "approve":
            context = approve(context, call.id, decision.arguments)
        elif decision.action == "deny":
            context = deny(context, call.id, decision.reason)
        else:
            context = supply(context, call.id, decision.value)
        if state.get("approved") and "waiting_for" not in state:
            raise DecisionError(f"The call {call.id!r} has been approved already, so it takes no other decision.")
        edit = call_state(context, call).get("arguments")
        if edit is not None:
            _check_edit(evolve(call, arguments=edit), state)
    return context


def _check_edit(call: ToolCall, state: CallState) -> None:
    """Otherwise the call would fail when it runs, and its approval be used up."""
    if "parameters" in state:
        try:
            check(call, Tool.from_schema(call.name, "", state["parameters"]))
        except ToolError as error:
            raise HTTPException(400, f"The edited arguments are not valid: {error.__cause__}.") from None
