"""A terminal's background jobs in stored conversations. Each store stands for another process."""

import os
import time

import pytest

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import agent_tool, calls, terminal
from agent_tools.conversations.jobs import jobs_of, stop_job
from agent_tools.sources import terminal as terminal_module
from tests.support.waiting import until
from tests.tools.sources.support import ask, is_alive

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the commands are written for sh")

SERVE = ask("run_terminal_command", command="echo $$ > pid; until [ -e go ]; do sleep 0.02; done", background=True)


@pytest.fixture
def group(tmp_path):
    yield (made := terminal(tmp_path, needs_approval=False))
    made.close()


def use(opened, group, call, owner="ann"):
    return calls(opened(call, "Done", tools=[group]).open("a", owner=owner).send("Go").context)[-1]


def pid_in(folder):
    return until(lambda: (folder / "pid").exists() and (folder / "pid").read_text())


def outcomes(chat):
    return [job["outcome"] for job in jobs_of(chat, chat.context).values()]


@pytest.mark.parametrize(
    "remove",
    [
        lambda store: store.get("a", owner="ann").delete(),
        lambda store: store.erase(owner="ann"),
        lambda store: store.purge(before=time.time() + 1),
    ],
    ids=["delete", "erase", "purge"],
)
def test_a_job_ends_with_its_conversation(opened, group, tmp_path, remove):
    use(opened, group, SERVE)
    pid = pid_in(tmp_path)
    assert is_alive(pid)
    remove(opened())
    until(lambda: not is_alive(pid))


def test_a_sub_agents_job_is_listed_in_every_version_but_no_fork_and_can_be_stopped(opened, group, tmp_path):
    clerk = agent_tool(Agent(ScriptedModel(SERVE, "Started"), name="clerk", tools=[group]), "Runs.")
    chat = opened(ask("clerk", task="Serve"), "Done", "Other", tools=[clerk]).open("a")
    chat.send("Go")
    chat.edit(0, "Something else")
    assert (outcomes(chat), outcomes(chat.fork())) == (["running"], [])
    stop_job(opened().get("a"), *jobs_of(chat, chat.context))
    until(lambda: outcomes(chat) == ["stopped"])
    assert not is_alive(pid_in(tmp_path))


def test_an_owner_cannot_read_stop_or_be_limited_by_anothers_job(opened, group, tmp_path, monkeypatch):
    monkeypatch.setattr(terminal_module, "_MAX_RUNNING_JOBS", 1)
    job = use(opened, group, SERVE).details["job"]
    for name in ("read_terminal_job", "stop_terminal_job"):
        assert "There is no job" in use(opened, group, ask(name, job=job), "bob").result
    assert "Still running" in use(opened, group, ask("read_terminal_job", job=job)).result
    assert "the limit" in use(opened, group, SERVE).result
    assert "Started the job" in use(opened, group, SERVE, "bob").result
