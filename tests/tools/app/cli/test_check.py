import json
import re

import pytest

from agent_tools.app.cli.check import TRIALS, check_model
from tests.support.replies import Reply, WireCall, call
from tests.support.server import FORMATS, error


def able(request):
    """A model that does all that is asked, in any wire format."""
    sent = request.raw.decode()
    if "owner of the shed" in sent:
        return "Marisol owns it." if "Marisol" in sent else call("get_owner", "c", building="shed")
    if codes := re.findall("7741|2958", sent):
        return " and ".join(codes)
    if "garage" in sent:
        return Reply(calls=[WireCall("get_code", {"door": door}, door) for door in ("shed", "garage")])
    if "entry code" in sent:
        return call("get_code", "a", door="shed")
    if "France" in sent:
        return '{"city": "Paris", "country": "France"}'
    return "Red." if "colour" in sent else "Hello."


def able_but(word, reply):
    return lambda request: reply if word in request.raw.decode() else able(request)


@pytest.fixture
def check(server, capsys):
    def run(behaviour, wire="openai-chat"):
        server.default = behaviour
        status = check_model(server.model(wire), as_json=True)
        report = json.loads(capsys.readouterr().out)
        assert report["ok"] == (status == 0)
        return status, {each["name"]: each for each in report["checks"]}

    return run


def not_ok(checks):
    return {name: each["status"] for name, each in checks.items() if each["status"] != "ok"}


@pytest.mark.parametrize("wire", FORMATS)
def test_an_able_model_passes_every_trial(check, wire):
    status, checks = check(able, wire)
    assert (status, list(checks), not_ok(checks)) == (0, list(TRIALS), {})


def test_the_command_prints_a_line_for_each_trial(cli, server):
    server.default = able
    done = cli("check", *cli.model)
    assert [line.split()[0] for line in done.stdout.splitlines()[:-1]] == ["ok"] * len(TRIALS)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "8 ok.")


def test_a_refused_key_fails_once_with_advice_and_is_not_shown(cli, server):
    server.default = error(401, "test-key is wrong \x1b[2J")
    done = cli("check", *cli.model)
    assert (done.returncode, len(server.requests)) == (1, 2)
    assert "What to do: See that the key is right" in done.stdout and "1 failed, 7 skipped." in done.stdout
    assert "test-key" not in done.stdout + done.stderr and "\x1b" not in done.stdout


def test_without_a_key_the_report_names_its_variable(cli):
    done = cli("check", "--model", "anthropic:any", "--json", env={"ANTHROPIC_API_KEY": ""})
    plain = json.loads(done.stdout)["checks"][0]
    assert (done.returncode, plain["status"]) == (1, "failed") and "ANTHROPIC_API_KEY" in plain["detail"]


def test_a_mend_is_reported_with_its_trial_and_is_no_failure(check):
    status, checks = check(able_but('"temperature"', error(400, "Unsupported parameter: 'temperature'.")))
    assert (status, not_ok(checks)) == (0, {})
    assert [name for name, each in checks.items() if each["mended"]] == ["settings"]
    assert "temperature" in checks["settings"]["mended"][0]


@pytest.mark.parametrize("reply", [error(400, "No."), error(500, "image input is not supported"), "I see nothing."])
def test_a_model_that_reads_no_images_is_only_limited(check, reply):
    status, checks = check(able_but("colour", reply))
    assert (status, not_ok(checks)) == (0, {"image": "limited"})


def test_one_call_at_a_time_is_only_limited(check):
    def one_by_one(request):
        return (
            call("get_code", "a", door="shed")
            if b"garage" in request.raw and b"7741" not in request.raw
            else able(request)
        )

    status, checks = check(one_by_one)
    assert (status, not_ok(checks)) == (0, {"parallel calls": "limited"})


@pytest.mark.parametrize(
    ("word", "reply", "failed"),
    [
        ("entry code", "I cannot know.", ["call", "parallel calls"]),
        ("7741", "It is 1234.", ["call", "parallel calls"]),
        ("France", "Paris.", ["typed output"]),
        ("get_owner", error(400, "No."), ["changed tools"]),
        ('"stream":true', error(400, "No."), ["streamed", "parallel calls"]),
        ("colour", error(503, "Overloaded."), ["image"]),
    ],
)
def test_a_fault_fails_its_own_trials_with_advice(check, word, reply, failed):
    def faulty(request):
        second_turn = b"owner of the shed" in request.raw and word != "get_owner"
        return able(request) if second_turn else able_but(word, reply)(request)

    status, checks = check(faulty)
    assert (status, not_ok(checks)) == (1, dict.fromkeys(failed, "failed"))
    assert all(checks[name]["detail"] and checks[name]["advice"] for name in failed)


def test_a_server_that_drops_tools_unsaid_is_told_to_use_text_calling(check):
    def drops_tools(request):
        prompt = json.dumps(request.body["messages"])
        if "7741" in prompt:
            return "7741"
        return '<tool_call>get_code(door="shed")</tool_call>' if "get_code" in prompt else "I cannot know."

    status, checks = check(drops_tools)
    assert status == 1 and 'calling="text"' in checks["call"]["advice"]


@pytest.mark.parametrize(("patience", "effort"), [(-1, "none"), (600, None)])
def test_a_model_that_thinks_at_length_is_tried_without_thinking(check, server, monkeypatch, patience, effort):
    monkeypatch.setattr("agent_tools.app.cli.check._LONGEST_THOUGHT_SECONDS", patience)
    status, checks = check(able_but("Say hello", Reply("Hello.", reasoning="Hmm.")))
    assert (status, server.bodies[-1].get("reasoning_effort")) == (0, effort)
    assert bool(checks["plain"]["mended"]) == (effort == "none")
