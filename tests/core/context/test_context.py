import json
from importlib.util import find_spec
from pathlib import Path

import pytest
from attrs import frozen

from agent_core import (
    Agent,
    Context,
    ContextError,
    ContextOverflowError,
    ContextProtocol,
    Message,
    MissingRuntimeError,
    ProviderError,
    SlidingWindow,
    Summary,
    TokenWindow,
)
from agent_core.testing import ScriptedModel
from tests.support.replies import Reply
from tests.support.server import Raw, error

FIXTURES = Path(__file__).parents[2] / "fixtures"


def chat(turns, size=10):
    pairs = [(Message.user(f"q{n} " + "x" * size), Message.assistant(f"a{n}")) for n in range(turns)]
    return Context([message for pair in pairs for message in pair])


@pytest.mark.parametrize("fixture", ["context_v1.json", "context_v1_0.2.0.json"])
def test_a_version_1_context_opens_whole_and_saves_unchanged(fixture):
    """They hold every kind of part, tool calls too, and must also pass where only core is installed."""
    saved = (FIXTURES / fixture).read_text(encoding="utf-8")
    for form in (saved, b"\xef\xbb\xbf" + saved.replace("\n", "\r\n").encode()):
        assert json.loads(Context.from_json(form).to_json()) == json.loads(saved)


def test_a_part_of_an_unknown_kind_is_kept_but_not_sent(server):
    part = {"kind": "acme.chart", "points": [1, None]}
    stored = {"version": 1, "messages": [{"role": "user", "parts": [part]}], "state": {"acme.a": 1}}
    context = Context.from_json(json.dumps(stored))
    assert json.loads(context.to_json()) == stored
    with pytest.raises(MissingRuntimeError, match="acme.chart"):
        Agent(server.model()).run("Hi", context=context)
    assert server.requests == []


def test_declaring_tools_without_the_runtime(monkeypatch):
    if find_spec("agent_tools"):
        monkeypatch.setattr("agent_core.runtime.registry.installed_runtimes", tuple)
    with pytest.raises(MissingRuntimeError, match=r"pip install .*\[tools\]"):
        Agent(ScriptedModel(), tools=[print])
    assert Agent(ScriptedModel("Hi"), tools=[]).run("Hello").text == "Hi"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"version": 1, "mess', "UTF-8 JSON"),
        ("[" * 100_000, "nested"),
        ("[]", "not a saved context"),
        ('{"version": 99}', "version 99.*Upgrade"),
        ('{"version": 1, "state": {}, "messages": [7]}', "damaged"),
        (
            '{"version": 1, "state": {}, "messages": [{"role": "user", "parts": [{"kind": "core.text", "text": 5}]}]}',
            "damaged",
        ),
    ],
)
def test_what_is_no_context_is_refused_clearly(text, words):
    with pytest.raises(ContextError, match=words):
        Context.from_json(text)


def test_a_context_of_your_own():
    @frozen
    class Wrapper:
        inner: Context

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def append(self, *messages):
            return Wrapper(self.inner.append(*messages))

    assert isinstance(Context(), ContextProtocol)
    context = Agent(ScriptedModel("Hi")).run("Hello", context=Wrapper(Context())).context
    assert (type(context), len(context.messages)) == (Wrapper, 2)


def test_sliding_window_changes_what_is_sent_and_not_what_is_stored():
    model = ScriptedModel("Done")
    result = Agent(model, instructions="Keep me", compaction=SlidingWindow(2)).run("Now", context=chat(5))
    assert [m.text[:3] for m in model.requests[0].messages] == ["q4 ", "a4", "Now"]
    assert (model.requests[0].instructions, len(result.context.messages)) == ("Keep me", 12)


def test_token_window_keeps_its_prefix_between_cuts():
    model = ScriptedModel(*["ok"] * 40)
    agent, context = Agent(model, compaction=TokenWindow(1000)), None
    for turn in range(40):
        context = agent.run(f"{turn} " + "x" * 400, context=context).context
    assert max(sum(m.size for m in request.messages) for request in model.requests) <= 4000
    assert 3 <= len({request.messages[0].text for request in model.requests}) <= 8


def test_a_summary_is_made_once_counted_and_saved():
    writer, model = ScriptedModel("The gist"), ScriptedModel("One", "Two")
    agent = Agent(model, compaction=Summary(500, writer))
    first = agent.run("Now", context=chat(6, 400))
    agent.run("More", context=Context.from_json(first.context.to_json()))
    assert "q0" in writer.requests[0].messages[0].text
    assert all("The gist" in r.messages[0].text and "q0" not in str(r.messages) for r in model.requests)
    assert first.usage.input_tokens > first.message.usage.input_tokens and first.usage == first.context.usage


def test_a_failed_summary_does_not_stop_the_conversation(caplog):
    agent = Agent(ScriptedModel("Fine"), compaction=Summary(500, ScriptedModel(ProviderError("Down"))))
    assert agent.run("Now", context=chat(6, 400)).text == "Fine"
    assert "summary failed" in caplog.text


@pytest.mark.parametrize(
    ("format", "refusal"),
    [
        ("openai", error(400, "Your input exceeds the context window", code="context_length_exceeded")),
        ("anthropic", error(400, "prompt is too long: 5000 tokens > 1000 maximum")),
        ("gemini", error(400, "The input token count (5000) exceeds the maximum number of tokens allowed (1000).")),
        ("openai-chat", error(500, "the request exceeds the available context size")),
        ("openai-chat", Raw("Request Entity Too Large", 413)),
        ("openai", error(429, "Request too large for m on tokens per min (TPM): Limit 3000, Requested 5100.")),
    ],
)
def test_overflow_compacts_and_tries_once_more(server, format, refusal):
    agent = Agent(server.script(refusal, "Fits", refusal, refusal).model(format))
    assert agent.run("Now", context=chat(20, 1000)).text == "Fits"
    assert len(server.requests[1].raw) < len(server.requests[0].raw) / 2 and b"Now" in server.requests[1].raw
    with pytest.raises(ContextOverflowError):
        agent.run("Now", context=chat(20, 1000))
    assert len(server.requests) == 4


def test_silent_truncation_is_warned_of(server, caplog):
    agent = Agent(server.script(Reply("a", usage=(19_000, 1)), Reply("b", usage=(2000, 1))).model())
    agent.run("word " * 16_000)
    assert not caplog.text
    agent.run("word " * 16_000)
    assert "counted 2,000 input tokens of about 20,000" in caplog.text
