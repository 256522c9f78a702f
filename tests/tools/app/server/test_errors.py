"""An unexpected exception's message reaches no user, by whatever way it travels. A failure's reason stays."""

import time
from itertools import cycle

import pytest

from agent_core import GuardrailError, Hook, ProviderError
from agent_tools import ToolContext, ToolError, code_mode, tool
from agent_tools.app.server.errors import error_text
from agent_tools.conversations.temporal.codec import dump_error, load_error
from tests.support.waiting import until
from tests.tools.app.server.support import Gate, PacedModel, call


def connect():
    raise RuntimeError("password hunter2")


def refuse():
    raise ToolError("Closed on Sundays.")


async def relay(context: ToolContext):
    await context.call("connect", {})


@pytest.mark.parametrize(
    ("made", "tools"),
    [
        (call("relay"), [relay, connect]),
        (call("relay"), [tool(relay, resumable=True), connect]),
        (call("run_code", code="await connect()"), [code_mode([connect])]),
    ],
    ids=["unrecorded", "recorded", "code"],
)
def test_a_call_that_fails_with_an_inner_calls_exception_hides_it_too(start, made, tools):
    client = start(PacedModel([made, call("refuse")], "Done"), [*tools, refuse])
    client.say(path := client.new(), "Go")
    for route in ("", "/export"):
        text = client.get(path + route).text
        assert ("failed with RuntimeError" in text, "Closed on Sundays." in text, "hunter2" in text) == (
            True,
            True,
            False,
        )


def test_a_workers_exception_shows_only_its_type():
    text = error_text(load_error(dump_error(RuntimeError("password hunter2"))))
    assert text == "The turn failed with RuntimeError. The server's log has the details."


def earlier_errors(client, path):
    return [message["earlier_error"] for message in client.settled(path)["messages"] if message["role"] == "user"]


@pytest.mark.parametrize("before", [[], [call("refuse")]], ids=["at once", "after a call"])
def test_a_failure_is_still_shown_once_a_queued_message_follows_it(start, before):
    gate = Gate()
    client = start(model := PacedModel(*before, [gate, ProviderError("Overloaded")], "Two", "Three"), [refuse])
    client.post(f"{(path := client.new())}/messages", json={"text": "First"})
    for text in ("Second", "Third"):
        client.post(f"{path}/queue", json={"text": text})
    gate.set()
    until(lambda: not model.replies)
    assert earlier_errors(client, path) == [None, "Overloaded", None]


def test_the_failure_of_a_workers_turn_is_kept_too_and_only_by_its_type(start):
    client = start(PacedModel("One", RuntimeError("password hunter2"), "Three"))
    client.say(path := client.new(id="t"), "First")
    for text in ("Second", "Third"):
        client.store.get("t").enqueue(text)
    client.store.run_due()
    reason = "The turn failed with RuntimeError. The server's log has the details."
    assert earlier_errors(client, path) == [None, None, reason]
    assert "hunter2" not in client.get(f"{path}/export").text


@pytest.mark.parametrize(("retries", "shown"), [([], "Overloaded"), ([ProviderError("Down")], "Down"), (["One"], None)])
def test_a_sent_message_follows_the_last_failure_of_the_turn_and_no_refusal(start, retries, shown):
    class NoPasswords(Hook):
        def check_input(self, run, message):
            if "password" in message.text:
                raise GuardrailError("Never send a password.")

    client = start(PacedModel(ProviderError("Overloaded"), *retries, "Two"), hooks=[NoPasswords()])
    client.say(path := client.new(), "First")
    client.say(path, "My password")
    for _ in retries:
        client.post(f"{path}/resume")
        client.settled(path)
    client.say(path, "My password")
    client.say(path, "Second")
    assert earlier_errors(client, path) == [None, shown]


def test_each_of_several_queued_turns_that_fail_at_once_keeps_its_own_reason(start):
    gate, reasons = Gate(), [f"Reason {number}" for number in range(6)]
    first, *others = map(ProviderError, reasons)
    delays = cycle([0, 0.15, 0.05])  # Each message is waited for, and a whole turn passes while one waiter is slow.
    model = PacedModel([gate, first], *others, "Fine")
    client = start(model, deps=lambda _: time.sleep(next(delays) * gate.is_set()))
    client.post(f"{(path := client.new())}/messages", json={"text": "First"})
    for _ in reasons:
        client.post(f"{path}/queue", json={"text": "Again"})
    gate.set()
    until(lambda: not model.replies)
    assert (earlier_errors(client, path), client.get(path).json()["error"]) == ([None, *reasons], None)
