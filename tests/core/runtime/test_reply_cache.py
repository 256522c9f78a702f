import asyncio
import json
import subprocess
import sys

import httpx
import pytest
from attrs import evolve

from agent_core import (
    Agent,
    AgentError,
    ConfigurationError,
    Hook,
    Media,
    Message,
    Model,
    Prices,
    ProviderError,
    ReplyCache,
    Text,
    TextDelta,
    Usage,
)
from agent_core.testing import ScriptedModel
from agent_core.transport import LeasingTransport
from tests.support.replies import Reply


@pytest.fixture
def path(tmp_path):
    return tmp_path / "replies" / "cache.jsonl"


def test_a_second_pass_is_free_streamed_or_not(server, path):
    model = server.script(Reply("High water", reasoning="Hmm"), "At noon").model(prices=Prices(input=1, output=1))
    first = Agent(model, hooks=[ReplyCache(path)]).run("Tide?")
    Agent(model, hooks=[ReplyCache(path)]).run("When?", context=first.context)
    replaying = Agent(model, hooks=[ReplyCache(path, replay_only=True)])
    events = list(replaying.stream("Tide?"))
    again = events[-1].result
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == again.text == "High water"
    assert (again.message.reasoning, again.cost, again.usage.total_tokens) == ("Hmm", 0, 0) and first.cost > 0
    assert replaying.run("When?", context=again.context).text == "At noon" and len(server.requests) == 2


@pytest.mark.parametrize(
    "change", [{"instructions": "Be brief."}, {"settings": {"temperature": 0}}, {"output": int}, {"name": "other"}]
)
def test_whatever_can_change_a_reply_is_another_request(server, path, change):
    server.default = "1"
    agent = Agent(server.model(), hooks=[ReplyCache(path)])
    agent.run("Go")
    agent.copy(**({"model": server.model(**change)} if "name" in change else change)).run("Go")
    agent.run("Go")
    assert len(server.requests) == 2


def test_the_file_is_readable_and_holds_no_key_and_no_attachment(server, path):
    model = server.script("Café").model(api_key="sk-secret-1", settings={"extra_body": {"token": "sk-secret-2"}})
    Agent(model, hooks=[ReplyCache(path)]).run(["Look", Media.from_bytes(b"\x89PNG", "image/png")])
    text = path.read_text(encoding="utf-8")
    assert json.loads(text)["reply"]["parts"][0]["text"] == "Café" and "Café" in text and "Look" in text
    assert "sk-secret" not in text and "iVBOR" not in text


def test_a_miss_shows_how_it_differs_from_the_nearest(server, path):
    server.default = "Hi"
    recording = Agent(server.model(), hooks=[ReplyCache(path)])
    for text in ("Something else entirely", "word " * 200 + "tide at Brest"):
        recording.run(text)
    with pytest.raises(AgentError, match=r"(?s)\n-.*tide at Brest.*\n\+.*tide at Oslo") as caught:
        recording.copy(hooks=[ReplyCache(path, replay_only=True)]).run("word " * 200 + "tide at Oslo")
    assert len(server.requests) == 2 and len(str(caught.value)) < 1200


def test_a_line_cut_at_any_byte_loses_only_itself(path):
    def script():
        return ScriptedModel(*[lambda request: request.messages[0].text.upper() + "é"] * 2)

    list(Agent(script(), hooks=[ReplyCache(path)]).map(["a", "b"], concurrency=1))
    whole = path.read_bytes()
    for end in range(0, len(whole) - 1, 7):
        path.write_bytes(whole[:end])
        model = script()
        list(Agent(model, hooks=[ReplyCache(path)]).map(["a", "b"]))
        assert len(model.requests) == (2 if end < whole.index(b"\n") else 1)
        assert Agent(model, hooks=[ReplyCache(path, replay_only=True)]).run("b").text == "Bé"


def test_a_file_that_an_editor_has_saved(path):
    agent = Agent(ScriptedModel("A", "B"), hooks=[ReplyCache(path)])
    assert [agent.run(text).text for text in "aba"] == ["A", "B", "A"]
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n").replace(b'"B"', b'"Edited"'))
    assert [agent.run(text).text for text in "ba"] == ["Edited", "A"]


def test_another_file_is_left_alone(tmp_path):
    (tmp_path / "inputs.jsonl").write_text('{"text": "a"}\n')
    with pytest.raises(ConfigurationError, match="not a reply cache"):
        Agent(ScriptedModel("A"), hooks=[ReplyCache(tmp_path / "inputs.jsonl")]).run("a")


