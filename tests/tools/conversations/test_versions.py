"""Editing, asking again, withdrawing and moving between versions. PostgreSQL and Temporal run these too."""

import asyncio
import json
import threading
from contextlib import nullcontext
from decimal import Decimal

import pytest

from agent_core import (
    Agent,
    Budget,
    BudgetError,
    ConfigurationError,
    Context,
    GuardrailError,
    Hook,
    Model,
    Prices,
    Prompt,
    ProviderError,
    Usage,
)
from agent_core.extend import Charge
from agent_core.testing import ScriptedModel
from agent_tools import DecisionError, Toolbox, ToolCall, ToolGroup, calls, handoff, tool
from agent_tools.conversations import ConversationBusyError, Versions
from agent_tools.conversations.conversation import keyed, replacing
from tests.support.waiting import until
from tests.tools.conversations.support import Gate, reply, texts


def test_each_version_can_be_gone_back_to_with_those_inside_it(opened):
    chat = opened("A1", "B1", "B2", "C1", "More").open("a")
    elsewhere = opened().open("a")
    chat.send("a")
    chat.send("b")
    assert texts(elsewhere.context) == ["a", "A1", "b", "B1"]
    assert chat.regenerate().text == "B2"
    assert chat.versions == (Versions(3, 2, 1, False),)
    assert texts(chat.edit(0, "c").context) == texts(elsewhere.context) == ["c", "C1"]
    assert (chat.versions, chat.info.title) == ((Versions(0, 2, 1, False),), "c")

    elsewhere.switch_version(0, 0)
    assert texts(chat.context) == ["a", "A1", "b", "B2"]
    assert chat.versions == (Versions(0, 2, 0, False), Versions(3, 2, 1, False))
    chat.switch_version(3, 0)
    assert texts(chat.send("more").context) == ["a", "A1", "b", "B1", "more", "More"]
    chat.switch_version(0, 1)
    assert texts(elsewhere.context) == ["c", "C1"]


def test_the_async_twins_make_versions_too(opened):
    chat = opened("One", "Two", "Three").open("a")

    async def converse():
        await chat.asend("a")
        await chat.aregenerate()
        return await chat.aedit(-2, "b")

    assert texts(asyncio.run(converse()).context) == ["b", "Three"]


def test_switches_variables_and_own_keys_are_rewound_and_come_back(opened):
    model = ScriptedModel(*"123456")
    groups = [ToolGroup("maths", [tool(lambda: 1, name="one")])]
    chat = opened(agent=Agent(model, instructions=Prompt("Talk to {{ name }}."), tools=groups)).open("a")
    chat.send("a", variables={"name": "Ann"})
    chat.set_state({"my.step": 1})
    before = chat.context.state
    chat.send("b", variables={"name": "Bob"})
    chat.set_state({"my.step": 2, "my.late": True})
    chat.set_group("maths", False)
    chat.send("c", variables={"name": "Cy"})
    latest = chat.context.state

    assert chat.edit(2, "B").context.state == before
    assert model.requests[-1].instructions == "Talk to Ann."
    chat.switch_version(2, 0)
    assert {name: chat.context.state[name] for name in latest} == latest
    chat.withdraw(3)
    assert chat.resume().context.state["my.step"] == 1
    assert model.requests[-1].instructions == "Talk to Bob."


def test_the_active_agent_is_that_of_the_version(opened):
    billing = Agent(ScriptedModel("Paid."), name="billing")
    model = ScriptedModel(ToolCall("", "transfer_to_billing"), "Hello.")
    chat = opened(agent=Agent(model, name="triage", tools=[handoff(billing, "Invoices.")])).open("a")
    assert chat.send("Invoice").agent == "billing"
    assert chat.edit(0, "Hi").agent == "triage"


def test_a_waiting_call_stays_with_its_version(opened):
    refund = tool(lambda: "refunded", name="refund", needs_approval=True)
    chat = opened(ToolCall("r", "refund"), "No refund.", "Done.", tools=[refund]).open("a")
    (waiting,) = calls(chat.send("Refund").context)
    assert not [name for name in chat.regenerate().context.state if name.startswith("tools.call")]
    assert chat.versions == (Versions(1, 2, 1, False),)
    chat.switch_version(1, 0)
    chat.approve(waiting.id)
    assert calls(chat.resume().context)[0].result == "refunded"
    chat.switch_version(1, 1)
    assert chat.versions == (Versions(1, 2, 1, True),)


