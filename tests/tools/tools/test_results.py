"""What the model gets of a result: all the items of a lazy one, and no private field."""

import collections
import dataclasses
import ipaddress
import itertools
import sqlite3
import threading
import time
import types
from contextlib import closing

import attrs
import httpx
import pydantic
import pytest
import sqlalchemy
import sqlalchemy.orm

from agent_core import Agent, Context, Media
from agent_core.testing import ScriptedModel
from agent_tools import Finish, ToolCall, calls, supply, tool
from agent_tools.tools import results


def outcome(function, **options):
    model = ScriptedModel(ToolCall("1", "get"), "Done")
    return calls(Agent(model, tools=[tool(function, name="get", **options)]).run("Go").context)[0]


def as_async(function):
    async def get():
        return function()

    return get


class Rows:
    def __init__(self):
        self.table = "users"

    def __iter__(self):
        return iter([{"name": "Ann"}])


class Page:
    def __init__(self):
        self.total, self.rows = 9, ["Ann"]

    def __iter__(self):
        return iter(self.rows)


@dataclasses.dataclass(frozen=True)
class Report:
    rows: object


async def later(items):
    for item in items:
        yield item


@pytest.mark.parametrize("kind", [lambda function: function, as_async], ids=["sync", "async"])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (Rows, [{"name": "Ann"}]),
        (Page, {"total": 9, "rows": ["Ann"]}),
        (lambda: map(str.title, ["ann"]), ["Ann"]),
        (lambda: {"rows": (n for n in (1, 2)), "none": iter([])}, {"rows": [1, 2], "none": []}),
        (lambda: itertools.groupby("aab"), [["a", ["a", "a"]], ["b", ["b"]]]),
        (lambda: [Report(later([iter([1]), later([2])]))], [{"rows": [[1], [2]]}]),
        (lambda: types.SimpleNamespace(rows=iter([1])), {"rows": [1]}),
        (lambda: iter([types.SimpleNamespace(_token="hidden")]), [{}]),
        (lambda: [once := iter([1]), once], [[1], [1]]),
        (lambda: [collections.UserString("Ann")], ["Ann"]),
        (lambda: ipaddress.ip_network("10.0.0.0/8"), "10.0.0.0/8"),
    ],
)
def test_a_lazy_result_gives_its_items(kind, function, expected):
    assert outcome(kind(function)).result == expected


def test_a_cursor_is_read_in_the_thread_that_made_it():
    def rows():
        with closing(sqlite3.connect(":memory:")) as connection:
            yield from connection.execute("SELECT 1")
            yield {"more": connection.execute("SELECT 2")}

    assert outcome(rows).result == [[1], {"more": [[2]]}]


def test_a_query_gives_its_rows_and_not_its_sql():
    engine = sqlalchemy.create_engine(
        "sqlite://", poolclass=sqlalchemy.StaticPool, connect_args={"check_same_thread": False}
    )
    with sqlalchemy.orm.Session(engine) as session:
        assert outcome(lambda: session.query(sqlalchemy.literal(1).label("id"))).result == [{"id": 1}]
        assert outcome(lambda: session.execute(sqlalchemy.text("SELECT 2 AS id"))).result == [{"id": 2}]
    engine.dispose()


@pytest.mark.parametrize("is_typed", [False, True])
def test_media_inside_a_result_is_attached_and_not_sent_as_text(is_typed):
    @dataclasses.dataclass
    class Page:
        title: str
        shots: list[Media]

    image = Media.from_bytes(b"picture", "image/png")
    made = outcome(lambda: Page("Home", [image]), **({"output": Page} if is_typed else {}))
    assert (made.result, made.media) == ({"title": "Home", "shots": ["[attachment 1: image/png]"]}, (image,))


def test_media_that_is_yielded_is_attached():
    image = Media.from_bytes(b"picture", "image/png")
    assert outcome(lambda: iter(["Here.", image])).media == (image,)


@pytest.mark.parametrize(
    "function",
    [
        itertools.count,
        lambda: range(10**12),
        lambda: later(itertools.count()),
        lambda: [range(60), range(60)],
        lambda: ({"text": "x" * 30_000_000} for _ in range(2)),
    ],
)
def test_an_endless_or_huge_result_is_an_error(function, monkeypatch):
    monkeypatch.setattr(results, "MAX_LAZY_ITEMS", 100)
    record = outcome(function)
    assert record.status == "error" and "limit of 100 items" in record.result


def test_a_slow_endless_result_times_out_and_is_read_no_further():
    ended = threading.Event()

    def ticks():
        try:
            while True:
                yield time.sleep(0.01)
        finally:
            ended.set()

    assert "timed out" in outcome(ticks, timeout=0.1).result
    assert ended.wait(10)


@pytest.mark.parametrize(
    "function",
    [
        lambda: (1 / n for n in (1, 0)),
        lambda: {"rows": as_async(list)()},
        lambda: types.SimpleNamespace(rows=later([1])),
    ],
)
def test_a_result_that_cannot_be_read_whole_is_an_error(function):
    assert outcome(function).status == "error"


@dataclasses.dataclass
class Account:
    name: str = "Kim"
    token: str = dataclasses.field(default="hidden", repr=False)
    _salt: str = "hidden"


