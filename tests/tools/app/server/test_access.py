import socket

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from agent_core import Agent, ConfigurationError
from agent_tools import Conversations, ToolGroup, code_mode, memory, tool
from agent_tools.app.server import chat_app, serve
from agent_tools.app.server.routes import ROUTES
from tests.tools.app.server.support import TOKEN, Client, PacedModel, call, listening


def payroll():
    return "salaries"


def by_header(request):
    return request.headers.get("x-user", "")


def every_route(id):
    for route in ROUTES:
        for method in route.methods - {"HEAD"}:
            yield method, "/api" + route.path.replace("{id:path}", id)


def test_every_route_needs_the_token(start):
    client = start(PacedModel())
    routes = [*every_route("x"), ("POST", "/api/ag-ui"), ("GET", "/"), ("GET", "/static/main.js")]
    for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": "Bearer é".encode()}):
        with Client(client.url, headers) as stranger:
            assert {stranger.request(*route).status_code for route in routes} == {401}
            assert stranger.get(f"/api/conversations?token={TOKEN}").status_code == 401


def test_the_address_gives_a_cookie_that_scripts_cannot_read(start):
    with Client(start(PacedModel(), token='a;b,"c%41').url, {}) as browser:
        assert "token" in browser.get("/?token=wrong", headers={"accept": "text/html"}).text
        page = browser.get("/", params={"token": 'a;b,"c%41'})
        assert "HttpOnly" in page.headers["set-cookie"]
        assert "SameSite=lax" in page.headers["set-cookie"]
        assert "default-src 'none'" in page.headers["content-security-policy"]
        assert "unsafe" not in page.headers["content-security-policy"]
        assert browser.get("/static/main.js").status_code == 200


def test_host_and_origin_are_checked(start):
    client = start(PacedModel(), hosts=["Chat.Example.com"])
    for headers, status in [
        ({"host": "localhost:1"}, 201),
        ({"host": "[::1]:1"}, 201),
        ({"host": "chat.example.com", "origin": "https://chat.example.com"}, 201),
        ({"origin": client.url}, 201),
        ({"host": "other.example"}, 403),
        ({"host": "127.0.0.1.other.example"}, 403),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
    ]:
        assert client.post("/api/conversations", headers=headers).status_code == status, headers


@pytest.mark.parametrize("in_code", [False, True])
def test_each_owner_sees_and_deletes_only_their_own_facts(start, tmp_path, in_code):
    notes = memory(tmp_path / "chats.db")
    path = "/api/memory/" + notes.add("Keeps a quokka.", owner="ann").id
    url = start(PacedModel(), [code_mode([notes]) if in_code else notes], authenticate=by_header).url
    with Client(url, {"x-user": "ann"}) as ann, Client(url, {"x-user": "bob"}) as bob:
        assert (bob.get("/api/memory").json(), bob.delete(path).status_code) == ([], 404)
        assert ann.get("/api/config").json()["memory"]
        assert [fact["text"] for fact in ann.get("/api/memory").json()] == ["Keeps a quokka."]
        assert (ann.delete(path).status_code, ann.get("/api/memory").json()) == (204, [])
    assert not any(b"quokka" in file.read_bytes() for file in tmp_path.glob("chats.db*") if file.is_file())


async def is_admin(deps):
    return deps["admin"]


