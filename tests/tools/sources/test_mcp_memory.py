"""A server that lives long reconnects often, and must not keep what has ended."""

import gc
import sys
import weakref

from agent_core.extend import run_sync
from agent_tools import MCPServer
from tests.support.waiting import until
from tests.tools.sources import mcp_mock


def test_ended_connections_are_freed_while_the_server_lives(tmp_path):
    env = {"MOCK_LOG": str(tmp_path / "log"), "MOCK_NAMES": "null"}
    server, ended = MCPServer.stdio("m", sys.executable, ["-S", mcp_mock.__file__], env=env, needs_approval=False), []
    for _ in range(3):
        with server:
            assert run_sync(server.list_tools())
            ended.append(weakref.ref(server._connections[-1]))

    def all_freed():
        gc.collect()
        return not any(connection() for connection in ended)

    until(all_freed)
    assert all_freed()
