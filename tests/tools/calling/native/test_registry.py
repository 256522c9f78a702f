"""A third party's wire format and tool adapter, as the manual writes them."""

import pytest

from agent_core import Agent, ConfigurationError
from agent_core.extend import Endpoint, register_provider, register_wire_format
from agent_core.providers import model, wire
from agent_tools import Toolbox, register_tool_adapter
from agent_tools.calling.native import adapters
from tests.project.test_docs import ROOT, examples
from tests.support.replies import call
from tests.support.server import Raw, stream


@pytest.fixture
def manual(monkeypatch):
    for module, name in [(model, "_registry"), (wire, "_formats"), (adapters, "_adapters")]:
        monkeypatch.setattr(module, name, dict(getattr(module, name)))
    names = {}
    exec("\n".join(code for code in examples(ROOT / "docs/extending.md") if "acme" in code or "Parley" in code), names)
    return names


def tide(port: str):
    return f"High at {port}"


def test_it_continues_a_conversation_and_calls_tools(server, manual):
    server.script(call("tide", "not/allowed", port="Hull"), "High")
    context = Agent(server.model("anthropic"), tools=[tide]).run("Hull?").context
    asked = {"do": "tide", "id": "c1", "with": {"port": "Leith"}}
    server.script(stream({"say": "Wait"}, asked, {"end": "done"}), Raw({"items": [{"say": "Also"}], "end": "done"}))
    agent = Agent(server.model("parley"), tools=Toolbox([tide], calling="native"))
    assert list(agent.stream("Leith?", context=context))[-1].result.text == "Also"
    body = server.bodies[-1]
    assert body["tools"][0]["name"] == "tide" and "not/allowed" not in str(body)
    assert [turn["items"] for turn in body["turns"][-2:]] == [
        [{"say": "Wait"}, asked],
        [{"did": "c1", "got": "High at Leith"}],
    ]


def test_without_an_adapter_calls_are_text_and_native_calling_is_an_error(server, manual):
    register_wire_format("bare", manual["Parley"]())
    register_provider("bare", Endpoint(format="bare"))
    server.script(Raw({"items": [{"say": "Hi"}], "end": "done"}))
    with pytest.raises(ConfigurationError, match="'bare'.*register_tool_adapter"):
        Agent(server.model("bare"), tools=Toolbox([tide], calling="native")).run("Hi")
    assert Agent(server.model("bare"), tools=[tide]).run("Hi").text == "Hi"
    assert "tide" in server.bodies[0]["brief"]


def test_a_format_brings_its_own_framing(server, manual):
    class Lines:
        media_type, rest = "ndjson", b""

        def feed(self, chunk):
            *lines, self.rest = (self.rest + chunk).split(b"\n")
            return [line.decode() for line in lines]

        def close(self):
            return self.feed(b"\n")

    manual["Parley"].Framer = Lines
    server.script(Raw('{"say": "Hi"}\n{"end": "done"}', headers={"content-type": "application/x-ndjson"}))
    assert list(Agent(server.model("parley")).stream("Hello"))[-1].result.text == "Hi"


@pytest.mark.parametrize(("register", "member"), [(register_wire_format, "decode"), (register_tool_adapter, "lift")])
def test_what_is_incomplete_is_refused_at_once(register, member):
    with pytest.raises(ConfigurationError, match=f"lacks .*{member}"):
        register("half", object())
