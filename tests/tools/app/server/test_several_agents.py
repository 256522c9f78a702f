"""Inner calls, handoffs, checks and cost, as the routes and streams give them."""

import sys

import pytest

from agent_core import Agent, GuardrailError, Hook, Model, Prices, Retry
from agent_tools import Toolbox, ToolGroup, agent_tool, handoff, terminal, tool
from tests.support.waiting import until

from .support import Gate, PacedModel, call, running_app, text_of


@tool(needs_approval=True)
def refund(order: int):
    return f"Refunded {order}."


def look():
    return "Order 7 is lost."


def desk():
    """A refund that waits two levels down."""
    clerk = Agent(PacedModel(call("look"), call("refund", order=7), "Paid."), name="clerk", tools=[look, refund])
    model = PacedModel(call("clerk", task="Refund"), "Settled.")
    return agent_tool(Agent(model, name="desk", tools=[agent_tool(clerk, "Refunds.")]), "Helps.")


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


def custom(events, name):
    return [event["value"] for event in events if event.get("name") == name]


def test_a_call_two_levels_down_is_listed_under_its_parents_and_decided(tmp_path):
    with running_app(tmp_path, PacedModel(call("desk", task="Help"), "Done."), [desk()]) as client:
        path = client.new()
        view = client.say(path, "Refund me")
        made = view["messages"][-1]["calls"]
        assert view["status"] == "waiting"
        assert [(c["name"], c["status"], c["waiting_for"]) for c in made] == [
            ("desk", "waiting", None),
            ("clerk", "waiting", None),
            ("look", "done", None),
            ("refund", "waiting", "approval"),
        ]
        assert [c["parent"] for c in made] == [None, made[0]["id"], made[1]["id"], made[1]["id"]]
        assert client.post(f"{path}/decisions", json={"call_id": made[0]["id"], "action": "approve"}).status_code == 409
        client.post(f"{path}/decisions", json={"call_id": made[3]["id"], "action": "approve"}).raise_for_status()
        _, asking, answer = client.settled(path)["messages"]
        assert (asking["calls"][3]["result"], answer["text"]) == ("Refunded 7.", "Done.")


def test_a_stopped_sub_agent_shows_its_finished_calls_and_goes_on(tmp_path):
    model = PacedModel(call("look"), [Gate()], "It is lost.")
    clerk = agent_tool(Agent(model, name="clerk", tools=[look]), "Looks.")
    with running_app(tmp_path, PacedModel(call("clerk", task="Look"), "Done."), [clerk]) as client:
        path = client.new()
        client.post(f"{path}/messages", json={"text": "Where is it?"})
        until(lambda: len(model.requests) == 2)
        client.post(f"{path}/stop")
        view = client.settled(path)
        shown = [(c["name"], c["status"]) for c in view["messages"][-1]["calls"]]
        assert (view["status"], shown) == ("unfinished", [("clerk", "interrupted"), ("look", "done")])
        client.post(f"{path}/resume")
        assert [c["result"] for c in client.settled(path)["messages"][1]["calls"]] == ["It is lost.", look()]


@pytest.mark.parametrize("approved", [True, False])
def test_an_inner_call_is_an_interrupt_about_a_tool_call_that_the_client_knows(tmp_path, approved):
    with running_app(tmp_path, PacedModel(call("desk", task="Help"), "Done."), [desk()]) as client:
        first = client.run("Refund me")
        (interrupt,) = first[-1]["outcome"]["interrupts"]
        started = {event["toolCallId"]: event["toolCallName"] for event in of_type(first, "TOOL_CALL_START")}
        assert list(started.values()) == ["desk", "refund"]
        assert started[interrupt["toolCallId"]] == "refund"
        assert ("look", "done") in [(view["name"], view["status"]) for view in custom(first, "call")]
        assert (text_of(first), of_type(first, "TOOL_CALL_RESULT")) == ("", [])

        answer = {"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": approved}}
        second = client.run(resume=[answer])
        assert [event["toolCallId"] for event in of_type(second, "TOOL_CALL_RESULT")] == list(started)[::-1]
        assert text_of(second) == "Done."
        assert custom(second, "usage")[-1]["input_tokens"] == client.store.get("t").context.usage.input_tokens == 700


