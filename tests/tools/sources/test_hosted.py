import json
import re

import pytest
from anthropic.types import ToolUnionParam
from google.genai import types as gemini
from openai.types.chat.completion_create_params import WebSearchOptions
from openai.types.responses import ToolParam
from pydantic import TypeAdapter

from agent_core import Agent, ConfigurationError, Context
from agent_tools import Toolbox, citations, hosted, set_group
from tests.support.replies import Reply
from tests.support.server import Raw
from tests.support.shared import read_records

PLACE = {"type": "approximate", "city": "Oslo"}
SEARCH = {"context_size": "high", "location": {"city": "Oslo"}, "allowed_domains": ["a.test"]}


def tide() -> str:
    return "high"


def body(model, *tools):
    return Agent(model, tools=list(tools)).preview("Go")


def fits(kind, value):
    """The SDK's type drops fields that it does not know, so equality shows that there are none."""
    return TypeAdapter(kind).validate_python(value) == value


def test_openai():
    tools = body("openai:gpt-5", hosted("web_search", **SEARCH), hosted("code_execution"))["tools"]
    filters = {"allowed_domains": ["a.test"]}
    assert tools[0] == {"type": "web_search", "search_context_size": "high", "user_location": PLACE, "filters": filters}
    assert len(tools) == 2 and all(fits(ToolParam, tool) for tool in tools)


def test_anthropic():
    tools = body("anthropic:m", tide, hosted("web_search", **SEARCH), hosted("web_fetch"), hosted("code_execution"))[
        "tools"
    ]
    assert [tool["name"] for tool in tools] == ["tide", "read_result", "web_search", "web_fetch", "code_execution"]
    assert tools[2]["user_location"] == PLACE and tools[2]["allowed_domains"] == ["a.test"]
    assert all(fits(ToolUnionParam, tool) for tool in tools[1:])


def test_gemini():
    assert body("gemini:m", hosted("web_search", context_size="low"))["tools"] == [{"googleSearch": {}}]
    sent = body("gemini:m", tide, hosted("web_fetch"), hosted("code_execution"))
    _, fetch, code = map(gemini.Tool.model_validate, sent["tools"])
    assert fetch.url_context and code.code_execution
    assert gemini.ToolConfig.model_validate(sent["toolConfig"]).include_server_side_tool_invocations


def test_chat_completions():
    [tool] = body("openrouter:m", hosted("web_search", context_size="low"))["tools"]
    assert tool == {"type": "openrouter:web_search", "parameters": {"search_context_size": "low"}}
    sent = body(
        "openai-chat:gpt-4o-search-preview", hosted("web_search", context_size="low", location={"city": "Oslo"})
    )
    assert "tools" not in sent and len(sent["web_search_options"]) == 2
    assert fits(WebSearchOptions, sent["web_search_options"])


@pytest.mark.parametrize(
    ("provider", "tools"),
    [
        ("groq", [hosted("web_search")]),
        ("openai", [hosted("web_fetch")]),
        ("gemini", [hosted("web_search", allowed_domains=["a.test"])]),
        ("anthropic", Toolbox([hosted("web_search")], calling="text")),
    ],
)
def test_what_a_provider_lacks_is_an_error_before_anything_is_sent(server, provider, tools):
    with pytest.raises(ConfigurationError, match=f"{provider}:m"):
        Agent(server.model(provider), tools=tools).run("Go")
    assert not server.requests


def test_a_hosted_tool_is_switched_like_any_group():
    agent = Agent("groq:m", tools=[hosted("web_search")])
    assert "tools" not in agent.preview("Go", context=set_group(Context(), "web_search", False))


@pytest.mark.parametrize("options", [{"name": "search"}, {"name": "web_search", "context_size": "big"}])
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigurationError):
        hosted(**options)


@pytest.mark.parametrize(
    ("file", "provider", "marker"),
    [
        ("anthropic", "anthropic", r'"type":\s*"web_search_result_location"'),
        ("openai_responses", "openai", r'"type":\s*"url_citation"'),
        ("gemini", "gemini", r'"web":\s*{'),
    ],
)
def test_citations_of_recorded_replies_are_kept(server, file, provider, marker):
    records = [r for r in read_records(f"recordings/{file}.jsonl") if re.search(marker, r["body"])]
    assert records
    for record in records:
        server.script(Raw(record["body"], headers={"content-type": record["content_type"]}), "Done")
        result = Agent(server.model(provider), tools=[hosted("web_search")]).run("Go")
        server.replies.clear()
        found = citations(result)
        assert found and all(json.dumps(c.url, ensure_ascii=False) in record["body"] for c in found), record["id"]
        assert citations(Context.from_json(result.context.to_json()).messages[1]) == citations(
            result.context.messages[1]
        )


def test_citations_in_chat_completions_belong_to_their_turn(server):
    reply = Reply("High").body("openai-chat")
    note = {"type": "url_citation", "url_citation": {"url": "https://a.test", "title": "A"}}
    reply["choices"][0]["message"]["annotations"] = [note, note]
    agent = Agent(server.script(Raw(reply), "Done").model("openrouter"), tools=[hosted("web_search")])
    result = agent.run("Go")
    assert [(c.url, c.title) for c in citations(result)] == [("https://a.test", "A")]
    assert citations(agent.run("More", context=result.context)) == []
