"""A host with several addresses."""

import asyncio
import socket

import pytest

from agent_core.transport.sockets import open_socket


def connect(ports, silent=None):
    """The port that was reached, and the sockets that were tried."""
    tried = []

    class Loop(asyncio.SelectorEventLoop):
        async def getaddrinfo(self, *_, **__):
            return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port)) for port in ports]

        async def sock_connect(self, opened, address):
            tried.append(opened)
            await (asyncio.Event().wait() if address[1] == silent else super().sock_connect(opened, address))

    with asyncio.Runner(loop_factory=Loop) as runner, runner.run(open_socket("several.test", 80)) as opened:
        return opened.getpeername()[1], tried


@pytest.fixture
def refusing():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def test_addresses_that_refuse_or_stay_silent_are_passed_over(server, refusing):
    port, tried = connect([1, refusing, server.server_port], silent=1)
    assert port == server.server_port
    assert [opened.fileno() for opened in tried] == [-1, -1, -1]


def test_when_every_address_fails_the_error_says_why(refusing):
    with pytest.raises(OSError, match=str(refusing)):
        connect([refusing, refusing])


def test_a_port_that_is_too_high_does_not_wrap_round(server):
    with pytest.raises(OSError, match="no port"):
        asyncio.run(open_socket("127.0.0.1", server.server_port + 2**16))
