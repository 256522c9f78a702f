"""Frameworks deep-copy their settings, and an agent may be among them."""

import copy
import threading

import pydantic
import pytest

from agent_core import Agent, Hook, Prompt
from agent_core.testing import ScriptedModel
from agent_tools import calls, files
from tests.support.replies import call
from tests.support.server import FORMATS


class Answer(pydantic.BaseModel):
    total: int


class Counting(Hook):
    def __init__(self):
        self.seen, self.agent = [], None

    def check_output(self, run, output):
        self.seen.append(output)


class Locking(Hook):
    def __init__(self):
        self.lock = threading.Lock()


def add(a: int) -> int:
    return a + 1


@pytest.mark.parametrize("format", FORMATS)
def test_an_agent_that_has_run_is_copied_and_runs(server, format, tmp_path):
    model = server.script(*[call("add", a=1), '{"total": 2}'] * 2).model(format)
    options = {"tools": [add, files(tmp_path)], "instructions": Prompt("{{ output_format }}"), "fallbacks": [model]}
    agent = Agent(model, output=Answer, **options)
    agent.run("Go")
    result = copy.deepcopy({"agent": agent})["agent"].run("Go")
    assert (result.output, calls(result.context)[0].result) == (Answer(total=2), 2)


def test_a_copy_has_its_own_state_and_shares_what_is_live():
    counting, locking = Counting(), Locking()
    agent = counting.agent = Agent(ScriptedModel("One", "Two"), hooks=[counting, locking], settings={"stop": ["x"]})
    agent.run("Go")
    copied = copy.deepcopy(agent)
    copied.run("Go")
    assert (counting.seen, copied.hooks[0].seen) == (["One"], ["One", "Two"])
    assert copied.hooks[0].agent is copied and copied.hooks[1] is locking
    assert copied.settings == agent.settings and copied.settings["stop"] is not agent.settings["stop"]
