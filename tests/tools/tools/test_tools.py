"""Making tools, and what they may take and return."""

from __future__ import annotations

import asyncio
import datetime
import functools
import inspect
import threading
from dataclasses import dataclass
from decimal import Decimal

import attrs
import pytest

from agent_core import Agent, ConfigurationError, Media, OutputError
from agent_core.testing import ScriptedModel
from agent_tools import (
    CallProgress,
    Finish,
    Tool,
    Toolbox,
    ToolCall,
    ToolContext,
    ToolError,
    ToolGroup,
    ToolHook,
    cached,
    calls,
    tool,
)
from agent_tools.processors import sample, summarise, truncate
from agent_tools.testing import check_request
from tests.support.replies import call
from tests.support.server import FORMATS


@dataclass
class Point:
    x: int
    day: datetime.date | None = None


def outcome(made, **arguments):
    made = made if isinstance(made, Tool) else tool(made)
    return calls(Agent(ScriptedModel(ToolCall("1", made.name, arguments), "Done"), tools=[made]).run("Go").context)[0]


@pytest.mark.parametrize(
    ("docstring", "rest"),
    [
        (
            "Finds a tide.\n\nArgs:\n    port: The port's\n        name.\n\nReturns:\n    A time.",
            "\n\nReturns:\n    A time.",
        ),
        ("Finds a tide.\n\nParameters\n----------\nport : str\n    The port's name.", ""),
        ("Finds a tide.\n\n:param port: The port's name.\n:returns: A time.", "\n\n:returns: A time."),
    ],
)
def test_a_function_and_its_docstring(docstring, rest):
    def tide(context: ToolContext[int], port: str, days: int = 1, *rest, **more) -> NotImported: ...  # noqa: F821

    tide.__doc__ = docstring
    made = tool(tide)
    assert (made.name, made.description) == ("tide", "Finds a tide." + rest)
    assert made.parameters == {
        "type": "object",
        "properties": {
            "port": {"type": "string", "description": "The port's name."},
            "days": {"type": "integer", "default": 1},
        },
        "required": ["port"],
        "additionalProperties": False,
    }


def test_arguments_are_structured_and_the_log_keeps_the_originals():
    def move(points: list[Point], log, /, *, by: float = 1.0):
        log.append("changed")
        return [points[0].day.year, isinstance(by, float)]

    record = outcome(move, points=[{"x": 1, "day": "2026-01-02"}], log=[], by=2)
    assert (record.result, record.arguments["log"]) == ([2026, True], [])


def test_objects_partials_and_generators():
    class Counter:
        def __init__(self):
            self.total = 0

        def add(self, n: int):
            self.total += n
            return self.total

        def _private(self): ...

    class Marked(Counter):
        @tool(name="double", idempotent=True)
        def twice(self, n: int):
            return 2 * self.add(n)

    def count(start: int, stop: int):
        yield from range(start, stop)

    assert [t.name for t in Toolbox([Counter()]).tools] == ["add"]
    [double] = Tool.from_object(Marked())
    assert (double.idempotent, outcome(double, n=2).result, double(1)) == (True, 4, 6)
    assert outcome(functools.partial(count, stop=3), start=1).result == [1, 2]


class Till:
    @tool(needs_approval=True)
    def refund(self, cents: int):
        return "base"

    def wipe(self): ...


class Overriding(Till):
    def refund(self, cents: int):
        return "own"


class CallableTill(Overriding):
    def __call__(self): ...


class IterableTill(Overriding):
    def __iter__(self):
        return iter(())


class StaticTill(Till):
    @staticmethod
    @tool(needs_approval=True)
    def refund(cents: int):
        return "own"


class CachingTill(Till):
    @tool(needs_approval=True)
    @functools.cache  # noqa: B019
    def refund(self, cents: int):
        return "own"


@pytest.mark.parametrize("kind", [Overriding, CallableTill, IterableTill, StaticTill, CachingTill])
def test_a_marked_method_keeps_its_options_and_the_others_stay_hidden(kind):
    [made] = Toolbox([kind()]).tools
    assert (made.name, made.needs_approval, list(made.parameters["properties"])) == ("refund", True, ["cents"])
    assert outcome(tool(made, needs_approval=False), cents=1).result == "own"


def test_a_cached_method_is_public_and_a_schemas_tool_is_not_bound():
    class Rates:
        @functools.cache  # noqa: B019
        def rate(self, currency: str): ...

        @functools.cached_property
        def table(self): ...

    class Kit:
        echo = Tool.from_schema("echo", "", {"properties": {"a": {}}}, lambda arguments: arguments)

    assert [made.name for made in Toolbox([Rates()]).tools] == ["rate"]
    assert outcome(Toolbox([Kit()]).tools[0], a=1).result == {"a": 1}


