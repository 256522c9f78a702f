"""What models and providers get wrong about calls. Other faults' tests stand beside the code that they are about."""

import json
import re
from dataclasses import dataclass
from itertools import permutations

import pytest

from agent_core import Agent, Context, Media, ProviderError, SlidingWindow
from agent_tools import NoProgressError, Tool, Toolbox, ToolGroup, calls, set_group, tool
from agent_tools.testing import check_request
from tests.support.replies import Reply, WireCall, call, chunk
from tests.support.server import FORMATS, Raw, error, stream


def tide(port: str = "home"):
    return f"High at {port}"


def fragment(arguments, name=None, **identity):
    return chunk(tool_calls=[{**identity, "function": {"name": name, "arguments": arguments}}])


def made(server, *events):
    """The calls that a Chat Completions stream gives, after checking the request that follows it."""
    server.script(stream(*events, chunk("tool_calls"), "[DONE]"), "Done")
    result = list(Agent(server.model(), tools=[tide]).stream("Go"))[-1].result
    check_request("openai-chat", server.requests[-1].raw)
    return [(record.id, record.result) for record in calls(result.context)]


def run(server, format, *replies, tools=(tide,), **options):
    result = Agent(server.script(*replies, "Done").model(format), tools=tools, **options).run("Go")
    for request in server.requests:
        check_request(format, request.raw)
    return result


@dataclass
class Bed:
    title: str
    beds: "list[Bed]"


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_fault_01_missing_or_constant_index(server, index):
    events = [
        fragment('{"port":"X"}', "tide", id="a", **index),
        fragment('{"port"', "tide", id="b", **index),
        fragment(':"Y"}', **index),
    ]
    assert made(server, *events) == [("a", "High at X"), ("b", "High at Y")]


@pytest.mark.parametrize("by", ["index", "id"])
def test_interleaved_fragments(server, by):
    first, second = (
        ({"index": 0}, {"index": 1}) if by == "index" else ({"id": "a", "index": 0}, {"id": "b", "index": 0})
    )
    opening = [
        fragment('{"port":', "tide", **{"id": "a", **first}),
        fragment('{"port":', "tide", **{"id": "b", **second}),
    ]
    assert made(server, *opening, fragment('"X"}', **first), fragment('"Y"}', **second)) == [
        ("a", "High at X"),
        ("b", "High at Y"),
    ]


def test_fault_02_id_and_name_repeated_on_every_fragment(server):
    pieces = ['{"po', 'rt":"', "{X", '"}', ""]
    assert made(server, *(fragment(piece, "tide", id="k1", index=0) for piece in pieces)) == [("k1", "High at {X")]
    fresh_ids = (fragment(piece, None if n else "tide", id=f"k{n}", index=0) for n, piece in enumerate(pieces))
    assert made(server, *fresh_ids) == [("k0", "High at {X")]


def test_fault_03_missing_or_blank_call_id(server):
    both = made(server, fragment("{}", "tide", id=""), fragment("{}", "tide"))
    assert [result for _, result in both] == ["High at home"] * 2 and len({call_id for call_id, _ in both}) == 2


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("arguments", ["", "{}"])
def test_repeated_call_ids(server, format, arguments):
    twice = Reply(calls=[WireCall("tide", arguments, "same")] * 2)
    records = calls(run(server, format, twice, call("tide", "same", port="X")).context)
    assert [record.status for record in records] == ["ok"] * 3 and len({record.id for record in records}) == 3


