"""Reading the files in which Claude Desktop, Cursor, VS Code, Gemini CLI and Codex keep their servers.

An entry that is wrong gets a problem in place of a target, and leaves the others usable. No error quotes a value,
since any may be a key.
"""

from __future__ import annotations

import io
import json
import os
import re
import shlex
import shutil
import tomllib
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

from agent_core import ConfigurationError
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import json_text

from ..documents.decoding import decode, plain_newlines
from .auth import configured_auth
from .tools import Selection
from .transports import Command, Remote, Target

_MAX_BYTES = 16 * 2**20
_REFERENCE = re.compile(r"\$\{(?:(env|input):(?!-))?([^{}:]+)(?::-([^{}]*))?\}", re.IGNORECASE)
# Gemini CLI's form. A dollar sign elsewhere in a value may be part of a password.
_BARE_REFERENCE = re.compile(r"(?<!\S)\$([A-Z_][A-Z0-9_]*)(?![^\s/:])")
# JSON with comments, as VS Code reads it. A JSON5 parser would silently drop the backslash of "C:\Data".
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")
_CLIENT_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex")
_TYPES = ("", "stdio", "http", "streamablehttp", "sse")
# Each client has its own words for these lists.
_ALLOWED = ("includetools", "includedtools", "allowtools", "allowedtools", "enabledtools", "only", "tools")
_EXCLUDED = ("excludetools", "excludedtools", "disabledtools", "disallowedtools", "blockedtools", "exclude")
_OAUTH_FIELDS = ("clientid", "clientsecret", "issuer", "granttype", "redirecturi")
_TIMEOUTS = {"startuptimeoutsec": "connect_timeout", "tooltimeoutsec": "timeout"}


@frozen
class Entry:
    """It has either a target or a problem."""

    name: str
    enabled: bool
    target: Target | None = None
    problem: str | None = None
    selection: Selection = field(factory=Selection)
    timeouts: dict[str, float] = field(factory=dict)


def read_config(path: str | os.PathLike[str], inputs: Mapping[str, str]) -> list[Entry]:
    file = Path(path).expanduser().absolute()
    top = _fields(_load(file))
    settings = _fields(top.get("mcp"))
    places = (top.get("mcpservers"), top.get("servers"), top.get("mcp.servers"), settings.get("servers"))
    sections = [section for section in places if section is not None]
    if not sections or not all(isinstance(section, dict) for section in sections):
        raise ConfigurationError(f'{file} needs an object named "mcpServers" or "servers", with a key for each server.')
    workspace = file.parent.parent if file.parent.name in _CLIENT_FOLDERS else file.parent
    inputs = _default_inputs(top.get("inputs", settings.get("inputs"))) | dict(inputs)
    entries = []
    for name, raw in (item for section in sections for item in section.items()):
        fields = _fields(raw)
        enabled = str(fields.get("disabled")).lower() != "true" and str(fields.get("enabled")).lower() != "false"
        enabled = enabled and _is_listed(name, settings)
        try:
            reader = _EntryReader(fields, workspace, inputs, is_gemini=file.parent.name == ".gemini")
            entries.append(Entry(name, enabled, reader.target(), None, reader.selection(), reader.timeouts()))
        except (ValueError, OSError) as error:
            entries.append(Entry(name, enabled, problem=str(error)))
    return entries


def _default_inputs(declared: Any) -> dict[str, str]:
    """VS Code's. The environment comes before them."""
    items = [_fields(item) for item in declared] if isinstance(declared, list) else []
    defaults = {str(item["id"]): str(item["default"]) for item in items if "id" in item and "default" in item}
    return {name: value for name, value in defaults.items() if _variable_for(name) not in os.environ}


def _variable_for(input: str) -> str:
    return re.sub(r"\W", "_", input).upper()


def _is_listed(server: str, settings: JSONObject) -> bool:
    """Gemini CLI has lists of allowed and excluded servers."""
    allowed, excluded = settings.get("allowed"), settings.get("excluded")
    if isinstance(excluded, list) and server in excluded:
        return False
    return not isinstance(allowed, list) or server in allowed


def _load(file: Path) -> Any:
    try:
        if file.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is larger than {_MAX_BYTES:,} bytes")
        text = plain_newlines(decode(file.read_bytes())[0])
        if file.suffix.lower() == ".toml":
            return tomllib.loads(text)
        # Blanked, not removed, so that an error names the right line and column.
        for extra in (_COMMENT, _LAST_COMMA):
            text = extra.sub(lambda match: match[1] or re.sub(r".", " ", match[0]), text)
        return json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        reason = "it is nested too deeply"
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
    raise ConfigurationError(f"Cannot read the MCP configuration {file}: {reason}.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> JSONObject:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {repeated[0]!r} is given twice")
    return dict(pairs)


def _fields(value: Any) -> JSONObject:
    """An object's fields, whether they are written like mcpServers, MCPServers or mcp_servers."""
    items = value.items() if isinstance(value, dict) else ()
    return {_folded(key): inner for key, inner in items if inner is not None}


def _braced(value: Any) -> Any:
    """``$NAME`` as ``${NAME}``, if there is such a variable."""
    if not isinstance(value, str):
        return value
    return _BARE_REFERENCE.sub(lambda match: f"${{{match[1]}}}" if match[1] in os.environ else match[0], value)


