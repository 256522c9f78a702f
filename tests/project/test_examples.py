import json
import runpy
import sys
from pathlib import Path

import pytest

from agent_core import Agent, Context
from agent_core.extend import register_runtime
from agent_core.runtime import registry
from agent_core.testing import ScriptedModel
from examples.second_runtime import Objections, Review, ReviewRuntime
from examples.second_runtime import main as review_main
from tests.support.replies import call

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def user(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test-key")
    monkeypatch.setattr(registry, "_registered", [])
    monkeypatch.setattr(sys, "argv", ["example"])


def run(name, *arguments):
    sys.argv += arguments
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def invoice(first_amount):
    lines = [{"description": "Shelf", "amount": first_amount}, {"description": "Delivery", "amount": "0.20"}]
    head = {"number": "A-7", "seller": "Oak & Co", "issued": "2026-03-09", "currency": "EUR"}
    return json.dumps({**head, "lines": lines, "tax": "20.06", "total": "120.36"})


def test_an_invoice_whose_sums_do_not_fit_is_read_again(server, capsys):
    Path("invoice.txt").write_text("Shelf 100.10, delivery 0.20, tax 20.06, total 120.36")
    server.script(invoice("700.10"), invoice("100.10"))
    run("extract_invoice.py", "invoice.txt")
    assert "Shelf 100.10" in str(server.bodies[0]["messages"])
    assert "add up to 720.36" in str(server.bodies[1]["messages"][-1])
    assert "100.10  'Shelf'" in capsys.readouterr().out


def test_a_missing_invoice_is_named():
    with pytest.raises(SystemExit, match="Cannot read nowhere.pdf"):
        run("extract_invoice.py", "nowhere.pdf")


def test_the_coding_assistant_changes_only_what_is_approved(server, monkeypatch, capsys):
    Path("sums.py").write_text("print(40 - 2)\n")
    server.script(
        call("read_file", path="sums.py"),
        call("write_file", path="sums.py", content="print(42)\n"),
        call("edit_file", path="sums.py", old="-", new="+"),
        call("run_terminal_command", command=f"{sys.executable} sums.py"),
        "It adds now.",
    )
    answers = iter(["Mend the operator", "y", "Y"])
    monkeypatch.setattr("builtins.input", lambda _: next(answers))
    run("coding_assistant.py", "It should add")
    assert Path("sums.py").read_text() == "print(40 + 2)\n"
    assert "Mend the operator" in str(server.bodies[2]["messages"][-1])
    assert "42" in str(server.bodies[4]["messages"][-1]["content"][0]["content"])
    assert capsys.readouterr().out.endswith("It adds now.\n")


def test_the_second_runtime_rewrites_a_draft_until_it_passes(server, capsys):
    server.script("We are down.", '{"value": ["No end time"]}', "We are down until noon.", '{"value": []}')
    sys.argv += ["Announce the outage", "--rule", "Says when it ends"]
    review_main()
    assert capsys.readouterr() == ("We are down until noon.\n", "Rejected: ['No end time']\n")
    assert "Says when it ends" in str(server.bodies[1]["system"])
    assert "No end time" in str(server.bodies[2]["messages"][-1])


def test_the_second_runtimes_parts_are_stored_and_continued_by_a_plain_agent():
    register_runtime(ReviewRuntime())
    model = ScriptedModel("Draft.", ["Too short"], "A longer draft.")
    result = Agent(model, hooks=[Review(["Long"], max_drafts=1)]).run("Write")
    assert (result.status, result.text) == ("incomplete", "Draft.")
    context = Context.from_json(result.context.to_json())
    assert context.messages[-1].parts == (Objections(("Too short",)),)
    assert Agent(model).run(context=context).text == "A longer draft."
    assert "Too short" in model.requests[-1].messages[-1].text