@pytest.mark.parametrize("arguments", ["", "null", None, {}])
def test_fault_04_empty_arguments(server, arguments):
    assert made(server, fragment(arguments, "tide", id="a", index=0)) == [("a", "High at home")]
    assert server.bodies[1]["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_arguments_sent_as_an_object(server):
    assert made(server, fragment({"port": "X"}, "tide", id="a")) == [("a", "High at X")]


def test_fault_05_finish_reason_stop_despite_calls(server):
    events = [chunk(content="One moment."), fragment("{}", "tide", id="a", index=0)]
    assert made(server, *events, chunk("stop"), chunk("stop")) == [("a", "High at home")]
    assert "cut off" in made(server, *events, chunk("length"))[0][1]
    filtered = run(server, "openai-chat", Reply(calls=[WireCall("tide")], finish="filter"))
    assert (filtered.status, calls(filtered.context)[0].status) == ("incomplete", "error")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("size", range(1, 9))
def test_fault_08_trimming_separates_a_result_from_its_call(server, format, size):
    three = Reply(calls=[WireCall("tide", {"port": p}) for p in "XYZ"], reasoning="Hm")
    first = run(server, format, three, call("tide"), compaction=SlidingWindow(size), instructions="Keep me")
    agent = Agent(
        server.script("More").model(format), tools=[tide], compaction=SlidingWindow(size), instructions="Keep me"
    )
    assert len(agent.run("And?", context=first.context).context.messages) == 8
    check_request(format, sent := server.requests[-1].raw)
    assert b"Keep me" in sent and (b"High at X" in sent) == (b"Hm" in sent) == (size >= 4)


@pytest.mark.parametrize(("first", "second"), list(permutations([*FORMATS, "mistral"], 2)))
def test_fault_09_call_ids_rejected_after_changing_provider(server, first, second):
    ids = ["fn.tide:0", "fn_tide_0", "z" * 90, "z" * 91]
    begun = run(server, first, Reply("Checking", [WireCall("tide", id=i) for i in ids], reasoning="Private"))
    server.default = "More"
    for _ in range(2):
        Agent(server.model(second), tools=[tide]).run("And?", context=Context.from_json(begun.context.to_json()))
    check_request(second, sent := server.requests[-1].raw)
    assert sent == server.requests[-2].raw and sent.count(b"High at home") == 4
    assert not re.search(rb"Private|sig-|c2lnLWdlbWluaQ", sent)
    assert [record.id for record in calls(begun.context)] == ids


@pytest.mark.parametrize("format", ["openai-chat", "mistral"])
@pytest.mark.parametrize("before", [[], [call("tide")]])
def test_a_blank_reply_that_was_cut_off_leaves_a_valid_history(server, format, before):
    agent = Agent(server.script(*before, Reply("", finish="length"), "Done").model(format), tools=[tide])
    assert agent.run(context=agent.run("Go").context).text == "Done"
    check_request(format, server.requests[-1].raw)
    assert "user user" not in " ".join(message["role"] for message in server.bodies[-1]["messages"])


def test_fault_10_anthropic_thinking_blocks_flattened(server):
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "A"},
        {"type": "redacted_thinking", "data": "D"},
        {"type": "thinking", "thinking": "hm", "signature": "B"},
        {"type": "tool_use", "id": "t", "name": "tide", "input": {}},
    ]
    starts = [{"type": "content_block_start", "index": n, "content_block": block} for n, block in enumerate(blocks)]
    for reply in (Raw({"content": blocks}), stream(*starts, {"type": "message_stop"})):
        context = Context.from_json(run(server, "anthropic", reply).context.to_json())
        Agent(server.script("More").model("anthropic"), tools=[tide]).run("And?", context=context)
        assert server.bodies[-1]["messages"][1]["content"] == blocks


def test_fault_11_gemini_thought_signatures_lost_or_misplaced(server):
    run(server, "gemini", Reply(calls=[WireCall("tide")] * 3))
    [_, turn, answers] = server.bodies[1]["contents"]
    assert [part.get("thoughtSignature") for part in turn["parts"]] == ["c2lnLWdlbWluaQ==", None, None]
    assert len(answers["parts"]) == 3
    extra = {"google": {"thought_signature": "S1"}}
    made(server, fragment("{}", "tide", id="", extra_content=extra), fragment("{}", "tide", id=""))
    assert [entry.get("extra_content") for entry in server.bodies[-1]["messages"][1]["tool_calls"]] == [extra, None]


def test_fault_12_reasoning_state_dropped_on_openai_style_apis(server):
    reply = Reply(calls=[WireCall("tide", id="a")], reasoning="Hm")
    run(server, "openai", reply)
    assert (server.bodies[0]["store"], server.bodies[0]["include"]) == (False, ["reasoning.encrypted_content"])
    assert server.bodies[1]["input"][1] == reply.body("openai")["output"][0]
    bare = reply.body("openai")
    del bare["output"][0]["encrypted_content"]
    run(server, "openai", Raw(bare))
    assert not re.search(rb"rs_1|fc_0", server.requests[-1].raw)
    for provider, sent, echoed in (("deepseek", reply, "Hm"), ("deepseek", call("tide"), ""), ("groq", reply, None)):
        Agent(server.script(sent, "Done").model(provider), tools=[tide]).run("Go")
        assert server.bodies[-1]["messages"][1].get("reasoning_content") == echoed


def test_fault_13_ref_and_the_gemini_subset(server):
    def plant(bed: Bed | None):
        return bed.beds[0].title

    good = {"title": "a", "beds": [{"title": "b", "beds": []}]}
    result = run(server, "gemini", call("plant", bed=good | {"extra": 1}), call("plant", bed=good), tools=[plant])
    schema = server.bodies[0]["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"]
    assert "title" in schema["$defs"]["Bed"]["properties"]
    assert [record.status for record in calls(result.context)] == ["error", "ok"]


def test_fault_14_strict_mode_forced_on_open_schemas(server):
    def label(tags: dict[str, str], copies: int = 1):
        return [tags, copies]

    def closed(name: str): ...

    result = run(server, "openai", call("label", tags={"a": "b"}, copies=None), tools=[label, closed])
    assert [definition["strict"] for definition in server.bodies[0]["tools"]] == [False, True]
    assert calls(result.context)[0].result == [{"a": "b"}, 1]


