import gc
import weakref

from hypothesis import given
from hypothesis import strategies as st

from agent_core import Agent, Message
from agent_core.extend.plumbing import Fold


def texts(earlier, messages, start):
    return earlier + tuple(message.text for message in messages[start:])


@given(st.lists(st.lists(st.integers(0, 4), max_size=6), max_size=12))
def test_a_fold_is_right_however_the_history_was_changed(histories):
    messages = [Message.user(str(number)) for number in range(5)]
    for numbers in histories:
        assert Fold("test.texts", ()).of([messages[n] for n in numbers], texts) == tuple(map(str, numbers))


def test_a_fold_reads_only_what_a_history_has_gained():
    starts = []

    def noted(earlier, messages, start):
        starts.append(start)
        return texts(earlier, messages, start)

    fold, messages = Fold("test.texts", ()), [Message.user(letter) for letter in "abcde"]
    assert [len(fold.of(messages[:length], noted)) for length in (2, 2, 5)] == [2, 2, 5]
    assert starts == [0, 2]


def test_a_conversation_is_freed_without_the_cycle_collector(server):
    agent = Agent(server.script("One", "Two").model())
    gc.disable()
    try:
        context = agent.run("Again", context=agent.run("Hi").context).context
        kept = [weakref.ref(message) for message in context.messages]
        assert len(kept) == 4
        del context
        Agent(lambda request: "Other").run("Hi")  # The thread of the sync API holds its last job.
        assert [reference() for reference in kept] == [None] * 4
    finally:
        gc.enable()
