"""What a turn commits, and when. tests/integration/test_postgres.py runs these too."""

from contextlib import contextmanager

import pytest

from agent_core import Hook, ModelFinished
from agent_tools import ToolCall, ToolContext, ToolGroup, calls, tool, workflow
from agent_tools.conversations import ConversationBusyError
from agent_tools.conversations.sql.database import Database
from tests.support.waiting import until
from tests.tools.conversations.support import Gate, texts


@pytest.fixture
def commits(monkeypatch):
    """Those that wait for the disk."""
    made, writing = [], Database.writing

    @contextmanager
    def counted(database):
        with writing(database) as connection:
            if connection.dialect.name == "sqlite":
                assert connection.exec_driver_sql("PRAGMA synchronous").all() == [(2,)]
            yield connection
        made.append(1)

    monkeypatch.setattr(Database, "writing", counted)
    return made


@pytest.mark.parametrize("streaming", [False, True])
def test_a_reply_is_committed_with_the_start_of_its_call(opened, commits, streaming):
    def pay():
        seen.append([(call.name, call.status) for call in calls(chat.context)])
        assert chat.context.state["tools.call.c"]["started"]

    seen, chat = [], opened(ToolCall("c", "pay"), "Done", tools=[pay]).open("a")
    commits.clear()
    if streaming:
        replies = [event.message for event in chat.stream("Hello") if isinstance(event, ModelFinished)]
        assert replies == list(chat.context.messages[1::2])
    else:
        chat.send("Hello")
    assert (len(commits), seen, calls(chat.context)[0].status) == (4, [[("pay", "pending")]], "ok")


def test_a_reply_is_stored_before_an_approval_rule_runs(opened):
    def rule(arguments):
        seen.append(len(chat.context.messages))
        return False

    seen = []
    chat = opened(ToolCall("c", "pay"), "Done", tools=[tool(lambda: 1, name="pay", needs_approval=rule)]).open("a")
    chat.send("Hello")
    assert seen == [2]


def test_a_reply_is_stored_before_a_hook_hears_of_the_start_of_its_call(opened):
    class Looking(Hook):
        def on_checkpoint(self, run):
            if "tools.call.c" in run.context.state:
                seen.append(len(chat.context.messages))

    seen, chat = (
        [],
        opened(ToolCall("c", "pay"), "Done", tools=[tool(lambda: 1, name="pay")], hooks=[Looking()]).open("a"),
    )
    chat.send("Hello")
    assert seen == [2]


def test_a_group_that_is_switched_off_during_the_model_call_runs_nothing(opened):
    def reply(request):
        chat.set_group("bank", False)
        return ToolCall("c", "pay")

    chat = opened(reply, "Done", tools=[ToolGroup("bank", [tool(lambda: 1, name="pay")])]).open("a")
    assert calls(chat.send("Hello").context)[0].status == "error"


def test_more_inner_calls_than_a_statement_takes_leave_no_state(opened, monkeypatch):
    async def many(context: ToolContext):
        return sum([await context.call("one", {"number": number}) for number in range(9)])

    async def one(number: int):
        return 1

    monkeypatch.setattr("agent_tools.conversations.sql.rows._VALUES_AT_ONCE", 4)
    chat = opened(ToolCall("c", "many"), "Done", tools=[tool(many, resumable=True), one]).open("a")
    result = chat.send("Hello")
    assert (calls(result.context)[0].result, chat.context) == (9, result.context)
    assert not [name for name in chat.context.state if name.startswith("tools.call.")]


def test_a_later_turn_of_the_same_process_keeps_others_out_and_can_be_cancelled(opened):
    gate = Gate()
    chat, elsewhere = opened("Hi", ToolCall("", "wait"), "Again", tools=[gate.wait]).open("a"), opened().open("a")
    chat.send("Hello")
    events = chat.start("Wait")
    until(gate.entered.is_set)
    for other in (chat, elsewhere):
        with pytest.raises(ConversationBusyError):
            other.send("Me too")
    assert elsewhere.cancel()
    assert list(events)[-1].result.status == "cancelled"
    assert (elsewhere.is_running(), chat.resume().text) == (False, "Again")


def test_a_later_turn_sees_what_was_done_elsewhere_since_the_last(opened):
    chat, elsewhere = opened("One", "Two", "Four").open("a"), opened("Three").open("a")
    chat.send("1")
    elsewhere.set_state({"shop.step": 2})
    assert chat.send("2").context.state["shop.step"] == 2
    elsewhere.send("3")
    assert texts(chat.send("4").context) == ["1", "One", "2", "Two", "3", "Three", "4", "Four"]


def counting(step, between=None):
    @workflow
    async def count(steps: int, context: ToolContext) -> None:
        for number in range(steps):
            await context.call(step, {"number": number})
            if between:
                between()

    return count


def statuses(chat):
    return [call.status for call in calls(chat.context) if call.parent]


@pytest.mark.parametrize("options", [{}, {"idempotent": True}, {"read_only": True}])
def test_a_step_begins_only_once_it_and_all_before_it_are_committed(opened, commits, options):
    @tool(**options)
    async def step(number: int) -> None:
        assert statuses(chat) == ["ok"] * number + ["pending"]

    chat = opened(agent=counting(step)).open("a")
    commits.clear()
    chat.send(9)
    assert (statuses(chat), len(commits)) == (["ok"] * 9, 2 + 9 * 2)


def test_a_step_that_changes_nothing_and_may_be_repeated_takes_one_commit(opened, commits):
    @tool(read_only=True, idempotent=True)
    async def step(number: int) -> None:
        assert statuses(chat) == ["ok"] * number

    chat = opened(agent=counting(step)).open("a")
    commits.clear()
    chat.send(9)
    assert (statuses(chat), len(commits)) == (["ok"] * 9, 2 + 9)


@pytest.mark.parametrize("options", [{}, {"idempotent": True}, {"read_only": True, "idempotent": True}])
def test_a_step_is_committed_before_its_workflow_has_the_result(opened, options):
    seen, step = [], tool(lambda number: 1, name="step", **options)
    chat = opened(agent=counting(step, lambda: seen.append(statuses(chat)))).open("a")
    chat.send(2)
    assert seen == [["ok"], ["ok", "ok"]]


def test_a_checkpoint_that_fails_stops_the_run_before_the_next_step():
    class Failing(Hook):
        async def on_checkpoint(self, run):
            if made and not failed:
                failed.append(1)
                raise OSError("Disk full")

    made, failed = [], []
    job = counting(tool(lambda number: made.append(number), name="step", idempotent=True))
    with pytest.raises(OSError, match="Disk full"):
        job.copy(hooks=[Failing()]).run(2)
    assert made == [0]
