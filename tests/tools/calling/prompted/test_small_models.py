"""The planning rounds and closing turn, against replies like those that SmolLM2 gives."""

import pytest

from agent_core import Agent, Profile, TextDelta
from agent_tools import Passage, Toolbox, ToolError, calls, citations, deny, documents, tool
from agent_tools.calling.prompted.small_models import is_small
from tests.tools.calling.text.writers import WRITERS

AUTHOR, BALANCE = ("author", {"title": "Salt"}), ("balance", {"name": "Mira"})
DECLINED = "The query cannot be answered with the provided tools."


def plan(*planned):
    return WRITERS["hermes list"](planned)


def author(title: str) -> str:
    return "Mira"


def balance(name: str, currency: str = "EUR") -> int:
    return 312


def agent_on(server, tools=(author, balance)):
    return Agent(server.model(name="SmolLM2-1.7B"), tools=Toolbox(tools, calling="text"))


def made(result):
    return [(call.name, call.arguments) for call in calls(result.context)]


@pytest.mark.parametrize(
    "repeat", [BALANCE, ("balance", {"name": "mira", "currency": "EUR"}), ("balance", {"name": "John Doe"})]
)
def test_a_repeat_is_not_run_and_the_answer_comes_from_a_prompt_without_tools(server, repeat):
    server.script(plan(BALANCE), plan(repeat), "She has 312.")
    result = agent_on(server).run("What has Mira got?")
    assert (made(result), result.text, result.usage.output_tokens) == ([BALANCE], "She has 312.", 15)
    (closing,) = server.bodies[2]["messages"]
    assert "312" in closing["content"] and closing["content"].endswith("What has Mira got?")
    assert server.bodies[0]["temperature"] == 0


def shelved(server, *replies):
    found = [Passage("a.md", "", "Bo has 3 pets.", 1), Passage("b.md", "", "Mira has 3 boats and 9 oars.", 4)]
    server.script(plan(("search_documents", {"query": "Mira"})), plan(), *replies)
    return agent_on(server, [documents(lambda query, deps: found)])


@pytest.mark.parametrize(
    ("answer", "named", "cited"),
    [
        ("Mira has 3 boats.", "It is [B.md#4].", " [b.md#4]"),
        ("Boats and oars.", "b.md#4", " [b.md#4]"),
        ("Mira has 3 boats.", "[a.md#1]", ""),
        ("Mira has 3 boats.", "[c.md#4]", ""),
        ("Mira has 70 boats.", "[b.md#4]", ""),
        ("The passages do not say.", "[b.md#4]", ""),
    ],
)
def test_an_answer_gets_the_source_that_the_model_names_only_if_that_bears_it_out(server, answer, named, cited):
    *events, finished = shelved(server, answer, named).stream("What has Mira got?")
    assert "".join(e.text for e in events if isinstance(e, TextDelta)) == finished.result.text == answer + cited
    assert [each.path for each in citations(finished.result)] == ["b.md"] * bool(cited)
    assert server.bodies[3]["messages"][-2] == {"role": "assistant", "content": answer}


@pytest.mark.parametrize(("answer", "output"), [("3 [b.md#4]", str), ("3", int)])
def test_no_source_is_asked_for_an_answer_that_has_one_or_is_typed(server, answer, output):
    assert shelved(server, answer).copy(output=output).run("What has Mira got?").text == answer
    assert len(server.bodies) == 3


def test_a_call_with_a_placeholder_waits_for_the_value(server):
    server.script(plan(AUTHOR, ("balance", {"name": "Author Name"})), *[plan(AUTHOR, BALANCE)] * 2, "312.")
    assert made(agent_on(server).run("How rich is the writer of Salt?")) == [AUTHOR, BALANCE]


@pytest.mark.parametrize("first", [plan(("balance", {"name": "John Doe"})), plan(), DECLINED])
def test_a_message_that_needs_no_tool_gets_a_plain_reply(server, first):
    server.script(first, plan(("chat", {})), "Hello!")
    assert "".join(e.text for e in agent_on(server).stream("Hi") if isinstance(e, TextDelta)) == "Hello!"
    assert server.bodies[2]["messages"] == [{"role": "user", "content": "Hi"}]


