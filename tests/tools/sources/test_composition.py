import time
from dataclasses import dataclass, field

import pytest

from agent_core import Agent, Context, Media, Message, ProviderError, Text, TextDelta, Usage
from agent_core.testing import ScriptedModel
from agent_tools import (
    CallFinished,
    Conversations,
    Finish,
    SubagentEvent,
    ToolCall,
    ToolContext,
    ToolGroup,
    agent_tool,
    cached,
    calls,
    tool,
)
from tests.tools.sources.support import ask, run, use


@dataclass
class Tide:
    height: int


def costing(tokens, part):
    return Message("assistant", [Text(part) if isinstance(part, str) else part], usage=Usage(tokens, 0))


def whose(context: ToolContext) -> str:
    return context.deps


def boss(*replies, **options):
    expert = Agent(ScriptedModel(*replies), name="expert", **options)
    model = ScriptedModel(costing(1, ask("expert", task="How high?")), costing(1, "Done"))
    return Agent(model, tools=[agent_tool(expert, "Knows tides.")])


def test_an_agents_events_usage_and_typed_output_are_passed_up():
    agent = boss(costing(10, ask("whose")), costing(100, '{"height": 3}'), tools=[whose], output=Tide)
    *events, finished = agent.stream("Go", deps="Ada")
    call, made_inside = calls(finished.result.context)
    assert (made_inside.parent, made_inside.result) == (call.id, "Ada")
    inner = [event.event for event in events if isinstance(event, SubagentEvent) and event.call_id == call.id]
    assert [event.call.result for event in inner if isinstance(event, CallFinished)] == ["Ada"]
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "Done"
    assert call.result == {"height": 3}
    assert finished.result.usage.input_tokens == finished.result.context.usage.input_tokens == 112


def test_a_failed_agent_is_an_error_whose_tokens_still_count():
    result = boss(costing(10, ask("whose")), ProviderError("down"), tools=[whose]).run("Go")
    assert "down" in calls(result.context)[0].result and result.usage.input_tokens == 12


def test_an_inner_agent_cannot_skip_approval():
    result = boss(ask("whose"), tools=[tool(whose, needs_approval=True)]).run("Go")
    assert [(call.status, call.waiting_for) for call in calls(result.context)] == [
        ("pending", None),
        ("pending", "approval"),
    ]


def double(n: int) -> int:
    return n * 2


async def outer(n: str, context: ToolContext) -> int:
    return await context.call("double", {"n": n}) + 1


@pytest.mark.parametrize(
    ("inner", "n", "outcome"),
    [
        (double, "20", "41"),
        (double, "x", "not valid"),
        (tool(double, needs_approval=True), "1", "decision"),
        (ToolGroup("maths", [double], enabled=False), "1", "switched off"),
    ],
)
def test_a_tool_calls_another_through_the_same_checks(inner, n, outcome):
    assert outcome in str(use([outer, inner], "outer", n=n).result)


def counter(**options):
    seen = []

    def count(a: int = 0, b: int = 0) -> int:
        seen.append(a)
        return len(seen) // (a >= 0)

    return cached(count, **options), seen


def test_results_are_kept_by_arguments_but_errors_are_not():
    count, seen = counter(seconds=1000)
    results = [use(count, "count", **arguments).result for arguments in [{"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 2}]]
    assert results == [1, 1, 2]
    assert [use(count, "count", a=-1).status for _ in range(2)] == ["error"] * 2 and seen.count(-1) == 2


def test_results_expire_and_are_limited():
    count, _ = counter(seconds=0.01)
    use(count, "count")
    time.sleep(0.02)
    assert use(count, "count").result == 2
    count, _ = counter(seconds=1000, max_entries=1)
    assert [use(count, "count", a=a).result for a in (1, 2, 1)] == [1, 2, 3]


@pytest.mark.parametrize(("per", "results"), [(None, [1, 2, 1]), (lambda deps: None, [1, 1, 1])])
def test_users_share_results_only_when_told_to(per, results):
    count, _ = counter(seconds=1000, per=per)
    assert [calls(run([count], ask("count"), deps={"user": user}).context)[0].result for user in "aba"] == results


@dataclass
class Hidden:
    user: str = field(repr=False, compare=False)


@dataclass(frozen=True)
class Frozen:
    user: str = field(compare=False)


class Plain:
    pass


def changed_in_place(user, shared=Plain()):  # noqa: B008
    shared.user = user
    return {"session": shared}


@pytest.mark.parametrize("deps_of", [Hidden, Frozen, changed_in_place, {"a": 1, "b": True}.get])
def test_users_whose_deps_look_alike_share_no_result(deps_of):
    count, _ = counter(seconds=1000)
    assert [calls(run([count], ask("count"), deps=deps_of(user)).context)[0].result for user in "aba"] == [1, 2, 1]


def test_deps_that_cannot_be_compared_get_no_kept_result(caplog):
    count, _ = counter(seconds=1000)
    assert [calls(run([count], ask("count"), deps=bytearray(b"a")).context)[0].result for _ in "aa"] == [1, 2]
    assert "per function" in caplog.text


def test_a_cached_result_is_not_shared_by_users_whom_only_the_state_tells_apart():
    def me(context: ToolContext) -> str:
        return context.run.context.state["shop.user"]

    agent = Agent(ScriptedModel(*[ToolCall("", "me"), "Done"] * 2), tools=[cached(me, 60)])
    for user in ("ann", "bea"):
        assert calls(agent.run("Go", context=Context().with_state({"shop.user": user})).context)[0].result == user


@pytest.mark.parametrize("wrapped", [lambda media: media, lambda media: {"chart": media}])
def test_a_picture_that_a_sub_agent_finishes_with_reaches_its_caller(wrapped):
    image = Media.from_bytes(b"picture", "image/png")
    painter = Agent(
        ScriptedModel(ask("draw")), name="painter", tools=[tool(lambda: Finish(wrapped(image)), name="draw")]
    )
    made = use(agent_tool(painter, "Paints."), "painter", task="A chart")
    assert made.media == (image,) and image.data not in str(made.result)


def test_erasing_an_owner_drops_their_cached_results(tmp_path):
    addresses = {"ann": "12 Old Street", "bob": "3 High Road"}

    def address(context: ToolContext) -> str:
        return addresses.pop(context.run.owner, "unknown")

    agent = Agent(ScriptedModel(*[ask("address"), "Done"] * 4), tools=[cached(address, 3600)])
    with Conversations(agent, tmp_path / "chats.db") as store:

        def asked():
            return [calls(store.create(owner=owner).send("Where?").context)[0].result for owner in ("ann", "bob")]

        assert asked() == ["12 Old Street", "3 High Road"]
        store.erase(owner="ann")
        assert asked() == ["unknown", "3 High Road"]
