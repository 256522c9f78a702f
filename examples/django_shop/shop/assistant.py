"""The agent, whose ``deps`` are the signed-in user.

Under ``send``, the instructions, the check and the approval rule run on the request's thread, in its transaction. A
tool has a thread of its own, so that it can time out, and so a connection of its own.
"""

from datetime import timedelta
from functools import cache

from django.conf import settings
from django.contrib.auth.models import User
from django.db import connection
from django.utils import timezone

from agent_core import Agent, GuardrailError, Hook, Message, Run
from agent_tools import Conversations, ToolContext, ToolError, tool

QUESTIONS_AN_HOUR = 20
REFUNDED_UNASKED_CENTS = 5000


def orders(run: Run[User]) -> str:
    return "The customer's orders:\n" + "\n".join(f"{order.id}: {order.item}" for order in run.deps.orders.all())


class Quota(Hook):
    def check_input(self, run: Run[User], message: Message) -> None:
        # The count includes the row that the view has just made, and has not yet committed.
        if run.deps.questions.filter(asked_at__gt=timezone.now() - timedelta(hours=1)).count() > QUESTIONS_AN_HOUR:
            raise GuardrailError("That is all for this hour.")


def is_large(arguments: dict, customer: User) -> bool:
    return customer.orders.filter(id=arguments["order"], cents__gt=REFUNDED_UNASKED_CENTS).exists()


@tool(needs_approval=is_large, idempotent=True)
def refund(order: int, context: ToolContext[User]) -> str:
    """Refunds one of the customer's orders."""
    try:
        if not context.deps.orders.filter(id=order).update(refunded=True):
            raise ToolError("The customer has no such order.")
        return "Refunded."
    finally:
        connection.close()  # Django closes only those of requests.


@cache
def conversations() -> Conversations[str]:
    """Made on first use, so that ``manage.py migrate`` does not need the store's tables."""
    agent = Agent(settings.AGENT_MODEL, instructions=["You work for a shop.", orders], tools=[refund], hooks=[Quota()])
    return Conversations(agent, settings.AGENT_DATABASE, migrate=False)
