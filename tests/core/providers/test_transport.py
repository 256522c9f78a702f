"""Connections, certificates and proxies, and the libraries that patch httpx."""

import asyncio
import gc
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import suppress

import httpx
import pytest
import respx
import trustme
import vcr

from agent_core import Agent, ConfigurationError, Model, ProviderError, transport
from agent_core.transport import LeasingTransport
from tests.support.replies import Reply
from tests.support.server import Raw, Server


def test_concurrent_runs_lease_connections_that_close_with_their_loop(server):
    server.default = "Hi"
    agent = Agent(server.model())

    async def waves():
        for _ in range(3):
            await asyncio.gather(*(agent.arun("Hello") for _ in range(20)))
            assert len([event async for event in agent.astream("Hello")]) == 3

    asyncio.run(waves())
    assert len({request.port for request in server.requests}) <= 20
    assert not any(loop.is_closed() for loop in transport._free_lists)


def test_the_first_requests_of_a_burst_leave_before_the_last_have_connected(server):
    server.default, events = "Hi", []

    async def trace(event, details):
        events.append(event)

    async def add_trace(request):
        request.extensions["trace"] = trace

    client = httpx.AsyncClient(transport=LeasingTransport(), event_hooks={"request": [add_trace]})
    agent = Agent(server.model(http_client=client))

    async def burst():
        return await asyncio.gather(*(agent.arun("Hello") for _ in range(100)))

    assert [result.text for result in asyncio.run(burst())] == ["Hi"] * 100
    assert "connection.connect_tcp.started" in events[events.index("http11.send_request_body.complete") :]


def test_a_burst_that_is_cancelled_before_it_has_connected_holds_nothing_up(server):
    server.default = "Hi"
    agent = Agent(server.model(timeout=10, max_retries=0))

    async def after_a_burst():
        for turns in range(1, 6):
            runs = [asyncio.create_task(agent.arun("Hello")) for _ in range(40)]
            for _ in range(turns):
                await asyncio.sleep(0)
            for run in runs:
                run.cancel()
            await asyncio.wait(runs)
        return await agent.arun("Hello")

    assert asyncio.run(after_a_burst()).text == "Hi"


