"""Passages under a reply, in real Chromium."""

from playwright.sync_api import expect

from agent_tools import documents
from tests.integration.page.support import axe_faults, say
from tests.tools.app.server.support import PacedModel, call
from tests.tools.sources.documents.support import docx, xlsx
from tests.tools.sources.support import make_files


def test_a_cited_passage_opens_and_an_invented_one_is_marked(start, tmp_path):
    rules = docx("# Leave", "Staff get 27 days of holiday. &lt;img src=x&gt;")
    make_files(tmp_path / "docs", {"rules.docx": rules, "days.xlsx": xlsx(Taken=[["Name", "Holiday"], ["Ann", 12]])})
    answer = "You get 27 days [rules.docx#18260], and have taken 12 [days.xlsx#17423]. The rest lapse [law.pdf#4]."
    model = PacedModel(call("search_documents", query="holiday"), answer, "As I said [rules.docx#18260].")
    page = start(model, [documents(tmp_path / "docs")])
    say(page, "How much holiday do I have left?")
    expect(page.locator(".passage summary")).to_have_text(["rules.docx#18260Leave", "days.xlsx#17423sheet Taken"])
    say(page, "Are you sure?")
    for _ in range(2):
        expect(page.locator(".passage")).to_have_count(3)
        expect(page.locator(".invented")).to_contain_text("law.pdf#4")
        page.reload()
    page.locator(".passage summary").first.click()
    expect(page.locator(".passage blockquote").first).to_be_visible()
    expect(page.locator(".passage blockquote").first).to_contain_text("img src=x")
    expect(page.locator("#thread img")).to_have_count(0)
    assert axe_faults(page) == []
