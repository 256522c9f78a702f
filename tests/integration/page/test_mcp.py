"""MCP servers on the page: their state, signing in, and their questions."""

from urllib.parse import urlsplit

from mcp import types
from mcp.client.oauth import InMemoryOAuthStore, OAuthApp
from mcp.server import mcpserver
from playwright.sync_api import expect

from agent_core import Model, Prices
from agent_tools import MCPServer, terminal
from tests.integration.page.support import PHONE, axe_faults, button, expect_answers, say
from tests.support.server import Raw
from tests.tools.app.server.support import Gate, PacedModel, call
from tests.tools.sources.mcp.support import hosted, legacy, named
from tests.tools.sources.mcp.test_oauth import callback_for, url  # noqa: F401

BOOKING = {
    "type": "object",
    "properties": {
        "seats": {"type": "integer", "title": "Seats", "description": "At most nine.", "maximum": 9},
        "mail": {"type": "string", "title": "Mail", "format": "email"},
        "cabin": {"type": "string", "oneOf": [{"const": "y", "title": "Economy"}, {"const": "j", "title": "Business"}]},
        "meals": {"type": "array", "items": {"type": "string", "enum": ["lunch", "dinner"]}},
        "window": {"type": "boolean", "default": True},
    },
    "required": ["seats"],
}


def airline():
    sdk = mcpserver.MCPServer("airline", log_level=None)

    @sdk.tool()
    def book(context: mcpserver.Context, pay_at: str = "") -> str | types.InputRequiredResult:
        if context.input_responses:
            return f"{context.input_responses['q'].action} {context.input_responses['q'].content}"
        question = types.ElicitRequestFormParams(message="Who flies?", requested_schema=BOOKING)
        if pay_at:
            question = types.ElicitRequestURLParams(message="Pay for it.", url=pay_at)
        return types.InputRequiredResult(input_requests={"q": types.ElicitRequest(params=question)})

    return hosted(sdk.streamable_http_app())


def test_a_question_is_a_form_or_a_link_and_a_wrong_answer_leaves_it_waiting(start, stack):
    group = stack.enter_context(MCPServer.http("air", stack.enter_context(airline()), needs_approval=False, wait=60))
    addresses = [call("air__book", pay_at=address) for address in ("http://127.0.0.1/pay", "javascript:void(0)")]
    model = PacedModel(call("air__book"), *addresses, "Booked")
    page = start(model, [group], {"viewport": {"width": 360, "height": 480}})
    say(page, "Book")
    expect(page.locator(".question")).to_have_text("air asks: Who flies?")
    expect(page.locator("#thread")).not_to_contain_text("properties")
    page.get_by_label("Mail").fill("ann@example.com")
    page.get_by_label("cabin").select_option("Business")
    page.get_by_label("dinner").check()
    for wrong, problem in [("two", "Seats must be a whole number"), ("12", "does not fit")]:
        page.get_by_label("Seats").fill(wrong)
        button(page, "Send answer").click()
        expect(page.locator(".decision").get_by_role("alert")).to_contain_text(problem)
        expect(page.locator(".decision").get_by_role("alert")).to_be_in_viewport(ratio=0.9)
    expect(page.locator(".badge")).to_have_text(["waiting", "waiting"])
    page.get_by_label("Seats").fill("2")
    button(page, "Send answer").click()
    expect(page.locator(".decision a")).to_have_attribute("href", "http://127.0.0.1/pay")
    button(page, "I have done it").click()
    expect(page.locator(".decision form")).to_contain_text("javascript:")
    expect(page.locator(".decision a")).to_have_count(0)
    button(page, "Decline").click()
    expect_answers(page, "Booked")
    answer = {"window": True, "seats": 2, "mail": "ann@example.com", "cabin": "j", "meals": ["dinner"]}
    results = [request.messages[-1].parts[0].value for request in model.requests[1:]]
    assert results == [f"accept {answer}", "accept None", "decline None"]


