"""Jobs of several steps on a server whose template drops calls, with a scripted model that slips as SmolLM3 does."""

import json

import pytest

from agent_core import Agent, ModelRestarted, RunFinished, TextDelta
from agent_core.testing import ScriptedModel
from agent_tools import ToolError, agent_tool, calls, deny, files, tool
from tests.tools.calling.test_templates import DROPS_CALLS


@tool(read_only=True)
def find_room(name: str) -> str:
    """Find a room."""
    return "R-27"


def book_room(room_id: str) -> str:
    """Book a room."""
    if room_id != "R-27":
        raise ToolError("There is no such room.")
    return "Booked."


def written(tool_name, **arguments):
    return f"<tool_call>{json.dumps({'name': tool_name, 'arguments': arguments})}</tool_call>"


FIND, BOOK = written("find_room", name="Juniper"), written("book_room", room_id="R-27")
GUESS, BY_NAME = written("book_room", room_id="R-2"), written("book_room", room_id="Room 4")
WELL_DONE = [("find_room", "ok"), ("book_room", "ok")]


@pytest.fixture
def agent_for(server):
    def make(*replies, tools=(book_room, find_room)):
        server.pages["/props"] = DROPS_CALLS
        server.script(*replies)
        return Agent(server.model("llamacpp"), tools=list(tools))

    return make


def outcomes(result):
    return [(call.name, call.status) for call in calls(result.context)]


def last_said(server, index):
    return server.bodies[index]["messages"][-1]["content"]


def test_a_sound_job_takes_one_request_a_step_and_keeps_its_prefix(server, agent_for):
    result = agent_for(FIND, BOOK, "Done.").run("Book Juniper.")
    assert (outcomes(result), result.text) == (WELL_DONE, "Done.")
    _, second, third = (body["messages"] for body in server.bodies)
    assert third[: len(second)] == second and "make the next call" in second[-1]["content"]
    assert "Book Juniper." in second[-1]["content"] and "Book Juniper." not in third[-1]["content"]
    assert "next call" not in result.context.to_json()


def test_a_guessed_id_is_sent_back_before_it_runs_and_is_paid_for(server, agent_for):
    result = agent_for(GUESS, FIND, BOOK, "Done.").run("Book Juniper on floor R-25.")
    assert (outcomes(result), result.usage.output_tokens) == (WELL_DONE, 20)
    assert "guessed the room_id" in last_said(server, 1) and "find_room" in last_said(server, 1)


def test_an_id_that_the_user_gave_is_no_guess(agent_for):
    assert outcomes(agent_for(BOOK, "Done.").run("Book r-27.")) == [("book_room", "ok")]


def test_an_action_never_runs_on_an_invented_id_and_the_model_is_told_so(server, agent_for):
    result = agent_for(*[BOOK] * 3, "I need its id.").run("Book the big room.")
    assert (outcomes(result), result.text) == ([], "I need its id.")
    assert "book_room was not done" in last_said(server, 3)


def test_a_model_that_insists_on_the_users_own_word_has_it_run(agent_for):
    result = agent_for(*[written("book_room", room_id="Juniper")] * 3, "No such room.").run("Book Juniper.")
    assert outcomes(result) == [("book_room", "error")]


def test_placeholders_and_doubles_beside_a_sound_call_are_dropped(agent_for):
    assert outcomes(agent_for(FIND + GUESS, BOOK + BOOK, "Done.").run("Book Juniper.")) == WELL_DONE


def test_a_booking_is_made_once_however_often_it_is_written(server, agent_for):
    result = agent_for(FIND, *[BOOK] * 5, "Done.").run("Book Juniper.")
    assert (outcomes(result), result.text) == ([*WELL_DONE, ("book_room", "error")], "Done.")


def test_a_call_may_be_repeated_after_a_change_or_in_a_later_turn(agent_for):
    agent = agent_for(FIND, BOOK, FIND, "Done.", BOOK, "Done.")
    result = agent.run("Again.", context=agent.run("Book Juniper.").context)
    assert outcomes(result) == WELL_DONE * 2


