"""A support service for several shops: triage, two specialists, refunds that staff approve, and a limit on spending.

pip install ".[chat]" fastapi
ANTHROPIC_API_KEY=... uvicorn examples.support_service:app
curl localhost:8000/chats/1 -H "Authorization: Bearer ann-token" --json '{"text": "Order 7 arrived broken."}'
curl localhost:8000/customers/ann/chats/1/decisions -H "Authorization: Bearer sam-token" \
    --json '{"call_id": "THE ID FROM THE ANSWER", "approved": true}'
"""

import re
import sqlite3
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from agent_core import Agent, AgentError, Budget, BudgetError, GuardrailError, Hook, Model, Prices, Retry
from agent_tools import Conversations, DecisionError, ToolContext, ToolError, agent_tool, calls, handoff, tool
from agent_tools.conversations import ConversationBusyError, ConversationNotFoundError


@dataclass(frozen=True)
class User:
    shop: str
    name: str
    language: str = "English"
    is_staff: bool = False


# These three stand for your own sign-in and tables.
USERS = {
    "ann-token": User("oak", "ann"),
    "sam-token": User("oak", "sam", is_staff=True),
    "bea-token": User("elm", "bea", "Spanish"),
    "tom-token": User("elm", "tom", is_staff=True),
}
ORDERS = {("oak", "ann", 7): {"item": "Shelf", "total": "120.00", "shipping": "delivered"}}
DOLLARS_A_MONTH = {"oak": Decimal(50), "elm": Decimal("0.10")}

# Put in the prices that you pay. With the prices extra, well-known models need none.
MODEL = Model("anthropic:claude-sonnet-5-5", prices=Prices(input=3, output=15, cached=0.3, cache_write=3.75))
CARD_NUMBER = re.compile(r"\d(?:[ -]?\d){12,18}")


def find_order(number: int, context: ToolContext) -> dict:
    """Look up one of the customer's orders."""
    order = ORDERS.get((context.deps.shop, context.deps.name, number))
    if order is None:
        raise ToolError(f"The customer has no order {number}.")
    return order


@tool(needs_approval=True, idempotent=True)
def refund(number: int, context: ToolContext) -> str:
    """Pay back the whole of an order."""
    total = find_order(number, context)["total"]
    with closing(sqlite3.connect("refunds.db")) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS refunds (shop, number, total, PRIMARY KEY (shop, number))")
        database.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", (context.deps.shop, number, total))
    return f"${total} has been paid back."


class Policy(Hook):
    """As a hook of the first agent, it also holds after a handoff, and for what the clerk writes."""

    def check_input(self, run, message):
        if CARD_NUMBER.search(message.text):
            raise GuardrailError("Please do not send card numbers. We never need them.")

    def check_output(self, run, output):
        if "guarantee" in output.lower():
            raise Retry("Do not guarantee anything. Say only what the tools have told you.")
        return CARD_NUMBER.sub("[card]", output)


def support_agent(name, job, *tools, hooks=()):
    def instructions(run):
        user = run.deps
        return f"You work for the shop {user.shop}. {job} The customer is {user.name}. Write in {user.language}."

    return Agent(MODEL, name=name, instructions=instructions, tools=list(tools), hooks=hooks)


back_to_triage = handoff(lambda: triage, "Anything that is not your job.", name="triage")
clerk = support_agent("clerk", "You refund orders that were lost or damaged.", find_order, refund)
billing = support_agent("billing", "You handle payments.", agent_tool(clerk, "Makes refunds."), back_to_triage)
shipping = support_agent("shipping", "You say where orders are.", find_order, back_to_triage)
triage = support_agent(
    "triage",
    "You find out what the customer needs, and pass them on.",
    handoff(billing, "Payments and refunds."),
    handoff(shipping, "Deliveries."),
    hooks=[Policy()],
)

# A conversation's owner is the shop, which pays for it. Its id begins with the customer's name.
store = Conversations(triage, "sqlite:///support.db")


@asynccontextmanager
async def lifespan(app):
    async with store:
        yield


app = FastAPI(lifespan=lifespan)
STATUSES = {
    GuardrailError: 422,
    BudgetError: 402,
    ConversationNotFoundError: 404,
    ConversationBusyError: 409,
    DecisionError: 409,
}


@app.exception_handler(AgentError)
def explain(request, error):
    if type(error) not in STATUSES:
        raise error  # It is for the server's log, and not for customers.
    return JSONResponse({"detail": str(error)}, STATUSES[type(error)])


def signed_in(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> User:
    if bearer.credentials not in USERS:
        raise HTTPException(401, "Sign in first.")
    return USERS[bearer.credentials]


def staff_member(user: Annotated[User, Depends(signed_in)]) -> User:
    if not user.is_staff:
        raise HTTPException(403, "Only staff may do this.")
    return user


def spent_this_month(shop):
    first = datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    return store.usage(owner=shop, since=first).spent


def budget_of(shop):
    """Turns that run at the same time each get all that is left, so together they can pass the limit."""
    left = DOLLARS_A_MONTH[shop] - spent_this_month(shop)
    if left <= 0:
        raise BudgetError("The shop has reached this month's limit.")
    return Budget(cost=left)


def answer(result):
    waiting = [call for call in calls(result.context) if call.waiting_for]
    return {
        "status": result.status,
        "agent": result.agent,
        "text": result.text,
        "waiting": [{"call_id": call.id, "name": call.name, "arguments": call.arguments} for call in waiting],
    }


class Question(BaseModel):
    text: str = Field(min_length=1, max_length=10_000)


class Decision(BaseModel):
    call_id: str
    approved: bool
    reason: str = ""


@app.post("/chats/{number}")
def ask(number: int, question: Question, user: Annotated[User, Depends(signed_in)]):
    chat = store.open(f"{user.name}/{number}", owner=user.shop)
    return answer(chat.send(question.text, deps=user, budget=budget_of(user.shop)))


@app.post("/customers/{name}/chats/{number}/decisions")
def decide(name: str, number: int, decision: Decision, staff: Annotated[User, Depends(staff_member)]):
    chat = store.get(f"{name}/{number}", owner=staff.shop)
    customer = next(user for user in USERS.values() if (user.shop, user.name) == (staff.shop, name))
    budget = budget_of(staff.shop)
    if decision.approved:
        chat.approve(decision.call_id)
    else:
        chat.deny(decision.call_id, decision.reason)
    return answer(chat.resume(deps=customer, budget=budget))


@app.get("/spending")
def spending(staff: Annotated[User, Depends(staff_member)]):
    return {"spent": spent_this_month(staff.shop), "limit": DOLLARS_A_MONTH[staff.shop]}
