"""The official clients use `agent-core mcp`. Needs `npm install` here."""

import asyncio
import json
import signal
import subprocess
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.oauth import BearerAuth

from tests.tools.app.cli.command import COMMAND

HERE = Path(__file__).parent
SERVE = [*COMMAND, "mcp", "--agent", f"{HERE / 'mcp_shop.py'}:agent"]
ASKED = ['Allow this call of refund?\n{\n  "order": 7\n}']


@pytest.fixture(scope="module")
def address():
    """The URL and the token, as the command prints them."""
    with subprocess.Popen([*SERVE, "--port", "0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            token, url = (next(line for line in process.stderr if word in line) for word in ("Bearer", "Serving"))
            assert "http://127.0.0.1:" in url
            yield url.split()[-1], token.split()[-1]
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
        finally:
            process.kill()


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("major", ["1", "2"])
def test_the_typescript_clients(major, transport, address):
    target = address if transport == "http" else SERVE
    seen = json.loads(subprocess.check_output(["node", HERE / "mcp_client.mjs", major, *target], timeout=120))
    assert (seen["tools"], seen["text"], seen["asked"]) == (["shop"], "Refunded 7", ASKED)
    assert "Calling refund" in seen["progress"]
    assert major == "1" or seen["protocol"] == "2026-07-28"


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_python_client(mode, transport, address):
    asked, progress = [], []
    target, auth = address[0], BearerAuth(address[1])
    if transport == "stdio":
        target, auth = StdioServerParameters(command=SERVE[0], args=SERVE[1:]), None

    async def accept(context, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept")

    async def note(done, total, message):
        progress.append(message)

    async def main():
        async with Client(target, mode=mode, auth=auth, elicitation_callback=accept) as client:
            return await client.call_tool("shop", {"task": "Refund order 7"}, progress_callback=note)

    assert (asyncio.run(main()).content[0].text, asked) == ("Refunded 7", ASKED)
    assert progress == ["Calling refund", "asking the bank"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_server_while_its_input_is_open(number):
    with subprocess.Popen(SERVE, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            process.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
            assert json.loads(process.stdout.readline())["id"] == 1
            process.send_signal(number)
            assert process.wait(60) == 128 + number
        finally:
            process.kill()
