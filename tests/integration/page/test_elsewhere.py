"""The main flows in Firefox, and on PostgreSQL with Temporal."""

import pytest
from playwright.sync_api import expect
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait

from agent_core import Agent
from agent_tools import Conversations, chat_app
from tests.integration.page.support import button, order, say
from tests.integration.page.test_replies import RICH
from tests.integration.store_servers import free_port, postgres_server, program, temporal_server
from tests.integration.test_temporal import working
from tests.tools.app.server.support import DEADLINE, TOKEN, Gate, PacedModel, call, listening, running_app


def scripted():
    orders = [call("order", item="pens", quantity=50), call("order", item="ink", quantity=9)]
    return PacedModel(orders, ["```python\na = 1\n", Gate()], f"b = 2\n```\n\n{RICH}", "Edited")


@pytest.fixture
def firefox(monkeypatch):
    monkeypatch.setenv("SE_AVOID_STATS", "true")
    monkeypatch.setenv("SE_OFFLINE", "true")
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox-esr", "firefox")
    options.add_argument("--headless")
    # Loopback is never proxied, so this ends only Firefox's own requests to the outside.
    nowhere = f"127.0.0.1:{free_port()}"
    options.set_capability("proxy", {"proxyType": "manual", "httpProxy": nowhere, "sslProxy": nowhere})
    with webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver"))) as driver:
        yield driver


def test_the_main_flows_in_firefox(firefox, tmp_path):
    wait = WebDriverWait(firefox, DEADLINE, 0.05, [StaleElementReferenceException])

    def find(selector, text=None):
        def ready(_):
            nodes = firefox.find_elements("css selector", selector)
            return next((n for n in nodes if n.is_displayed() and n.is_enabled() and text in (None, n.text)), None)

        return wait.until(ready, f"There is no {selector} {text or ''}.")

    model, notes = scripted(), tmp_path / "notes.txt"
    notes.write_text("Blue ones")
    with running_app(tmp_path, model, [order]) as client:
        firefox.get(f"{client.url}/?token={TOKEN}")
        find("#model option")
        firefox.find_element("id", "files").send_keys(str(notes))
        find(".attachment")
        firefox.refresh()
        find(".attachment")
        find("#text").send_keys("Order", Keys.ENTER)
        find("button", "Edit").click()
        find(".decision .field:nth-child(2) input").send_keys(Keys.END, Keys.BACKSPACE)
        find("button", "Approve edited call").click()
        find(".badge", "done")
        firefox.refresh()
        find("button", "Deny").click()
        find("button", "Deny call").click()
        find(".prose pre", "a = 1")
        find("#text").send_keys("A draft", Keys.ESCAPE)
        find("button", "Continue").click()
        find(".prose pre", "a = 1\nb = 2")
        wait.until(lambda _: find("mfrac > :first-child").rect["y"] < find("mfrac > :last-child").rect["y"])
        firefox.refresh()
        find("nav li button").click()
        find("button", "Rename").click()
        find("#new-title").send_keys(Keys.END, " pens", Keys.ENTER)
        find("#title", "Order pens")
        assert find("#text").get_property("value") == "A draft"
        firefox.find_element("css selector", "[aria-label='Edit message']").send_keys(Keys.ENTER)
        find(".rewind textarea").send_keys(" nothing")
        firefox.refresh()
        find(".rewind textarea").send_keys(Keys.ENTER)
        find(".prose", "Edited")
        find("#search").send_keys("b")
        find(".elsewhere").click()
        find("mark", "b")
        find("#open-stats").click()
        find("#chart td", "100%")
    assert model.requests[0].messages[0].parts[1].name == "notes.txt"
    assert model.requests[1].messages[-1].parts[0].value == "ordered 5 pens"


def test_the_main_flows_on_postgresql_with_temporal(stack, visit):
    url, address = stack.enter_context(postgres_server()).url, stack.enter_context(temporal_server())
    on_worker = stack.enter_context(Conversations(Agent(scripted(), tools=[order]), url, temporal=address))
    stack.enter_context(working(on_worker))
    store = Conversations(Agent(PacedModel(), tools=[order]), url, temporal=address)
    page = visit(f"{stack.enter_context(listening(chat_app(store, token=TOKEN), store))}/?token={TOKEN}")
    say(page, "Order")
    expect(button(page, "Edit")).to_have_count(2)
    button(page, "Edit").first.click()
    page.get_by_label("quantity").fill("[5]")
    button(page, "Approve edited call").click()
    expect(page.locator(".decision [role=alert]")).to_contain_text("quantity")
    page.get_by_label("quantity").fill("5")
    button(page, "Approve edited call").click()
    expect(page.locator(".badge")).to_have_text(["done", "waiting"])
    expect(button(page, "Deny")).to_be_enabled()
    button(page, "Tool usage").click()
    expect(page.locator("#chart tbody tr")).to_have_text("order1100%")
    page.reload()
    button(page, "Deny").click()
    button(page, "Deny call").click()
    expect(page.locator(".prose pre")).to_have_text("a = 1")
    button(page, "Stop").click()
    button(page, "Continue").click()
    expect(page.locator(".prose pre")).to_have_text(["a = 1\nb = 2"])
    expect(page.locator("math")).to_have_count(3)
    expect(button(page, "Send")).to_be_visible()
    expect(page.locator(".badge")).to_have_text(["done", "denied"])
