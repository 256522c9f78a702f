import asyncio
import gc
import json
import os
import re
import signal
import subprocess
import sys
import weakref
from contextlib import ExitStack
from pathlib import Path

import pytest

from agent_core import Agent, AgentError, ConfigurationError, Context
from agent_core.extend import run_sync
from agent_core.testing import ScriptedModel
from agent_tools import CallProgress, MCPServer, Toolbox, calls, set_group
from tests.support.replies import Reply, WireCall, sse
from tests.support.server import Raw
from tests.support.waiting import until
from tests.tools.sources import mcp_mock
from tests.tools.sources.mcp.support import text
from tests.tools.sources.support import ask, is_alive, offered, run, use

ROOT = Path(__file__).parents[3]
MOCK = [sys.executable, "-S", mcp_mock.__file__]


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def mock(log):
    with ExitStack() as stack:

        def make(*flags, name="m", argv=MOCK, names=None, **options):
            env = {"MOCK_LOG": str(log), "MOCK_NAMES": json.dumps(names), "TOKEN": "made-up-token"}
            options.setdefault("needs_approval", False)
            return stack.enter_context(MCPServer.stdio(name, argv[0], [*argv[1:], *flags], env=env, **options))

        yield make


@pytest.fixture
def remote(server):
    """The mock over HTTP. Adding to ``server.sessions`` makes it forget the earlier session."""
    mock, server.sessions, server.forgotten = mcp_mock.Mock(), ["first"], 404

    def answer(request):
        if request.headers.get("authorization") != "Bearer made-up-token":
            return Raw("", 401)
        if request.headers.get("mcp-session-id", server.sessions[-1]) != server.sessions[-1]:
            error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No valid session ID"}}
            return Raw(error, server.forgotten)
        replies = [reply for reply in mock.answer(request.body) if "id" in reply]
        headers = {"content-type": "text/event-stream", "mcp-session-id": server.sessions[-1]}
        return Raw(sse(replies), 200 if replies else 202, headers)

    server.default = answer
    with MCPServer.http(
        "m", f"{server.url}/mcp", headers={"Authorization": "Bearer made-up-token"}, needs_approval=False
    ) as group:
        yield group


def pid(group):
    return int(use(group, f"{group.name}__pid").result)


def test_it_connects_on_first_use_and_stays_connected_across_runs_and_loops(mock, log):
    group = mock()
    run([group], context=set_group(Context(), "m", False))
    assert not log.exists()
    agent = Agent(ScriptedModel(*[ask("m__pid"), "Done"] * 2), tools=[group])
    pids = {int(calls(asyncio.run(agent.arun("Go")).context)[0].result) for _ in range(2)}
    assert pids == {pid(group), pid(group)}
    assert log.read_text().count("tools/list") == 3  # One listing, of three pages.


@pytest.mark.parametrize(
    ("result", "value"),
    [
        ({"content": [text("a"), text("b")]}, "a\nb"),
        ({"content": [], "structuredContent": {"a": 1}}, {"a": 1}),
        ({"content": [text('{"a": 1}')], "structuredContent": {"a": 1}}, {"a": 1}),
        ({"content": [text("hi")], "structuredContent": {"result": "hi"}}, "hi"),
        ({"content": [text("1"), text("2")], "structuredContent": {"result": [1, 2]}}, [1, 2]),
        ({"content": [text("Found")], "structuredContent": {"a": 1}}, {"text": "Found", "data": {"a": 1}}),
        (
            {"content": [{"type": "resource", "resource": {"uri": "x://a", "text": "inside"}}]},
            "[Resource x://a]\ninside",
        ),
        (
            {"content": [{"type": "resource", "resource": {"uri": "x://a", "blob": "77u/Y2Fmw6k="}}]},
            "[Resource x://a]\ncafé",
        ),
        (
            {"content": [{"type": "resource_link", "uri": "x://a", "name": "a", "title": "T", "description": "Old"}]},
            "T (a): x://a\nOld",
        ),
        ({"content": [{"type": "resource_link", "uri": "x://a", "name": "A"}]}, "A: x://a"),
        (
            {"content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/ogg"}]},
            "[Content of the type audio/ogg, which cannot be shown.]",
        ),
    ],
)
def test_results_say_everything_once(remote, result, value):
    assert use(remote, "m__echo", result=result).result == value


