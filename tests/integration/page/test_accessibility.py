"""The page by keyboard and on a phone, and what axe finds in it."""

import pytest
from playwright.sync_api import expect

from agent_core import Model, ProviderError, Reasoning
from agent_tools import ToolGroup, files, terminal
from tests.integration.page.support import PHONE, attach, axe_faults, button, expect_answers, order, path_of, say
from tests.integration.page.test_replies import RICH
from tests.tools.app.server.support import PacedModel, broken, call


def test_the_message_box_is_a_few_keys_away_however_many_conversations_there_are(start):
    page = start(PacedModel())
    for number in range(30):
        page.client.store.create(title=f"Chat {number}")
    page.reload()
    expect(page.locator("nav a")).to_have_count(30)
    page.focus("#search")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("link", name="Chat 28")).to_be_focused()
    for _ in range(4):
        page.keyboard.press("Tab")
    expect(page.locator("#text")).to_be_focused()
    page.focus("#new-chat")
    page.keyboard.press("Shift+Tab")
    expect(button(page, "Skip to the message box")).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(page.locator("#text")).to_be_focused()


def test_renaming_refuses_a_blank_title_and_keeps_the_focus(start):
    page = start(PacedModel("Hi"))
    say(page, "Hello")
    expect_answers(page, "Hi")
    button(page, "Options for Hello").click()
    button(page, "Rename").click()
    page.keyboard.type("  \n")
    expect(page.get_by_role("dialog")).to_be_visible()
    assert page.client.patch(path_of(page), json={"title": " \u200b"}).status_code == 400
    page.keyboard.type("Pens\n")
    expect(button(page, "Options for Pens")).to_be_focused()


def test_a_phones_picker_tells_models_apart_and_a_new_chat_keeps_the_choice(start):
    names = [f"accounts/acme/models/a-very-long-family-name-instruct-{size}" for size in ("8b", "70b")]
    page = start(PacedModel(model=names[0]), (), PHONE, models=[Model(PacedModel("Hi", model=names[1]))])
    picker = page.get_by_label("Model")
    picker.select_option(index=1)
    expect(picker.locator("option")).to_contain_text(["instruct-8b", "instruct-70b"])
    shown = picker.bounding_box()["width"]
    assert picker.evaluate("node => (node.style.position = 'fixed', node.offsetWidth)") <= shown + 1
    page.reload()
    say(page, "Hello")
    expect_answers(page, "Hi")
    button(page, "Show conversations").click()
    button(page, "New chat").click()
    expect(page.locator("#welcome")).to_be_visible()
    expect(picker).to_have_value(f"paced:{names[1]}")


def tour(start, folder, options, *groups):
    """Brings up each kind of screen, and yields the page and the screen's name."""
    (folder / "plan.txt").write_text("keep\nold\n")
    made = [Reasoning("Hm."), call("broken"), call("run_terminal_command", command="seq 3; exit 3")]
    waiting = [
        call("write_file", path="plan.txt", content="keep\nnew\n"),
        call("order", item="pens", quantity=5),
        call("read_file", path="plan.txt"),
    ]
    model = PacedModel(made, RICH + "\n```python\nx = 'a'  # b\n```", waiting, ProviderError("Refused.", status=401))
    tools = [files(folder), terminal(folder, needs_approval=False), ToolGroup("shop", [order, broken]), *groups]
    page = start(model, tools, options, models=[Model(PacedModel(model="a-long-family-name-instruct-70b"))])
    attach(page, "prices.csv", bytes(11 * 2**20))
    expect(page.locator("#problem")).to_be_visible()
    yield page, "welcome"
    page.click("#open-tools")
    expect(page.locator("#tools")).not_to_contain_text("Connecting")
    yield page, "tools"
    page.keyboard.press("Escape")
    say(page, "Plan it")
    expect(button(page, "Copy reply")).to_be_visible()
    yield page, "reply"
    say(page, "Go on")
    expect(button(page, "Edit")).to_have_count(2)
    button(page, "Edit").last.click()
    page.get_by_label("quantity").fill("[5]")
    button(page, "Approve edited call").click()
    expect(page.locator(".decision [role=alert]")).to_be_visible()
    yield page, "decisions"
    say(page, "Never mind")
    expect(button(page, "Retry")).to_be_visible()
    yield page, "error"
    if button(page, "Show conversations").is_visible():
        button(page, "Show conversations").click()
    button(page, "Tool usage").click()
    expect(page.locator("#chart table")).to_be_visible()
    yield page, "usage"


@pytest.mark.parametrize("options", [{"color_scheme": "light"}, {"color_scheme": "dark", **PHONE}], ids=str)
def test_axe_finds_nothing_serious(start, tmp_path, options):
    for page, screen in tour(start, tmp_path, options | {"reduced_motion": "reduce"}):
        assert axe_faults(page, [None]) == [], screen
