"""A request whose answer is lost, or a button that is pressed twice, counts once."""

import pytest
from playwright.sync_api import expect

from tests.integration.page.support import button, expect_answers, expect_replies, say, until
from tests.integration.page.test_versions import expect_thread
from tests.tools.app.server.support import Gate, PacedModel


def lose_the_answer(page, route):
    """To the next POST. The sidebar's requests may have the same address."""

    def lose(held):
        if held.request.method != "POST" or lost:
            return held.fallback()
        lost.append(held.fetch())
        return held.abort()

    lost = []
    page.route(f"**/{route}", lose)


def expect_repeat(page):
    expect(page.locator("#problem")).to_contain_text("had already arrived")
    expect(page.locator("#text")).to_have_value("")


def test_a_message_that_is_sent_again_is_stored_once_even_after_a_reload(start):
    page = start(PacedModel("One", "Two"))
    lose_the_answer(page, "messages")
    say(page, "Yes")
    expect(page.locator("#text")).to_have_value("Yes")
    page.reload()
    expect_answers(page, "One")
    button(page, "Send").click()
    expect_repeat(page)
    expect_thread(page, "Yes", "One")
    say(page, "Yes")
    expect_thread(page, "Yes", "One", "Yes", "Two")


@pytest.mark.parametrize("is_offline", [False, True])
def test_a_lost_answer_to_making_a_chat_leaves_no_empty_one(start, is_offline):
    page = start(PacedModel("One"))
    lose_the_answer(page, "conversations")
    if is_offline:
        page.route("**/conversations/*", lambda held: held.abort(), times=1)
    say(page, "Hello")
    expect(page.locator("#problem")).to_contain_text("cannot be reached")
    assert len(page.client.store.list().items) == is_offline
    button(page, "Send").click()
    expect_answers(page, "One")
    until(page, lambda: [info.title for info in page.client.store.list().items] == ["Hello"])
    expect(page.locator("nav a")).to_have_text(["Hello"])


def test_a_message_that_is_queued_behind_the_first_follows_it_though_the_user_has_left(start):
    page = start(PacedModel("One", "Two"))
    page.client.store.create(title="Other")
    page.reload()
    expect(page.get_by_role("link", name="Other")).to_be_visible()
    held = []
    page.route(
        "**/conversations", lambda route: held.append(route) if route.request.method == "POST" else route.fallback()
    )
    say(page, "First")
    page.fill("#text", "Second")
    button(page, "Queue").click()
    page.get_by_role("link", name="Other").click()
    expect(page.locator("#title")).to_have_text("Other")
    with page.expect_response("**/queue"):
        until(page, lambda: held)[0].continue_()
    page.get_by_role("link", name="First").click()
    expect_thread(page, "First", "One", "Second", "Two")


def test_during_a_turn_neither_its_own_message_nor_a_queued_one_is_queued_again(start):
    gate = Gate()
    page = start(PacedModel(["One", gate], "Two"))
    for route, text in (("messages", "First"), ("queue", "Second")):
        lose_the_answer(page, route)
        page.fill("#text", text)
        page.press("#text", "Enter")
        expect(page.locator("#problem")).to_contain_text("cannot be reached")  # Until then it is still being sent.
        expect(page.locator("#text")).to_have_value(text)
        expect_replies(page, "One")
        button(page, "Queue").click()
        expect_repeat(page)
    gate.set()
    expect_thread(page, "First", "One", "Second", "Two")


def test_an_edit_and_another_answer_count_once_while_the_tab_hears_nothing(start):
    model = PacedModel("One", "Two", "Three")
    page = start(model)
    chat = page.client.store.open("a")
    chat.send("Hello")
    for route, name, answer in (("regenerate", "Another answer", "Two"), ("edit", "Save and send", "Three")):
        page.goto(page.url.partition("#")[0] + "#c=a")
        page.reload()
        if route == "edit":
            button(page, "Edit message").click()
            page.get_by_label("Edited message").fill("Bye")
        expect(button(page, name)).to_be_visible()
        page.evaluate("""Object.defineProperty(document, 'hidden', {value: true});
            document.dispatchEvent(new Event('visibilitychange'))""")
        lose_the_answer(page, route)
        button(page, name).click()
        expect(page.locator("#problem")).to_contain_text("cannot be reached")
        assert page.client.settled("/api/conversations/a")["messages"][-1]["text"] == answer
        button(page, name).click()
        expect_repeat(page)
    assert len(model.requests) == 3


def test_a_double_click_asks_for_one_other_answer(start):
    page = start(PacedModel("One", "Two", "Three"))
    say(page, "Hello")
    expect_answers(page, "One")
    for delay, answer in ((0, "Two"), (200, "Three")):
        button(page, "Another answer").dblclick(delay=delay)
        expect_answers(page, answer)
        expect(page.locator("#problem")).to_be_hidden()
    expect(page.get_by_role("group", name="Version 3 of 3")).to_be_visible()
