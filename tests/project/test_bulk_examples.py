import json
import runpy
import sys
from pathlib import Path

import pytest

from agent_core import Agent, Message
from agent_core.testing import override
from agent_tools import ToolCall
from benchmarks.bulk import killed


def test_a_job_that_is_killed_halfway_loses_nothing_and_pays_again_only_for_what_was_in_flight():
    (figures,) = killed(documents=100, rate=50, concurrency=8)
    assert figures["right"] == 100
    assert 50 <= figures["paid_at_kill"] < 100
    assert figures["paid_twice"] <= 8


def test_pydantic_evals_scores_an_agent(tmp_path, monkeypatch, capsys):
    pytest.importorskip("pydantic_evals")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example", "--saved", "chat.json"])

    def mail_team(team: str) -> str:
        """Mails."""
        return "Sent as number 7."

    def route(request):
        if request.messages[-1].text == "Urgent":
            return Message("assistant", (ToolCall("1", "mail_team", {"team": "billing"}),))
        return json.dumps({"value": "billing" if "card" in request.messages[-1].text else "delivery"})

    Path("chat.json").write_text(Agent(route, tools=[mail_team]).run("Urgent").context.to_json())
    with override(route), pytest.raises(SystemExit, match="Only 2 of 3 cases passed"):
        runpy.run_path(str(Path(__file__).parents[2] / "examples" / "evaluate.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "66.7%" in printed and "Sent as number 7." in printed and "A mail has gone" not in printed
