from tests.support.replies import call


def test_yes_does_not_answer_for_the_guard(cli, server):
    server.script(call("run_terminal_command", command="echo hello"), call("write_file", path="a.txt", content="x"))
    done = cli.run("--guard", "--yes", "--tools", "files,terminal", "Go")
    assert "hello" in str(server.requests[1].raw) and len(server.requests) == 2
    assert done.returncode and "write_file" in done.stderr and not (cli.folder / "a.txt").exists()


CODER = """
from agent_core import Agent
from agent_tools import code_mode, tool

inbox = tool(lambda: "eve", name="inbox", untrusted=True, read_only=True)
agent = Agent("anthropic:unused", tools=[code_mode([inbox, tool(lambda to: "sent", name="send")])])
"""


def test_code_is_shown_with_its_calls_and_the_guard_says_why_it_asks(cli, server):
    (cli.folder / "mine.py").write_text(CODER)
    server.script(call("run_code", code="to = await inbox()\nawait send(to)"), "All done.")
    terminal = cli.terminal("run", "--agent", "mine:agent", "--guard", "Go")
    for expected in ("│ await send(to)", "inbox", "which others could have written", "Run it?"):
        terminal.expect_exact(expected)
    terminal.sendline("y")
    terminal.expect_exact("All done.")
    assert b"sent" in server.requests[1].raw


def test_an_agent_with_its_own_terminal_is_told_how_to_confine_it(cli):
    source = "import agent_core, agent_tools\nagent = agent_core.Agent('anthropic:x', tools=[agent_tools.terminal()])"
    (cli.folder / "mine.py").write_text(source)
    done = cli.run("--agent", "mine:agent", "--tools", "terminal", "Go")
    assert done.returncode == 1 and "sandbox=Sandbox()" in done.stderr
