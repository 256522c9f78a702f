"""A value is the same on both sides of a step, or the workflow is told."""

import json
import uuid
from dataclasses import dataclass, field, make_dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field, SecretStr, computed_field

from agent_core import Agent, Context, OutputError, PromptError
from agent_core.testing import ScriptedModel
from agent_tools import (
    Conversations,
    DecisionError,
    Finish,
    ToolCall,
    ToolContext,
    ToolError,
    WorkflowChangedError,
    agent_tool,
    approve,
    calls,
    signal,
    supply,
    tool,
    workflow,
)


@dataclass
class Approved:
    reason: str


@dataclass
class Rejected:
    reason: str


@dataclass
class Overruled(Approved):
    pass


class Login(BaseModel):
    password: SecretStr


class Renamed(BaseModel):
    first: str = Field("?", serialization_alias="firstName")


class Hidden(BaseModel):
    first: str = Field("?", exclude=True)


class Payload(BaseModel):
    people: dict[str, list[Renamed | None]] = Field(validation_alias=AliasChoices("People", "PEOPLE"))


@dataclass
class Order:
    items: tuple[int, ...]
    total: int = field(init=False)

    def __post_init__(self):
        self.total = sum(self.items)


PAYLOAD = Payload(People={"staff": [Renamed(first="Ada"), None]})
DISCOUNTED = Order((1, 2))
DISCOUNTED.total = 2


class Label(BaseModel):
    order: Annotated[str, AfterValidator(lambda number: f"ORD-{number}")]
    pdf: bytes


class Line(BaseModel):
    price: Decimal

    @computed_field
    def double(self) -> Decimal:
        return 2 * self.price


Verdict = Approved | Rejected
NO = Rejected("fraud")


def reloaded(context):
    return Context.from_json(context.to_json())


def giving(kind, value, seen, made):
    def make():
        made.append(1)
        return value

    make.__annotations__["return"] = kind

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        seen.append(await context.call(make))
        await context.wait_for("go")

    return job


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Verdict, NO),
        (Verdict | None, Approved("fine")),
        (Approved, Overruled("by law")),
        (str | date, date(2027, 1, 5)),
        (date | str, "2027-01-05"),
        (float | Decimal, Decimal("1.10")),
        (list[Line], [Line(price=3)]),
        (Payload, PAYLOAD),
        (list[Order | Approved], [Order((1, 2)), Approved("fine")]),
        (list[datetime], [datetime(2027, 3, 1, 9, tzinfo=ZoneInfo("Europe/Berlin"))]),
    ],
)
def test_a_result_keeps_its_class_also_in_a_replay(kind, value):
    job = giving(kind, value, seen := [], made := [])
    job.run(context=signal(reloaded(job.run("x").context), "go"))
    assert [(type(each), each) for each in seen] == [(type(value), value)] * 2
    assert made == [1]


def test_what_is_declared_as_data_comes_back_as_data():
    giving(dict[str, Any], {"due": date(2027, 1, 5)}, seen := [], []).run("x")
    assert seen == [{"due": "2027-01-05"}]


@pytest.mark.parametrize(
    ("kind", "value", "words"),
    [
        (list[Verdict], [Approved("fine"), NO], "the Rejected at 1 would come back as Approved"),
        (dict[str, str | date], {"due": date(2027, 1, 5)}, "the date at due would come back as str"),
        (Login, Login(password="hunter2"), "the SecretStr at password would come back with another value"),
        (Hidden, Hidden(first="Ada"), "the str at first would come back with another value"),
        (Order, DISCOUNTED, "the int at total would come back with another value"),
    ],
)
def test_a_result_that_would_change_is_an_error_and_its_step_does_not_run_again(kind, value, words):
    job = giving(kind, value, seen := [], made := [])
    with pytest.raises(ToolError, match=words) as failed:
        job.run("x")
    context = job.run(context=reloaded(failed.value.context)).context
    assert (seen, made, calls(context)[-1].waiting_for) == ([], [1], "approval")
    assert "hunter2" not in context.to_json()


