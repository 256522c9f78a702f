"""A plan that the model keeps for a long job.

The plan is the latest result of ``update_plan``, and is kept nowhere else, so an edit or a fork of the conversation
has the plan of its own moment. That result is never cleared, and is carried past a summary.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal, Unpack

from attrs import asdict, frozen

from agent_core import ContextProtocol, Message
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import Fold, explains_arguments

from ..records.calls import Call
from ..records.parts import ToolResult, results_in
from ..tools.groups import GroupOptions, ToolGroup, built_in
from ..tools.tool import ToolContext, tool

_MAX_STEPS = 100
_MARKS = {"pending": "[ ]", "in_progress": "[>]", "done": "[x]"}
_LATEST = Fold[Sequence[JSONObject]]("tools.plan", ())


@frozen
class Step:
    text: Annotated[str, {"maxLength": 500}]
    status: Literal["pending", "in_progress", "done"] = "pending"


@explains_arguments
def planning(**options: Unpack[GroupOptions]) -> ToolGroup:
    """The group "planning": ``update_plan(steps)``. The latest plan is in every request, however long the job."""
    writing = tool(update_plan, idempotent=True, read_only=True, keep="latest")
    return built_in("planning", [writing], "system", "Keep a plan of a long job.", options)


async def update_plan(steps: Annotated[list[Step | str], {"maxItems": _MAX_STEPS}], context: ToolContext) -> str:
    """Write your plan for a job of several steps, and again as each is done. It stays in front of you.

    Args:
        steps: The whole plan, in order. It replaces the last one.
    """
    plan = [Step(step) if isinstance(step, str) else step for step in steps]
    context.details = {"plan": [asdict(step) for step in plan]}
    lines = [f"{_MARKS[step.status]} {step.text}" for step in plan]
    return "\n".join(["Your plan:", *lines]) if plan else "You have no plan."


def plan_in(outcome: Call | ToolResult) -> Sequence[JSONObject] | None:
    """The ``text`` and ``status`` of each step, if this is a call that wrote a plan."""
    if outcome.name != update_plan.__name__ or outcome.status != "ok":
        return None
    steps: Sequence[JSONObject] | None = (outcome.details or {}).get("plan")
    return steps


def latest_plan(context: ContextProtocol) -> Sequence[JSONObject]:
    return _LATEST.of(context.messages, _newer)


def _newer(plan: Sequence[JSONObject], messages: Sequence[Message], start: int) -> Sequence[JSONObject]:
    written = (plan_in(result) for message in messages[start:] for result in results_in(message))
    return [plan, *(steps for steps in written if steps is not None)][-1]
