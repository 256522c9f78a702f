"""What a tab's stream costs: when the conversation is long, when the tab is idle, and when it has stopped reading."""

import asyncio
import json
from contextlib import ExitStack, aclosing
from functools import partial

import sqlalchemy as sa

from agent_core import Agent, Context, Message
from agent_tools import Conversations, tool
from agent_tools.app.server import chat_app
from tests.support.waiting import until
from tests.tools.app.server.support import TOKEN, Gate, PacedModel, call, events_in

LONG = Context([Message.user("word " * 2000), Message.assistant("word " * 2000)] * 10)


def patched(conversation, steps):
    for step in steps:
        _, field, *index = step["path"].split("/")
        if step["op"] == "add":
            assert index == ["-"]
            conversation[field].append(step["value"])
        elif index:
            conversation[field][int(index[0])] = step["value"]
        else:
            conversation[field] = step["value"]
    return conversation


def test_deltas_rebuild_the_conversation_and_carry_none_of_its_past(start):
    order = tool(lambda: "ordered", name="order", needs_approval=True)
    client = start(PacedModel(["Let me see", call("order")], "Done", [call("order")], "Never mind"), [order])
    path = f"/api/conversations/{client.store.create(context=LONG).id}"

    def approve():
        waiting = client.get(path).json()["messages"][-1]["calls"][0]
        client.post(f"{path}/decisions", json={"call_id": waiting["id"], "action": "approve"})

    say = partial(client.say, path)
    actions = [lambda: say("Order"), approve, lambda: say("More"), lambda: say("No")]
    with client.stream("GET", f"{path}/events?deltas=1") as response:
        events = events_in(response.iter_lines())
        shown, sent = next(events)["snapshot"], 0
        for action in [*actions, lambda: client.patch(path, json={"title": "New"})]:
            action()
            expected = client.settled(path)
            while shown != expected:
                sent += len(json.dumps(event := next(events)))
                assert event["type"] != "STATE_SNAPSHOT"
                if event["type"] == "STATE_DELTA":
                    shown = patched(shown, event["delta"])
    assert sent < len(json.dumps(shown)) / 8


def test_a_client_that_has_stopped_reading_gets_only_the_latest_snapshot(tmp_path):
    store = Conversations(Agent(PacedModel(default=lambda request: ["Hi", gate])), tmp_path / "chats.db")
    chat, app, gate = store.create(context=LONG), chat_app(store, token=TOKEN), Gate()
    headers = [(b"host", b"localhost"), (b"authorization", f"Bearer {TOKEN}".encode())]
    scope = {"type": "http", "method": "GET", "path": f"/api/conversations/{chat.id}/events", "query_string": b""}
    scope |= {"headers": headers, "scheme": "http", "asgi": {"spec_version": "2.4"}}

    async def main():
        written, reading = asyncio.Queue(), asyncio.Event()

        async def send(message):
            if body := message.get("body"):
                written.put_nowait([e["snapshot"] for e in events_in(body.decode().split("\n")) if "snapshot" in e])
                await reading.wait()

        serving = asyncio.create_task(app(scope, asyncio.Event().wait, send))
        await written.get()
        for _ in range(8):
            gate.clear()
            async with aclosing(await chat.astart("Hello")) as events:
                app.state.service.announce_change(chat)
                await asyncio.sleep(0.1)  # For the stream to join. If it does not, it has fewer snapshots to queue.
                gate.set()
                async for _ in events:
                    pass
        reading.set()
        snapshots = []
        while not snapshots or len(snapshots[-1]["messages"]) < len(LONG.messages) + 16:
            snapshots += await written.get()
        serving.cancel()
        return snapshots

    with store:
        assert len(asyncio.run(main())) <= 3


def test_idle_tabs_share_one_look_at_the_database(start):
    client, reads = start(PacedModel()), []

    def note(connection, cursor, statement, parameters, *_):
        if "FROM agent_conversations" in statement:
            reads.append(len(parameters))

    with ExitStack() as stack:
        tabs = [stack.enter_context(client.stream("GET", f"{client.new()}/events")).iter_lines() for _ in range(10)]
        for lines in tabs:
            next(lines)
        sa.event.listen(sa.Engine, "before_cursor_execute", note)
        stack.callback(sa.event.remove, sa.Engine, "before_cursor_execute", note)
        until(lambda: len(reads) >= 2)
    assert reads[:2] == [10, 10]
