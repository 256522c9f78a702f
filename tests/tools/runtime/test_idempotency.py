"""An idempotency key belongs to one call of one owner's conversation."""

import pytest

from agent_core import Context, Message, ReplyCache, Timing
from agent_core.extend.storage import CONVERSATION_ID
from agent_tools import Conversations, ToolCall, ToolContext, agent_tool, approve, tool
from tests.tools.runtime.nested import playing, reloaded, task, waiting
from tests.tools.sources.support import ask


def paying(keys, inside, **options):
    def pay(context: ToolContext) -> None:
        keys.append(context.idempotency_key)

    agent = playing(ask("pay"), tools=[tool(pay, **options)])
    return playing(task("agent"), tools=[agent_tool(agent, "Pays.")]) if inside else agent


@pytest.mark.parametrize("inside", [False, True])
def test_a_cached_reply_makes_new_keys(tmp_path, inside):
    keys = []
    agent = paying(keys, inside).copy(hooks=[ReplyCache(tmp_path / "replies.jsonl")])
    agent.run("Pay")
    agent.run("Pay")
    assert len(set(keys)) == 2 and len(agent.model.provider.requests) == 2


@pytest.mark.parametrize("inside", [False, True])
def test_a_saved_call_keeps_its_key_and_each_copy_of_it_has_another(tmp_path, inside):
    keys = []
    agent = paying(keys, inside, needs_approval=True)
    paused = agent.run("Pay").context
    (call,) = waiting(paused)
    for _ in range(2):
        agent.run(context=reloaded(approve(paused, call.id)))
    assert keys[0] == keys[1]
    with Conversations(agent, tmp_path / "chats.db") as store:
        chats = [store.create(id="main", owner=owner, context=paused) for owner in ("ann", "bob")]
        for chat in (*chats, chats[0].fork()):
            chat.approve(call.id)
            chat.resume()
    assert len(set(keys)) == 4


def test_a_call_that_release_0_2_had_started_keeps_its_key():
    keys = []
    reply = Message("assistant", [ToolCall("c", "pay")], timing=Timing(1000.0, 1.0))
    context = Context([Message.user("Pay"), reply], {CONVERSATION_ID: "main", "tools.call.c": {"started": True}})
    paying(keys, inside=False, idempotent=True).run(context=context)
    assert keys == ["dc0a9ba963054d1f9334f9c1c73eb3ae"]
