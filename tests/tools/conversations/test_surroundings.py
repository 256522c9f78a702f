"""Restores, forks and exits around a live store. tests/integration/test_postgres.py runs these too."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from agent_tools import ToolCall, calls
from agent_tools.conversations.sql import schema
from agent_tools.conversations.sql.database import parse_url
from tests.support.waiting import until
from tests.tools.conversations import surroundings
from tests.tools.conversations.support import Gate, processes, texts

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")


def backed_up(url):
    """Gives the function that puts every row back as it is now."""
    engine, tables = sa.create_engine(parse_url(url), poolclass=sa.NullPool), schema.metadata.sorted_tables
    with engine.connect() as connection:
        rows = {
            table: [dict(zip(table.c.keys(), row, strict=True)) for row in connection.execute(table.select())]
            for table in tables
        }

    def restore():
        with engine.begin() as connection:
            for table in reversed(tables):
                connection.execute(table.delete())
            for table in filter(rows.get, tables):
                connection.execute(table.insert(), rows[table])

    return restore


@contextmanager
def hanging_after(action, url, report):
    """Another process in the middle of a turn, which is killed at the end."""
    child = processes.Process(target=surroundings.hang_after, args=(action, url, report))
    child.start()
    try:
        yield until(lambda: report.exists() and report.read_text())
    finally:
        child.kill()
        until(lambda: child.exitcode)


@pytest.mark.parametrize("later_turns", [0, 1, 2])
def test_after_a_restore_a_live_process_serves_only_what_the_database_has(opened, url, later_turns):
    chat = opened("Kept", "Same", "Last").open("a")
    chat.send("First")
    restore = backed_up(url)
    chat.send("Lost")
    restore()
    for _ in range(later_turns):
        opened("Same").open("a").send("Other")
    expected = ["First", "Kept", *["Other", "Same"] * later_turns]
    assert texts(chat.context) == expected
    assert texts(chat.send("Next").context) == texts(opened().open("a").context) == [*expected, "Next", "Last"]


@needs_fork
def test_a_tools_forked_child_does_not_keep_a_dead_run_alive(opened, url, tmp_path):
    chat = opened("Done").open("a")
    with hanging_after(surroundings.fork_a_sleeper, url, tmp_path / "pid") as sleeper:
        was_running = chat.is_running()
    try:
        assert was_running
        until(lambda: not chat.is_running(), 20)
        assert (chat.resume().output, calls(chat.context)[0].status) == ("Done", "interrupted")
    finally:
        os.kill(int(sleeper), signal.SIGKILL)


@needs_fork
def test_workers_that_are_forked_amid_turns_can_use_the_store(opened, url):
    parent = processes.Process(target=surroundings.fork_workers_amid_turns, args=[url])
    parent.start()
    parent.join(120)
    parent.kill()
    assert parent.exitcode == 0
    assert [texts(opened().get(f"child{n}").context) for n in (0, 7)] == [["Hi", "Hi"]] * 2


def test_exit_during_a_turn_keeps_its_partial_text(opened, url):
    program = """if True:
        import asyncio, atexit, sys, threading
        from agent_core import Agent, TextDelta
        from agent_core.extend import Provider
        from agent_tools import Conversations

        class Slow(Provider):
            name = model = format = "neutral"

            async def generate(self, request):
                yield TextDelta("Half")
                await asyncio.sleep(300)

        def refuse(thread):
            raise RuntimeError("can't create new thread at interpreter shutdown")

        events = Conversations(Agent(Slow()), sys.argv[1]).open("a").start("Hello")
        next(event for event in events if isinstance(event, TextDelta))
        atexit.register(setattr, threading.Thread, "start", refuse)  # As Python 3.12 does.
    """
    ended = subprocess.run([sys.executable, "-c", program, url], capture_output=True, text=True, timeout=90)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert texts(opened().open("a").context) == ["Hello", "Half"]


def test_live_runs_share_one_look_at_the_database(opened):
    gate, reads = Gate(), []
    store = opened(*[ToolCall("", "wait")] * 20, *["Done"] * 20, tools=[gate.wait])
    chats = [store.open(f"c{n}") for n in range(20)]
    turns = [chat.start("Hello") for chat in chats]
    until(lambda: all("tools.call." in str(chat.context.state) for chat in chats))

    def note(connection, cursor, statement, parameters, *_):
        if "FROM agent_conversations" in statement:
            reads.append(len(parameters))

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    try:
        until(lambda: len(reads) >= 2)
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", note)
        gate.open.set()
    assert reads[:2] == [20, 20]
    assert {list(events)[-1].result.output for events in turns} == {"Done"}
