"""What becomes of a command when the program that started it ends."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from agent_tools import terminal
from tests.support.waiting import until
from tests.tools.sources.support import is_alive, use

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, only the process group is found")

PROGRAM = """
import os, sys
from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import CallProgress, ToolCall, terminal

arguments = {"command": sys.argv[1], "background": "background" in sys.argv}
model = ScriptedModel(ToolCall("", "run_terminal_command", arguments), "Done")
for event in Agent(model, tools=[terminal(".", 100, False)]).stream("Go"):
    if isinstance(event, CallProgress) and "fork" in sys.argv:
        if os.fork() == 0:
            print("forked", flush=True)
            os.read(0, 1)
            os._exit(0)
print("returned", flush=True)
sys.stdin.read()
"""
STUBBORN_FAMILY = "trap '' TERM; sleep 100 & a=$!; b=$(setsid sleep 100 >/dev/null & echo $!); echo $$ $a $b > pids"


@contextmanager
def program(folder, *arguments):
    """Gives the program, and the ids that its command wrote to the file pids."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PROGRAM, *arguments], cwd=folder, text=True, **pipes) as parent:
        pids = until(lambda: (folder / "pids").exists() and (folder / "pids").read_text().split())
        assert is_alive(pids[-1])
        try:
            yield parent, pids
        finally:
            parent.kill()
            for pid in filter(is_alive, pids):
                os.kill(int(pid), signal.SIGKILL)


def test_a_command_and_its_daemons_die_with_a_killed_parent_that_has_forked(tmp_path):
    with program(tmp_path, f"{STUBBORN_FAMILY}; echo begun; wait", "fork") as (parent, pids):
        assert parent.stdout.readline() == "forked\n"
        parent.kill()
        until(lambda: not any(map(is_alive, pids)))


def test_what_a_finished_command_left_running_dies_with_a_killed_parent(tmp_path):
    with program(tmp_path, STUBBORN_FAMILY) as (parent, pids):
        assert parent.stdout.readline() == "returned\n"
        parent.kill()
        until(lambda: not any(map(is_alive, pids)))


def test_a_background_job_ends_with_an_orderly_exit(tmp_path):
    with program(tmp_path, "echo $$ > pids; sleep 100", "background") as (parent, pids):
        parent.communicate()
        until(lambda: not is_alive(pids[0]))


def test_what_a_finished_command_left_running_outlives_an_orderly_exit(tmp_path):
    command = "(until [ -e go ]; do sleep 0.05; done; sleep 0.3; touch survived) & echo $! > pids"
    with program(tmp_path, command) as (parent, _):
        parent.communicate()
        (tmp_path / "go").touch()
        until((tmp_path / "survived").exists)


def test_a_timeout_ends_a_daemon_that_left_the_group(tmp_path):
    call = use(terminal(tmp_path, 2, False), "run_terminal_command", command=f"{STUBBORN_FAMILY}; wait")
    assert "timed out" in call.result
    assert not any(map(is_alive, (tmp_path / "pids").read_text().split()))


def test_an_application_without_an_interpreter_still_runs_and_stops_commands(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/opt/frozen-app")
    result = use(terminal(tmp_path, 1, False), "run_terminal_command", command="sleep 100 & echo $!; wait").result
    assert "timed out" in result
    until(lambda: not is_alive(result.split()[-1]))
