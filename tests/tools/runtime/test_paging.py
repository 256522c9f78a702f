"""Results that are too large are shown in part, and read in pages."""

import json
import re

from agent_tools import Toolbox, calls, tool
from tests.support.replies import Reply, WireCall, call
from tests.support.server import error
from tests.support.tides import run


def test_one_huge_result_is_capped_and_read_in_pages(server):
    text, pages = "".join(f"{n:07}" for n in range(300_000)), []

    def read_on(request):
        page, _, footer = request.body["messages"][-1]["content"].rpartition("\n")
        pages.append(page)
        return call("read_result", call_id="big", start=int(re.search(r"start=(\d+)", footer)[1]))

    result = run(server, "openai-chat", call("dump", "big"), *[read_on] * 3, tools=[tool(lambda: text, name="dump")])
    assert len(server.requests[1].raw) < 20_000 and calls(result.context)[0].result == text
    assert text.startswith("".join(pages)) and len("".join(pages)) > 45_000


def test_results_that_overflow_together_are_shortened(server):
    def small_window(request):
        return error(400, code="context_length_exceeded") if len(request.raw) > 30_000 else "Fits"

    toolbox = Toolbox([tool(lambda: "x" * 15_000, name="dump")])
    assert (
        run(server, "openai", Reply(calls=[WireCall("dump")] * 3), small_window, small_window, tools=toolbox).text
        == "Fits"
    )
    assert "read_result" in json.dumps(server.bodies[-1]["tools"])
