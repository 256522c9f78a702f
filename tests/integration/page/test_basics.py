"""The chat page's main flows, in real Chromium."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from agent_core import Agent, Hook, Media, Model, Prices, PromptError, ProviderError, Reasoning, Text
from agent_tools import (
    Conversations,
    Toolbox,
    ToolContext,
    ToolGroup,
    agent_tool,
    chat_app,
    code_mode,
    files,
    handoff,
    terminal,
    tool,
)
from tests.integration.page.support import attach, button, expect_answers, expect_replies, order, say
from tests.support.replies import call as wire_call
from tests.tools.app.server.support import DEADLINE, PNG, Gate, PacedModel, add, broken, call, listening


def test_a_group_and_the_model_are_switched_in_mid_conversation(start):
    one, two = PacedModel("First", "Second"), PacedModel("Third", model="two")
    groups = [ToolGroup("maths", [add]), ToolGroup("git", [], unavailable="git is not installed")]
    page = start(one, [*groups, ToolGroup("shop", [order], enabled=False)], models=[Model(two)])
    assert "token" not in page.url
    page.click("#open-tools")
    expect(page.get_by_role("switch", name="git")).to_be_disabled()
    expect(page.locator("#tools")).to_contain_text("git is not installed")
    page.get_by_role("switch", name="shop").check()
    page.keyboard.press("Escape")
    say(page, "a")
    expect_answers(page, "First")

    page.click("#open-tools")
    page.get_by_role("switch", name="maths").uncheck()
    page.keyboard.press("Escape")
    say(page, "b")
    expect_answers(page, "First", "Second")
    page.get_by_label("Model").select_option("paced:two")
    say(page, "c")
    expect_answers(page, "First", "Second", "Third")
    assert (one.offered(0), one.offered(1), two.offered()) == (["add", "order"], ["order"], ["order"])

    page.reload()
    expect(page.locator("#usage")).to_have_text("360 tokens · 300 in, 60 out")
    expect(page.get_by_label("Model")).to_have_value("paced:two")
    expect(page.locator("#tools [aria-label=maths]")).not_to_be_checked()


def test_badges_follow_each_call_and_the_chart_counts_them(start):
    gate = Gate()

    async def slow(context: ToolContext):
        context.progress("half way")
        await gate.passed()
        return "at last"

    made = [Reasoning("Let me think."), call("add", a=1, b=2), call("broken"), call("slow")]
    page = start(PacedModel(made, "Done"), [add, broken, slow])
    say(page, "Go")
    expect(page.locator(".badge")).to_have_text(["done", "failed", "running"])
    expect(page.get_by_text("Let me think.")).to_be_hidden()
    page.get_by_text("Reasoning").click()
    last = page.locator(".call").last
    last.locator("summary").click()
    expect(last.get_by_text("half way")).to_be_visible()
    gate.set()
    expect_answers(page, "Done")
    expect(page.locator(".badge")).to_have_text(["done", "failed", "done"])
    expect(last.locator(".duration")).to_contain_text("s")
    expect(last.get_by_text("at last")).to_be_visible()
    expect(page.get_by_text("Let me think.")).to_be_visible()

    button(page, "Tool usage").click()
    expect(page.locator("#chart tbody tr", has_text="broken")).to_have_text("broken10%")
    expect(page.locator("#chart tbody tr", has_text="add")).to_have_text("add1100%")


def test_calls_are_edited_and_denied_in_place(start):
    model = PacedModel([call("order", item="pens", quantity=50), call("order", item="ink", quantity=9)], "Done")
    page = start(model, [order])
    say(page, "Order")
    first, second = page.locator(".call").first, page.locator(".call").last
    button(first, "Edit").click()
    first.get_by_label("quantity").fill("five")
    button(first, "Approve edited call").click()
    expect(first.get_by_role("alert")).to_contain_text("quantity must be a whole number")
    first.get_by_label("quantity").fill("5")
    button(first, "Approve edited call").click()
    expect(page.locator(".badge")).to_have_text(["done", "waiting"])
    button(second, "Deny").click()
    second.get_by_label("Reason").fill("We have ink")
    button(second, "Deny call").click()
    expect_answers(page, "Done")
    expect(page.locator(".badge")).to_have_text(["done", "denied"])
    pens, ink = model.requests[-1].messages[-1].parts
    assert (pens.value, ink.value.endswith("We have ink")) == ("ordered 5 pens", True)


def test_an_edit_shows_its_diff_and_a_command_streams_until_it_is_stopped(start, tmp_path):
    note = tmp_path / "note.txt"
    note.write_text("keep\nold\n")
    edit = call("edit_file", path="note.txt", old="keep\nold", new="keep\nnew")
    command = call("run_terminal_command", command=r"printf '\033[31m%s\033[0m\n' $((6 * 7)); sleep 100")
    page = start(PacedModel([edit], [command], "After"), [files(tmp_path), terminal(tmp_path, timeout=110)])
    say(page, "Go")
    expect(page.locator(".diff span")).to_have_text(["keep", "- old", "+ new"])
    assert note.read_text() == "keep\nold\n"
    button(page, "Approve").click()
    expect(page.locator(".badge")).to_have_text(["done", "waiting"])
    assert note.read_text() == "keep\nnew\n"
    button(page, "Approve").click()
    expect(page.locator(".terminal span").last).to_have_text("42")
    button(page, "Stop").click()
    expect(page.locator(".badge")).to_have_text(["done", "interrupted"])
    button(page, "Continue").click()
    expect_answers(page, "After")


def test_stop_keeps_the_text_and_an_error_can_be_retried(start):
    page = start(PacedModel(["Half a", Gate()], ProviderError("The key is wrong."), "Whole"))
    say(page, "a")
    expect_replies(page, "Half a")
    button(page, "Stop").click()
    expect(page.locator(".ending")).to_have_text("Stopped")
    say(page, "b")
    expect(page.locator("#status")).to_contain_text("The key is wrong.")
    page.reload()
    button(page, "Retry").click()
    expect_answers(page, "Half a", "Whole")
    expect(page.locator(".bubble")).to_have_text(["a", "b"])


def test_text_of_a_restarted_model_call_is_discarded(start):
    fail, finish = Gate(), Gate()
    model = PacedModel(["Wrong", fail, ProviderError("Overloaded", retryable=True)], ["Right", finish])
    page = start(Model(model, retry_delay=0))
    say(page, "a")
    expect_replies(page, "Wrong")
    fail.set()
    expect_replies(page, "Right")
    finish.set()
    expect_answers(page, "Right")


def test_a_message_that_was_never_stored_returns_to_the_box(start):
    class Refusing(Hook):
        def before_run(self, run):
            raise PromptError("Not today.")

    page = start(PacedModel(), hooks=[Refusing()])
    say(page, "A long letter")
    expect(page.locator("#status")).to_contain_text("Not today.")
    expect(page.locator("#text")).to_have_value("A long letter")
    expect(page.locator(".bubble")).to_have_count(0)


def test_a_reload_and_a_second_tab_join_a_stream_and_it_outlives_them(start):
    gates = Gate(), Gate()
    words = [f"w{n} " for n in range(90)]
    reply = [*words[:30], gates[0], *words[30:60], gates[1], *words[60:]]
    page = start(PacedModel(["Adding", call("add", a=1, b=2)], reply), [add])
    say(page, "Count")
    expect_replies(page, "Adding", "".join(words[:30]))
    page.reload()
    url, other = page.url, page.context.new_page()
    other.goto(url)
    gates[0].set()
    for tab in (page, other):
        expect_replies(tab, "Adding", "".join(words[:60]))
        expect(tab.locator(".bubble, .badge")).to_have_text(["Count", "done"])
        expect(button(tab, "Stop")).to_be_visible()
    page.close()
    other.goto("about:blank")
    gates[1].set()
    other.goto(url)
    expect_answers(other, "Adding", "".join(words))


SERVE = """
import sys
from agent_core import Agent, Model
from agent_tools import Conversations, files
from agent_tools.app.server import serve

