"""What is sent of a conversation that is too long, or of a message that is too large."""

import pytest

from agent_core import (
    Agent,
    Compacted,
    Context,
    ContextOverflowError,
    GuardrailError,
    Hook,
    Media,
    Message,
    Model,
    ModelFinished,
    Profile,
    ProviderError,
    SlidingWindow,
    Summary,
    Text,
    TokenWindow,
    Usage,
)
from agent_core.extend.storage import compactions
from agent_core.testing import ScriptedModel
from tests.core.context.test_context import chat
from tests.support.replies import Reply
from tests.support.server import Raw, error

HUGE = {
    "text": "word " * 200_000,
    "text file": ["Read this", Media.from_bytes(b"line\n" * 200_000, "text/plain", "big.txt")],
    "PDF": ["Read this", Media.from_bytes(b"%PDF" * 250_000, "application/pdf", "big.pdf")],
    "many parts": ["x" * 1000] * 1000,
}
STRATEGIES = [None, SlidingWindow(10), TokenWindow(4000), Summary(4000)]


def windowed(limit=20_000, *, counts=False, name="small"):
    """A model that refuses what is over its limit, with or without saying by how much."""

    def answer(request):
        parts = [part for message in request.messages for part in message.parts]
        size = sum(len(part.data if isinstance(part, Media) else part.text) for part in parts)
        if size > limit:
            raise ContextOverflowError(f"m (400): {size // 4} tokens > {limit // 4} maximum" if counts else "Too large")
        return "The gist" if request.purpose == "summary" else "Fine"

    provider = ScriptedModel(*[answer] * 1000)
    provider.model = name
    return Model(provider)


def history():
    return Context([m for n in range(3) for m in (Message.user(f"fact {n} " + "x" * 500), Message.assistant("Noted"))])


def failed(agent, given, context):
    with pytest.raises(ContextOverflowError, match="latest message is too large") as caught:
        agent.run(given, context=context)
    return Context.from_json(caught.value.context.to_json())


def last_sent(model):
    return " ".join(message.text for message in model.provider.requests[-1].messages)


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize("strategy", STRATEGIES, ids=repr)
@pytest.mark.parametrize("kind", HUGE)
def test_a_message_too_large_for_any_request_fails_only_its_own_turn(kind, strategy, counts):
    model = windowed(counts=counts)
    agent = Agent(model, compaction=strategy)
    context = failed(agent, HUGE[kind], history())
    huge = context.messages[-1]
    for _ in range(2):
        requests = len(model.provider.requests)
        context = agent.run("And now?", context=context).context
        assert len(model.provider.requests) == requests + 1
        assert all(words in last_sent(model) for words in ("fact 0", "fact 2", "too large to send whole"))
    assert context.messages[6] == huge and huge.parts[-1].size() >= 1000


@pytest.mark.parametrize("strategy", [None, Summary(4000)], ids=repr)
@pytest.mark.parametrize("answered", [False, True])
def test_such_a_message_that_has_not_failed_a_turn_is_summarised_whole(strategy, answered):
    model, huge = windowed(), Message.user("word " * 20_000)
    context = history().append(*([huge, Message.assistant("Read")] if answered else [huge] * 2))
    assert Agent(model, compaction=strategy).run("And now?", context=context).text == "Fine"
    read = [r.messages[0].text for r in model.provider.requests if r.purpose == "summary"]
    assert "The gist" in last_sent(model) and sum(text.count("word") for text in read if len(text) <= 20_000) > 19_990


def test_sending_it_again_fails_again_and_a_larger_model_gets_it_whole():
    small, large = windowed(), windowed(2_000_000, name="large")
    context = failed(Agent(small), None, failed(Agent(small), HUGE["text"], history()))
    context = Agent(large).run("Try it now", context=context).context
    assert HUGE["text"] in last_sent(large)
    assert Agent(small).run("And you?", context=context).text == "Fine"


def test_a_summary_reads_only_the_start_of_it():
    model = windowed()
    agent = Agent(model, compaction=Summary(1000))
    context = failed(agent, HUGE["text"], history())
    for _ in range(4):
        context = agent.run("y" * 1000, context=context).context
    assert "The gist" in last_sent(model) and len(model.provider.requests) < 12


def test_a_message_that_failed_for_another_reason_outlasts_old_history():
    model, pasted = windowed(), "pasted " * 600
    old = [m for _ in range(20) for m in (Message.user("x" * 1000), Message.assistant("Noted"))]
    Agent(model).run("Try again", context=Context([*old, Message.user(pasted)]))
    assert pasted in last_sent(model)


