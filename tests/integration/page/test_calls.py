"""Calls on the page: their order, decisions, diffs, commands and the chart."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from agent_core import Agent, Model, Prices
from agent_tools import MCPServer, agent_tool, code_mode, files, handoff, terminal, tool
from tests.integration.page.support import (
    button,
    expect_answers,
    expect_replies,
    order,
    path_of,
    say,
    second_tab,
    until,
)
from tests.integration.store_servers import free_port
from tests.tools.app.server.support import Gate, PacedModel, add, call

SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("clock")
server.tool(name="now")(lambda: "noon")
server.run()
"""


def command(text):
    return call("run_terminal_command", command=text)


def test_writes_and_a_read_take_effect_in_call_order_and_show_what_is_lost(start, tmp_path):
    note = tmp_path / "a.txt"
    note.write_text("keep\nold\n")
    writes = [call("write_file", path="a.txt", content=f"keep\n{word}\n") for word in ("one", "two")]
    model = PacedModel([*writes, call("read_file", path="a.txt")], "Done")
    page = start(model, [files(tmp_path)])
    say(page, "Go")
    expect(page.locator(".badge")).to_have_text(["waiting", "waiting", "queued"])
    expect(page.locator(".diff").first.locator("span")).to_have_text(["keep", "- old", "+ one"])
    button(page, "Approve").last.click()
    expect(page.locator(".badge")).to_have_text(["waiting", "queued", "queued"])
    assert note.read_text() == "keep\nold\n"
    button(page, "Approve").click()
    expect_answers(page, "Done")
    assert note.read_text() == model.requests[-1].messages[-1].parts[-1].value == "keep\ntwo\n"


def test_an_edit_of_the_wrong_type_is_refused_in_its_form(start):
    model = PacedModel(call("order", item="pens", quantity=50), "Done")
    page = start(model, [order])
    say(page, "Order")
    button(page, "Edit").click()
    page.get_by_label("quantity").fill("[5]")
    button(page, "Approve edited call").click()
    expect(page.locator(".decision").get_by_role("alert")).to_contain_text("quantity")
    expect(page.locator(".badge")).to_have_text("waiting")
    page.get_by_label("quantity").fill("5")
    button(page, "Approve edited call").click()
    expect_answers(page, "Done")
    assert model.requests[-1].messages[-1].parts[0].value == "ordered 5 pens"


def test_enter_adds_no_line_to_a_path_and_an_optional_argument_can_be_added(start, tmp_path):
    @tool(needs_approval=True)
    def note(text: str, urgent: bool = False, copies: int | None = None, to: str = "all"):
        return [text, urgent, copies, to]

    model = PacedModel(call("write_file", path="a.txt", content="one"), call("note", text="Hi"), "Done")
    page = start(model, [files(tmp_path), note])
    say(page, "Go")
    button(page.locator(".decision"), "Edit").click()
    page.get_by_label("content").press("End")
    page.keyboard.type("\ntwo")
    page.get_by_label("path").fill("b.txt")
    page.keyboard.press("Enter")
    button(page.locator(".decision"), "Edit").click()
    assert (tmp_path / "b.txt").read_text() == "one\ntwo"
    button(page, "More lines").click()
    page.keyboard.type("Ann")
    for name, keys in [("urgent", " "), ("copies", "3"), ("to", "")]:
        button(page, f"Add {name}").click()
        page.keyboard.type(keys)
    button(page, "Approve edited call").click()
    expect_answers(page, "Done")
    assert model.requests[-1].messages[-1].parts[0].value == ["Hi\nAnn", True, 3, "all"]


def test_a_tab_that_loses_the_race_for_a_decision_keeps_no_error(start):
    page = start(PacedModel([call("order", item="pens", quantity=n) for n in (1, 2)], "Done"), [order])
    say(page, "Order")
    expect(page.locator(".badge")).to_have_text(["waiting", "waiting"])
    late, held = second_tab(page), []
    late.route("**/decisions", lambda route: held.append(route))
    button(late, "Approve").first.click()
    button(page, "Approve").first.click()
    expect(late.locator(".badge")).to_have_text(["done", "waiting"])
    expect(button(late, "Approve")).to_be_enabled()
    with late.expect_response("**/decisions") as refusal:
        until(page, lambda: held)[0].continue_()
    assert (refusal.value.finished(), refusal.value.status) == (None, 409)
    late.evaluate("fetch('static/icon.svg')")  # The page has read the refusal by then.
    assert late.get_by_role("alert").count() == 0