@attrs.define
class Login:
    name: str = "Kim"
    token: str = attrs.field(default="hidden", repr=False)
    _salt: str = "hidden"


@pydantic.dataclasses.dataclass
class Member:
    name: str = "Kim"
    token: str = pydantic.Field(default="hidden", repr=False)


class User(pydantic.BaseModel):
    name: str = "Kim"
    token: str = pydantic.Field(default="hidden", repr=False, alias="Token")

    @pydantic.computed_field(repr=False)
    def header(self) -> str:
        return self.token


class Team(pydantic.BaseModel):
    users: dict[str, list[User | Member | Account]]


@pytest.mark.parametrize("cls", [Account, Login, Member, User])
def test_private_fields_are_left_out(cls):
    assert outcome(lambda: {"_id": 1, "all": iter([cls()])}).result == {"_id": 1, "all": [{"name": "Kim"}]}


def test_private_fields_are_left_out_inside_a_pydantic_model():
    team = Team(users={"a": [User(), Member(), Account()]})
    assert outcome(lambda: pydantic.RootModel[list[Team]]([team])).result == [{"users": {"a": [{"name": "Kim"}] * 3}}]


def test_a_field_that_attrs_masks_stays_masked():
    card = attrs.make_class("Card", {"number": attrs.field(repr=lambda number: f"*{number[-2:]}")})
    assert outcome(lambda: card("4242")).result == {"number": "*42"}


def test_a_supplied_result_is_read_in_the_same_way():
    paused = Agent(ScriptedModel(ToolCall("1", "get")), tools=[tool(lambda: 1, name="get", needs_approval=True)]).run(
        "Go"
    )
    agent = Agent(ScriptedModel("Done"), tools=[tool(lambda: 1, name="get")])
    assert calls(agent.run(context=supply(paused.context, "1", iter([Account()]))).context)[0].result == [
        {"name": "Kim"}
    ]


@pytest.mark.parametrize(
    ("output", "value"), [(list[Account], [Account(token="secret")]), (User, User(Token="secret"))]
)
def test_a_value_that_ends_the_run_has_its_private_fields_for_the_program_alone(server, output, value):
    end = tool(lambda: Finish(value), name="end")
    result = Agent(ScriptedModel(ToolCall("1", "end")), tools=[end], output=output).run("Go")
    assert result.output == value
    Agent(server.script("Hi").model(), tools=[end]).run("More", context=Context.from_json(result.context.to_json()))
    assert "Kim" in str(server.bodies) and "secret" not in str(server.bodies)


def test_an_output_type_may_require_a_private_field():
    @dataclasses.dataclass
    class Key:
        name: str
        value: str = dataclasses.field(repr=False)

    assert outcome(lambda: Key("a", "hidden"), output=Key).result == {"name": "a"}
    assert outcome(lambda: Key("a", 5), output=Key).status == "error"


def test_a_processor_may_be_lazy():
    assert outcome(lambda: [1, 0, 2], process=[lambda rows: filter(None, rows)]).result == [1, 2]


def test_a_final_value_with_no_output_type_has_no_private_fields():
    end = tool(lambda: Finish(Account()), name="end")
    assert Agent(ScriptedModel(ToolCall("1", "end")), tools=[end]).run("Go").output == {"name": "Kim"}


def response():
    request = httpx.Request("GET", "http://127.0.0.1/?key=made-up")
    return httpx.Response(403, text="No", headers={"set-cookie": "id=made-up"}, request=request)


@pytest.mark.parametrize("wrap", [lambda function: function, as_async])
def test_an_http_response_gives_its_status_and_text(wrap):
    assert outcome(wrap(lambda: [response()])).result == [{"status_code": 403, "text": "No"}]


def test_a_librarys_exception_inside_a_result_gives_only_its_type():
    with pytest.raises(httpx.HTTPStatusError, match="made-up") as caught:
        response().raise_for_status()
    assert outcome(lambda: [caught.value, ValueError("Mine")]).result == ["HTTPStatusError", "Mine"]


@pytest.mark.parametrize("wrap", [lambda function: function, as_async])
def test_the_timeout_covers_an_objects_lazy_attribute(wrap):
    release = threading.Event()
    call = outcome(wrap(lambda: types.SimpleNamespace(rows=map(release.wait, [10]))), timeout=0.05)
    release.set()
    assert "timed out" in call.result


def test_numpys_nanoseconds_are_times():
    numpy = pytest.importorskip("numpy")
    assert outcome(lambda: numpy.array(["2020-01-01"], dtype="datetime64[ns]")).result == ["2020-01-01T00:00:00"]


def test_only_the_media_that_processors_leave_are_attached_up_to_a_limit():
    pictures = [Media.from_bytes(bytes([number]), "image/png") for number in range(12)]
    chosen = outcome(lambda: {"shots": pictures}, process=[lambda value: value["shots"][3:4]])
    assert (chosen.result, chosen.media) == (["[attachment 4: image/png]"], (pictures[3],))
    many = outcome(lambda: {"shots": pictures, "log": Media.from_bytes(b"All well", "text/plain")})
    assert many.media == tuple(pictures[:10]) and "past the limit" in many.result["shots"][10]
    assert "All well" in many.result["log"]
