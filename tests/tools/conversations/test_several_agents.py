"""Handoffs, inner calls, checks and money in stored conversations. The integration tests run these on Temporal too."""

import asyncio
import time
from dataclasses import dataclass
from decimal import Decimal

import pytest
import sqlalchemy as sa

from agent_core import (
    Agent,
    Budget,
    BudgetError,
    ConfigurationError,
    Context,
    GuardrailError,
    Hook,
    Message,
    Model,
    OutputDelta,
    Prices,
    Text,
    Usage,
)
from agent_core.testing import ScriptedModel
from agent_tools import (
    CallFinished,
    CallWaiting,
    Tool,
    Toolbox,
    ToolCall,
    ToolContext,
    agent_tool,
    calls,
    handoff,
    tool,
)
from agent_tools.conversations import ModelUsage
from agent_tools.conversations.sql.schema import metadata
from tests.support.waiting import until
from tests.tools.conversations.support import Gate

CENT = Decimal("0.01")


@dataclass
class Invoice:
    number: int
    total: Decimal


@tool(needs_approval=True)
def refund(order: int, context: ToolContext):
    context.details = {"receipt": 12}
    return f"Refunded {order}."


def paid(*replies, name="paid"):
    """A model whose every reply costs a cent."""
    parts = [Text(reply) if isinstance(reply, str) else reply for reply in replies]
    provider = ScriptedModel(*[Message("assistant", [part], usage=Usage(900, 100)) for part in parts])
    provider.model = name
    return Model(provider, prices=Prices(10, 10))


def with_clerk(*clerk_replies, tools=(refund,), then=("Done.",)):
    clerk = Agent(paid(*clerk_replies, name="clerk"), name="clerk", tools=tools)
    first = [ToolCall("c", "clerk", {"task": "Refund"})] if isinstance(clerk_replies[0], ToolCall) else []
    return Agent(paid(*first, *then), tools=[agent_tool(clerk, "Refunds.")])


def everything_stored(store):
    with store._store.database.reading() as connection:
        return str([connection.execute(sa.select(table)).all() for table in metadata.tables.values()])


@pytest.mark.parametrize(
    ("decide", "status", "result"),
    [
        (lambda chat: chat.approve("c~r", {"order": 8}), "ok", "Refunded 8."),
        (lambda chat: chat.deny("c~r", "Too late."), "denied", "Too late."),
        (lambda chat: chat.supply("c~r", "By hand."), "ok", "By hand."),
    ],
)
def test_an_inner_call_is_decided_in_another_process(opened, decide, status, result):
    events = list(opened(agent=with_clerk(ToolCall("r", "refund", {"order": 7}))).open("a").stream("Refund me"))
    (waiting,) = [event.call for event in events if isinstance(event, CallWaiting)]
    assert (waiting.id, waiting.parent, waiting.waiting_for) == ("c~r", "c", "approval")
    assert (events[-1].result.status, events[-1].result.cost) == ("paused", 2 * CENT)
    assert opened().usage().cost == 2 * CENT

    decide(opened().get("a"))
    store = opened(agent=with_clerk("Settled."))
    ended = store.get("a").resume()
    inner = calls(ended.context)[1]
    assert (ended.text, inner.status) == ("Done.", status)
    assert result in inner.result
    assert set(ended.usage_by_model) == {"scripted:paid", "scripted:clerk"}
    assert [(used.name, used.replies, used.cost) for used in store.usage().models] == [
        ("scripted:clerk", 2, 2 * CENT),
        ("scripted:paid", 2, 2 * CENT),
    ]
    assert {used.name for used in store.usage().tools} == {"clerk", "refund"}


def test_a_fork_and_an_import_wait_inside_the_subagent_and_pay_only_for_what_follows(opened):
    chat = opened(agent=with_clerk(ToolCall("r", "refund", {"order": 7}))).open("a")
    chat.send("Refund me")
    store = opened(agent=with_clerk("Settled.", "Settled.", "Refused.", then=["Done."] * 3))
    copies = [store.get("a").fork(), store.create(context=Context.from_json(chat.export()))]
    assert 'pending\n    refund({"order": 7})\n    pending' in chat.export("markdown").replace('":7', '": 7')
    for copy in copies:
        copy.approve("c~r")
        (inner,) = [e.event.call for e in copy.stream() if isinstance(getattr(e, "event", None), CallFinished)]
        assert (inner.result, inner.details) == ("Refunded 7.", {"receipt": 12})
    assert store.usage().cost == 6 * CENT
    chat.approve("c~r")
    assert calls(store.get("a").fork().resume().context)[1].status == "denied"


def test_a_handoff_lasts_and_gives_the_active_agents_type(opened):
    def triage(*replies):
        billing = Agent(ScriptedModel({"number": 7, "total": "1.10"}), name="billing", output=Invoice)
        return Agent(ScriptedModel(*replies), name="triage", output=int, tools=[handoff(billing, "Invoices.")])

    result = opened(agent=triage(ToolCall("", "transfer_to_billing"))).open("a").send("My invoice?")
    assert (result.agent, result.output) == ("billing", Invoice(7, Decimal("1.10")))
    chat = opened(agent=triage()).get("a")
    events = list(chat.stream("Again?"))
    assert events[-1].result.output == result.output
    assert [event.partial for event in events if isinstance(event, OutputDelta)][-1] == {"number": 7, "total": "1.10"}
    assert [line for line in chat.export("markdown").split("\n") if line.startswith("## A")] == [
        "## Assistant (triage)",
        *["## Assistant (billing)"] * 2,
    ]


def test_the_guards_reason_is_streamed(opened):
    tools = Toolbox([tool(lambda: "Hi", name="mail", untrusted=True), tool(lambda: "", name="send")], guard=True)
    events = opened(ToolCall("", "mail"), ToolCall("", "send"), tools=tools).open("a").stream("Go")
    (reason,) = [event.call.reason for event in events if isinstance(event, CallWaiting)]
    assert "mail" in reason


