"""Jobs of several steps on a server whose template drops calls, with a scripted model that slips as SmolLM3 does."""

import json

import pytest

from agent_core import Agent, ModelRestarted, RunFinished, TextDelta
from agent_tools import Tool, ToolError, calls, deny, files, tool
from tests.tools.calling.test_templates import DROPS_CALLS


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


def test_an_id_that_the_user_gave_or_that_no_tool_could_find_is_no_guess(agent_for):
    assert outcomes(agent_for(BOOK, "Done.").run("Book r-27.")) == [("book_room", "ok")]
    assert outcomes(agent_for(BOOK, "Done.", tools=[book_room]).run("Book Juniper.")) == [("book_room", "ok")]


def test_a_model_that_insists_on_its_guess_has_it_run(server, agent_for):
    result = agent_for(*[BOOK] * 4, "Done.").run("Book room twenty-seven.")
    assert (outcomes(result), len(server.requests)) == ([("book_room", "ok")], 5)


def test_placeholders_and_doubles_beside_a_sound_call_are_dropped(agent_for):
    assert outcomes(agent_for(FIND + GUESS, BOOK + BOOK, "Done.").run("Book Juniper.")) == WELL_DONE


def test_a_booking_is_made_once_however_often_it_is_written(server, agent_for):
    server.default = lambda request: BOOK if "tools" in request.body else "Done."
    result = agent_for(FIND).run("Book Juniper.")
    assert (outcomes(result), result.text) == (WELL_DONE, "Done.")


def test_a_call_may_be_repeated_after_a_change_or_in_a_later_turn(agent_for):
    agent = agent_for(FIND, BOOK, FIND, "Done.", BOOK, "Done.")
    result = agent.run("Again.", context=agent.run("Book Juniper.").context)
    assert outcomes(result) == WELL_DONE * 2


def test_an_error_that_may_pass_is_tried_once_more(server, agent_for):
    def get_time() -> str:
        raise ToolError("Busy. Try again.")

    result = agent_for(*[written("get_time")] * 3, *["It is busy."] * 2, tools=[get_time]).run("Time?")
    assert outcomes(result) == [("get_time", "error")] * 2 and "once more" in last_said(server, 1)


def test_giving_up_at_an_error_is_sent_back_and_the_failure_is_then_left_out(server, agent_for):
    events = list(agent_for(BY_NAME, "Sorry.", FIND, BOOK, "Done.").stream("Book Room 4."))
    result = next(event.result for event in events if isinstance(event, RunFinished))
    assert outcomes(result) == [("book_room", "error"), *WELL_DONE]
    assert [b"no such room" in request.raw for request in server.requests] == [False, True, True, False, False]
    restart = next(at for at, event in enumerate(events) if isinstance(event, ModelRestarted))
    assert "".join(event.text for event in events[restart:] if isinstance(event, TextDelta)) == "Done."


def test_asking_the_user_for_an_id_is_sent_back_once(server, agent_for):
    result = agent_for(*["Please provide the room ID."] * 2).run("Book a room.")
    assert (result.text, len(server.requests)) == ("Please provide the room ID.", 2)


def test_a_denied_call_is_not_worked_around(server, agent_for):
    agent = agent_for(BOOK, "Then I need another ID.", tools=[tool(needs_approval=True)(book_room), find_room])
    paused = agent.run("Book R-27.").context
    assert agent.run(context=deny(paused, calls(paused)[0].id)).text == "Then I need another ID."
    assert last_said(server, 1).endswith("</tool_response>")


def test_a_name_from_the_question_is_no_id(agent_for):
    result = agent_for(written("book_room", room_id="Juniper"), FIND, BOOK, "Done.").run("Book Juniper.")
    assert outcomes(result) == WELL_DONE


def test_an_answer_is_sent_back_while_a_lookup_that_the_question_names_is_untried(server, agent_for):
    def get_weather() -> str:
        return "Sleet."

    agent = agent_for(FIND, "Sunny.", written("get_weather"), "Sleet.", tools=[find_room, get_weather])
    assert agent.run("Find Juniper, and the weather there.").text == "Sleet."
    assert "First call get_weather" in last_said(server, 2) and b"Sunny" not in server.requests[2].raw


