"""Core's ledger, checks and window, under the tool loop and the store."""

import pytest

from agent_core import (
    Agent,
    Budget,
    BudgetError,
    ContextOverflowError,
    GuardrailError,
    Hook,
    Media,
    Model,
    Prices,
    Retry,
    Summary,
    Text,
    Usage,
)
from agent_core.testing import ScriptedModel, override
from agent_tools import Conversations, Finish, ToolCall, ToolContext, ToolHook, calls, tool
from tests.core.runtime.test_compaction import windowed
from tests.core.runtime.test_ledger import model as steady


def look_up(word: str) -> str:
    return f"{word} means secret"


def test_a_generator_of_tools_survives_a_copy():
    for tools in ((t for t in [look_up]), [iter([look_up])]):
        agent = Agent(ScriptedModel(ToolCall("c", "look_up", {"word": "a"}), "Done"), tools=tools).copy(name="other")
        assert [call.status for call in calls(agent.run("Hi").context)] == ["ok"]


def test_a_tool_that_runs_an_agent_in_a_thread_shares_the_budget():
    helper = steady("helper")

    def consult(context: ToolContext) -> None:
        while True:
            Agent(helper).run("Well?", parent=context.run)

    with pytest.raises(BudgetError) as caught:
        Agent(ScriptedModel(ToolCall("c", "consult")), tools=[consult]).run("Hi", budget=Budget(3000))
    assert len(helper.provider.requests) == 3
    assert caught.value.context.usage.output_tokens > 300


def test_tokens_that_a_tool_adds_have_no_price():
    def search(context: ToolContext) -> None:
        context.add_usage(Usage(50, 5))

    model = Model(ScriptedModel(ToolCall("c", "search"), "Done"), prices=Prices(1, 1))
    result = Agent(model, tools=[search]).run("Hi")
    assert (result.usage_by_model["unknown"], result.cost) == (Usage(50, 5), None)
    assert result.usage == result.context.usage


@pytest.mark.parametrize("prices", [Prices(1, 1), None])
def test_a_budget_counts_tokens_that_a_tool_adds_at_the_models_price(prices):
    def search(context: ToolContext) -> None:
        context.add_usage(Usage(1_000_000, 0))

    scripted = ScriptedModel(ToolCall("c", "search"), "Done")
    scripted.name, scripted.model = "openai", "gpt-4o"
    with pytest.raises(BudgetError, match="has cost"):
        Agent(Model(scripted, prices=prices), tools=[search], budget=Budget(cost=1)).run("Hi")


def test_a_value_that_finishes_the_run_is_checked():
    class Even(Hook):
        def check_output(self, run, output):
            if output % 2:
                raise Retry("It must be even.")
            return output * 10

    def answer(number: int) -> Finish:
        return Finish(number)

    model = ScriptedModel(ToolCall("a", "answer", {"number": 1}), ToolCall("b", "answer", {"number": 2}))
    assert Agent(model, output=int, tools=[answer], hooks=[Even()]).run("Hi").output == 20
    assert "must be even" in model.requests[1].messages[-1].text


def test_held_text_before_a_call_is_checked():
    class Redact(Hook):
        holds_text = True

        def check_output(self, run, output):
            return output.replace("Mastercard", "card")

    model = ScriptedModel([Text("Checking the Mastercard."), ToolCall("c", "look_up", {"word": "a"})], "Done")
    events = list(Agent(model, tools=[look_up], hooks=[Redact()]).stream("Hi"))
    assert "Checking the card." in str(events)
    assert "Mastercard" not in f"{events}{events[-1].result.context.to_json()}"


def test_a_refused_input_leaves_a_waiting_call_as_it_was():
    class Refuse(Hook):
        def check_input(self, run, message):
            raise GuardrailError("No.")

    agent = Agent(ScriptedModel(ToolCall("c", "look_up", {"word": "a"})), tools=[tool(look_up, needs_approval=True)])
    paused = agent.run("Hi").context
    with pytest.raises(GuardrailError) as caught:
        agent.copy(hooks=[Refuse()]).run("Never mind", context=paused)
    assert caught.value.context == paused


def test_messages_that_a_tool_hook_leaves_out_are_not_summarised():
    class Forget(ToolHook):
        def prepare_messages(self, run, messages):
            return [message for message in messages if message.role != "runtime"]

    writer = steady("writer")
    model = ScriptedModel(ToolCall("c", "look_up", {"word": "a" * 1500}), "Done", "Again")
    agent = Agent(model, tools=[look_up], hooks=[Forget()], compaction=Summary(500, writer))
    agent.run("More", context=agent.run("Hi").context)
    sent = " ".join(request.messages[0].text for request in writer.provider.requests)
    assert "called look_up" in sent and "secret" not in sent


@pytest.mark.parametrize("compaction", [None, Summary(4000)])
def test_a_stored_conversation_outlives_a_message_that_is_too_large(tmp_path, compaction):
    model, url = windowed(), f"sqlite:///{tmp_path}/chats.db"
    agent = Agent(model, tools=[look_up], compaction=compaction)
    huge = Media.from_bytes(b"line\n" * 200_000, "text/plain", "big.txt")
    with Conversations(agent, url) as store:
        chat = store.create()
        chat.send("I am Ada.")
        with pytest.raises(ContextOverflowError, match="too large"):
            chat.send(["Read this", huge])
    with Conversations(agent, url) as store:
        result = store.get(chat.id).send("Who am I?")
    assert huge in result.context.messages[2].parts
    assert [message.text[:9] for message in model.provider.requests[-1].messages][::2] == ["I am Ada.", "Read this"]


def test_a_stand_in_is_counted_at_the_price_of_the_agents_model():
    model = Model("anthropic:claude-sonnet-5-5", prices=Prices(input=1, output=1))
    agent = Agent(model, tools=[tool(lambda: "Shipped", name="look")])
    with override(ScriptedModel(ToolCall("", "look"), "Done", ToolCall("", "look"))):
        assert agent.run("Where is it?", budget=Budget(cost=1)).text == "Done"
        with pytest.raises(BudgetError, match="has cost"):
            agent.run("Where is it?", budget=Budget(cost=0.000001))