def test_images_errors_and_large_results(remote):
    image = {"type": "image", "data": "AAAA" * 500_000, "mimeType": "image/png"}
    call = use(remote, "m__echo", result={"content": [text("Look"), image]})
    assert (call.result, call.media[0].data) == ("Look", image["data"])
    call = use(remote, "m__echo", result={"content": [text("No such row")], "isError": True})
    assert (call.status, call.result) == ("error", "No such row")
    call = use(remote, "m__echo", error={"code": -32602, "message": "Bad key made-up-token"}, needs_approval=False)
    assert (call.status, call.result) == ("error", "The MCP server 'm' failed: Bad key [hidden].")


def test_progress_arrives_and_cancelling_tells_the_server(mock, log):
    group = mock()
    events, seen = Agent(ScriptedModel(ask("m__hang")), tools=[group]).stream("Go"), []
    for event in events:
        if isinstance(event, CallProgress):
            seen.append(event.text)
            events.cancel()
    assert seen == ["1 of 4"]
    until(lambda: "notifications/cancelled" in log.read_text())


def test_a_timeout_tells_the_server_and_keeps_the_connection(mock, log):
    group = mock(timeout=1)
    before = pid(group)
    assert "timed out" in use(group, "m__hang").result
    until(lambda: "notifications/cancelled" in log.read_text())
    assert pid(group) == before


def test_closing_fails_a_call_that_is_under_way(mock):
    group = mock()
    for event in Agent(ScriptedModel(ask("m__hang"), "Done"), tools=[group]).stream("Go"):
        if isinstance(event, CallProgress):
            group.close()
    assert "outcome is unknown" in calls(event.result.context)[0].result


def test_dotted_or_over_long_tool_names_can_be_called(mock, server):
    names = ["shed.open", "shed_open", "3d/print", "x" * 69 + "a", "x" * 69 + "b"]

    def call_all(request):
        aliases = [tool["function"]["name"] for tool in request.body["tools"]]
        assert all(re.fullmatch(r"[\w-]{1,64}", alias) for alias in aliases)
        return Reply(calls=[WireCall(alias) for alias in aliases if alias != "read_result"])

    groups = [mock(names=names, name="My Server"), mock(names=names[:1], name="other")]
    result = Agent(server.script(call_all, "Done").model(), tools=groups).run("Go")
    assert [call.result for call in calls(result.context)] == [*names, names[0]]


def test_closing_raises_no_cancel_scope_error(mock):
    first, second = mock(name="p"), mock(name="q")

    async def main():
        await first.list_tools()
        await second.list_tools()
        pids = pid(first), pid(second)
        await asyncio.gather(first.aclose(), first.aclose())
        return pids

    closed, kept = asyncio.run(main())
    assert not is_alive(closed) and pid(second) == kept
    assert pid(first) != closed


@pytest.mark.skipif(os.name == "nt", reason="the launcher is written for sh")
@pytest.mark.parametrize("launcher_dies_first", [False, True])
def test_no_server_process_is_left_over(mock, tmp_path, launcher_dies_first):
    script = f'echo $$ > "{tmp_path}/launcher"; "$@"; true'
    group = mock("stubborn", argv=["sh", "-c", script, "sh", *MOCK])
    server = pid(group)
    if launcher_dies_first:
        os.kill(int((tmp_path / "launcher").read_text()), signal.SIGKILL)
    group.close()
    until(lambda: not is_alive(server))


def test_a_server_that_nothing_refers_to_is_stopped():
    server = pid(MCPServer.stdio("m", MOCK[0], MOCK[1:], needs_approval=False))
    until(lambda: gc.collect() >= 0 and not is_alive(server))


def test_ended_connections_are_freed_while_the_server_lives(mock):
    server, ended = mock(), []
    for _ in range(3):
        with server:
            assert run_sync(server.list_tools())
            ended.append(weakref.ref(server._connections[-1]))
    until(lambda: gc.collect() >= 0 and not any(connection() for connection in ended))


