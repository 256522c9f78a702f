"""One turn of a conversation at the terminal: stream it, ask about calls that wait, and go on."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from attrs import define, evolve, field

from agent_core import (
    Agent,
    Budget,
    BudgetError,
    Context,
    ContextProtocol,
    Event,
    IterationLimitError,
    Model,
    ModelFinished,
    Result,
    RunFinished,
    Usage,
)
from agent_core.extend import Charge, likely_cost

from ...records.calls import Call
from ...records.decisions import approve, deny, supply
from ...tools.groups import set_group
from ..showing import waiting_calls
from .approvals import Approved, Approver, Denied, Supplied
from .display import Display

if TYPE_CHECKING:
    from ...conversations import Conversation


@define
class UnsavedChat:
    """Stands in for a stored conversation where there is no store."""

    agent: Agent[Any]
    context: ContextProtocol = field(factory=Context)

    def stream(
        self, input: Any = None, *, model: Model | None = None, budget: Budget | None = None
    ) -> Generator[Event, None, None]:
        stream = self.agent.stream(input, context=self.context, model=model, budget=budget)
        try:
            with stream:
                yield from stream
        finally:
            self.context = stream.context

    def approve(self, call_id: str, arguments: Any = None) -> None:
        self.context = approve(self.context, call_id, arguments)

    def deny(self, call_id: str, reason: str = "") -> None:
        self.context = deny(self.context, call_id, reason)

    def supply(self, call_id: str, value: Any) -> None:
        self.context = supply(self.context, call_id, value)

    def set_group(self, name: str, enabled: bool) -> None:
        self.context = set_group(self.context, name, enabled)

    def set_state(self, changes: Mapping[str, Any]) -> None:
        self.context = self.context.with_state(changes)


def take_turn(
    chat: Conversation[Any] | UnsavedChat, input: Any, agent: Agent[Any], display: Display, approver: Approver
) -> Result[Any]:
    """The last run's result, with the whole turn's usage. It is "paused" only if there was nobody to ask."""
    usage, unattended_replies = Usage(), 0
    charges: tuple[Charge, ...] = ()
    while True:
        try:
            with closing(chat.stream(input, model=agent.model, budget=budget_left(agent.budget, charges))) as events:
                for event in events:
                    display.show(event)
                    unattended_replies += isinstance(event, ModelFinished)
                    if isinstance(event, RunFinished):
                        result = event.result
        finally:
            display.end_reply()
        input, usage, charges = None, usage + result.usage, charges + result.charges
        waiting = waiting_calls(result.context) if result.status == "paused" else []
        if waiting and all(map(approver.is_automatic, waiting)):
            # Each resumed run counts from zero, so without this a model could go on for ever.
            if unattended_replies >= agent.max_iterations:
                raise IterationLimitError(
                    f"The agent has no answer after {unattended_replies} model calls. Raise --max-iterations."
                )
        else:
            unattended_replies = 0
        if not waiting or not all(_decide(chat, call, display, approver) for call in waiting):
            return evolve(result, usage=usage, charges=charges)


def budget_left(budget: Budget | None, charges: Sequence[Charge]) -> Budget | None:
    """The runs between a turn's approvals share one budget. None leaves the agent's as it is."""
    if budget is None or not charges or budget.scope != "run" or budget.on_exceed != "halt":
        return None
    tokens, cost = budget.tokens, budget.cost
    if tokens is not None:
        tokens -= sum((charge.estimate or charge.usage).total_tokens or 0 for charge in charges)
    if cost is not None:
        cost -= sum(filter(None, map(likely_cost, charges)))
    if any(left is not None and left <= 0 for left in (tokens, cost)):
        raise BudgetError("The turn has spent the agent's budget, so it ends here. Raise the budget.")
    return Budget(tokens, cost=cost)


def _decide(chat: Conversation[Any] | UnsavedChat, call: Call, display: Display, approver: Approver) -> bool:
    match approver.decide(call):
        case Approved(arguments):
            chat.approve(call.id, arguments)
        case Denied(reason):
            chat.deny(call.id, reason)
            display.outcome(evolve(call, status="denied"), call.name)
        case Supplied(value):
            chat.supply(call.id, value)
        case None:
            return False
    return True