@pytest.mark.parametrize("imported", [False, True])
def test_the_guards_mark_follows_the_version(opened, imported):
    inbox, send = tool(lambda: "mail", name="inbox", untrusted=True, read_only=True), tool(lambda: "sent", name="send")
    replies = [ToolCall("", "inbox"), "Read.", "Yes.", ToolCall("", "send"), ToolCall("", "send"), "Sent."]
    store = opened(*replies, ToolCall("", "send"), tools=Toolbox([inbox, send], guard=True))
    chat = store.open("a")
    chat.send("Read")
    chat.send("Sure?")
    if imported:
        chat = store.create(context=chat.context)
    chat.clear_untrusted()
    assert chat.regenerate().status == "paused"
    assert chat.edit(0, "Send").status == "done"
    chat.switch_version(0, 0)
    assert chat.send("Send").status == "paused"


def test_money_is_counted_once_whichever_version_is_current(opened):
    model = Model(ScriptedModel(*(reply(text, 1_000_000, 0) for text in "1234")), prices=Prices(input=1, output=1))
    store = opened(agent=Agent(model))
    chat = store.open("a")
    chat.send("a")
    assert chat.regenerate().cost == 1
    chat.edit(0, "b")
    for index, version in [(0, 0), (1, 0), (0, 1), (0, 0)]:
        chat.switch_version(index, version)
        assert chat.context.usage.input_tokens == 3_000_000
    with pytest.raises(BudgetError):
        chat.regenerate(budget=Budget(cost=2.5, scope="conversation"))
    assert chat.send("c").context.usage.input_tokens == 4_000_000
    assert store.usage().cost == Decimal(4)


def test_a_summary_of_later_messages_is_dropped_and_an_earlier_one_kept(opened):
    store = opened("1", "2", "3")
    chat = store.open("a")
    for text in "abc":
        chat.send(text)
        chat.set_state({"core.compaction": {"made_for": "other", "summary": f"Up to {text}"}})
    imported = store.create(context=chat.context)
    chat.withdraw(2)
    imported.withdraw(2)
    assert chat.context.state["core.compaction"]["summary"] == "Up to a"
    assert "core.compaction" not in imported.context.state


def test_the_next_message_takes_the_place_of_a_withdrawn_one(opened):
    chat = opened("One", "Two", "Three").open("a")
    chat.rename("Mine")
    chat.send("a")
    chat.send("too large")
    chat.withdraw(2)
    assert (texts(chat.context), chat.versions) == (["a", "One"], (Versions(2, 2, 1, False),))
    assert texts(chat.send("small").context) == ["a", "One", "small", "Three"]
    assert chat.versions == (Versions(2, 2, 1, False),)
    chat.withdraw(0)
    chat.switch_version(0, 0)
    assert (len(chat.context.messages), len(chat.versions), chat.info.title) == (4, 1, "Mine")


class Polite(Hook):
    def check_input(self, run, message):
        if "rude" in message.text:
            raise GuardrailError("Be polite.")


def test_an_edit_that_stores_nothing_changes_nothing(opened):
    chat = opened("One", hooks=[Polite()]).open("a")
    before = chat.send("a").context
    with pytest.raises(GuardrailError):
        chat.edit(0, "rude")
    assert (chat.context, chat.versions) == (before, ())


def test_the_old_answer_stays_current_and_others_are_kept_out_until_the_new_one_is_stored(opened):
    def slowly(request):
        asked.set()
        assert go_on.wait(60)
        return ToolCall("", "risky")

    asked, go_on, ran = threading.Event(), threading.Event(), []
    group = ToolGroup("g", [tool(lambda: ran.append(1), name="risky")])
    chat, elsewhere = opened("One", slowly, "Two", tools=[group]).open("a"), opened(tools=[group]).open("a")
    chat.send("a")
    again = threading.Thread(target=chat.regenerate)
    again.start()
    try:
        until(asked.is_set)
        assert (texts(elsewhere.context), elsewhere.versions) == (["a", "One"], ())
        for other in (lambda: elsewhere.send("b"), lambda: elsewhere.edit(0, "b"), lambda: elsewhere.withdraw(0)):
            with pytest.raises(ConversationBusyError):
                other()
        elsewhere.set_group("g", False)
    finally:
        go_on.set()
        again.join()
    assert (texts(elsewhere.context), len(elsewhere.versions)) == (["a", "Two"], 1)
    assert (ran, group.is_on(elsewhere.context)) == ([], False)


