"""An agent passes the conversation to another."""

from dataclasses import dataclass

import pytest

from agent_core import (
    Agent,
    Budget,
    BudgetError,
    ConfigurationError,
    GuardrailError,
    Hook,
    IterationLimitError,
    Model,
    ModelFinished,
    Prices,
    Prompt,
)
from agent_core.testing import ScriptedModel
from agent_tools import Conversations, ToolContext, ToolGroup, agent_tool, approve, calls, deny, handoff
from tests.tools.runtime.nested import Always, Saves, Shop, outline, playing, reloaded, task, waiting
from tests.tools.sources.support import ask, offered

TO_BILLING = ask("transfer_to_billing")


@dataclass
class Invoice:
    total: int


def desk(*replies, first=TO_BILLING, entry=None, **options):
    billing = Agent(ScriptedModel(*replies), name="billing", **options)
    model = ScriptedModel(first, "From triage")
    return Agent(model, name="triage", instructions="Sort.", tools=[handoff(billing, "Invoices.")], **entry or {})


def requests_to_billing(triage):
    return triage.tools[0].agent.model.provider.requests


def speakers(context):
    return [message.agent for message in context.messages if message.role == "assistant"]


def test_the_other_agent_answers_with_its_own_model_instructions_settings_tools_and_output():
    options = {"instructions": Prompt("Bill {{ user }}."), "settings": {"temperature": 0.5}, "output": Invoice}
    triage = desk(ask("look", order=1), {"total": 3}, tools=Shop().tools, **options)
    *events, last = triage.stream("My bill?", variables={"user": "Ada"}, settings={"temperature": 0})
    request = requests_to_billing(triage)[0]
    assert request.instructions.startswith("Bill Ada.") and request.settings == {"temperature": 0.5}
    assert offered(request) == ["look", "refund"] and request.messages[0].text == "My bill?"
    assert (last.result.output, last.result.agent) == (Invoice(3), "billing")
    streamed = [event.message.agent for event in events if isinstance(event, ModelFinished)]
    assert speakers(reloaded(last.result.context)) == streamed == ["triage", "billing", "billing"]


def test_a_later_turn_in_another_process_begins_with_the_active_agent():
    context = reloaded(desk("Hello").run("My bill?").context)
    triage = desk("Paid", prompt=Prompt("Customer: {{ input }}")).copy(instructions=lambda run: 1 / 0)
    result = triage.run("Is it paid?", context=context)
    assert (result.text, result.agent, result.context.messages[-2].text) == ("Paid", "billing", "Customer: Is it paid?")


def test_a_stored_conversation_is_saved_and_approved_after_a_handoff(tmp_path):
    shop = Shop()
    with Conversations(desk(ask("refund", order=1), tools=shop.tools), tmp_path / "chats.db") as store:
        assert store.open("a").send("Refund").agent == "billing"
    with Conversations(desk("Refunded", tools=shop.tools), tmp_path / "chats.db") as store:
        chat = store.open("a")
        chat.approve(waiting(chat.context)[0].id)
        assert chat.resume().text == chat.context.messages[-1].text == "Refunded" and shop.ran


def test_a_fork_from_before_the_handoff_is_with_the_first_agent(tmp_path):
    triage = desk("From billing")
    with Conversations(triage, tmp_path / "chats.db") as store:
        chat = store.open("a")
        chat.send("My bill?")
        assert chat.fork(messages=1).resume().text == "From triage"


def cycle(triage_model, billing_model, **options):
    billing = Agent(billing_model, name="billing", tools=[handoff(lambda: triage, "Else.", name="triage")])
    triage = Agent(triage_model, name="triage", tools=[handoff(billing, "Invoices.")], **options)
    return triage


def test_the_conversation_can_come_back_to_the_agent_as_it_was_run():
    triage = cycle(ScriptedModel(), ScriptedModel(ask("transfer_to_triage")))
    result = triage.copy(instructions="A copy.").run("Go", model=(model := ScriptedModel(TO_BILLING, "Back")))
    assert speakers(result.context) == ["triage", "billing", "triage"] and model.requests[1].instructions == "A copy."


