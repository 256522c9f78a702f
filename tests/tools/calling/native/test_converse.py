"""Bedrock's Converse, with botocore as the judge of requests and frames."""

import base64
import json
import re
import struct
from functools import cache
from zlib import crc32

import pytest
from botocore.eventstream import EventStreamBuffer
from botocore.session import get_session
from botocore.validate import ParamValidator
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from agent_core import Agent, Context, ContextOverflowError, Media, Message, ModelRestarted, ProviderError, TextDelta
from agent_core.providers.wire.framing import AWSFramer
from agent_tools import Toolbox, calls, tool
from agent_tools.testing import check_request
from tests.support.replies import Reply, WireCall, call, frame, frames
from tests.support.server import FORMATS, Raw, stream_in
from tests.support.shared import read_records

CLAUDE, NOVA, LLAMA = "us.anthropic.claude-sonnet-4-6", "us.amazon.nova-2-lite-v1:0", "us.meta.llama4-maverick-v1:0"
PNG, PDF = Media.from_bytes(b"x", "image/png"), Media.from_bytes(b"x", "application/pdf", "Q3  résumé_v1.2.pdf")
CACHE_POINT = {"cachePoint": {"type": "default"}}


@cache
def request_shape():
    return get_session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape


def check_values(value, shape):
    """What botocore's model states and its validator leaves to the server."""
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, inner in value.items():
            check_values(inner, shape.members[name])
    elif shape.type_name == "list":
        for item in value:
            check_values(item, shape.member)
    elif shape.type_name == "string":
        assert value in (shape.enum or [value]) and len(value) <= shape.metadata.get("max", len(value))
        assert re.fullmatch(shape.metadata.get("pattern", "(?s).*"), value)


def accepted(server):
    """The Converse bodies that the server got, once they have passed every check."""
    bodies = [request.body for request in server.requests if request.format == "bedrock"]
    for body in bodies:
        report = ParamValidator().validate({"modelId": "m", **body}, request_shape())
        assert not report.has_errors(), report.generate_report()
        check_values(body, request_shape())
        check_request("bedrock", body)
    return bodies


def blocks(body, kind):
    return [block[kind] for message in body["messages"] for block in message["content"] if kind in block]


@tool(name="harbour.tide")
def tide(port: str = ""):
    return {"high": port}


def chart():
    """Draws a chart."""
    return [PNG, PDF]


@pytest.mark.parametrize("name", [CLAUDE, NOVA, LLAMA])
@pytest.mark.parametrize("choice", ["auto", "required", "chart"])
def test_a_full_conversation_passes_botocores_validator(server, name, choice):
    made = [WireCall("chart", {}, "a"), WireCall("tyde", id="b")]
    server.script(Reply("Checking", made, reasoning="Hm"), "1", "2")
    settings = {"max_tokens": 2000, "stop": ["END"], "seed": 1, "reasoning": "low", "temperature": 0.5}
    tools = Toolbox([tide, chart], choice=choice)
    agent = Agent(server.model("bedrock", name), instructions="Help.", tools=tools, output=int, settings=settings)
    video = Media.from_url("s3://bucket/a.mp4", "video/mp4")
    list(agent.stream([PDF], context=agent.run(["Look", PNG, video, PDF]).context))
    first, _, last = accepted(server)
    assert first["inferenceConfig"]["stopSequences"] == ["END"] and first["additionalModelRequestFields"]
    forced = {"required": {"any": {}}, "chart": {"tool": {"name": "chart"}}}
    assert first["toolConfig"].get("toolChoice") == forced.get(choice)
    assert (len(blocks(last, "image")), len(blocks(last, "document"))) == (2, 3)
    assert blocks(last, "reasoningContent") == [{"reasoningText": {"text": "Hm", "signature": "sig-bedrock"}}]
    assert [result.get("status") for result in blocks(last, "toolResult")] == [None, "error"]