def test_a_program_that_never_closes_leaves_no_server():
    program = (
        "from agent_tools import MCPServer; from tests.tools.sources.support import use;"
        f"server = MCPServer.stdio('m', {MOCK[0]!r}, {[*MOCK[1:], 'stubborn']!r}, needs_approval=False);"
        "print(use(server, 'm__pid').result)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert not done.stderr
    until(lambda: not is_alive(done.stdout))


def test_a_dead_server_does_not_hang_the_call(mock, log):
    lost, again = calls(run([mock()], ask("m__tally"), ask("m__tally", n=2)).context)
    assert lost.status == "error" and "outcome is unknown" in lost.result
    assert again.result == "tally" and log.read_text().count("tally") == 2


def test_a_servers_standard_error_reaches_only_the_log(mock, caplog):
    group = mock(argv=["sh", "-c", 'echo "Another user was served" >&2; exec "$@"', "sh", *MOCK])
    lost = use(group, "m__tally")
    assert "was lost" in lost.result and "Another user" not in f"{lost.result} {group.status}"
    until(lambda: "Another user" in caplog.text)


def test_a_call_declared_safe_is_sent_again(mock):
    assert use(mock("tally"), "m__tally").result == "tally"


def test_a_server_that_dies_while_idle_is_started_again(mock):
    group = mock()
    os.kill(before := pid(group), signal.SIGKILL)
    until(lambda: group._connections[-1].is_spent)
    assert pid(group) != before


@pytest.mark.parametrize("status", [404, 400])
def test_a_forgotten_session_is_opened_again(remote, server, status):
    def forget(request):
        server.sessions.append("second")
        server.forgotten = status
        return [ask("m__pid")]

    assert calls(run([remote], forget).context)[0].result == str(os.getpid())
    assert server.requests[-1].headers["mcp-session-id"] == "second"


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_paginated_or_changed_tool_list_is_followed(mock, remote, transport):
    model = ScriptedModel(ask("m__unlock"), ask("m__sixth"), "Done")
    result = Agent(model, tools=[mock() if transport == "stdio" else remote]).run("Go")
    assert [len(offered(request)) for request in model.requests] == [5, 6, 6]
    assert calls(result.context)[1].result == "sixth"


def test_a_repeated_cursor_ends_the_listing(mock):
    assert len(asyncio.run(mock("circular").list_tools())) == 4


def test_one_servers_failure_does_not_stop_the_others(mock, caplog):
    crash = [sys.executable, "-S", "-c", "import os; raise SystemExit('bad token ' + os.environ['TOKEN'])"]
    groups = [
        mock(name="missing", argv=["no-such-program"]),
        mock(name="crashing", argv=crash),
        mock(name="silent", argv=[sys.executable, "-S", "-c", "import sys; sys.stdin.read()"], connect_timeout=0.5),
        mock(),
    ]
    good, bad = calls(run(groups, [ask("m__pid"), ask("crashing__pid")]).context)
    assert good.status == "ok" and "unavailable" in bad.result
    for clue in ["no-such-program", "bad token [hidden]", "no answer in 0.5 s"]:
        assert clue in caplog.text
    assert "no-such-program was not found" in groups[0].status.reason
    assert "made-up-token" not in caplog.text and "bad token" not in bad.result


def test_a_refused_header_is_explained(remote, server):
    with pytest.raises(AgentError, match="HTTP 401; check its headers"):
        asyncio.run(MCPServer.http("m", f"{server.url}/mcp").list_tools())


def test_only_and_approval_for_writes(mock):
    group = mock("pid", only=["pid", "unlock"], needs_approval="writes")
    result = run([group], [ask("m__pid"), ask("m__unlock"), ask("m__echo")])
    assert [call.status for call in calls(result.context)] == ["ok", "pending", "error"]


@pytest.mark.parametrize("trusted, second", [(False, "pending"), (True, "ok")])
def test_the_guard_believes_annotations_only_when_told_to(mock, trusted, second):
    toolbox = Toolbox([mock("pid", trust_annotations=trusted)], guard=True)
    result = run(toolbox, ask("m__pid"), [ask("m__pid"), ask("m__unlock")])
    assert [call.status for call in calls(result.context)] == ["ok", second, "pending"]


def test_bad_options_are_refused_without_quoting_secrets():
    for make in [
        lambda: MCPServer.http("m", "made-up-token"),
        lambda: MCPServer.http("m", "http://127.0.0.1", headers={"A": "made-up-token\nb"}),
        lambda: MCPServer.stdio("m", "npx", "-y made-up-token"),
        lambda: MCPServer.stdio("m", "npx", needs_approval="write"),
    ]:
        with pytest.raises(ConfigurationError) as raised:
            make()
        assert "made-up-token" not in str(raised.value)