def test_a_small_file_with_too_many_pages():
    def answer(request):
        if any(isinstance(part, Media) for message in request.messages for part in message.parts):
            raise ContextOverflowError("Too large")
        return "Fine"

    model = Model(ScriptedModel(*[answer] * 10))
    old = Context([m for n in range(20) for m in (Message.user(f"fact {n} " * 500), Message.assistant("Noted"))])
    book = Message.user("Read this", Media.from_url("https://example.com/book.pdf"))
    assert Agent(model).run("And now?", context=failed(Agent(model), book, old)).text == "Fine"
    assert "fact 0" in last_sent(model)


def test_sliding_window_changes_what_is_sent_and_not_what_is_stored():
    model = ScriptedModel("Done")
    result = Agent(model, instructions="Keep me", compaction=SlidingWindow(2)).run("Now", context=chat(5))
    assert [m.text[:3] for m in model.requests[0].messages] == ["q4 ", "a4", "Now"]
    assert (model.requests[0].instructions, len(result.context.messages)) == ("Keep me", 12)


def test_token_window_keeps_its_prefix_between_cuts():
    model = ScriptedModel(*["ok"] * 40)
    agent, context = Agent(model, compaction=TokenWindow(1000)), None
    for turn in range(40):
        context = agent.run(f"{turn} " + "x" * 400, context=context).context
    assert max(sum(m.size for m in request.messages) for request in model.requests) <= 4000
    assert 3 <= len({request.messages[0].text for request in model.requests}) <= 8


def test_a_summary_is_made_once_counted_and_saved():
    writer, model = ScriptedModel("The gist"), ScriptedModel("One", "Two")
    agent = Agent(model, compaction=Summary(500, writer))
    first = agent.run("Now", context=chat(6, 400))
    agent.run("More", context=Context.from_json(first.context.to_json()))
    assert "q0" in writer.requests[0].messages[0].text
    assert all("The gist" in r.messages[0].text and "q0" not in str(r.messages) for r in model.requests)
    assert first.usage.input_tokens > first.message.usage.input_tokens and first.usage == first.context.usage


@pytest.mark.parametrize(
    "failure", [ProviderError("Down"), " ", Message("assistant", [Text("The")], finish_reason="length")]
)
def test_a_summary_that_fails_is_cut_or_is_empty_drops_nothing(caplog, failure):
    model, writer = ScriptedModel("Fine", "Fine"), ScriptedModel(failure)
    agent = Agent(model, compaction=Summary(500, writer))
    agent.run("More", context=agent.run("Now", context=chat(6, 400)).context)
    assert [len(request.messages) for request in model.requests] == [13, 15]
    assert "summary failed" in caplog.text and len(writer.requests) == 1
    refusing = ScriptedModel(ContextOverflowError("Too large"), failure)
    with pytest.raises(ContextOverflowError, match="summary failed"):
        Agent(refusing).run("Now", context=chat(6, 400))


def test_a_known_window_is_summarised_by_the_providers_count_before_it_is_full():
    dense = Message("assistant", [Text("Noted")], usage=Usage(170_000, 1))
    provider = ScriptedModel(dense, "The gist", "Fine", "Fine")
    agent = Agent(Model(provider, profile="claude-haiku-4-5"))
    with agent.stream("Now", context=agent.run("Hi", context=chat(100, 2000)).context) as stream:
        (event,) = [event for event in stream if isinstance(event, Compacted)]
    agent.run("More", context=stream.context)
    assert [request.purpose for request in provider.requests] == ["reply", "summary", "reply", "reply"]
    assert (event.kind, event.summary) == ("summary", "The gist") and "The gist" in provider.requests[3].messages[
        0
    ].text


def test_a_window_that_a_refusal_stated_is_not_run_into_again():
    model, context = windowed(counts=True), None
    for turn in range(60):
        context = Agent(model).run(f"{turn} " + "x" * 1000, context=context).context
    assert sum(request.purpose == "reply" for request in model.provider.requests) == 61


def test_with_compaction_off_an_overflow_is_raised():
    model = windowed()
    with pytest.raises(ContextOverflowError):
        Agent(model, compaction=False).run("Now", context=chat(30, 1000))
    assert len(model.provider.requests) == 1


