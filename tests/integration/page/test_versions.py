"""Editing, asking again and moving between versions, in real Chromium."""

import threading

from playwright.sync_api import expect

from agent_core import Media, Model, ProviderError
from tests.integration.page.support import PHONE, axe_faults, button, expect_answers, order, say, second_tab
from tests.tools.app.server.support import DEADLINE, PNG, Gate, PacedModel, add, call


def expect_thread(page, *texts):
    expect(page.locator(".bubble, .prose:not(:empty)")).to_have_text(list(texts))
    expect(button(page, "Send")).to_be_visible()


def test_a_message_is_edited_and_both_tabs_move_between_versions(start):
    page = start(PacedModel([call("add", a=1, b=2)], "Three", "Welcome", "Bonjour", "Salut"), [add])
    say(page, "Add")
    expect_answers(page, "Three")
    say(page, "Thanks")
    expect_answers(page, "Three", "Welcome")
    other = second_tab(page)

    button(page, "Edit message").first.click()
    expect(page.locator(".rewind")).to_contain_text("already made are not undone")
    page.get_by_label("Edited message").fill("")
    button(page, "Save and send").click()
    expect(page.locator("#problem")).to_contain_text("empty")
    page.get_by_label("Edited message").fill("<b>French</b>")
    page.keyboard.press("Enter")
    expect_thread(page, "<b>French</b>", "Bonjour")
    expect(page.locator(".call")).to_have_count(0)
    expect(page.locator(".not-undone")).to_be_visible()
    button(page, "Another answer").click()
    expect_thread(other, "<b>French</b>", "Salut")

    button(page, "Previous version").last.click()
    expect_thread(page, "<b>French</b>", "Bonjour")
    expect(button(page, "Next version").last).to_be_focused()
    button(page, "Previous version").first.click()
    for tab in (page, other):
        expect_thread(tab, "Add", "Three", "Thanks", "Welcome")
        expect(tab.locator(".call")).to_have_count(1)
    page.reload()
    expect(page.get_by_role("group", name="Version 1 of 2")).to_be_visible()


def test_answering_again_after_calls_asks_first(start):
    page = start(PacedModel([call("add", a=1, b=2)], "Three", "It is 3"), [add])
    say(page, "Add")
    expect_answers(page, "Three")
    button(page, "Another answer").click()
    expect(page.locator(".rewind")).to_contain_text("not undone")
    page.keyboard.press("Escape")
    expect(button(page, "Another answer")).to_be_focused()
    page.keyboard.press("Enter")
    button(page, "Answer again").click()
    expect_thread(page, "Add", "It is 3")
    button(page, "Previous version").click()
    expect_thread(page, "Add", "Three")


def test_a_message_that_the_model_cannot_take_is_withdrawn(start):
    model = PacedModel(ProviderError("Cannot read that."), "Fine")
    page = start(model)
    say(page, "Odd")
    expect(page.locator("#status")).to_contain_text("Cannot read that.")
    button(page, "Withdraw message").click()
    button(page, "Withdraw").click()
    expect(page.get_by_text("This version ends here.")).to_be_visible()
    expect(page.locator("#status")).to_be_empty()
    say(page, "Plain")
    expect_thread(page, "Plain", "Fine")
    assert [message.text for message in model.requests[-1].messages] == ["Plain"]
    button(page, "Previous version").click()
    expect_thread(page, "Odd")


def test_the_focus_is_kept_when_a_withdrawal_is_undone(start):
    page = start(PacedModel("Fine"))
    say(page, "Odd")
    expect_answers(page, "Fine")
    button(page, "Withdraw message").click()
    button(page, "Withdraw").click()
    expect(page.locator("#text")).to_be_focused()
    button(page, "Previous version").click()
    expect_thread(page, "Odd", "Fine")
    expect(page.locator("#text")).to_be_focused()


def test_escape_closes_an_edit_and_leaves_the_answer_running(start):
    released = threading.Event()

    def wait():
        return released.wait(DEADLINE)

    page = start(PacedModel("One", [call("wait")], "Two"), [wait])
    say(page, "First")
    expect_answers(page, "One")
    button(page, "Edit message").click()
    say(page, "Second")
    expect(page.locator(".call")).to_contain_text("running")
    page.evaluate("document.querySelector('#stop').addEventListener('click', () => (window.stopped = true))")
    page.get_by_label("Edited message").press("Escape")
    released.set()
    expect(page.locator(".rewind")).to_have_count(0)
    assert not page.evaluate("window.stopped")
    expect_answers(page, "One", "Two")


