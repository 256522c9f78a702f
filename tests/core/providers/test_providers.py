import asyncio
import json
import socket
import traceback
from email.utils import formatdate
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_core import (
    Agent,
    ConfigurationError,
    Context,
    Model,
    ModelRestarted,
    ProviderError,
    ReasoningDelta,
    TextDelta,
    Usage,
)
from agent_core.providers import response_body
from agent_core.providers.thinking import ThinkingSplitter
from agent_core.providers.wire import framing
from tests.support.replies import Reply, chunk, sse
from tests.support.server import FORMATS, Raw, error, stream

EVENTS = {"content-type": "text/event-stream"}


def streamed(model):
    return list(Agent(model).stream("Hi"))[-1].result


@pytest.fixture
def waits(monkeypatch):
    """The waits between retries, which then take no time."""
    asked, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: (asked.append(seconds) if seconds else None) or sleep(0))
    return asked


@pytest.mark.parametrize(
    ("provider", "url_variable", "suffix", "key_variable", "path", "header"),
    [
        ("openai", "OPENAI_BASE_URL", "/v1/", "OPENAI_API_KEY", "/v1/responses", "authorization"),
        ("openai-chat", "OPENAI_BASE_URL", "/v1", "OPENAI_API_KEY", "/v1/chat/completions", "authorization"),
        ("anthropic", "ANTHROPIC_BASE_URL", "", "ANTHROPIC_API_KEY", "/v1/messages", "x-api-key"),
        ("anthropic", "ANTHROPIC_BASE_URL", "/v1", "ANTHROPIC_AUTH_TOKEN", "/v1/messages", "authorization"),
        (
            "gemini",
            "GOOGLE_GEMINI_BASE_URL",
            "",
            "GEMINI_API_KEY",
            "/v1beta/models/m:generateContent",
            "x-goog-api-key",
        ),
        ("azure", "AZURE_OPENAI_ENDPOINT", "/", "AZURE_OPENAI_API_KEY", "/openai/v1/chat/completions", "api-key"),
        ("groq", "GROQ_BASE_URL", "", "GROQ_API_KEY", "/openai/v1/chat/completions", "authorization"),
        ("ollama", "OLLAMA_HOST", "", "OLLAMA_API_KEY", "/v1/chat/completions", "authorization"),
    ],
)
def test_the_vendors_variables(server, monkeypatch, provider, url_variable, suffix, key_variable, path, header):
    address = server.url.removeprefix("http://") if provider == "ollama" else server.url
    monkeypatch.setenv(url_variable, address + suffix)
    monkeypatch.setenv(key_variable, "the-key\n")
    server.script("Hi")
    Agent(f"{provider}:m").run("Hello")
    assert server.requests[0].path == path
    assert server.requests[0].headers[header].removeprefix("Bearer ") == "the-key"


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini", "groq", "mistral", "deepseek", "openrouter"])
def test_a_missing_key_names_its_variable(provider, monkeypatch):
    monkeypatch.setattr(
        "agent_core.providers.http.HTTPProvider._send", None
    )  # Nothing may be sent, even if the check fails.
    with pytest.raises(ConfigurationError, match=f"{provider.upper()}_API_KEY"):
        Agent(f"{provider}:m").run("Hi")


def test_a_custom_server_needs_no_key_unless_it_says_so(server):
    agent = Agent(server.script("Hi", error(401)).model(api_key=None))
    assert agent.run("Hello").text == "Hi"
    with pytest.raises(ProviderError, match="OPENAI_API_KEY"):
        agent.run("Hello")


def test_keys_reach_no_error_log_or_context(server, caplog):
    caplog.set_level("DEBUG", "agent_core")
    key = "sk-" + "secret" * 3
    server.default = error(500, f"Bad key {key}")
    model = server.model(api_key=key)
    with pytest.raises(ProviderError) as caught:
        Agent(model).run("Hi")
    shown = (
        "".join(traceback.format_exception(caught.value)) + caplog.text + repr(model) + caught.value.context.to_json()
    )
    assert "Bad key [hidden]" in shown and key not in shown
    with pytest.raises(ConfigurationError) as refused:
        Agent(server.model(api_key=f"{key}\r\nx: y")).run("Hi")
    assert key not in str(refused.value)