def taking(kind, value, seen, **options):
    def take(given):
        seen.append(given)

    take.__annotations__["given"] = kind

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await context.call(tool(take, **options), {"given": value})

    return job


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Verdict, NO),
        (list[Verdict], [NO]),
        (Login, Login(password="hunter2")),
        (list[Line], [Line(price=3)]),
        (Label, Label(order="7", pdf=b"%PDF")),
        (Payload, PAYLOAD),
        (Order, DISCOUNTED),
    ],
)
def test_an_argument_arrives_as_it_was_given_also_after_an_approval(kind, value):
    job = taking(kind, value, seen := [], needs_approval=True)
    paused = reloaded(job.run("x").context)
    done = job.run(context=approve(paused, calls(paused)[-1].id))
    assert (seen, "hunter2" in done.context.to_json()) == ([value], False)


def test_an_edit_replaces_the_argument_that_was_given():
    job = taking(Verdict, NO, seen := [], needs_approval=True)
    paused = job.run("x").context
    job.run(context=approve(paused, calls(paused)[-1].id, {"given": {"reason": "other"}}))
    assert [each.reason for each in seen] == ["other"]


def test_a_supplied_result_keeps_its_class():
    def decide() -> Verdict: ...

    @workflow
    async def job(text: str, context: ToolContext) -> Verdict:
        return await context.call(tool(decide, needs_approval=True))

    paused = job.run("x").context
    done = job.run(context=reloaded(supply(paused, calls(paused)[-1].id, NO)))
    assert done.output == job.run(context=reloaded(done.context)).output == NO
    with pytest.raises(ToolError, match="does not fit") as mistyped:
        job.run(context=supply(paused, calls(paused)[-1].id, 7))
    assert job.run(context=supply(mistyped.value.context, calls(paused)[-1].id, NO)).output == NO


def test_a_supplied_result_is_kept_whole_or_refused():
    @dataclass
    class Receipt:
        token: str = field(default="", repr=False)

    def charge(): ...

    @workflow
    async def job(text: str, context: ToolContext) -> str:
        return (await context.call(tool(charge, needs_approval=True)))[0].token

    charge.__annotations__["return"] = list[Receipt]
    paused = job.run("x").context
    with pytest.raises(DecisionError, match="total would come back with another value"):
        supply(paused, calls(paused)[-1].id, DISCOUNTED)
    assert job.run(context=reloaded(supply(paused, calls(paused)[-1].id, [Receipt("t9")]))).output == "t9"


@pytest.mark.parametrize("way", ["send", "enqueue"])
@pytest.mark.parametrize("value", [PAYLOAD, Order((1, 2)), Line(price=3)])
def test_an_input_and_an_output_may_be_written_under_other_keys_than_they_are_read(tmp_path, way, value):
    async def job(given):
        return given

    job.__annotations__ = dict.fromkeys(["given", "return"], type(value))
    with Conversations(workflow(job), tmp_path / "jobs.db") as store:
        getattr(store.open("a"), way)(value)
        store.run_due()
        assert store.open("a").resume().output == value


def test_a_tool_that_finishes_a_run_keeps_its_values_class():
    agent = Agent(ScriptedModel(ToolCall("1", "end")), tools=[tool(lambda: Finish(NO), name="end")], output=Verdict)
    assert agent.run("x").output == NO


def test_an_input_or_an_output_that_would_change_is_refused():
    @workflow
    async def job(verdict: Verdict) -> list[Verdict]:
        return [NO]

    with pytest.raises(PromptError, match="Rejected would come back as Approved"):
        job.run(NO)
    with pytest.raises(OutputError, match="Rejected at 0 would come back as Approved"):
        job.run(Approved("fine"))


def test_a_queued_input_that_would_change_is_refused(tmp_path):
    @workflow
    async def job(verdict: Verdict) -> str:
        return type(verdict).__name__

    with Conversations(job, tmp_path / "jobs.db") as store:
        with pytest.raises(PromptError, match="Rejected would come back as Approved"):
            store.open("a").enqueue(NO)
        assert store.open("a").queued == []


class Address(BaseModel):
    city: str | None = None
    street: str | None = None


class Patch(BaseModel):
    mail: str | None = None
    phone: str | None = None
    tags: list[str] = Field(default_factory=list)
    addresses: dict[int, list[Address]] = {}


CHANGES = {"phone": None, "addresses": {7: [{"city": "Oslo"}, {}]}}


