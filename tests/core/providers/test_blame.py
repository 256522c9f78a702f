"""Only the reply is blamed on the reply, because a bad reply is asked for again and paid for again."""

import httpx
import pytest

from agent_core import Agent, ProviderError
from tests.support.server import FORMATS, Raw

KINDS = pytest.mark.parametrize("kind", [TypeError, ValueError, KeyError, AttributeError])


@KINDS
def test_a_bug_in_sending_is_raised_as_it_is_and_not_retried(server, kind):
    attempts = []

    def broken(request):
        attempts.append(request)
        raise kind("a bug")

    model = server.model("anthropic", http_client=httpx.AsyncClient(transport=httpx.MockTransport(broken)))
    with pytest.raises(kind, match="a bug") as caught:
        Agent(model).run("Hi")
    assert type(caught.value) is kind and len(attempts) == 1


@KINDS
@pytest.mark.parametrize("media_type", ["application/json", "text/event-stream"])
def test_so_is_a_bug_in_receiving(server, kind, media_type):
    async def body():
        yield b" "
        raise kind("a bug")

    transport = httpx.MockTransport(lambda _: httpx.Response(200, headers={"content-type": media_type}, content=body()))
    with pytest.raises(kind, match="a bug") as caught:
        Agent(server.model(http_client=httpx.AsyncClient(transport=transport))).run("Hi")
    assert type(caught.value) is kind


def test_a_request_that_is_not_valid_is_not_retried(server):
    with pytest.raises(ProviderError, match="could not be sent") as caught:
        Agent(server.model(headers={"a b": "c"})).run("Hi")
    assert not caught.value.retryable


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "answer",
    [Raw("<html>"), Raw(dict.fromkeys(["choices", "content", "output", "candidates"], (1,)))],
    ids=["not JSON", "wrong shape"],
)
def test_a_reply_of_the_wrong_shape_is_still_blamed(server, format, answer):
    with pytest.raises(ProviderError, match="is not in the .* format") as caught:
        Agent(server.script(answer).model(format, max_retries=0)).run("Hi")
    assert caught.value.code == "malformed"
