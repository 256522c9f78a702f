"""Real MCP servers, driven through the loop. Needs git, `npm install` here, and pip's mcp-server-git and -time."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import CallProgress, MCPServer, calls
from tests.support.replies import Reply, WireCall, call
from tests.support.server import FORMATS
from tests.support.waiting import until
from tests.tools.app.cli.command import Command
from tests.tools.sources.support import ask, run, use

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
BIN = HERE / "node_modules" / ".bin"
NODE = ["node", "--require", str(HERE / "loopback_only.cjs")]
SDK_SERVER = [sys.executable, str(HERE / "mcp_sdk_server.py")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def listening(argv, port):
    def accepts():
        assert process.poll() is None, "the server has exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(argv, env={"PATH": os.environ["PATH"], "PORT": str(port)}) as process:
        try:
            until(accepts)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(scope="module", params=["stdio", "streamableHttp", "sse"])
def everything(request):
    argv = [*NODE, str(BIN / "mcp-server-everything"), request.param]
    if request.param == "stdio":
        with MCPServer.stdio("all", argv[0], argv[1:], wait=60, needs_approval=False) as server:
            yield server
    else:
        path = "/sse" if request.param == "sse" else "/mcp"
        with listening(argv, free_port()) as url, MCPServer.http("all", url + path, needs_approval=False) as server:
            yield server


@pytest.fixture
def repository(tmp_path):
    (tmp_path / "retry.py").write_text("LIMIT = 5\n")
    git = ["git", "-C", tmp_path, "-c", "user.name=Ada", "-c", "user.email=ada@example.test"]
    for command in [["init", "-q"], ["add", "."], ["commit", "-qm", "Allow five tries, as the gateway drops two"]]:
        subprocess.run([*git, *command], check=True)
    return tmp_path


def test_everything_gives_text_data_images_and_errors(everything):
    replies = [
        ask("all__get-sum", a=2, b=3),
        ask("all__get-structured-content", location="Chicago"),
        ask("all__get-tiny-image"),
        ask("all__get-resource-links", count=2),
        ask("all__get-resource-reference", resourceId=-1),
    ]
    total, weather, image, links, failed = calls(run([everything], replies).context)
    assert total.result == "The sum of 2 and 3 is 5."
    assert weather.result.keys() == {"temperature", "conditions", "humidity"}
    assert image.media[0].data.startswith("iVBOR")
    assert links.result.count("demo://") == 2
    assert failed.status == "error" and "resourceId" in failed.result


def test_everything_reports_progress_and_survives_a_cancel(everything):
    model = ScriptedModel(ask("all__trigger-long-running-operation", duration=100, steps=1000))
    events, seen = Agent(model, tools=[everything]).stream("Go"), []
    for event in events:
        if isinstance(event, CallProgress):
            seen.append(event.text)
            events.cancel()
    assert seen[0] == "1 of 1000" and event.result.status == "cancelled"
    assert use(everything, "all__echo", message="still here").result == "Echo: still here"


@pytest.mark.parametrize("format", FORMATS)
def test_everything_through_each_wire_format(everything, server, format):
    Agent(server.script(call("all__get-tiny-image"), "Done").model(format), tools=[everything]).run("Go")
    assert b"all__get-sum" in server.requests[0].raw and b"iVBOR" in server.requests[1].raw


def test_everything_over_http_is_found_again_after_a_restart():
    argv, port = [*NODE, str(BIN / "mcp-server-everything"), "streamableHttp"], free_port()
    with MCPServer.http("all", f"http://127.0.0.1:{port}/mcp") as server:
        for message in ["before", "after"]:
            with listening(argv, port):
                assert use(server, "all__echo", message=message).result == f"Echo: {message}"


def test_git_time_and_filesystem_from_one_config_file(repository):
    servers = {
        "git": {"command": sys.executable, "args": ["-m", "mcp_server_git", "--repository", "${workspaceFolder}"]},
        "time": {"command": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone", "UTC"]},
        "fs": {"command": str(BIN / "mcp-server-filesystem"), "args": ["${workspaceFolder}"]},
    }
    (repository / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    git, time, fs = MCPServer.from_config(repository / "mcp.json", needs_approval=False)
    first = [
        ask("git__git_log", repo_path=str(repository)),
        ask("time__convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo"),
        ask("time__get_current_time", timezone="Nowhere/Else"),
        ask("fs__write_file", path=str(repository / "new.txt"), content="café"),
    ]
    second = [
        ask("fs__read_text_file", path=str(repository / "new.txt")),
        ask("git__git_status", repo_path=str(repository)),
    ]
    with git, time, fs:
        log, tokyo, nowhere, _, read, status = calls(run([git, time, fs], first, second).context)
    assert "Allow five tries" in log.result and "T21:00:00+09:00" in str(tokyo.result)
    assert nowhere.status == "error" and read.result == "café" and "new.txt" in status.result


def check_new_tool_appears(server):
    model = ScriptedModel(ask("sdk__unlock"), ask("sdk__hidden"), "Done")
    with server:
        *events, finished = Agent(model, tools=[server]).stream("Go")
    assert [len(request.extra_body["tools"]) for request in model.requests] == [1, 2, 2]
    assert [call.result for call in calls(finished.result.context)] == [[1, 2], "found"]
    assert [event.text for event in events if isinstance(event, CallProgress)] == ["half"]


def test_the_newest_protocol_over_stdio():
    check_new_tool_appears(MCPServer.stdio("sdk", SDK_SERVER[0], SDK_SERVER[1:], wait=60, needs_approval=False))


def test_the_newest_protocol_over_http():
    with listening([*SDK_SERVER, str(port := free_port())], port) as url:
        check_new_tool_appears(MCPServer.http("sdk", f"{url}/mcp", wait=60, needs_approval=False))


def test_everything_has_resources_prompts_and_questions():
    argv, asked = [*NODE, str(BIN / "mcp-server-everything")], []

    def answer(question):
        asked.append(question)
        return {"name": "Ada"}

    with MCPServer.stdio("all", argv[0], argv[1:], resources=True, on_question=answer, needs_approval=False) as server:
        document = next(item for item in asyncio.run(server.list_resources()) if item["name"].endswith(".md"))
        assert use(server, "all__read_resource", uri=document["uri"]).result.startswith("#")
        (message,) = asyncio.run(server.get_prompt("args-prompt", {"city": "Oslo"}))
        assert "Oslo" in message.text
        assert "Ada" in use(server, "all__trigger-elicitation-request").result
    assert "name" in asked[0]["schema"]["properties"]


def test_an_older_servers_question_is_asked_at_the_terminal(tmp_path, server):
    entry = {"command": "node", "args": [*NODE[1:], str(BIN / "mcp-server-everything")]}
    server.script(call("all__trigger-elicitation-request"), "Thank you")
    with Command(tmp_path, server) as cli:
        (cli.folder / "mcp.json").write_text(json.dumps({"mcpServers": {"all": entry}}))
        terminal = cli.terminal("run", "--mcp", "mcp.json", "--mcp-approval", "none", "Go")
        terminal.expect("Its result:")
        terminal.sendline('{"name": "Ada Byron"}')
        terminal.expect("Thank you")
    assert b"Ada Byron" in server.requests[1].raw


def test_the_research_example_checks_its_quotes(repository, server):
    reads = [
        WireCall("git__git_log", {"repo_path": str(repository)}),
        WireCall("fs__read_text_file", {"path": str(repository / "retry.py")}),
    ]
    findings = [{"claim": "c", "source": "s", "quote": q} for q in ["the gateway drops two", "LIMIT = 5", "LIMIT = 9"]]
    server.script(Reply(calls=reads), json.dumps({"answer": "For the gateway.", "findings": findings}))
    example = [sys.executable, ROOT / "examples" / "research_agent.py", repository, "Why five?"]
    printed = subprocess.check_output(
        [*example, "--model", "llamacpp:m", "--base-url", server.url],
        env={**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"},
        text=True,
    )
    assert printed.startswith("For the gateway.")
    assert re.findall(r"\((checked|NOT FOUND)", printed) == ["checked", "checked", "NOT FOUND"]
