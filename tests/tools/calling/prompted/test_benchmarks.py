import pytest

from benchmarks import bfcl, multi_step
from benchmarks.bfcl_data import Question, is_right
from tests.support.replies import call

PROPERTIES = {"city": {"type": "string"}, "days": {"type": "integer"}, "unit": {"type": "string"}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
FUNCTIONS = [{"name": "sky.get", "description": "The weather.", "parameters": SCHEMA}]
YORK, OSLO = {"city": "New York", "days": 1}, {"city": "Oslo"}
ANSWER = [("sky.get", {"city": ["New York", "NYC"], "days": [1], "unit": ["", "C"]}), ("sky.get", {"city": ["Oslo"]})]
QUESTION = Question("q", "parallel", "Weather?", FUNCTIONS, ANSWER)


@pytest.mark.parametrize(
    ("made", "right"),
    [
        ([OSLO, YORK], True),
        ([YORK | {"city": "new-york", "unit": "c"}, OSLO], True),
        ([YORK], False),
        ([YORK, OSLO, OSLO], False),
        ([{"city": "NYC"}, OSLO], False),
        *(([YORK | change, OSLO], False) for change in ({"days": 1.0}, {"days": "1"}, {"days": True}, {"x": 1})),
    ],
)
def test_bfcl_rules(made, right):
    assert is_right(QUESTION, [("sky.get", arguments) for arguments in made]) == right


def test_an_invalid_call_may_be_put_right_but_counts_where_none_is_expected(server):
    server.script(call("nope"), call("sky.get", **OSLO), call("nope"), "No.")
    assert bfcl.ask_by_default(server.model(), QUESTION) == [("sky.get", OSLO)]
    irrelevant = QUESTION._replace(answer=[])
    assert not is_right(irrelevant, bfcl.ask_by_default(server.model(), irrelevant))


@pytest.mark.parametrize(("device", "score"), [("dev-47", "1 of 1"), ("dev-31", "0 of 1")])
def test_one_job_can_be_run_by_name_and_is_judged_by_its_effect(server, capsys, device, score):
    server.script(call("set_power", device_id=device, on=False), "It is off.")
    multi_step.main(["--model", "vllm:m", "--base-url", server.url, "lamp"])
    assert capsys.readouterr().out.splitlines()[-1] == score


@pytest.mark.parametrize(("seat", "count"), [("F12", 0), ("A1", 1)])
def test_a_call_that_was_not_asked_for_is_counted(server, capsys, seat, count):
    server.script(call("reserve_seat", seat=seat), "It is taken.")
    multi_step.main(["--model", "vllm:m", "--base-url", server.url, "--undeclared", "taken_seat"])
    assert f"not asked for: {count}" in capsys.readouterr().out
