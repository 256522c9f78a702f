"""Commands in the background: their true state, and the way to stop one."""

import subprocess
import sys

from playwright.sync_api import expect

from agent_tools import terminal
from tests.integration.page.support import button, expect_answers, path_of, say
from tests.support.waiting import until
from tests.tools.app.server.support import Gate, PacedModel, call
from tests.tools.sources.support import is_alive

OTHER_SERVER = """
import sys
from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import Conversations, ToolCall, terminal
model = ScriptedModel(ToolCall("", "run_terminal_command", {"command": "sleep 100", "background": True}), "Started")
Conversations(Agent(model, tools=[terminal(needs_approval=False)]), "chats.db").open("a").send("Go")
print(flush=True)
sys.stdin.read()
"""


def job(name, status=0):
    command = f"echo $$ > {name}; until [ -e {name}.go ]; do sleep 0.02; done; exit {status}"
    return call("run_terminal_command", command=command, background=True)


def test_a_job_shows_its_end_is_stopped_by_hand_and_goes_with_its_conversation(start, tmp_path):
    gate = Gate()
    model = PacedModel([job("a"), job("b", 3), job("c"), job("d")], [gate, "Started"])
    page = start(model, [terminal(tmp_path, needs_approval=False)])
    say(page, "Go")
    expect(page.locator(".badge")).to_have_text(["in background"] * 4)
    (tmp_path / "a.go").touch()
    expect(page.locator(".badge").first).to_have_text("done")
    gate.set()
    expect_answers(page, "Started")
    (tmp_path / "b.go").touch()
    button(page.locator("#jobs li", has_text="c.go"), "Stop command").click()
    for _ in range(2):
        expect(page.locator(".badge")).to_have_text(["done", "exit 3", "stopped", "in background"])
        expect(page.locator("#jobs li")).to_contain_text(["d.go"])
        page.reload()
    stopped, last = ((tmp_path / name).read_text() for name in "cd")
    assert (is_alive(stopped), is_alive(last)) == (False, True)
    page.client.delete(path_of(page))
    until(lambda: not is_alive(last))
    expect(page.locator("#jobs")).to_be_hidden()


def test_a_job_of_another_server_runs_until_that_is_killed(start, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OTHER_SERVER], cwd=tmp_path, **pipes) as other:
        other.stdout.readline()
        page = start(PacedModel())
        page.get_by_role("link", name="Go").click()
        expect(page.locator(".badge")).to_have_text("in background")
        other.kill()
    page.reload()
    expect(page.locator(".badge")).to_have_text("ended")
    expect(page.locator("#jobs")).to_be_hidden()
