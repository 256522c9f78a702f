import asyncio
import datetime

import pytest

from agent_core import (
    Agent,
    AgentError,
    Budget,
    Context,
    Media,
    Message,
    Model,
    Prices,
    Prompt,
    PromptError,
    SlidingWindow,
    Summary,
    TokenWindow,
)
from agent_core.testing import ScriptedModel

AGENT = Agent("openai:m")
CIRCULAR = []
CIRCULAR.append(CIRCULAR)


@pytest.mark.parametrize(
    ("build", "kind", "words"),
    [
        (lambda: Budget(0), ValueError, "Budget's tokens must be a number above 0, not 0"),
        (lambda: Budget("many"), TypeError, "tokens"),
        (lambda: Budget(), TypeError, "needs a limit"),
        (lambda: Budget(cost=0), ValueError, "cost"),
        (lambda: Budget(cost=float("nan")), ValueError, "dollars"),
        (lambda: Budget(1, scope="turn"), ValueError, "scope must be 'run' or 'conversation'"),
        (lambda: Prices(input="$2", output=8), ValueError, "dollars"),
        (lambda: SlidingWindow(0), ValueError, "iterations"),
        (lambda: TokenWindow(-1), ValueError, "tokens"),
        (lambda: Summary(None), TypeError, "tokens"),
        (lambda: Model("openai:m", timeout=0), ValueError, "timeout"),
        (lambda: Model("openai:m", max_retries=-1), ValueError, "max_retries"),
        (lambda: Model("openai:m", prices=(2, 8)), TypeError, "prices"),
        (lambda: Agent("openai:m", max_iterations=0), ValueError, "max_iterations"),
        (lambda: Agent("openai:m", output_retries=-1), ValueError, "output_retries"),
        (lambda: Agent("openai:m", settings=5), TypeError, "settings"),
        (lambda: Agent("openai:m", settings={"max_tokens": "100"}), TypeError, "max_tokens must be a number"),
        (lambda: Agent("openai:m", settings={"stop": [5]}), TypeError, "stop must be"),
        (lambda: Agent("openai:m", settings={"reasoning": {"effort": "low"}}), TypeError, "reasoning must be"),
        (lambda: Model("openai:m", max_retry_wait=None), TypeError, "max_retry_wait"),
        (lambda: Model("openai:m", api_key=b"hunter2"), TypeError, "api_key must be .* not this bytes"),
        (lambda: Context([{"role": "user", "content": "Hi"}]), TypeError, "list of Message"),
        (lambda: Message("user", "Hi"), TypeError, "Message.user"),
        (lambda: Message.assistant(None), TypeError, "Text's text must be a str"),
        (lambda: Media("image/png", b"PNG"), TypeError, "Media's data must be a str"),
        (lambda: Message("system", []), ValueError, "instructions"),
        (lambda: Message("assistant", [], finish_reason="end_turn"), ValueError, "native_finish_reason"),
        (lambda: Model("openai:m", headers={"x-tenant": 7}), TypeError, "headers"),
        (lambda: AGENT.run(CIRCULAR), ValueError, "holds itself"),
        (lambda: Agent("openai:m", instructions=lambda: ""), TypeError, "one parameter, the run"),
        (lambda: Agent("openai:m", instructions=lambda run, agent: ""), TypeError, "one parameter, the run"),
        (lambda: Agent("openai:m", instructions=5), TypeError, "instructions must be a str"),
        (lambda: Agent("openai:m", hooks=5), TypeError, "hooks"),
        (lambda: Agent("openai:m", budget=1000), TypeError, "budget must be a Budget"),
        (lambda: Agent("openai:m", instruction="Hi"), TypeError, "no option instruction. Use output, name"),
        (lambda: AGENT.copy(nme="a"), TypeError, "no option nme"),
        (lambda: AGENT.run("Hi", contxt=None), TypeError, "no option contxt. Use context"),
        (lambda: AGENT.stream("Hi", temperature=0), TypeError, "no option temperature"),
        (lambda: AGENT.preview("Hi", dep=1), TypeError, "no option dep"),
        (lambda: AGENT.run("Hi", budget=0.5), TypeError, "budget must be a Budget"),
    ],
)
def test_a_wrong_option_is_named_in_an_error_of_ours_and_of_the_built_in_type(build, kind, words):
    with pytest.raises(AgentError, match=words) as caught:
        build()
    assert isinstance(caught.value, kind)


def test_instructions_from_a_function_are_made_once_a_turn():
    seen = []

    async def instructions(run):
        await asyncio.sleep(0)
        seen.append(run.deps)
        return f"Help {run.deps} of {run.variables['firm']}."

    model = ScriptedModel("?", "1", "2")
    agent = Agent(model, instructions=instructions, output=int)
    agent.run("More", deps="Bo", context=agent.run("Hi", deps="Al", variables={"firm": "Acme"}).context)
    assert seen == ["Al", "Bo"]
    assert [request.instructions[:16] for request in model.requests] == ["Help Al of Acme."] * 2 + ["Help Bo of Acme."]
    with pytest.raises(PromptError, match="must return a str"):
        Agent(model, instructions=lambda run: None).run("Hi")


def test_passing_one_variable_on_a_later_turn_keeps_the_others():
    model = ScriptedModel("a", "b", "c")
    agent = Agent(model, instructions=Prompt("{{ firm }} {{ user.name }}"), prompt=Prompt("{{ tone }}: {{ input }}"))
    context = None
    for variables in ({"firm": "Acme", "user": {"name": "Al"}, "tone": "Calm"}, {"firm": "Bolt"}, {"tone": "Brisk"}):
        context = Context.from_json(agent.run("Hi", variables=variables, context=context).context.to_json())
    sent = [(request.instructions, request.messages[-1].text) for request in model.requests]
    assert sent == [("Acme Al", "Calm: Hi"), ("Bolt Al", "Calm: Hi"), ("Bolt Al", "Brisk: Hi")]


def test_instructions_made_from_an_object_are_kept_as_they_were_rendered():
    model = ScriptedModel("a", "b", "c")
    agent = Agent(model, instructions=Prompt("It is {{ day.year }}."))
    context = agent.run("Hi", variables={"day": datetime.date(2030, 1, 1)}).context
    context = agent.run("Hi", context=Context.from_json(context.to_json())).context
    agent.run("Hi", context=context, variables={"day": datetime.date(2031, 1, 1)})
    assert [request.instructions for request in model.requests] == ["It is 2030.", "It is 2030.", "It is 2031."]


def test_instructions_may_be_none():
    assert Agent(ScriptedModel("Hi"), instructions=None).run("Hi").text == "Hi"


def test_an_input_that_is_still_to_be_read_is_not_sent_as_its_name():
    with open(__file__) as file:
        for unread in (file, (line for line in "ab"), map(str, [1]), {"rows": [iter("ab")]}):
            with pytest.raises(PromptError, match="still to be read"):
                Agent(ScriptedModel("Hi")).run(unread)
