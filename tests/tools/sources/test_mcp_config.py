import json
import shlex
import sys

import pytest

from agent_core import ConfigurationError
from agent_tools import MCPServer
from agent_tools.sources.mcp.config import _words_of, read_config
from agent_tools.sources.mcp.transports import Command, Remote
from tests.tools.sources import mcp_mock
from tests.tools.sources.support import use

SERVER = '{"command": "npx", "args": ["-y", "a//b"], "env": {"PORT": "80"}}'
CLEAN = f'{{\n"mcpServers": {{\n"a": {SERVER}\n}}\n}}\n'


@pytest.fixture
def file(tmp_path):
    (tmp_path / ".vscode").mkdir()
    return tmp_path / ".vscode" / "mcp.json"


def read(file, inputs=None, **servers):
    file.write_text(json.dumps({"servers": servers}))
    return read_config(file, inputs or {})


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("\n", " // note\n").replace('"80"}', "80, /* more */},"),
        CLEAN.replace("mcpServers", "MCP_Servers").replace("command", "Command"),
        f'{{"inputs": [], "servers": {{"a": {{"type": "stdio", "cwd": null, {SERVER[1:]}}}}}',
        f'{{"editor.tabSize": 2, "mcp": {{"servers": {{"a": {SERVER}}}}}}}',
        '{"mcpServers": {"a": {"command": "npx -y a//b", "env": {"PORT": 80}}}}',
    ],
)
def test_every_form_gives_the_same_server(file, text):
    file.write_bytes(text.encode())
    [entry] = read_config(file, {})
    assert (entry.name, entry.target) == ("a", Command("npx", ["-y", "a//b"], {"PORT": "80"}, None))


def test_references_are_filled_in_once(file, tmp_path, monkeypatch):
    monkeypatch.setenv("ONE", "${TWO}")
    monkeypatch.setenv("MY_KEY", "from-env")
    (tmp_path / ".env").write_bytes('\ufeffA="x y" # note\r\nB=file\r\n'.encode())
    args = ["${ONE}", "${env:ONE}", "${UNSET:-d}", "${workspaceFolder}", "${input:id}", "${input:my-key}", "${B}", "$5"]
    [entry] = read(file, {"id": "given"}, a={"command": "x", "args": args, "env": {"B": True}, "envFile": ".env"})
    assert entry.target.args == ["${TWO}", "${TWO}", "d", str(tmp_path), "given", "from-env", "${B}", "$5"]
    assert entry.target.env == {"A": "x y", "B": "true"}


