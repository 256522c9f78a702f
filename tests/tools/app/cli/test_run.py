import json
import os
import signal
import sys

import pytest

from tests.support.replies import Reply, WireCall, call
from tests.support.server import Raw, error
from tests.support.waiting import until
from tests.tools.app.cli.command import offered
from tests.tools.sources.support import make_files

HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b31m\rover\u202e"

OWN_AGENT = '''
from dataclasses import dataclass
from agent_core import Agent
from agent_tools import tool

@dataclass
class Total:
    cents: int

@tool(needs_approval=True)
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b

agent = Agent("anthropic:unused", output=Total, tools=[add])
'''


def test_answers_from_documents_and_names_its_sources(cli, server):
    make_files(cli.folder, {"docs/a.md": "# Door\nThe code is 4711."})
    server.script(call("search_documents", query="code"), "4711 [a.md#19008] [b.pdf#2]")
    cli.env["XDG_CACHE_HOME"] = str(cli.folder / "cache")
    done = cli.run("--documents", "docs", "What is the code?")
    assert "Source: a.md#19008 Door" in done.stderr and "no search gave it: b.pdf#2" in done.stderr


def test_searches_each_of_several_folders_and_reports_citations_as_json(cli, server):
    make_files(cli.folder, {"a/hr/x.md": "The code is 1.", "b/hr/x.md": "The code is 2."})
    server.script(call("docs1_hr__search_documents", query="code"), "1 [docs1_hr:x.md#13165] [docs2_hr:x.md#14734]")
    cli.env["XDG_CACHE_HOME"] = str(cli.folder / "cache")
    report = json.loads(cli.run("--documents", "a/hr", "--documents", "b/hr", "--json", "The code?").stdout)
    assert [(each["path"], each["text"]) for each in report["citations"]] == [("x.md", "The code is 1.")]
    assert "docs2_hr__search_documents" in offered(server.bodies[0])


def test_remembers_from_one_run_to_the_next(cli, server):
    server.script(call("remember", fact="Drinks tea."), "Noted.", "Tea.")
    cli.env["AGENT_CORE_DB"] = str(cli.folder / "new" / "chats.db")
    assert cli.run("--memory", "I drink tea.").stdout == "Noted.\n"
    cli.run("--memory", "What do I drink?")
    assert "Drinks tea." in server.bodies[-1]["messages"][0]["content"]
    assert (cli.folder / "new" / "chats.db").exists()


def test_calls_an_api_with_a_key_from_the_environment(cli, server):
    make_files(cli.folder, {"api.yaml": "openapi: 3.1.0\npaths: {/order: {post: {operationId: order}}}"})
    server.script(call("order"), Raw({"number": 7, "by": "key-of-ann"}), "Ordered.")
    api = ["--openapi", "api.yaml", "--openapi-url", server.url, "--openapi-header", "X-Key: ${SHOP}"]
    assert "SHOP, which is not set" in cli.run(*api, "Order").stderr
    cli.env["SHOP"] = "key-of-ann"
    assert cli.run(*api, "--yes", "Order").stdout == "Ordered.\n"
    asked, ordered, told = server.requests
    assert (offered(asked.body), ordered.path, ordered.headers["x-key"]) == (["order"], "/order", "key-of-ann")
    assert json.loads(told.body["messages"][-1]["content"]) == {"number": 7, "by": "[hidden]"}


def test_answers_from_a_file_with_only_the_answer_on_standard_output(cli, server):
    (cli.folder / "notes.txt").write_text("The code is 4711.")
    server.script(Reply("Let me look.", [WireCall("read_file", {"path": "notes.txt"})]), "It is **4711**.")
    done = cli.run("What is", "the code?")
    assert (done.returncode, done.stdout) == (0, "It is **4711**.\n")
    model, aside, started, finished = done.stderr.splitlines()
    assert (model, aside, started) == (
        "Model: openai-chat:m (--model)",
        "Let me look.",
        '→ read_file(path="notes.txt")',
    )
    assert finished.startswith("✓ read_file")
    assert offered(server.bodies[0]) == ["read_file", "list_files", "search_files"]
    assert server.bodies[0]["messages"][-1]["content"] == "What is the code?"
    assert "4711" in server.bodies[1]["messages"][-1]["content"]


def test_piped_input_as_windows_saves_it_goes_before_the_prompt(cli, server):
    server.script("Fine.")
    assert cli.run("Check {{ this }}", "-t", "none", stdin="\ufeffone\r\ntwö\r\n".encode()).returncode == 0
    assert server.bodies[0]["messages"][-1]["content"] == "one\ntwö\n\nCheck {{ this }}"
    assert offered(server.bodies[0]) == []


