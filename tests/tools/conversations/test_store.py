"""Keeping conversations. tests/integration/test_postgres.py runs these on PostgreSQL too."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import sqlalchemy as sa

from agent_core import ConfigurationError, Context, ContextError, Hook, Media, ProviderError
from agent_core.testing import ScriptedModel
from agent_tools import DecisionError, ToolCall, ToolGroup, calls, tool
from agent_tools.conversations import ConversationNotFoundError, ModelUsage, StoreError
from agent_tools.conversations.sql import migrations, schema
from agent_tools.conversations.sql.database import parse_url
from tests.tools.conversations.support import reply, texts

ODD = "nul \0 lone \ud800 quote \" ' \\u0000 % _ 日本語 🙂 \r\n"


def sql(url, statement):
    with sa.create_engine(parse_url(url), poolclass=sa.NullPool).begin() as connection:
        result = connection.execute(sa.text(statement))
        return result.all() if result.returns_rows else None


def echo(text: str):
    return text


def test_a_conversation_goes_on_after_reopening(opened):
    first = opened(ToolCall("", "echo", {"text": "hi"}), "One", tools=[echo]).open("a")
    result = first.send(["Hello", Media.from_bytes(b"\x89PNG", "image/png", "a.png")])
    store = opened("Two")
    assert store.open("a").context == result.context
    assert store.open("a").send("Again").output == "Two"
    assert texts(first.context) == ["Hello", "One", "Again", "Two"]


def test_any_text_comes_back_exactly(opened):
    chat = opened(ToolCall(ODD * 200, "echo", {"text": ODD}), ODD, tools=[echo]).open(ODD, owner=ODD)
    chat.set_state({ODD * 200: {ODD: ODD}})
    result = chat.send(ODD)
    chat.rename(ODD)
    again = opened().get(ODD, owner=ODD)
    assert again.context == result.context
    assert texts(again.context) == [ODD, ODD]
    assert (again.info.id, again.info.owner, again.info.title) == (ODD, ODD, ODD)
    assert again.export("markdown").encode()


def test_another_owners_conversation_looks_absent(opened):
    store = opened("Secret")
    store.open("a", owner="ann").send("Hello")
    with pytest.raises(ConversationNotFoundError):
        store.get("a", owner="bob")
    assert store.list(owner="bob").items == store.list().items == store.usage(owner="bob").models == ()
    assert store.open("a", owner="bob").context.messages == ()
    store.open("a", owner="bob").delete()
    assert texts(store.get("a", owner="ann").context) == ["Hello", "Secret"]


def test_pages_hold_each_conversation_once_with_the_latest_first(opened, monkeypatch):
    store = opened("Hi")
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 1000.1)
        ids = {store.create().id for _ in range(6)}
    store.get(min(ids)).send("  A question\n" + "that goes on " * 20)
    pages = [store.list(limit=2)]
    while pages[-1].next:
        pages.append(store.list(limit=2, after=pages[-1].next))
    listed = [item for page in pages for item in page.items]
    assert (len(pages), sorted(item.id for item in listed), listed[0].id) == (3, sorted(ids), min(ids))
    assert listed[0].title == "A question that goes on that goes on that goes on that goes…"


@pytest.mark.parametrize("first_reply", [ToolCall("c", "echo", {"text": "x"}), ProviderError("No", status=400)])
def test_an_unfinished_turn_is_not_resumed_on_another_model_unasked(opened, first_reply):
    private, tools = ScriptedModel(first_reply, "Private."), [tool(echo, needs_approval=True)]
    chat = opened(tools=tools).open("a")
    with suppress(ProviderError):
        chat.send("Secret", model=private)
        chat.approve("c")
    elsewhere = opened("Public.", tools=tools).open("a")
    for resume in (chat.resume, elsewhere.resume, elsewhere.fork().resume):
        with pytest.raises(ConfigurationError, match="was sent to"):
            resume()
    assert elsewhere.resume(model=private).text == "Private."
    assert elsewhere.regenerate().text == "Public."


def test_a_given_title_is_kept(opened):
    chat = opened("Hi").create(title="Mine")
    chat.send("Hello")
    assert chat.info.title == "Mine"


def test_many_open_one_new_conversation_in_a_new_database_at_once(opened):
    with ThreadPoolExecutor(6) as pool:
        created = set(pool.map(lambda _: opened().open("a").info.created_at, range(6)))
    assert len(created) == 1


def test_a_fork_goes_its_own_way(opened):
    store = opened(ToolCall("", "echo", {"text": "x"}), "One", "Two", tools=[ToolGroup("g", [echo])])
    chat = store.open("a")
    chat.send("Hello")
    chat.set_group("g", False)
    fork = chat.fork(id="b")
    fork.send("Again")
    assert texts(chat.context) == ["Hello", "One"]
    chat.delete()
    assert texts(opened().get("b").context) == ["Hello", "One", "Again", "Two"]
    assert fork.context.state == {"core.conversation_id": "b", "tools.group.g": False}
    assert [call.status for call in calls(fork.fork(messages=2).context)] == ["ok"]  # Never cut from its result.
    assert fork.fork(messages=0).context.messages == ()


def test_a_fork_does_not_repeat_an_approved_call(opened):
    chat = opened(ToolCall("c", "echo", {"text": "x"}), tools=[tool(echo, needs_approval=True)]).open("a")
    chat.send("Hello")
    assert calls(chat.fork().context)[0].waiting_for == "approval"
    chat.approve("c")
    assert calls(chat.fork().context)[0].status == "denied"


def test_an_export_can_be_read_and_imported(opened):
    store = opened(ToolCall("", "echo", {"text": "```"}), "Done", tools=[echo])
    chat = store.open("a")
    chat.send("Hello")
    assert store.create(context=Context.from_json(chat.export())).context.messages == chat.context.messages
    assert chat.export("markdown") == (
        "# Hello\n\n## User\n\nHello\n\n## Assistant\n\n*Model: scripted:scripted*\n\n"
        '````\necho({"text":"```"})\nok: ```\n````\n\nDone\n'
    )


def test_deleting_leaves_nothing_and_the_id_starts_afresh(opened, url):
    store = opened("Hi")
    chat = store.open("a")
    chat.send("Hello")
    chat.delete()
    for table in ("conversations", "messages", "state", "usage"):
        assert sql(url, f"SELECT * FROM agent_{table}") == []
    assert store.open("a").context.messages == ()
    with pytest.raises(ConversationNotFoundError, match="deleted"):
        chat.send("Hello")


def test_usage_counts_calls_and_tokens_once(opened):
    batch = [ToolCall("1", "echo", {"text": "x"}), ToolCall("2", "echo", {}), ToolCall("3", "guarded", {"text": "x"})]
    store = opened(batch, "Done", tools=[echo, tool(echo, name="guarded", needs_approval=True)])
    chat = store.open("a")
    chat.send("Hello")
    chat.deny("3")
    chat.resume()
    chat.fork()
    echoed, guarded = store.usage().tools
    assert (echoed.name, echoed.calls, echoed.ok, echoed.errors, echoed.success_rate) == ("echo", 2, 1, 1, 0.5)
    assert echoed.mean_duration == calls(chat.context)[0].timing.duration
    assert (guarded.denied, guarded.success_rate, guarded.mean_duration) == (1, None, None)
    other = opened(reply("a", 10, 2), reply("b", 20, 3)).open("a", owner="ann")
    other.send("One")
    other.send("Two")
    assert store.usage(owner="ann").models == (ModelUsage("scripted:scripted", 2, 30, 5, 0, 0),)
    assert store.usage(everyone=True).models[0].replies == 4
    assert store.usage(since=time.time() + 60).tools == ()


def test_storing_a_history_is_not_quadratic(opened):
    moved = []

    def note(connection, cursor, statement, parameters, *_):
        moved.append(len(statement) + len(str(parameters)))

    chat = opened(*["x" * 1000] * 40).open("a")
    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    try:
        totals = [chat.send("y" * 1000) and sum(moved) for _ in range(40)]
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", note)
    assert 40 * 2000 < totals[39] < 11 * totals[3]


def test_a_turn_does_not_read_the_earlier_messages_again(opened, url):
    chat = opened("One", "Two").open("a")
    chat.send("Hello")
    sql(url, "UPDATE agent_messages SET body = '{'")
    assert chat.send("Again").output == "Two"
    with pytest.raises(ContextError, match="damaged"):
        opened().open("a").resume()


def test_a_newer_database_is_refused(opened, url):
    opened().open("a")
    sql(url, "UPDATE agent_schema SET version = 99")
    with pytest.raises(StoreError, match="newer release.*99"):
        opened()
    assert sql(url, "SELECT version FROM agent_schema") == [(99,)]


@pytest.mark.parametrize("renames", [False, True])
def test_a_live_process_cannot_write_after_a_later_release_has_migrated(opened, url, renames):
    def migrate_meanwhile(request):
        sql(url, f"UPDATE agent_schema SET version = {schema.VERSION + 1}")
        if renames:
            sql(url, f"ALTER TABLE agent_conversations RENAME revision_{schema.VERSION} TO revision_later")
        return ToolCall("", "echo", {"text": "x"})

    store = opened(migrate_meanwhile, tools=[echo])
    chat = store.open("a")
    for write in (
        lambda: chat.send("Hello"),
        lambda: store.open("b"),
        lambda: chat.rename("Other"),
        lambda: chat.set_state({"my.key": 1}),
        lambda: chat.withdraw(0),
        chat.delete,
    ):
        with pytest.raises(StoreError, match="revision" if renames else "newer release"):
            write()
    assert sql(url, "SELECT title, length FROM agent_conversations") == [("Hello", 1)]


def test_a_value_that_is_changed_in_place_is_stored_only_by_setting_it_again(opened):
    chat, cart = opened().open("a"), [1]
    chat.set_state({"my.cart": cart})
    cart.append(2)
    chat.context.state["my.cart"].append(9)
    assert chat.context.state["my.cart"] == [1]
    chat.set_state({"my.cart": cart})
    assert opened().open("a").context.state["my.cart"] == [1, 2]


def test_a_run_of_decisions_reads_the_state_once_unless_another_process_changes_it(opened):
    def note(connection, cursor, statement, *_):
        reads.append(statement.startswith("SELECT agent_state.name"))

    batch, reads = [ToolCall(str(number), "echo", {"text": "x"}) for number in range(6)], []
    chat = opened(batch, "Done", tools=[tool(echo, needs_approval=True)]).open("a")
    chat.send("Hello")
    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    try:
        for number in range(4):
            chat.approve(str(number))
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", note)
    opened().open("a").deny("4")
    with pytest.raises(DecisionError):
        chat.approve("4")
    chat.approve("5")
    assert sum(reads) == 1
    assert [call.status for call in calls(chat.resume().context)] == ["ok"] * 4 + ["denied", "ok"]


def test_a_migration_happens_once_and_whole_or_not_at_all(opened, url, monkeypatch):
    opened("Hi").open("a").send("Hello")
    steps = ["ALTER TABLE agent_conversations ADD COLUMN extra TEXT", "not SQL"]
    later = [*migrations.MIGRATIONS, lambda connection: [connection.execute(sa.text(step)) for step in steps]]
    monkeypatch.setattr(migrations, "MIGRATIONS", later)
    monkeypatch.setattr(schema, "VERSION", schema.VERSION + 1)
    with pytest.raises(StoreError):
        opened()
    steps.pop()
    opened()
    assert texts(opened().get("a").context) == ["Hello", "Hi"]
    assert sql(url, "SELECT extra FROM agent_conversations") == [(None,)]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda context: context.with_state({"app.x": object()}), "not JSON"),
        (lambda context: Context(context.messages[1:], context.state), "only grows"),
    ],
)
def test_what_cannot_be_saved_is_an_error_and_spoils_nothing(opened, change, complaint):
    class Spoiling(Hook):
        def before_run(self, run):
            run.context = change(run.context)

    opened("Hi").open("a").send("Hello")
    with pytest.raises(ContextError, match=complaint):
        opened("No", hooks=[Spoiling()]).open("a").send("Again")
    assert texts(opened().open("a").context) == ["Hello", "Hi"]


def test_bad_arguments_are_named(opened):
    store = opened()
    chat = store.open("a")
    for complaint, action in {
        "id must not be empty": lambda: store.open(""),
        "id must be a str": lambda: store.open(7),
        "owner must be a str": lambda: store.list(owner=None),
        "200 characters": lambda: store.open("x" * 201),
        "500 characters": lambda: chat.rename("x" * 501),
        "already a conversation": lambda: chat.fork(id="a"),
        "from 0 to 0": lambda: chat.fork(messages=3),
        "limit": lambda: store.list(limit=0),
        "earlier page": lambda: store.list(after="nonsense\0"),
        "no group": lambda: chat.set_group("typo", True),
        "format": lambda: chat.export("pdf"),
        "from_json": lambda: store.create(context=chat.export()),
        "max_turns": lambda: store.work(max_turns=0),
    }.items():
        with pytest.raises(ConfigurationError, match=complaint):
            action()
