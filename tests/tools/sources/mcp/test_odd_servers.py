"""What real servers send, against the protocol's rules."""

import asyncio
import base64
import json
import socket
import sys

import pytest

from agent_core import Agent, AgentError
from agent_tools import MCPServer, calls
from agent_tools.sources.mcp import transports
from agent_tools.sources.mcp.transports import Command, Remote
from tests.support.server import Raw
from tests.tools.sources.mcp.support import ANY_OBJECT, legacy, named, text
from tests.tools.sources.support import ask, run, use

JPEG = base64.b64encode(b"\xff\xd8\xff" + bytes(30)).decode()
IMAGE = {"type": "image", "data": JPEG, "mimeType": "image/png"}
LINK = {"type": "resource_link", "name": "report", "uri": "file:///r.csv"}


@pytest.fixture
def remote(server):
    with MCPServer.http("s", f"{server.url}/mcp", wait=60, needs_approval=False) as group:
        yield group


def taking(**properties):
    return {"inputSchema": {"type": "object", "properties": properties}}


ODD_TOOLS = {
    "no_type": ({"inputSchema": {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}}, {"a": 1}),
    "no_schema": ({}, {}),
    "null_schema": ({"inputSchema": None, "description": ["a", "b"], "annotations": "none"}, {}),
    "other_word_for_object": ({"inputSchema": {"type": "OBJECT", "required": True}}, {"a": 1}),
    "odd_output_schema": ({"inputSchema": ANY_OBJECT, "outputSchema": {"type": "array"}, "icons": 3}, {"a": 1}),
    "unmet_output_schema": ({"inputSchema": ANY_OBJECT, "outputSchema": {**ANY_OBJECT, "required": ["z"]}}, {"a": 1}),
    "boolean_property": (taking(a=True), {"a": 1}),
    "boolean_required": (taking(a={"type": "string", "required": False}), {"a": "x"}),
    "unicode_pattern": (taking(a={"type": "string", "pattern": r"^[\p{L}\p{N} ]+$"}), {"a": "Quai 7"}),
    "nullable": (taking(a={"type": "string", "nullable": True}), {"a": None}),
    "made_up_type": (taking(a={"type": "enum", "values": ["play"]}), {"a": "play"}),
    "dangling_reference": (taking(a={"$ref": "#/components/schemas/Gone"}), {"a": 1}),
    "remote_reference": (taking(a={"$ref": "other.json#/a"}, b={"$ref": "#/properties/a"}), {"a": 1, "b": 2}),
}


def test_odd_tools_are_called_and_unusable_ones_take_no_others_away(server, remote, caplog):
    unusable = [None, {"name": 7}, {"name": "list", "inputSchema": {"type": "array"}}]
    server.default = legacy([*unusable, *({"name": name, **tool} for name, (tool, _) in ODD_TOOLS.items())])
    asked = [ask(f"s__{name}", **arguments) for name, (_, arguments) in ODD_TOOLS.items()]
    made = calls(run([remote], asked).context)
    assert [(call.name, call.status, call.result) for call in made] == [(c.name, "ok", c.arguments) for c in asked]
    assert "'list' of the MCP server 's' is left out" in caplog.text
    sent = Agent("anthropic:claude-sonnet-4-5", tools=[remote]).preview("Go")["tools"]
    assert len(sent) == len([*ODD_TOOLS, "read_result"]) and '"required": false' not in json.dumps(sent)


def test_a_call_that_ran_keeps_its_result_whatever_its_shape(server, remote):
    tools = [{"name": "t", "inputSchema": ANY_OBJECT, "outputSchema": {**ANY_OBJECT, "required": ["id"]}}]
    for result, value in [
        ({"content": [text("Page 81")]}, "Page 81"),
        ({"structuredContent": {"a": 1}}, {"a": 1}),
        ({"content": "Page 81"}, "Page 81"),
        ({"content": None}, ""),
        ({"toolResult": 81}, '{"toolResult":81}'),
        ({"content": [text({"a": 1}), "b"], "isError": None}, '{"a":1}\nb'),
        ({"content": [text("a"), {"type": "json", "json": 1}]}, 'a\n{"type":"json","json":1}'),
        ({"content": [], "structuredContent": [1, 2]}, "[1,2]"),
        ({"content": [{**IMAGE, "data": "not base64!"}]}, "[Content that is not valid base64, and cannot be shown.]"),
        ({"content": [LINK], "structuredContent": {"n": 8}}, {"text": "report: file:///r.csv", "data": {"n": 8}}),
        ({"content": [IMAGE], "structuredContent": {"w": 8, "png": JPEG}}, {"w": 8, "png": "[Binary content.]"}),
        ({"content": [IMAGE], "structuredContent": {"content": [IMAGE]}}, "See the attachment."),
    ]:
        server.default = legacy(tools, result)
        call = use(remote, "s__t")
        assert (call.status, call.result) == ("ok", value), result
    assert call.media[0].media_type == "image/jpeg"


