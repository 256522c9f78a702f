"""Statuses, decisions, steps and erasure. tests/integration runs these on PostgreSQL and on Temporal too."""

import ipaddress
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta

import pytest

from agent_core import Agent, AgentError, ConfigurationError, Context, Hook, Message, ProviderError, Retry, Summary
from agent_core.testing import ScriptedModel
from agent_tools import ToolCall, ToolContext, agent_tool, calls, tool
from agent_tools.conversations import ConversationNotFoundError, conversation
from agent_tools.conversations.sql import schema
from tests.support.replies import call
from tests.support.server import FORMATS, error
from tests.support.waiting import until
from tests.tools.conversations.support import Gate
from tests.tools.conversations.test_store import echo, sql

refund = tool(lambda order: f"refunded {order}", name="refund", needs_approval=True)


def by_status(store, **options):
    found = {
        name: store.list(status=name, **options).items
        for name in ("idle", "running", "waiting", "failed", "unfinished")
    }
    assert all(item.status == name for name, items in found.items() for item in items)
    return {name: [item.id for item in items] for name, items in found.items() if items}


def all_rows(url):
    return {
        table: rows
        for table in (*schema.metadata.tables, "agent_words")
        if (rows := sql(url, f"SELECT * FROM {table}"))
    }


def test_conversations_of_all_owners_are_listed_by_status(opened):
    gate = Gate()
    script = [
        "Hi",
        ToolCall("r", "refund", {"order": 7}),
        ProviderError("out of credit"),
        ToolCall("", "wait", {}),
        "Hi",
    ]
    store, other = opened(*script, tools=[refund, gate.wait]), opened()
    store.open("a", owner="ann").send("Hello")
    store.open("b", owner="bob").send("Refund")
    with pytest.raises(ProviderError):
        store.open("c", owner="ann").send("Hello")
    store.open("d", owner="bob").start("Wait")
    assert gate.entered.wait(30)
    assert by_status(other, everyone=True) == {"idle": ["a"], "waiting": ["b"], "failed": ["c"], "running": ["d"]}
    assert by_status(other, owner="ann") == {"idle": ["a"], "failed": ["c"]}
    first = other.list(everyone=True, limit=3)
    items = [*first.items, *other.list(everyone=True, after=first.next).items]
    assert [(item.owner, item.id) for item in items] == [("bob", "d"), ("ann", "c"), ("bob", "b"), ("ann", "a")]
    failed, running = other.get("c", owner="ann"), other.get("d", owner="bob")
    assert (failed.status, running.status, running.error) == ("failed", "running", None)
    assert "out of credit" in failed.error

    store.get("d", owner="bob").cancel()
    until(lambda: running.status == "unfinished")
    store.get("c", owner="ann").resume()
    other.get("b", owner="bob").approve("r")
    assert by_status(other, everyone=True) == {"idle": ["c", "a"], "unfinished": ["d", "b"]}
    assert failed.error is None
    with pytest.raises(ConfigurationError, match="one of idle"):
        other.list(status="paused")


def test_a_turn_whose_runner_is_gone_is_unfinished(opened, url):
    store = opened("Hi")
    store.open("a").send("Hello")
    sql(url, "UPDATE agent_conversations SET status = 'running'")
    assert (store.get("a").status, by_status(store)) == ("unfinished", {"unfinished": ["a"]})


def test_a_refused_edit_leaves_the_status_and_a_copy_or_version_has_its_own(opened):
    chat = opened(ToolCall("r", "refund", {"order": 7}), "No.", tools=[refund]).open("a")
    chat.send("Refund")
    assert (chat.fork().status, chat.status) == ("waiting", "waiting")
    with pytest.raises(ConfigurationError):
        chat.edit(9, "Other")
    assert chat.status == "waiting"
    chat.regenerate()
    assert chat.status == "idle"
    chat.switch_version(1, 0)
    assert chat.status == "waiting"


def test_a_background_turn_that_fails_is_logged_as_a_problem(opened, caplog):
    chat = opened(ProviderError("out of credit")).open("a")
    with pytest.raises(ProviderError):
        list(chat.start("Hello"))
    assert any("out of credit" in record.getMessage() and record.levelname == "ERROR" for record in caplog.records)