class Secrets(Hook):
    holds_text = True

    def check_input(self, run, message):
        if "hunter2" in message.text:
            raise GuardrailError("No passwords.")
        return message.text.replace("4111 1111", "[card]")

    def check_output(self, run, output):
        if "classified" in output:
            raise GuardrailError("Not for you.")
        return output.replace("4111 1111", "[card]")


@pytest.mark.parametrize("turn", [lambda chat, text: chat.send(text), lambda chat, text: list(chat.stream(text))])
def test_what_a_check_refuses_or_replaces_is_stored_nowhere_but_is_paid_for(opened, turn):
    store = opened(agent=Agent(paid("It is 4111 1111.", "It is classified."), hooks=[Secrets()]))
    chat = store.open("a")
    with pytest.raises(GuardrailError, match="No passwords") as refusal:
        turn(chat, "It is hunter2")
    assert refusal.value.context.messages == chat.context.messages == ()
    turn(chat, "Is it 4111 1111?")
    with pytest.raises(GuardrailError, match="Not for you"):
        turn(chat, "And the other?")
    stored = everything_stored(store)
    assert chat.info.title == "Is it [card]?"
    assert [text for text in ("hunter2", "4111 1111", "classified", "It is [card]") if text in stored] == [
        "It is [card]"
    ]
    assert store.usage().cost == 2 * CENT


def test_a_turns_budget_binds_a_subagent_and_the_next_turn_goes_on_inside_it(opened):
    look = tool(lambda: "Seen.", name="look")
    store = opened(agent=with_clerk(ToolCall("", "look"), "Settled.", tools=[look]))
    with pytest.raises(BudgetError, match=r"\$0\.02, and its budget is \$0\.015"):
        store.open("a").send("Go", budget=Budget(cost=0.015))
    assert asyncio.run(store.get("a").aresume(budget=Budget(5000))).text == "Done."
    assert store.usage().cost == 4 * CENT
    with pytest.raises(ConfigurationError, match="budget must be a Budget"):
        store.open("a").send("Go", budget=5)


def test_usage_has_cost_by_owner_and_period(opened):
    reply = Message("assistant", [Text("Hi")], usage=Usage(1000, 1, cached_tokens=300, cache_write_tokens=200))
    prices = Prices(input=2, output="0.0375", cached=0.2, cache_write=2.5)
    store = opened(agent=Agent(Model(ScriptedModel(*[reply] * 3), prices=prices)))
    cost = store.open("a", owner="ann").send("One").cost
    between = time.time()
    store.open("a", owner="ann").send("Two")
    store.open("a", owner="bob").send("Three")
    assert cost == Decimal("0.0015600375")
    assert store.usage(owner="ann", until=between).models == (
        ModelUsage("scripted:scripted", 1, 1000, 1, 300, 0, 200, cost),
    )
    assert [store.usage(**which).cost for which in ({}, {"owner": "ann"}, {"everyone": True, "since": between})] == [
        0,
        2 * cost,
        2 * cost,
    ]
    with pytest.raises(ConfigurationError, match="datetime or a Unix time"):
        store.usage(since="2026-12-01")


def test_an_unknown_cost_stays_unknown_and_a_limit_counts_an_estimate(opened):
    opened(agent=Agent(paid("Hi"))).open("a").send("One")
    opened("No price").open("a").send("Two")
    report = opened().usage()
    assert (report.cost, report.spent, [used.cost for used in report.models]) == (None, CENT, [CENT, None])
    assert report.estimated_cost is None
    uncounted = Message("assistant", [Text("x" * 4000)], usage=Usage())
    opened(agent=Agent(Model(ScriptedModel(uncounted), prices=Prices(0, 10)))).open("b", owner="bob").send("Three")
    report = opened().usage(owner="bob")
    assert (report.cost, report.spent) == (None, CENT)
    (step,) = opened().get("b", owner="bob").steps()
    assert report.estimated_cost == report.models[0].estimated_cost == step.estimated_cost == CENT


def test_deleting_a_conversation_frees_no_money(opened):
    store = opened(agent=Agent(paid("Private words")))
    store.open("a", owner="ann").send("Private words")
    store.get("a", owner="ann").delete()
    report = store.usage(owner="ann")
    assert (report.models, report.cost, report.spent, report.deleted[0].replies) == ((), CENT, CENT, 1)
    assert store.usage(owner="bob").cost == store.usage(owner="ann", since=time.time() + 60).cost == 0
    assert "Private" not in everything_stored(store)


def test_a_model_call_counts_though_its_conversation_was_deleted_before_it_was_saved(opened):
    gate = Gate()

    class Slow(Hook):
        async def check_output(self, run, output):
            await gate.wait()

    store = opened(agent=Agent(paid("Hi"), hooks=[Slow()]))
    chat = store.open("a", owner="änn")
    chat.start("Hello")
    until(gate.entered.is_set)
    chat.delete()
    until(lambda: store.usage(owner="änn").cost)
    store.close()
    assert opened().usage(owner="änn").cost == CENT


def test_a_turn_has_tools_of_its_own(opened, request):
    extra = [tool(lambda: "Here.", name="extra"), Tool.from_schema("ask", "Asks.", {"type": "object"})]
    worker = {"worker": {"tools": extra}} if "address" in request.fixturenames else {}
    chat = opened(ToolCall("", "extra"), "One", ToolCall("", "ask"), **worker).open("a")
    assert calls(chat.send("Go", tools=extra).context)[0].result == "Here."
    assert calls(chat.send("Go", tools=extra[1]).context)[1].waiting_for == "result"
