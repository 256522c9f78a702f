"""The commands that list and serve."""

import json
import re
import sys

import httpx

MCP_SERVER = """
from mcp.server import MCPServer
server = MCPServer("s")
@server.tool(description="Doubles.\\x1b[2J")
def double(number: int) -> int:
    return 2 * number
server.run()
"""


def test_tools_lists_the_built_in_groups_with_their_schemas_and_needs_no_model(cli):
    done = cli("tools", "--json", env={"OPENAI_API_KEY": ""})
    groups = {group["name"]: group for group in json.loads(done.stdout)}
    assert (done.returncode, done.stderr) == (0, "")
    assert [groups[name]["source"] for name in ("files", "web", "terminal")] == ["built-in"] * 3
    (command,) = groups["terminal"]["tools"]
    assert (command["needs_approval"], command["parameters"]["required"]) == (True, ["command"])


def test_tools_lists_a_working_mcp_server_beside_one_that_fails(cli):
    servers = {"good": {"command": sys.executable, "args": ["-c", MCP_SERVER]}, "bad": {"command": "./not-there"}}
    (cli.folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    done = cli("tools", "--tools", "none", "--mcp", "mcp.json")
    assert "good (MCP server)" in done.stdout
    assert "good__double (asks first)  Doubles.\\x1b[2J\n    number: integer, required\n" in done.stdout
    assert done.returncode == 1
    assert re.fullmatch(r"Error: The tools of 'bad' .*not-there.*\n", done.stderr)


def test_serve_prints_its_address_and_shares_conversations_with_chat(cli, server):
    server.script("Hello.")
    assert cli("chat", *cli.model, stdin=b"From the terminal\n").returncode == 0
    process = cli.start("serve", *cli.model, "--port", "0")
    address, token = re.fullmatch(rb"(http://127\.0\.0\.1:\d+)/\?token=(\S+)\s+", process.stdout.readline()).groups()
    with httpx.Client(base_url=address.decode(), timeout=60, trust_env=False) as client:
        assert client.get("/api/conversations").status_code == 401
        listed = client.get("/api/conversations", headers={"authorization": b"Bearer " + token})
    assert "From the terminal" in listed.text
    process.terminate()
    assert (process.communicate()[1].splitlines(), process.returncode) == ([b"Model: openai-chat:m (--model)"], 0)


def test_a_worker_names_its_workflow_and_that_ones_queue(cli):
    (cli.folder / "jobs.py").write_text(
        "from agent_tools import workflow\n@workflow\nasync def intake(text: str): ...\n"
    )
    process = cli.start("worker", "--agent", "jobs:intake", "--db", "jobs.db")
    said = [process.stderr.readline().decode().strip() for _ in range(2)]
    process.terminate()
    process.communicate()
    assert said[0].startswith("Workflow: intake")
    assert said[1] == "Working on the task queue agent-core:intake."


def test_plugins_are_listed_and_chosen_by_tool_or_by_category(cli, server):
    info = cli.folder / "sums-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: sums\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[agent_tools.tools]\nbasic = sums:basic\nextra = sums:extra\n")
    (cli.folder / "sums.py").write_text(
        "from agent_tools import ToolGroup, tool\n"
        "basic = ToolGroup('b', [tool(lambda: 1, name=n) for n in ('one', 'two', 'three')], enabled=False)\n"
        "extra = ToolGroup('e', [tool(lambda: 4, name='four')], category='Maths')\n"
    )
    env = {"PYTHONPATH": str(cli.folder)}
    assert "sums.basic (plugin sums 1.0)" in cli("tools", env=env).stdout
    server.script("OK")
    cli.run("Hi", "--tools", "one,two,maths", env=env)
    assert [tool["function"]["name"] for tool in server.bodies[0]["tools"]] == [
        "sums__one",
        "sums__two",
        "sums__four",
        "read_result",
    ]
