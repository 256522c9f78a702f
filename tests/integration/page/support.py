"""Tools for the page's tests, and what a user does on it."""

import os
from pathlib import Path

from playwright.sync_api import expect

from agent_tools import tool
from tests.support import waiting
from tests.tools.app.server.support import DEADLINE

AXE = Path(__file__).parents[1] / "node_modules/axe-core/axe.min.js"
PHONE = {"viewport": {"width": 360, "height": 700}}

expect.set_options(timeout=int(os.environ.get("PAGE_TEST_SECONDS", DEADLINE)) * 1000)


@tool(needs_approval=True)
def order(item: str, quantity: int):
    return f"ordered {quantity} {item}"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    button(page, "Send").click()


def expect_replies(page, *texts):
    expect(page.locator(".prose:not(:empty)")).to_have_text(list(texts))


def expect_answers(page, *texts):
    expect_replies(page, *texts)
    expect(button(page, "Send")).to_be_visible()


def until(page, condition):
    """Playwright must be called meanwhile, or it passes on no event and holds every request that has a route."""
    return waiting.until(lambda: page.wait_for_timeout(0) or condition())


def attach(page, name, content, media_type="application/octet-stream"):
    page.set_input_files("#files", {"name": name, "mimeType": media_type, "buffer": content})


def second_tab(page):
    other = page.context.new_page()
    other.goto(page.url)
    return other


def path_of(page):
    return "/api/conversations/" + page.url.partition("#c=")[2]


def axe_faults(page, themes=("dark", "light")):
    """What axe finds serious on the screen as it stands. The theme None is the present one."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    found = []
    for theme in themes:
        page.emulate_media(color_scheme=theme, reduced_motion="reduce")
        report = page.evaluate("axe.run({preload: false, resultTypes: ['violations']})")
        assert report["passes"]
        serious = [fault for fault in report["violations"] if fault["impact"] in ("serious", "critical")]
        found += [(theme, fault["id"], node["html"]) for fault in serious for node in fault["nodes"]]
    return found
