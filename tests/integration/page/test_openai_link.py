"""The link that an OpenAI client's user gets for an approval."""

import re

from tests.integration.page.support import button, expect_answers, order
from tests.tools.app.server.support import PacedModel, call
from tests.tools.app.server.test_openai import ask


def test_the_link_opens_the_waiting_call_from_another_site(start):
    page = start(PacedModel(call("order", item="pens", quantity=2), "Ordered.", "Welcome."), [order])
    notice = ask(page.client, "Pens")
    link = re.search(r"http\S+", notice)[0]
    elsewhere = page.client.url.replace("127.0.0.1", "localhost") + "/elsewhere"
    page.route(elsewhere, lambda route: route.fulfill(content_type="text/html", body=f'<a href="{link}">Decide</a>'))
    page.goto(elsewhere)
    page.get_by_role("link").click()
    button(page, "Approve").click()
    expect_answers(page, "Ordered.")
    assert ask(page.client, "Pens", notice, "Thanks") == "Welcome."
    expect_answers(page, "Ordered.", "Welcome.")