def test_axe_finds_nothing_serious_in_versions_and_search(start):
    page = start(PacedModel([call("add", a=1, b=2)], "Three", "It is 3"), [add])
    chat = page.client.store.open("a")
    chat.send("Add")
    chat.regenerate()
    page.get_by_label("Search chats").fill("three")
    page.locator(".snippet").click()
    expect(page.locator("mark")).to_have_text("Three")
    button(page, "Edit message").click()
    assert axe_faults(page) == []


def test_a_form_for_one_version_s_call_is_not_offered_for_another_s(start):
    page = start(PacedModel([call("order", item="tea", quantity=1)], [call("order", item="gin", quantity=9)]), [order])
    chat = page.client.store.open("a")
    chat.send("Order")
    chat.regenerate()
    page.goto(page.url + "#c=a")
    button(page, "Edit").click()
    button(page, "Previous version").click()
    expect(page.locator(".gist")).to_have_text("tea")
    expect(button(page, "Approve edited call")).to_have_count(0)
    button(page, "Edit").click()
    expect(page.get_by_label("item", exact=True)).to_have_value("tea")


def test_images_of_one_size_in_two_versions_are_not_taken_for_each_other(start):
    page = start(PacedModel("Seen", "Seen"))
    first, second = (PNG + ending for ending in (b"1", b"2"))
    chat = page.client.store.open("a")
    chat.send(["Look", Media.from_bytes(first, "image/png")])
    chat.edit(0, ["Look", Media.from_bytes(second, "image/png")])
    page.goto(page.url + "#c=a")
    image = page.locator(".attachment img")
    address = image.get_attribute("src")
    button(page, "Previous version").click()
    expect(image).not_to_have_attribute("src", address)
    assert page.request.get(image.evaluate("image => image.src")).body() == first


def test_the_chosen_model_stays_in_another_version_and_an_answer_names_all_that_wrote_it(start):
    page = start(PacedModel("One", "Two", ["Half", Gate()]), models=[Model(PacedModel("B", " done", model="two"))])
    say(page, "Hello")
    expect_answers(page, "One")
    button(page, "Another answer").click()
    expect_answers(page, "Two")
    page.get_by_label("Model").select_option("paced:two")
    button(page, "Previous version").click()
    expect_answers(page, "One")
    say(page, "Who?")
    expect_answers(page, "One", "B")
    page.get_by_label("Model").select_option("paced:one")
    say(page, "Long")
    expect(page.get_by_text("Half")).to_be_visible()
    button(page, "Stop").click()
    page.get_by_label("Model").select_option("paced:two")
    button(page, "Continue").click()
    expect(page.locator(".model")).to_have_text(["paced:one", "paced:two", "paced:one, paced:two"])
    assert "*Model: paced:one, paced:two*" in page.client.store.get(page.url.partition("#c=")[2]).export("markdown")


def test_on_a_phone_enter_makes_a_new_line_in_an_edit_which_stays_with_its_version(start):
    page = start(PacedModel("One", "Two", "Three"), (), PHONE | {"has_touch": True, "is_mobile": True})
    chat = page.client.store.open("a")
    chat.send("Old")
    chat.edit(0, "New")
    page.goto(page.url + "#c=a")
    button(page, "Edit message").click()
    box = page.get_by_label("Edited message")
    box.fill("a")
    page.keyboard.type("\nb")
    chat.switch_version(0, 0)
    expect(page.locator("#problem")).to_contain_text("unsent edit is kept")
    button(page, "Next version").click()
    expect(box).to_have_value("a\nb")
    button(page, "Save and send").click()
    expect_thread(page, "a\nb", "Three")
    button(page, "Previous version").click()
    expect_thread(page, "New", "Two")
    expect(box).to_have_count(0)


def test_a_turn_that_a_worker_started_shows_why_it_failed(start):
    page = start(PacedModel("One", ProviderError("The credit has run out."), "Two"))
    say(page, "Hello")
    expect_answers(page, "One")
    page.client.store.get(page.url.partition("#c=")[2]).enqueue("Later")
    assert page.client.store.run_due() == 1
    expect(page.locator("#status p")).to_have_text("The credit has run out.")
    button(page, "Retry").click()
    expect_answers(page, "One", "Two")
    expect(page.locator("#status")).to_be_empty()
