import pytest

from agent_core import Agent, Context, ContextOverflowError, Media, Message, Model, SlidingWindow, Summary, TokenWindow
from agent_core.testing import ScriptedModel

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


@pytest.mark.parametrize("strategy", STRATEGIES, ids=repr)
@pytest.mark.parametrize("answered", [False, True])
def test_such_messages_are_found_in_a_context_that_does_not_mark_them(strategy, answered):
    model, huge = windowed(), Message.user(HUGE["text"])
    context = history().append(*([huge, Message.assistant("Read")] if answered else [huge] * 3))
    assert Agent(model, compaction=strategy).run("And now?", context=context).text == "Fine"
    if not (answered and isinstance(strategy, TokenWindow)):  # That drops by size, before any model refuses.
        assert "fact 0" in last_sent(model)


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