def test_a_handoff_is_told_before_the_next_reply_and_the_picker_follows_it(start):
    gate = Gate()
    shop = Agent(PacedModel([gate, "Hello"], model="two"), name="shop")
    page = start(PacedModel(call("transfer_to_shop")), [handoff(shop, "Orders.")])
    say(page, "Go")
    for step in (gate.set, page.reload, lambda: None):
        expect(page.locator(".speaker:not(:empty)")).to_have_text(["shop took over"])
        expect(page.locator("#model option:checked")).to_have_text("paced:two")
        expect(page.locator("#model")).to_be_disabled()
        step()
    expect_answers(page, "Hello")
    button(page, "New chat").click()
    expect(page.locator("#model option")).to_have_text(["paced:one"])
    expect(page.locator("#model")).to_be_enabled()


@pytest.mark.parametrize("inside", ["code", "agent"])
def test_inner_calls_are_in_order_while_they_run(start, inside):
    gate = Gate()

    @tool(alone=True)
    async def slow():
        await gate.passed()

    tools = [slow, add, order]
    if inside == "code":
        code = "import asyncio\nawait asyncio.gather(slow(), add(1, 2), order('pens', 1))"
        page = start(PacedModel(call("run_code", code=code)), [code_mode(tools)])
    else:
        model = PacedModel([call("slow"), call("add", a=1, b=2), call("order", item="pens", quantity=1)])
        page = start(
            PacedModel(call("clerk", task="Go")), [agent_tool(Agent(model, name="clerk", tools=tools), "Does.")]
        )
    say(page, "Go")
    expect(page.locator(".inner .badge").first).to_have_text("running")
    gate.set()
    expect(page.locator(".inner .badge")).to_have_text(["done", "done", "waiting"])
    expect(page.locator(".inner .name")).to_have_text(["slow", "add", "order"])


def test_of_two_decisions_at_the_same_instant_one_is_refused_and_each_is_counted_at_once(start):
    page = start(PacedModel([call("order", item="pens", quantity=n) for n in range(7)]), [order])
    say(page, "Order")
    expect(page.locator(".badge")).to_have_text(["waiting"] * 7)
    client, path, together = page.client, path_of(page), threading.Barrier(2)

    def decide(id, action):
        together.wait()
        return client.post(f"{path}/decisions", json={"call_id": id, "action": action}).status_code

    outcomes = []
    with ThreadPoolExecutor(2) as pool:
        for made in client.settled(path)["messages"][-1]["calls"][:6]:
            approval, denial = pool.map(decide, [made["id"]] * 2, ["approve", "deny"])
            assert sorted([approval, denial]) == [202, 409]
            outcomes.append("done" if approval == 202 else "denied")
            client.settled(path)
    expect(page.locator(".badge")).to_have_text([*outcomes, "waiting"])
    button(page, "Tool usage").click()
    expect(page.locator("#chart tbody td").nth(1)).to_have_text("6")
    client.post(
        f"{path}/decisions", json={"call_id": client.settled(path)["messages"][-1]["calls"][6]["id"], "action": "deny"}
    )
    client.settled(path)
    assert client.get("/api/stats").json()[0]["calls"] == 7


def test_a_tools_exception_shows_only_its_type(start, caplog):
    def connect():
        raise RuntimeError("password hunter2")

    model = PacedModel([call("connect"), call("order", item="pens", quantity=1)], "Done")
    page = start(model, [connect, order])
    say(page, "Go")
    page.locator(".call summary").first.click()
    for decision in (button(page, "Approve"), None):  # The result is in the state, and then in the log.
        expect(page.locator(".call").first).to_contain_text("The tool failed with RuntimeError.")
        assert "hunter2" not in page.content()
        for route in ("", "/export?format=json", "/export?format=markdown"):
            text = page.client.get(path_of(page) + route).text
            assert ("RuntimeError" in text, "hunter2" in text) == (True, False)
        if decision:
            decision.click()
            expect_answers(page, "Done")
    assert "hunter2" in caplog.text
    model.replies += [call("connect"), "Done"]
    assert "hunter2" not in json.dumps(page.client.run("Again"))


