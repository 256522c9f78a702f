"""``agent-core inspect``. tests/integration/page/test_inspector.py uses its page in a browser."""

import asyncio
import re
from contextlib import suppress

import httpx
import pytest

from agent_core import Agent
from agent_tools import Conversations, ToolContext, ToolError, workflow
from agent_tools.app.inspector.requests import Sent, rewritten
from tests.support.replies import call
from tests.support.server import FORMATS, Server
from tests.tools.app.long_job import RULE, seed


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    with Server() as server:
        seed(server, path := tmp_path_factory.mktemp("inspected") / "chats.db", invoices=24)
    return ["--db", str(path)]


def test_it_lists_by_status_and_shows_what_waits(cli, db):
    listed, inbox = cli("inspect", *db).stdout, cli("inspect", "--inbox", *db).stdout
    assert [line.split()[:4:3] for line in listed.splitlines()] == [
        ["failed", "books"],
        ["waiting", "ticket"],
        ["idle", "greeting"],
    ]
    assert "credit balance" in listed and "\x1b" not in listed + inbox
    assert re.fullmatch(r'.* ticket bob \w+ +refund\({"order":7.*waits for its approval\n', inbox)


def test_the_timeline_leads_to_the_summary_that_lost_a_rule(cli, db):
    shown = cli("inspect", "books", *db).stdout
    assert "Cache missed: the instructions changed." in shown and "error: Account 4417 is frozen." in shown
    assert re.search(r"auditor \{.*\n +4 .*auditor .*\$0\.\d+\n.* look_up ", shown)
    summary = int(re.search(r"(\d+) [\d:]+ clerk .*Summarises", shown)[1])
    assert cli("inspect", "books", "--find", RULE, *db).stdout.startswith(f"Sent at steps 6 to {summary},")
    step = cli("inspect", "books", "--step", str(summary + 1), *db).stdout
    assert re.search(
        rf"Cache missed: \d+ messages became .*Removed: messages.*\n-[^\n]*{RULE}.*The request", step, re.S
    )


def test_the_page_opens_only_at_its_secret_address(cli, db):
    address = cli.start("inspect", "ticket", "--page", *db).stdout.readline().decode().strip()
    with httpx.Client(trust_env=False) as client:
        page = client.get(address).text
        assert "&lt;img src=x" in page and "<img" not in page
        assert client.get(re.sub(r"(:\d+)/[^/]+", r"\1/guess", address)).status_code == 401
        assert client.get(address, headers={"host": "evil.example"}).status_code == 403
        assert client.get(address.replace("ticket", "none")).status_code == 404


def test_a_mistyped_path_is_named_and_nothing_is_made(cli, tmp_path):
    result = cli("inspect", "--db", str(tmp_path / "typo" / "chats.db"))
    assert "There is no database at" in result.stderr and not (tmp_path / "typo").exists()


def test_our_own_commands_record(cli, server):
    server.script("Hi")
    cli("chat", *cli.model, "--tools", "none", stdin=b"Hello\n")
    with Conversations(Agent(str), cli.env["AGENT_CORE_DB"]) as store:
        assert [step.body for step in store.get(store.list().items[0].id).steps()] == server.bodies


@pytest.mark.parametrize("format", FORMATS)
def test_a_request_that_only_adds_messages_has_rewritten_nothing(server, format):
    def look(n: int):
        return "word " * 2000

    server.script(*(call("look", n=n) for n in range(3)), "Done.", "Done.")
    agent = Agent(server.model(format), instructions="One.", tools=[look])
    agent.copy(instructions="Two.").run("Again", context=agent.run("Go").context)
    sent = [Sent.of(body) for body in server.bodies]
    assert list(map(rewritten, sent, sent[1:])) == ["", "", "", "the instructions changed"]


def test_each_step_of_parallel_children_stands_below_its_own(cli, tmp_path):
    async def place(item: str) -> None:
        await asyncio.sleep(0.01)

    writer = Agent(lambda request: "Ordered.", name="writer")

    @workflow
    async def order(item: str, context: ToolContext) -> None:
        await context.call(place, {"item": item})
        await context.wait_for(item)
        await context.call(writer, item)

    @workflow
    async def hire(text: str, context: ToolContext) -> None:
        await asyncio.gather(*(context.call(order, item) for item in ("desk", "lamp")))

    with Conversations(hire, f"sqlite:///{tmp_path}/jobs.db") as store:
        store.open("ada").signal("desk")
        store.open("ada").send("x")
    lines = cli("inspect", "ada", "--db", str(tmp_path / "jobs.db")).stdout.splitlines()[4:]
    outline = [re.match(r" *\w+( \{.*?\})?", line[16:])[0] for line in lines]
    assert outline == [
        'order {"input":"desk"}',
        '  workflow {"input":"desk"}',
        '    place {"item":"desk"}',
        '    wait_for {"signal":"desk"}',
        '    writer {"input":"desk"}',
        "      writer",
        'order {"input":"lamp"}',
        '  workflow {"input":"lamp"}',
        '    place {"item":"lamp"}',
        '    wait_for {"signal":"lamp"}',
    ]


def test_a_step_that_is_to_be_tried_again_counts_as_failed_and_a_timeout_or_a_cancelled_child_does_not(cli, tmp_path):
    def note() -> None:
        pass

    def post() -> None:
        raise ToolError("The ledger is down.")

    @workflow
    async def order(item: str, context: ToolContext) -> None:
        await context.wait_for(item)

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        child = asyncio.create_task(context.call(order, "desk"))
        with suppress(TimeoutError):
            await context.wait_for("paid", timeout=0.01)
        child.cancel()
        await context.call(note)
        await context.call(post)

    with Conversations(job, f"sqlite:///{tmp_path}/jobs.db") as store:
        store.open("ada").enqueue("x")
        while store.open("ada").status != "failed":
            store.run_due()
    shown = cli("inspect", "ada", "--db", str(tmp_path / "jobs.db")).stdout
    assert "failed: 1," in shown and re.search(r"post .*error: The ledger is down", shown)


def test_what_no_turn_has_taken_is_shown(cli, tmp_path):
    with Conversations(Agent(str), f"sqlite:///{tmp_path}/jobs.db") as store:
        chat = store.open("ada")
        chat.signal("paid", 12)
        chat.enqueue("Any news?")
        chat.enqueue({"order": 7})
    shown = cli("inspect", "ada", "--db", str(tmp_path / "jobs.db")).stdout
    assert re.search(r'Signal, not yet taken paid: 12\s+Queued Any news\?\s+Queued {"order":7}', shown)
