"""A run goes on when the model makes calls that are wrong, cut off or repeated."""

import pytest

from agent_core import Agent, Media, ProviderError
from agent_core.testing import ScriptedModel
from agent_tools import NoProgressError, ToolCall, ToolGroup, calls, set_group, tool
from agent_tools.testing import check_request
from tests.support.replies import Reply, WireCall, call
from tests.support.server import FORMATS, error
from tests.support.tides import run, tide


@pytest.mark.parametrize("format", FORMATS)
def test_malformed_arguments_leave_later_turns_valid(server, format):
    broken = Reply(calls=[WireCall("tide", '{"port": X,,}')])
    [record] = calls(run(server, format, broken).context)
    assert record.status == "error" and '{"port": X,,}' in record.result
    with pytest.raises(NoProgressError):
        run(server, format, *[broken] * 4)


def test_stringified_arguments_are_decoded(server):
    def pack(sizes: list[int], memo: str):
        return [sizes, memo]

    result = run(server, "openai-chat", call("pack", sizes="[4,9]", memo="[4,9]"), tools=[pack])
    assert calls(result.context)[0].result == [[4, 9], "[4,9]"]


def test_the_run_goes_on_after_an_unknown_or_disabled_tool(server):
    tools = [ToolGroup("sea", [tide]), tool(lambda: None, name="other")]
    context = set_group(run(server, "openai-chat", call("tide"), tools=tools).context, "sea", enabled=False)
    server.script(Reply(calls=[WireCall("tide"), WireCall("tyde")]), "Sorry")
    _, off, unknown = calls(Agent(server.model(), tools=tools).run("Again", context=context).context)
    assert "switched off" in off.result and "Unknown tool 'tyde'" in unknown.result
    assert [definition["function"]["name"] for definition in server.bodies[-1]["tools"]] == ["other", "read_result"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("finish", ["length", "stop"])
def test_a_call_cut_by_max_tokens_is_not_run(server, format, finish):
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


def test_a_reply_with_too_many_calls_runs_none():
    ran = []
    model = ScriptedModel([ToolCall("", "note")] * 10_001, "Sorry.")
    (call,) = calls(Agent(model, tools=[tool(lambda: ran.append(1), name="note")]).run("Go").context)
    assert "10,001 calls, and may have 10,000" in call.result and not ran
