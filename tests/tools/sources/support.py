"""Calls tools as a model would, through the loop."""

import os
import subprocess
import time

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import ToolCall, calls


def ask(name, /, **arguments):
    return ToolCall("", name, arguments)


def run(tools, *replies, **options):
    return Agent(ScriptedModel(*replies, "Done"), tools=tools).run("Go", **options)


def use(group, name, /, **arguments):
    """The record of one call."""
    return calls(run([group], ask(name, **arguments)).context)[0]


def offered(request):
    return [tool["name"] for tool in request.extra_body.get("tools", ())]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def is_alive(pid):
    """An orphan stays a zombie where nothing reaps it, as in many containers."""
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(int(pid))], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")
