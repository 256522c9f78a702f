from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.integration.store_servers import program
from tests.tools.app.server.support import DEADLINE, TOKEN, running_app


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium", "chromium-browser", "google-chrome"))


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def visit(browser, stack):
    """Opens an address as a new user. A script error or a breach of the content policy fails the test."""
    problems = []

    def visit(url, **options):
        context = stack.enter_context(browser.new_context(**options))
        context.set_default_timeout(DEADLINE * 1000)
        context.on("weberror", lambda error: problems.append(error.error))
        context.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page = context.new_page()
        page.goto(url)
        expect(page.locator("#model option").first).to_be_attached()
        return page

    yield visit
    assert problems == []


@pytest.fixture
def start(tmp_path, stack, visit):
    def start(model, tools=(), browser_options=None, **options):
        client = stack.enter_context(running_app(tmp_path, model, tools, **options))
        page = visit(f"{client.url}/?token={TOKEN}", **(browser_options or {}))
        page.client = client
        return page

    return start
