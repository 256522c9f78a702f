"""Model-written code, on the real interpreter."""

import ast
import asyncio
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import pytest

from agent_core import Budget, BudgetError, ConfigurationError, Context, GuardrailError, Media
from agent_tools import (
    CallFinished,
    MCPServer,
    Tool,
    Toolbox,
    ToolGroup,
    ToolHook,
    agent_tool,
    approve,
    calls,
    code_mode,
    deny,
    files,
    hosted,
    set_group,
    supply,
    tool,
)
from tests.tools.runtime.nested import Shop, outline, playing, reloaded, waiting
from tests.tools.sources.support import ask, run, use


@pytest.fixture
def shop():
    return Shop()


def coding(code, tools, **options):
    return playing(ask("run_code", code=code), tools=[code_mode(tools)], **options)


def outcome(code, tools=(), **limits):
    return use(code_mode(tools, **limits), "run_code", code=code)


def test_only_what_is_printed_and_the_last_value_reach_the_model(shop):
    agent = coding("found = [await look(n) for n in range(3)]\nprint(len(found))\n{'last': found[-1]}", shop.tools)
    result = agent.run("Go")
    assert result.text == '3\n{"last":"order 2"}'
    outer, *inner = calls(result.context)
    assert [(call.parent, call.arguments) for call in inner] == [(outer.id, {"order": n}) for n in range(3)]
    assert "order 0" not in str([str(part) for part in agent.model.provider.requests[-1].messages[-1].parts])


def test_a_comprehensions_variable_may_have_a_built_ins_name(shop):
    code = "[await look(id) for id in [1]], {type: help for (type, help) in [('a', 2)]}, type(1) is int"
    assert outcome(code, shop.tools).result == '[["order 1"],{"a":2},true]'


def test_gathered_calls_run_at_the_same_time():
    barrier = asyncio.Barrier(3)

    async def meet(n: int) -> int:
        await barrier.wait()
        return n

    assert outcome("import asyncio\nawait asyncio.gather(*[meet(n) for n in range(3)])", [meet]).result == "[0,1,2]"


def test_inner_calls_are_validated_hooked_and_streamed(shop):
    class Loud(ToolHook):
        async def wrap_tool_call(self, run, call, call_next):
            value = await call_next(call)
            return value.upper() if call.name == "look" else value

    code = "try:\n    await look('many')\nexcept RuntimeError as error:\n    print(error)\nawait look(order=1)"
    *events, last = coding(code, shop.tools, hooks=[Loud()]).stream("Go")
    assert "not valid" in last.result.text and last.result.text.endswith("ORDER 1")
    ended = [(e.call.name, e.call.status, bool(e.call.parent)) for e in events if isinstance(e, CallFinished)]
    assert ended == [("look", "error", True), ("look", "ok", True), ("run_code", "ok", False)]


def test_a_group_inside_is_permitted_and_switched_for_each_call(shop):
    agent = coding("await look(1)", [ToolGroup("shop", shop.tools, permitted=lambda deps: deps == "staff")])
    assert "'look' is not defined" in agent.run("Go", deps="guest").text
    (group,) = agent.tools
    assert "look" not in asyncio.run(group.tools_for("guest"))[0].description
    assert "switched off" in agent.run("Go", deps="staff", context=set_group(Context(), "shop", False)).text
    assert not shop.ran and agent.run("Go", deps="staff").text == "order 1"


def test_each_decision_reaches_the_code(shop):
    code = """
import asyncio
async def attempt(order):
    try:
        return await refund(order)
    except PermissionError as error:
        return str(error)
print(await look(0))
await asyncio.gather(*map(attempt, range(4)))
"""
    agent = coding(code, shop.tools)
    context = agent.run("Go").context
    first, second, third, fourth = (call.id for call in waiting(context))
    context = agent.run(context=approve(reloaded(context), first)).context
    context = supply(deny(approve(context, second, {"order": 9}), third, "Too old"), fourth, "By hand")
    printed, value = agent.run(context=reloaded(context)).text.split("\n")
    one, two, three, four = ast.literal_eval(value)
    assert (printed, one, two, four) == ("order 0", "refunded 0", "refunded 9", "By hand") and "Too old" in three
    assert shop.ran == {("look", 0): 1, ("refund", 0): 1, ("refund", 9): 1}