def test_a_chunk_with_only_usage_is_counted(server):
    usage = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}
    server.script(stream(chunk(content="Hi"), chunk("stop"), usage, usage, {"choices": [], "usage": None}))
    server.script(stream(chunk(content="Hi"), chunk("stop"), "[DONE]"))
    assert streamed(server.model()).usage == Usage(7, 2)
    assert streamed(server.model()).usage == Usage(None, None)


def test_a_rate_limit_is_told_from_a_spent_quota(server, waits):
    agent = Agent(server.model(retry_delay=0.5))
    server.script(error(429, headers={"retry-after": "1"}), error(429, headers={"retry-after-ms": "2500"}))
    server.script(error(429, "You exceeded your current quota", details=[{"retryDelay": "7s"}]), "Hi")
    assert agent.run("Hello").text == "Hi"
    assert [round(wait - 0.125) for wait in waits[::2]] == [1, 7] and 2.5 <= waits[1] <= 2.75
    for hopeless in (
        error(429, headers={"retry-after": "400000"}),
        error(429, headers={"retry-after": formatdate(4e9, usegmt=True)}),
        error(429, code="insufficient_quota"),
        error(500, headers={"x-should-retry": "false"}),
    ):
        server.requests.clear()
        with pytest.raises(ProviderError) as caught:
            server.script(hopeless) and agent.run("Hello")
        assert (len(server.requests), caught.value.status) == (1, hopeless.status)


def test_backoff_doubles_with_jitter_and_ends(server, waits):
    server.default = Raw("<html>Bad gateway</html>", 502)
    with pytest.raises(ProviderError, match="HTTP 502.*Bad gateway"):
        Agent(server.model(retry_delay=1)).run("Hi")
    assert all(0.75 * limit <= wait < limit for wait, limit in zip(waits, (1, 2, 4), strict=True))


def test_a_529_and_an_error_inside_a_200_stream_are_retried(server):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    server.script(Raw(overloaded, 529), stream(*Reply("Hel").events("anthropic")[:3], overloaded), "Hello")
    events = list(Agent(server.model("anthropic")).stream("Hi"))
    marks = [e.text if isinstance(e, TextDelta) else "|" for e in events if isinstance(e, TextDelta | ModelRestarted)]
    assert ("".join(marks), events[-1].result.text) == ("Hel|Hello", "Hello")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("ending", ["clean close", "dropped", "half an event", "keep-alives"])
def test_a_cut_stream_is_not_reported_as_success(server, format, ending):
    def pieces():
        yield sse(Reply("The total is").events(format)[: -3 if format == "openai-chat" else -1])
        if ending == "half an event":
            yield 'data: {"choi'
        while ending == "keep-alives" and not server.closing.wait(0.02):
            yield ': hello\n\ndata: {"type": "ping"}\n\n'

    server.script(Raw(pieces(), headers=EVENTS, drop=ending == "dropped"))
    with pytest.raises(ProviderError) as caught:
        streamed(server.model(format, max_retries=0, timeout=1 if ending == "keep-alives" else 60))
    assert (caught.value.retryable, caught.value.partial_text) == (True, "The total is")
    assert [message.role for message in caught.value.context.messages] == ["user"]


def test_a_finished_stream_that_stays_open_is_not_waited_for(server):
    def pieces():
        yield sse(Reply("Hi").events("anthropic"))
        server.closing.wait()

    assert streamed(server.script(Raw(pieces(), headers=EVENTS)).model("anthropic")).text == "Hi"


def test_a_silent_or_absent_server(server):
    with pytest.raises(ProviderError, match="timed out after 0.05 s"):
        Agent(server.script(lambda _: server.closing.wait() and "").model(timeout=0.05, max_retries=0)).run("Hi")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ProviderError, match=f"connection to {address} failed") as caught:
            Agent(Model("vllm:m", base_url=f"http://{address}", retry_delay=0)).run("Hi")
    assert caught.value.status is None


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("body", ["", "<html>", "{}", "[]", '{"choices": []}', "[" * 100_000, '{"error": "Busy"}'])
def test_a_200_that_is_no_reply_is_retried(server, format, body):
    assert Agent(server.script(Raw(body), "Hi").model(format)).run("Hello").text == "Hi"