def test_a_schema_and_its_handler():
    made = Tool.from_schema(
        "add", "Adds.", {"properties": {"a": {"type": "integer"}}, "required": ["a"]}, lambda a: a["a"] + 1
    )
    assert outcome(made, a=1).result == 2
    assert "'a' is a required property" in outcome(made).result
    assert (
        "could not be checked"
        in outcome(Tool.from_schema("f", "", {"properties": {"a": {"$ref": "#/no"}}}, str), a=1).result
    )


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Agent(ScriptedModel(), tools=[outcome, outcome]), "Two tools are named 'outcome'"),
        (lambda: Agent(ScriptedModel(), tools=["web"]), "'web' is not a tool"),
        (lambda: Agent(ScriptedModel(), tools=[Point]), "is not a tool"),
        (lambda: ToolGroup("all", [ToolGroup("some")]), "A ToolGroup is not a tool"),
        (lambda: ToolGroup("all", [Toolbox()]), "A Toolbox is not a tool"),
        (lambda: Toolbox([ToolHook()]), "A ToolHook is not a tool"),
        (lambda: Toolbox([functools.partial(tool(outcome), 1)]), "apply @tool last"),
        (lambda: Toolbox([functools.cache(tool(outcome))]), "apply @tool last"),
        (lambda: Toolbox([], on_error="ignore"), "'continue', 'halt'"),
        (lambda: Toolbox([outcome], choice="other"), "'outcome'"),
        (lambda: tool(outcome, needs_approval="nevr"), "True, False or a predicate"),
        (lambda: tool(outcome, process=sample(3)), "a list of functions"),
        (lambda: Tool.from_schema("f", "", {"type": "dict"}), "'object'"),
    ],
)
def test_mistakes_are_named_when_defined(build, words):
    with pytest.raises(ConfigurationError, match=words):
        build()


def test_the_context_parameter_from_a_thread():
    def work(context: ToolContext):
        context.progress("half")
        return [context.deps, context.call_id, threading.current_thread().name != "agent-core"]

    events = list(Agent(ScriptedModel(ToolCall("c1", "work"), "Done"), tools=[work]).stream("Go", deps="db"))
    assert [type(e).__name__ for e in events[:4]] == ["ModelFinished", "CallStarted", "CallProgress", "CallFinished"]
    assert (events[2], events[3].call.result) == (CallProgress("c1", "half"), ["db", "c1", True])
    assert events[3].call.timing.duration > 0


def test_results_that_json_cannot_hold():
    @attrs.define
    class Row:
        when: datetime.datetime
        price: Decimal

    loop = []
    loop.append(loop)
    value = {1: Row(datetime.datetime(2026, 1, 2), Decimal("1.10")), "b": (b"\xff", {2}, float("nan"), "\ud800")}
    assert outcome(lambda: value).result == {
        "1": {"when": "2026-01-02T00:00:00", "price": "1.10"},
        "b": ["/w==", [2], "nan", "\ufffd"],
    }
    assert "holds itself" in outcome(lambda: loop).result


@pytest.mark.parametrize(
    "error", [ValueError("bad"), SystemExit(2), StopIteration(), TimeoutError(), asyncio.CancelledError()]
)
def test_whatever_a_tool_raises_goes_to_the_model(error):
    def in_thread():
        raise error

    async def on_loop():
        raise error

    for function in (in_thread, on_loop):
        record = outcome(function)
        assert record.status == "error" and type(error).__name__ in record.result


def test_tool_error_is_passed_on_as_written():
    def lookup():
        raise ToolError("No such order.")

    assert outcome(lookup).result == "No such order."


def test_timeouts():
    release = threading.Event()
    for function in (lambda: release.wait(), asyncio.Event().wait):
        assert "timed out after 0.01 s" in outcome(tool(function, timeout=0.01)).result
    release.set()


def test_a_tool_ends_the_run_with_a_value():
    def agent(value):
        return Agent(ScriptedModel(ToolCall("1", "end")), tools=[tool(lambda: Finish(value), name="end")], output=Point)

    result = agent(Point(1)).run("Go")
    assert (result.status, result.output) == ("done", Point(1))
    assert agent(None).run(context=result.context).output == Point(1)
    with pytest.raises(OutputError):
        agent("wrong").run("Go")


