"""The databases of each release, in SQLite. tests/integration/test_upgrades.py runs those releases' own code."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
import sqlalchemy as sa
from click.testing import CliRunner

from agent_core import Agent, Context
from agent_tools import Conversations, ToolContext, calls, memory, tool, workflow
from agent_tools.app.cli.commands import cli
from agent_tools.conversations import StoreError
from agent_tools.conversations.sql import migrations, schema
from tests.tools.conversations.support import texts
from tests.tools.conversations.test_sqlite import agent

FIXTURES = Path(__file__).parents[2] / "fixtures"
NEW_CONVERSATION_OF_VERSION_1 = (
    "INSERT INTO agent_conversations (key, owner, id, title, created_at, updated_at, length, revision, cancelled) "
    "VALUES ('k', 'bob', 'late', '', 1, 1, 1, 0, 0)"
)


def restore(version, path):
    with closing(sqlite3.connect(path)) as connection:
        dump = (FIXTURES / f"conversations_v{version}.sql").read_text(encoding="utf-8")
        connection.executescript(f"PRAGMA synchronous = OFF; {dump}")


def test_a_version_1_database_opens_whole(tmp_path):
    """The fixture never changes. A new schema needs a migration that keeps this test true."""
    restore(1, tmp_path / "old.db")
    refund = tool(lambda order: f"refunded {order}", name="refund", needs_approval=True)
    with Conversations(agent("Refunded.", tools=[refund]), tmp_path / "old.db") as store:
        chat = store.get("every part", owner="ann")
        expected = Context.from_json((FIXTURES / "conversations_v1.json").read_bytes())
        assert chat.context == expected
        assert {type(part).__name__ for message in chat.context.messages for part in message.parts} >= {
            *("Text", "Reasoning", "Media", "Native", "UnknownPart", "ToolCall", "ToolResult")
        }
        assert [item.title for item in store.list(owner="ann").items] == ["Waiting", "Odd \0 \ud800 日本語"]
        assert [(used.name, used.calls, used.ok) for used in store.usage(owner="ann").tools] == [("look", 4, 1)]
        assert [item.id for item in store.search("日本語", owner="ann").items] == ["every part"]
        assert "waiting" in [item.id for item in store.search("refund 7", owner="ann").items]
        waiting = store.get("waiting", owner="ann")
        assert (waiting.status, [step.body for step in waiting.steps()]) == ("waiting", [None])
        waiting.approve("r")
        assert calls(waiting.resume().context)[0].result == "refunded 7"


@pytest.mark.parametrize(("version", "deleted", "cost"), [(2, "0.001", "0.007218"), (3, "0.00006", "0.00024")])
def test_a_database_with_versions_opens_whole(tmp_path, version, deleted, cost):
    restore(version, tmp_path / "old.db")
    refund = tool(lambda order: f"refunded {order}", name="refund", needs_approval=True)
    with Conversations(agent("Refunded.", tools=[refund]), tmp_path / "old.db") as store:
        chat, report = store.get("versions", owner="ann"), store.usage(owner="ann")
        assert texts(chat.context) == ["Hello", "Bonjour, café.", "Cancel order 7", "Cancelled."]
        assert (report.deleted[0].cost, report.cost) == (Decimal(deleted), Decimal(cost))
        assert [item.snippet for item in store.search("cafe", owner="ann").items] == ["Bonjour, café."]
        assert [item.snippet for item in store.search("refunds", owner="ann").items] == ["Refund order 7"]
        chat.switch_version(2, 0)
        assert chat.context.state["shop.step"] == 2
        chat.approve("r")
        assert calls(chat.resume().context)[0].result == "refunded 7"
        chat.withdraw(2)
        assert chat.context.state["shop.step"] == 1


def test_a_version_3_database_keeps_its_steps_and_facts_and_its_turns_go_on(tmp_path):
    path = tmp_path / "old.db"
    restore(3, path)
    with closing(sqlite3.connect(path)) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        assert [table for (table,) in tables if not connection.execute(f"SELECT 1 FROM {table}").fetchone()] == []
    refund = tool(lambda order: f"refunded {order}", name="refund", needs_approval=True)
    facts = memory(path)
    with Conversations(agent("Both refunded.", "Not 3.", "Here.", tools=[refund, facts]), path) as store:
        statuses = {item.id: item.status for item in store.list(owner="bob").items}
        assert statuses == {"memory": "idle", "queued": "waiting", "failed": "failed"}
        assert [fact.text for fact in facts.list(owner="bob")] == ["Bob drinks tea."]
        assert texts(store.get("remote", owner="dee").context) == ["Hello", "From a worker."]

        chat = store.get("queued", owner="bob")
        assert ([call.decided_by for call in calls(chat.context)], chat.queued) == (["cy", None], ["And order 3?"])
        system, *_, result = chat.steps()[1].body["messages"]
        assert "Bob drinks tea." in system["content"] and result["content"] == "refunded 1"
        chat.enqueue("And order 3?", key="event-1")
        chat.approve("b")
        assert chat.resume().text == "Both refunded."
        store.run_due()
        assert texts(chat.context)[-3:] == ["Both refunded.", "And order 3?", "Not 3."]

        failed = store.get("failed", owner="bob")
        assert "retired" in failed.error and "retired" in failed.steps()[0].error
        assert (failed.resume().text, failed.error) == ("Here.", None)


def test_a_sleeping_workflow_of_version_3_wakes_and_finds_its_signal(tmp_path, monkeypatch):
    def book(order: str) -> str:
        return "booked again"

    morning = datetime(2100, 1, 1, tzinfo=UTC)

    @workflow
    async def settle(order: str, context: ToolContext) -> str:
        entry = await context.call(book, {"order": order})
        await context.sleep(morning)
        return f"{entry} as {await context.wait_for('paid')}"

    restore(3, tmp_path / "old.db")
    with Conversations(settle, tmp_path / "old.db", task_queue="jobs") as store:
        job = store.get("sleeping", owner="cy")
        store.run_due()
        assert (job.status, calls(job.context)[-1].wakes_at) == ("waiting", morning.timestamp())
        monkeypatch.setattr("time.time", lambda: morning.timestamp() + 1)
        assert (store.run_due(), job.status) == (1, "idle")
        assert job.resume().output == "booked 7 as R1"


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_migrated_database_has_the_same_tables_as_a_new_one(tmp_path, version):
    def layout(path):
        Conversations(agent(), path).close()
        found = sa.inspect(sa.create_engine(f"sqlite:///{path}", poolclass=sa.NullPool))

        def indexes(table):  # An index's condition is an object that equals no other.
            return json.dumps(found.get_indexes(table), default=str)

        return {
            table: (sorted(f"{c['name']} {c['type']}" for c in found.get_columns(table)), indexes(table))
            for table in found.get_table_names()
        }

    restore(version, tmp_path / "old.db")
    assert layout(tmp_path / "old.db") == layout(tmp_path / "new.db")


def test_each_version_has_its_migration_and_its_fixture():
    assert len(migrations.MIGRATIONS) + 1 == schema.VERSION == len(list(FIXTURES.glob("conversations_v*.sql")))


@pytest.mark.parametrize("version", [1, 2])
def test_a_connection_that_was_open_during_the_migration_cannot_write_as_before(tmp_path, version):
    restore(version, tmp_path / "old.db")
    with closing(sqlite3.connect(tmp_path / "old.db", isolation_level=None)) as old:
        old.execute("UPDATE agent_conversations SET revision = revision + 1")
        Conversations(agent(), tmp_path / "old.db").close()
        for statement in (NEW_CONVERSATION_OF_VERSION_1, "UPDATE agent_conversations SET revision = revision + 1"):
            with pytest.raises(sqlite3.OperationalError, match="column.*revision"):
                old.execute(statement)


def test_words_that_were_indexed_under_another_owner_are_put_right(tmp_path):
    restore(2, tmp_path / "old.db")
    with closing(sqlite3.connect(tmp_path / "old.db", isolation_level=None)) as old:
        old.execute(NEW_CONVERSATION_OF_VERSION_1)
        body = '{"role":"user","parts":[{"kind":"core.text","text":"lupus"}]}'
        old.execute("INSERT INTO agent_messages (conversation, position, body) VALUES ('k', 0, ?)", [body])
        old.execute("INSERT INTO agent_words (words) VALUES ('lupus')")
    with Conversations(agent(), tmp_path / "old.db") as store:
        assert [len(store.search("lupus", owner=owner).items) for owner in ("ann", "bob")] == [0, 1]


def test_without_migrate_an_engines_file_waits_for_the_db_command(tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/app.db", poolclass=sa.NullPool)
    agent = Agent(lambda request: "OK")
    with pytest.raises(StoreError, match="agent-core db upgrade"):
        Conversations(agent, engine, migrate=False)
    assert sa.inspect(engine).get_table_names() == []
    with closing(sqlite3.connect(tmp_path / "app.db")) as connection:
        connection.executescript(CliRunner().invoke(cli, ["db", "sql", "--db", str(engine.url)]).stdout)
    with Conversations(agent, engine, migrate=False) as store:
        assert store.open("a").send("Hi").text == "OK"