def test_httpx_is_imported_for_a_model_that_needs_it_and_without_its_command_line():
    program = """
import sys
from agent_core import Model
print("httpx" in sys.modules, Model("vllm:m") and "httpcore" in sys.modules, "rich" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "True", "False"]


def test_tls_is_verified(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with Server("Hi", tls=context) as server:
        with pytest.raises(ProviderError, match="CERTIFICATE_VERIFY_FAILED"):
            Agent(server.model(max_retries=0)).run("Hello")
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert Agent(server.model()).run("Hello").text == "Hi"


def test_proxy_variables(server, monkeypatch):
    with Server("Proxied") as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert Agent(server.model()).run("Hi").text == "Proxied"
        assert proxy.requests[0].path == f"{server.url}/v1/chat/completions"
        monkeypatch.setenv("no_proxy", "example.test,127.0.0.1")
        assert Agent(server.script("Direct").model()).run("Hi").text == "Direct"


@pytest.mark.parametrize("own", [None, LeasingTransport()])
def test_the_callers_own_client(server, own):
    async def main():
        async with httpx.AsyncClient(headers={"x-team": "blue"}, transport=own) as client:
            await Agent(server.script("Hi").model(http_client=client, headers={"X-Extra": "1"})).arun("Hello")
            assert not client.is_closed

    asyncio.run(main())
    assert (server.requests[0].headers["x-team"], server.requests[0].headers["x-extra"]) == ("blue", "1")


def test_a_redirect_is_named_and_the_key_does_not_follow_it(server):
    server.default = Raw("", 307, {"location": f"{server.url}/elsewhere"})
    with pytest.raises(ProviderError, match="HTTP 307.*redirects"):
        Agent(server.model()).run("Hello")
    assert len(server.requests) == 1


def test_the_systems_certificates_are_trusted(monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda own, _: authority.configure_trust(own))
    monkeypatch.setattr(transport, "_trusting", transport._trusting.__wrapped__)
    monkeypatch.setattr("sys.platform", "linux")
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    with Server("Hi", tls=context) as server:
        assert Agent(server.model()).run("Hello").text == "Hi"


@pytest.mark.parametrize(
    "no_proxy",
    ["other.test, *", "http://127.0.0.1", "all://127.0.0.1:{port}", "127.0.0.1:{port}", "fe80::/10,127.0.0.1"],
)
def test_each_form_of_no_proxy_is_followed(server, monkeypatch, no_proxy):
    with Server("Proxied") as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", no_proxy.format(port=server.server_port))
        assert Agent(server.script("Direct").model()).run("Hi").text == "Direct"


def test_a_proxy_that_is_no_address_is_refused_without_its_login(server, monkeypatch):
    monkeypatch.setenv("http_proxy", "ftp://ann:hunter2@127.0.0.1")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(ConfigurationError, match="proxy's address") as caught:
        Agent(server.model()).run("Hi")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("proxied", [False, True])
def test_a_waiting_connection_is_kept_alive(server, monkeypatch, proxied):
    def answer(request):
        for each in gc.get_objects():
            with suppress(OSError):
                if type(each) is socket.socket and each.getsockname() == ("127.0.0.1", request.port):
                    return str(bool(each.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)))
        return "Not found"

    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "" if proxied else "*")
    assert Agent(server.script(answer).model()).run("Hi").text == "True"


def test_an_idle_connection_is_closed(server, monkeypatch):
    monkeypatch.setattr(transport, "_IDLE_SECONDS", 0.02)

    async def main():
        client = httpx.AsyncClient(transport=LeasingTransport())
        connection = (await client.get(server.url)).extensions["network_stream"].get_extra_info("socket")
        async with asyncio.timeout(30):
            while connection.fileno() >= 0:
                await asyncio.sleep(0.01)
        assert (await client.get(server.url)).status_code == 404

    asyncio.run(main())


def test_a_timeout_hangs_up():
    hung_up = threading.Event()

    def listen():
        with listener.accept()[0] as connection:
            while connection.recv(65536):
                pass
        hung_up.set()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=listen, daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises(ProviderError, match="timed out"):
            Agent(Model("vllm:m", base_url=url, timeout=1, max_retries=0)).run("Hi")
        assert hung_up.wait(30)


def test_one_model_serves_one_loop_after_another_and_keeps_its_connection(server):
    server.default = "Hello"
    agent = Agent(server.model())
    assert [asyncio.run(agent.arun("Hi")).text for _ in range(2)] == ["Hello"] * 2
    assert [agent.run("Hi").text for _ in range(2)] == ["Hello"] * 2
    assert server.requests[-1].port == server.requests[-2].port


def test_a_key_in_the_query_is_sent_and_not_logged(server, caplog):
    caplog.set_level("DEBUG")
    server.script(Raw(Reply("Hi").body("openai-chat")))
    Agent(server.model(base_url=f"{server.url}/v1?code=hush")).run("Hello")
    assert server.requests[0].path == "/v1/chat/completions?code=hush"
    assert "/v1/chat/completions" in caplog.text and "hush" not in caplog.text


def test_a_server_that_was_too_busy_to_describe_itself_is_asked_again(monkeypatch):
    monkeypatch.setattr("agent_core.providers.http._PROBE_SECONDS", 0.2)
    delays = iter([60, 0])

    async def answer(request):
        await asyncio.sleep(next(delays))
        return httpx.Response(200, json={"key": request.headers["authorization"]})

    model = Model(
        "llamacpp:m", api_key=lambda: "k", http_client=httpx.AsyncClient(transport=httpx.MockTransport(answer))
    )
    assert [asyncio.run(model.provider.describe()) for _ in range(3)] == [{}, *[{"key": "Bearer k"}] * 2]


def test_a_servers_cookie_is_not_sent_back(server):
    agent = Agent(server.script(Raw(Reply("Hi").body("openai-chat"), headers={"set-cookie": "user=ann"}), "Hi").model())
    assert [agent.run("Hi").text for _ in range(2)] == ["Hi"] * 2
    assert "cookie" not in server.requests[1].headers


@pytest.mark.parametrize("patched", ["httpcore", "httpx"])
def test_respx_answers_in_the_servers_place(server, patched):
    agent = Agent(server.model())
    with respx.mock(using=patched) as mock:
        route = mock.post(f"{server.url}/v1/chat/completions").respond(json=Reply("Mocked").body("openai-chat"))
        assert agent.run("Hi").text == asyncio.run(agent.arun("Hi")).text == "Mocked"
        assert route.call_count == 2 and server.requests == []


@pytest.mark.parametrize("streamed", [False, True])
def test_vcrpy_records_and_replays(server, tmp_path, streamed):
    agent = Agent(server.script("Recorded").model())
    for mode in ("once", "none"):
        with vcr.use_cassette(str(tmp_path / "cassette.yaml"), record_mode=mode):
            result = list(agent.stream("Hi"))[-1].result if streamed else agent.run("Hi")
        assert result.text == "Recorded"
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("kind", "name"), [(httpx.AsyncClient, "send"), (httpx.AsyncHTTPTransport, "handle_async_request")]
)
def test_a_tracer_sees_each_request(server, monkeypatch, kind, name):
    agent, seen, original = Agent(server.script("One", "Two").model()), [], getattr(kind, name)
    agent.run("Hi")
    monkeypatch.setattr(kind, name, lambda own, sent, **options: seen.append(sent) or original(own, sent, **options))
    assert agent.run("Hi").text == "Two" and len(seen) == 1