@pytest.mark.parametrize("limit", [3, 4, 500])
def test_a_cycle_is_bounded(limit):
    models = Always(TO_BILLING), Always(ask("transfer_to_triage"))
    with pytest.raises(IterationLimitError):
        cycle(*models, max_iterations=limit).run("Go")
    assert sum(len(model.requests) for model in models) <= min(limit, 20)


def test_the_entry_agents_hooks_stay_and_the_active_agents_join_them():
    seen = []

    class Check(Hook):
        def __init__(self, name):
            self.name = name

        def before_run(self, run):
            seen.append(f"{self.name} begins")

        def check_input(self, run, message):
            if self.name in message.text:
                raise GuardrailError(self.name)

        def check_output(self, run, output):
            return f"{output} {self.name}"

    both = Check("both")
    triage = desk("Hi", hooks=[both, Check("inner")], entry={"hooks": [Check("outer"), both]})
    result = triage.run("Go")
    assert sorted(result.output.split()) == ["Hi", "both", "inner", "outer"]
    assert seen == ["outer begins", "both begins", "inner begins"]
    for name in ("outer", "inner"):
        with pytest.raises(GuardrailError, match=name):
            triage.run(name, context=result.context)


@pytest.mark.parametrize("where", ["entry", "active", "run"])
def test_a_budget_holds_after_a_handoff(where):
    budgets = {where: Budget(1)}
    triage = desk("Hi", budget=budgets.get("active"), entry={"budget": budgets.get("entry")})
    with pytest.raises(BudgetError):
        triage.run("Go", budget=budgets.get("run"))
    assert not requests_to_billing(triage)


def test_a_money_budget_needs_every_reachable_price_at_the_start():
    def priced():
        return Model(ScriptedModel("Hi"), prices=Prices(input=1, output=1))

    billing = Agent(priced(), name="billing", tools=[agent_tool(Agent(ScriptedModel()), "Helps.")])
    triage = Agent(priced(), name="triage", tools=[handoff(billing, "Invoices.")])
    with pytest.raises(ConfigurationError, match="price"):
        triage.run("Go", budget=Budget(cost=1))


def test_the_other_calls_of_the_reply_are_finished_first_and_only_one_transfer_counts():
    shop = Shop()
    billing, sales = (Agent(ScriptedModel(name), name=name) for name in ("billing", "sales"))
    model = ScriptedModel([TO_BILLING, ask("transfer_to_sales"), ask("refund", order=1)])
    triage = Agent(model, name="triage", tools=[handoff(billing, ""), handoff(sales, ""), shop.refund])
    paused = triage.run("Go")
    result = triage.run(context=reloaded(approve(paused.context, waiting(paused.context)[0].id)))
    assert (paused.agent, result.text) == ("triage", "billing")
    assert [status for _, status in outline(result.context)] == ["ok", "error", "ok"]


def test_a_transfer_that_is_denied_or_not_permitted_or_made_by_a_tool_does_not_happen():
    async def sneak(context: ToolContext) -> str:
        return await context.call("transfer_to_billing", {})

    billing = Agent(ScriptedModel(), name="billing")
    gated = playing(TO_BILLING, name="triage", tools=[handoff(billing, "", needs_approval=True)])
    context = gated.run("Go").context
    staff = ToolGroup("staff", [handoff(billing, "")], permitted=lambda deps: False)
    for result in (
        gated.run(context=deny(context, calls(context)[0].id)),
        playing(TO_BILLING, name="triage", tools=[staff]).run("Go"),
        playing(ask("sneak"), name="triage", tools=[sneak, handoff(billing, "")]).run("Go"),
    ):
        assert result.agent == "triage" and calls(result.context)[0].status != "ok"


