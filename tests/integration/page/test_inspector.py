from playwright.sync_api import expect

from tests.integration.page.support import PHONE, axe_faults
from tests.tools.app.cli.command import Command
from tests.tools.app.long_job import RULE, seed


def test_an_operator_finds_the_step_at_which_a_long_job_lost_its_rule(browser, stack, server, tmp_path):
    seed(server, tmp_path / "chats.db", invoices=144)
    inspector = stack.enter_context(Command(tmp_path, server)).start("inspect", "--page")
    page = stack.enter_context(browser.new_context()).new_page()
    page.goto(inspector.stdout.readline().decode().strip())
    page.click("text=Inbox")
    expect(page.locator(".card")).to_contain_text("<img src=x")
    assert axe_faults(page) == []
    page.click("nav >> text=Failed")
    expect(page.locator(".invalid")).to_be_visible()
    assert axe_faults(page) == []
    page.click("text=Post this month's invoices.")
    page.click("text=What stands out")
    expect(page.locator("tr.tool")).to_contain_text("Account 4417 is frozen.")
    page.fill("#find", RULE)
    page.press("#find", "Enter")
    last = int(page.locator(".notice", has_text="Sent at steps 6 to").inner_text().split()[5].rstrip(","))
    expect(page.locator(f"#step-{last}")).to_contain_text("Summarises older messages.")
    page.click(f"#step-{last + 1} a")
    expect(page.locator(".removed", has_text=RULE)).to_have_count(1)
    page.click("#theme")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_axe_finds_nothing_serious_in_a_timeline_or_a_step(browser, stack, server, tmp_path):
    seed(server, tmp_path / "chats.db", invoices=12)
    inspector = stack.enter_context(Command(tmp_path, server)).start("inspect", "--page")
    page = stack.enter_context(browser.new_context(**PHONE)).new_page()
    page.goto(inspector.stdout.readline().decode().strip())
    for link, then in (("text=Post this month's invoices.", "#step-6"), ("#step-6 a", "pre >> nth=0")):
        page.click(link)
        expect(page.locator(then)).to_be_attached()
        assert axe_faults(page) == []