def test_giving_up_at_a_failed_lookup_is_sent_back_and_the_failure_is_then_left_out(server, agent_for):
    wrong = written("find_room", title="Juniper")
    events = list(agent_for(wrong, "Sorry.", FIND, BOOK, "Done.").stream("Book Juniper."))
    result = next(event.result for event in events if isinstance(event, RunFinished))
    assert outcomes(result) == [("find_room", "error"), *WELL_DONE]
    assert [b"title" in request.raw for request in server.requests] == [False, True, True, False, False]
    restart = next(at for at, event in enumerate(events) if isinstance(event, ModelRestarted))
    assert "".join(event.text for event in events[restart:] if isinstance(event, TextDelta)) == "Done."


def test_a_denied_call_is_not_worked_around(server, agent_for):
    agent = agent_for(BOOK, "Then I need another ID.", tools=[tool(needs_approval=True)(book_room), find_room])
    paused = agent.run("Book R-27.").context
    assert agent.run(context=deny(paused, calls(paused)[0].id)).text == "Then I need another ID."
    assert last_said(server, 1).endswith("</tool_response>")


def test_a_name_from_the_question_is_no_id(agent_for):
    result = agent_for(written("book_room", room_id="Juniper"), FIND, BOOK, "Done.").run("Book Juniper.")
    assert outcomes(result) == WELL_DONE


@pytest.mark.parametrize(
    ("to", "is_guess"),
    [("+15550100", True), ("ann@example.com", True), ("2031-05-04", False), ("1500", False), ("Ann", False)],
)
def test_a_made_up_id_is_known_by_its_form_under_any_name(server, agent_for, to, is_guess):
    def send(to: str) -> str:
        return "Sent."

    agent_for(written("send", to=to), "Done.", tools=[send, find_room]).run("Send it.")
    assert ("You guessed the to" in last_said(server, 1)) == is_guess


def get_and_clear_alerts() -> str:
    """Get the alerts, and delete them."""
    return "None."


@pytest.mark.parametrize("slip", [[GUESS], [written("find_room", title="Juniper"), "Sorry."], [BY_NAME, "Sorry."]])
def test_only_a_tool_that_is_declared_read_only_is_named(server, agent_for, slip):
    helper = agent_tool(Agent(ScriptedModel(), name="get_help"), "Find things.")
    server.default = "Sorry."
    agent_for(*slip, tools=[book_room, get_and_clear_alerts, helper, find_room]).run("Book Room 4.")
    said = "".join(last_said(server, index).rpartition("</tool_response>")[2] for index in range(len(server.bodies)))
    assert not any(name in said for name in ("book_room", "get_and_clear_alerts", "get_help"))


def test_a_failed_edit_leads_to_the_files_reader(server, agent_for, tmp_path):
    (tmp_path / "a.ini").write_text("port = 81\n")
    edits = [written("edit_file", path="a.ini", old=old, new="90") for old in ("80", "81")]
    replies = [edits[0], "Sorry.", written("read_file", path="a.ini"), edits[1], "Done."]
    agent_for(*replies, tools=[files(tmp_path, needs_approval=False)]).run("Set the port in a.ini to 90.")
    assert last_said(server, 2).endswith("read_file with only the path.")
    assert (tmp_path / "a.ini").read_text() == "port = 90\n"


def test_after_a_failed_action_the_answer_stands(server, agent_for):
    result = agent_for(BY_NAME, "There is no such room.").run("Book Room 4.")
    assert (outcomes(result), result.text) == ([("book_room", "error")], "There is no such room.")
    assert "call again" not in last_said(server, 1)


@pytest.mark.parametrize("read_only", [True, False])
def test_a_close_value_in_an_error_is_suggested_only_for_a_lookup(server, agent_for, read_only):
    def room(name: str) -> str:
        raise ToolError("The rooms are juniper-2 and oak.")

    agent = agent_for(written("room", name="juniper"), "Sorry.", "Sorry.", tools=[tool(room, read_only=read_only)])
    agent.run("Is juniper free?")
    assert ('I meant "juniper-2"' in last_said(server, -1)) == read_only


def test_until_a_call_has_worked_no_lookup_that_needs_an_id_is_named(server, agent_for):
    seats = tool(lambda room_id: 4, name="count_seats", read_only=True)
    keys = tool(lambda key_id: 1 / 0, name="find_key", read_only=True)
    agent_for(written("find_key", key_id="K-100"), "Sorry.", "Sorry.", tools=[find_room, seats, keys]).run("K-100?")
    assert last_said(server, -1).endswith("First call find_room.")