@pytest.mark.parametrize(
    ("name", "reasoning", "expected"),
    [
        (CLAUDE, "high", {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}),
        ("us.anthropic.claude-sonnet-4-5-v1:0", "minimal", {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
        (NOVA, 2000, {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "low"}}),
        ("qwen.qwen3-32b-v1:0", "high", {"reasoning_config": "high"}),
        ("openai.gpt-oss-120b-1:0", "high", {"reasoning_effort": "high"}),
        ("openai.gpt-6.1-sol", "none", {"reasoning": {"effort": "low"}}),
    ],
)
def test_reasoning_is_asked_for_in_each_vendors_words(server, name, reasoning, expected):
    Agent(server.script("Hi").model("bedrock", name), settings={"reasoning": reasoning}).run("Hi")
    assert accepted(server)[0]["additionalModelRequestFields"] == expected


@pytest.mark.parametrize(
    ("field", "status", "message"),
    [
        ("toolChoice", 400, "This model doesn't support the toolConfig.toolChoice.any field. Remove it and try again."),
        ("stopSequences", 400, "This model doesn't support the stopSequences field. Remove it and try again."),
        ("reasoningConfig", 400, "Malformed input request: extraneous key [reasoningConfig] is not permitted"),
        ("cachePoint", 400, "Malformed input request: extraneous key [cachePoint] is not permitted"),
        ("cachePoint", 403, "You invoked an unsupported model or your request did not allow prompt caching."),
    ],
)
def test_what_a_model_refuses_is_left_out_from_then_on(server, field, status, message):
    def reply(request):
        if field.encode() in request.raw:
            return Raw({"message": message}, status)
        return "Done" if b"toolResult" in request.raw else call("tide")

    server.default = reply
    model = server.model("bedrock", NOVA, settings={"stop": ["END"], "reasoning": "low"})
    agent = Agent(model, tools=Toolbox([tide], choice="required"))
    assert agent.run("Hi").text == "Done" and field.encode() in server.requests[0].raw
    server.requests.clear()
    agent.run("Hi")
    assert len(accepted(server)) == 2


def test_bound_reasoning_goes_back_only_after_what_it_followed(server):
    model = server.model("bedrock", "us.anthropic.claude-opus-5-5-v1:0")
    server.script(Reply("", [WireCall("harbour_tide", {}, "a")], reasoning="Hm"), "One", "Two")
    context = Agent(model, tools=[tide]).run("Hi").context
    Agent(model, tools=[tide, chart]).run("Again", context=context)
    assert [len(blocks(body, "reasoningContent")) for body in accepted(server)] == [0, 1, 0]


def test_typed_output_uses_the_schema_mode(server):
    assert Agent(server.script("7").model("bedrock", CLAUDE), output=int).run("Hi").output == 7
    structure = accepted(server)[0]["outputConfig"]["textFormat"]["structure"]
    assert "integer" in json.dumps(json.loads(structure["jsonSchema"]["schema"]))


def test_an_ordinary_model_is_closed_for_the_schema_mode(server):
    class Berth(BaseModel):
        metres: int = Field(gt=0)

    assert Agent(server.script('{"metres": 7}').model("bedrock", CLAUDE), output=Berth).run("Hi").output.metres == 7
    sent = json.loads(accepted(server)[0]["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"])
    assert sent["additionalProperties"] is False and "exclusiveMinimum" not in sent["properties"]["metres"]


@pytest.mark.parametrize("other", FORMATS)
def test_a_conversation_moves_to_converse_and_back(server, other):
    server.script(Reply("", [WireCall("harbour_tide", {}, "odd id/" * 20)], reasoning="Hm"), "One")
    strangers = [Media.from_url("https://example.com/a.png"), Media.from_bytes(b"x", "image/heic")]
    context = Agent(server.model(other), tools=[tide]).run(["Look", PDF, PDF, *strangers]).context
    server.script(Reply(" ", [WireCall("harbour_tide", {}, "functions.tide:0")], reasoning="Hm"), "Two", "Three")
    context = Agent(server.model("bedrock", CLAUDE), tools=[tide]).run("Again", context=context).context
    assert Agent(server.model(other), tools=[tide]).run("Again", context=context).text == "Three"
    assert [len(blocks(body, "toolResult")) for body in accepted(server)] == [1, 2]
    check_request(other, server.bodies[-1])
    assert b"sig-bedrock" not in server.requests[-1].raw and not blocks(server.bodies[2], "reasoningContent")


@pytest.mark.parametrize("name", [CLAUDE, NOVA])
@pytest.mark.parametrize("tools", [None, Toolbox([tide], choice="none")])
def test_no_tool_is_on_offer_when_none_may_be_called(server, name, tools):
    model = server.script(call("harbour_tide", "a"), "One", "Two").model("bedrock", name)
    Agent(model, tools=tools).run("Again", context=Agent(model, tools=[tide]).run("Hi").context)
    body = accepted(server)[-1]
    forbidden = body.get("additionalModelRequestFields") == {"tool_choice": {"type": "none"}}
    assert forbidden == bool(tools and name == CLAUDE) == ("harbour_tide" in json.dumps(body["toolConfig"]))


def test_a_history_may_begin_with_the_assistant(server):
    Agent(server.script("Hi").model("bedrock")).run("Hello", context=Context().append(Message.assistant("Welcome")))
    assert blocks(accepted(server)[0], "text")[1:] == ["Welcome", "Hello"]


@pytest.mark.parametrize(
    ("name", "settings", "marked"),
    [
        (CLAUDE, {}, [True, True]),
        (NOVA, {}, [True, False]),
        (LLAMA, {}, [False, False]),
        (CLAUDE, {"cache": False}, [False, False]),
        ("an-arn", {"cache": True}, [True, True]),
    ],
)
def test_a_cache_point_follows_the_instructions_and_the_conversations_end(server, name, settings, marked):
    model = server.script(call("harbour_tide", "a"), "Done").model("bedrock", name, settings=settings)
    Agent(model, instructions="Help.", tools=[tide]).run("Hi")
    for body, expected in zip(accepted(server), marked, strict=True):
        assert (body["system"][-1] == CACHE_POINT) == marked[0]
        assert (body["messages"][-1]["content"][-1] == CACHE_POINT) == expected == len(blocks(body, "cachePoint"))


def test_cached_tokens_are_counted(server):
    usage = {"inputTokens": 1, "outputTokens": 2, "cacheReadInputTokens": 30, "cacheWriteInputTokens": 400}
    server.script(Raw(Reply("Hi").body("bedrock") | {"usage": usage}))
    counted = Agent(server.model("bedrock")).run("Hi").usage
    assert (counted.input_tokens, counted.cached_tokens, counted.cache_write_tokens) == (431, 30, 400)


def test_an_attachment_that_cannot_be_sent_fails_its_own_turn_only(server):
    agent = Agent(server.script("Hi").model("bedrock"))
    with pytest.raises(ProviderError, match=r"a\.png.*only s3://") as caught:
        agent.run(["Look", Media.from_url("https://example.com/a.png")])
    assert agent.run("Never mind", context=caught.value.context).text == "Hi"
    assert len(accepted(server)) == 1


@pytest.mark.parametrize("reason", ["max_tokens", "guardrail_intervened", "model_context_window_exceeded", "new"])
def test_calls_do_not_run_after_an_abnormal_ending(server, reason):
    server.script(Raw(call("harbour_tide", "a").body("bedrock") | {"stopReason": reason}), "Done")
    result = Agent(server.model("bedrock"), tools=[tide]).run("Hi")
    assert result.context.messages[1].finish_reason != "stop"
    assert "high" not in result.context.to_json()


def test_a_malformed_generation_is_tried_again(server):
    server.script(Raw(call("harbour_tide", "a").body("bedrock") | {"stopReason": "malformed_tool_use"}), "Done")
    result = Agent(server.model("bedrock"), tools=[tide]).run("Hi")
    assert result.text == "Done" and not calls(result.context)


def test_a_model_without_tool_use_calls_in_text(server):
    server.script(Raw({"message": "This model doesn't support tool use."}, 400), "Done")
    assert Agent(server.model("bedrock"), tools=[tide]).run("Hi").text == "Done"
    assert "toolConfig" not in accepted(server)[-1]


def delta(index, **content):
    return {"contentBlockDelta": {"contentBlockIndex": index, "delta": content}}


def test_redacted_reasoning_citations_and_the_servers_own_calls_are_streamed(server):
    own = {"toolUseId": "a", "name": "nova_code_interpreter", "type": "server_tool_use"}
    events = [
        *(delta(0, reasoningContent={"redactedContent": base64.b64encode(piece).decode()}) for piece in (b"a", b"b")),
        {"contentBlockStart": {"contentBlockIndex": 1, "start": {"toolUse": own}}},
        {"contentBlockStart": {"contentBlockIndex": 2, "start": {"toolResult": {"toolUseId": "a"}}}},
        delta(2, toolResult=[{"text": "4"}]),
        delta(3, citation={"title": "Sums"}),
        delta(3, text="Four"),
        {"somethingNew": {}},
        {"metadata": {"usage": {"inputTokens": 1, "outputTokens": 2}}},
        {"messageStop": {"stopReason": "end_turn"}},
    ]
    agent = Agent(server.script(stream_in("bedrock", events), "Done").model("bedrock"), tools=[tide])
    result = list(agent.stream("Hi"))[-1].result
    assert (result.text, result.usage.output_tokens, list(calls(result.context))) == ("Four", 2, [])
    agent.run("Again", context=result.context)
    assert accepted(server)[1]["messages"][1]["content"] == [
        {"reasoningContent": {"redactedContent": base64.b64encode(b"ab").decode()}},
        {"toolUse": {**own, "input": {}}},
        {"toolResult": {"toolUseId": "a", "content": [{"text": "4"}]}},
        {"text": "Four"},
    ]


def broken_stream(ending):
    return Raw(frames([delta(0, text="Hal")]) + ending, headers={"content-type": "application/vnd.amazon.eventstream"})


WHOLE = frames([delta(0, text="f")])


@pytest.mark.parametrize(
    "ending",
    [
        frames([{"throttlingException": {"message": "Too many tokens, please wait."}}]),
        frames([{"modelStreamErrorException": {"message": "Oh"}}]),
        frame(b"", {":message-type": "error", ":error-code": "InternalFailure", ":error-message": "Oh"}),
        b"",
        WHOLE[:-3],
        WHOLE.replace(b'"f"', b'"g"'),
        b"\x01" + WHOLE[1:],
    ],
    ids=["throttled", "exception", "error", "no ending", "cut frame", "bad payload", "bad length"],
)
def test_a_stream_that_breaks_is_started_again(server, ending):
    events = list(Agent(server.script(broken_stream(ending), "Whole").model("bedrock")).stream("Hi"))
    shown = "".join(
        "|" if isinstance(e, ModelRestarted) else e.text for e in events if isinstance(e, ModelRestarted | TextDelta)
    )
    assert events[-1].result.text == "Whole" and shown in ("Hal|Whole", "Whole")


def test_a_validation_exception_and_a_huge_frame_are_final(server):
    lengths = struct.pack(">II", 2**31, 0)
    overflow = frames([{"validationException": {"message": "Input is too long for requested model."}}])
    agent = Agent(server.model("bedrock"))
    for ending, kind, words in [
        (lengths + struct.pack(">I", crc32(lengths)), ProviderError, "over the limit"),
        (overflow, ContextOverflowError, "too long"),
    ]:
        server.script(broken_stream(ending))
        with pytest.raises(kind, match=words):
            list(agent.stream("Hi"))
    assert len(server.requests) == 2


def assert_read_as_by_botocore(data, size):
    theirs, ours = EventStreamBuffer(), AWSFramer()
    theirs.add_data(data)
    read = [json.loads(event) for at in range(0, len(data), size) for event in ours.feed(data[at : at + size])]
    assert read == [{message.headers[":event-type"]: json.loads(message.payload)} for message in theirs]
    assert read and ours.close() == []


TYPED_VALUES = [
    b"\0",
    b"\1",
    b"\2a",
    b"\3ab",
    b"\4abcd",
    b"\5" + b"a" * 8,
    b"\6\0\1\xff",
    b"\x08" + b"a" * 8,
    b"\x09" + b"a" * 16,
]


@given(st.lists(st.tuples(st.text(), st.sampled_from(TYPED_VALUES)), min_size=1, max_size=4), st.integers(1, 200))
def test_frames_cut_anywhere_are_read_as_botocore_reads_them(events, size):
    payloads = [(json.dumps({"text": text}, ensure_ascii=False).encode(), other) for text, other in events]
    data = b"".join(frame(payload, {"other": other, ":event-type": "e"}) for payload, other in payloads)
    assert_read_as_by_botocore(data, size)


def test_recorded_frames_are_read_as_botocore_reads_them():
    streams = [r["body"] for r in read_records("recordings/bedrock.jsonl") if "eventstream" in r["content_type"]]
    assert len(streams) == 5
    for body in streams:
        assert_read_as_by_botocore(base64.b64decode(body), 7)
