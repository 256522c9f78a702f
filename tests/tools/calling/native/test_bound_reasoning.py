"""A model that takes its thinking back only while all that came before it is unchanged."""

import hashlib
import json

import pytest

from agent_core import Agent, Context, SlidingWindow
from agent_tools import Toolbox, ToolGroup, calls, set_group
from tests.support.replies import Reply, call
from tests.support.server import Raw, error

KNOWN, UNKNOWN = "claude-sonnet-5-5", "nova-9"


class Binding:
    def __init__(self, server, name, *replies):
        self.replies, self.refusals = list(replies), 0
        self.words = "The block is bound to a different conversation." if name == KNOWN else "Seal 3 does not fit here."
        self.words += "" if name == KNOWN else " Start afresh."
        server.default = self
        self.model = server.model("anthropic", name)

    def __call__(self, request):
        body = request.body
        for position, message in enumerate(body["messages"]):
            for block in message["content"]:
                if block["type"] == "thinking" and block["signature"] != self.seal(body, position):
                    self.refusals += 1
                    return error(400, self.words)
        reply = self.replies.pop(0) if self.replies else Reply("Done")
        answer = reply.body("anthropic")
        thinking = {"type": "thinking", "thinking": "Hmm", "signature": self.seal(body, len(body["messages"]))}
        return Raw(answer | {"content": [thinking, *answer["content"]]})

    def seal(self, body, position):
        return hashlib.sha256(
            json.dumps([body.get("system"), body.get("tools"), body["messages"][:position]]).encode()
        ).hexdigest()


def thoughts_sent(server):
    return server.requests[-1].raw.count(b"signature")


def report() -> str:
    """The harbour report."""
    return "tide " * 10_000


def weather() -> str:
    """The weather."""
    return "Fair"


def test_a_long_result_changes_nothing_before_it(server):
    binding = Binding(server, KNOWN, call("report", "a"), call("read_result", "b", call_id="a", start=16_000))
    result = Agent(binding.model, tools=[report]).run("Go")
    assert ([c.status for c in calls(result.context)], binding.refusals, thoughts_sent(server)) == (["ok"] * 2, 0, 2)


def test_a_forced_call_changes_nothing_before_it(server):
    binding = Binding(server, KNOWN, call("weather", "a"))
    Agent(binding.model, tools=Toolbox([weather], choice="weather")).run("Go")
    assert (binding.refusals, thoughts_sent(server)) == (0, 1)
    assert "tool_choice" not in server.bodies[0] and "must call the tool weather" in server.bodies[0]["system"]


@pytest.mark.parametrize("name", [KNOWN, UNKNOWN])
@pytest.mark.parametrize("change", ["paging", "deferred", "switch", "compaction", "instructions"])
def test_every_change_of_the_prefix_is_survived(server, name, change):
    opening = {"paging": call("report", "a"), "deferred": call("search_tools", "a", query="weather")}
    binding = Binding(server, name, opening.get(change, call("weather", "a")))
    tools = [report, ToolGroup("sky", [weather], deferred=change == "deferred")]
    agent = Agent(binding.model, tools=tools, compaction=SlidingWindow(2) if change == "compaction" else None)
    context = Context()
    for turn in range(4):
        if change == "switch":
            context = set_group(context, "sky", turn % 2 == 0)
        speaker = agent.copy(instructions=f"It is {turn} o'clock.") if change == "instructions" else agent
        result = speaker.run("Go", context=Context.from_json(context.to_json()))
        assert result.text == "Done"
        context = result.context
    assert binding.refusals == (name == UNKNOWN and change != "paging")
    assert sum(bool(message.reasoning) for message in context.messages) == 5
    if change == "paging" or (change, name) == ("deferred", KNOWN):  # What followed the change is still sent.
        assert thoughts_sent(server) >= 3


def test_thinking_from_before_checksums_is_left_out_once_it_is_refused(server):
    binding = Binding(server, KNOWN)
    saved = json.loads(Agent(binding.model).run("Go").context.to_json())
    del saved["messages"][1]["parts"][0]["prefix"]
    context, agent = Context.from_json(json.dumps(saved)), Agent(binding.model, instructions="New")
    for _ in range(3):
        context = Context.from_json(agent.run("Go", context=context).context.to_json())
    assert (binding.refusals, thoughts_sent(server)) == (1, 2)


def test_a_router_is_not_sent_stale_signatures_either(server):
    body = Reply("Done").body("openai-chat")
    details = [{"type": "reasoning.text", "text": "Hmm", "signature": "sealed"}]
    body["choices"][0]["message"] |= {"reasoning": "Hmm", "reasoning_details": details}
    server.default = Raw(body)
    agent = Agent(server.model("openrouter", "anthropic/claude-sonnet-5.5"))
    context = agent.run("Go").context
    agent.run("Go on", context=context)
    assert thoughts_sent(server) == 1
    agent.copy(instructions="New").run("Go on", context=context)
    assert thoughts_sent(server) == 0
