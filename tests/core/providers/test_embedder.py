import time

import pytest

from agent_core import ConfigurationError, Embedder, ProviderError
from tests.support.server import Raw, error


def reply(text):
    return Raw(text, headers={"content-type": "application/json"})


def test_an_openai_server_is_asked_again_and_its_vectors_are_put_in_order(server):
    server.script(error(503), reply('{"data": [{"index": 1, "embedding": [2]}, {"index": 0, "embedding": [1]}]}'))
    embedder = Embedder("openai:e", base_url=server.url, api_key="k", retry_delay=0, document_prefix="passage: ")
    assert embedder.embed(["a", "b"]) == [[1.0], [2.0]]
    assert server.requests[1].path == "/embeddings" and server.requests[1].headers["authorization"] == "Bearer k"
    assert server.bodies[1] == {"model": "e", "input": ["passage: a", "passage: b"]}


def test_a_wrong_address_names_the_path_that_was_asked(server):
    server.script(Raw("Not Found", status=404))
    with pytest.raises(ProviderError, match=r"no /embeddings under .* need /v1\.$"):
        Embedder("openai:e", base_url=server.url, api_key="k").embed(["a"])


def test_gemini_is_sent_what_its_own_sdk_sends(server):
    genai = pytest.importorskip("google.genai")
    server.script(*[reply('{"embeddings": [{"values": [0.5]}]}')] * 2)
    assert Embedder("gemini:e", base_url=f"{server.url}/v1beta", api_key="k").embed(["a"], query=True) == [[0.5]]
    client = genai.Client(api_key="k", vertexai=False, http_options={"base_url": server.url, "api_version": "v1beta"})
    client.models.embed_content(model="e", contents=["a"], config={"task_type": "RETRIEVAL_QUERY"})
    ours, theirs = server.bodies
    theirs["requests"][0]["content"].pop("role", None)
    assert ours == theirs and server.requests[0].path == server.requests[1].path


@pytest.mark.parametrize("vectors", [None, [[1]], [[1], [1, 2]], [[1], [float("nan")]]])
def test_what_is_not_a_vector_for_each_text_is_refused(vectors):
    with pytest.raises(ProviderError, match="one vector"):
        Embedder(lambda texts: vectors).embed(["a", "b"])


def test_a_provider_without_embeddings_is_refused_at_once():
    with pytest.raises(ConfigurationError, match="cannot embed"):
        Embedder("anthropic:m")


def test_the_rate_limit_holds_between_batches(server):
    arrivals = []

    def answer(request):
        arrivals.append(time.monotonic())
        return Raw({"data": [{"embedding": [1]} for _ in request.body["input"]]})

    server.default, began = answer, time.monotonic()
    Embedder("openai:e", base_url=server.url, api_key="k", per_minute=200).embed(["a"] * 129)
    assert len(arrivals) == 3 and arrivals[-1] - began > 0.55


def test_the_longest_wait_is_for_all_retries_together(server):
    server.default = error(503, headers={"retry-after-ms": "60"})
    with pytest.raises(ProviderError):
        Embedder("openai:e", base_url=server.url, api_key="k", retry_delay=0, max_retry_wait=0.1).embed(["a"])
    assert len(server.requests) == 2


def test_extra_fields_are_sent_and_other_settings_refused(server):
    server.script(reply('{"data": [{"embedding": [2]}]}'))
    Embedder("openai:e", base_url=server.url, api_key="k", settings={"extra_body": {"dimensions": 1}}).embed(["a"])
    assert server.bodies == [{"model": "e", "input": ["a"], "dimensions": 1}]
    with pytest.raises(ConfigurationError, match="no use for the setting temperature"):
        Embedder("openai:e", settings={"temperature": 0})