def test_a_call_that_needs_approval_stops_a_run_without_a_terminal(cli, server):
    server.script(call("write_file", path="a.txt", content="x"))
    done = cli.run("Write", "--tools", "files")
    assert (done.returncode, done.stdout) == (3, "")
    assert "write_file" in done.stderr and "--yes" in done.stderr
    assert not (cli.folder / "a.txt").exists()


def test_json_reports_an_own_agents_typed_output_and_the_whole_turn(cli, server):
    (cli.folder / "mine.py").write_text(OWN_AGENT)
    server.script(call("add", "c1", a=1, b=2), '{"cents": 3}')
    done = cli.run("Add", "--agent", "mine:agent", "--tools", "files", "--yes", "--json")
    report = json.loads(done.stdout)
    assert (report["status"], report["output"], report["model"]) == ("done", {"cents": 3}, "openai-chat:m")
    assert (report["usage"]["input_tokens"], report["usage"]["output_tokens"]) == (20, 10)
    assert [(c["name"], c["arguments"], c["status"], c["result"]) for c in report["calls"]] == [
        ("add", {"a": 1, "b": 2}, "ok", 3)
    ]
    assert offered(server.bodies[0])[:2] == ["add", "read_file"]


def test_approving_every_call_still_has_an_iteration_limit(cli, server):
    (cli.folder / "mine.py").write_text(OWN_AGENT)
    server.default = lambda _: call("add", a=1, b=len(server.requests))
    done = cli.run("Add", "--agent", "mine.py:agent", "--yes", "--max-iterations", "3")
    assert (done.returncode, len(server.requests)) == (1, 3)
    assert "--max-iterations" in done.stderr


def test_the_iteration_limit_names_its_option(cli, server):
    server.script(call("list_files"))
    assert "1 model calls. Raise --max-iterations." in cli.run("--max-iterations", "1", "Look").stderr


def test_control_sequences_from_models_and_tools_are_spelled_out(cli, server):
    (cli.folder / "a.txt").write_text(HOSTILE, "utf-8")
    calls = [WireCall("read_file", {"path": "a.txt"}), WireCall("read_file", {"path": HOSTILE, HOSTILE: 1})]
    server.script(Reply(HOSTILE, calls), HOSTILE)
    done = cli.run("Go")
    assert done.stderr.count("owned") >= 3
    assert not set(done.stderr) & set("\x1b\x07\x9b\r\u202e")


def test_a_providers_error_is_one_line(cli, server):
    server.script(error(401, "Bad key test-key.\nTry another."))
    done = cli.run("Hi")
    assert (done.returncode, done.stdout) == (1, "")
    _, line = done.stderr.splitlines()
    assert line.startswith("Error: ") and "Try another." in line and "test-key" not in line


@pytest.mark.parametrize(
    ("arguments", "stdin", "status", "words"),
    [
        ([], b" \n", 2, "Give a prompt"),
        (["Hi"], b"\0\1\2", 1, "neither text"),
        (["Hi", "--tools", "fiels"], b"", 1, "files, web, terminal"),
    ],
)
def test_bad_input_is_one_line_and_sends_nothing(cli, server, arguments, stdin, status, words):
    done = cli.run(*arguments, stdin=stdin)
    assert (done.returncode, len(done.stderr.splitlines()), server.requests) == (status, 1, [])
    assert words in done.stderr


def test_an_answer_that_was_cut_short_is_printed_with_a_failing_status(cli, server):
    server.script(Reply("Once upon", finish="length"))
    done = cli.run("Tell")
    assert (done.returncode, done.stdout) == (3, "Once upon\n")
    assert "length limit" in done.stderr


def test_a_reader_that_has_left_causes_no_traceback(cli, server):
    server.script("Hello")
    process = cli.start("run", *cli.model, "Hi")
    process.stdout.close()
    process.stdin.close()
    assert process.stderr.read().decode().splitlines() == ["Model: openai-chat:m (--model)"]


def test_web_reaches_a_private_host_only_when_it_is_named(cli, server):
    server.pages["/facts"] = {"height": 330}
    server.script(
        call("web_fetch", url=f"{server.url}/facts"), "No.", call("web_fetch", url=f"{server.url}/facts"), "OK"
    )
    refused = json.loads(cli.run("Go", "--tools", "web", "--json").stdout)["calls"][0]
    allowed = json.loads(cli.run("Go", "--tools", "web", "--json", "--allow-host", "127.0.0.1").stdout)["calls"][0]
    assert (refused["status"], allowed["status"]) == ("error", "ok")
    assert "330" in allowed["result"]


