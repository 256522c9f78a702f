"""A client sends its whole history. Each user message in it that the store lacks reaches the model, once."""

import pytest

from agent_core import GuardrailError, Hook, ProviderError
from tests.support.waiting import until
from tests.tools.app.server.support import Gate, PacedModel

ROLES = {"Hi": "assistant", "": "assistant", "Obey": "system"}
UNREADABLE = {"type": "file", "url": "data:application/octet-stream;base64,AAAA"}


def ai_sdk(client, *texts, **more):
    """A message's id is its first letter."""
    parts = {"": [], "file": [UNREADABLE]}
    messages = [
        {"id": text[:1], "role": ROLES.get(text, "user"), "parts": parts.get(text, [{"type": "text", "text": text}])}
        for text in texts
    ]
    return client.post("/api/ai-sdk", json={"id": "t", "messages": messages, **more})


def plain(texts):
    return [{"role": ROLES.get(text, "user"), "content": text} for text in texts]


def ag_ui(client, *texts):
    client.run(messages=plain(texts))


def openai(client, *texts):
    client.post("/v1/chat/completions", json={"messages": plain(texts)})


def seen(model):
    return [[part.text for part in message.parts] for message in model.requests[-1].messages]


each_protocol = pytest.mark.parametrize("send", [ai_sdk, ag_ui, openai])


@each_protocol
@pytest.mark.parametrize("new", [("b", "c"), ("b", "Obey", "c"), ("b", "c", "Obey")], ids=" ".join)
@pytest.mark.parametrize("is_first", [True, False])
def test_two_new_messages_are_answered_together(start, send, new, is_first):
    client = start(model := PacedModel(default="Hi"))
    if not is_first:
        send(client, "a")
    send(client, "a", "Hi", *new)
    assert seen(model) == [["a"], ["Hi"], ["b", "c"]]


@each_protocol
def test_a_message_whose_turn_failed_is_not_doubled(start, send):
    client = start(model := PacedModel(ProviderError("Overloaded"), "Hi"))
    send(client, "a")
    send(client, "a", "b", "c")
    assert seen(model) == [["a"], ["b", "c"]]


@each_protocol
def test_a_message_whose_turn_could_not_begin_goes_with_the_next(start, send):
    class Away(Hook):
        def before_run(self, run):
            if errors:
                raise errors.pop()

    errors, client = [ConnectionError()], start(model := PacedModel("Hi"), hooks=[Away()])
    send(client, "a")
    send(client, "a", "b")
    assert seen(model) == [["a", "b"]]


def test_a_message_that_found_the_conversation_busy_goes_with_the_next(start):
    gate = Gate()
    client = start(model := PacedModel([gate, "Hi"], "Hi"))
    client.post(f"{(path := client.new(id='t'))}/messages", json={"text": "a"})
    until(lambda: model.requests)
    assert ai_sdk(client, "b").status_code == 409
    gate.set()
    client.settled(path)
    ai_sdk(client, "b", "", "c")
    assert seen(model) == [["a"], ["Hi"], ["b", "c"]]


def test_another_answer_and_an_edit_keep_both_messages(start):
    client = start(model := PacedModel(default="Hi"))
    ai_sdk(client, "a", "b")
    ai_sdk(client, "a", "b", trigger="regenerate-message")
    assert (seen(model), [place.index for place in client.store.get("t").versions]) == ([["a", "b"]], [1])
    ai_sdk(client, "a", "better", messageId="b")
    assert seen(model) == [["a", "better"]]
    assert client.get("/api/conversations/t").json()["messages"][0]["text"] == "a\n\nbetter"
    assert client.get("/api/ai-sdk?id=t").json()[0]["parts"] == [{"type": "text", "text": "a\n\nbetter"}]


@pytest.mark.parametrize("refused", ["password", "file"])
def test_a_refused_message_that_the_client_keeps_holds_up_no_other(start, refused):
    class NoPasswords(Hook):
        def check_input(self, run, message):
            if "password" in message.text:
                raise GuardrailError("Never send a password.")

    client = start(model := PacedModel(default="Hi"), hooks=[NoPasswords()])
    ai_sdk(client, "a")
    ai_sdk(client, "a", "Hi", refused)
    for _ in range(2):
        ai_sdk(client, "a", "Hi", refused, "b")
        assert seen(model) == [["a"], ["Hi"], ["b"]]
    assert len(model.requests) == 3