def test_commands_that_fail_or_time_out_are_shown_and_counted_as_such(start, tmp_path):
    slow = call("run_terminal_command", command="sleep 100", timeout=0.2)
    page = start(PacedModel([command("no-such-program"), slow], "Done"), [terminal(tmp_path, needs_approval=False)])
    say(page, "Go")
    expect_answers(page, "Done")
    expect(page.locator(".badge.failed")).to_have_text(["exit 127", "timed out"])
    button(page, "Tool usage").click()
    expect(page.locator("#chart tbody tr")).to_have_text("run_terminal_command20%")


def test_a_running_command_is_drawn_as_in_a_terminal_and_keeps_its_lines_and_its_clock(start, tmp_path):
    printing = command(r"printf '\033]0;title\007\033(B10%%\r\033[K99%%\r\nline\n'; sleep 100")
    page = start(PacedModel(printing), [terminal(tmp_path, needs_approval=False, timeout=110)])
    say(page, "Go")
    output, clock = page.locator(".terminal span").last, page.locator("[data-since]")
    expect(output).to_have_js_property("textContent", "99%\nline\n")
    began = float(clock.get_attribute("data-since"))
    page.reload()
    expect(output).to_have_js_property("textContent", "99%\nline\n")
    assert float(clock.get_attribute("data-since")) <= began
    button(page, "Stop").click()
    expect(page.locator(".terminal")).to_contain_text("The command was stopped. Output:\n99%\nline")
    expect(page.locator(".call summary")).to_contain_text("stopped")


def test_the_terminal_pane_says_when_it_is_full_and_stays_at_its_end(start, tmp_path):
    flood = command("seq 50000; while [ ! -e go ]; do sleep 0.05; done")
    page = start(PacedModel(flood, "Done"), [terminal(tmp_path, needs_approval=False, timeout=110)])
    say(page, "Go")
    expect(page.get_by_text("characters are shown live")).to_be_visible()
    (tmp_path / "go").touch()
    expect_answers(page, "Done")
    expect(page.get_by_text("characters are shown live")).to_be_hidden()
    expect(page.locator(".terminal")).to_contain_text("49999\n50000")
    top, below = page.locator(".terminal").evaluate("n => [n.scrollTop, n.scrollHeight - n.scrollTop - n.clientHeight]")
    assert top > 0
    assert below < 2


def test_a_stopped_reply_has_an_estimated_cost_and_so_has_each_total_with_it(start):
    page = start(Model(PacedModel(["four" * 100, Gate()], "Whole"), prices=Prices(0, 100)))
    say(page, "Go")
    expect_replies(page, "four" * 100)
    button(page, "Stop").click()
    expect(page.locator("#usage")).to_have_text("about $0.01")
    say(page, "Again")
    expect(page.locator("#usage")).to_contain_text("about $0.012 · 120 tokens")
    button(page, "Tool usage").click()
    expect(page.locator("#spending td:last-child")).to_have_text("about $0.012")
    expect(page.locator("#spending")).to_contain_text("marks an estimate")


def test_each_mcp_server_shows_its_tools_or_why_it_does_not_work(start, stack):
    servers = [
        MCPServer.stdio("typo", "no-such-program"),
        MCPServer.http("refused", f"http://127.0.0.1:{free_port()}/mcp"),
        MCPServer.stdio("clock", sys.executable, ["-c", SERVER]),
    ]
    page = start(PacedModel(), [add, *map(stack.enter_context, servers)])
    page.click("#open-tools")
    expect(page.locator("#tools small")).to_contain_text(["no-such-program", "Not working:", "Tools: now"])
    expect(page.locator("#tools .broken strong")).to_have_text(["typo", "refused"])
    expect(page.locator("#open-tools")).to_contain_text("2 failed")