def test_a_librarys_exception_is_logged_without_its_text(opened, caplog):
    class Leaky(Hook):
        def check_input(self, run, message):
            ipaddress.ip_address("key-123")

    with pytest.raises((ValueError, AgentError)):
        list(opened("Hi", hooks=[Leaky()]).open("a").start("Hello"))
    assert "failed" in caplog.text and "key-123" not in caplog.text


def test_usage_counts_the_calls_inside_one_that_waits_whatever_its_state_holds(opened):
    class Noting(Hook):
        def before_run(self, run):
            run.set_state({"my.count": 1, "my.lookup": {"result": "found"}})

    script = ScriptedModel([ToolCall("e", "echo", {"text": "a"}), ToolCall("r", "refund", {"order": 7})])
    clerk = agent_tool(Agent(script, tools=[echo, refund], hooks=[Noting()]), "Works.", name="clerk")
    store = opened(ToolCall("c", "clerk", {"task": "Refund"}), tools=[clerk])
    assert store.open("a").send("Refund").status == "paused"
    assert [(tool.name, tool.calls) for tool in store.usage().tools] == [("echo", 1)]


def test_a_decision_keeps_who_made_it_and_when_and_what_they_saw(opened):
    model = ScriptedModel([ToolCall(id, "refund", {"order": 7}) for id in "abc"], "Done.")
    chat, began = opened(agent=Agent(model, tools=[refund])).open("a"), time.time()
    chat.send("Refund")
    chat.approve("a", {"order": 8}, by="zelda")
    chat.deny("b", by="yves")
    chat.supply("c", "by hand")
    before = calls(chat.context)
    chat.resume()
    for made in (before, calls(Context.from_json(chat.export()))):
        assert [(c.decided_by, c.decided_arguments) for c in made] == [
            (by, {"order": 7}) for by in ("zelda", "yves", None)
        ]
        assert all(began <= c.decided_at <= time.time() for c in made)
    assert 'decided by "zelda" at 20' in chat.export("markdown")
    assert 'on seeing {"order":7}' in chat.export("markdown").replace(": ", ":")


def test_a_second_approval_runs_the_edit_that_it_saw(opened):
    chat = opened(ToolCall("a", "refund", {"order": 7}), "Done.", tools=[refund]).open("a")
    chat.send("Refund")
    chat.approve("a", {"order": 8}, by="zelda")
    chat.approve("a", by="yves")
    (made,) = calls(chat.resume().context)
    assert (made.decided_by, made.decided_arguments, made.result) == ("yves", {"order": 8}, "refunded 8")


def test_a_run_and_its_sub_agents_know_the_conversation_and_its_owner(opened):
    seen = []

    def instructions(run):
        seen.append((run.conversation_id, run.owner))
        return "Be brief."

    helper = Agent(ScriptedModel("Found."), instructions=instructions, name="helper")
    script = ToolCall("", "helper", {"task": "Look"}), "Done."
    chat = opened(*script, instructions=instructions, tools=[agent_tool(helper, "Helps")]).open("a", owner="ann")
    Agent(ScriptedModel("Hi"), instructions=instructions).run("Again", context=chat.send("Go").context)
    assert seen == [("a", "ann"), ("a", "ann"), (None, None)]


@pytest.mark.parametrize("format", FORMATS)
def test_steps_are_the_requests_that_were_sent(opened, server, format):
    server.script(
        call("helper", task="Look"), call("echo", text='a},{\n"日本語\0'), "Found.", "Done.", error(400, "bad")
    )
    helper = Agent(server.model(format), tools=[echo], name="helper")
    agent = Agent(server.model(format), tools=[agent_tool(helper, "Helps")], name="boss")
    store = opened(agent=agent, record=True)
    chat = store.open("a")
    chat.send("Go")
    with pytest.raises(ProviderError):
        chat.send("Again")
    steps = opened().get("a").steps()
    assert [step.body for step in steps] == server.bodies
    assert [(s.agent, s.depth) for s in steps] == [("boss", 0), ("helper", 1), ("helper", 1), ("boss", 0), ("boss", 0)]
    assert [(s.usage.input_tokens, s.error and "bad" in s.error) for s in steps] == [(10, None)] * 4 + [(None, True)]
    assert all((s.model, s.purpose) == (f"{format}:m", "reply") and s.seconds > 0 for s in steps)
    assert [c.name for c in calls(chat.context)] == ["helper", "echo"]
    report = store.usage()
    assert ({used.name for used in report.tools}, report.models[0].replies) == ({"helper", "echo"}, 4)