def test_each_reply_names_its_agent(tmp_path):
    billing = Agent(PacedModel("It is paid.", "In May."), name="billing")
    with running_app(tmp_path, PacedModel(call("transfer_to_billing")), [handoff(billing, "Bills.")]) as client:
        path = client.new()
        client.say(path, "Is it paid?")
        replies = [message for message in client.say(path, "When?")["messages"] if message["role"] == "assistant"]
        assert [reply["agent"] for reply in replies] == [client.store.agent.name, "billing", "billing"]


def test_a_group_of_an_agent_that_is_handed_to_has_a_switch(tmp_path):
    model = PacedModel("Hello.")
    billing = Agent(model, name="billing", tools=[ToolGroup("orders", [look], enabled=False)])
    with running_app(tmp_path, PacedModel(call("transfer_to_billing")), [handoff(billing, "Bills.")]) as client:
        assert client.say(client.new(groups={"orders": True}), "Hi")["groups"] == {"orders": True}
        assert model.offered() == ["look"]


class Policy(Hook):
    def __init__(self, holds_text):
        self.holds_text = holds_text

    def check_input(self, run, message):
        if "password" in message.text:
            raise GuardrailError("Keep that to yourself.")

    def check_output(self, run, output):
        if "rude" in output:
            raise Retry("Be polite.")
        if "secret" in output:
            raise GuardrailError("That cannot be shown.")
        return output.replace("4111", "[card]")


@pytest.mark.parametrize("holds_text", [True, False])
def test_replies_that_checks_reject_or_replace(tmp_path, holds_text):
    with running_app(tmp_path, PacedModel("A rude word", "Card 4111"), hooks=[Policy(holds_text)]) as client:
        events = client.run("Hello")
        view = client.get("/api/conversations/t").json()
        assert [reply["rejected"] for reply in custom(events, "reply")] == [True, False]
        assert [reply["rejected"] for reply in view["messages"][1:]] == [True, False]
        assert view["messages"][-1]["text"] == "Card [card]"
        assert [message["role"] for message in of_type(events, "MESSAGES_SNAPSHOT")[-1]["messages"]] == ["user"]
        assert [word in str(events) for word in ("rude", "4111")] == [not holds_text] * 2


def test_a_refused_message_or_reply_leaves_only_its_error(tmp_path):
    with running_app(tmp_path, PacedModel("The secret is 9"), hooks=[Policy(True)]) as client:
        assert client.run("My password is x")[-1]["code"] == "GuardrailError"
        view = client.get("/api/conversations/t").json()
        assert (view["messages"], view["title"], view["error"]) == ([], "", "Keep that to yourself.")
        events = client.run("Hello")
        view = client.get("/api/conversations/t").json()
        assert (len(view["messages"]), view["error"]) == (1, "That cannot be shown.")
        assert "secret" not in str([events, view])


def test_the_guards_reason_is_in_the_call_and_its_interrupt(tmp_path):
    tools = Toolbox([tool(look, untrusted=True, read_only=True), tool(lambda: "Sent.", name="send")], guard=True)
    with running_app(tmp_path, PacedModel(call("look"), call("send")), tools) as client:
        (interrupt,) = client.run("Hello")[-1]["outcome"]["interrupts"]
        (held,) = client.get("/api/conversations/t").json()["messages"][-1]["calls"]
        assert "look" in held["reason"]
        assert held["reason"] in interrupt["message"]


@pytest.mark.skipif(sys.platform == "win32", reason="It needs a POSIX shell.")
def test_a_command_that_fails_says_so_and_counts_as_failed(tmp_path):
    model = PacedModel(call("run_terminal_command", command="exit 3"), "It failed.")
    with running_app(tmp_path, model, [terminal(tmp_path, needs_approval=False)]) as client:
        path = client.new(groups={"terminal": True})
        (command,) = client.say(path, "Run it")["messages"][1]["calls"]
        assert (command["status"], command["ending"], command["details"]["exit_status"]) == ("failed", "exit 3", 3)
        assert [(used["done"], used["failed"]) for used in client.get("/api/stats").json()] == [(0, 1)]


def test_cost_is_given_for_a_conversation_and_for_a_period(tmp_path):
    with running_app(tmp_path, Model(PacedModel("Hi"), prices=Prices(2, 10))) as client:
        path = client.new()
        assert client.say(path, "Hello")["cost"] == 0.0004
        (model,) = client.get("/api/usage?since=1700000000").json()["models"]
        assert (model["name"], model["cost"]) == ("paced:one", 0.0004)
        assert client.get("/api/usage?until=1700000000").json()["models"] == []
        client.delete(path)
        assert client.get("/api/usage").json()["cost"] == 0.0004
