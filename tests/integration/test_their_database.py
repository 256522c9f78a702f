"""The store in an application's own PostgreSQL: its engine, its roles, its Alembic, its PgBouncer and its Django."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from click.testing import CliRunner

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import Conversations, ToolCall, tool
from agent_tools.app.cli.commands import cli
from agent_tools.conversations import ConversationBusyError, StoreError, include_name
from agent_tools.conversations.sql.database import parse_url
from agent_tools.conversations.sql.store import Store
from tests.integration.store_servers import PASSWORD, free_port, postgres_server
from tests.support.replies import call
from tests.support.waiting import until

SHOP = Path(__file__).parents[2] / "examples" / "django_shop"
ECHO = Agent(lambda request: "OK")


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as server:
        with psycopg.connect(server.url) as connection:
            connection.execute(f"CREATE ROLE site LOGIN PASSWORD '{PASSWORD}'")
        yield server


@pytest.fixture
def url(postgres):
    name = f"test_{uuid.uuid4().hex}"
    sql(postgres.url, f"CREATE DATABASE {name}")
    return postgres.url.removesuffix("postgres") + name


@pytest.fixture
def pooled(postgres, url):
    """The same database through PgBouncer, which gives each transaction the next of its sessions."""
    port, user = free_port(), {"user": "nobody"} if os.geteuid() == 0 else {}
    settings = f"""[databases]
* = host=127.0.0.1 port={postgres.port}
[pgbouncer]
pool_mode = transaction
server_round_robin = 1
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
"""
    program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
    address = url.replace(f":{postgres.port}/", f":{port}/")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pool.ini").write_text(settings)
        Path(folder, "users").write_text(f'"agent" "{PASSWORD}"\n')
        if user:
            shutil.chown(folder, "nobody")
        with subprocess.Popen([program, "pool.ini"], cwd=folder, stderr=subprocess.PIPE, **user) as process:
            try:
                assert any(b"process up" in line for line in process.stderr)
                with psycopg.connect(address) as one, psycopg.connect(address) as other:  # So that it has two.
                    one.execute("SELECT 1"), other.execute("SELECT 1")
                yield address
            finally:
                process.kill()


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def db(*arguments):
    result = CliRunner().invoke(cli, ["db", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def as_site(url):
    return url.replace("//agent:", "//site:")


@pytest.mark.parametrize("command", ["upgrade", "sql"])
def test_a_role_without_ddl_rights_needs_only_the_deploy_step(url, command):
    @tool(needs_approval=True)
    def pay() -> str:
        """Pays."""
        return "Paid."

    agent = Agent(ScriptedModel(ToolCall("1", "pay"), "Done.", "Done again."), tools=[pay])
    with pytest.raises(StoreError, match="agent-core db upgrade"):
        Conversations(agent, url, migrate=False)
    assert sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
    printed = db(command, "--db", url, "--grant", "site")
    if command == "sql":
        sql(url, printed)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        sql(as_site(url), "CREATE TABLE mine (id int)")
    with Conversations(agent, as_site(url), migrate=False, record=True) as store:
        chat = store.open("a", owner="ann")
        chat.send("Pay the bill")
        chat.approve("1")
        assert (chat.resume().text, chat.regenerate().text) == ("Done.", "Done again.")
        assert len(store.search("bill", owner="ann").items) == 1
        chat.delete()
        store.erase(owner="ann")


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_an_engine_is_used_and_left_as_it_was(url, driver):
    sql(url, "CREATE SCHEMA theirs")
    engine = sa.create_engine(
        parse_url(url).set(drivername=f"postgresql+{driver}"),
        connect_args={"options": "-csearch_path=theirs"},
        isolation_level="AUTOCOMMIT",
        pool_size=1,
        max_overflow=0,
    )
    pool, gate = engine.pool, threading.Event()
    with (
        Conversations(Agent(lambda request: str(gate.wait(10))), engine) as store,
        Conversations(ECHO, engine) as other,
    ):
        events = store.open("a").start("Hi")
        until(other.open("a").is_running)
        gate.set()
        assert list(events)[-1].result.status == "done"
    assert sql(url, "SELECT id FROM theirs.agent_conversations") == [("a",)]
    with engine.connect() as connection:
        assert connection.connection.dbapi_connection.autocommit and engine.pool is pool
        assert connection.exec_driver_sql("SHOW lock_timeout").scalar() == "0"
    engine.dispose()


@pytest.mark.parametrize("kind", ["postgresql", "sqlite"])
def test_alembic_leaves_our_tables_alone_and_still_sees_the_applications(url, tmp_path, kind):
    engine = sa.create_engine(parse_url(url if kind == "postgresql" else tmp_path / "app.db"), poolclass=sa.NullPool)
    Conversations(ECHO, engine).close()
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE agent_profiles (id int)")
        context = MigrationContext.configure(connection, opts={"include_name": include_name})
        changes = compare_metadata(context, sa.MetaData())
        assert sa.inspect(connection).has_table("agent_messages")
    assert [(change, table.name) for change, table in changes] == [("remove_table", "agent_profiles")]


def test_behind_pgbouncer_a_turn_is_live_until_its_process_dies(url, pooled):
    hanging = """import sys, time, agent_core, agent_tools