def test_no_body_is_kept_unasked(opened, url):
    chat = opened("Hi", "Hello").open("a")
    chat.send("Hello")
    chat.regenerate()
    assert [(step.purpose, step.body) for step in chat.steps()] == [("reply", None)] * 2
    assert "agent_pieces" not in all_rows(url)


def test_recorded_bodies_grow_with_the_conversation_and_not_with_its_square(opened, url, server):
    def long(n: int):
        return f"result {n} " * 100

    chat = opened(agent=Agent(server.model(), tools=[long], max_iterations=99), record=True).open("a")
    sizes = []
    for start in (0, 25):
        server.script(*(call("long", n=n) for n in range(start, start + 25)), "Done.")
        chat.send("Go")
        sizes.append(sql(url, "SELECT sum(length(text)) FROM agent_pieces")[0][0])
    assert sizes[1] < 2.5 * sizes[0] and sizes[1] < 3 * len(server.requests[-1].raw)
    assert [step.body for step in chat.steps()] == server.bodies


def test_withheld_text_and_keys_are_not_recorded(opened, url, server):
    judge = Agent(server.model())

    class Check(Hook):
        async def check_output(self, run, output):
            if (await judge.arun(output, parent=run)).text == "bad":
                raise Retry("not that")

    server.script("The PIN is 4-7-1-1", "bad", "I cannot say.", "good")
    hosted = {"type": "url", "authorization_token": "tok-1", "headers": {"X-Custom": "tok-2"}}
    agent = Agent(server.model(), hooks=[Check()], settings={"extra_body": {"mcp_servers": [hosted]}})
    chat = opened(agent=agent, record=True).open("a")
    chat.send("The PIN?")
    assert "4-7-1-1" in json.dumps(server.bodies[2])
    assert [step.body is not None for step in chat.steps()] == [True, False, False, False]
    assert not any(secret in str(all_rows(url)) for secret in ("4-7-1-1", "tok-1", "tok-2", "test-key"))


def test_erasing_an_owner_leaves_nothing_of_theirs_even_of_a_live_turn(opened, url, tmp_path):
    gate = Gate()
    script = "lupus", "lupus", "lupus", "Hi", ToolCall("", "wait", {})
    store = opened(*script, tools=[gate.wait], record=True)
    for id in ("a", "gone"):
        store.open(id, owner="zelda").send("lupus")
    store.get("a", owner="zelda").regenerate()
    store.get("gone", owner="zelda").delete()
    store.open("a", owner="bob").send("Hello")
    store.open("live", owner="zelda").start("lupus")
    assert gate.entered.wait(30)
    assert opened().erase(owner="zelda") == 2
    left = str(all_rows(url)).encode() + b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"zelda" not in left and b"lupus" not in left
    assert [item.owner for item in store.search("hello", owner="bob").items] == ["bob"]
    store.erase(owner="bob")
    assert all_rows(url).keys() == {"agent_schema"}


def test_erasing_waits_for_the_turn_of_a_conversation_that_was_just_deleted(opened, url):
    class Slow(Hook):
        async def after_model_call(self, run, reply):
            await gate.wait()

    gate = Gate()
    store = opened("Hi", hooks=[Slow()])
    events = store.open("live", owner="zelda").start("Hello")
    assert gate.entered.wait(30)
    store.get("live", owner="zelda").delete()
    assert {model.name for model in store.usage(owner="zelda").deleted} <= {"scripted:scripted"}
    opened().erase(owner="zelda")
    gate.open.set()
    with suppress(ConversationNotFoundError):  # Or it has saved its cancellation just before it was deleted.
        list(events)
    assert all_rows(url).keys() == {"agent_schema"}


