"""Every test of the store again, on a real PostgreSQL server, and the ways in which that server fails."""

import itertools
import logging
import threading
import traceback
from contextlib import contextmanager

import psycopg
import pytest

from agent_core import Agent
from agent_tools import CallFinished, Conversations, ToolCall, calls, tool
from agent_tools.conversations import StoreError, saver
from agent_tools.conversations.sql.database import Database
from tests.integration.store_servers import PASSWORD, postgres_server
from tests.support.waiting import until
from tests.tools.conversations.support import Gate, opened, texts  # noqa: F401
from tests.tools.conversations.test_commits import *  # noqa: F403
from tests.tools.conversations.test_memory import *  # noqa: F403
from tests.tools.conversations.test_operating import *  # noqa: F403
from tests.tools.conversations.test_recovery import *  # noqa: F403
from tests.tools.conversations.test_search import *  # noqa: F403
from tests.tools.conversations.test_store import *  # noqa: F403
from tests.tools.conversations.test_store import sql
from tests.tools.conversations.test_surroundings import *  # noqa: F403
from tests.tools.conversations.test_turns import *  # noqa: F403
from tests.tools.conversations.test_versions import *  # noqa: F403
from tests.tools.conversations.test_waking import *  # noqa: F403
from tests.tools.conversations.test_workers import *  # noqa: F403

# ruff: noqa: F811

DROP_CONNECTIONS = (
    "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
    "WHERE datname = current_database() AND pid <> pg_backend_pid()"
)


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture
def url(postgres):
    return postgres.new_schema()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(saver, "_OUTAGE_SECONDS", 0.5)


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(
    ("failure", "complaint"),
    [
        ("PERFORM pg_terminate_backend(pg_backend_pid()); PERFORM pg_sleep(60)", "terminating connection"),
        ("RAISE disk_full USING MESSAGE = 'No space left on device'", "No space left"),
    ],
)
def test_a_failed_write_is_a_clear_error_and_the_call_is_not_repeated(opened, url, failure, complaint):
    ran = []

    def pay():
        ran.append(1)
        sql(url, f"CREATE FUNCTION fail() RETURNS trigger AS $$ BEGIN {failure}; END $$ LANGUAGE plpgsql")
        sql(url, "CREATE TRIGGER fail AFTER INSERT ON agent_messages EXECUTE FUNCTION fail()")

    chat = opened(ToolCall("", "pay"), "Done", tools=[pay]).open("a")
    with pytest.raises(StoreError, match=complaint):
        chat.send("Hello")
    assert (texts(chat.context), chat.is_running()) == (["Hello"], False)
    sql(url, "DROP FUNCTION fail CASCADE")
    assert (chat.resume().output, calls(chat.context)[0].status, ran) == ("Done", "ok", [1])


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("resumed_elsewhere", [False, True])
def test_a_server_crash_is_a_clear_error_and_resume_works_once_it_is_back(opened, postgres, resumed_elsewhere):
    chat = opened(ToolCall("", "crash"), "Done", tools=[postgres.crash]).open("a")
    try:
        with pytest.raises(StoreError, match="127.0.0.1") as caught:
            chat.send("Hello")
    finally:
        postgres.start()
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    if resumed_elsewhere:
        chat = opened("Done").open("a")
        until(lambda: calls(chat.context)[0].status == "ok", 20)
    assert (chat.resume().output, calls(chat.context)[0].status) == ("Done", "ok")


def test_a_turn_waits_for_a_server_that_is_away_for_two_seconds(opened, postgres):
    restart = threading.Timer(2, postgres.start)

    def pay():
        postgres.crash()
        restart.start()
        return "paid"

    def check():
        return opened().open("a").is_running()

    chat = opened(ToolCall("", "pay"), ToolCall("", "check"), "Done", tools=[pay, check]).open("a")
    try:
        assert chat.send("Hello").output == "Done"
    finally:
        restart.join()
    assert [call.result for call in calls(opened().open("a").context)] == ["paid", True]