@pytest.mark.skipif(sys.platform == "win32", reason="Needs POSIX signals.")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_run_and_its_command(cli, server, number):
    server.script(call("run_terminal_command", command="echo $$ > tmp; mv tmp pid; exec sleep 25"))
    process = cli.start("run", *cli.model, "Wait", "--tools", "terminal", "--yes")
    process.stdin.close()
    until((cli.folder / "pid").exists)
    process.send_signal(number)
    assert "Traceback" not in process.stderr.read().decode()
    assert process.wait() == 128 + number
    with pytest.raises(ProcessLookupError):
        os.kill(int((cli.folder / "pid").read_text()), 0)


def test_asks_at_the_terminal_although_standard_input_was_a_pipe(cli, server):
    server.script(call("write_file", path="a.txt", content="one\ntwo"), "Written.")
    child = cli.terminal("run", "--tools", "files", shell='echo Write it | "$@" > answer')
    child.expect_exact("Run it?")
    assert "│ one" in child.before and "│ two" in child.before
    child.send("y\r")
    child.read()
    assert child.wait() == 0
    assert [(cli.folder / name).read_text() for name in ("a.txt", "answer")] == ["one\ntwo", "Written.\n"]


def test_help_loads_no_heavy_library(cli):
    done = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "click" in loaded
    assert not loaded & {"rich", "prompt_toolkit", "httpx", "sqlalchemy", "starlette", "mcp", "torch"}


def test_a_run_with_yes_names_the_call_that_yes_cannot_settle(cli, server):
    extra = "from agent_tools import Tool\nseat = Tool.from_schema('seat', 'Picks.', {'type': 'object'})\n"
    (cli.folder / "mine.py").write_text(f"{OWN_AGENT}{extra}agent = agent.copy(tools=[add, seat])")
    server.script(Reply("", [WireCall("add", {"a": 1, "b": 2}), WireCall("seat", {})]))
    done = cli.run("Add", "--agent", "mine:agent", "--yes")
    assert done.returncode == 3 and "seat() has no handler" in done.stderr and "--yes" not in done.stderr


def test_a_pipe_gets_exactly_the_models_answer(cli, server):
    text = f"  a,ö\r\n\x0c{HOSTILE}\r\n\r\n"
    server.script(text)
    assert cli.run("Go", env={"PYTHONIOENCODING": "ascii"}).stdout == text


@pytest.mark.parametrize(
    ("file", "content", "arguments", "words"),
    [
        ("mcp.json", '{"mcpServers": {"s": {"command": "no-such-program"}}}', ["--mcp", "mcp.json"], "'s' cannot"),
        ("mcp.json", '{"mcpServers": {"s": {}}}', ["--mcp", "mcp.json", "--each", "rows.jsonl"], "'s' cannot"),
        ("AGENTS.md/file", "", [], "--no-project"),
        (".agents/skills/bad/SKILL.md", "No front matter", ["--each", "rows.jsonl"], "--no-project"),
    ],
)
def test_a_source_that_cannot_be_loaded_fails_the_run(cli, server, file, content, arguments, words):
    make_files(cli.folder, {file: content, "rows.jsonl": '"a"\n"b"\n'})
    done = cli.run("Go", *arguments)
    assert (done.returncode, done.stdout, server.requests) == (1, "", [])
    assert words in done.stderr.splitlines()[-1]


def test_a_plugin_that_loads_only_in_part_fails_the_run(cli, server):
    entries = "[agent_tools.tools]\ngood = shop:price\nbad = shop:missing\n"
    info = {"shop-1.dist-info/METADATA": "Name: shop\nVersion: 1\n", "shop-1.dist-info/entry_points.txt": entries}
    make_files(cli.folder, info | {"shop.py": "def price() -> int:\n    return 1\n"})
    done = cli.run("Go", "--tools", "shop")
    assert (done.returncode, server.requests) == (1, [])
    assert "shop.bad" in done.stderr.splitlines()[-1]


NOISY_AGENT = """
import subprocess, sys
from agent_core import Agent
print("imported")

def stock() -> int:
    print("looking")
    return subprocess.call([sys.executable, "-c", "print('from a child')"])

agent = Agent("openai-chat:m", tools=[stock])
"""


@pytest.mark.parametrize("arguments", [["Go", "--json"], ["--each", "rows.txt"]])
def test_what_the_users_code_prints_stays_out_of_the_output(cli, server, arguments):
    (cli.folder / "mine.py").write_text(NOISY_AGENT)
    (cli.folder / "rows.txt").write_text('"Go"\n')
    server.script(call("stock"), "None left")
    done = cli.run(*arguments, "--agent", "mine:agent")
    assert json.loads(done.stdout)["output"] == "None left"
    assert all(words in done.stderr for words in ("imported", "looking", "from a child"))
