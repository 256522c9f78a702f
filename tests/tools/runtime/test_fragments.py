"""A call's arguments are reported as they stream."""

import json
import threading
from collections import defaultdict

import pytest

from agent_core import Agent, Hook, ModelFinished, ModelRestarted
from agent_tools import CallDelta, Tool, Toolbox, calls
from agent_tools.tools.toolset import wire_name
from tests.support.replies import Reply, WireCall, chunk, framed
from tests.support.server import FORMATS, Raw, stream_in

WRITE = Tool.from_schema("notes.write", "", {"type": "object"})
NOTES = [{"text": "first é note"}, {}, {"text": "{} second"}]


def arguments_shown(events):
    shown = defaultdict(str)
    for event in events:
        if isinstance(event, ModelRestarted):
            shown.clear()
        elif isinstance(event, CallDelta):
            shown[event.call_id, event.name] += event.text
    return {call: json.loads(text) for call, text in shown.items()}


def arguments_stored(events):
    return {(call.id, call.name): call.arguments for call in calls(events[-1].result.context)}


def writing(ids=("a", "b", "c"), **options):
    return Reply(
        "Writing.", [WireCall(wire_name(WRITE.name), *call) for call in zip(NOTES, ids, strict=True)], **options
    )


@pytest.mark.parametrize("ids", [("a", "b", "c"), ("", "", ""), ("a", "a", "a")])
@pytest.mark.parametrize("provider", [*FORMATS, "bedrock"])
def test_the_pieces_add_up_to_each_stored_call_under_its_id_and_name(server, provider, ids):
    server.script(writing(ids))
    events = list(Agent(server.model(provider), tools=[WRITE]).stream("Go"))
    assert arguments_shown(events) == arguments_stored(events) and len(arguments_stored(events)) == 3
    kinds = [type(event) for event in events]
    assert CallDelta not in kinds[kinds.index(ModelFinished) :]
    assert kinds.count(CallDelta) > 3 or provider == "gemini"


def test_a_piece_arrives_before_the_provider_sends_the_next(server):
    seen = threading.Event()

    def body():
        begun = {"index": 0, "id": "a", "function": {"name": "notes.write", "arguments": '{"text": '}}
        yield framed("openai-chat", [chunk(tool_calls=[begun])])[0]
        text = '"in time"}' if seen.wait(30) else '"late"}'
        yield framed("openai-chat", [chunk("stop", tool_calls=[{"index": 0, "function": {"arguments": text}}])])[0]

    server.script(Raw(body(), headers={"content-type": "text/event-stream"}))
    for event in Agent(server.model("openai-chat"), tools=[WRITE]).stream("Go"):
        if isinstance(event, CallDelta):
            seen.set()
    assert calls(event.result.context)[0].arguments == {"text": "in time"}


def test_pieces_of_a_cut_stream_are_made_void(server):
    server.script(stream_in("anthropic", writing(("x", "y", "z")).events("anthropic")[:-3]), writing())
    events = list(Agent(server.model("anthropic"), tools=[WRITE]).stream("Go"))
    assert arguments_shown(events) == arguments_stored(events) and ModelRestarted in map(type, events)


def test_held_calls_and_calls_written_as_text_come_whole(server):
    class Hold(Hook):
        holds_text = True

    server.script(writing(), '<tool_call>{"name": "notes.write", "arguments": {"text": "Hi"}}</tool_call>')
    model = server.model("openai-chat")
    for agent in Agent(model, tools=[WRITE], hooks=[Hold()]), Agent(model, tools=Toolbox([WRITE], calling="text")):
        events = list(agent.stream("Go"))
        assert arguments_shown(events) == arguments_stored(events)
        assert sum(isinstance(event, CallDelta) for event in events) == len(arguments_stored(events)) > 0
