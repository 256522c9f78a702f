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
    assert "good__double  Doubles.\\x1b[2J\n    number: integer, required\n" in done.stdout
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
    assert b"Traceback" not in process.communicate()[1]
