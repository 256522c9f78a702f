"""Who may sign in to an MCP server through the app, and the link of ``agent-core serve``."""

import json
import webbrowser
from urllib.parse import parse_qs, urlsplit

from mcp.client.oauth import InMemoryOAuthStore, OAuthApp

from agent_tools import MCPServer
from tests.support.waiting import until
from tests.tools.app.cli.command import Command
from tests.tools.sources.mcp.test_oauth import callback_for, url  # noqa: F401

from .support import TOKEN, Client, PacedModel, running_app

BEGUN = {"group": "wiki", "session": "tab"}


def servers(client, *states):
    def settled():
        found = [group["server"] for group in client.get("/api/config").json()["groups"] if "server" in group]
        return tuple(server["state"] for server in found) == states and found

    return until(settled)


def test_only_the_owner_and_tab_that_began_finish_and_nobody_signs_in_for_all(tmp_path, url, monkeypatch):  # noqa: F811
    monkeypatch.setattr(webbrowser, "open", lambda address: None)
    with (
        MCPServer.http("wiki", url, auth=OAuthApp("shop", store=InMemoryOAuthStore())) as own,
        MCPServer.http("shared", url, auth="oauth") as shared,
        running_app(tmp_path, PacedModel(), [own, shared], authenticate=lambda r: r.headers.get("user")) as nobody,
        Client(nobody.url, {"user": "ada"}) as ada,
        Client(nobody.url, {"user": "bob"}) as bob,
    ):
        assert [server["can_sign_in"] for server in servers(ada, "needs_sign_in", "signing_in")] == [True, False]
        assert ada.post("/api/sign-in", json=BEGUN | {"group": "shared"}).status_code == 400
        callback = callback_for(ada.post("/api/sign-in", json=BEGUN).json()["url"], "ada")
        onward = nobody.get(f'{callback}&x="><b>')
        assert (onward.status_code, "<b>" in onward.text) == (200, False)
        finish = BEGUN | {"callback": callback}
        tries = [(nobody, finish), (bob, finish), (ada, finish | {"session": "other"}), (ada, finish)]
        assert [client.post("/api/sign-in", json=body).status_code for client, body in tries] == [401, 400, 400, 200]
        assert "ada" in until(lambda: servers(ada, "connected", "signing_in")[0]["tools"])
        assert servers(bob, "needs_sign_in", "signing_in")[0]["tools"] == []


def test_the_link_frees_a_turn_that_waits_for_the_browser_of_a_single_user(tmp_path, url, monkeypatch):  # noqa: F811
    monkeypatch.setattr(webbrowser, "open", lambda address: None)
    model = PacedModel("Hello")
    with MCPServer.http("wiki", url, auth="oauth", wait=60) as group, running_app(tmp_path, model, [group]) as client:
        client.post(f"{(path := client.new())}/messages", json={"text": "Hi"})
        assert servers(client, "signing_in")[0]["can_sign_in"]
        callback = callback_for(client.post("/api/sign-in", json=BEGUN).json()["url"], "ada")
        client.post("/api/sign-in", json=BEGUN | {"callback": callback}).raise_for_status()
        client.settled(path)
        assert "wiki__ada" in model.offered()


def test_serve_signs_in_by_the_link_without_a_terminal(tmp_path, server, url):  # noqa: F811
    (tmp_path / "mcp.json").write_text(json.dumps({"servers": {"wiki": {"url": url}}}))
    home = dict.fromkeys(["HOME", "XDG_CONFIG_HOME", "APPDATA"], str(tmp_path / "home"))
    with Command(tmp_path, server) as cli:
        options = ["--mcp", str(tmp_path / "mcp.json"), "--port", "0", "--token", TOKEN]
        address = cli.start("serve", *cli.model, *options, env=home).stdout.readline().decode().partition("/?")[0]
        with Client(address) as client:
            assert servers(client, "needs_sign_in")[0]["can_sign_in"]
            link = client.post("/api/sign-in", json=BEGUN).json()["url"]
            assert parse_qs(urlsplit(link).query)["redirect_uri"][0].startswith(f"{address}/oauth/")
            client.post("/api/sign-in", json=BEGUN | {"callback": callback_for(link, "ada")}).raise_for_status()
            assert "ada" in servers(client, "connected")[0]["tools"]