agent = agent_core.Agent(lambda request: print(flush=True) or time.sleep(60))
agent_tools.Conversations(agent, sys.argv[1]).open("a").send("Hi")"""
    with Conversations(ECHO, pooled) as store:
        chat = store.open("a")
        with subprocess.Popen([sys.executable, "-c", hanging, pooled], stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout.readline()
                assert all(chat.is_running() for _ in range(10))
                with pytest.raises(ConversationBusyError):
                    chat.resume()
                pinned = (
                    "SELECT backend_xmin FROM pg_stat_activity JOIN pg_locks USING (pid) WHERE locktype = 'advisory'"
                )
                assert sql(url, f"{pinned} AND mode = 'ExclusiveLock'") == [(None,)]  # So VACUUM is not held back.
            finally:
                process.kill()
        until(lambda: not chat.is_running())
        assert chat.resume().text == "OK"
        for _ in range(7):  # psycopg would prepare a statement on its sixth use.
            chat.send("Again")
        assert sql(url, "SELECT 1 FROM pg_locks WHERE locktype = 'advisory'") == []
        assert sql(url, "SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction'") == []
    assert {sql(pooled, "SHOW lock_timeout")[0] for _ in range(5)} == {("0",)}
    database = Store.open(pooled).database
    assert next(ticks := database.announcements()) and next(ticks)  # It cannot listen there, so it keeps looking.
    database.disconnect()


VISIT = """
import json
from django.contrib.auth.models import User
from django.test import Client
from shop import assistant

ann, client = User.objects.create(username="ann"), Client(SERVER_NAME="localhost")
ann.orders.create(item="Mug", cents=900), ann.orders.create(item="Desk", cents=90000)
client.force_login(ann)
assistant.QUESTIONS_AN_HOUR = 2
replies = [client.post("/chat/", {"text": text}).json() for text in ("Refund the mug", "And the desk", "Hello?")]
print(json.dumps([replies, [order.item for order in ann.orders.filter(refunded=True)]]))
"""


def test_the_django_example_uses_its_orm_in_instructions_checks_and_tools(postgres, url, server):
    environment = os.environ | {"PGHOST": "127.0.0.1", "PGPORT": str(postgres.port), "PGPASSWORD": PASSWORD}
    environment |= {"PGDATABASE": url.rpartition("/")[2], "DJANGO_SECRET_KEY": "test"}
    environment |= {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "test-key"}

    def manage(role, *arguments):
        command = [sys.executable, "manage.py", *arguments]
        done = subprocess.run(command, cwd=SHOP, env=environment | {"PGUSER": role}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    manage("agent", "migrate")
    sql(url, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO site")
    db("upgrade", "--db", url, "--grant", "site")
    server.script(call("refund", order=1), "It is refunded.", call("refund", order=2))
    replies, refunded = json.loads(manage("site", "shell", "-c", VISIT).splitlines()[-1])
    assert [reply.get("status") or reply["error"] for reply in replies] == [
        "done",
        "paused",
        "That is all for this hour.",
    ]
    assert refunded == ["Mug"]
    assert "2: Desk" in str(server.bodies[0]["system"])