def test_remote_servers(file, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    url = "http://127.0.0.1/mcp"
    first = {"type": "streamable-http", "url": url, "headers": {"A": "Bearer ${env:KEY}"}}
    entries = read(file, a=first, b={"serverUrl": url}, c={"type": "SSE", "url": url})
    assert [e.target for e in entries] == [Remote(url, {"A": "Bearer k"}), Remote(url, {}), Remote(url, {}, sse=True)]


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        ({}, '"command" or a "url"'),
        ({"command": "x", "args": "-y"}, "must be a list"),
        ({"command": "x", "env": {"A": "${env:NEVER_SET}"}}, "NEVER_SET"),
        ({"command": "x", "envFile": "none.env"}, "none.env"),
        ({"type": "ws", "url": "ws://127.0.0.1"}, "type 'ws'"),
    ],
)
def test_a_bad_entry_leaves_the_others_working(file, caplog, bad, problem):
    good = {"command": shlex.join([sys.executable, mcp_mock.__file__])}
    read(file, bad=bad, good=good, off={**good, "disabled": True})
    broken, working, off = MCPServer.from_config(file, needs_approval=False)
    assert problem in broken.unavailable and problem in caplog.text and not off.enabled
    with working:
        assert use([broken, working, off], "good__unlock").result == "unlock"


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "No such file"),
        (b'{"mcpServers":\n{"a" 1}}', "line 2"),
        (b'{"mcpServers": {"a": {}, "a": {}}}', "given twice"),
        (rb'{"servers": {"a": {"command": "C:\Data"}}}', "escape"),
        (b'{"other": {}}', "mcpServers"),
        (b'{"servers": []}', "mcpServers"),
        (b"\0\1\2", "neither text"),
        (b"[" * 500_000, "nested"),
        (b" " * 20_000_000, "larger"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_the_cause(file, content, problem):
    if content:
        file.write_bytes(content)
    with pytest.raises(ConfigurationError, match=problem):
        MCPServer.from_config(file)


CODEX = """
model = "any"
[mcp_servers.notes]
command = "notes"
env_vars = ["NOTES_KEY", "NOT_SET"]
disabled_tools = ["delete_note"]
startup_timeout_sec = 20
[mcp_servers.wiki]
url = "https://wiki.example/mcp"
bearer_token_env_var = "NOTES_KEY"
http_headers = { Region = "eu" }
env_http_headers = { Key = "NOTES_KEY", Other = "NOT_SET" }
[mcp_servers.odd]
command = "odd"
tool_timeout_sec = "long"
"""


def test_a_codex_file_is_read(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES_KEY", "k")
    file = tmp_path / "config.TOML"
    file.write_text(CODEX, encoding="utf-8-sig", newline="\r\n")
    notes, wiki, odd = read_config(file, {})
    assert notes.target.env == {"NOTES_KEY": "k"} and notes.timeouts == {"connect_timeout": 20}
    assert not notes.selection.admits("notes", "delete_note")
    assert wiki.target.headers == {"Region": "eu", "Key": "k", "Authorization": "Bearer k"}
    assert "positive numbers" in odd.problem
    assert [server.name for server in MCPServer.from_config(file, connect_timeout=5)] == ["notes", "wiki", "odd"]


def test_gemini_clis_variables_and_lists_of_servers_hold(file, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    server = {"command": "x", "env": {"A": "$KEY", "B": "Bearer $KEY", "C": "pa$KEY", "D": "$NOT_SET"}}
    lists = {"allowed": ["a", "b"], "excluded": ["b"]}
    file.write_text(json.dumps({"mcp": lists, "mcpServers": dict.fromkeys("abc", server)}))
    entries = read_config(file, {})
    assert [entry.enabled for entry in entries] == [True, False, False]
    assert entries[0].target.env == {"A": "k", "B": "Bearer k", "C": "pa$KEY", "D": "$NOT_SET"}


def test_a_command_line_loses_its_quotes_and_keeps_its_backslashes_on_windows():
    line = r'''"C:\Program Files\node.exe" C:\Ann's\server.js --root="D:\My #1"'''
    words = [r"C:\Program Files\node.exe", r"C:\Ann's\server.js", r"--root=D:\My #1"]
    assert _words_of(line, on_windows=True) == words


def test_gemini_cli_has_its_project_above_its_folder_and_bare_variables_anywhere(tmp_path, monkeypatch):
    monkeypatch.setenv("ZONE", "eu")
    (tmp_path / ".gemini").mkdir()
    [entry] = read(tmp_path / ".gemini" / "settings.json", a={"command": "x", "args": ["$ZONE"], "cwd": "./server"})
    assert (entry.target.args, entry.target.cwd) == (["eu"], str(tmp_path / "server"))
    [entry] = read(tmp_path / "mcp.json", a={"command": "sh", "args": ["-c", "ZONE=us; serve $ZONE"]})
    assert entry.target.args[1] == "ZONE=us; serve $ZONE"


def test_an_inputs_default_counts_last(file, monkeypatch):
    monkeypatch.setenv("SECOND", "from-env")
    names = ["first", "second", "third"]
    server = {"command": "x", "args": [f"${{input:{name}}}" for name in names]}
    file.write_text(json.dumps({"inputs": [{"id": name, "default": "d"} for name in names], "servers": {"a": server}}))
    assert read_config(file, {"first": "given"})[0].target.args == ["given", "from-env", "d"]
