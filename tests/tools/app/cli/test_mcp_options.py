import json

import pytest

from tests.support.replies import Reply, WireCall
from tests.support.server import Server
from tests.tools.app.cli.command import COMMAND
from tests.tools.sources.mcp.support import legacy, named


def configured(cli, **entry):
    (cli.folder / "mcp.json").write_text(json.dumps({"mcpServers": {"s": entry}}))
    return ["--mcp", "mcp.json", "--mcp-wait", "60"]


@pytest.mark.parametrize(
    ("options", "statuses"),
    [([], ["ok", "pending"]), (["--mcp-approval", "all"], ["pending"] * 2), (["--yes"], ["ok"] * 2)],
)
def test_tools_that_write_need_approval_by_default(cli, server, options, statuses):
    read, write = named("read", "write")
    server.script(Reply(calls=[WireCall("s__read"), WireCall("s__write")]), "Done")
    with Server(legacy([read | {"annotations": {"readOnlyHint": True}}, write])) as remote:
        done = cli.run(*configured(cli, url=remote.url), *options, "--json", "Go")
    assert [call["status"] for call in json.loads(done.stdout)["calls"]] == statuses


def test_one_command_offers_its_tools_to_another_whose_user_is_asked(cli, server):
    offer = configured(cli, command=COMMAND[0], args=[*COMMAND[1:], "mcp", "--tools-only", "--tools", "files"])
    server.script(Reply(calls=[WireCall("s__write_file", {"path": "a.txt", "content": "hello"})]), "Written")
    terminal = cli.terminal("run", *offer, "--mcp-approval", "none", "Go")
    terminal.expect("Allow this call of write_file")
    terminal.expect("Its result:")
    assert not (cli.folder / "a.txt").exists()
    terminal.sendline("yes")
    terminal.expect("Written")
    assert (cli.folder / "a.txt").read_text() == "hello"