def test_the_link_signs_in_by_way_of_another_site(start, stack, server, url):  # noqa: F811
    auth = OAuthApp("shop", store=InMemoryOAuthStore())
    group = stack.enter_context(MCPServer.http("wiki", url, auth=auth, needs_approval=False))
    page = start(PacedModel(call("wiki__who"), "Done"), [group], deps=lambda owner: "ada")

    # To a browser, localhost is another site than 127.0.0.1.
    elsewhere = f"http://localhost:{urlsplit(url).port}"
    server.pages["/.well-known/oauth-authorization-server"]["authorization_endpoint"] = f"{elsewhere}/consent"

    def consent(route):
        route.fulfill(content_type="text/html", body=f'<a href="{callback_for(route.request.url, "ada")}">Allow</a>')

    page.context.route(f"{elsewhere}/**", consent)
    page.click("#open-tools")
    expect(page.locator("#tools small")).to_have_text("It needs a sign-in.")
    expect(page.locator("#tools .broken")).to_have_count(0)
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Sign in").click()
    tab = opened.value
    tab.get_by_role("link", name="Allow").click()
    expect(tab.get_by_text("Tools: who, quote, ada")).to_be_visible()
    assert "code" not in tab.url
    tab.keyboard.press("Escape")
    say(tab, "Who am I?")
    expect_answers(tab, "Done")
    expect(tab.locator(".call .output")).to_have_text("ada")


def test_opening_tools_asks_a_remote_server_afresh(start, stack, server):
    server.default = legacy(named("now"))
    page = start(PacedModel(), [stack.enter_context(MCPServer.http("clock", server.url))])
    expect(page.locator("#tools small")).to_have_text("Tools: now")
    for answer, shown in [(lambda request: Raw("", 502), "Not working"), (legacy(named("then")), "Tools: then")]:
        server.default = answer
        page.click("#open-tools")
        expect(page.locator("#tools small")).to_contain_text(shown)
        page.keyboard.press("Escape")


def tour(start, stack, folder, url, options):  # noqa: F811
    """The screens of signing in, questions, background commands and estimates."""
    wiki = MCPServer.http("wiki", url, auth=OAuthApp("shop", store=InMemoryOAuthStore()))
    air = MCPServer.http("air", stack.enter_context(airline()), needs_approval=False, wait=60)
    stack.callback((shell := terminal(folder, needs_approval=lambda given: not given.get("background"))).close)
    waiting = [
        call("run_terminal_command", command="sleep 100 # A server for the documentation", background=True),
        call("air__book"),
        call("air__book", pay_at="http://127.0.0.1/pay?order=1042"),
    ]
    model = PacedModel(["A first draft", Gate()], waiting, call("run_terminal_command", command="make test"))
    tools = [shell, *map(stack.enter_context, (wiki, air))]
    page = start(Model(model, prices=Prices(2, 10)), tools, options, deps=lambda owner: "ada")
    page.click("#open-tools")
    expect(page.get_by_role("link", name="Sign in")).to_be_visible()
    yield page, "sign-in"
    page.keyboard.press("Escape")
    say(page, "Write")
    expect(page.locator(".prose")).to_have_text("A first draft")
    button(page, "Stop").click()
    say(page, "Book")
    page.get_by_label("Seats").fill("12")
    button(page, "Send answer").click()
    expect(page.locator(".decision").get_by_role("alert")).to_be_visible()
    yield page, "questions"
    say(page, "Test")
    button(page.locator(".decision"), "Edit").click()
    button(page, "Add timeout").click()
    yield page, "arguments"
    if button(page, "Show conversations").is_visible():
        button(page, "Show conversations").click()
    button(page, "Tool usage").click()
    expect(page.locator("#spending")).to_contain_text("about")
    yield page, "estimate"


def test_axe_finds_nothing_serious(start, stack, tmp_path, url):  # noqa: F811
    for page, screen in tour(start, stack, tmp_path, url, PHONE | {"reduced_motion": "reduce"}):
        assert axe_faults(page) == [], screen