def test_limits_of_size_and_nesting(server, monkeypatch):
    deep = Reply("Hi").body("openai-chat") | {"x": json.loads("[" * 200 + "]" * 200)}
    with pytest.raises(ProviderError, match="nested more than 128"):
        Agent(server.script(Raw(deep)).model(max_retries=0)).run("Hi")
    monkeypatch.setattr(framing, "MAX_EVENT_BYTES", 10_000)
    monkeypatch.setattr(response_body, "MAX_RESPONSE_BYTES", 1_000_000)
    for headers, limit in ((EVENTS, "10,000"), ({}, "1,000,000")):
        with pytest.raises(ProviderError, match=f"over the limit of {limit}"):
            streamed(server.script(Raw(iter(lambda: "x" * 1000, ""), headers=headers)).model())


def test_a_server_that_ignores_the_stream_flag(server):
    server.script(Raw(Reply("Whole").body("openai-chat")), stream(*Reply("Pieces").events("openai-chat")))
    assert [e.text for e in Agent(server.model()).stream("Hi") if isinstance(e, TextDelta)] == ["Whole"]
    assert Agent(server.model()).run("Hi").text == "Pieces"


def test_a_surrogate_pair_split_across_events(server):
    server.script(stream(chunk(content="\ud83d"), chunk(content="\ude00"), chunk("stop")))
    assert streamed(server.model()).text == "😀"


@given(
    st.lists(st.text("a\u2028é😀: ", min_size=1).map(str.strip).filter(bool)),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.data(),
)
def test_events_are_framed_alike_at_any_cut(texts, newline, data):
    raw = ("\ufeff" + "".join(f"data: {text}{newline}: note{newline}{newline}" for text in texts)).encode()
    cuts = sorted(data.draw(st.sets(st.integers(1, len(raw)))) | {0, len(raw)})
    framer = framing.EventFramer()
    assert [e for a, b in pairwise(cuts) for e in framer.feed(raw[a:b])] + framer.close() == texts


@pytest.mark.parametrize(
    ("text", "thought", "said"),
    [
        ("\n<think>a < b</think>\n\nYes <think>", "a < b", "Yes <think>"),
        ("<think>cut of", "cut of", ""),
        ("  <thinker>", "", "  <thinker>"),
        (
            "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>Hi<|return|>",
            "hm",
            "Hi",
        ),
    ],
)
def test_leading_thinking_is_split_off_at_any_cut(text, thought, said):
    for cut in range(1, len(text)):
        splitter = ThinkingSplitter()
        events = splitter.feed(text[:cut]) + splitter.feed(text[cut:]) + splitter.close()
        assert ["".join(e.text for e in events if type(e) is kind) for kind in (ReasoningDelta, TextDelta)] == [
            thought,
            said,
        ]


@pytest.mark.parametrize("format", FORMATS)
def test_a_conversation_opens_again_though_the_server_gave_numbers_for_names(server, format):
    server.script(Raw(Reply("Hi").body(format) | {"id": 7, "responseId": 7}))
    saved = Agent(server.model(format)).run("Hi").context.to_json()
    assert Context.from_json(saved).messages[-1].request_id == "7"


@pytest.mark.parametrize(
    ("format", "body"),
    [
        ("anthropic", {"content": [{"type": "thinking", "thinking": 7}]}),
        ("gemini", {"candidates": [{"content": {"parts": ["Hi"]}, "finishReason": "STOP"}]}),
        ("bedrock", {"output": {"message": {"content": ["Hi"]}}, "stopReason": "end_turn"}),
    ],
)
def test_a_part_that_could_not_be_stored_makes_the_reply_malformed(server, format, body):
    assert Agent(server.script(Raw(body), "Again").model(format)).run("Hi").text == "Again"
