"""A real third-party server, with the smallest SmolLM2. It needs `llama-server`, the `local` extra and `gguf`."""

import pytest
from attrs import define

from agent_core import Agent, ContextOverflowError, Model, RunFinished, TextDelta
from agent_tools import Toolbox, approve, calls, tool
from tests.integration.llama_server import export_gguf, serve

PROVIDERS = ["openai-chat", "openai", "anthropic"]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    export_gguf("HuggingFaceTB/SmolLM2-135M-Instruct", folder / "model.gguf")
    with serve(folder / "model.gguf", folder / "log") as running:
        yield running


def model(address, provider, **settings):
    base_url = address if provider == "anthropic" else f"{address}/v1"
    settings = {"temperature": 0, "max_tokens": 40, **settings}
    return Model(f"{provider}:any", base_url=base_url, api_key="unused", settings=settings)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_plain_answer_and_a_second_turn(address, provider):
    agent = Agent(model(address, provider))
    first = agent.run("What is the capital of France?")
    assert "Paris" in first.text
    assert first.usage.input_tokens > 20 and first.usage.output_tokens > 0
    second = agent.run("And the capital of Italy?", context=first.context)
    assert "Rome" in second.text and second.usage.input_tokens > first.usage.total_tokens


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_streamed_answer(address, provider):
    events = Agent(model(address, provider)).stream("What is the capital of France?")
    *deltas, finished = [event for event in events if isinstance(event, TextDelta | RunFinished)]
    assert len(deltas) > 1 and "".join(delta.text for delta in deltas) == finished.result.text
    assert "Paris" in finished.result.text and finished.result.usage.output_tokens > 0


def test_typed_output_through_the_servers_grammar(address):
    @define
    class Place:
        city: str

    assert isinstance(Agent(model(address, "llamacpp"), output=Place).run("Name a city.").output, Place)


def test_a_prompt_past_the_window_is_named_as_such(address):
    with pytest.raises(ContextOverflowError):
        Agent(model(address, "llamacpp")).run("word " * 5000)


def get_code(door: str) -> str:
    """Get the entry code of a door."""
    return "7741"


@pytest.mark.parametrize("provider", [*PROVIDERS, "llamacpp"])
def test_auto_describes_tools_in_the_prompt_because_the_server_would_drop_them(address, provider):
    def tokens_read(tools):
        return Agent(model(address, provider, max_tokens=1), tools=tools).run("Hello").usage.input_tokens

    assert tokens_read(Toolbox([get_code], calling="native")) == tokens_read(None)
    assert tokens_read([get_code]) > tokens_read(None) + 100


def test_a_call_runs_and_its_result_reaches_the_answer(address):
    """This model cannot choose a call, so a grammar writes it. The rest is the model's own."""
    call = r'"<tool_call>{\"name\": \"get_code\", \"arguments\": {\"door\": \"shed\"}}</tool_call>"'
    agent = Agent(model(address, "llamacpp"), tools=[tool(needs_approval=True)(get_code)])
    paused = agent.run(
        "What is the code of the shed?", settings={"max_tokens": 80, "extra_body": {"grammar": f"root ::= {call}"}}
    )
    context = approve(paused.context, calls(paused.context)[0].id)
    result = Agent(agent.model, tools=Toolbox([get_code], choice="none")).run(context=context)
    assert [call.status for call in calls(result.context)] == ["ok"] and "7741" in result.text
