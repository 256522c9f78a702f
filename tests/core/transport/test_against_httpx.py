"""Generated responses, sound and damaged, read by httpx's transport and by ours over real sockets."""

import asyncio
import random
from contextlib import suppress

import httpx
import pytest

from agent_core.transport import LeasingTransport
from agent_core.transport.http1 import ResponseParser
from agent_core.transport.messages import TransportError

VALUES = [b"", b"a", b"a  b\t", b"\t a", b"id=\x01\x7f\x1b", b"caf\xc3\xa9\xff", b"a: b, c", b"x" * 9000]
FOLDS = [b"a\r\n b", b"a\r\n\t \tb\n c", b"\r\n b", b"a \r\n "]
NAMES = [b"Set-Cookie", b"x-request-id", b"X_a.b!", b"Upgrade", b"Proxy-Connection", b"Trailer"]
DAMAGE = [b"", b" ", b"\t", b"\r", b"\n", b"\r\n", b"\0", b"\x0b", b":", b";", b",", b"0", b"f", b"-", b"\xff"]


def header_lines(rng):
    return [rng.choice(NAMES) + rng.choice([b":", b": "]) + rng.choice(VALUES + FOLDS) for _ in range(rng.randrange(4))]


def chunked(rng, body):
    wire = b""
    while True:
        size = rng.randint(1, 40)
        piece, body = body[:size], body[size:]
        wire += rng.choice([b"%x", b"%X", b"%020x", b"%x ", b"%x;a=b", b'%x;"\x01 ', b"%x;"]) % len(piece) + b"\r\n"
        if not piece:
            trailers = header_lines(rng) + rng.choice([[], [b"Content-Length: 1"]])
            return wire + b"".join(line + b"\r\n" for line in trailers) + rng.choice([b"\r\n", b"\n"])
        wire += piece + b"\r\n"


def response(rng):
    body = bytes(rng.choices(b"ab0\r\n\0", k=rng.choice([0, 1, 20, 150])))
    size, lines = len(body), header_lines(rng)
    lengths = [b"Content-Length: " + form for form in (b"%d" % size, b"00%d " % size, b"%d, %d" % (size, size))]
    framing = rng.choice(["length", "twice", "chunks", "both", "none"])
    lines += [rng.choice(lengths)] * {"length": 1, "twice": 2, "both": 1}.get(framing, 0)
    if framing in ("chunks", "both"):
        lines.append(b"Transfer-Encoding:" + rng.choice([b" chunked", b"Chunked ", b"\r\n chunked"]))
        body = chunked(rng, body)
    lines += rng.choice([[], [b"Connection: close"], [b"connection: Keep-Alive, upgrade"]])
    rng.shuffle(lines)
    version = rng.choice([b"1.1", b"1.1", b"1.0", b"1.2", b"2.0", b"0.9"])
    status = rng.choice([200, 200, 200, 204, 205, 304, 429, 999])
    first = b"HTTP/%b %d%b" % (version, status, rng.choice([b" OK", b"", b" ", b"  D\xe9j\xe0\x01 vu"]))
    early = rng.choice([b"", b"", b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 103 \nLink: a\nContent-Length: 5\n\n"])
    wire = early + b"".join(line + rng.choice([b"\r\n", b"\r\n", b"\n"]) for line in [first, *lines, b""]) + body
    at = rng.randrange(len(wire))
    return rng.choice([wire, wire, wire[:at], wire[:at] + rng.choice(DAMAGE) + wire[at + rng.randrange(2) :]])


async def read(transport, method, url):
    try:
        answer = await transport.handle_async_request(httpx.Request(method, url))
        try:
            content = await answer.aread()
        finally:
            await answer.aclose()
    except httpx.TransportError:
        return None
    # httpx tidies the framing headers. What they mean shows in the content.
    headers = [pair for pair in answer.headers.raw if pair[0].lower() not in (b"content-length", b"transfer-encoding")]
    return answer.status_code, answer.http_version, answer.reason_phrase, headers, content


async def read_with_both(cases):
    async def answer(reader, writer):
        with suppress(ConnectionError):
            head = await reader.readuntil(b"\r\n\r\n")
            writer.write(cases[int(head.split()[1][1:])][1])
        writer.close()

    ours, theirs, pairs = LeasingTransport(), httpx.AsyncHTTPTransport(verify=False), []
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server, theirs:
        for number, (method, _) in enumerate(cases):
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/{number}"
            pairs.append((await read(ours, method, url), await read(theirs, method, url)))
    return pairs


@pytest.mark.parametrize("seed", range(2))
def test_we_read_what_httpx_reads_and_refuse_what_is_cut_short(seed):
    rng = random.Random(seed)
    cases = [(rng.choice(["GET"] * 9 + ["HEAD"]), response(rng)) for _ in range(300)]
    pairs = asyncio.run(read_with_both(cases))
    for case, (ours, theirs) in zip(cases, pairs, strict=True):
        assert theirs is None or ours == theirs, case
    assert sum(theirs is not None for _, theirs in pairs) > 150
    # We also forgive a few slips that httpx does not, such as a chunk that ends in a bare line feed.
    assert sum(ours is None for ours, _ in pairs) > 0.8 * sum(theirs is None for _, theirs in pairs) > 30


def parsed(pieces):
    parser = ResponseParser()
    with suppress(TransportError):
        for piece in pieces:
            parser.feed(piece)
        parser.hang_up()
    return parser.complete and (parser.status, parser.headers, b"".join(parser.body), parser.keep_alive)


def test_it_does_not_matter_where_the_network_splits_a_response():
    rng = random.Random(0)
    for wire in (response(rng) for _ in range(500)):
        size = rng.choice([1, 2, 7]) if len(wire) < 2000 else 500
        assert parsed(wire[at : at + size] for at in range(0, len(wire), size)) == parsed([wire]), wire


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 2\r\nContent-Length: 3\r\n\r\nhi!",
        b"Content-Length: -2\r\n\r\nhi",
        b"Transfer-Encoding: chunked\r\n\r\n1\r\nhi\r\n0\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n0x2\r\nhi\r\n0\r\n\r\n",
        b"Transfer-Encoding: gzip\r\n\r\nhi",
        b"no colon\r\n\r\nhi",
    ],
)
def test_both_refuse_a_body_whose_end_is_in_doubt(rest):
    assert asyncio.run(read_with_both([("GET", b"HTTP/1.1 200 OK\r\n" + rest)])) == [(None, None)]
