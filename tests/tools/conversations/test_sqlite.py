"""What is particular to SQLite, and to opening a database."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
import traceback
from contextlib import closing, contextmanager

import pytest
import sqlalchemy as sa

from agent_core import Agent, ConfigurationError
from agent_core.extend import run_sync
from agent_core.testing import ScriptedModel
from agent_tools import Conversations, ToolCall, ToolContext, calls, tool
from agent_tools.conversations import StoreError
from tests.tools.conversations.support import texts


def agent(*replies, **options):
    return Agent(ScriptedModel(*replies), **options)


def test_a_newer_file_keeps_every_byte(tmp_path):
    path = tmp_path / "new.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("CREATE TABLE agent_schema (version INTEGER); INSERT INTO agent_schema VALUES (99)")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="Upgrade"):
        Conversations(agent(), path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_another_kind_of_file_is_refused_and_kept(tmp_path):
    (path := tmp_path / "notes.db").write_text("My notes, not a database. " * 20)
    with pytest.raises(StoreError, match="notes.db.*not a database"):
        Conversations(agent(), path)
    assert path.read_text() == "My notes, not a database. " * 20


def test_a_full_disk_is_a_clear_error_and_the_call_is_not_repeated(opened):
    def limit(connection, _):
        connection.execute("PRAGMA max_page_count = 60")

    ran = []
    tools = [tool(lambda: ran.append(1) or "x" * 500_000, name="dump")]
    sa.event.listen(sa.Engine, "connect", limit)
    try:
        chat = opened(ToolCall("", "dump"), tools=tools).open("a")
        with pytest.raises(StoreError, match="disk is full") as caught:
            chat.send("Hello")
        assert texts(chat.context) == ["Hello"]
    finally:
        sa.event.remove(sa.Engine, "connect", limit)
    assert calls(caught.value.context)[0].status == "ok"
    result = opened("Done", tools=tools).open("a").resume()
    assert (result.output, calls(result.context)[0].status, ran) == ("Done", "interrupted", [1])


@pytest.mark.parametrize("given", [(), ("sqlite:///new folder/é #1.db",), ("plain.DB",), ("sqlite://",), (":memory:",)])
def test_a_database_needs_no_setting_up(given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Conversations(agent("Hi"), *given) as store:
        monkeypatch.chdir(tmp_path.parent)
        store.open("a").send("Hello")
        assert texts(store.get("a").context) == ["Hello", "Hi"]


@pytest.mark.parametrize(
    "given",
    [
        "mysql://ann:hunter2@127.0.0.1/db",
        "postgresql://ann:x@hunter2@127.0.0.1/db",
        "postgresql://ann:hunter2/db",
        "postgresql:/ann:hunter2@127.0.0.1",
        "host=127.0.0.1 password=hunter2",
        "sqlite://ann:hunter2@chats.db",
    ],
)
def test_a_bad_url_is_explained_without_its_password(given):
    with pytest.raises(ConfigurationError) as caught:
        Conversations(agent(), given)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_missing_library_names_its_extra_and_an_open_stream_lets_the_program_end(tmp_path):
    program = """if True:
        import sys
        from agent_core import Agent, ConfigurationError
        sys.modules.update(sqlalchemy=None, psycopg=None, temporalio=None)
        from agent_tools import Conversations

        def complain(*arguments, **options):
            try:
                Conversations(Agent(lambda request: "Hi"), *arguments, **options)
            except ConfigurationError as error:
                print(error)

        complain()
        del sys.modules["sqlalchemy"]
        complain("postgresql:///db")
        complain(temporal="127.0.0.1:1")
        events = Conversations(Agent(lambda request: "Hi")).open("a").stream("Hello")
        next(events)
    """
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=90)
    assert (ended.returncode, ended.stderr) == (0, "")
    lines = ended.stdout.splitlines()
    assert [f"[{extra}]" in line for extra, line in zip(["chat", "postgres", "temporal"], lines, strict=True)] == [
        True
    ] * 3


def test_the_databases_work_for_inner_calls_grows_no_faster_than_their_number(opened):
    async def many(count: int, context: ToolContext):
        for number in range(count):
            await context.call("one", {"number": number})

    async def one(number: int):
        return 1

    def count_steps(connection, _):
        connection.set_progress_handler(lambda: steps.append(1), 1)

    def steps_for(count):
        chat = opened(ToolCall("c", "many", {"count": count}), "Done", tools=[tool(many, resumable=True), one]).create()
        steps.clear()
        chat.send("Hello")
        return len(steps)

    steps = []
    sa.event.listen(sa.Engine, "connect", count_steps)
    try:
        assert steps_for(40) < 4.4 * steps_for(10)
    finally:
        sa.event.remove(sa.Engine, "connect", count_steps)


@pytest.mark.parametrize("writer", ["this store", "another store", "another program"])
@pytest.mark.parametrize("sync", [False, True])
def test_a_turn_that_waits_for_a_writer_leaves_the_event_loop_free(opened, tmp_path, writer, sync):
    @contextmanager
    def as_another_program():
        with closing(sqlite3.connect(tmp_path / "chats.db")) as connection:
            connection.execute("BEGIN EXCLUSIVE")
            yield

    async def main():
        with writers[writer]():
            turn = asyncio.create_task(asyncio.to_thread(chat.send, "Again") if sync else chat.asend("Again"))
            await asyncio.sleep(0.1)
            assert run_sync(own_thread()) is shared_loop  # A job goes elsewhere if that loop is blocked.
            assert not turn.done()
        return await turn

    async def own_thread():
        return threading.current_thread()

    store, shared_loop = opened("One", "Two"), run_sync(own_thread())
    writers = {"this store": store._store.database.writing, "another store": opened()._store.database.writing}
    writers["another program"], chat = as_another_program, store.open("a")
    chat.send("Hello")
    assert asyncio.run(main()).text == "Two"
