"""The screen of remembered facts."""

from playwright.sync_api import expect

from agent_tools import memory
from tests.integration.page.support import PHONE, axe_faults, button, expect_answers, say
from tests.tools.app.server.support import PacedModel, call


def test_a_user_sees_and_deletes_their_facts(start, tmp_path):
    notes, markup = memory(tmp_path / "chats.db"), "<img src=x onerror=alert(1)> " + "long" * 40
    notes.add(markup)
    notes.add("Bob drinks coffee.", owner="bob")
    page = start(PacedModel([call("remember", fact="Drinks tea.")], "Noted."), [notes], PHONE)
    say(page, "I drink tea")
    expect_answers(page, "Noted.")
    button(page, "Show conversations").click()
    button(page, "Memory").click()
    expect(page.locator("#facts p")).to_have_text(["Drinks tea.", markup])
    assert axe_faults(page) == []
    assert page.locator("#memory").evaluate("node => node.scrollWidth <= node.clientWidth")
    button(page, "Forget: Drinks tea.").click()
    expect(button(page, f"Forget: {markup}")).to_be_focused()
    assert [fact.text for fact in notes.list()] == [markup]
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Nothing is remembered")
    assert (len(notes.list()), len(notes.list(owner="bob"))) == (0, 1)