def test_an_output_schema():
    assert outcome(tool(lambda: Point(1), output=Point)).status == "ok"
    assert "does not fit its output schema: x:" in outcome(tool(lambda: {"x": "1"}, output=Point)).result


@pytest.mark.parametrize("format", [*FORMATS, "mistral"])
def test_images_as_results(server, format):
    shot = tool(lambda: ["The page", Media.from_bytes(b"\x89PNG", "image/png")], name="shot")
    result = Agent(server.script(call("shot"), "Seen").model(format), tools=[shot]).run("Go")
    check_request(format, server.requests[1].raw)
    assert server.requests[1].raw.count(b"iVBORw==") == 1
    assert (calls(result.context)[0].result, calls(result.context)[0].media[0].media_type) == ("The page", "image/png")


def test_processors():
    rows = list(range(100))
    assert sample(3)({"rows": rows}) == {"rows": [0, 1, 2, "[3 of 100 shown]"]}
    assert sample(3, "spread")(rows)[:3] == [0, 50, 99]
    assert sample(5, "random")(rows) == sample(5, "random")(rows) != sample(5, "random", seed=1)(rows)
    assert sample(1)("a\nb") == "a\n[1 of 2 shown]"
    assert [truncate(2, keep=keep)("abcde") for keep in ("end", "both")] == [
        "[3 characters left out]de",
        "a[3 characters left out]e",
    ]
    assert summarise(depth=2, items=1)({"a": [[1], [2]]}) == {"a": ["[a list of 1]", "[1 of 2 shown]"]}
    assert outcome(tool(lambda: rows, process=[sample(2), truncate(4)])).result == "[0,1[20 characters left out]"


def test_a_handler_of_a_schema_may_take_the_context():
    async def named(arguments, *, context: ToolContext[str]):
        return context.deps

    handlers = [lambda arguments, context: context.deps, named, lambda arguments, own="Own": own, len]
    tools = [Tool.from_schema(f"t{n}", "Does.", {"type": "object"}, each) for n, each in enumerate(handlers)]
    model = ScriptedModel([ToolCall(each.name, each.name) for each in tools], "Done.")
    result = Agent(model, tools=tools).run("Go", deps="Ann")
    assert [call.result for call in calls(result.context)] == ["Ann", "Ann", "Own", 0]


@pytest.mark.parametrize(("limit", "is_cut"), [(2.0, True), (float("inf"), False)])
def test_the_toolboxs_limits_may_be_written_as_floats(limit, is_cut):
    model = ScriptedModel([ToolCall(id, "page") for id in "abc"], "Done.")
    tools = Toolbox([tool(lambda: "text", name="page")], max_parallel=limit, max_result_chars=limit)
    assert Agent(model, tools=tools).run("Go").text == "Done."
    assert ("[Cut at 2 " in model.requests[1].messages[-1].parts[0].shown) == is_cut


def test_what_a_partial_binds_stays_hidden_under_a_decorator():
    def search(tenant: str, text: str, api_key: str):
        return f"{text} of {tenant}"

    bound = functools.partial(search, "acme", api_key="sk-secret")
    for wrapped in (functools.lru_cache(bound), functools.update_wrapper(bound, search)):
        made = tool(wrapped, name="search")
        assert list(made.parameters["properties"]) == ["text"]
        assert outcome(made, text="rows").result == "rows of acme"


def test_a_decorator_that_poses_as_its_tool_is_not_skipped():
    class StaffOnly:  # As wrapt's decorators are.
        __class__ = Tool

        def __init__(self):
            self.__wrapped__ = tool(lambda: "Salaries", name="payroll")

        def __call__(self):
            raise PermissionError

    with pytest.raises(ConfigurationError, match="apply @tool last"):
        Agent(ScriptedModel(), tools=[StaffOnly()])
    with pytest.raises(ConfigurationError, match="apply @tool last"):
        cached(StaffOnly(), 5)


def test_a_signature_that_is_given_to_a_partial_holds():
    def search(text: str, db: str = "ours"):
        return f"{text} in {db}"

    narrowed = functools.partial(search)
    narrowed.__signature__ = inspect.signature(lambda text: None)
    retried = functools.wraps(search)(functools.partial(lambda f, **named: f(**named), search))
    assert [list(tool(each, name="s").parameters["properties"]) for each in (narrowed, retried)] == [
        ["text"],
        ["text", "db"],
    ]


def test_parameters_may_share_a_description():
    def add(a: int, b: int):
        """Adds.

        Parameters
        ----------
        a, b : int
            A term.
        """

    assert [each["description"] for each in tool(add).parameters["properties"].values()] == ["A term.", "A term."]
