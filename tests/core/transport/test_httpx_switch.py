"""The switch to httpx's own transport, with the libraries that need it."""

import asyncio

import pytest
import respx
import vcr

from agent_core import Agent, ConfigurationError
from tests.support.replies import Reply


@pytest.fixture(params=["option", "variable"])
def switched(request, server, monkeypatch):
    if request.param == "option":
        return Agent(server.model(http_transport="httpx"))
    agent = Agent(server.model())  # As an application makes it, before any test sets the variable.
    monkeypatch.setenv("AGENT_HTTP_TRANSPORT", " HTTPX")
    return agent


def test_respx_answers_in_the_servers_place(switched, server):
    with respx.mock:
        route = respx.post(f"{server.url}/v1/chat/completions").respond(json=Reply("Mocked").body("openai-chat"))
        assert switched.run("Hi").text == asyncio.run(switched.arun("Hi")).text == "Mocked"
    assert route.call_count == 2 and server.requests == []


@pytest.mark.parametrize("streamed", [False, True])
def test_vcrpy_records_and_replays(switched, server, tmp_path, streamed):
    server.script("Recorded")
    for mode in ("once", "none"):
        with vcr.use_cassette(str(tmp_path / "cassette.yaml"), record_mode=mode):
            result = list(switched.stream("Hi"))[-1].result if streamed else switched.run("Hi")
        assert result.text == "Recorded"
    assert len(server.requests) == 1


def test_it_serves_one_loop_after_another_and_keeps_its_connection(switched, server):
    server.default = "Hello"
    assert [asyncio.run(switched.arun("Hi")).text for _ in range(2)] == ["Hello"] * 2
    assert [switched.run("Hi").text for _ in range(2)] == ["Hello"] * 2
    assert server.requests[-1].port == server.requests[-2].port


def test_the_option_comes_before_the_variable(server, monkeypatch):
    monkeypatch.setenv("AGENT_HTTP_TRANSPORT", "httpx")
    with respx.mock:
        assert Agent(server.script("Real").model(http_transport="leasing")).run("Hi").text == "Real"


def test_an_unknown_transport_is_named_and_nothing_is_sent(server, monkeypatch):
    with pytest.raises(ConfigurationError, match="http_transport.*aiohttp"):
        server.model(http_transport="aiohttp")
    monkeypatch.setenv("AGENT_HTTP_TRANSPORT", "htpx")
    with pytest.raises(ConfigurationError, match="AGENT_HTTP_TRANSPORT.*htpx"):
        Agent(server.model()).run("Hi")
    assert server.requests == []