def test_a_cancel_does_not_wait_for_the_server_and_the_result_is_kept(opened, postgres):
    chat = opened(ToolCall("", "crash"), "Done", tools=[postgres.crash]).open("a")
    events = chat.start("Hello")
    next(event for event in events if isinstance(event, CallFinished))
    try:
        assert chat.cancel()
        with pytest.raises(StoreError):
            list(events)
    finally:
        postgres.start()
    assert (chat.resume().output, calls(chat.context)[0].status) == ("Done", "ok")


def test_a_commit_that_only_seemed_to_fail_is_not_doubled(opened, monkeypatch):
    writing, writes = Database.writing, itertools.count()

    @contextmanager
    def losing_every_other_answer(database):
        with writing(database) as connection:
            yield connection
        if next(writes) % 2:
            lost = StoreError("The connection was lost.")
            lost.retryable = True
            raise lost

    store = opened(ToolCall("", "pay"), "Done", tools=[tool(lambda: "paid", name="pay")])
    chat = store.open("a")
    monkeypatch.setattr(Database, "writing", losing_every_other_answer)
    assert chat.send("Hello").context == opened().get("a").context
    assert (store.usage().tools[0].calls, store.usage().models[0].replies) == (1, 2)


@pytest.mark.usefixtures("impatient")
def test_a_table_that_another_program_keeps_locked_ends_the_turn_and_loses_nothing(opened, url, monkeypatch):
    monkeypatch.setattr("agent_tools.conversations.sql.postgres.WAIT_SECONDS", 1)
    with psycopg.connect(url) as other:

        def pay():
            other.execute("SET idle_in_transaction_session_timeout = '20s'")  # Rather than hang the test.
            other.execute("LOCK TABLE agent_conversations")
            return "paid"

        chat = opened(ToolCall("", "pay"), "Done", tools=[pay]).open("a")
        with pytest.raises(StoreError, match="lock timeout") as caught:
            chat.send("Hello")
    assert caught.value.retryable
    assert (chat.resume().output, calls(chat.context)[0].result) == ("Done", "paid")


def test_idle_connections_that_drop_cost_nothing(opened, url):
    chat = opened(ToolCall("", "drop"), "One", "Two", tools=[tool(lambda: sql(url, DROP_CONNECTIONS), name="drop")])
    assert calls(chat.open("a").send("Hello").context)[0].status == "ok"
    assert chat.open("a").send("Again").output == "Two"


def test_a_run_takes_its_lock_again_after_losing_its_connection(opened, url):
    gate = Gate()
    events = opened(ToolCall("", "wait"), "Done", tools=[gate.wait]).open("a").start("Hello")
    until(gate.entered.is_set)
    sql(url, DROP_CONNECTIONS)
    until(opened().open("a").is_running, 20)
    gate.open.set()
    assert list(events)[-1].result.output == "Done"


def test_a_password_reaches_no_error_or_log(postgres, caplog):
    url = postgres.url
    caplog.set_level(logging.DEBUG)
    in_query = url.replace(f":{PASSWORD}", "") + f"?password={PASSWORD}"
    for wrong in (url.replace(PASSWORD, f"{PASSWORD}x"), f"{url}x", f"{in_query}x", f"{in_query}&typo=1"):
        with pytest.raises(StoreError) as caught:
            Conversations(Agent(str), wrong)
        assert PASSWORD not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_a_connection_that_is_lost_in_a_commit_is_not_said_to_have_changed_nothing(opened, monkeypatch):
    chat, commit = opened().open("a"), psycopg.Connection.commit

    def losing_the_answer(connection):
        commit(connection)
        monkeypatch.undo()
        raise psycopg.OperationalError("server closed the connection unexpectedly")

    monkeypatch.setattr(psycopg.Connection, "commit", losing_the_answer)
    with pytest.raises(StoreError, match="may have been saved"):
        chat.rename("New")
    assert chat.info.title == "New"