def test_a_file_is_read_before_it_is_edited_and_not_replaced_by_one_line(agent_for, tmp_path):
    (tmp_path / "a.ini").write_text("host = localhost\nport = 81\n")
    agent = agent_for(
        written("edit_file", path="a.ini", old="80", new="90"),
        written("read_file", path="a.ini"),
        written("write_file", path="a.ini", content="port = 90"),
        written("edit_file", path="a.ini", old="81", new="90"),
        "Done.",
        tools=[files(tmp_path, needs_approval=False)],
    )
    assert outcomes(agent.run("Set the port in a.ini to 90.")) == [("read_file", "ok"), ("edit_file", "ok")]
    assert (tmp_path / "a.ini").read_text() == "host = localhost\nport = 90\n"


def get_person(person_id: str) -> dict:
    return {"P-1": {"phone": "11", "boss_id": "P-2"}, "P-2": {"phone": "22"}}[person_id]


@pytest.mark.parametrize(("question", "requests"), [("The phone of P-1's boss?", 3), ("The phone of P-1?", 2)])
def test_an_id_is_followed_if_the_question_names_its_field(server, agent_for, question, requests):
    agent_for(written("get_person", person_id="P-1"), "11", "22", tools=[get_person]).run(question)
    assert len(server.requests) == requests
    assert ("get_person for P-2" in last_said(server, -1)) == (requests == 3)


@pytest.mark.parametrize(("answer", "requests"), [("It is P-2.", 3), ("They are P-1 and P-2.", 2)])
def test_an_answer_that_stops_at_one_id_is_sent_back(server, agent_for, answer, requests):
    def list_staff() -> list:
        return [{"person_id": "P-1"}, {"person_id": "P-2"}]

    agent_for(written("list_staff"), answer, "22", tools=[list_staff, get_person]).run("Who can I ring?")
    assert len(server.requests) == requests


@pytest.mark.parametrize(("name", "suggested"), [("get_status", True), ("wipe", False)])
def test_a_like_name_in_an_error_is_suggested_only_for_a_lookup(server, agent_for, name, suggested):
    def refuse(site: str) -> str:
        raise ToolError("There is no site 'southern'. Use north-1 or south-2.")

    agent_for(written(name, site="southern"), "Sorry.", "Sorry.", tools=[tool(refuse, name=name)]).run("Southern.")
    assert ('I meant "south-2"' in last_said(server, 2)) == suggested


@pytest.mark.parametrize(
    ("to", "is_guess"), [("+15550100", True), ("ann@example.com", True), ("2031-05-04", False), ("Ann", False)]
)
def test_a_made_up_id_is_known_by_its_form_under_any_name(server, agent_for, to, is_guess):
    def send(to: str) -> str:
        return "Sent."

    agent_for(written("send", to=to), "Done.", tools=[send, find_room]).run("Send it.")
    assert ("You guessed the to" in last_said(server, 1)) == is_guess


@pytest.mark.parametrize(
    ("record", "parameter", "question", "is_followed"),
    [
        ({"id": "V-4"}, "van_id", "Where is my parcel?", True),
        ({"van": "V-4"}, "van", "Where is my parcel?", True),
        ({"van": "V-4"}, "van", "Which van has my parcel?", False),
        ({"van": "V-4"}, "depot", "Where is my parcel?", False),
    ],
)
def test_an_answer_that_stops_at_what_a_lookup_takes_is_sent_back(
    server, agent_for, record, parameter, question, is_followed
):
    schema = {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}
    position = Tool.from_schema("position", "The place of a vehicle.", schema, lambda **_: "Leeds")
    tools = [tool(lambda: record, name="lookupParcel"), position]
    agent_for(written("lookupParcel"), "In V-4.", "In Leeds.", tools=tools).run(question)
    assert ("position for V-4" in last_said(server, -1)) == is_followed


@pytest.mark.parametrize(("answer", "requests"), [("It seats 40.", 3), ("It is 1 room, R-27.", 2)])
def test_a_figure_from_nowhere_is_sent_back_while_a_lookup_is_untried(server, agent_for, answer, requests):
    def count_seats(room: str) -> int:
        return 12

    agent_for(FIND, answer, "I cannot say.", tools=[find_room, count_seats]).run("How big is Juniper?")
    assert len(server.requests) == requests
