"""The file tools keep away from stored conversations."""

import os

import pytest

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import Conversations, files
from agent_tools.sources.store_files import is_store_file
from tests.tools.sources.support import use


@pytest.fixture
def store(tmp_path):
    with Conversations(Agent(ScriptedModel("Noted")), tmp_path / "chats.db") as store:
        store.open("a", owner="ann").send("A secret")
        (tmp_path / "soft.txt").symlink_to(tmp_path / "chats.db-wal")
        os.link(tmp_path / "chats.db", tmp_path / "hard.png")
        yield store


@pytest.mark.parametrize(
    "name", ["chats.db", "chats.db-wal", "chats.db-shm", "chats.db-journal", "chats.db-run-4f", "soft.txt", "hard.png"]
)
def test_no_file_of_a_store_is_read_or_changed(store, tmp_path, name):
    group = files(tmp_path, needs_approval=False)
    for tool, arguments in {
        "read_file": {},
        "search_files": {"query": "secret"},
        "write_file": {"content": "x"},
        "edit_file": {"old": "secret", "new": "x"},
    }.items():
        assert "database that is in use" in use(group, tool, path=name, **arguments).result


def test_another_processs_database_is_known_by_its_log(tmp_path):
    (tmp_path / "other.db").touch()
    assert not is_store_file(tmp_path / "other.db")
    (tmp_path / "other.db-wal").touch()
    (tmp_path / "other.db-shm").touch()
    assert is_store_file(tmp_path / "other.db")
