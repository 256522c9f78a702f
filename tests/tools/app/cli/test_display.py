from agent_core import Message, ModelFinished, Text
from agent_tools import Call, CallProgress, CallStarted, SubagentEvent
from agent_tools.app.cli.display import Display
from agent_tools.app.cli.screen import Screen


def shown(capsys, *events):
    display = Display(Screen(stderr=True), None)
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
