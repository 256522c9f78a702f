"""Signing in, against a small authorization server. The conformance suite tries the flow's many variants."""

import asyncio
import json
import os
import webbrowser
from urllib.parse import parse_qsl, urlencode, urlsplit

import click
import httpx
import pytest
from mcp.client.oauth import InMemoryOAuthStore, OAuthApp

from agent_core import AgentError, ConfigurationError
from agent_tools import MCPServer, calls
from agent_tools.sources.mcp import server as server_module
from tests.support.server import Raw
from tests.support.waiting import until
from tests.tools.sources.mcp.support import legacy, named, text
from tests.tools.sources.support import ask, run, use


@pytest.fixture
def url(server, tmp_path, monkeypatch):
    """Each user's code is the user's name, and each user has a tool of that name."""
    monkeypatch.setattr(click, "get_app_dir", lambda name: str(tmp_path / name))
    address = f"{server.url}/mcp"
    server.pages["/resource"] = {"resource": address, "authorization_servers": [server.url]}
    server.pages["/.well-known/oauth-authorization-server"] = {
        "issuer": server.url,
        "response_types_supported": ["code"],
        "code_challenge_methods_supported": ["S256"],
        **{f"{name}_endpoint": f"{server.url}/{name}" for name in ("authorization", "token", "registration")},
    }

    def answer(request):
        if request.path == "/registration":
            return Raw(request.body | {"client_id": "new"}, 201)
        if request.path == "/token":
            form = dict(parse_qsl(request.raw.decode()))
            user = form.get("code") or (form.get("client_secret") == "made-up-secret" and "robot")
            if not user:
                return Raw({"error": "invalid_client"}, 401)
            return Raw({"access_token": f"made-up-token-{user}", "token_type": "Bearer"})
        header = request.headers.get("authorization", "")
        if not header.startswith("Bearer made-up-token-"):
            return Raw("", 401, {"www-authenticate": f'Bearer resource_metadata="{server.url}/resource"'})
        if request.body.get("params", {}).get("name") == "quote":
            return Raw({"jsonrpc": "2.0", "id": request.body["id"], "error": {"code": 1, "message": header}})
        user = header.rpartition("-")[2]
        return legacy(named("who", "quote", user), {"content": [text(user)]})(request)

    server.default = answer
    return address


def callback_for(authorization_url, user):
    query = dict(parse_qsl(urlsplit(authorization_url).query))
    return f"{query['redirect_uri']}?{urlencode({'code': user, 'state': query['state']})}"


def test_one_user_signs_in_once_and_the_tokens_are_private(url, tmp_path, monkeypatch):
    states = []

    def browser(start):
        # The person's time counts against neither wait nor connect_timeout, however short they are.
        states.append((first.status.state, first._connections[-1].time_left(1e-9) > 0))
        httpx.get(callback_for(httpx.get(start, trust_env=False).headers["location"], "ada"), trust_env=False)

    monkeypatch.setattr(webbrowser, "open", browser)
    with MCPServer.http("s", url, auth="oauth", needs_approval=False) as first:
        assert use(first, "s__who").result == "ada"
    with MCPServer.http("s", url, auth="oauth", needs_approval=False) as second:
        assert use(second, "s__who").result == "ada"
        assert use(second, "s__quote").result == "The MCP server 's' failed: Bearer [hidden]."
    assert states == [("signing_in", True)]
    (file,) = (tmp_path / "agent-core" / "oauth").iterdir()
    assert os.name == "nt" or file.stat().st_mode & 0o077 == 0


def test_each_owner_has_their_own_tokens_tools_and_state(url, monkeypatch):
    app = OAuthApp("shop", store=InMemoryOAuthStore(), redirect_uri="https://shop.test/{issuer_hash}/back")

    def who(owner, name="who"):
        return calls(run([group], ask(f"s__{name}"), deps={"id": owner}).context)[0].result

    def sign_in(owner, finisher):
        address = asyncio.run(group.start_sign_in({"id": owner}, "session"))
        asyncio.run(group.finish_sign_in({"id": finisher}, "session", callback_for(address, owner)))

    with MCPServer.http("s", url, auth=app, owner=lambda deps: deps["id"], needs_approval=False) as group:
        assert "has to sign in" in who("ada")
        assert group.for_user({"id": "ada"}).status.state == "needs_sign_in"
        sign_in("ada", "ada")
        assert who("ada") == "ada" and "has to sign in" in who("bob")
        with pytest.raises(AgentError, match="different user"):
            sign_in("bob", "ada")
        sign_in("bob", "bob")
        assert (who("bob"), who("ada"), who("ada", "ada")) == ("bob", "ada", "ada")
        assert "Unknown tool" in who("bob", "ada") and "this run has none" in who(None)
        least_recent = group.for_user({"id": "ada"})._connections[-1]
        group.for_user({"id": "bob"})
        monkeypatch.setattr(server_module, "_MAX_OWNERS", 2)
        group.for_user({"id": "cy"})
        until(lambda: least_recent.has_ended)
        assert who("ada") == "ada"


@pytest.mark.parametrize(("secret", "state"), [("made-up-secret", "connected"), ("wrong-secret", "failed")])
def test_client_credentials_from_a_file(url, server, tmp_path, secret, state):
    oauth = {"grantType": "client_credentials", "issuer": server.url, "clientId": "c", "clientSecret": "${input:key}"}
    (tmp_path / "mcp.json").write_text(json.dumps({"servers": {"s": {"url": url, "oauth": oauth}}}))
    with MCPServer.from_config(tmp_path / "mcp.json", inputs={"key": secret}, needs_approval=False)[0] as group:
        result = use(group, "s__who").result
        assert (group.status.state, result == "robot") == (state, state == "connected")
        assert secret not in result + str(group.status)


def test_a_token_given_as_auth_is_refused_without_being_quoted(url):
    with pytest.raises(ConfigurationError, match="goes in headers") as raised:
        MCPServer.http("s", url, auth="made-up-token")
    assert "made-up-token" not in str(raised.value)


def test_a_refusal_that_opens_no_browser_does_not_stop_the_clock(url, server):
    server.script(Raw("", 403), lambda request: server.closing.wait(60) and Raw(""))
    with MCPServer.http("s", url, auth="oauth", connect_timeout=0.5) as group, pytest.raises(AgentError, match="0.5 s"):
        asyncio.run(group.list_tools())
