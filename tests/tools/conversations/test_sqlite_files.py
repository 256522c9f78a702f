"""SQLite's files, when tools read them and people replace them."""

import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from agent_core import Agent, Context, Message
from agent_tools import Conversations, ToolCall, calls, tool
from agent_tools.conversations import StoreError
from agent_tools.conversations.sql.store import Store
from tests.support.waiting import until
from tests.tools.conversations import surroundings
from tests.tools.conversations.support import processes, texts
from tests.tools.conversations.test_store import sql
from tests.tools.conversations.test_surroundings import hanging_after

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has other locks.")


def run_until_it_kills_itself(function, *arguments):
    child = processes.Process(target=function, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL


@pytest.mark.parametrize("own_tool", [False, True])
def test_no_turn_is_lost_after_a_tool_has_read_the_folder(opened, tmp_path, own_tool):
    if own_tool and sys.platform != "linux":
        pytest.skip("Here the store can only fail loudly.")
    run_until_it_kills_itself(surroundings.talk_after_reading_the_files, tmp_path, own_tool)
    assert texts(opened().get("a").context) == ["Hello", "Hi"] * 11


def test_closing_a_store_leaves_the_applications_own_connection_its_locks(url, tmp_path):
    run_until_it_kills_itself(surroundings.write_beside_a_closed_store, tmp_path / "chats.db")
    assert sql(url, "SELECT * FROM orders") == [(7,)]


def test_a_run_keeps_its_lock_when_its_tool_reads_the_files(opened, url, tmp_path_factory):
    chat = opened().open("a")
    with hanging_after(surroundings.read_the_stores_files, url, tmp_path_factory.mktemp("report") / "bytes"):
        assert chat.is_running()


def test_no_other_store_writes_while_a_transaction_has_lost_its_locks(url, tmp_path):
    program = f"""if True:
        from agent_tools.conversations.sql import database, store
        database.WAIT_SECONDS = 0.1
        with store.Store.open({url!r}).database.writing():
            pass
    """
    database = Store.open(url).database
    with database.writing():
        surroundings.read_every_file(tmp_path)
        other = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    database.disconnect()
    assert "database is locked" in other.stderr


def test_opening_a_store_clears_away_the_lock_files_of_killed_runs_only(opened, url, tmp_path):
    with hanging_after(len, url, tmp_path / "report"):
        opened()
        assert len(list(tmp_path.glob("*-run-*"))) == 1
    opened()
    assert not list(tmp_path.glob("*-run-*"))


def test_a_log_that_is_removed_is_a_loud_failure(opened, tmp_path):
    chat = opened("One", "Two").open("a")
    chat.send("Hello")
    (tmp_path / "chats.db-wal").unlink()
    with pytest.raises(StoreError, match="removed or replaced"):
        chat.send("Again")


def test_sqlites_own_restore_works_under_a_live_store(opened, tmp_path):
    chat = opened("Kept", "Lost").open("a")
    chat.send("One")
    with closing(sqlite3.connect(tmp_path / "chats.db")) as live, closing(sqlite3.connect(tmp_path / "copy")) as copy:
        live.backup(copy)
        chat.send("Two")
        copy.backup(live)
    opened("Other").open("a").send("Two")
    assert texts(chat.context) == ["One", "Kept", "Two", "Other"]


def test_a_backup_that_is_moved_into_place_is_reported_and_then_used(opened, url, tmp_path):
    chat = opened("Kept", "Lost", "Last").open("a")
    chat.send("One")
    with closing(sqlite3.connect(tmp_path / "chats.db")) as live, closing(sqlite3.connect(tmp_path / "copy")) as copy:
        live.backup(copy)
    chat.send("Two")
    for file in tmp_path.glob("chats.db*"):
        file.unlink()
    shutil.move(tmp_path / "copy", tmp_path / "chats.db")
    with pytest.raises(StoreError, match="removed or replaced"):
        chat.send("Three")
    chat.send("Three")
    assert texts(opened().open("a").context) == ["One", "Kept", "Three", "Last"]


@pytest.mark.parametrize("ending", ["store.close()", ""])
def test_the_database_is_one_file_once_its_program_has_ended(tmp_path, ending):
    program = "from agent_core import Agent; from agent_tools import Conversations\n"
    program += f"store = Conversations(Agent(lambda request: 'Hi')); store.open('a').send('Hello'); {ending}"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, timeout=90)
    assert os.listdir(tmp_path) == ["conversations.db"]


