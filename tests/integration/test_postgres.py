"""Every test of the store again, on a real PostgreSQL server, and the ways in which that server fails."""

import logging
import traceback

import pytest

from agent_core import Agent
from agent_tools import Conversations, ToolCall, calls, tool
from agent_tools.conversations import StoreError
from tests.integration.store_servers import PASSWORD, postgres_server
from tests.tools.conversations.support import Gate, opened, texts, until  # noqa: F401
from tests.tools.conversations.test_recovery import *  # noqa: F403
from tests.tools.conversations.test_store import *  # noqa: F403
from tests.tools.conversations.test_store import sql
from tests.tools.conversations.test_turns import *  # noqa: F403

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
    assert (chat.resume().output, calls(chat.context)[0].status, ran) == ("Done", "interrupted", [1])


def test_a_server_crash_is_a_clear_error_and_resume_works_once_it_is_back(opened, postgres):
    chat = opened(ToolCall("", "crash"), "Done", tools=[postgres.crash]).open("a")
    try:
        with pytest.raises(StoreError, match="127.0.0.1") as caught:
            chat.send("Hello")
    finally:
        postgres.start()
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert (chat.resume().output, calls(chat.context)[0].status) == ("Done", "interrupted")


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