def test_two_processes_share_a_file(path):
    code = (
        "import sys; from agent_core import Agent, ReplyCache\n"
        "def model(request): return request.messages[0].text * 3000\n"
        "list(Agent(model, hooks=[ReplyCache(sys.argv[1])]).map(f'{sys.argv[2]}{n}' for n in range(100)))"
    )
    writers = [subprocess.Popen([sys.executable, "-c", code, path, name]) for name in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert len({json.loads(line)["key"] for line in path.read_text().split("\n") if line}) == 200


def test_equal_requests_at_once_are_paid_for_once(server, path):
    server.script("One", "Two", "Three")
    cache = ReplyCache(path)
    outcomes = Agent(server.model(), hooks=[cache, cache]).map(["Hi"] * 3)
    assert [outcome.text for outcome in outcomes] == ["One"] * 3 and len(server.requests) == 1


def test_equal_streams_at_once_end_with_the_reply_that_is_kept(path):
    both_asked, answers = asyncio.Barrier(2), ["One", "Two"]

    async def reply(request):
        await both_asked.wait()
        return Message("assistant", [Text(answers.pop(0))], usage=Usage(10, 1))

    async def streamed(agent):
        return [event async for event in agent.astream("Hi")][-1].result

    async def twins(agent):
        return await asyncio.gather(streamed(agent), streamed(agent))

    results = asyncio.run(twins(Agent(reply, hooks=[ReplyCache(path)])))
    assert [(result.text, result.context.usage.input_tokens) for result in results] == [("One", 10)] * 2
    assert Agent(reply, hooks=[ReplyCache(path, replay_only=True)]).run("Hi").text == "One"


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    Agent(lambda _: "Hi", hooks=[ReplyCache("~/replies.jsonl")]).run("Hi")
    assert (tmp_path / "replies.jsonl").exists()


def saying(text):
    return lambda request: text


def test_no_model_is_answered_with_anothers_reply(server, path):
    server.script("first", "second", "third")
    address = server.model().base_url
    served = [server.model(), Model("openai-chat:m", base_url=f"{address}/2"), server.model(headers={"x-user": "bob"})]
    models = [*served, ScriptedModel("a"), ScriptedModel("b"), saying("c"), saying("d"), lambda _: "e", lambda _: "f"]
    for replay_only in (False, True):
        texts = [Agent(model, hooks=[ReplyCache(path, replay_only=replay_only)]).run("Hi").text for model in models]
        assert texts == ["first", "second", "third", *"abcdef"]


def test_a_function_that_counts_its_calls_is_still_the_same_model(path):
    count = 0

    def model(request):
        nonlocal count
        count += 1
        return str(count)

    assert [Agent(model, hooks=[ReplyCache(path)]).run("Hi").text for _ in range(2)] == ["1", "1"]


def test_the_key_is_of_the_request_as_later_hooks_leave_it(path):
    class PerUser(Hook):
        async def wrap_model_call(self, run, request, call_next):
            return await call_next(evolve(request, instructions=run.deps))

    agent = Agent(lambda request: request.instructions, hooks=[ReplyCache(path), PerUser()])
    assert [agent.run("Hi", deps=user).text for user in ("ann", "bob", "ann")] == ["ann", "bob", "ann"]
    assert len(path.read_text().splitlines()) == 2


def test_a_fallbacks_reply_is_given_only_in_that_fallbacks_place(path):
    agent = Agent(ScriptedModel(ProviderError("Down."), "main"), fallbacks=[saying("fallback")])
    recording, replaying = (agent.copy(hooks=[ReplyCache(path, replay_only=only)]) for only in (False, True))
    texts = [each.run("Hi").text for each in (recording, replaying, recording, replaying)]
    assert texts == ["fallback", "fallback", "main", "main"]


def test_the_file_grows_linearly_with_a_conversation(path):
    agent, context, sizes = Agent(saying("Yes. " * 50), hooks=[ReplyCache(path)]), None, []
    for _ in range(50):
        context = agent.run("And then? " * 50, context=context).context
        sizes.append(path.stat().st_size)
    assert sizes[49] < 11 * sizes[4]


def test_the_headers_of_a_models_client_tell_it_apart_except_for_a_key(server, path):
    def answer(**headers):
        client = httpx.AsyncClient(headers=headers, transport=LeasingTransport())
        return Agent(server.model(http_client=client), hooks=[ReplyCache(path)]).run("Hi").text

    server.script("For billing", "For legal")
    answers = [answer(team="billing"), answer(team="legal"), answer(team="billing", authorization="Bearer k")]
    assert answers == ["For billing", "For legal", "For billing"]