def test_purging_removes_what_is_old_and_not_running(opened, url, tmp_path):
    gate = Gate()
    store = opened("lupus", ToolCall("", "wait", {}), "Hi", "Done", tools=[gate.wait], record=True)
    store.open("old", owner="zelda").send("lupus")
    store.open("live").start("Wait")
    assert gate.entered.wait(30)
    moment = time.time()
    store.open("new").send("Hello")
    assert store.purge(before=datetime.now() - timedelta(days=1)) == 0
    assert store.purge(before=moment) == 1
    assert [item.id for item in store.list(everyone=True).items] == ["new", "live"]
    left = str(all_rows(url)).encode() + b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"zelda" not in left and b"lupus" not in left
    gate.open.set()
    with pytest.raises(AgentError, match="needs a time"):
        store.purge(before=None)


def test_a_turn_that_has_yet_to_store_its_message_is_not_purged(opened):
    class Slow(Hook):
        async def check_input(self, run, message):
            await gate.wait()

    gate = Gate()
    store = opened("Hi", hooks=[Slow()])
    events = store.open("a").start("Hello")
    assert gate.entered.wait(30)
    purged = store.purge(before=time.time())
    gate.open.set()
    assert (purged, list(events)[-1].result.text) == (0, "Hi")


def test_any_change_keeps_a_conversation_from_a_purge(opened):
    store = opened(*[ToolCall("a", "refund", {"order": 7})] * 4, tools=[refund])
    chats = [store.open(id) for id in ("untouched", "approved", "renamed", "tagged")]
    for chat in chats:
        chat.send("Refund")
    moment = time.time()
    chats[3].set_state({"keep": True})
    chats[2].rename("Keep")
    chats[1].approve("a")
    assert store.purge(before=moment) == 1
    assert [item.id for item in store.list().items] == ["tagged", "renamed", "approved"]


def test_erasure_reaches_every_table():
    def is_reached(table):
        parents = [key.column.table for key in table.foreign_keys if key.ondelete == "CASCADE"]
        return "owner" in table.c or any(map(is_reached, parents))

    assert [table.name for table in schema.metadata.sorted_tables if not is_reached(table)] == ["agent_schema"]


def test_no_draft_of_a_summary_is_recorded_while_text_is_held(opened, url):
    class Hide(Hook):
        def check_output(self, run, output):
            return output.replace("4-7-1-1", "[PIN]")

    agent = Agent(lambda request: "The PIN is 4-7-1-1", compaction=Summary(500), hooks=[Hide()])
    log = [message for _ in range(9) for message in (Message.user("word " * 300), Message.assistant("Noted"))]
    chat = opened(agent=agent, record=True).create(context=Context(log))
    chat.send("Go")
    assert [step.purpose for step in chat.steps()].count("summary") > 1 and chat.steps()[-1].body
    assert "4-7-1-1" not in str(all_rows(url))


def test_what_a_tools_own_agent_spends_is_saved_while_the_tool_runs(opened):
    gate = Gate()

    async def dig(context: ToolContext):
        await Agent(ScriptedModel("Found")).arun("Look", parent=context.run)
        return await gate.wait()

    store = opened(ToolCall("", "dig"), "Done", tools=[dig])
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(store.open("a").send, "Dig")
        try:
            until(lambda: sum(model.replies for model in store.usage().models) == 2)
        finally:
            gate.open.set()
        assert len(turn.result().charges) == sum(model.replies for model in store.usage().models) == 3


def test_a_copy_does_not_bring_back_what_is_erased_meanwhile(opened, monkeypatch):
    store = opened("Hello")
    (chat := store.open("a", owner="ann")).send("Hi")
    forked = conversation.forked
    monkeypatch.setattr(conversation, "forked", lambda *given: store.erase(owner="ann") and forked(*given))
    with pytest.raises(ConversationNotFoundError):
        chat.fork()
    assert not store.list(owner="ann").items


def test_nothing_is_purged_before_a_time_that_is_not_a_number(opened):
    with pytest.raises(ConfigurationError, match="NaN"):
        opened().purge(before=float("nan"))
