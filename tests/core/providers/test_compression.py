"""Compressed replies, honest and not."""

import gzip
import json
import tracemalloc
import zlib
from functools import reduce

import brotli
import pytest
import zstandard

from agent_core import Agent, ProviderError
from tests.support.replies import Reply, sse
from tests.support.server import Raw

COMPRESS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "Deflate": lambda data: zlib.compress(data, wbits=-zlib.MAX_WBITS),  # As some servers send it, with no header.
    "br": lambda data: brotli.compress(data, quality=4),
    "zstd": zstandard.compress,
    "identity": bytes,
    "utf-8": bytes,
}


def compressed(data, encoding, **headers):
    body = reduce(lambda data, name: COMPRESS[name](data), encoding.split(", "), data)
    return Raw(body, headers={"content-encoding": encoding, **headers})


@pytest.mark.parametrize("encoding", [*COMPRESS, "gzip, br", "zstd, identity, gzip"])
def test_a_reply_is_read_in_every_encoding(server, encoding):
    reply = Reply(" ".join(map(str, range(5000))), piece=500)
    events = "".join(sse(reply.events("openai-chat"))).encode()
    server.script(compressed(json.dumps(reply.body("openai-chat")).encode(), encoding))
    server.script(compressed(events, encoding, **{"content-type": "text/event-stream"}))
    agent = Agent(server.model())
    assert agent.run("Hi").text == list(agent.stream("Hi"))[-1].result.text == reply.text


@pytest.mark.parametrize("encoding", ["deflate", "br", "zstd", "gzip, gzip"])
def test_a_bomb_is_refused_before_it_is_inflated(server, encoding, monkeypatch):
    monkeypatch.setattr("agent_core.providers.response_body.MAX_RESPONSE_BYTES", 2**20)
    agent = Agent(server.script("Warm", compressed(bytes(100 * 2**20), encoding)).model())
    agent.run("Hi")
    tracemalloc.start()
    try:
        with pytest.raises(ProviderError, match="over the limit"):
            agent.run("Hi")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50 * 2**20


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (Raw(gzip.compress(gzip.compress(b"") + bytes(2**23)), headers={"content-encoding": "gzip, gzip"}), "holding"),
        (compressed(b"{}", ", ".join(["gzip"] * 5)), "more than 4 times"),
        (Raw(b"plain", headers={"content-encoding": "gzip"}), "incorrect header"),
    ],
    ids=["padded", "stacked", "mislabelled"],
)
def test_a_body_that_cannot_be_inflated_says_why(server, answer, reason):
    with pytest.raises(ProviderError, match=reason):
        Agent(server.script(answer).model(max_retries=0)).run("Hi")
