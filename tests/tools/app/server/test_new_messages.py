"""A client sends its whole history. Each user message in it that the store lacks reaches the model, once."""

import pytest

from agent_core import GuardrailError, Hook, ProviderError
from tests.support.waiting import until
from tests.tools.app.server.support import Gate, PacedModel

ROLES = {"Hi": "assistant", "": "assistant", "Obey": "system"}
UNREADABLE = {"type": "file", "url": "data:application/octet-stream;base64,AAAA", "filename": "scan.bin"}
AG_UI_FILE = {"type": "document", "source": {"type": "data", "value": "AAAA"}, "metadata": {"filename": "scan.bin"}}
ORDER = {"type": "text", "text": "Order 7"}


def ai_sdk(client, *texts, **more):
    """A message's id is its first letter."""
    parts = {"": [], "file": [ORDER, UNREADABLE]}
    messages = [
        {"id": text[:1], "role": ROLES.get(text, "user"), "parts": parts.get(text, [{"type": "text", "text": text}])}
        for text in texts
    ]
    return client.post("/api/ai-sdk", json={"id": "t", "messages": messages, **more})


def plain(texts):
    return [{"role": ROLES.get(text, "user"), "content": text} for text in texts]


def ag_ui(client, *texts, **more):
    messages = [message | {"id": text[:1] * 21} for text, message in zip(texts, plain(texts), strict=True)]
    messages = [each | {"content": [ORDER, AG_UI_FILE]} if each["content"] == "file" else each for each in messages]
    return client.post("/api/ag-ui", json={"threadId": "t", "runId": "r", "messages": messages, **more})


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

    errors, client = [ConnectionError()] * 2, start(model := PacedModel("Hi"), hooks=[Away()])
    send(client, "a")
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


@pytest.mark.parametrize("send", [ai_sdk, ag_ui])
def test_a_refused_message_that_the_client_keeps_holds_up_no_other(start, send):
    class NoPasswords(Hook):
        def check_input(self, run, message):
            if "password" in message.text:
                raise GuardrailError("Never send a password.")

    client = start(model := PacedModel(default="Hi"), hooks=[NoPasswords()])
    send(client, "a")
    send(client, "a", "Hi", "password")
    for _ in range(2):
        send(client, "a", "Hi", "password", "b")
        assert seen(model) == [["a"], ["Hi"], ["b"]]
    assert len(model.requests) == 3


@pytest.mark.parametrize("send", [ai_sdk, ag_ui])
@pytest.mark.parametrize("before", [(), ("a", "Hi")], ids=["first", "later"])
def test_the_text_beside_a_refused_attachment_goes_with_the_next_message(start, send, before):
    client = start(model := PacedModel(default="Hi"))
    if before:
        send(client, "a")
    assert send(client, *before, "file").status_code == 415
    send(client, *before, "file", "b")
    with_note, last = seen(model)[-1]
    assert last == "b" and with_note.startswith("Order 7\n[") and "scan.bin is not text" in with_note


def test_a_message_whose_attachment_was_refused_can_be_edited(start):
    client = start(model := PacedModel(default="Hi"))
    ai_sdk(client, "a")
    ai_sdk(client, "a", "Hi", "file")
    ai_sdk(client, "a", "Hi", "for order 7", messageId="f")
    assert seen(model) == [["a"], ["Hi"], ["for order 7"]]


def test_an_ag_ui_message_that_comes_again_makes_a_version_with_the_latest_state(start):
    client = start(model := PacedModel(default="Hi"))
    ag_ui(client, "a")
    ag_ui(client, "a", "Hi", "b", state={"tab": "old"})
    for text in ("b", "better"):
        ag_ui(client, "a", "Hi", text, state={"tab": "new"})
        assert seen(model) == [["a"], ["Hi"], [text]] and '"tab":"new"' in model.requests[-1].instructions
    ag_ui(client, "another")
    assert seen(model) == [["another"]]


def test_a_script_that_gives_every_message_one_short_id_edits_none(start):
    client = start(model := PacedModel(default="Hi"))
    for text in "ab":
        client.run(messages=[{"id": 1, "role": "user", "content": text}])
    assert seen(model) == [["a"], ["Hi"], ["b"]]


def test_a_message_that_comes_while_a_turn_is_stopping_waits_for_it(start):
    gate = Gate()
    client = start(model := PacedModel([gate, "Hi"], "Hi"))
    client.post(f"{client.new(id='t')}/messages", json={"text": "a"})
    until(lambda: model.requests)
    client.store.get("t").cancel()
    assert ai_sdk(client, "b").status_code == 200


@pytest.mark.parametrize("send", [ai_sdk, ag_ui])
def test_a_message_that_fails_twice_holds_up_no_other(start, send):
    class Broken(Hook):
        def check_input(self, run, message):
            if "poison" in message.text:
                raise ValueError

    client = start(model := PacedModel(default="Hi"), hooks=[Broken()])
    for texts in (["poison"], ["poison", "b"], ["poison", "b", "c"]):
        send(client, *texts)
    assert seen(model) == [["b", "c"]]


@pytest.mark.parametrize("send", [ai_sdk, ag_ui])
def test_a_message_that_found_the_conversation_busy_takes_no_others_place(start, send):
    gate = Gate()
    client = start(model := PacedModel([gate, "Hi"], default="Hi"))
    client.post(f"{(path := client.new(id='t'))}/messages", json={"text": "a"})
    until(lambda: model.requests)
    assert send(client, "b").status_code == 409
    gate.set()
    client.settled(path)
    client.say(path, "x")
    send(client, "b")
    assert seen(model) == [["a"], ["Hi"], ["x"], ["Hi"], ["b"]]


def test_a_script_that_numbers_its_latest_messages_edits_none(start):
    client = start(model := PacedModel(default="Hi"))
    for window in (["a"], ["a", "Hi", "b"], ["b", "Hi", "c"]):
        client.run(messages=[each | {"id": f"{number}"} for number, each in enumerate(plain(window))])
    assert seen(model) == [["a"], ["Hi"], ["b"], ["Hi"], ["c"]]


@pytest.mark.parametrize("send", [ai_sdk, ag_ui])
def test_a_message_whose_answer_the_client_missed_is_not_doubled(start, send):
    client = start(model := PacedModel(default="Hi"))
    send(client, "a")
    send(client, "a", "b")
    assert seen(model) == [["a"], ["Hi"], ["b"]]