@pytest.mark.parametrize("way", ["send", "enqueue"])
@pytest.mark.parametrize("given", [Patch(**CHANGES), CHANGES])
def test_a_patch_has_only_the_fields_that_were_set_wherever_it_goes(tmp_path, way, given):
    reader = Agent(ScriptedModel(json.dumps(CHANGES)), name="reader", output=Patch)

    def pass_on(patches: list[Patch]) -> list[Patch]:
        seen.extend(patches)
        return patches

    @workflow
    async def child(patch: Patch) -> Patch:
        seen.append(patch)
        return patch

    @workflow
    async def job(patch: Patch, context: ToolContext) -> Patch:
        read = await context.call(reader, "Ada has moved.")
        seen.extend([patch, read, *await context.call(pass_on, {"patches": [read]}), await context.call(child, patch)])
        await context.wait_for("go")
        return patch

    seen = []
    with Conversations(job, tmp_path / "jobs.db") as store:
        getattr(store.open("a"), way)(given)
        store.run_due()
        store.open("a").signal("go")
    with Conversations(job, tmp_path / "jobs.db") as store:
        store.run_due()
        seen.append(store.open("a").resume().output)
    assert [each.model_dump(exclude_unset=True) for each in seen] == [CHANGES] * 11


@dataclass
class Claim:
    amount: int
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


def test_a_default_of_a_result_is_the_same_in_each_replay():
    job = giving(list[Claim], [{"amount": 1}], seen := [], [])
    job.run(context=signal(reloaded(job.run("x").context), "go"))
    assert seen[0] == seen[1] != [{"amount": 1}]


@pytest.mark.parametrize("way", ["send", "enqueue"])
@pytest.mark.parametrize(("kind", "value"), [(list[int], []), (Path, Path("a.csv")), (list[Path], [Path("a.csv")])])
def test_an_empty_list_and_a_path_are_data_to_a_workflow_that_takes_them(tmp_path, way, kind, value):
    async def child(given):
        seen.append(given)

    async def job(given, context: ToolContext) -> None:
        await context.call(workflow(child), given)

    seen = []
    child.__annotations__["given"] = job.__annotations__["given"] = kind
    with Conversations(workflow(job), tmp_path / "jobs.db") as store:
        getattr(store.open("a"), way)(value)
        store.run_due()
    assert seen == [value]


def test_a_default_of_the_input_is_the_same_in_each_replay():
    @workflow
    async def job(claim: Claim, context: ToolContext) -> None:
        seen.append(claim.id)
        await context.wait_for("go")

    seen = []
    job.run(context=signal(reloaded(job.run({"amount": 1}).context), "go"))
    assert seen[0] == seen[1]


@pytest.mark.parametrize("is_child", [False, True])
@pytest.mark.parametrize(("priority", "fits"), [(0, True), (1, False)])
def test_a_field_with_a_default_can_be_added_while_a_job_waits(monkeypatch, priority, fits, is_child):
    def deployed(*more, **values):
        order = make_dataclass("Order", [("amount", int), *more])

        async def reserve(order: order) -> None:
            made.append(1)

        @workflow
        async def job(text: str, context: ToolContext) -> None:
            given = order(5, **values)
            await (context.call(workflow(reserve), given) if is_child else context.call(reserve, {"order": given}))
            await context.wait_for("go")

        return job

    monkeypatch.setattr("agent_tools.runtime.step_order.PATIENCE_SECONDS", 0.02)
    made = []
    waiting, newer = signal(deployed().run("x").context, "go"), deployed(("priority", int, 0), priority=priority)
    if fits:
        assert newer.run(context=waiting).status == "done"
    else:
        with pytest.raises(WorkflowChangedError):
            newer.run(context=waiting)
    assert made == [1]


def test_a_workflow_that_is_a_tool_shows_the_type_of_its_input():
    @workflow
    async def one(claim: Claim) -> int:
        return claim.amount

    @workflow
    async def two(amount: int, times: int, plus: int = 0) -> int:
        return amount * times + plus

    tools = [agent_tool(one, "One."), agent_tool(two, "Two.")]
    made = [ToolCall("1", "one", {"task": {"amount": 3}}), ToolCall("2", "two", {"task": {"amount": 3, "times": 2}})]
    result = Agent(ScriptedModel(*made, "Done."), tools=tools).run("x")
    assert [call.result for call in calls(result.context) if not call.parent] == [3, 6]
    assert all("amount" in str(each.parameters) for each in tools)