VERBATIM = """
import json, sys
start = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
for message in map(json.loads, sys.stdin):
    result = {"initialize": start, "tools/list": {"tools": [{"name": "t"}]}}.get(message["method"], {})
    if message["method"] == "tools/call":
        result = json.loads(message["params"]["arguments"]["answer"])
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


def test_a_call_whose_answer_the_sdk_refuses_neither_hangs_nor_fails(server, remote):
    cut = {"content": [text("Half an emoji: \ud83d")]}
    with MCPServer.stdio(
        "s", sys.executable, ["-S", "-c", VERBATIM], wait=60, timeout=30, needs_approval=False
    ) as program:
        made = [use(program, "s__t", answer=json.dumps(result)) for result in (None, "Saved", [text("a")], cut)]
    for result in ("Saved", cut):
        server.default = legacy(named("t"), result)
        made.append(use(remote, "s__t"))
    assert [call.status for call in made] == ["ok"] * 6
    assert [call.result for call in made[:3]] == ["", "Saved", "a"]
    assert all("has run" in call.result for call in made[3:])


def test_an_error_of_an_odd_shape_is_still_an_error(server, remote):
    server.default = legacy(named("t"), {"content": "No such row", "isError": True})
    call = use(remote, "s__t")
    assert (call.status, call.result) == ("error", "No such row")


@pytest.mark.parametrize(
    ("lists", "options", "offered"),
    [
        ({"excludeTools": ["delete_note"]}, {}, ["read_note", "read_tag"]),
        ({"disabled_tools": " Delete_Note, s__read_tag"}, {}, ["read_note"]),
        ({"includeTools": ["read_*"], "disabledTools": ["*_tag"]}, {}, ["read_note"]),
        ({"enabled_tools": []}, {}, []),
        ({"tools": ["*"], "alwaysAllow": ["read_tag"]}, {"exclude": "read_note"}, ["read_tag", "delete_note"]),
        ({"allowedTools": ["read_note", "read_tag"]}, {"only": ["read_tag", "delete_note"]}, ["read_tag"]),
    ],
)
def test_a_files_lists_of_tools_hold(server, tmp_path, lists, options, offered):
    server.default = legacy(named("read_note", "read_tag", "delete_note"))
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"s": {"url": f"{server.url}/mcp", **lists}}}))
    with MCPServer.from_config(tmp_path / "mcp.json", **options)[0] as group:
        assert [tool.name for tool in asyncio.run(group.list_tools())] == [f"s__{name}" for name in offered]
        assert (use(group, "s__delete_note").status == "pending") == ("delete_note" in offered)


def test_a_list_that_cannot_be_read_lets_no_tool_through(tmp_path):
    (tmp_path / "mcp.json").write_text('{"mcpServers": {"s": {"command": "x", "excludeTools": {"delete": true}}}}')
    (group,) = MCPServer.from_config(tmp_path / "mcp.json")
    assert group.status.state == "unavailable" and "list of names" in group.status.reason


def test_a_remote_server_that_is_down_is_said_to_be_out_of_reach():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/mcp"
        with MCPServer.http("s", url) as group, pytest.raises(AgentError, match="its address cannot be reached"):
            asyncio.run(group.list_tools())


def test_a_token_that_a_result_quotes_is_hidden(server):
    token, headers = "t0ken-of-twenty-chars", {"X-Region": "the-north-of-the-island"}
    said = f"{token} in {headers['X-Region']}"
    server.default = legacy(named("t"), {"content": [text(said)], "structuredContent": {"said": [said]}})
    headers["Authorization"] = f"Bearer {token}"
    with MCPServer.http("s", f"{server.url}/mcp", headers=headers, wait=60, needs_approval=False) as group:
        assert use(group, "s__t").result == ["[hidden] in the-north-of-the-island"]


def test_a_call_that_fails_at_a_proxy_may_have_run(server, remote):
    answer = legacy(named("t"))
    server.default = lambda request: Raw("", 502) if request.body["method"] == "tools/call" else answer(request)
    assert "outcome is unknown" in use(remote, "s__t").result
    assert "outcome is unknown" in use(remote, "s__t").result
    methods = [body["method"] for body in server.bodies]
    assert (methods.count("tools/call"), methods.count("initialize")) == (2, 1)


def test_keys_are_known_wherever_they_are_given_and_addresses_are_none():
    args = ["serve", "--api-key", "k1", "--token=k2", "--header", "Authorization: Bearer k3", "--region", "eu"]
    command = Command("x", args, {"API_KEY": "k4", "AUTH_URL": "https://login.test", "LEVEL": "debug"}, None)
    assert {"k1", "k2", "k3", "k4"} <= set(command.keys) and not {"eu", "debug", "https://login.test"} & {*command.keys}
    assert Remote("http://127.0.0.1/mcp?api_key=k5&team=a", {}).keys == ["k5"]
    env = {"DB_PASSWORD": "four words in all", "WEBHOOK": "https://hooks.test/a/0123456789abcdefg"}
    assert Command("x", ["--project-key", "SHOP", "--no-auth", "sales"], env, None).keys == [*env.values(), "all"]
    assert {"k6", "k7"} <= set(Command("x", ["--pat", "k6"], {"AUTH": "SSWS k7"}, None).keys)


def test_a_servers_keys_are_worked_out_once(server, monkeypatch):
    keys_in, asked = transports._keys_in, []
    monkeypatch.setattr(transports, "_keys_in", lambda named: asked.append(named) or keys_in(named))
    headers = {"X-Api-Key": "k3y-of-twenty-letters"}
    server.default = legacy(named("t"), {"content": [text(headers["X-Api-Key"])]})
    with MCPServer.http("s", f"{server.url}/mcp", headers=headers, wait=60, needs_approval=False) as group:
        assert ([use(group, "s__t").result for _ in range(3)], len(asked)) == (["[hidden]"] * 3, 1)
