"""Our connection against servers that write HTTP in every way that it allows, and some that it does not."""

import asyncio
import gzip
import socket
import threading

import httpx
import pytest

from agent_core.transport import LeasingTransport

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
    ],
    ids=["to the end", "informational", "trailers", "gzip", "over the buffer"],
)
def test_ways_to_send_a_body(serve, answer, content):
    assert get(serve(answer)) == content


@pytest.mark.parametrize("answer", [b"", b"SSH-2.0\r\n\r\n", OK[:-1]])
def test_a_broken_answer_is_an_httpx_error(serve, answer):
    with pytest.raises(httpx.TransportError):
        get(serve(answer))


def test_a_connection_closed_while_the_loop_was_busy_is_not_used(serve):
    assert get(serve(OK, OK), between=serve.hung_up.acquire) == b"hi"


def test_a_timeout_hangs_up(serve):
    with pytest.raises(httpx.TimeoutException):
        get(serve(None), timeout=0.5)
    assert serve.hung_up.acquire(timeout=30)


def test_an_idle_connection_is_closed(server, monkeypatch):
    monkeypatch.setattr("agent_core.transport.leasing._IDLE_SECONDS", 0.02)

    async def main():
        client = httpx.AsyncClient(transport=LeasingTransport())
        connection = (await client.get(server.url)).stream._stream._body.socket
        async with asyncio.timeout(30):
            while not connection.is_closing():
                await asyncio.sleep(0.01)
        assert (await client.get(server.url)).status_code == 404

    asyncio.run(main())
