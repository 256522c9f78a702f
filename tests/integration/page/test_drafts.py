"""The message box: drafts, attachments, and messages that are refused."""

import pytest
from playwright.sync_api import expect

from tests.integration.page.support import attach, button, expect_answers, expect_replies, path_of, say
from tests.support.waiting import until
from tests.tools.app.server.support import Gate, PacedModel


def test_a_file_and_a_late_refusal_stay_with_their_conversation(start):
    page = start(PacedModel("One", "Two"))
    say(page, "First")
    expect_answers(page, "One")
    attach(page, "a.txt", b"private")
    expect(button(page, "Remove a.txt")).to_be_visible()
    button(page, "New chat").click()
    expect(button(page, "Remove a.txt")).to_be_hidden()
    say(page, "Second")
    expect_answers(page, "Two")
    expect(page.locator(".attachment")).to_have_count(0)

    page.get_by_role("link", name="First").click()
    expect(button(page, "Remove a.txt")).to_be_visible()
    held = []
    page.route("**/messages", lambda route: held.append(route))
    say(page, "Too late")
    page.get_by_role("link", name="Second").click()
    expect_answers(page, "Two")
    with page.expect_response("**/messages"):
        held[0].fulfill(status=413, json={"error": "It is too large."})
    page.wait_for_function("() => Object.values(sessionStorage).includes('Too late')")
    expect(page.locator("#text")).to_have_value("")
    expect(page.locator("#problem")).to_be_hidden()
    page.get_by_role("link", name="First").click()
    expect(page.locator("#text")).to_have_value("Too late")
    expect(page.locator("#problem")).to_have_text("It is too large.")
    expect(button(page, "Remove a.txt")).to_be_visible()


def test_a_file_that_cannot_be_read_is_named_and_leaves_no_empty_chat(start):
    page = start(PacedModel("Seen"))
    attach(page, "prices.csv", b"\0\1\2", "text/csv")
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        say(page, "Look")
    expect(page.locator("#problem")).to_contain_text("prices.csv is not text")
    expect(page.locator("#text")).to_have_value("Look")
    expect(page.locator("nav a")).to_have_count(0)
    button(page, "Remove prices.csv").click()
    attach(page, "prices.csv", "café;3\r\n".encode("utf-16"), "text/csv")
    expect(page.locator(".attachment")).to_be_visible()
    button(page, "Send").click()
    expect_answers(page, "Seen")
    assert len(page.client.get("/api/conversations").json()) == 1


@pytest.mark.parametrize("delay", [0, 150])
def test_a_double_click_sends_one_message(start, delay):
    gates = Gate(), Gate()
    page = start(PacedModel(["One", gates[0]], ["Two", gates[1]]))
    for count, gate in enumerate(gates, 1):
        page.fill("#text", "Hello")
        button(page, "Send").dblclick(delay=delay)
        expect_replies(page, *["One", "Two"][:count])
        gate.set()
        expect_answers(page, *["One", "Two"][:count])
    expect(page.locator(".bubble")).to_have_count(2)
    expect(page.locator(".ending")).to_have_count(0)
    expect(page.locator("#problem")).to_be_hidden()


def test_a_long_draft_survives_a_reload_and_the_deletion_of_its_conversation(start):
    page = start(PacedModel("Hi"))
    say(page, "Hello")
    expect_answers(page, "Hi")
    draft = "word " * 30_000 + "end"
    page.fill("#text", draft)
    page.reload()
    expect_answers(page, "Hi")
    assert page.input_value("#text") == draft
    page.client.delete(path_of(page))
    expect(page.locator("#problem")).to_contain_text("no conversation")
    assert page.input_value("#text") == draft
    until(lambda: "#c=" not in page.url)
