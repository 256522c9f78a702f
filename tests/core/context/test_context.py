import json
import multiprocessing
import os
import threading
from importlib.util import find_spec
from pathlib import Path

import pytest
from attrs import frozen

from agent_core import (
    Agent,
    Context,
    ContextError,
    ContextProtocol,
    Message,
    MissingRuntimeError,
    Text,
)
from agent_core.testing import ScriptedModel

FIXTURES = Path(__file__).parents[2] / "fixtures"


def chat(turns, size=10):
    pairs = [(Message.user(f"q{n} " + "x" * size), Message.assistant(f"a{n}")) for n in range(turns)]
    return Context([message for pair in pairs for message in pair])


@pytest.mark.parametrize("fixture", ["context_v1.json", "context_v1_0.2.0.json", "context_v1_0.3.0.json"])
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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_while_a_message_is_measured_can_measure_its_own(monkeypatch):
    inside, forked = threading.Event(), threading.Event()
    monkeypatch.setattr(Text, "size", lambda part: part.text == "slow" and (inside.set() or forked.wait(30)))
    threading.Thread(target=lambda: Message.user("slow").size).start()
    assert inside.wait(30)
    child = multiprocessing.get_context("fork").Process(target=lambda: Message.user("quick").size)
    child.start()
    forked.set()
    child.join(10)
    child.kill()
    assert child.exitcode == 0
