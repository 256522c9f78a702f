"""Clearings, summaries, the plan, timers and queued messages, in real Chromium."""

from playwright.sync_api import expect

from agent_core import GuardrailError, Hook, Model, Profile, ProviderError
from agent_tools import ToolContext, planning, tool
from tests.integration.page.support import axe_faults, button, expect_answers, say
from tests.tools.app.server.support import Gate, PacedModel, call


def read_report(year: int):
    return f"Report of {year}. " * 900


def plan(*statuses):
    texts = ["Read the reports", "Compare the <b>years</b>", "Write the answer"]
    return call("update_plan", steps=[{"text": text, "status": s} for text, s in zip(texts, statuses, strict=True)])


def test_clearings_summaries_and_the_plan_show_during_a_run_and_after_a_reload(start):
    gate = Gate()
    reads = [call("read_report", year=year) for year in (2023, 2024, 2025)]
    replies = [plan("done", "in_progress", "pending"), *reads, ["Sales rose.", gate], "Ada wants <i>sales</i>.", "Yes."]
    page = start(Model(PacedModel(*replies), profile=Profile(context_window=12_000)), [read_report, planning()])
    say(page, "Compare the reports. " * 30)
    notes, steps = page.locator(".compactions:not(:empty)"), page.locator("#plan li")
    expect(steps).to_have_text(["✓Read the reports", "●Compare the <b>years</b>", "○Write the answer"])
    expect(notes).to_contain_text(["Cleared 2 older results"])
    assert axe_faults(page) == []
    gate.set()
    expect_answers(page, "Sales rose.")
    say(page, "Is that so? " * 2200)
    for _ in range(2):
        expect_answers(page, "Sales rose.", "Yes.")
        expect(notes).to_contain_text(["Cleared 2 older results", "Summarised 10 older messages"])
        notes.locator("summary").click()
        expect(page.get_by_text("Ada wants <i>sales</i>.")).to_be_visible()
        expect(page.locator("#plan summary")).to_contain_text("1 of 3 done")
        page.reload()


def test_what_is_typed_during_a_turn_or_a_timer_is_queued_and_then_answered_in_order(start):
    @tool(resumable=True)
    async def check_tomorrow(context: ToolContext) -> None:
        await context.sleep(86_400)

    gate = Gate()
    page = start(PacedModel(["Looking.", gate], call("check_tomorrow"), "I stopped.", "No news."), [check_tomorrow])
    queued, box = page.locator("#queued .bubble"), page.get_by_label("Message", exact=True)
    say(page, "Where is my parcel?")
    box.fill("Check again <b>tomorrow</b>")
    button(page, "Queue").click()
    expect(queued).to_have_text(["Check again <b>tomorrow</b>"])
    box.fill("Any news?")
    gate.set()
    expect(button(page, "Stop waiting")).to_be_enabled()
    say(page, "Any news?")
    expect(queued).to_have_text(["Any news?"])
    page.reload()
    expect(queued).to_have_text(["Any news?"])
    assert axe_faults(page) == []
    button(page, "Stop waiting").click()
    expect_answers(page, "Looking.", "I stopped.", "No news.")
    expect(queued).to_have_count(0)


def test_a_queued_message_can_be_taken_back_and_none_is_overtaken(start):
    gate, refund = Gate(), tool(lambda: "Refunded", name="refund", needs_approval=True)
    page = start(PacedModel(["Looking.", gate, call("refund")], "Never asked."), [refund])
    queued, box = page.locator("#queued .bubble"), page.get_by_label("Message", exact=True)
    say(page, "Refund it")
    for text in ("Wrong", "And close the account"):
        box.fill(text)
        button(page, "Queue").click()
    expect(button(page, "Take back")).to_have_count(2)
    button(page, "Take back").first.click()
    expect(box).to_have_value("Wrong")
    gate.set()
    expect(button(page, "Approve")).to_be_enabled()
    say(page, "Any news?")
    expect(button(page, "Take back")).to_have_count(2)
    expect(queued).to_have_text(["And close the account", "Any news?"])
    button(page, "Withdraw message").click()
    button(page, "Withdraw").click()
    expect(page.locator("article.user")).to_have_count(0)
    expect(box).to_have_value("And close the account\nAny news?")


def test_a_queued_message_that_a_check_refuses_is_told_of(start):
    class NoPasswords(Hook):
        def check_input(self, run, message):
            if "password" in message.text:
                raise GuardrailError("Never send a password.")

    gate = Gate()
    page = start(PacedModel(["Looking.", gate], "Yes.", "Bye."), hooks=[NoPasswords()])
    say(page, "Hello")
    for text in ("My password is 1234", "Can you help?"):
        page.get_by_label("Message", exact=True).fill(text)
        button(page, "Queue").click()
    expect(button(page, "Take back")).to_have_count(2)
    gate.set()
    expect_answers(page, "Looking.", "Yes.")
    expect(page.locator("#queued")).to_have_text("A queued message was refused: Never send a password.")
    say(page, "Thanks")
    expect(page.locator("#queued")).to_be_empty()


def test_a_failed_turn_keeps_its_reason_when_a_queued_message_follows(start):
    gate = Gate()
    page = start(PacedModel([gate, ProviderError("<b>Overloaded</b>")], "Yes.", "Sure."))
    say(page, "Where is my order?")
    page.get_by_label("Message", exact=True).fill("Can you help?")
    button(page, "Queue").click()
    expect(button(page, "Take back")).to_have_count(1)
    gate.set()
    for _ in range(2):
        expect_answers(page, "Yes.")
        expect(page.locator("article.user + .notice:has(+ article.user)")).to_have_text("<b>Overloaded</b>")
        page.reload()
    expect_answers(page, "Yes.")
    assert axe_faults(page) == []
    button(page, "Withdraw message").last.click()
    button(page, "Withdraw").click()
    expect(page.locator("#thread .notice")).to_have_count(0)


def test_a_question_with_no_answer_is_marked_though_another_programs_turn_kept_no_reason(start):
    page = start(PacedModel(ProviderError("Overloaded"), "Yes."))
    chat = page.client.store.open("t")
    for text in ("Where is my order?", "Can you help?"):
        chat.enqueue(text)
    page.client.store.run_due()
    page.goto(f"{page.client.url}/#c=t")
    expect(page.locator("#thread .notice")).to_have_text("This turn ended without an answer.")