@pytest.mark.parametrize(
    ("format", "refusal"),
    [
        ("openai", error(400, "Your input exceeds the context window", code="context_length_exceeded")),
        ("anthropic", error(400, "prompt is too long: 5000 tokens > 1000 maximum")),
        ("gemini", error(400, "The input token count (5000) exceeds the maximum number of tokens allowed (1000).")),
        ("openai-chat", error(500, "the request exceeds the available context size")),
        ("openai-chat", error(400, "tokens in request more than max tokens allowed")),
        ("openai-chat", error(400, "Input tokens exceed the configured limit of 4,000 tokens.")),
        ("openai-chat", error(422, "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000")),
        ("openai-chat", error(400, "Current length is 5000 while limit is 4096")),
        ("openai-chat", Raw("Request Entity Too Large", 413)),
        ("openai", error(429, "Request too large for m on tokens per min (TPM): Limit 3000, Requested 5100.")),
    ],
)
def test_an_overflow_is_summarised_and_sent_again(server, format, refusal):
    server.script(refusal).default = lambda request: "The gist" if b"Summarise" in request.raw else "Fits"
    assert Agent(server.model(format)).run("Now", context=chat(20, 1000)).text == "Fits"
    first, *summaries, last = [request.raw for request in server.requests]
    assert len(last) < len(first) / 2 and b"Now" in last and b"The gist" in last
    assert all(b"q%d " % turn in b"".join([*summaries, last]) for turn in range(20))


