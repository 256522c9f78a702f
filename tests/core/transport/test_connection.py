"""Our connection against servers that write HTTP in every way that it allows, and some that it does not."""

import asyncio
import gzip
import socket
import threading

import h11
import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_core.transport import LeasingTransport
from agent_core.transport.http1 import ResponseParser, encode_head
from agent_core.transport.messages import URL, HTTPRequest, TransportError

BIG = b"x" * 5_000_000
OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi"


@pytest.fixture
def serve():
    """Answers each connection once with the given bytes, then hangs up."""
    listener, hung_up = socket.create_server(("127.0.0.1", 0)), threading.Semaphore(0)

    def start(*answers):
        def work():
            for answer in answers:
                with listener.accept()[0] as connection:
                    connection.recv(65536)
                    connection.sendall(answer) if answer is not None else connection.recv(1)
                hung_up.release()

        threading.Thread(target=work, daemon=True).start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    start.hung_up = hung_up
    with listener:
        yield start


def get(url, between=None, timeout=30):
    async def main():
        async with httpx.AsyncClient(transport=LeasingTransport(), timeout=timeout) as client:
            if between:
                await client.get(url)
                between()
            return (await client.get(url)).content

    return asyncio.run(main())


@pytest.mark.parametrize(
    ("answer", "content"),
    [
        (b"HTTP/1.0 200 OK\r\n\r\nuntil close", b"until close"),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK, b"hi"),
        (b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nx-trailer: 1\r\n\r\n", b"hi"),
        (b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\n\r\n" + gzip.compress(b"hi", mtime=0), b"hi"),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 5000000\r\n\r\n" + BIG, BIG),
        (OK.replace(b"\r", b""), b"hi"),
        (b"HTTP/1.1 200\r\ncontent-length: 9\r\ntransfer-encoding: chunked\r\n\r\n2 \r\nhi\r\n0\r\n\r\n", b"hi"),
        (b"HTTP/1.1 204 No Content\r\n\r\n", b""),
        (OK + OK, b"hi"),
        (OK + b"debris", b"hi"),
    ],
    ids=["to the end", "informational", "trailers", "gzip", "large", "LF", "sloppy", "none", "twice", "debris"],
)
def test_ways_to_send_a_body(serve, answer, content):
    assert get(serve(answer)) == content


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"SSH-2.0\r\n\r\n",
        OK[:20],
        OK[:-1],
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n",
        b"HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n",
    ],
)
def test_a_broken_answer_is_an_httpx_error(serve, answer):
    with pytest.raises(httpx.TransportError):
        get(serve(answer))


def test_endless_headers_are_refused():
    with pytest.raises(TransportError, match="over the limit"):
        ResponseParser().feed(b"HTTP/1.1 200 OK\r\nx: " + b"x" * 200_000)


def test_an_answer_to_head_has_no_body():
    parser = ResponseParser()
    parser.expect("HEAD")
    parser.feed(OK[:-2])
    assert (parser.status, parser.complete, parser.keep_alive) == (200, True, False)


@given(st.binary(), st.text(), st.booleans())
def test_h11_reads_a_request_as_it_was_meant(body, word, streamed):
    content = iter([body]) if streamed else body
    request = httpx.Request("POST", "http://example.test/a b", params={"q": word}, content=content)
    server = h11.Connection(h11.SERVER)
    url = URL("http", "example.test", None, request.url.raw_path.decode())
    server.receive_data(encode_head(HTTPRequest("POST", url, request.headers.items(), body)) + body)
    head, *data, end = iter(server.next_event, h11.NEED_DATA)
    assert (head.method, httpx.URL(head.target.decode()).params["q"]) == (b"POST", word)
    assert (b"".join(event.data for event in data), type(end)) == (body, h11.EndOfMessage)


@pytest.mark.parametrize("header", [("x-key", "secret\r\nx-other: 1"), ("x-key", "secret\0"), ("x key", "secret")])
def test_a_header_cannot_start_another(server, header):
    with pytest.raises(httpx.LocalProtocolError) as caught:
        asyncio.run(LeasingTransport().handle_async_request(httpx.Request("GET", server.url, headers=[header])))
    assert "secret" not in str(caught.value)


def test_a_connection_closed_while_the_loop_was_busy_is_not_used(serve):
    assert get(serve(OK, OK), between=serve.hung_up.acquire) == b"hi"


def test_a_timeout_hangs_up(serve):
    with pytest.raises(httpx.TimeoutException):
        get(serve(None), timeout=0.5)
    assert serve.hung_up.acquire(timeout=30)


def test_an_idle_connection_is_closed(server, monkeypatch):
    monkeypatch.setattr("agent_core.transport.pool.IDLE_SECONDS", 0.02)

    async def main():
        client = httpx.AsyncClient(transport=LeasingTransport())
        connection = (await client.get(server.url)).stream._stream.exchange.connection.socket
        async with asyncio.timeout(30):
            while not connection.is_closing():
                await asyncio.sleep(0.01)
        assert (await client.get(server.url)).status_code == 404

    asyncio.run(main())
