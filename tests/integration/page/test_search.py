from playwright.sync_api import expect

from agent_core import Context, Message
from tests.tools.app.server.support import PacedModel


def test_words_inside_messages_are_found_with_a_snippet(start):
    page = start(PacedModel())
    log = [Message.user("Holiday"), Message.assistant("Where?"), Message.user("A <b>café</b> in Zanzibar")]
    page.client.store.create(context=Context(log))
    for number in range(35):
        page.client.store.create(context=Context([Message.user(f"Tea & cake {number}")]))
    box, rows = page.get_by_label("Search chats"), page.locator("#conversations li")
    box.fill("cake & tea")
    expect(rows).to_have_count(30)
    page.get_by_role("button", name="Show more").click()
    expect(rows).to_have_count(35)
    box.fill('"nothing')
    expect(page.locator("#conversations")).to_have_text("No chat has those words.")
    box.fill("CAFE zanz")
    expect(page.locator(".snippet")).to_have_text(["A <b>café</b> in Zanzibar"])
    rows.get_by_role("link").click()
    expect(page.locator("#title")).to_have_text("Holiday")
    box.fill("")
    expect(rows).to_have_count(36)