def test_stores_that_come_and_go_leave_no_descriptors(opened, url):
    def descriptors_after(stores):
        for _ in range(stores):
            with Conversations(Agent(lambda request: "Hi"), url) as store:
                store.open("a").send("Hello")
        return len(os.listdir("/dev/fd"))

    opened().open("a")
    before = descriptors_after(2)
    assert descriptors_after(10) <= before


@pytest.mark.parametrize("resumed_elsewhere", [False, True])
def test_a_result_that_could_not_be_saved_is_saved_once_it_can_be(opened, url, resumed_elsewhere):
    def pay():
        ran.append(1)
        sql(url, "CREATE TRIGGER fail BEFORE INSERT ON agent_messages BEGIN SELECT raise(ABORT, 'No room'); END")

    ran = []
    chat = opened(ToolCall("", "pay"), "Done", tools=[tool(pay)]).open("a")
    for attempt in (lambda: chat.send("Hello"), chat.resume):
        with pytest.raises(StoreError, match="No room"):
            attempt()
    sql(url, "DROP TRIGGER fail")
    if resumed_elsewhere:
        chat = opened("Done").open("a")
        until(lambda: calls(chat.context)[0].status == "ok", 20)
    assert (chat.resume().output, calls(chat.context)[0].status, ran) == ("Done", "ok", [1])


def holders(folder, word):
    return [file.name for file in folder.iterdir() if word.encode() in file.read_bytes()]


def test_deleting_leaves_no_word_of_any_kind_or_version_in_any_file(opened, tmp_path):
    look = tool(lambda what: "zyxresult", name="look")
    store = opened("Hi", ToolCall("", "look", {"what": "zyxargument"}), "zyxanswer " * 2000, "zyxother", tools=[look])
    store.open("kept").send("Hello")
    chat = store.open("zyxid")
    chat.set_state({"zyxkey": "zyxvalue"})
    chat.send("zyxquestion")
    chat.edit(0, "zyxedit")
    chat.rename("zyxtitle")
    elsewhere = opened()
    assert elsewhere.search("zyxedit").items and holders(tmp_path, "zyx")
    chat.delete()
    assert (holders(tmp_path, "zyx"), elsewhere.search("hello").items[0].id) == ([], "kept")


def test_deleting_leaves_no_piece_in_pages_that_other_conversations_share(opened, tmp_path):
    def new(number):
        text = " ".join(f"{chance.randrange(999)}q{number}z" for _ in range(chance.randrange(1, 90)))
        return number, store.create(context=Context([Message.user(text)] * chance.randrange(1, 9)))

    chance, store = random.Random(1), opened()
    chats = [new(number) for number in range(30)]
    for later in range(30, 70):
        number, chat = chats.pop(chance.randrange(len(chats)))
        chats.append(new(later))
        chat.delete()
        assert not holders(tmp_path, f"q{number}z")


def test_deleting_says_so_if_a_reader_keeps_the_text_in_the_log(opened, tmp_path, monkeypatch):
    monkeypatch.setattr("agent_tools.conversations.sql.sqlite.WAIT_SECONDS", 0.2)
    chat = opened("Hi").open("a")
    chat.send("zyxomatosis")
    with closing(sqlite3.connect(tmp_path / "chats.db")) as reader:
        reader.executescript("BEGIN; SELECT * FROM agent_messages")
        with pytest.raises(StoreError, match="is deleted, but .* may still hold its text"):
            chat.delete()
    chat.delete()
    assert not holders(tmp_path, "zyxomatosis")
