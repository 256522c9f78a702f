"""Users who sign out and in, and second tabs."""

import pytest
from playwright.sync_api import expect

from agent_core import Model
from agent_tools import ToolGroup
from tests.integration.page.support import attach, button, expect_answers, expect_replies, path_of, say, second_tab
from tests.tools.app.server.support import PNG, TOKEN, Gate, PacedModel, add, running_app


@pytest.fixture
def signed_in(tmp_path, stack, visit):
    """The browser's session is Ann's until the test changes it. The client is Ann on another device."""
    session = {"owner": "ann"}

    def authenticate(request):
        return "ann" if "authorization" in request.headers else session["owner"]

    client = stack.enter_context(running_app(tmp_path, PacedModel("Hi", "Her secret"), authenticate=authenticate))
    page = visit(client.url)
    say(page, "Hello")
    expect_answers(page, "Hi")
    return page, client, session


def test_the_stream_ends_with_the_session(signed_in):
    page, client, session = signed_in
    session["owner"] = None
    client.say(path_of(page), "From her phone")
    expect(page.locator("#connection")).to_contain_text("not signed in")
    expect(page.locator(".bubble, .prose")).to_have_text(["Hello", "Hi"])


@pytest.mark.parametrize("reloading", [True, False])
def test_the_next_user_of_a_tab_gets_no_draft(signed_in, reloading):
    page, client, session = signed_in
    page.fill("#text", "Ann's draft")
    session["owner"] = "bob"
    if reloading:
        page.reload()
    else:
        client.say(path_of(page), "From her phone")
    expect(page.locator("nav")).to_have_text("Your chats will appear here.")
    expect(page.locator("#welcome")).to_be_visible()
    expect(page.locator("#text")).to_have_value("")
    assert page.evaluate("sessionStorage.length") == 0


def test_a_second_tab_follows_switches_during_a_turn_and_drops_an_old_error(start):
    gate = Gate()
    model = PacedModel("One", ["Two", gate])
    page = start(model, [ToolGroup("maths", [add])], models=[Model(PacedModel(model="two"))])
    say(page, "a")
    expect_answers(page, "One")
    other = second_tab(page)
    expect_answers(other, "One")
    other.route("**/messages", lambda route: route.fulfill(status=503, json={"error": "The store is down."}))
    with other.expect_response("**/events?*"):
        say(other, "b")
    expect(other.locator("#problem")).to_have_text("The store is down.")
    say(page, "c")
    expect_replies(other, "One", "Two")
    expect(other.locator("#problem")).to_be_hidden()
    page.click("#open-tools")
    page.get_by_role("switch", name="maths").uncheck()
    page.get_by_label("Model").select_option("paced:two")
    expect(other.locator("#tools [aria-label=maths]")).not_to_be_checked()
    expect(other.get_by_label("Model")).to_have_value("paced:two")
    expect(button(other, "Stop")).to_be_visible()
    gate.set()


def test_images_reloads_and_new_tabs_work_though_the_cookie_alone_does_not(start):
    page = start(PacedModel("A dot"))
    attach(page, "dot.png", PNG, "image/png")
    expect(page.locator("#attachments img")).to_be_visible()
    say(page, "What is it?")
    expect_answers(page, "A dot")
    page.reload()
    for tab in (page, second_tab(page)):
        expect_answers(tab, "A dot")
        expect(tab.locator(".user img")).to_have_js_property("naturalWidth", 1)
    assert page.request.get(page.locator(".user a.attachment").evaluate("link => link.href")).body() == PNG
    assert TOKEN not in page.url + str(page.context.storage_state())
    assert page.request.get(f"{page.client.url}/api/conversations").status == 401