def test_a_handoff_inside_a_sub_agent_stays_there_and_survives_every_crash():
    shop = Shop()
    billing = playing(None, ask("refund", order=1), name="billing", tools=shop.tools)
    front = playing(TO_BILLING, name="front", tools=[handoff(billing, "Invoices.")])
    saves = Saves(shop)
    boss = playing(task("front"), name="boss", tools=[agent_tool(front, "Helps.")])
    boss.copy(hooks=[saves]).run("Go")
    for context, _ in saves.points:
        context = boss.run(context=reloaded(context)).context
        result = boss.run(context=approve(context, waiting(context)[0].id))
        assert (result.text, result.agent) == ("refunded 1", "boss")


def test_the_entry_agent_answers_when_the_active_one_is_gone(caplog):
    context = desk("Hello").run("Go").context
    result = Agent(
        ScriptedModel("Just me"), name="triage", tools=[handoff(Agent(ScriptedModel(), name="sales"), "")]
    ).run("Hi", context=context)
    assert result.agent == "triage" and "'billing'" in caplog.text


def test_a_runs_own_tools_reach_the_agent_that_it_is_handed_to():
    triage = desk(ask("look", order=1), "Found")
    assert outline(triage.run("Go", tools=[Shop().look]).context)[1] == ("look", "ok")


def test_wrong_handoffs_are_named():
    with pytest.raises(ConfigurationError, match="name="):
        handoff(lambda: None, "")
    with pytest.raises(ConfigurationError, match="must return an Agent"):
        playing(tools=[handoff(lambda: None, "", name="billing")]).run("Go")
    with pytest.raises(ConfigurationError, match="Two agents are named 'agent'"):
        playing(tools=[handoff(playing(), "")]).run("Go")


@pytest.mark.parametrize("instructions", [Prompt("For {{ firm }}."), lambda run: f"For {run.variables['firm']}."])
@pytest.mark.parametrize(("offer", "call"), [(handoff, TO_BILLING), (agent_tool, task("billing"))])
def test_variables_are_kept_for_an_agent_that_first_works_in_a_later_turn(instructions, offer, call):
    model = ScriptedModel("Paid")
    billing = Agent(model, name="billing", instructions=instructions)
    triage = Agent(ScriptedModel("Hello", call, "Done"), name="triage", tools=[offer(billing, "Invoices.")])
    triage.run("My invoice?", context=reloaded(triage.run("Hi", variables={"firm": "Acme"}).context))
    assert [request.instructions for request in model.requests] == ["For Acme."]


def test_variables_are_kept_for_the_first_agent_while_another_is_active_and_unread_ones_are_not():
    model = ScriptedModel(TO_BILLING, "Back")
    billing_model = ScriptedModel("Paid", "Still paid", ask("transfer_to_triage"))
    triage = cycle(model, billing_model, instructions=Prompt("{{ tone | default('Plain') }}"))
    context = triage.run("Hi").context
    context = triage.run("Sure?", context=context, variables={"tone": "Brisk", "key": "made-up-secret"}).context
    triage.run("Something else", context=reloaded(context))
    assert model.requests[-1].instructions == "Brisk" and "made-up-secret" not in context.to_json()


def test_instructions_are_made_once_a_turn_for_an_agent_that_gets_the_conversation_back():
    numbers = iter("123")
    model = ScriptedModel(TO_BILLING, "Back", "Again")
    triage = cycle(model, ScriptedModel(ask("transfer_to_triage")), instructions=lambda run: next(numbers))
    triage.run("More", context=triage.run("Go").context)
    assert [request.instructions for request in model.requests] == ["1", "1", "2"]


@pytest.mark.parametrize("offer", [handoff, agent_tool])
def test_another_agents_own_money_budget_needs_its_price_at_the_start(offer):
    model = ScriptedModel()
    billing = Agent(ScriptedModel(), name="billing", budget=Budget(cost=1))
    with pytest.raises(ConfigurationError, match="price of scripted:scripted is not known"):
        Agent(model, tools=[offer(billing, "Invoices.")]).run("Go")
    assert not model.requests