def test_a_refusal_is_overruled_only_by_a_call_that_fits_the_question(server):
    server.script(DECLINED, plan(BALANCE), plan(BALANCE), "No.")
    assert made(agent_on(server).run("Is Mira broke?")) == [BALANCE]
    server.script(DECLINED, plan(("balance", {"name": "Mira", "currency": "GBP"})), "I do not know.")
    assert made(agent_on(server).run("How tall is Mira?")) == []


def test_a_refusal_is_not_overruled_by_an_action(server):
    def close_account(name: str) -> str:
        return "Closed."

    server.script(DECLINED, plan(("close_account", {"name": "Mira"}), BALANCE), plan(BALANCE), "No.")
    agent = agent_on(server, [tool(balance, read_only=True), close_account])
    assert made(agent.run("Is Mira broke?")) == [BALANCE]


def test_a_composed_value_runs_when_both_prompts_call(server):
    server.script(*[plan(BALANCE)] * 3, "312.")
    assert made(agent_on(server).run("What have I got?")) == [BALANCE]


def test_an_answer_in_place_of_a_plan_is_taken(server):
    server.script(plan(BALANCE), "She has 312.")
    assert agent_on(server).run("What has Mira got?").text == "She has 312."


def test_a_later_turn_may_make_the_same_call_and_recalls_the_answer(server):
    server.script(*[plan(BALANCE), plan(BALANCE), "She has 312."] * 2)
    agent = agent_on(server)
    assert made(agent.run("And now?", context=agent.run("What has Mira got?").context)) == [BALANCE] * 2
    planning, closing = server.bodies[3]["messages"], server.bodies[5]["messages"]
    assert planning[2]["content"] == plan(BALANCE) and "She has 312." in planning[3]["content"]
    assert [message["role"] for message in closing] == ["user", "assistant", "user"]


def test_an_invalid_call_can_be_put_right(server):
    server.script(plan(("balance", {"who": "Mira"})), plan(BALANCE), plan(BALANCE), "312.")
    result = agent_on(server).run("What has Mira got?")
    assert [call.status for call in calls(result.context)] == ["error", "ok"]
    assert b"Error" in server.requests[1].raw and b"Error" not in server.requests[3].raw


@pytest.mark.parametrize(
    "arguments",
    [{"type": "Mira"}, {"type": "integer", "name": "Mira"}, {"type": "object", "properties": {"name": "Mira"}}],
)
def test_the_schemas_type_key_written_as_a_parameter_is_mended(server, arguments):
    server.script(*[plan(("balance", arguments))] * 2, "312.")
    assert made(agent_on(server).run("What has Mira got?")) == [BALANCE]


def test_a_denial_ends_the_planning(server):
    server.script(plan(BALANCE), "I was not allowed.")
    agent = agent_on(server, [tool(needs_approval=True)(balance)])
    paused = agent.run("What has Mira got?").context
    assert agent.run(context=deny(paused, calls(paused)[0].id)).text == "I was not allowed."
    assert b"tool_call" not in server.requests[1].raw


def test_rounds_are_limited(server):
    server.script(*[plan(("author", {"title": title})) for title in "abcd"], "Mira.")
    assert agent_on(server).run("Who wrote a, b, c, d and e?").text == "Mira."


@pytest.mark.parametrize(
    ("name", "report", "small"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", {}, True),
        ("smollm2:latest", {}, True),
        ("llama3.2:1b", {}, True),
        ("default", {"model_path": "/models/70b/qwen2.5-0.5b-q8_0.gguf"}, True),
        ("Qwen3-30B-A3B", {}, False),
        ("Qwen2.5-7B-Instruct-1M", {}, False),
        ("mixtral-8x22b", {}, False),
        ("gpt-4o-mini", {}, False),
    ],
)
def test_which_models_count_as_small(name, report, small):
    assert is_small(Profile.of(name), report) == small


@pytest.mark.parametrize(("read_only", "expected"), [(False, ["O-1"]), (True, ["O-1", "O-777"])])
def test_an_action_that_failed_is_reported_and_not_tried_with_other_values(server, read_only, expected):
    def book(order: str) -> str:
        tried.append(order)
        raise ToolError("No such order.")

    tried = []
    server.script(plan(("book", {"order": "O-1"})), plan(("book", {"order": "O-777"}))).default = "It failed."
    agent_on(server, [tool(book, read_only=read_only)]).run("Book order O-1.")
    assert tried == expected


def test_a_models_own_name_gives_its_size_and_not_the_path_before_it():
    assert not Profile.of("gateway/us-east-2b/llama-70b").small
