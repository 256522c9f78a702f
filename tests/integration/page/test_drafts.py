"""The message box: drafts, attachments, and messages that are refused."""

import pytest
from playwright.sync_api import expect

from agent_tools import tool
from tests.integration.page.support import attach, button, expect_answers, expect_replies, path_of, say, until
from tests.tools.app.server.support import PNG, Gate, PacedModel, call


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
        until(page, lambda: held)[0].fulfill(status=413, json={"error": "It is too large."})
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
    until(page, lambda: "#c=" not in page.url)


def test_a_reload_keeps_an_image_and_names_one_that_is_too_large_to_keep(start):
    page = start(PacedModel("Seen"))
    attach(page, "dot.png", PNG, "image/png")
    expect(button(page, "Remove dot.png")).to_be_visible()
    page.reload()
    say(page, "Look")
    expect_answers(page, "Seen")
    expect(page.locator("#thread img")).to_have_js_property("naturalWidth", 1)
    attach(page, "photo.png", PNG + bytes(2**21), "image/png")
    expect(button(page, "Remove photo.png")).to_be_visible()
    page.reload()
    expect_answers(page, "Seen")
    expect(page.locator("#problem")).to_contain_text("attach again: photo.png")
    expect(page.locator("#composer .attachment")).to_have_count(0)


def test_an_open_edit_outlasts_leaving_and_all_unsent_text_outlasts_a_deletion(start):
    page = start(PacedModel("Hi"))
    say(page, "Hello")
    expect_answers(page, "Hi")
    button(page, "Edit message").click()
    page.get_by_label("Edited message").fill("Hello there")
    page.fill("#text", "And then")
    button(page, "New chat").click()
    expect(page.locator("#welcome")).to_be_visible()
    page.reload()
    page.get_by_role("link", name="Hello").click()
    expect(page.get_by_label("Edited message")).to_have_value("Hello there")
    button(page, "Options for Hello").click()
    button(page, "Delete").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.locator("#problem")).to_contain_text("draft has moved")
    expect(page.locator("#text")).to_have_value("Hello there\nAnd then")


def test_a_refused_file_gets_the_advice_that_fits_it(start):
    page = start(PacedModel())
    page.evaluate("""() => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(10 * 2 ** 20 + 2048)], "scan.pdf"));
        document.querySelector("main").dispatchEvent(new DragEvent("drop", {dataTransfer}));
    }""")
    expect(page.locator("#problem")).to_contain_text("scan.pdf does not fit: it is 2 KB over the limit of 10 MB")
    attach(page, "IMG_1.HEIC", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "image/heic")
    expect(button(page, "Remove IMG_1.HEIC")).to_be_visible()
    say(page, "Look")
    expect(page.locator("#problem")).to_contain_text("is a HEIC photo. Export it as JPEG")


def test_a_calls_half_filled_form_survives_a_reload(start):
    @tool(needs_approval=True)
    def pay(amount: int, note: str = ""):
        return f"{amount} {note}"

    page = start(PacedModel(call("pay", amount=5), "Paid"), [pay])
    say(page, "Pay")
    button(page, "Deny").click()
    page.get_by_label("Reason").fill("Too much")
    page.reload()
    expect(page.get_by_label("Reason")).to_have_value("Too much")
    button(page, "Back").click()
    button(page.locator(".decision"), "Edit").click()
    page.get_by_label("amount").fill("3")
    button(page, "Add note").click()
    page.get_by_label("note").fill("rent")
    page.reload()
    button(page, "Approve edited call").click()
    expect_answers(page, "Paid")
    expect(page.locator(".call .output")).to_contain_text("3 rent")
    until(page, lambda: "rent" not in page.evaluate("JSON.stringify(sessionStorage)"))


def test_what_is_typed_while_the_page_loads_joins_the_draft(start):
    page, held = start(PacedModel()), []
    page.fill("#text", "Before")
    page.route("**/api/config", lambda route: held.append(route), times=1)
    page.reload()
    page.fill("#text", "Meanwhile")
    until(page, lambda: held)[0].continue_()
    expect(page.locator("#text")).to_have_value("Before\nMeanwhile")
    expect(button(page, "Send")).to_be_enabled()
