"""The history that is sent keeps to the rules of each provider."""

import re
from itertools import permutations

import pytest

from agent_core import Agent, Context, SlidingWindow
from agent_tools import Tool, calls, hosted
from agent_tools.testing import check_request
from tests.support.replies import Reply, WireCall, call
from tests.support.server import FORMATS, Raw, error, stream
from tests.support.tides import fragment, made, run, tide


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("size", range(1, 9))
def test_trimming_keeps_each_result_with_its_call(server, format, size):
    three = Reply(calls=[WireCall("tide", {"port": p}) for p in "XYZ"], reasoning="Hm")
    first = run(server, format, three, call("tide"), compaction=SlidingWindow(size), instructions="Keep me")
    agent = Agent(
        server.script("More").model(format), tools=[tide], compaction=SlidingWindow(size), instructions="Keep me"
    )
    assert len(agent.run("And?", context=first.context).context.messages) == 8
    check_request(format, sent := server.requests[-1].raw)
    assert b"Keep me" in sent and (b"High at X" in sent) == (b"Hm" in sent) == (size >= 4)


@pytest.mark.parametrize(("first", "second"), list(permutations([*FORMATS, "mistral"], 2)))
def test_call_ids_are_valid_after_changing_provider(server, first, second):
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


def test_anthropic_thinking_blocks_are_sent_back_whole(server):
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


def test_gemini_thought_signatures_stay_on_their_parts(server):
    run(server, "gemini", Reply(calls=[WireCall("tide")] * 3))
    [_, turn, answers] = server.bodies[1]["contents"]
    assert [part.get("thoughtSignature") for part in turn["parts"]] == ["c2lnLWdlbWluaQ==", None, None]
    assert len(answers["parts"]) == 3
    extra = {"google": {"thought_signature": "S1"}}
    made(server, fragment("{}", "tide", id="", extra_content=extra), fragment("{}", "tide", id=""))
    assert [entry.get("extra_content") for entry in server.bodies[-1]["messages"][1]["tool_calls"]] == [extra, None]


def test_reasoning_state_is_sent_back_on_openai_style_apis(server):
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


@pytest.mark.parametrize(("name", "requests"), [("mistralai/Devstral-2", 2), ("house-model", 3)])
def test_a_user_never_follows_a_result_for_a_model_that_refuses_it(server, name, requests):
    def answer(request):
        roles = " ".join(message["role"] for message in request.body["messages"])
        return error(400, "Unexpected role 'user' after role 'tool'") if "tool user" in roles else "Very well."

    agent = Agent(
        server.script(call("wait")).model("vllm", name), tools=[Tool.from_schema("wait", "", {"type": "object"})]
    )
    server.default = answer
    assert agent.run("Leave it.", context=agent.run("Wait.").context).text == "Very well."
    assert len(server.requests) == requests


def in_container(id, expires="2999-01-01T00:00:00Z"):
    return Raw(Reply("Ran.").body("anthropic") | {"container": {"id": id, "expires_at": expires}})


def test_hosted_code_keeps_its_container_while_that_lasts(server):
    gone = error(404, "Container not found: c1", type="not_found_error")
    server.script(in_container("c1"), "No code.", gone, in_container("c2", "2001-01-01T00:00:00Z"), "Done.")
    agent, context = Agent(server.model("anthropic"), tools=[hosted("code_execution")]), Context()
    for _ in range(4):
        context = Context.from_json(agent.run("Go on.", context=context).context.to_json())
    assert [body.get("container") for body in server.bodies] == [None, "c1", "c1", None, None]


def test_a_container_is_named_only_beside_hosted_code(server):
    model = server.script(in_container("c1"), "Hi").model("anthropic")
    Agent(model, tools=[tide]).run("Hi", context=Agent(model, tools=[hosted("code_execution")]).run("Go").context)
    assert "container" not in server.bodies[1]