@pytest.mark.parametrize("provider", ["ollama", "openai-chat"])
def test_a_server_that_silently_cuts_the_prompt_has_overflowed(server, provider):
    def answer(request):
        text = " ".join(message["content"] for message in request.body["messages"])
        read = text[-4096 * 4 :]
        return Reply("No peanuts" if "peanuts" in read else "Satay", usage=(len(read) // 4, 1))

    server.default = answer
    agent, context = Agent(server.model(provider)), None
    for said in ["I am allergic to peanuts.", *["word " * 400] * 20]:
        context = agent.run(said, context=context).context
    assert {message.text for message in context.messages[1::2]} == {"No peanuts"}
    with pytest.raises(ContextOverflowError, match="counted 4,096 input tokens.*OLLAMA_CONTEXT_LENGTH"):
        agent.run("word " * 40_000)


@pytest.mark.parametrize(("text", "counted"), [("word " * 4000, 4000), ("-" * 90_000, 1500), ("word " * 9000, 10)])
def test_a_count_that_is_possible_or_is_no_count_at_all_is_no_overflow(server, text, counted):
    assert Agent(server.script(Reply("Hi", usage=(counted, 1))).model("openai-chat")).run(text).text == "Hi"


def stated_window(result):
    return result.context.state["core.compaction"]["window"]


@pytest.mark.parametrize(
    ("words", "window"),
    [
        ("prompt is too long: 5100 tokens > 4096 maximum (request 20270101, upstream 127.0.0.1:8000)", 4096),
        ("maximum context length is 4,096 tokens. You requested 6,000 tokens (5,000 in the messages, 1,000 in", 4096),
        ("The input token count (5100) exceeds the maximum number of tokens allowed (4096).", 4096),
        ("Current length is 5100 while limit is 4096", 4096),
        ("Request too large on tokens per min (TPM): Limit 4096, Requested 5100. Worker 4200", 4096),
        ("Prompt contains 5100 tokens, too large for model with 4096 maximum context length", 4096),
        ("context length of 4096 tokens exceeded (error 1261)", None),
    ],
)
def test_only_a_number_that_is_called_a_size_is_taken_for_the_window(server, words, window):
    server.script(error(400, words)).default = "Fits"
    assert stated_window(Agent(server.model()).run("Now " * 50, context=chat(20, 1000))) == window


def test_a_refusal_does_not_raise_the_window_that_was_given():
    provider = ScriptedModel(ContextOverflowError("m: 900000 tokens > 800000 maximum"), *["Fits"] * 5)
    model = Model(provider, profile=Profile(context_window=32_000))
    assert stated_window(Agent(model).run("Now", context=chat(20, 1000))) == 32_000


@pytest.mark.parametrize(("field", "is_overflow"), [("messages[1].content", True), ("safety_identifier", False)])
def test_a_string_that_is_too_long_is_an_overflow_only_if_it_is_a_messages_content(server, field, is_overflow):
    words = "string too long. Expected a string with maximum length 1024, but got a string with length 2000 instead."
    with pytest.raises(ProviderError) as caught:
        Agent(server.script(error(400, f"Invalid '{field}': {words}")).model(), compaction=False).run("Hi")
    assert isinstance(caught.value, ContextOverflowError) == is_overflow


def test_a_fallbacks_small_window_is_not_taken_for_the_models_own():
    model = Model(ScriptedModel(ProviderError("Down"), "Read"))
    agent = Agent(model, fallbacks=[windowed(counts=True)])
    assert agent.run("Try again", context=failed(agent, HUGE["text"], history())).text == "Read"
    assert HUGE["text"] in last_sent(model) and len(model.provider.requests) == 2


def test_an_overflow_is_mended_though_the_fallback_is_down():
    agent = Agent(windowed(counts=True), fallbacks=[ScriptedModel()])
    assert agent.run("Now", context=chat(30, 1000)).text == "Fine"


def test_a_summary_is_not_cut_at_the_models_stop_words():
    model = Model(ScriptedModel("Ann is here.\nShe is allergic.", "Fine\nMore"), settings={"stop": ["\n"]})
    assert Agent(model, compaction=Summary(1000)).run("Now", context=chat(12, 400)).text == "Fine"
    assert "allergic" in last_sent(model)


def test_a_summary_goes_where_the_agents_extra_body_sends_its_replies(server):
    def answer(request):
        if b"Summarise" in request.raw and "parallel_calls" in request.body:
            return error(400, "It is only allowed beside definitions", param="parallel_calls")
        return "The gist"

    server.default, settings = answer, {"extra_body": {"provider": {"zdr": True}, "parallel_calls": False}}
    Agent(server.model(), settings=settings, compaction=Summary(1000)).run("Now", context=chat(12, 400))
    assert [body.get("provider") for body in server.bodies] == [{"zdr": True}] * 3
    assert b"The gist" in server.requests[-1].raw
    other = Summary(1000, server.model(name="other"))
    Agent(server.model(), settings=settings, compaction=other).run("Now", context=chat(12, 400))
    assert ["provider" in body for body in server.bodies[3:]] == [False, True]


def test_a_window_that_was_run_into_gives_way_once_a_larger_one_is_given():
    context = Agent(windowed(counts=True)).run("Now", context=chat(30, 1000)).context
    enlarged = Model(windowed(200_000).provider, profile=Profile(context_window=50_000))
    Agent(enlarged).run("More", context=context.append(*chat(30, 1000).messages))
    assert [request.purpose for request in enlarged.provider.requests] == ["reply"]


def test_a_limit_for_short_replies_does_not_fail_every_summary(server):
    server.default = lambda sent: (
        Reply("The", finish="length") if b"Summarise" in sent.raw and b"max_" in sent.raw else "The gist"
    )
    Agent(server.model(settings={"max_tokens": 100}), compaction=Summary(1000)).run("Now", context=chat(12, 400))
    assert b"The gist" in server.requests[-1].raw and server.bodies[-1]["max_completion_tokens"] == 100


@pytest.mark.parametrize("strategy", [SlidingWindow(1), TokenWindow(200), Summary(200)], ids=repr)
def test_a_steered_turn_keeps_its_task_and_the_next_turn_does_not(strategy):
    model = ScriptedModel(*[lambda request: "The gist" if request.purpose == "summary" else "word " * 400] * 20)
    agent, notes = Agent(model, compaction=strategy), ["In French.", "Be brief."]
    stream = agent.stream("The task", context=history())
    for event in stream:
        if isinstance(event, ModelFinished) and notes:
            stream.steer(notes.pop(0))
    sent = " ".join(message.text for message in model.requests[-1].messages)
    assert "The task In French. Be brief." in sent and "word" not in sent
    agent.run("Another task", context=Context.from_json(event.result.context.to_json()))
    assert "The task" not in " ".join(message.text for message in model.requests[-1].messages)


@pytest.mark.parametrize(
    ("outcome", "shown", "sent"),
    [("The [hidden]", "The [hidden]", "The [hidden]"), ("T", "", "The gist"), (GuardrailError("No"), "", "The gist")],
)
def test_a_summary_passes_the_checks_or_is_shown_only_to_the_model(outcome, shown, sent):
    class Check(Hook):
        def check_output(self, run, output):
            if "gist" in output and isinstance(outcome, Exception):
                raise outcome
            return outcome if "gist" in output else None

    model = windowed()
    events = list(Agent(model, compaction=Summary(200), hooks=[Check()]).stream("Go", context=history()))
    changes = [event for event in events if isinstance(event, Compacted)] + compactions(events[-1].result.context)
    assert [(change.kind, change.summary) for change in changes] == [("summary", shown)] * 2
    assert sent in last_sent(model)


@pytest.mark.parametrize(("task", "notes"), [(10, [4000] * 8), (12_000, [11_000, 10])])
def test_messages_that_steer_a_turn_never_overflow_the_window(task, notes):
    agent, notes = Agent(windowed(counts=True)), list(notes)
    stream = agent.stream("t" * task)
    for event in stream:
        if isinstance(event, ModelFinished) and notes:
            stream.steer("n" * notes.pop(0))
    assert agent.run("And now?", context=event.result.context).text == "Fine"