GOES_ON = """
import sys
from agent_core import Context
from tests.tools.sources.test_code import Shop, coding
shop = Shop()
print(coding("", shop.tools).run(context=Context.from_json(sys.stdin.read())).text, list(shop.ran))
"""


def test_another_process_goes_on_with_the_same_time_randomness_and_order(shop):
    code = """
import datetime, random, time
drawn = hash(str([random.random(), time.time(), datetime.datetime.now(), datetime.date.today(), {"a", "b", "c"}]))
await look(1)
time.sleep(0.01)
await refund(drawn % 10**9 + int(time.time() * 1000) % 1000)
"""
    context = coding(code, shop.tools).run("Go").context
    (held,) = waiting(context)
    stored, root = approve(context, held.id).to_json(), Path(__file__).parents[3]
    done = subprocess.run([sys.executable, "-c", GOES_ON], input=stored, capture_output=True, text=True, cwd=root)
    order = held.arguments["order"]
    assert (done.returncode, done.stdout) == (0, f"refunded {order} [('refund', {order})]\n"), done.stderr
    assert "monty" not in stored.lower()


def test_a_finished_call_is_replayed_though_its_tool_has_gone(shop):
    code = "print(await look(1))\nprint(await refund(1))\nawait look(2)"
    context = coding(code, shop.tools).run("Go").context
    text = coding(code, [shop.refund]).run(context=approve(context, waiting(context)[0].id)).text
    assert "no longer available" in text and text.endswith("order 1\nrefunded 1")


def test_a_sub_agent_in_code_pauses_and_spends_the_runs_budget(shop):
    clerk = agent_tool(playing(ask("refund", order=1), tools=shop.tools, name="clerk"), "Refunds.")
    agent = coding("(await clerk('Do it')).upper()", [clerk])
    context = agent.run("Go").context
    assert agent.run(context=approve(reloaded(context), waiting(context)[0].id)).text == "REFUNDED 1"
    with pytest.raises(BudgetError):
        agent.run("Go", budget=Budget(5))


def test_code_cannot_catch_a_guardrail(shop):
    class Forbids(ToolHook):
        async def wrap_tool_call(self, run, call, call_next):
            if call.arguments == {"order": 1}:
                raise GuardrailError("Not that one")
            return await call_next(call)

    with pytest.raises(GuardrailError):
        coding("try:\n    await look(1)\nexcept BaseException:\n    await look(2)", shop.tools, hooks=[Forbids()]).run(
            "Go"
        )
    assert not shop.ran


def test_the_guard_holds_a_call_after_an_untrusted_one_in_the_same_code(shop):
    inbox = tool(lambda: 7, name="inbox", untrusted=True, read_only=True)
    toolbox = Toolbox([code_mode([inbox, shop.look])], guard=True)
    result = run(toolbox, ask("run_code", code="await look(1)\nawait look(await inbox())"))
    assert outline(result.context) == [("run_code", "pending"), ("look", "ok"), ("inbox", "ok"), ("look", "pending")]
    assert "inbox" in waiting(result.context)[0].reason


def test_the_guard_holds_a_call_that_was_queued_behind_an_untrusted_one(shop):
    inbox = tool(lambda: 7, name="inbox", untrusted=True, read_only=True, alone=True)
    code = "import asyncio\nawait asyncio.gather(inbox(), look(1))"
    result = run(Toolbox([code_mode([inbox, shop.look])], guard=True), ask("run_code", code=code))
    assert [call.name for call in waiting(result.context)] == ["look"]


def test_an_error_gives_the_line_the_cause_and_the_calls_made(shop):
    failed = outcome("for n in range(25):\n    await look(n)\nprint('so far')\n{}['total']", shop.tools)
    assert failed.status == "error" and 'File "code"' in failed.result
    for expected in (
        "line 4",
        "{}['total']",
        "KeyError",
        "earlier calls of look: 5 ok",
        'look({"order":24}): ok',
        "so far",
    ):
        assert expected in failed.result