def _words_of(command_line: str, *, on_windows: bool) -> list[str]:
    """Without their quotes. On Windows a backslash and an apostrophe are ordinary parts of a path."""
    lexer = shlex.shlex(command_line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if on_windows:
        lexer.escape, lexer.quotes = "", '"'
    return list(lexer)


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


@frozen
class _EntryReader:
    """Reads one server's fields. Its errors quote no value, because any may be a key."""

    fields: JSONObject
    workspace: Path
    inputs: Mapping[str, str]
    is_gemini: bool
    """Only Gemini CLI fills in a bare ``$NAME`` in every field. In other clients' arguments it is meant for a shell."""

    def target(self) -> Target:
        kind = _folded(self._text("type") or self._text("transport"))
        if kind not in _TYPES:
            raise ValueError(f"its type {kind!r} is not stdio, http or sse")
        url = self._text("url") or self._text("serverurl") or self._text("httpurl")
        if url and kind != "stdio":
            return self._with_auth(Remote(url, self._headers(), sse=kind == "sse"))
        if not (command := self._text("command")):
            raise ValueError('it needs a "command" or a "url"')
        if not isinstance(args := self.fields.get("args", []), list):
            raise ValueError('its "args" must be a list')
        env = self._passed_on() | self._env_file() | self._mapping("env")
        words = [os.path.expanduser(command)]
        if not args and " " in command and not shutil.which(words[0]):  # Cursor takes a whole command line.
            words = _words_of(words[0], on_windows=os.name == "nt")
        cwd = str(self.workspace / os.path.expanduser(folder)) if (folder := self._text("cwd")) else None
        left_to_server = env.keys() - os.environ.keys() if self.is_gemini else env.keys()
        return Command(words[0], [*words[1:], *(self._expanded(arg, "args", left_to_server) for arg in args)], env, cwd)

    def selection(self) -> Selection:
        allowed = tuple(self._names(key) for key in _ALLOWED if self._has_list(key))
        return Selection(allowed, tuple(name for key in _EXCLUDED if key in self.fields for name in self._names(key)))

    def timeouts(self) -> dict[str, float]:
        given = {option: self.fields[key] for key, option in _TIMEOUTS.items() if key in self.fields}
        if not all(isinstance(seconds, int | float) and seconds > 0 for seconds in given.values()):
            raise ValueError("its timeouts must be positive numbers")
        return given

    def _headers(self) -> dict[str, str]:
        """Codex names the variables that hold the secret ones."""
        headers = self._mapping("headers") | self._mapping("httpheaders")
        for header, variable in self._mapping("envhttpheaders").items():
            if variable in os.environ:
                headers[header] = os.environ[variable]
        if variable := self._text("bearertokenenvvar"):
            headers["Authorization"] = self._expanded(f"Bearer ${{{variable}}}", "headers")
        return headers

    def _passed_on(self) -> dict[str, str]:
        if not isinstance(names := self.fields.get("envvars"), list):
            return {}
        return {name: value for name, value in os.environ.items() if name in names}

    def _has_list(self, key: str) -> bool:
        if key == "tools":  # Some clients keep the tools' definitions or settings there.
            listed = self.fields.get(key)
            return isinstance(listed, list) and all(isinstance(name, str) for name in listed)
        return key in self.fields

    def _names(self, key: str) -> tuple[str, ...]:
        names = self.fields[key]
        if isinstance(names, str):
            names = names.split(",")
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError(f'its "{key}" must be a list of names')
        return tuple(self._expanded(name, key).strip() for name in names if name.strip())

    def _with_auth(self, remote: Remote) -> Remote:
        given = self.fields.get("oauth", self.fields.get("auth"))
        is_wanted = isinstance(given, dict) or str(given).strip().lower() in ("true", "oauth")
        settings = evolve(self, fields=_fields(given))
        has_token = "authorization" in map(str.lower, remote.headers)
        if not is_wanted or has_token or settings.fields.get("enabled") is False:
            return remote
        fields = {name: settings._text(name) for name in _OAUTH_FIELDS}
        fields["granttype"] = _folded(fields["granttype"])
        scopes = " ".join(settings._names("scopes")).split() if "scopes" in settings.fields else None
        return evolve(remote, auth=configured_auth(remote.url, fields, scopes))

    def _text(self, name: str) -> str:
        return self._expanded(self.fields.get(name, ""), name).strip()

    def _mapping(self, name: str) -> dict[str, str]:
        if not isinstance(mapping := self.fields.get(name, {}), dict):
            raise ValueError(f'its "{name}" must be an object')
        return {key: self._expanded(_braced(value), name) for key, value in mapping.items() if value is not None}

    def _env_file(self) -> dict[str, str]:
        from dotenv import dotenv_values

        if not (name := self._text("envfile")):
            return {}
        stream = io.StringIO(decode((self.workspace / os.path.expanduser(name)).read_bytes())[0], newline=None)
        return {key: value for key, value in dotenv_values(stream=stream).items() if value is not None}

    def _expanded(self, value: Any, place: str, own_env: Collection[str] = ()) -> str:
        if isinstance(value, dict | list):
            raise ValueError(f'its "{place}" holds a list or an object where text belongs')
        predefined = {
            "workspaceFolder": str(self.workspace),
            "workspaceFolderBasename": self.workspace.name,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

        def look_up(match: re.Match[str]) -> str:
            scope, name, default = (match[1] or "").lower(), match[2].strip(), match[3]
            if not scope and name in predefined:
                return predefined[name]
            if not scope and name in own_env:  # The server expands it itself, as mcp-remote does.
                return match[0]
            variable = _variable_for(name) if scope == "input" else name
            found = self.inputs.get(name) if scope == "input" else None
            if found is None:
                found = os.environ.get(variable)
            if found is None and default is None:
                raise ValueError(f"{match[0]} has no value; set the environment variable {variable}")
            return found or default or ""

        if isinstance(value, str):
            return _REFERENCE.sub(look_up, _braced(value) if self.is_gemini else value)
        return json_text(value)
