from __future__ import annotations

import datetime
import enum
import json
import uuid
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Generic, Literal, NotRequired, TypedDict, TypeVar

import attrs
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from agent_core import Agent, ConfigurationError, OutputError
from agent_core.extend import Shape, ValidationError, to_json_value
from agent_core.testing import ScriptedModel
from tests.support.replies import Reply
from tests.support.server import FORMATS, error

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"


@attrs.define
class Invoice:
    total: int = attrs.field(validator=attrs.validators.ge(0))


@dataclass
class Refund:
    total: str


@dataclass
class Tree:
    title: Annotated[str, {"minLength": 1}]
    children: list[Tree] = field(default_factory=list)


@dataclass
class Page(Generic[T]):
    items: list[T]


class Row(TypedDict):
    day: datetime.date
    note: NotRequired[str | None]


class Inner(pydantic.BaseModel):
    n: int = pydantic.Field(gt=0)


class Outer(pydantic.BaseModel):
    inner: Inner


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Invoice | Refund, Refund("5")),
        (list[Invoice | Refund | None], [Invoice(5), None, Refund("5")]),
        (Tree, Tree("a", [Tree("b", [Tree("c")])])),
        (list[Tree], [Tree("a", [Tree("b")])]),
        (Page[Invoice], Page([Invoice(1)])),
        (Row, {"day": datetime.date(2026, 1, 2)}),
        (Outer, Outer(inner=Inner(n=1))),
        (dict[str, Outer], {"a": Outer(inner=Inner(n=1))}),
        (dict[int, set[Colour]], {1: {Colour.RED}}),
        (tuple[int, str, bytes], (1, "a", b"\xff")),
        (
            tuple[Decimal, uuid.UUID, Path, datetime.timedelta],
            (Decimal("1.10"), uuid.UUID(int=1), Path("a"), datetime.timedelta(1)),
        ),
        (Literal["a", 1] | float, 2.5),
        (bool, False),
    ],
)
def test_types_round_trip(hint, value):
    Draft202012Validator.check_schema(Shape(hint).schema)
    data = to_json_value(value)
    for reply in (json.dumps(data), f"Here it is:\n```json\n{json.dumps(data)}\n```"):
        assert Agent(ScriptedModel(reply), output=hint).run("Hi").output == value


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (bool, "false"),
        (int, 1.9),
        (int, True),
        (list[str], "abc"),
        (Invoice, {"total": -1}),
        (Invoice, {"total": 1, "extra": 2}),
        (Tree, {"title": "a", "children": [{"title": ""}]}),
        (Row, {"day": "tomorrow"}),
        (Outer, {"inner": {"n": 0}}),
        (Decimal, "lots"),
        (Annotated[int, pydantic.Field(le=3)], 4),
    ],
)
def test_wrong_values_are_not_coerced(hint, value):
    with pytest.raises(ValidationError):
        Shape(hint).load(value)


def test_a_type_with_no_json_form_is_named():
    with pytest.raises(ConfigurationError, match="complex has no JSON form"):
        Agent(ScriptedModel(), output=list[complex])


def test_remote_references_are_never_fetched(server):
    server.pages["/schema"] = {"type": "integer"}
    with pytest.raises(ConfigurationError, match="not inside it"):
        Shape({"$ref": f"{server.url}/schema"}).load(1)


def test_wrong_output_is_asked_for_again_with_the_error():
    model = ScriptedModel("Sure!", {"total": "lots"}, {"total": 5})
    assert Agent(model, output=Invoice).run("Hi").output == Invoice(5)
    assert "total: 'lots' is not of type 'integer'" in model.requests[2].messages[-1].text


def test_output_that_stays_wrong_can_be_carried_on_from():
    agent = Agent(ScriptedModel("a", "b", {"n": 1}), output={"type": "object", "required": ["n"]}, output_retries=1)
    with pytest.raises(OutputError, match="not JSON") as caught:
        agent.run("Hi")
    assert agent.run(context=caught.value.context).output == {"n": 1}


def test_cut_output_is_an_error(server):
    with pytest.raises(OutputError, match="cut short"):
        Agent(server.script(Reply("[1, 2]", finish="length")).model(), output=list[int]).run("Hi")


@pytest.mark.parametrize("format", FORMATS)
def test_the_providers_schema_mode_gets_an_object(server, format):
    assert Agent(server.script('{"value": [1]}').model(format), output=list[int]).run("Hi").output == [1]
    body = server.bodies[0]
    schema = {
        "openai": lambda: body["text"]["format"]["schema"],
        "openai-chat": lambda: body["response_format"]["json_schema"]["schema"],
        "anthropic": lambda: body["output_config"]["format"]["schema"],
        "gemini": lambda: body["generationConfig"]["responseJsonSchema"],
    }[format]()
    assert schema["properties"] == {"value": {"type": "array", "items": {"type": "integer"}}}


def test_a_refused_schema_mode_falls_back_to_the_prompt_for_good(server):
    agent = Agent(server.script(error(400, "response_format is unavailable"), "1", "2").model(), output=int)
    assert [agent.run("Hi").output, agent.run("Hi").output] == [1, 2]
    assert ["response_format" in body for body in server.bodies] == [True, False, False]
    assert "JSON Schema" in server.bodies[-1]["messages"][0]["content"]


SCALARS = st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from([1.0, 1.5, "a"])
KINDS = st.sampled_from(["string", "integer", "number", "boolean", "object", ["string", "null"]])
SCHEMAS = st.recursive(
    st.fixed_dictionaries({"type": KINDS}, optional={"minimum": st.just(1)}),
    lambda inner: st.fixed_dictionaries(
        {"type": st.just("object"), "properties": st.dictionaries(st.sampled_from("ab"), inner)},
        optional={"required": st.just(["a"]), "additionalProperties": st.booleans()},
    ),
)


@settings(max_examples=500)
@given(SCHEMAS, st.recursive(SCALARS, lambda inner: st.dictionaries(st.sampled_from("abc"), inner)))
def test_the_quick_check_agrees_with_jsonschema(schema, value):
    assert (not Shape(schema).problems(value)) == Draft202012Validator(schema).is_valid(value)