@pytest.mark.parametrize(
    "code, said",
    [
        ("x = (", "SyntaxError"),
        ("await lok(1)", "name 'lok' is not defined"),
        ("lok", "name 'lok' is not defined"),
        ("look(1)\nprint('done')", "Add await"),
        ("async def main():\n    await look(1)\nmain()", "Add await"),
        *((code, "Add await") for code in ["look(1)['id']", "for _ in look(1): 1", "len(look(1))", "look(1).upper()"]),
        ("await look(1, 2)", "takes 1 positional"),
        ("await look(1, order=2)", "multiple values"),
        ("open('notes.txt').read()", "PermissionError"),
        ("import os\nos.environ['PATH']", "not supported"),
        ("import socket", "No module named"),
        ("while True: pass", "may compute for 0.2 s, and reached that time limit"),
        ("'x' * 10**9", "memory limit"),
        ("def down(): down()\ndown()", "RecursionError"),
        ("import asyncio\nawait asyncio.gather(*[look(n) for n in range(6)])", "may make 5 calls"),
        ("import time\nwhile True: time.sleep(0)", "may make 5 calls"),
        ("await look(['x' * 10**6] * 10**4)", "over the limit"),
        ("await look(10**5000)", "cannot be kept"),
        ("x = []\nfor _ in range(500): x = [x]\nx", "cannot be kept"),
    ],
)
def test_what_cannot_run_says_why(shop, code, said):
    failed = outcome(code, shop.tools, max_seconds=0.2, max_calls=5)
    assert failed.status == "error" and said in failed.result and not shop.ran


def test_output_is_cut_and_the_last_value_is_kept():
    text = outcome("for n in range(9999): print(n)\n'end'", max_output=50).result
    assert len(text) < 100 and text.endswith("cut at 50 characters.]\nend")


def test_a_timeout_says_what_had_run(shop):
    failed = outcome("await look(1)\nimport asyncio\nawait asyncio.sleep(60)", shop.tools, timeout=2)
    assert "timed out" in failed.result and 'look({"order":1}): ok' in failed.result


def test_stopping_the_run_ends_code_that_computes(shop):
    group = code_mode(shop.tools, max_seconds=600)
    with playing(ask("run_code", code="await look(1)\nwhile True: pass"), tools=[group]).stream("Go") as stream:
        for event in stream:
            if isinstance(event, CallFinished):
                stream.cancel()
    assert outline(event.result.context) == [("run_code", "pending"), ("look", "ok")]


@dataclass
class Item:
    name: str
    parts: list["Item"]


def test_stubs_are_typed_python():
    def find(kind: Literal["a", "b"], most: Annotated[int, {"minimum": 1}] = 5, near: Item | None = None) -> list[Item]:
        """Finds "items"."""

    source = code_mode([find]).tools[0].description.split("```python\n")[1].removesuffix("```")
    assert source == (
        'Item = TypedDict("Item", {"name": str, "parts": list[Any]})\n\n'
        "async def find(kind: Literal['a', 'b'], most: Annotated[int, \"minimum: 1\"] = 5, near: Item | None = ...)"
        ' -> list[Item]:\n    """Finds \\"items\\"."""\n'
    )
    ast.parse(source)


def test_names_that_python_refuses_are_changed():
    schema = {"type": "object", "properties": {"x-y": {}, "from": {"type": "string"}}, "required": ["from"]}
    tools = [
        Tool.from_schema(name, "", schema, lambda given, name=name: [name, given]) for name in ("a.b", "a_b", "sum")
    ]
    group = code_mode(tools)
    assert "async def a_b_(from_: str, x_y: Any = ...)" in group.tools[0].description
    code = "[await a_b_('me', x_y={2, 1}), await a_b(from_='you'), await sum(**{'from': 'us'})]"
    assert ast.literal_eval(use(group, "run_code", code=code).result) == [
        ["a.b", {"from": "me", "x-y": [1, 2]}],
        ["a_b", {"from": "you"}],
        ["sum", {"from": "us"}],
    ]


def test_an_mcp_servers_tools_are_functions():
    server = MCPServer.stdio("m", sys.executable, [Path(__file__).with_name("mcp_mock.py"), "pid"], wait=0.01)
    group = code_mode([server, MCPServer.stdio("broken", "no-such-program")])
    try:
        assert use(group, "run_code", code="int(await m__pid()) > 0").result == "true"
        assert "async def m__pid(" in asyncio.run(group.list_tools())[0].description
    finally:
        group.close()


@pytest.mark.parametrize("tools, limits", [([hosted("web_search")], {}), (Toolbox(), {}), ([], {"max_calls": 0})])
def test_bad_options_are_refused(tools, limits):
    with pytest.raises(ConfigurationError):
        code_mode(tools, **limits)


