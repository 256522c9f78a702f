"""Chat templates that drop tools, calls or results, in process and behind a server."""

import json
from types import SimpleNamespace

import httpx
import jinja2
import pytest

from agent_core import Agent, Context, Message, Model
from agent_core.providers.local import provider as local
from agent_tools import Toolbox, calls, tool
from agent_tools.records.parts import ToolCall, ToolResult
from tests.support.server import FORMATS

CALL = '<tool_call>{"name": "tide", "arguments": {"port": "Brest"}}</tool_call>'
RESPONSE = '<tool_response name="tide">\n14:05\n</tool_response>'
DROPS_CALLS = {
    "chat_template": "{{ tools }}",
    "chat_template_caps": {"supports_tools": True, "supports_tool_calls": False},
}

TOOLS = "{% if tools %}TOOLS {{ tools | tojson }}{% endif %}"
CALLS = "{% if m.tool_calls %}CALLS {{ m.tool_calls | tojson }}{% endif %}"
THINKING = "{% if enable_thinking is not defined or enable_thinking %}THINK{% endif %}"


def turns(each, only="true"):
    return f"{{% for m in messages if {only} %}}[{{{{ m.role }}}}] {{{{ m.content }}}}{each}{{% endfor %}}"


def tide(port: str) -> str:
    """The next high tide."""
    if port != "Brest":
        raise LookupError("no such port")
    return "14:05"


@pytest.fixture
def prompt_for(monkeypatch):
    """The prompt after one call, from the embedded provider with a tokenizer that has only a template."""

    def prompt(template, **settings):
        def apply_chat_template(messages, **variables):
            return jinja2.Template(template).render(messages=messages, **variables)

        tokenizer = SimpleNamespace(
            chat_template=template, apply_chat_template=apply_chat_template, added_tokens_decoder={}
        )
        monkeypatch.setattr(local, "_load_tokenizer", lambda model: tokenizer)
        context = Context().append(
            Message.user("When?"),
            Message("assistant", (ToolCall("a", "tide", {"port": "Brest"}),)),
            Message("runtime", (ToolResult("a", "tide", "ok", "14:05"),)),
            Message.assistant("At 14:05."),
        )
        return Agent("local:any", tools=[tide]).preview("Sure?", context=context, settings=settings)["prompt"]

    return prompt


def test_a_template_that_renders_everything_is_left_to_do_so(prompt_for):
    prompt = prompt_for(TOOLS + turns(CALLS))
    assert "TOOLS" in prompt and "CALLS" in prompt and "[tool] 14:05" in prompt
    assert "<tool_" not in prompt


@pytest.mark.parametrize(
    "history",
    [
        turns(""),
        turns("{# m.tool_calls #}"),
        turns("{% for c in m.tool_calls %}{{ c.function.name }}{% endfor %}"),
        turns(CALLS, only="m.role != 'tool'"),
        turns("{% if m.role == 'tool' %}{{ raise_exception('no such role') }}{% endif %}" + CALLS),
    ],
    ids=["no calls", "calls only named", "no arguments", "no results", "results refused"],
)
def test_calls_and_results_are_written_as_text_where_the_template_drops_them(prompt_for, history):
    prompt = prompt_for(TOOLS + history)
    assert f"[assistant] {CALL}[user] {RESPONSE}" in prompt
    assert "TOOLS" in prompt and prompt.count("The next high tide.") == 1


def test_a_template_that_names_tools_but_renders_none_gets_them_in_the_instructions(prompt_for):
    prompt = prompt_for("{% set tools = none %}" + TOOLS + turns(CALLS))
    assert "The next high tide." in prompt and CALL in prompt


@pytest.mark.parametrize(
    ("each", "settings", "thinks"),
    [(CALLS, {}, True), (CALLS, {"reasoning": "none"}, False), ("", {}, False), ("", {"reasoning": "low"}, True)],
)
def test_thinking_in_process(prompt_for, each, settings, thinks):
    assert ("THINK" in prompt_for(TOOLS + turns(each) + THINKING, **settings)) == thinks


@pytest.mark.parametrize("wire", [wire for wire in FORMATS if wire != "gemini"])
@pytest.mark.parametrize("props", [DROPS_CALLS, {"chat_template": TOOLS + turns("")}], ids=["probed", "older server"])
def test_a_server_whose_template_drops_calls_is_sent_them_as_text(server, wire, props):
    server.pages["/props"] = props
    server.script(CALL, "At 14:05.")
    result = Agent(server.model(wire), tools=[tide]).run("When?")
    assert [call.result for call in calls(result.context)] == ["14:05"]
    sent = server.requests[1].raw.decode()
    assert server.bodies[1]["tools"] and json.dumps(CALL) in sent and json.dumps(RESPONSE)[:-1] in sent


def test_native_calling_is_left_as_it_is(server):
    server.pages["/props"] = DROPS_CALLS
    server.script("Hello.")
    Agent(server.model("llamacpp"), tools=Toolbox([tide], calling="native")).run("Hi")
    assert server.bodies[0]["messages"] == [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize(
    ("provider", "props", "reasoning", "told"),
    [
        ("vllm", {}, "none", True),
        ("llamacpp", {}, "none", True),
        ("llamacpp", {}, "low", False),
        ("openai-chat", DROPS_CALLS, "none", True),
        ("anthropic", DROPS_CALLS, "none", True),
        ("openai-chat", {}, "none", False),
    ],
)
def test_no_reasoning_reaches_the_template_of_a_server_that_has_one(server, provider, props, reasoning, told):
    server.pages["/props"] = props
    server.script("Hello.")
    Agent(server.model(provider)).run("Hi", settings={"reasoning": reasoning})
    assert server.bodies[0].get("chat_template_kwargs") == ({"enable_thinking": False} if told else None)


def test_a_mock_that_expects_only_the_models_request_is_enough():
    def answer(request):
        assert request.method == "POST"
        return httpx.Response(200, json={"choices": [{"message": {"content": "Mocked"}, "finish_reason": "stop"}]})

    client = httpx.AsyncClient(transport=httpx.MockTransport(answer))
    model = Model("openai-chat:m", base_url="http://127.0.0.1/v1", http_client=client)
    assert Agent(model, tools=[tool(lambda: 1, name="one")]).run("Hi").text == "Mocked"