@pytest.mark.parametrize("fails", [False, True])
def test_what_a_new_answer_spends_before_its_first_message_counts_once(opened, fails):
    class Helper(Hook):
        async def after_render(self, run, request):
            run.charge(Charge("scripted:helper", Usage(100, 0)))
            await run.checkpoint()

    second = ProviderError("No", status=400) if fails else reply("Two", 1, 0)
    store = opened(reply("One", 1, 0), second, hooks=[Helper()])
    chat = store.open("a")
    chat.send("a")
    with pytest.raises(ProviderError) if fails else nullcontext():
        chat.regenerate()
    assert (texts(chat.context), len(chat.versions)) == ((["a", "One"], 0) if fails else (["a", "Two"], 1))
    spent = 201 if fails else 202
    assert chat.context.usage.input_tokens == sum(model.input_tokens for model in store.usage().models) == spent


def test_a_place_that_is_not_one_is_refused(opened):
    store = opened(ToolCall("", "one"), "Done", tools=[tool(lambda: 1, name="one")])
    chat = store.open("a")
    before = chat.send("a").context
    for attempt, complaint in [
        (lambda: chat.edit(1, "b"), "Only a user message"),
        (lambda: chat.edit(4, "b"), "no message at the index 4"),
        (lambda: chat.edit("0", "b"), "no message at the index '0'"),
        (lambda: chat.edit(0, None), "needs an input"),
        (lambda: chat.withdraw(2), "middle of an answer"),
        (lambda: chat.switch_version(0, 1), "no version 1"),
        (lambda: chat.switch_version(2**70, 0), "no version 0"),
        (store.create(context=Context()).regenerate, "no user message"),
    ]:
        with pytest.raises(ConfigurationError, match=complaint):
            attempt()
    assert (chat.context, chat.versions) == (before, ())


def test_a_running_conversation_is_not_rewound(opened):
    gate = Gate()
    chat = opened(ToolCall("", "wait"), "Done", tools=[gate.wait]).open("a")
    events = chat.start("a")
    until(gate.entered.is_set)
    with pytest.raises(ConversationBusyError):
        chat.regenerate()
    gate.open.set()
    assert (list(events)[-1].result.text, chat.versions) == ("Done", ())


def test_an_approval_for_a_replaced_version_fits_no_call_of_the_next(opened):
    @tool(needs_approval=True)
    def pay(cents: int) -> str:
        return "Paid"

    model = ScriptedModel(*(ToolCall("", "pay", {"cents": cents}) for cents in (1, 2, 3)))
    chat = opened(agent=Agent(model, tools=[pay])).open("one")
    results = [chat.send("Pay"), chat.regenerate()]
    chat.switch_version(1, 0)
    results.append(chat.regenerate())
    ids = [calls(result.context)[0].id for result in results]
    assert len(set(ids)) == 3
    with pytest.raises(DecisionError):
        chat.approve(ids[0])


def test_an_export_has_the_title_and_every_version(opened):
    chat = opened("One", "Two", "Three", "Four").open("a")
    chat.send("first")
    chat.send("second")
    chat.regenerate()
    chat.edit(0, "other")
    chat.rename("Plans")
    data = json.loads(chat.export())
    endings = [(v["index"], v["inside"], texts(Context.from_json(json.dumps(v)))) for v in data["versions"]]
    assert (data["title"], endings) == ("Plans", [(3, 1, ["Two"]), (0, None, ["first", "One", "second", "Three"])])
    assert Context.from_json(chat.export()) == chat.context
    assert [line for line in chat.export("markdown").split("\n\n") if not line.startswith(("##", "*Model"))] == [
        *("# Plans", "other", "Four"),
        *("# Other version 1", "*From the answer to the user's message 2 on, within other version 2*", "Two"),
        *("# Other version 2", "*From the user's message 1 on*", "first", "One", "second", "Three\n"),
    ]


def test_turns_with_one_key_are_stored_once_whatever_the_version(opened):
    chat = opened("One", "Two", "Three").open("a")
    for _ in range(2):
        list(keyed(chat, "sent").start("first"))
        list(replacing(keyed(chat, "edited"), 0, {}).start("other"))
        list(replacing(keyed(chat, "again"), None, {}).start())
    assert (texts(chat.context), chat.status) == (["other", "Three"], "idle")
    assert [place.count for place in chat.versions] == [2, 2]