def test_gather_needs_no_import_and_can_return_exceptions():
    def half(n: int) -> float:
        return 1 / n

    code = (
        "got = await asyncio.gather(half(2), half(0), return_exceptions=True)\n"
        "got[0], isinstance(got[1], RuntimeError), 'asyncio.gather'"
    )
    assert outcome(code, [half]).result == '[0.5,true,"asyncio.gather"]'
    failed = outcome("await asyncio.gather(half(0), return_exceptions=False)", [half])
    assert failed.status == "error"
    assert "await asyncio.gather(half(0)" in failed.result


def test_returning_exceptions_still_waits_for_approval_and_gives_a_denial():
    pay = tool(lambda: "paid", name="pay", needs_approval=True)
    agent = coding("[type(e).__name__ for e in await asyncio.gather(pay(), return_exceptions=True)]", [pay])
    context = reloaded(agent.run("Go").context)
    assert agent.run(context=deny(context, calls(context)[-1].id)).text == '["PermissionError"]'


def test_a_tool_does_not_hide_print_or_asyncio():
    tools = [tool(lambda: 1, name="print"), tool(lambda: 2, name="asyncio")]
    assert outcome("print(await asyncio.gather(print_(), asyncio_()))", tools).result == "[1, 2]"


TYPED_SERVER = """
from typing import Annotated
from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, TextContent
from pydantic import BaseModel

server = MCPServer("typed")

class City(BaseModel):
    name: str
    size: int

@server.tool()
def cities(count: int) -> list[City]:
    return [City(name="Oslo", size=size) for size in range(count)]

@server.tool()
def capital() -> Annotated[CallToolResult, City]:
    prose = TextContent(type="text", text="It is Oslo.")
    return CallToolResult(content=[prose], structured_content={"name": "Oslo", "size": 7})

server.run()
"""


def test_an_mcp_tools_stub_has_the_type_of_what_the_code_gets():
    group = code_mode([MCPServer.stdio("m", sys.executable, ["-c", TYPED_SERVER], wait=60, needs_approval=False)])
    try:
        result = use(group, "run_code", code="await m__cities(0), await m__cities(1), await m__capital()").result
        description = asyncio.run(group.list_tools())[0].description
    finally:
        group.close()
    assert result == '[[],[{"name":"Oslo","size":0}],{"name":"Oslo","size":7}]'
    assert "m__cities(count: int) -> list[City]:" in description
    assert 'MCapitalResult = TypedDict("MCapitalResult", {"name": str, "size": int})' in description


FORKING = """
import gc, os, signal
from agent_tools import code_mode, tool
from tests.tools.sources.support import use

def works(generations):
    def fork() -> int:
        if generations and not (pid := os.fork()):
            signal.alarm(30)
            gc.collect()
            os._exit(0 if works(generations - 1) else 1)
        return os.waitpid(pid, 0)[1] if generations else 0

    failed = use(code_mode([]), "run_code", code="1 / 0")
    forked = use(code_mode([fork]), "run_code", code="await fork() + 7")
    return "ZeroDivisionError" in failed.result and forked.result == "7"

assert works(2) and works(0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It forks.")
def test_code_runs_in_a_forked_child_and_goes_on_in_its_parent():
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=50, cwd=Path(__file__).parents[3])


def test_a_program_reads_a_whole_file_and_not_a_page_of_it(tmp_path):
    (tmp_path / "orders.csv").write_text("".join(f"{number},late\n" for number in range(5000)))
    assert "5000" in str(outcome("len((await read_file('orders.csv')).splitlines())", [files(tmp_path)]))


def test_the_model_gets_the_pictures_of_the_last_value_and_of_the_calls_up_to_a_limit():
    def picture(number: int) -> Media:
        return Media.from_bytes(bytes([number]), "image/png")

    def page(number: int) -> dict:
        return {"title": "Home", "shot": picture(number)}

    chosen = outcome("[await page(n) for n in range(3)][2]", [page])
    assert (chosen.result, chosen.media) == ('{"title":"Home","shot":"[attachment 1: image/png]"}', (picture(2),))
    many = outcome("for n in range(12):\n    await picture(n)", [picture])
    assert many.media == tuple(map(picture, range(10))) and "10 of 12" in many.result