def test_fault_15_dotted_or_over_long_tool_names(server):
    names = ["shed.open", "shed_open", "3d/print", "n" * 69 + "a", "n" * 69 + "b"]
    tools = [Tool.from_schema(name, "", {}, lambda _, name=name: name) for name in names]

    def call_each(request):
        return Reply(calls=[WireCall(definition["name"]) for definition in request.body["tools"]])

    assert [(c.name, c.result) for c in calls(run(server, "anthropic", call_each, tools=tools).context)] == [
        (n, n) for n in names
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_fault_24_malformed_json_poisons_later_turns(server, format):
    broken = Reply(calls=[WireCall("tide", '{"port": X,,}')])
    [record] = calls(run(server, format, broken).context)
    assert record.status == "error" and '{"port": X,,}' in record.result
    with pytest.raises(NoProgressError):
        run(server, format, *[broken] * 4)


def test_fault_25_stringified_arguments(server):
    def pack(sizes: list[int], memo: str):
        return [sizes, memo]

    result = run(server, "openai-chat", call("pack", sizes="[4,9]", memo="[4,9]"), tools=[pack])
    assert calls(result.context)[0].result == [[4, 9], "[4,9]"]


def test_fault_26_unknown_or_disabled_tool_ends_the_run(server):
    tools = [ToolGroup("sea", [tide]), tool(lambda: None, name="other")]
    context = set_group(run(server, "openai-chat", call("tide"), tools=tools).context, "sea", enabled=False)
    server.script(Reply(calls=[WireCall("tide"), WireCall("tyde")]), "Sorry")
    _, off, unknown = calls(Agent(server.model(), tools=tools).run("Again", context=context).context)
    assert "switched off" in off.result and "Unknown tool 'tyde'" in unknown.result
    assert [definition["function"]["name"] for definition in server.bodies[-1]["tools"]] == ["other"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("finish", ["length", "stop"])
def test_fault_27_max_tokens_reached_in_mid_call(server, format, finish):
    server.default = Reply(calls=[WireCall("tide", '{"port":"First li')], finish=finish)
    with pytest.raises(NoProgressError, match="cut off.*smaller") as caught:
        list(Agent(server.model(format), tools=[tide]).stream("Go"))
    assert [record.status for record in calls(caught.value.context)] == ["error"] * 4
    check_request(format, server.requests[-1].raw)


@pytest.mark.parametrize("cycle", ["X", "XY"])
def test_a_model_that_repeats_itself_is_made_to_answer(server, cycle):
    def stubborn(request):
        return (
            "High"
            if request.body.get("tool_choice") == "none"
            else call("tide", port=cycle[len(server.requests) % len(cycle)])
        )

    server.default = stubborn
    result = Agent(server.model(), tools=[tide]).run("Go")
    assert (result.text, len(calls(result.context))) == ("High", 5 * len(cycle))
    assert [b"made this call before" in r.raw for r in server.requests].index(True) == 3 * len(cycle)
    server.default = call("tide")
    with pytest.raises(NoProgressError) as caught:
        Agent(server.model(), tools=[tide]).run("Go")
    assert [record.status for record in calls(caught.value.context)].count("ok") == 5


def test_an_attachment_that_the_model_refuses_does_not_ruin_the_conversation(server):
    image = Media.from_bytes(b"\x89PNG", "image/png")
    replies = [call("shot"), "Done"]
    server.default = lambda request: (
        error(400, "Image input is not supported") if b"iVBOR" in request.raw else replies.pop(0)
    )
    agent = Agent(server.model(), tools=[tool(lambda: image, name="shot")])
    with pytest.raises(ProviderError, match="Image input") as caught:
        agent.run(["Look", image])
    result = agent.run("Never mind", context=caught.value.context)
    assert (result.text, server.requests[-1].raw.count(b"cannot read")) == ("Done", 2)
    assert result.context.to_json().count("iVBOR") == 2


def test_polling_is_not_repetition(server):
    poll = tool(iter(range(9)).__next__, name="poll")
    assert [c.result for c in calls(run(server, "openai-chat", *[call("poll")] * 8, tools=[poll]).context)] == list(
        range(8)
    )


def test_fault_38_one_huge_result_is_capped_and_read_in_pages(server):
    text, pages = "".join(f"{n:07}" for n in range(300_000)), []

    def read_on(request):
        page, _, footer = request.body["messages"][-1]["content"].rpartition("\n")
        pages.append(page)
        return call("read_result", call_id="big", start=int(re.search(r"start=(\d+)", footer)[1]))

    result = run(server, "openai-chat", call("dump", "big"), *[read_on] * 3, tools=[tool(lambda: text, name="dump")])
    assert len(server.requests[1].raw) < 20_000 and calls(result.context)[0].result == text
    assert text.startswith("".join(pages)) and len("".join(pages)) > 45_000


def test_fault_38_results_that_overflow_together_are_shortened(server):
    def small_window(request):
        return error(400, code="context_length_exceeded") if len(request.raw) > 30_000 else "Fits"

    toolbox = Toolbox([tool(lambda: "x" * 15_000, name="dump")])
    assert (
        run(server, "openai", Reply(calls=[WireCall("dump")] * 3), small_window, small_window, tools=toolbox).text
        == "Fits"
    )
    assert "read_result" in json.dumps(server.bodies[-1]["tools"])