model = Model("openai-chat:m", base_url=sys.argv[1], api_key="test-key")
serve(Conversations(Agent(model, tools=[files(".")]), "chats.db"), port=int(sys.argv[2]), token="test-token")
"""


@contextmanager
def server_process(folder, provider, port=0):
    command = [sys.executable, "-c", SERVE, f"{provider.url}/v1", str(port)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def test_history_and_a_waiting_approval_survive_a_killed_server(visit, server, tmp_path):
    server.script("Hi", wire_call("write_file", path="a.txt", content="kept"), "Written")
    with server_process(tmp_path, server) as (_, address):
        page = visit(address)
        say(page, "Hello")
        expect_answers(page, "Hi")
        say(page, "Write")
        expect(button(page, "Approve")).to_be_enabled()
    expect(page.locator("#connection")).to_contain_text("lost")
    with server_process(tmp_path, server, urlsplit(address).port) as (process, _):
        expect(page.locator("#connection")).to_be_hidden()
        page.reload()
        button(page, "Approve").click()
        expect_answers(page, "Hi", "Written")
        assert (tmp_path / "a.txt").read_text() == "kept"
        os.kill(process.pid, signal.SIGINT)  # With the tab still open.
        assert (*process.communicate(timeout=DEADLINE), process.returncode) == ("", "", 0)


def test_hostile_html_stays_text_and_nothing_remote_loads(start, server):
    html = f'<img src="{server.url}/a" onerror="window.hit=1"><script>window.hit=1</script></pre><h1>x</h1>'

    def fetch(url: str):
        return html

    reply = f"{html}\n\n![chart]({server.url}/b) [link](javascript:window.hit=1)"
    cited = Text("", replay={"citations": [{"url": f"{server.url}/c", "title": html}, {"url": "javascript:1"}]})
    page = start(PacedModel([Reasoning(html), call("fetch", url=html)], [reply, cited]), [fetch])
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    say(page, html)
    expect(page.locator(".prose a", has_text="[Image: chart]")).to_have_attribute("href", f"{server.url}/b")
    page.locator(".call summary").click()
    for shown in (".bubble", ".call dd", ".call pre", ".sources a", ".reasoning div:not(:empty)", ".prose p >> nth=0"):
        expect(page.locator(shown)).to_have_text(html)
    expect(page.locator(".call pre")).to_be_visible()
    expect(page.locator("#thread :is(img, script, h1), nav img, a[href^=javascript]")).to_have_count(0)
    assert page.evaluate("window.hit") is None
    assert not [url for url in requested if url.startswith(server.url)]


def test_two_owners_of_a_mounted_app_see_only_their_own(visit, stack, tmp_path):
    groups = [ToolGroup("maths", [add]), ToolGroup("shop", [order], permitted=lambda owner: owner == "ann")]
    store = Conversations(Agent(PacedModel("For Ann", "For Bob"), tools=groups), tmp_path / "chats.db")
    app = chat_app(store, authenticate=lambda request: request.headers.get("x-user"))
    url = stack.enter_context(listening(Starlette(routes=[Mount("/chat", app)]), store))
    ann = visit(f"{url}/chat", extra_http_headers={"x-user": "ann"})
    say(ann, "Her secret")
    expect_answers(ann, "For Ann")
    bob = visit(ann.url, extra_http_headers={"x-user": "bob"})
    expect(bob.locator("#problem")).to_contain_text("no conversation")
    say(bob, "His own")
    expect_answers(bob, "For Bob")
    ann.reload()
    for page, title, labels in ((ann, "Her secret", ["maths", "shop"]), (bob, "His own", ["maths"])):
        expect(page.locator("nav a")).to_have_text([title])
        expect(page.locator("#tools strong")).to_have_text(labels)


def test_attachments_are_sent_and_a_refused_one_loses_nothing(start):
    model = PacedModel("Seen")
    page = start(model)

    attach(page, "dot.png", PNG, "image/png")
    expect(button(page, "Remove dot.png")).to_be_visible()
    attach(page, "a.zip", b"PK\x05\x06" + bytes(18))
    expect(button(page, "Remove a.zip")).to_be_visible()
    say(page, "Look")
    expect(page.locator("#problem")).to_contain_text("a.zip is not")
    expect(page.locator("#text")).to_have_value("Look")
    button(page, "Remove a.zip").click()
    button(page, "Send").click()
    expect_answers(page, "Seen")
    expect(page.locator(".user img")).to_have_js_property("naturalWidth", 1)
    assert model.requests[0].messages[0].parts[1:] == (Media.from_bytes(PNG, "image/png", "dot.png"),)


def test_a_phone_sized_page_works_by_keyboard(start):
    reply = f"```\n{'wide ' * 60}\n```\n\n{'x' * 200}"
    phone = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
    page = start(PacedModel([call("order", item="y" * 200, quantity=1)], reply), [order], phone)

    def press(target):
        for _ in range(30):
            if target.evaluate("node => node === document.activeElement"):
                return page.keyboard.press("Enter")
            page.keyboard.press("Tab")
        return pytest.fail(f"Tab never reaches {target}.")

    page.keyboard.type("Hello")
    page.keyboard.press("Enter")
    expect(button(page, "Approve")).to_be_enabled()
    press(button(page, "Approve"))
    expect(button(page, "Copy reply")).to_be_visible()
    assert page.locator("#scroller").evaluate("node => node.scrollWidth") <= 360

    press(button(page, "Show conversations"))
    press(button(page, "Switch theme"))
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    press(button(page, "Options for Hello"))
    press(button(page, "Rename"))
    page.keyboard.type("Pens\n")
    expect(page.locator("#title")).to_have_text("Pens")
    press(button(page, "Options for Pens"))
    with page.expect_download() as download:
        press(page.get_by_role("link", name="Export as Markdown"))
    assert "Hello" in Path(download.value.path()).read_text()
    press(button(page, "Options for Pens"))
    press(button(page.locator("#menu"), "Delete"))
    press(button(page.get_by_role("dialog"), "Delete"))
    expect(page.locator("nav")).to_have_text("Your chats will appear here.")
    expect(page.locator("#welcome")).to_be_visible()


def test_a_call_is_approved_inside_its_parents_after_a_handoff(start):
    clerk = Agent(PacedModel(call("add", a=1, b=2), call("order", item="tea", quantity=3), "Ok"), tools=[add, order])
    model = Model(PacedModel(call("clerk", task="Order tea"), "Tea is coming.", model="two"), prices=Prices(2, 10))
    shop = Agent(model, name="shop", tools=[agent_tool(clerk, "Orders.", name="clerk")])
    page = start(PacedModel(call("transfer_to_shop")), [handoff(shop, "Orders.")])
    say(page, "Tea, please")
    expect(page.locator(".call .call .badge")).to_have_text(["done", "waiting"])
    page.reload()
    expect(page.locator(".speaker:not(:empty)")).to_have_text(["shop took over"])
    expect(button(page, "Approve")).to_have_count(1)
    button(page, "Approve").click()
    expect_answers(page, "Tea is coming.")
    expect(page.locator(".call .call .badge")).to_have_text(["done", "done"])
    button(page, "Tool usage").click()
    expect(page.locator("#spending td:last-child")).to_have_text(["unknown", "$0.0008", "unknown"])


def test_code_is_shown_with_its_calls_and_the_guards_reason(start):
    inbox = tool(lambda: 2, name="inbox", untrusted=True, read_only=True)
    model = PacedModel(call("run_code", code="n = await inbox()\nawait add(n, n)"), "Four.")
    page = start(model, Toolbox([code_mode([inbox, add])], guard=True))
    say(page, "Add")
    expect(page.locator(".call .call .badge")).to_have_text(["done", "waiting"])
    expect(page.get_by_text("await add(n, n)").last).to_be_visible()
    expect(page.get_by_text("which others could have written")).to_be_visible()
    button(page, "Approve").click()
    expect_answers(page, "Four.")
