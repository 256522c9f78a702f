from agent_core import Compacted, Message, ModelFinished, Text
from agent_tools import Call, CallFinished, CallProgress, CallStarted, SubagentEvent
from agent_tools.app.cli.display import Display
from agent_tools.app.cli.screen import Screen


def shown(capsys, *events):
    display = Display(Screen(stderr=True), None, "triage")
    for event in events:
        display.show(event)
    return capsys.readouterr().err.splitlines()


def test_the_pages_that_a_reply_cites_are_listed(capsys):
    text = Text("Yes.", replay={"citations": [{"url": "https://example.com/a", "title": "A page"}]})
    assert shown(capsys, ModelFinished(Message("assistant", [text]))) == ["Source: https://example.com/a A page"]


def test_a_subagents_calls_are_shown_under_its_own(capsys):
    assert shown(capsys, SubagentEvent("1", CallStarted(Call("2", "look", {"at": 3})))) == ["  │ → look(at=3)"]


def test_a_flood_of_progress_is_cut(capsys):
    assert shown(capsys, *[CallProgress("1", "a\n" * 30)] * 5) == ["  │ a"] * 40 + ["  │ …"]


def test_inner_calls_are_indented_by_their_depth(capsys):
    ended = SubagentEvent("1", SubagentEvent("2", CallFinished(Call("3", "look", {}, "denied"))))
    assert shown(capsys, ended) == ["  │   │ – look() · denied"]


def test_a_failed_command_gives_its_exit_status(capsys):
    details = {"outcome": "failed", "exit_status": 3, "sandbox": "The network is off."}
    assert shown(capsys, CallFinished(Call("1", "run", {}, "error", details=details))) == [
        "✗ run() · exit 3",
        "  │ The network is off.",
    ]


def test_code_is_shown_line_by_line(capsys):
    assert shown(capsys, CallStarted(Call("1", "run_code", {"code": "a = 1\na"})))[1:] == ["  │ a = 1", "  │ a"]


def test_the_plan_and_each_clearing_and_summary_are_shown(capsys):
    plan = [{"text": "Read", "status": "done"}, {"text": "Write\nit", "status": "in_progress"}]
    written = Call("1", "update_plan", {}, "ok", details={"plan": plan})
    changes = (
        Compacted("cleared", 17, 31_000, 9),
        Compacted("dropped", 2, 9, 9),
        Compacted("summary", 1, 800, 9, "Gist"),
    )
    assert shown(capsys, CallStarted(written), CallFinished(written), *changes) == [
        "Plan",
        "  ✓ Read",
        "  ● Write it",
        "⋯ Cleared 17 older results, saving about 31,000 tokens",
        "⋯ Summarised 1 older message, saving about 800 tokens",
    ]


def test_a_reply_of_another_agent_is_signed(capsys):
    replies = [ModelFinished(Message("assistant", [Text("Hi")], agent=name)) for name in ("triage", "billing")]
    assert shown(capsys, *replies) == ["— billing"]
