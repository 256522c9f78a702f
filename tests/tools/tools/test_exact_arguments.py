"""A tool gets what the model wrote, however the call travels, or the model is asked again."""

import json
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel

from agent_core import Agent, Context, ReplyCache
from agent_core.testing import ScriptedModel
from agent_tools import Toolbox, ToolCall, approve, calls, tool
from tests.support.replies import call, frames, sse
from tests.support.server import FORMATS, Raw

LONG = "-1.000000000000000001"
PAID = f"Decimal('{LONG}') -1.0"


class Line(BaseModel):
    count: int = 0
    price: Decimal = Decimal(0)


def pay(amount: Decimal, note: Any = None):
    return f"{amount!r} {note!r}"


def order(count: int = 0, prices: dict[str, float] | None = None, lines: list[Line] = ()):
    return repr(lines)


def wire_reply(format, streamed=False):
    """Python cannot write the number, so it takes the place of a stand-in of the same length."""
    reply = call("pay", "1", amount=(stand_in := 10 ** (len(LONG) - 1)), note=stand_in)
    reply.piece = 1000
    if not streamed:
        return Raw(
            json.dumps(reply.body(format)).replace(str(stand_in), LONG), headers={"content-type": "application/json"}
        )
    if format == "bedrock":
        events = json.loads(json.dumps(reply.events(format)).replace(str(stand_in), LONG))
        return Raw(frames(events), headers={"content-type": "application/vnd.amazon.eventstream"})
    return Raw(sse(reply.events(format)).replace(str(stand_in), LONG), headers={"content-type": "text/event-stream"})


@pytest.mark.parametrize("format", [*FORMATS, "bedrock"])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_decimal_is_exact_through_each_wire_format_and_a_stored_pause(server, format, streamed):
    model = server.script(wire_reply(format, streamed), "Done").model(format)
    agent = Agent(model, tools=[tool(pay, needs_approval=True)])
    paused = list(agent.stream("Pay"))[-1].result if streamed else agent.run("Pay")
    context = Context.from_json(paused.context.to_json())
    assert calls(agent.run(context=approve(context, calls(context)[0].id)).context)[0].result == PAID


def test_a_decimal_is_exact_in_a_cached_reply(server, tmp_path):
    model = server.script(wire_reply("anthropic"), "Done").model("anthropic")
    for _ in range(2):
        agent = Agent(model, tools=[pay], hooks=[ReplyCache(tmp_path / "replies.jsonl")])
        assert calls(agent.run("Pay").context)[0].result == PAID
    assert len(server.requests) == 2


def written_call(server, function, text):
    agent = Agent(server.script(text, "Done").model(), tools=Toolbox([function], calling="text"))
    return calls(agent.run("Go").context)[0]


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "pay", "arguments": {"amount": N, "note": N}}</tool_call>',
        "<tool_call><function=pay><parameter=amount>N</parameter><parameter=note>N</parameter></function></tool_call>",
        "<|tool_call>call:pay{amount:N,note:N}<tool_call|>",
        "[pay(amount=N, note=N)]",
    ],
)
def test_a_decimal_is_exact_in_a_call_that_is_written_as_text(server, text):
    assert written_call(server, pay, text.replace("N", LONG)).result == PAID


def test_a_decimal_is_exact_inside_a_python_literal(server):
    assert LONG in written_call(server, order, f"[order(lines=({{'count': 1, 'price': {LONG}}},))]").result


def test_a_separator_of_thousands_between_tags_is_not_a_decimal_point(server):
    text = "<tool_call><function=order><parameter=count>1.000</parameter></function></tool_call>"
    assert written_call(server, order, text).status == "error"


def outcome(arguments):
    return calls(Agent(ScriptedModel(ToolCall("1", "order", arguments), "Done"), tools=[order]).run("Go").context)[0]


@pytest.mark.parametrize(
    ("arguments", "place"),
    [
        ({"count": "1.000"}, "count"),
        ({"lines": [{"count": "1.000"}]}, "lines[0].count"),
        ({"lines": '[{"count": "1.000"}]'}, "lines[0].count"),
        ({"lines": [{"line": {"count": 1}}]}, "lines[0].line"),
        ({"prices": {"tea": 2, "jam": None}}, "prices.jam"),
    ],
)
def test_an_argument_that_would_change_is_refused(arguments, place):
    record = outcome(arguments)
    assert record.status == "error" and f"{place}: " in record.result


def test_a_decimal_is_exact_in_a_value_that_was_encoded_twice():
    assert LONG in outcome({"lines": f'[{{"price": {LONG}}}]'}).result
