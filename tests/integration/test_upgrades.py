"""Each release's own code, taken from git, makes a database and goes on running while this one migrates it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from agent_core import Agent, Context
from agent_tools import Conversations, calls, tool
from agent_tools.conversations.sql import schema
from agent_tools.conversations.sql.database import parse_url
from tests.integration.store_servers import postgres_server

RELEASES = {"0.1": "b9bf19e", "0.2": "21eb990"}
OLD_PROCESS = """
import json, sys
import agent_tools
from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import Conversations, ToolCall, tool
from agent_tools.conversations import StoreError

def wait_for_the_migration(request):
    print(json.dumps([agent_tools.__file__, chat.export()]), flush=True)
    input()
    return "Too late."

refund = tool(lambda order: "refunded", name="refund", needs_approval=True)
model = ScriptedModel("Take the ferry.", ToolCall("r", "refund", {"order": 7}), wait_for_the_migration, *["No."] * 9)
store = Conversations(Agent(model, tools=[refund]), sys.argv[1])
chat, live = store.open("paused", owner="ann"), store.open("live", owner="bob")
chat.send("How do I get to Zanzibar?")
chat.send("Refund order 7.")
writes = {
    "a turn that is under way": lambda: live.send("Hello"),
    "a new conversation": lambda: store.open("new", owner="ann"),
    "a new turn": lambda: chat.send("My diagnosis is lupus."),
    "approve": lambda: chat.approve("r"),
    "set_state": lambda: chat.set_state({"my.key": 1}),
    "rename": lambda: chat.rename("Other"),
    "fork": chat.fork,
    "cancel": chat.cancel,
    "delete": chat.delete,
}
if hasattr(chat, "withdraw"):
    writes |= {"withdraw": lambda: chat.withdraw(0), "regenerate": chat.regenerate}
for name, write in writes.items():
    try:
        write()
        print("accepted:", name)
    except StoreError:
        pass
store.close()
"""


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'chats.db'}"
    return request.getfixturevalue("postgres").new_schema()


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    folder, command = tmp_path_factory.mktemp("release"), ["git", "archive", RELEASES[request.param], "packages"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip(f"This copy lacks the release's commit: {archive.stderr.decode().strip()}")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


def all_rows(url):
    with sa.create_engine(parse_url(url), poolclass=sa.NullPool).connect() as connection:
        return [sorted(map(str, connection.execute(table.select()))) for table in schema.metadata.sorted_tables]


def test_an_older_releases_data_is_whole_and_its_running_process_can_write_nothing(release, url):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, release.glob("packages/*/src")))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    agent = Agent(lambda request: "Done.", tools=[tool(lambda order: "refunded", name="refund", needs_approval=True)])
    with subprocess.Popen([sys.executable, "-c", OLD_PROCESS, url], env=environment, **pipes) as old:
        source, exported = json.loads(old.stdout.readline())
        assert Path(source).is_relative_to(release)
        with Conversations(agent, url) as store:
            migrated = all_rows(url)
            assert (old.communicate("\n", timeout=120)[0], old.returncode) == ("", 0)
            assert all_rows(url) == migrated
            chat = store.get("paused", owner="ann")
            assert chat.context == Context.from_json(exported)
            assert [item.snippet for item in store.search("ferry", owner="ann").items] == ["Take the ferry."]
            chat.approve("r")
            assert calls(chat.resume().context)[0].result == "refunded"
            assert store.get("live", owner="bob").resume().text == "Done."
