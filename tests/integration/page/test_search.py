from playwright.sync_api import expect

from agent_core import Context, Media, Message
from tests.integration.page.support import button
from tests.tools.app.server.support import PNG, PacedModel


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


def test_a_result_opens_at_its_hit_in_whichever_version_that_is(start):
    page = start(PacedModel("We were **running** to the runway", "New"))
    filler = [Message.user("Go on"), Message.assistant("Line\n\n" * 20)] * 2
    photo = Message("user", [Media.from_bytes(PNG, "image/png", "sunset_beach.png")])
    chat = page.client.store.create(context=Context([*filler, photo, Message.assistant("Nice"), *filler]))
    chat.send("Where were we?")
    box, result = page.get_by_label("Search chats"), page.locator("#conversations a:has(.snippet)")
    box.fill("sunset")
    result.click()
    expect(page.locator(".hit img")).to_be_in_viewport()
    chat.edit(0, "Start again")
    box.fill("runs")
    expect(result).to_contain_text("runwayIn another version")
    result.click()
    expect(page.locator("mark")).to_have_text(["running"])
    expect(page.locator("mark")).to_be_in_viewport()
    assert "q=" not in page.url
    button(page, "Options for Go on").click()
    for link in ("Export as Markdown", "Export as JSON"):
        text = page.request.get(page.get_by_role("link", name=link).evaluate("link => link.href")).text()
        assert "Start again" in text and "Where were we?" in text