@pytest.mark.parametrize("permitted", [lambda deps: deps["admin"], is_admin])
def test_each_owner_has_their_own_conversations_and_groups(start, permitted):
    model = PacedModel([call("payroll")], "For Ann", [call("payroll")], "For Bob")
    group = ToolGroup("hr", [payroll], permitted=permitted)
    url = start(model, [group], authenticate=by_header, deps=lambda owner: {"admin": owner == "ann"}).url
    with Client(url, {"x-user": "ann"}) as ann, Client(url, {"x-user": "bob"}) as bob, Client(url, {}) as nobody:
        path = ann.new()
        hers = ann.say(path, "Secret")
        assert hers["messages"][1]["calls"][0]["result"] == "salaries"
        assert nobody.get("/api/conversations").status_code == 401
        assert bob.get("/api/conversations").json() == bob.get("/api/stats").json() == []
        assert bob.get("/api/config").json()["groups"] == []
        assert {bob.request(*route).status_code for route in every_route(hers["id"]) if path in route[1]} == {404}
        assert bob.post("/api/conversations", json={"groups": {"hr": True}}).status_code == 400

        events = bob.run("Mine", thread=hers["id"])
        assert "not permitted" in next(e["content"] for e in events if e["type"] == "TOOL_CALL_RESULT")
        assert model.requests[2].messages[0].text == "Mine"
        assert ann.get(path).json() == hers


def test_it_is_mounted_under_a_prefix_with_async_authentication(tmp_path):
    async def authenticate(request):
        return by_header(request)

    store = Conversations(Agent(PacedModel("Hi")), tmp_path / "chats.db")
    site = Starlette(routes=[Mount("/chat", chat_app(store, authenticate=authenticate))])
    with listening(site, store) as url, Client(f"{url}/chat", {"x-user": "ann"}) as client:
        assert client.get("/static/main.js").headers["content-type"].startswith("text/javascript")
        assert client.say(client.new(), "Hello")["messages"][-1]["text"] == "Hi"
        assert len(store.list(owner="ann").items) == 1


@pytest.mark.parametrize(
    "options", [{}, {"token": ""}, {"token": "a b c"}, {"token": TOKEN, "authenticate": by_header}]
)
def test_there_is_no_app_without_one_kind_of_authentication(tmp_path, options):
    store = Conversations(Agent(PacedModel()), tmp_path / "chats.db")
    with store, pytest.raises(ConfigurationError, match="token"):
        chat_app(store, **options)


def test_a_port_in_use_is_named(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        Conversations(Agent(PacedModel()), tmp_path / "c.db") as store,
    ):
        port = taken.getsockname()[1]
        with pytest.raises(ConfigurationError, match=f"port {port}"):
            serve(store, port=port)


def test_a_browser_needs_both_its_cookie_and_its_key(start):
    client = start(PacedModel())
    with Client(client.url, {}) as browser, Client(client.url, {}) as stranger:
        cookie = browser.get(f"/?token={TOKEN}").headers["set-cookie"]
        key = browser.get("/api/config", headers={"x-page-key": TOKEN}).headers["x-page-key"]
        assert TOKEN not in cookie + key and key not in cookie
        assert [browser.get(path).status_code for path in ("/", "/static/main.js")] == [200, 200]
        assert {browser.request(*route).status_code for route in every_route("x")} == {401}
        assert browser.get("/api/conversations", headers={"x-page-key": key}).status_code == 200
        assert browser.get(f"/api/conversations?key={key}").status_code == 200
        for secret in (key, *browser.cookies.values()):
            for headers in ({"x-page-key": secret}, {"authorization": f"Bearer {secret}"}):
                assert stranger.get("/api/conversations", headers=headers).status_code == 401
        assert (
            browser.get("/api/conversations", params={"key": next(iter(browser.cookies.values()))}).status_code == 401
        )


def test_a_decision_records_who_was_signed_in(start):
    order = tool(lambda: "ordered", name="order", needs_approval=True)
    with Client(
        start(PacedModel([call("order")], "Done"), [order], authenticate=by_header).url, {"x-user": "ann"}
    ) as ann:
        path = ann.new()
        waiting = ann.say(path, "Order")["messages"][1]["calls"][0]
        ann.post(f"{path}/decisions", json={"call_id": waiting["id"], "action": "approve"}).raise_for_status()
        ann.settled(path)
        assert 'decided by "ann"' in ann.get(f"{path}/export?format=markdown").text
