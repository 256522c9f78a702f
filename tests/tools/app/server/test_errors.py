"""An unexpected exception's message reaches no user, by whatever way it travels."""

import pytest

from agent_tools import ToolContext, ToolError, code_mode, tool
from agent_tools.app.server.errors import error_text
from agent_tools.conversations.temporal.codec import dump_error, load_error
from tests.tools.app.server.support import PacedModel, call


def connect():
    raise RuntimeError("password hunter2")


def refuse():
    raise ToolError("Closed on Sundays.")


async def relay(context: ToolContext):
    await context.call("connect", {})


@pytest.mark.parametrize(
    ("made", "tools"),
    [
        (call("relay"), [relay, connect]),
        (call("relay"), [tool(relay, resumable=True), connect]),
        (call("run_code", code="await connect()"), [code_mode([connect])]),
    ],
    ids=["unrecorded", "recorded", "code"],
)
def test_a_call_that_fails_with_an_inner_calls_exception_hides_it_too(start, made, tools):
    client = start(PacedModel([made, call("refuse")], "Done"), [*tools, refuse])
    client.say(path := client.new(), "Go")
    for route in ("", "/export"):
        text = client.get(path + route).text
        assert ("failed with RuntimeError" in text, "Closed on Sundays." in text, "hunter2" in text) == (
            True,
            True,
            False,
        )


def test_a_workers_exception_shows_only_its_type():
    text = error_text(load_error(dump_error(RuntimeError("password hunter2"))))
    assert text == "The turn failed with RuntimeError. The server's log has the details."
