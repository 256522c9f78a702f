"""Replies that end oddly, errors inside a 200, and streams with noise in them."""

import pytest

from agent_core import Agent, Context, OutputDelta, ProviderError
from tests.support.replies import Reply, chunk
from tests.support.server import Raw, stream


def ending_with(format, reason):
    body = Reply("So far").body(format)
    match format:
        case "anthropic":
            body["stop_reason"] = reason
        case "gemini":
            body["candidates"][0]["finishReason"] = reason
        case "openai-chat":
            body["choices"][0]["finish_reason"] = reason
        case "openai":
            body["status"] = reason
    return Raw(body)


ODD = {
    "anthropic": ["schema_enforcement_failed", "server_timeout", "model_context_window_exceeded", "new"],
    "gemini": ["CONTINUATION", "TOO_MANY_TOOL_CALLS", "MISSING_THOUGHT_SIGNATURE", "ESCALATION", "OTHER", "NEW"],
    "openai-chat": ["model_context_window_exceeded", "abort", "sensitive", "MAX_TOKENS", "new"],
    "openai": ["incomplete", "new"],
}


@pytest.mark.parametrize(("format", "reason"), [(format, reason) for format in ODD for reason in ODD[format]])
def test_only_a_known_normal_ending_is_done(server, format, reason):
    result = Agent(server.script(ending_with(format, reason)).model(format)).run("Go")
    assert (result.status, result.text, result.message.native_finish_reason) == ("incomplete", "So far", reason)
    assert Context.from_json(result.context.to_json()) == result.context


@pytest.mark.parametrize("reason", ["stop", "STOP", "eos", "end_turn", "", None])
def test_compatible_servers_normal_endings(server, reason):
    assert Agent(server.script(ending_with("openai-chat", reason)).model()).run("Go").status == "done"


def test_a_later_stop_does_not_hide_an_odd_ending(server):
    server.script(stream(chunk(content="So far"), chunk("abort"), chunk("stop")))
    assert list(Agent(server.model()).stream("Go"))[-1].result.status == "incomplete"


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        {"choices": None, "base_resp": {"status_code": 1004, "status_msg": "the well is dry"}},
        {"code": 500, "msg": "the well is dry", "success": False},
        {"object": "error", "message": "the well is dry"},
        {"detail": "the well is dry"},
        {"errors": [{"message": "the well is dry"}]},
        {"error": "Upstream", "message": "the well is dry"},
        {"choices": [{"index": 0, "error": {"message": "the well is dry"}}]},
    ],
)
def test_an_error_inside_a_200_is_given_in_the_servers_words(server, body, streamed):
    server.script(stream(body, "[DONE]") if streamed else Raw(body))
    with pytest.raises(ProviderError, match="the well is dry"):
        list(Agent(server.model(max_retries=0)).stream("Go"))


@pytest.mark.parametrize(
    "noise", ["null", "{}", "[]", "keep-alive", '""', {"choices": [None]}, {"base_resp": {"status_code": 0}}]
)
def test_noise_in_a_stream_is_skipped(server, noise):
    server.script(stream(noise, chunk(content="High "), noise, chunk("stop", content="water."), "[DONE]"))
    assert list(Agent(server.model()).stream("Go"))[-1].result.text == "High water."


SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}


def test_a_paused_turn_goes_on_in_its_container(server):
    paused = {"content": [SEARCH], "stop_reason": "pause_turn", "container": {"id": "c1"}}
    found = {"content": [{"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}], "stop_reason": None}
    agent = Agent(server.script(Raw(paused), Raw(found), "Hi").model("anthropic"))
    agent.run("And?", context=agent.run("Go").context)
    assert [body.get("container") for body in server.bodies] == [None, "c1", None]
    assert all(b"server_tool_use" in request.raw for request in server.requests[1:])


@pytest.mark.parametrize("said", [[], [{"type": "text", "text": "Searching"}]])
def test_a_server_side_call_without_its_result_is_not_sent_back(server, said):
    agent = Agent(
        server.script(Raw({"content": [*said, SEARCH], "stop_reason": "max_tokens"}), "Hi").model("anthropic")
    )
    agent.run("And?", context=agent.run("Go").context)
    assert b"server_tool_use" not in server.requests[1].raw
    assert all(message["content"] for message in server.bodies[1]["messages"])


def claude_says(*blocks, reason="end_turn"):
    return Raw(Reply().body("anthropic") | {"content": list(blocks), "stop_reason": reason})


def test_a_turn_that_was_cut_in_its_thinking_is_sent_without_that(server):
    thinking = {"type": "thinking", "thinking": "Hm", "signature": "s"}
    server.script(claude_says(thinking, {"type": "text", "text": "So"}, thinking, reason="max_tokens"), "far")
    agent = Agent(server.model("anthropic"))
    agent.run(context=agent.run("Hi").context)
    assert [block["type"] for block in server.bodies[1]["messages"][1]["content"]] == ["thinking", "text"]


def test_a_servers_result_is_not_sent_without_its_call(server):
    found = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}
    server.script(claude_says(SEARCH, reason="pause_turn"), claude_says(found, {"type": "text", "text": "No"}), "Bye")
    agent = Agent(server.model("anthropic"))
    question, _, answer = agent.run("Hi").context.messages
    agent.run("Thanks", context=Context([question, answer]))
    assert server.bodies[2]["messages"][1]["content"] == [{"type": "text", "text": "No"}]


def test_a_refusal_is_no_part_of_the_later_answer(server):
    agent = Agent(server.script(Reply("I cannot.", finish="filter"), "Paris.").model())
    assert agent.run(context=agent.run("Hi").context).output == "Paris."


def in_phases(form=None, **texts):
    """A Responses reply with one message for each phase, plain or streamed as the request asks."""
    items = [Reply(text).body("openai")["output"][0] | {"id": phase, "phase": phase} for phase, text in texts.items()]
    body, events = Reply().body("openai") | {"output": items, "text": form and {"format": {"type": form}}}, []
    events.append({"type": "response.created", "response": body | {"output": []}})
    for item, text in zip(items, texts.values(), strict=True):
        events.append({"type": "response.output_item.added", "item": item | {"content": []}})
        events += [{"type": "response.output_text.delta", "delta": piece} for piece in ("", text[:3], text[3:])]
    ending = {"type": "response.completed", "response": body}
    return lambda request: stream(*events, ending) if request.streamed else Raw(body)


@pytest.mark.parametrize("form", [None, "json_schema"])
def test_commentary_in_the_form_of_the_output_is_not_the_output(server, form):
    both = in_phases(form, commentary='{"value": 0}', final_answer='{"value": 7}')
    agent = Agent(server.script(both, in_phases(commentary='{"value": 0}'), both).model("openai"), output=int)
    events = list(agent.stream("Hi"))
    assert [event.partial for event in events if isinstance(event, OutputDelta)] == [7]
    assert agent.run("Again", context=events[-1].result.context).output == 7
    sent = [(item["phase"], item["content"][0]["text"]) for item in server.bodies[1]["input"] if "phase" in item]
    assert sent == [("commentary", '{"value": 0}'), ("final_answer", '{"value": 7}')]


def test_commentary_in_words_is_text(server):
    server.script(in_phases(commentary="Let me see. ", final_answer="Five."))
    assert Agent(server.model("openai")).run("Hi").output == "Let me see. Five."
    server.script(in_phases("text", commentary="{} is all."))
    assert list(Agent(server.model("openai")).stream("Hi"))[-1].result.output == "{} is all."
