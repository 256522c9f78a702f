"""A request that cannot be sent names what is really at fault."""

import asyncio
import socket

import httpx
import pytest

from agent_core import Agent, ConfigurationError, Model, ProviderError
from tests.support.server import error


def failure(model):
    with pytest.raises(ProviderError) as caught:
        Agent(model).run("Hi")
    return str(caught.value)


def test_a_dead_proxy_is_named_without_its_login(server, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        monkeypatch.setenv("http_proxy", f"http://ann:hunter2@{address}")
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY", raising=False)
        text = failure(server.model(max_retries=0))
    assert f"through the proxy {address}" in text and "hunter2" not in text


def test_a_missing_certificate_file_is_named(server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "nope.pem")
    url = server.url.replace("http:", "https:")
    assert "SSL_CERT_FILE, nope.pem" in failure(Model("openai-chat:m", base_url=url, max_retries=0))


def test_a_path_that_is_not_there_is_named(server):
    text = failure(server.script(error(404, "Not Found")).model("openai"))
    assert "/responses" in text and "openai-chat" in text


def test_a_login_is_hidden_and_counts_as_a_key(server):
    url = server.script(error(401, "Wrong password hunter2hunter2")).url.replace("//", "//ann:hunter2hunter2@")
    text = failure(Model("openai-chat:m", base_url=url))
    assert "hunter2" not in text and "No key was sent" not in text


def test_a_sync_client_is_refused_before_it_sends():
    with httpx.Client() as client, pytest.raises(ConfigurationError, match="AsyncClient"):
        Model("openai:m", http_client=client)


@pytest.mark.filterwarnings("ignore")  # httpx leaves the first loop's socket unclosed.
def test_a_client_of_an_ended_loop_is_explained(server):
    agent = Agent(server.script("One", "Two").model(http_client=httpx.AsyncClient()))
    asyncio.run(agent.arun("Hi"))
    with pytest.raises(ConfigurationError, match="LeasingTransport"):
        asyncio.run(agent.arun("Hi"))


@pytest.mark.parametrize("place", ["query", "headers", "client's headers", "client's auth"])
def test_a_key_that_the_server_quotes_is_hidden_wherever_it_was_given(server, place):
    def sign(request):
        request.headers["authorization"] = "Token hunter2hunter2"
        return request

    options = {
        "query": {"base_url": f"{server.url}/v1?api-version=2026-01-01&key=hunter2%2Bhunter2"},
        "headers": {"headers": {"authorization": "Token hunter2hunter2"}},
        "client's headers": {"http_client": httpx.AsyncClient(headers={"authorization": "Token hunter2hunter2"})},
        "client's auth": {"http_client": httpx.AsyncClient(auth=sign)},
    }[place]
    server.default = lambda sent: error(
        401,
        f"Bad: {sent.path} {sent.headers.get('authorization', '')[6:]} as application/json",
        {"connection": "close"},
    )
    text = failure(server.model(api_key=None, **options))
    assert "hunter2" not in text and "application/json" in text
    assert "2026-01-01" in text if place == "query" else "No key was sent" not in text


def test_a_proxy_that_wants_a_login_says_so(server):
    assert "The proxy wants a login" in failure(server.script(error(407, "")).model())
